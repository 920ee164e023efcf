"""How large a shift is, and which columns drive it."""

import numpy as np
from scipy.stats import ks_2samp


def shift_size(known: np.ndarray, others: np.ndarray, rng: np.random.Generator) -> float:
    """The paper's calibrated xi between two samples of standardised rows, for one column.

    The discrepancy is Sinkhorn's, which is close to Wasserstein-1. So if a lone column is moved by
    one standard deviation, this is about 1.
    """
    import torch  # It is slow to import, and most fits have no shift.

    from mcr_core.components.duality_gap import calibrated_shift
    from mcr_core.components.sinkhorn import Sinkhorn

    first, second = (torch.as_tensor(rows / np.sqrt(rows.shape[1])) for rows in (known, others))
    return calibrated_shift(Sinkhorn().measure, first, second, rng, n_subsets=4, max_rows=100)


def drivers(known: np.ndarray, others: np.ndarray, *, min_ratio: float = 0.5) -> np.ndarray:
    """The columns that differ by at least `min_ratio` of the most that any does, largest first.

    The measure is Kolmogorov and Smirnov's, which sees a change of spread as well as of level.

    >>> known = np.random.default_rng(0).normal(size=(200, 3))
    >>> drivers(known, known + [0, 1, 2]).tolist()
    [2, 1]
    """
    sizes = ks_2samp(known, others, method="asymp").statistic
    order = np.argsort(-sizes, kind="stable")
    return order[sizes[order] >= min_ratio * sizes.max(initial=0)]
