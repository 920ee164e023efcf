"""Left-censoring of columns that share one scale, such as the log intensities of proteins.

This is a selection model. Each column is normal, and one detection curve gives the chance of a gap
at any value. The curve shows in how the columns' rates of gaps follow their means.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_ndtr, xlogy
from scipy.stats import kendalltau

from mcr_core import stored
from mcr_tabular.factors.curve import TINY, DetectionCurve

#: With fewer columns, no curve is sought.
MIN_COLUMNS = 10
#: With fewer columns, only a sharp curve is believed.
MANY_COLUMNS = 100
#: How many rows the usual variance is worth against a column's own.
PRIOR_ROWS = 4
#: In log-likelihood: the price of leaving a column, such as an age, off the curve.
EXEMPTION = 10


@stored("left-censoring")
@dataclass(frozen=True)
class Censoring:
    """A matrix's detection curve, and what its columns would look like without their gaps."""

    curve: DetectionCurve
    columns: np.ndarray  #: True for those that follow the curve
    mean: np.ndarray  #: of each column, with its undetected values
    variance: np.ndarray

    @classmethod
    def find(cls, values: np.ndarray, is_level: np.ndarray) -> Self | None:
        """None unless the columns with lower values plainly have more gaps."""
        usable = np.flatnonzero(~is_level & ~np.isnan(values).all(axis=0))
        if len(usable) < MIN_COLUMNS:
            return None
        observed = _ObservedColumns.of(values[:, usable])
        are_many = len(usable) >= MANY_COLUMNS
        rates_fall = _many_rates_fall if are_many else _few_rates_fall
        if not rates_fall(observed.mean, observed.n_gaps / len(values)):
            return None
        if not observed.usual_variance > 0 or _come_in_runs(np.isnan(observed.values)):
            return None

        curve = _likeliest_curve(observed.thinned())
        mean, variance = observed.uncensored(curve)
        evidence = observed.evidence(curve, mean, variance)
        if not are_many:
            # A flat curve fits almost any rates that happen to fall.
            is_sharp = curve.width**2 < 2 * observed.usual_variance < 2 * observed.mean.var()
            if not (is_sharp and np.median(evidence[observed.n_gaps > 0]) > -0.5):
                return None
        follows_curve = evidence > -EXEMPTION
        if follows_curve.mean() <= 0.5:
            return None

        def for_all_columns(entries: np.ndarray, otherwise: float) -> np.ndarray:
            placed = np.full(values.shape[1], otherwise, entries.dtype)
            placed[usable] = entries
            return placed

        return cls(
            curve,
            columns=for_all_columns(follows_curve, False),
            mean=for_all_columns(mean, np.nan),
            variance=for_all_columns(variance, np.nan),
        )

    @property
    def rates(self) -> np.ndarray:
        """The share of each column that the limit takes, beside the gaps at random."""
        return replace(self.curve, floor=0).chance(self.mean, self.variance)


class _ObservedColumns(NamedTuple):
    """Columns with gaps, and the moments of each one's known values."""

    values: np.ndarray
    n_known: np.ndarray
    n_gaps: np.ndarray
    mean: np.ndarray
    squares: np.ndarray  #: the sum of the squared deviations from that mean
    usual_variance: float  #: of a typical column with few gaps

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        n_known = (~np.isnan(values)).sum(axis=0)
        mean = np.nanmean(values, axis=0)
        squares = np.nansum((values - mean) ** 2, axis=0)
        variances = squares / (n_known - 1).clip(1)
        usual_variance = float(np.median(variances[n_known >= np.median(n_known)]))
        return cls(values, n_known, len(values) - n_known, mean, squares, usual_variance)

    def thinned(self, *, max_rows: int = 200, max_columns: int = 600) -> Self:
        """Evenly spaced rows, and columns from the whole range of means, for a quicker fit."""
        n_rows, n_columns = self.values.shape
        columns = np.argsort(self.mean, kind="stable")[:: 1 + n_columns // max_columns]
        values = self.values[:: 1 + (n_rows - 1) // max_rows, columns]
        return self.of(values[:, ~np.isnan(values).all(axis=0)])

    def uncensored(
        self, curve: DetectionCurve, *, n_steps: int = 25
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each column's mean and variance with its undetected values, by the EM algorithm.

        A prior from all the columns steadies those that have few values.
        """
        n_rows = len(self.values)
        prior_mean = np.median(self.mean)
        prior_variance = 2 * self.mean.var()
        mean = self.mean
        variance = self._shrunk_variance(self.squares, self.n_known)
        for _ in range(n_steps):
            shift, gap_variance = curve.given_gap(mean, variance)
            gap_mean = mean + shift
            prior_weight = variance / prior_variance
            total = self.n_known * self.mean + self.n_gaps * gap_mean + prior_weight * prior_mean
            mean = total / (n_rows + prior_weight)
            of_known = self.n_known * (self.mean - mean) ** 2
            of_gaps = self.n_gaps * ((gap_mean - mean) ** 2 + gap_variance)
            variance = self._shrunk_variance(self.squares + (of_known + of_gaps), n_rows)
        return mean, variance

    def evidence(self, curve: DetectionCurve, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """Each column's log-likelihood under the curve, less that with gaps at random."""
        of_detections = np.nansum(log_ndtr((self.values - curve.limit) / curve.width), axis=0)
        of_detections += self.n_known * np.log1p(-curve.floor)
        of_gaps = xlogy(self.n_gaps, curve.chance(mean, variance) + TINY)
        censored = of_detections + of_gaps + self._normal_likelihood(mean, variance)

        n_rows = len(self.values)
        random_gaps = sum(xlogy(count, count / n_rows) for count in (self.n_known, self.n_gaps))
        observed_variance = self._shrunk_variance(self.squares, self.n_known)
        return censored - random_gaps - self._normal_likelihood(self.mean, observed_variance)

    def _shrunk_variance(self, squares: np.ndarray, n_rows: int | np.ndarray) -> np.ndarray:
        return (squares + PRIOR_ROWS * self.usual_variance) / (n_rows - 1 + PRIOR_ROWS)

    def _normal_likelihood(self, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """Of each column's known values, with the prior of its variance."""
        squares = self.squares + self.n_known * (self.mean - mean) ** 2
        squares += PRIOR_ROWS * self.usual_variance
        return -(squares / variance + (self.n_known - 1 + PRIOR_ROWS) * np.log(variance)) / 2


def _many_rates_fall(
    means: np.ndarray, rates: np.ndarray, *, min_z: float = 3, min_correlation: float = 0.1
) -> bool:
    """Whether the rate falls as the mean rises, both among the lower columns and among the rest.

    A missing block that has a scale of its own makes one step, which cannot lie in both. Each
    correlation must exceed `min_correlation`, and `min_z` of its standard errors.
    """

    def falls(part: np.ndarray) -> bool:
        if len(np.unique(part)) < 2:
            return False
        correlation = np.corrcoef(np.arange(len(part)), part)[0, 1]
        return bool(-correlation > max(min_z / np.sqrt(len(part)), min_correlation))

    rates = rates[np.argsort(means, kind="stable")]
    # The lower columns are those that hold half of all the gaps, or else three quarters.
    cuts = np.searchsorted(rates.cumsum(), rates.sum() * np.array([0.5, 0.75]))
    return any(falls(rates[:cut]) and falls(rates[cut:]) for cut in cuts)


def _few_rates_fall(
    means: np.ndarray, rates: np.ndarray, *, min_steps: int = 5, level: float = 0.002
) -> bool:
    """Whether the rate falls as the mean rises, in more steps than a block or two would make."""
    if len(np.unique(rates)) < min_steps or len(np.unique(means)) < min_steps:
        return False
    return bool(kendalltau(means, rates, alternative="less").pvalue < level)


def _come_in_runs(gaps: np.ndarray) -> bool:
    """Whether neighbouring columns share their gaps far more than their rates explain.

    Blocks do, and so do the visits of patients who drop out, whose means may well fall meanwhile.
    """
    rates = gaps.mean(axis=0)
    expected_changes = rates[1:] * (1 - rates[:-1]) + rates[:-1] * (1 - rates[1:])
    changes = gaps[:, 1:] != gaps[:, :-1]
    return bool(changes.mean() < expected_changes.mean() / 2)


def _likeliest_curve(observed: _ObservedColumns) -> DetectionCurve:
    """By the profile likelihood, in which each column's mean and variance are at their best."""
    gap_rate = observed.n_gaps.sum() / observed.values.size
    deviation = np.sqrt(observed.usual_variance)
    first_limit = np.quantile(observed.mean, gap_rate)

    def curve_at(point: np.ndarray) -> DetectionCurve:
        offset, log_width, logit_floor = point
        return DetectionCurve(
            limit=float(first_limit + deviation * offset),
            width=float(deviation * np.exp(log_width)),
            floor=float(gap_rate * expit(logit_floor)),
        )

    def loss(point: np.ndarray) -> float:
        curve = curve_at(point)
        evidence = observed.evidence(curve, *observed.uncensored(curve))
        # Far from the answer every column would be exempt, so their price keeps some slope.
        misfit = (-evidence / EXEMPTION).clip(1)
        return float((EXEMPTION * np.log(misfit) / 2 - evidence.clip(-EXEMPTION)).sum())

    start = np.array([0, 0.5, -1])
    simplex = np.vstack([start, start - np.eye(3)])
    options = {"initial_simplex": simplex, "xatol": 0.05, "fatol": 1, "maxfev": 150}
    bounds = [(None, None), (-4, 6), (-8, 4)]
    return curve_at(minimize(loss, start, method="Nelder-Mead", bounds=bounds, options=options).x)
