"""A permutation test for a shift between complete and incomplete rows."""

import numpy as np
from scipy.spatial.distance import pdist, squareform

from mcr_core.data.gaps import Gaps, has_block

GROUP_ROWS, PERMUTATIONS, TESTED_BLOCKS, LEVEL = 200, 1999, 10, 0.01
BATCH, ENOUGH = 100, 20


def comparable(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The columns that both groups mostly know, about equally often, with gaps at the mean.

    A column that one group lacks more often would differ for that reason alone.
    """
    known = [1 - np.isnan(group).mean(axis=0) for group in (first, second)]
    shared = (np.minimum(*known) > 0.25) & (np.abs(known[0] - known[1]) < 0.1)
    pooled = np.vstack([first, second])[:, shared]
    pooled = np.where(np.isnan(pooled), np.nanmean(pooled, axis=0), pooled)
    return pooled[: len(first)], pooled[len(first) :]


def shift_test(first: np.ndarray, second: np.ndarray, rng: np.random.Generator) -> float:
    """The p-value of the energy distance between two samples, under exchangeability."""
    distances = squareform(pdist(np.vstack([first, second])))
    contrast = np.repeat([1 / len(first), -1 / len(second)], [len(first), len(second)])
    observed, beyond = -contrast @ distances @ contrast, np.ones(1, bool)
    # Most p-values are plainly large after a few permutations (Besag and Clifford, 1991).
    while len(beyond) <= PERMUTATIONS and beyond.sum() <= ENOUGH:
        count = min(BATCH, PERMUTATIONS + 1 - len(beyond))
        contrasts = rng.permuted(np.tile(contrast, (count, 1)), axis=1)
        energy = -((contrasts @ distances) * contrasts).sum(axis=1)
        beyond = np.append(beyond, energy >= observed - 1e-12)
    return float(beyond.mean())


def differ(first: np.ndarray, second: np.ndarray, columns: np.ndarray, seed: int) -> bool:
    """Whether two samples, in random order and with no gaps, differ in these columns."""
    a, b = (rows[:GROUP_ROWS, columns] for rows in (first, second))
    return shift_test(a, b, np.random.default_rng(seed)) <= LEVEL


def shifted_blocks(scaled: np.ndarray, gaps: Gaps, rng: np.random.Generator) -> list[np.ndarray]:
    """Those of the largest blocks whose rows differ from the rows that lack them."""
    tested, shifted = gaps.blocks[:TESTED_BLOCKS], []
    for block in tested:
        kinds = gaps.pairs(scaled, block), ~has_block(scaled, block)
        groups = [rng.permutation(np.flatnonzero(rows))[:GROUP_ROWS] for rows in kinds]
        if min(map(len, groups)) >= 5:
            others = (np.delete(scaled[rows], block, axis=1) for rows in groups)
            if shift_test(*comparable(*others), rng) <= LEVEL / len(tested):
                shifted.append(block)
    return shifted
