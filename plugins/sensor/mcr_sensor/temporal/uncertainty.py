"""Intervals and paths. The autoregression gives their shape, and held-out errors their size."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr
from sklearn.isotonic import IsotonicRegression

from mcr_core import HeldOut, Intervals, stored
from mcr_sensor.data.recording import Recording
from mcr_sensor.model.blend import Fills
from mcr_sensor.model.uncertainty import NEGLIGIBLE, spread_features
from mcr_sensor.temporal.blend import TimeBlend
from mcr_sensor.temporal.gaps import KINDS, MIN_DEVIATION, without_glitches

PRIOR_CELLS, MIN_SCORES, BATCH = 30, 200, 8
CALMEST, RESTLESSNESS = 0.15, 0.8
# The refitted model's deviations are a little too small on its own rows, and a few held-out
# stretches show less variety than the rest. Without this, 90% intervals cover about 88%.
MARGIN = 1.07
MOSTLY_IDLE, SURELY_IDLE, PRIOR_ROWS = 0.25, 0.8, 4


@stored("sensor-floor")
@dataclass(frozen=True)
class Floor:
    """For a channel that often rests at its lowest value, as rain does, or a switch."""

    low: float
    high: float | None  #: a switch's other value
    least: float  #: of the values above the lowest
    fills: np.ndarray
    chances: np.ndarray  #: of the lowest value, at those fills

    @classmethod
    def fit(cls, readings: np.ndarray, rows: np.ndarray, fills: np.ndarray) -> "Floor | None":
        levels, counts = np.unique(readings[~np.isnan(readings)], return_counts=True)
        if len(levels) == 1:
            return cls(levels[0], levels[0], levels[0], levels, np.ones(1))
        if not len(fills) or not len(levels):
            return None
        if len(levels) > 2 and counts[0] < MOSTLY_IDLE * counts.sum():
            return None
        idle = readings[rows] == levels[0]
        curve = IsotonicRegression(increasing=False).fit(fills, idle)
        # Held-out rows may have seen hardly any rain.
        doubt = PRIOR_ROWS / (PRIOR_ROWS + len(np.unique(rows[~idle])))
        chances = doubt * counts[0] / counts.sum() + (1 - doubt) * curve.y_thresholds_
        high = levels[1] if len(levels) == 2 else None
        return cls(levels[0], high, levels[1], curve.X_thresholds_, chances)

    def quantiles(self, fills: np.ndarray, levels: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Correct the `values` that a continuous model gives for these quantile `levels`."""
        idle = levels < np.interp(fills, self.fills, self.chances)
        return np.where(idle, self.low, values.clip(self.least) if self.high is None else self.high)

    def best(self, fills: np.ndarray) -> np.ndarray:
        if self.high is not None:
            return np.where(fills < (self.low + self.high) / 2, self.low, self.high)
        return self.quantiles(fills, np.array(SURELY_IDLE), fills)


@stored("sensor-time-uncertainty")
@dataclass(frozen=True)
class TimeUncertainty:
    """A gap's spread is the autoregression's deviation, times a ratio for its channel and for how
    much of its row is lost, times a power of how restless the channel is nearby, times what the
    core's intervals learn. They hold at each length of gap.
    """

    ratios: np.ndarray
    noise: np.ndarray  #: each channel's usual step between readings
    intervals: Intervals
    floors: dict[int, Floor]

    @classmethod
    def fit(cls, cells: HeldOut, fills: Fills, recording: Recording) -> "TimeUncertainty":
        errors = cells.truth - fills.values
        errors[np.abs(errors) <= NEGLIGIBLE] = 0
        known, width = fills.noise >= 0, recording.width
        noise = np.bincount(fills.channels, known * fills.noise, width)
        noise = noise / np.bincount(fills.channels, known, width).clip(1)
        # Roots, since the mean of the ratios themselves would follow a few large ones.
        roots, counts = np.zeros((2, KINDS[0], recording.width))
        index = fills.cases // KINDS[1], fills.channels
        np.add.at(roots, index, np.sqrt(np.abs(errors) / _deviations(noise, fills)))
        np.add.at(counts, index, 1)
        usual = (roots.sum(axis=0) + roots.sum() / counts.sum()) / (counts.sum(axis=0) + 1)
        ratios = ((roots + PRIOR_CELLS * usual) / (counts + PRIOR_CELLS)) ** 2
        base, features, lengths = _described(ratios, noise, fills)
        floors = {}
        for channel, readings in enumerate(recording.values.T):
            own = fills.channels == channel
            if floor := Floor.fit(readings, fills.rows[own], fills.values[own]):
                floors[channel] = floor
        return cls(
            MARGIN * ratios, noise, Intervals.fit(cells, errors / base, features, lengths), floors
        )

    def best(self, fills: Fills) -> np.ndarray:
        values = fills.values.copy()
        for channel, floor in self.floors.items():
            values[fills.channels == channel] = floor.best(values[fills.channels == channel])
        return values

    def limits(self, fills: Fills, coverage: float) -> tuple[np.ndarray, np.ndarray]:
        base, features, lengths = _described(self.ratios, self.noise, fills)
        half, best = (
            base * self.intervals.half_widths(features, coverage, lengths),
            self.best(fills),
        )
        lower, upper = (
            self._floored(fills, np.full(len(half), 0.5 + side * coverage / 2), side * half)
            for side in (-1, 1)
        )
        return np.minimum(lower, best), np.maximum(upper, best)

    def draws(
        self, fills: Fills, blend: TimeBlend, recording: Recording, rng: np.random.Generator
    ) -> Iterator[np.ndarray]:
        """Paths without end. A Gaussian copula gives the autoregression's errors, which are tied
        across time and channels, the distribution of held-out ones.
        """
        base, features, lengths = _described(self.ratios, self.noise, fills)
        spreads = base * self.intervals.spreads(features, lengths)
        pools = [self._pool(length) for length in range(KINDS[1])]
        cleaned, cells = without_glitches(recording, blend.fences), (fills.rows, fills.channels)
        while True:
            seeds = rng.integers(2**31, size=BATCH).tolist()
            _, variances, errors = blend.autoregression.posterior(cleaned, seeds)
            deviations = np.sqrt(variances[cells]).clip(MIN_DEVIATION**2)
            for levels in ndtr(errors[cells].T / deviations):
                drawn = np.zeros(len(levels))
                for length, pool in enumerate(pools):
                    ranks = (levels[lengths == length] * len(pool)).astype(int)
                    drawn[lengths == length] = pool.take(ranks, mode="clip")
                yield self._floored(fills, levels, drawn * spreads)

    def _pool(self, length: int) -> np.ndarray:
        """The held-out scores for a length of gap, sorted and centred.

        Large scores came with spreads that were too small. Draws pair them with any spread, which
        would overstate the errors, so they are scaled back.
        """
        intervals, own = self.intervals, self.intervals.stratum == length
        own = own | (own.sum() < MIN_SCORES)
        scores = intervals.scores[own] - np.median(intervals.scores[own])
        spreads = (intervals.features[:, -1] * intervals.held_out_spreads)[own]
        ratio = np.mean((scores * spreads) ** 2) / (
            np.mean(scores**2) * np.mean(spreads**2) + 1e-300
        )
        return np.sort(scores) * np.sqrt(min(ratio, 1))

    def _floored(self, fills: Fills, levels: np.ndarray, errors: np.ndarray) -> np.ndarray:
        values = fills.values + errors
        for channel, floor in self.floors.items():
            own = fills.channels == channel
            values[own] = floor.quantiles(fills.values[own], levels[own], values[own])
        return values


def _deviations(noise: np.ndarray, fills: Fills) -> np.ndarray:
    """Trees could learn this too, but not for a season that is wilder than any they saw."""
    usual = noise[fills.channels]
    ratios = np.where((fills.noise >= 0) & (usual > 0), fills.noise / usual.clip(NEGLIGIBLE), 1)
    return fills.deviations * (CALMEST + (1 - CALMEST) * ratios) ** RESTLESSNESS


def _described(
    ratios: np.ndarray, noise: np.ndarray, fills: Fills
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    lost, lengths = np.divmod(fills.cases, KINDS[1])
    base = _deviations(noise, fills) * ratios[lost, fills.channels] + NEGLIGIBLE
    return base, np.column_stack([spread_features(fills, base), lost, lengths, base]), lengths
