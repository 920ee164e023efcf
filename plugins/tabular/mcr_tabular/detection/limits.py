"""Estimate detection curves that share a width and a floor, with a limit for each column or row.

Everything here takes matrices in which a column has one limit; for rows, they are transposed.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr

from mcr_tabular.factors.censoring import DetectionCurve

#: In standard deviations. A curve this narrow is a hard limit.
MIN_WIDTH = 0.01
MAX_WIDTH = 10.0
#: In widths: no value was detected further below its limit than this.
REACH = 4
MIN_FLOOR = 1e-5
PRIOR_CELLS = 200  # what the table's rate of random gaps is worth against a column's own


class Cells(NamedTuple):
    values: np.ndarray
    mean: np.ndarray  #: of each value, as the other cells predict it
    variance: np.ndarray

    def transposed(self) -> "Cells":
        return Cells(*(each.T for each in self))

    def columns(self, chosen: np.ndarray | slice) -> "Cells":
        return Cells(*(each[:, chosen] for each in self))


def likeliest_limits(
    cells: Cells, curve: DetectionCurve, least: np.ndarray, steps: int = 3
) -> tuple[np.ndarray, np.ndarray]:
    """Each column's limit, by Newton's method from the curve's, and its log marginal likelihood.

    `least` has the lowest known values. The limit is integrated out by Laplace's method, or a few
    values would always favour a hard limit just below them.
    """
    gaps = np.isnan(cells.values)
    count, width = gaps.shape[1], curve.width
    column = np.nonzero(gaps)[1]
    floor = np.broadcast_to(curve.floor, count)[column]
    mean = cells.mean[gaps]
    spread = np.sqrt(cells.variance[gaps] + width**2)
    limits = np.minimum(curve.limit, least + REACH * width)
    for _ in range(steps):
        # Only the known values near the limit have a say.
        near = np.nonzero(cells.values < limits + 2 * REACH * width)
        heights = (cells.values[near] - limits[near[1]]) / width
        detected = log_ndtr(heights)
        hazard = np.exp(-(heights**2) / 2 - detected) / np.sqrt(2 * np.pi)
        push = np.bincount(near[1], hazard, count) / width
        curvature = np.bincount(near[1], hazard * (heights + hazard), count) / width**2

        depths = (limits[column] - mean) / spread
        missed = np.logaddexp(np.log(floor), np.log1p(-floor) + log_ndtr(depths))
        hazard = (1 - floor) * np.exp(-(depths**2) / 2 - missed) / np.sqrt(2 * np.pi) / spread
        pull = np.bincount(column, hazard, count)
        curvature += np.bincount(column, (hazard * (depths / spread + hazard)).clip(0), count)

        change = (pull - push) / (curvature + 1e-6)
        limits = np.minimum(limits + change.clip(-1 - width, width), least + REACH * width)
    likelihood = np.bincount(near[1], detected, count) + np.bincount(column, missed, count)
    likelihood += change.clip(-width, width) * (pull - push) / 2
    # Below a hard limit, the likelihood falls as fast as the gaps pull.
    doubt = 1 / (curvature + 1 / MAX_WIDTH**2) + 1 / (2 * np.pi * pull**2 + 1)
    # The limit's prior is as wide as the range over which the chance of a gap changes.
    return limits, likelihood + np.log(doubt / (cells.variance.mean(axis=0) + width**2)) / 2


def first_limits(values: np.ndarray, width: float) -> np.ndarray:
    """Where as many known values lie below the limit as a curve of this width would let through."""
    least = np.fmin.reduce(values, axis=0)
    return least + width * np.sqrt(2 * np.log((~np.isnan(values)).sum(axis=0).clip(1))) / 2


def improved(
    cells: Cells, curve: DetectionCurve, least: np.ndarray, stride: float
) -> DetectionCurve:
    """One step towards the likeliest curve. The width may change by a factor of `stride`."""
    gapped = np.isnan(cells.values).any(axis=0)
    best, best_likelihood = curve, -np.inf
    for width in np.unique(
        (curve.width * stride ** np.array([-1, 0, 1])).clip(MIN_WIDTH, MAX_WIDTH)
    ):
        start = least + (curve.limit - least) * width / curve.width
        trial = DetectionCurve(start, float(width), curve.floor)
        limits, likelihoods = likeliest_limits(cells, trial, least)
        if likelihoods[gapped].sum() > best_likelihood:
            best = DetectionCurve(limits, float(width), curve.floor)
            best_likelihood = likelihoods[gapped].sum()
    return DetectionCurve(best.limit, best.width, _floors(cells, best))


def _floors(cells: Cells, curve: DetectionCurve, steps: int = 5) -> np.ndarray:
    """Each column's rate of random gaps, by EM."""
    gaps = np.isnan(cells.values)
    rows, count = gaps.shape
    column = np.nonzero(gaps)[1]
    below = DetectionCurve(curve.limit[column], curve.width, 0).chance(
        cells.mean[gaps], cells.variance[gaps]
    )
    floors = np.broadcast_to(curve.floor, count)
    for _ in range(steps):
        floor = floors[column]
        random = np.bincount(column, floor / (floor + (1 - floor) * below), count)
        # One gap is taken off, so that a floor which the data do not ask for vanishes.
        usual = max(random.sum() - 1, 0) / gaps.size
        floors = ((random + PRIOR_CELLS * usual) / (rows + PRIOR_CELLS)).clip(MIN_FLOOR, 0.9)
    return floors
