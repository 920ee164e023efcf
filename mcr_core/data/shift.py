"""A permutation test for whether two samples of rows share a distribution."""

import numpy as np
from scipy.spatial.distance import pdist, squareform

# The test's cost is quadratic in the rows, so each sample is cut to this many.
MAX_SAMPLE_ROWS = 200
# The share of tables without a shift in which one is found.
LEVEL = 0.01


def comparable(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both samples, in the columns that they have about equally often, with gaps at the mean.

    A column that one sample lacks more often would differ for that reason alone.
    """
    known_in_first = 1 - np.isnan(first).mean(axis=0)
    known_in_second = 1 - np.isnan(second).mean(axis=0)
    is_shared = np.minimum(known_in_first, known_in_second) > 0.25
    is_shared &= np.abs(known_in_first - known_in_second) < 0.1
    pooled = np.vstack([first, second])[:, is_shared]
    pooled = np.where(np.isnan(pooled), np.nanmean(pooled, axis=0), pooled)
    return pooled[: len(first)], pooled[len(first) :]


def shift_test(
    first: np.ndarray,
    second: np.ndarray,
    rng: np.random.Generator,
    *,
    n_permutations: int = 1999,
    batch_size: int = 100,
    max_exceedances: int = 20,
) -> float:
    """The p-value of the hypothesis that two samples share a distribution.

    The statistic is their energy distance (Szekely and Rizzo, 2004). Permutations come in batches,
    and end once `max_exceedances` of them reach the observed distance, as the p-value is then
    plainly large (Besag and Clifford, 1991).
    """
    distances = squareform(pdist(np.vstack([first, second])))
    contrast = np.repeat([1 / len(first), -1 / len(second)], [len(first), len(second)])
    observed = -contrast @ distances @ contrast
    exceeds = np.ones(1, bool)  # the observed order counts as one
    while len(exceeds) <= n_permutations and exceeds.sum() <= max_exceedances:
        count = min(batch_size, n_permutations + 1 - len(exceeds))
        contrasts = rng.permuted(np.tile(contrast, (count, 1)), axis=1)
        permuted = -((contrasts @ distances) * contrasts).sum(axis=1)
        exceeds = np.append(exceeds, permuted >= observed - 1e-12)
    return float(exceeds.mean())


def differ(first: np.ndarray, second: np.ndarray, columns: np.ndarray, seed: int) -> bool:
    """Whether two samples, in random order and with no gaps, differ in these columns."""
    rng = np.random.default_rng(seed)
    p_value = shift_test(first[:MAX_SAMPLE_ROWS, columns], second[:MAX_SAMPLE_ROWS, columns], rng)
    return p_value <= LEVEL
