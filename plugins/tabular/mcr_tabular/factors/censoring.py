"""Left-censoring: a value is the likelier to be missing, the lower it is.

This is a selection model. Each column is normal, and one probit curve gives the chance of a gap at
any value. The curve shows in how the columns' rates of gaps follow their means.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_ndtr, ndtr, xlogy
from scipy.stats import kendalltau

from mcr_core import stored

MIN_COLUMNS = 10
MANY_COLUMNS = 100  # with fewer, only a sharp curve is believed
FITTED_COLUMNS = 600
FITTED_ROWS = 200
EM_STEPS = 25
PRIOR_ROWS = 4  # what the usual variance is worth against a column's own
EXEMPTION = 10  # in log-likelihood: the price of leaving a column, such as an age, off the curve
CHANCE, MIN_CORRELATION = 3, 0.1  # the former in standard errors


@stored("detection-curve")
@dataclass(frozen=True)
class DetectionCurve:
    """P(gap | x) = floor + (1 - floor) Phi((limit - x) / width)."""

    limit: Any  #: each is a number, or an array with one for each cell
    width: Any
    floor: Any  #: the rate of gaps that have nothing to do with the value

    def chance(self, mean: np.ndarray, variance: Any = 0.0) -> np.ndarray:
        """Of a gap, for a value from this normal distribution."""
        below = ndtr((self.limit - mean) / np.sqrt(variance + self.width**2))
        return self.floor + (1 - self.floor) * below

    def given_gap(self, mean: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How far the mean of such a value moves once it is known to be missing, and its variance.

        By Stein's lemma both are derivatives of log `chance` in the mean.
        """
        total = variance + self.width**2
        height = (self.limit - mean) / np.sqrt(total)
        hazard = (1 - self.floor) * np.exp(-(height**2) / 2) / np.sqrt(2 * np.pi)
        hazard /= self.chance(mean, variance) + 1e-300
        kept = 1 - variance / total * hazard * (height + hazard)
        return -variance * hazard / np.sqrt(total), variance * kept.clip(1e-6)

    def quantiles(
        self, mean: np.ndarray, variance: np.ndarray, levels: np.ndarray, steps: int = 80
    ) -> np.ndarray:
        """Of such values, at `levels` of shape (levels, values). The density is summed."""
        shift, left = self.given_gap(mean, variance)
        step = 12 * np.sqrt(left) / steps
        # One step ends at the limit, where the density may fall at once.
        start = self.limit + step * (np.round((mean + shift - self.limit) / step) - steps // 2)
        middles = start + step * (np.arange(steps)[:, None] + 0.5)
        density = np.log(self.chance(middles) + 1e-300) - (middles - mean) ** 2 / (2 * variance)
        masses = np.exp(density - density.max(axis=0))
        masses /= masses.sum(axis=0)
        below = masses.cumsum(axis=0) - masses
        found, cells = np.empty(levels.shape), np.arange(len(mean))
        for row, level in zip(found, levels, strict=True):
            place = (below < level).sum(axis=0).clip(1) - 1
            within = (level - below[place, cells]) / masses[place, cells].clip(1e-300)
            row[:] = start + step * (place + within.clip(0, 1))
        return found


@stored("left-censoring")
@dataclass(frozen=True)
class Censoring:
    """A matrix's detection curve, and what its columns would look like without their gaps."""

    curve: DetectionCurve
    columns: np.ndarray  #: True for those that follow the curve
    mean: np.ndarray
    variance: np.ndarray

    @classmethod
    def find(cls, values: np.ndarray, is_level: np.ndarray) -> "Censoring | None":
        """None unless the columns with lower values plainly have more gaps."""
        usable = np.flatnonzero(~is_level & ~np.isnan(values).all(axis=0))
        if len(usable) < MIN_COLUMNS:
            return None
        columns = _Columns.of(values[:, usable])
        many = len(usable) >= MANY_COLUMNS
        test = _rates_fall if many else _few_rates_fall
        if not test(columns.mean, columns.gaps / len(values)) or not columns.usual > 0:
            return None
        if _come_in_runs(np.isnan(columns.values)):
            return None
        spaced = np.argsort(columns.mean, kind="stable")[:: 1 + len(usable) // FITTED_COLUMNS]
        some = values[:: 1 + (len(values) - 1) // FITTED_ROWS, usable[spaced]]
        curve = _likeliest(_Columns.of(some[:, ~np.isnan(some).all(axis=0)]))
        mean, variance = columns.uncensored(curve)
        evidence = columns.evidence(curve, mean, variance)
        follows = evidence > -EXEMPTION
        # A flat curve fits almost any rates that happen to fall.
        sharp = curve.width**2 < 2 * columns.usual < 2 * columns.mean.var()
        if not (many or (sharp and np.median(evidence[columns.gaps > 0]) > -0.5)):
            return None
        spread = np.full((3, values.shape[1]), np.nan)
        spread[:, usable] = follows, mean, variance
        return cls(curve, spread[0] == 1, *spread[1:]) if follows.mean() > 0.5 else None

    @property
    def rates(self) -> np.ndarray:
        """The share of each column that the limit takes, beside the gaps at random."""
        return replace(self.curve, floor=0).chance(self.mean, self.variance)


class _Columns(NamedTuple):
    values: np.ndarray
    known: np.ndarray
    gaps: np.ndarray
    mean: np.ndarray
    squares: np.ndarray
    usual: float  #: the variance of a typical column with few gaps

    @classmethod
    def of(cls, values: np.ndarray) -> "_Columns":
        count, mean = (~np.isnan(values)).sum(axis=0), np.nanmean(values, axis=0)
        squares = np.nansum((values - mean) ** 2, axis=0)
        usual = np.median((squares / (count - 1).clip(1))[count >= np.median(count)])
        return cls(values, count, len(values) - count, mean, squares, float(usual))

    def uncensored(self, curve: DetectionCurve) -> tuple[np.ndarray, np.ndarray]:
        """Each column's mean and variance, by EM. Its neighbours steady one with few values."""
        rows, centre, between = len(self.values), np.median(self.mean), 2 * self.mean.var()
        mean, variance = self.mean, self._variance(self.squares, self.known)
        for _ in range(EM_STEPS):
            shift, left = curve.given_gap(mean, variance)
            lost, prior = mean + shift, variance / between
            mean = (self.known * self.mean + self.gaps * lost + prior * centre) / (rows + prior)
            squares = self.known * (self.mean - mean) ** 2 + self.gaps * ((lost - mean) ** 2 + left)
            variance = self._variance(self.squares + squares, rows)
        return mean, variance

    def evidence(self, curve: DetectionCurve, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """Each column's log-likelihood, less that with gaps at random at a rate of its own."""
        detected = np.nansum(log_ndtr((self.values - curve.limit) / curve.width), axis=0)
        detected += self.known * np.log1p(-curve.floor)
        censored = detected + xlogy(self.gaps, curve.chance(mean, variance) + 1e-300)
        random = sum(xlogy(part, part / len(self.values)) for part in (self.known, self.gaps))
        plain = self._normal(self.mean, self._variance(self.squares, self.known))
        return censored + self._normal(mean, variance) - random - plain

    def _variance(self, squares: np.ndarray, rows: Any) -> np.ndarray:
        return (squares + PRIOR_ROWS * self.usual) / (rows - 1 + PRIOR_ROWS)

    def _normal(self, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
        squares = self.squares + self.known * (self.mean - mean) ** 2 + PRIOR_ROWS * self.usual
        return -(squares / variance + (self.known - 1 + PRIOR_ROWS) * np.log(variance)) / 2


def _rates_fall(means: np.ndarray, rates: np.ndarray) -> bool:
    """Whether the rate falls as the mean rises, both among the lower columns and among the rest.
    A missing block that has a scale of its own makes one step, which cannot lie in both.
    """

    def falls(part: np.ndarray) -> bool:
        if len(np.unique(part)) < 2:
            return False
        correlation = np.corrcoef(np.arange(len(part)), part)[0, 1]
        return bool(-correlation > max(CHANCE / np.sqrt(len(part)), MIN_CORRELATION))

    rates = rates[np.argsort(means, kind="stable")]
    cuts = np.searchsorted(rates.cumsum(), rates.sum() * np.array([0.5, 0.75]))
    return any(falls(rates[:cut]) and falls(rates[cut:]) for cut in cuts)


def _come_in_runs(gaps: np.ndarray) -> bool:
    """Whether neighbouring columns share their gaps far more than their rates explain. Blocks do,
    and so do the visits of patients who drop out, whose means may well fall meanwhile.
    """
    rates = gaps.mean(axis=0)
    expected = rates[1:] * (1 - rates[:-1]) + rates[:-1] * (1 - rates[1:])
    return bool((gaps[:, 1:] != gaps[:, :-1]).mean() < expected.mean() / 2)


def _few_rates_fall(means: np.ndarray, rates: np.ndarray) -> bool:
    """Whether the rate falls as the mean rises, in more steps than a block or two would make."""
    if len(np.unique(rates)) < 5 or len(np.unique(means)) < 5:
        return False
    return bool(kendalltau(means, rates, alternative="less").pvalue < 0.002)


def _likeliest(columns: _Columns) -> DetectionCurve:
    """By the profile likelihood, in which the columns' own parameters are at their best."""
    rate, size = columns.gaps.sum() / columns.values.size, np.sqrt(columns.usual)
    start = np.quantile(columns.mean, rate)

    def curve(point: np.ndarray) -> DetectionCurve:
        limit, width, floor = start + size * point[0], size * np.exp(point[1]), expit(point[2])
        return DetectionCurve(float(limit), float(width), float(rate * floor))

    def loss(point: np.ndarray) -> float:
        trial = curve(point)
        evidence = columns.evidence(trial, *columns.uncensored(trial))
        # Far from the answer every column would be exempt, so their price keeps some slope.
        misfit = (-evidence / EXEMPTION).clip(1)
        return float((EXEMPTION * np.log(misfit) / 2 - evidence.clip(-EXEMPTION)).sum())

    simplex = np.array([0, 0.5, -1]) + np.vstack([np.zeros(3), -np.eye(3)])
    options = {"initial_simplex": simplex, "xatol": 0.05, "fatol": 1, "maxfev": 150}
    bounds = [(None, None), (-4, 6), (-8, 4)]
    return curve(minimize(loss, simplex[0], method="Nelder-Mead", bounds=bounds, options=options).x)
