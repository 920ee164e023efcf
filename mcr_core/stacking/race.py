"""Drop a slow candidate early, if a rough trial of it explains none of the others' errors.

This is one round of a race (Maron and Moore, 1994), in which the doubt goes to the candidate.
"""

import numpy as np

from mcr_core.stacking.held_out import HeldOut

#: A trial must promise to remove this share of the squared error. The full model removes more.
MIN_PROMISE = 0.004
LOST_RACE = "a quick trial of it did not improve the blend"


def promise(cells: HeldOut, blend_fills: np.ndarray, trial_fills: np.ndarray) -> float:
    """The share of the blend's squared error that moving towards the trial's fills may remove.

    That is the larger of two figures. One is for a single weight in all cells, a standard error
    above its estimate. The other is for a weight in each group, such as a column that only this
    candidate can predict. Groups are many, so it counts only what chance would not give.

    >>> truth = np.random.default_rng(0).normal(size=1000)
    >>> cells = HeldOut(truth, baseline=0.0, unit=np.arange(1000))
    >>> round(promise(cells, truth / 2, truth)), promise(cells, truth / 2, -truth)
    (1, 0.0)
    """
    used = np.isfinite(trial_fills) & ~cells.outlier
    group = np.unique(cells.group[used], return_inverse=True)[1]
    importance = cells.importance[used]
    errors = (cells.truth - blend_fills)[used]
    moves = (trial_fills - blend_fills)[used]
    if not importance.any():
        return 1.0

    tiny = 1e-150
    products = importance * errors * moves
    covariances = np.bincount(group, products)
    variances = np.bincount(group, products**2)  # of those sums
    error_squares = np.bincount(group, importance * errors**2) + tiny
    move_squares = np.bincount(group, importance * moves**2) + tiny

    hopeful = max(covariances.sum() + np.sqrt(variances.sum()), 0)
    overall = hopeful**2 / (move_squares.sum() * error_squares.sum())
    beyond_chance = (covariances.clip(0) ** 2 - 2**2 * variances).clip(0)
    by_group = beyond_chance / (move_squares * error_squares)
    return float(min(max(overall, np.average(by_group, weights=np.bincount(group, importance))), 1))
