"""A permutation test for a shift between complete and incomplete rows."""

import numpy as np
from scipy.spatial.distance import pdist, squareform

from mcr_core.data.gaps import MIN_PAIRS, Gaps, has_block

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


def shifted_blocks(
    scaled: np.ndarray, gaps: Gaps, rng: np.random.Generator, *, max_blocks: int = 10
) -> list[np.ndarray]:
    """Those of the largest blocks whose rows differ, in the other columns, from the rows that lack
    them. The level is shared among the blocks, by Bonferroni's correction.
    """
    tested = gaps.blocks[:max_blocks]
    shifted = []
    for block in tested:
        samples = []
        for mask in (gaps.pairs(scaled, block), ~has_block(scaled, block)):
            rows = rng.permutation(np.flatnonzero(mask))[:MAX_SAMPLE_ROWS]
            samples.append(np.delete(scaled[rows], block, axis=1))
        if min(map(len, samples)) < MIN_PAIRS:
            continue
        if shift_test(*comparable(*samples), rng) <= LEVEL / len(tested):
            shifted.append(block)
    return shifted
