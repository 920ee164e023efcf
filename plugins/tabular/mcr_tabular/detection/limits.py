"""Estimate detection curves that share a width, with a limit and a floor for each column or row.

Everything here takes matrices in which a column has one limit; for rows, they are transposed.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr

from mcr_tabular.factors.curve import DetectionCurve

#: In standard deviations. A curve this narrow is a hard limit.
MIN_WIDTH = 0.01
#: In standard deviations. A curve this wide is nearly flat.
MAX_WIDTH = 10.0
#: In widths: no value is detected further below its limit than this.
REACH = 4


class PredictedCells(NamedTuple):
    """A matrix with gaps, and each cell's normal distribution as the other cells predict it."""

    values: np.ndarray
    mean: np.ndarray
    variance: np.ndarray

    def transposed(self) -> "PredictedCells":
        return PredictedCells(self.values.T, self.mean.T, self.variance.T)

    def columns(self, chosen: np.ndarray) -> "PredictedCells":
        return PredictedCells(*(matrix[:, chosen] for matrix in self))


def first_limits(values: np.ndarray, width: float) -> np.ndarray:
    """A first guess at each column's limit, for a curve of this width.

    It lies above the lowest value, since a soft curve lets some values through from below.
    """
    lowest = np.fmin.reduce(values, axis=0)
    n_known = (~np.isnan(values)).sum(axis=0).clip(1)
    return lowest + width * np.sqrt(2 * np.log(n_known)) / 2


def likeliest_limits(
    cells: PredictedCells, curve: DetectionCurve, lowest: np.ndarray, *, n_steps: int = 3
) -> tuple[np.ndarray, np.ndarray]:
    """Each column's limit, by Newton's method from the curve's, and its log marginal likelihood.

    `lowest` has the lowest known values. The limit is integrated out by Laplace's method, or a few
    values would always favour a hard limit just below them.
    """
    gaps = np.isnan(cells.values)
    n_columns = gaps.shape[1]
    width = curve.width
    _, gap_column = np.nonzero(gaps)
    floor = np.broadcast_to(curve.floor, n_columns)[gap_column]
    gap_mean = cells.mean[gaps]
    gap_spread = np.sqrt(cells.variance[gaps] + width**2)
    highest_limits = lowest + REACH * width
    limits = np.minimum(curve.limit, highest_limits)

    def totals(column: np.ndarray, terms: np.ndarray) -> np.ndarray:
        return np.bincount(column, terms, n_columns)

    for _ in range(n_steps):
        # The known values push the limit down. Only those near it have a say.
        near_row, near_column = np.nonzero(cells.values < limits + 2 * REACH * width)
        heights = (cells.values[near_row, near_column] - limits[near_column]) / width
        log_detected = log_ndtr(heights)
        hazard = np.exp(-(heights**2) / 2 - log_detected) / np.sqrt(2 * np.pi)
        downward = totals(near_column, hazard) / width
        curvature = totals(near_column, hazard * (heights + hazard)) / width**2

        # The gaps pull it up.
        depths = (limits[gap_column] - gap_mean) / gap_spread
        log_missed = np.logaddexp(np.log(floor), np.log1p(-floor) + log_ndtr(depths))
        hazard = (1 - floor) * np.exp(-(depths**2) / 2 - log_missed) / np.sqrt(2 * np.pi)
        hazard /= gap_spread
        upward = totals(gap_column, hazard)
        curvature += totals(gap_column, (hazard * (depths / gap_spread + hazard)).clip(0))

        change = (upward - downward) / (curvature + 1e-6)
        limits = np.minimum(limits + change.clip(-1 - width, width), highest_limits)

    likelihood = totals(near_column, log_detected) + totals(gap_column, log_missed)
    likelihood += change.clip(-width, width) * (upward - downward) / 2  # from the last step
    # Below a hard limit, the likelihood falls as fast as the gaps pull.
    posterior_variance = 1 / (curvature + 1 / MAX_WIDTH**2) + 1 / (2 * np.pi * upward**2 + 1)
    # The limit's prior is as wide as the range over which the chance of a gap changes.
    prior_variance = cells.variance.mean(axis=0) + width**2
    return limits, likelihood + np.log(posterior_variance / prior_variance) / 2


def improved_curve(
    cells: PredictedCells, curve: DetectionCurve, lowest: np.ndarray, stride: float
) -> DetectionCurve:
    """One step towards the likeliest curve. The width may change by a factor of `stride`."""
    has_gaps = np.isnan(cells.values).any(axis=0)
    widths = (curve.width * stride ** np.array([-1, 0, 1])).clip(MIN_WIDTH, MAX_WIDTH)
    best = curve
    best_likelihood = -np.inf
    for width in np.unique(widths):
        start = lowest + (curve.limit - lowest) * width / curve.width
        trial = DetectionCurve(start, float(width), curve.floor)
        limits, likelihoods = likeliest_limits(cells, trial, lowest)
        likelihood = likelihoods[has_gaps].sum()
        if likelihood > best_likelihood:
            best = DetectionCurve(limits, float(width), curve.floor)
            best_likelihood = likelihood
    return DetectionCurve(best.limit, best.width, _likeliest_floors(cells, best))


def _likeliest_floors(
    cells: PredictedCells,
    curve: DetectionCurve,
    *,
    n_steps: int = 5,
    prior_cells: int = 200,
    min_floor: float = 1e-5,
    max_floor: float = 0.9,
) -> np.ndarray:
    """Each column's rate of gaps at random, by the EM algorithm.

    It is shrunk towards the whole table's rate, which counts as `prior_cells`.
    """
    gaps = np.isnan(cells.values)
    n_rows, n_columns = gaps.shape
    _, column = np.nonzero(gaps)
    without_floor = DetectionCurve(curve.limit, curve.width, 0).at(gaps)
    undetected = without_floor.chance(cells.mean[gaps], cells.variance[gaps])
    floors = np.broadcast_to(curve.floor, n_columns)
    for _ in range(n_steps):
        floor = floors[column]
        n_random = np.bincount(column, floor / (floor + (1 - floor) * undetected), n_columns)
        # One gap is taken off, so that a floor which the data do not ask for vanishes.
        usual = max(n_random.sum() - 1, 0) / gaps.size
        floors = (n_random + prior_cells * usual) / (n_rows + prior_cells)
        floors = floors.clip(min_floor, max_floor)
    return floors
