"""How large a shift is, and which columns drive it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.stats import ks_2samp

if TYPE_CHECKING:
    from torch import Tensor

Rows = TypeVar("Rows", np.ndarray, "Tensor")


def shift_size(known: np.ndarray, others: np.ndarray, rng: np.random.Generator) -> float:
    """The paper's calibrated xi between two samples of standardised rows, for one column.

    The discrepancy is Wasserstein-1. So if a lone column is moved by one standard deviation, this
    is about 1.
    """
    first, second = (rows / np.sqrt(rows.shape[1]) for rows in (known, others))
    return calibrated_shift(_wasserstein, first, second, rng, max_rows=100)


def calibrated_shift(
    distance: Callable[[Rows, Rows], float],
    complete: Rows,
    incomplete: Rows,
    rng: np.random.Generator,
    *,
    n_subsets: int = 8,
    max_rows: int = 200,
) -> float:
    """Eq. 12's xi: the distance between the groups, less that within the complete rows.

    It is a mean over `n_subsets` random subsets, which all have one size of at most `max_rows`.
    """
    size = min(len(complete) // 2, len(incomplete), max_rows)
    if size == 0 or complete.shape[1] == 0:
        return 0.0
    excess = []
    for _ in range(n_subsets):
        order = rng.permutation(len(complete))
        first = complete[order[:size]]
        second = complete[order[size : 2 * size]]
        other = incomplete[rng.permutation(len(incomplete))[:size]]
        excess.append(distance(first, other) - distance(first, second))
    return max(float(np.mean(excess)), 0.0)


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


def _wasserstein(first: np.ndarray, second: np.ndarray) -> float:
    """Exactly, between two samples of one size: the mean distance in their best matching."""
    distances = cdist(first, second)
    return float(distances[linear_sum_assignment(distances)].mean())
