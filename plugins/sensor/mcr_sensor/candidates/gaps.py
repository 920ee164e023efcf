"""What a candidate is asked: some gaps of a recording, with the work that candidates share."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.ndimage import maximum_filter1d

from mcr_core import stored
from mcr_sensor.data.neighbours import distances_to, neighbours
from mcr_sensor.data.recording import Recording, row_chunks
from mcr_sensor.data.regression import RowModel, RowRegression
from mcr_sensor.temporal.autoregression import Autoregression
from mcr_sensor.temporal.residual_kriging import ResidualKriging

#: The smoother is run on this many blocks on each side of an outage.
NEAR_BLOCKS = 4
#: It is added to the smoother's deviations, in whose units errors are measured.
MIN_DEVIATION = 1e-3


@stored("sensor-time-models")
@dataclass(frozen=True)
class TimeModels:
    """The models that only a recording with times has. Several candidates build on each."""

    autoregression: Autoregression
    kriging: ResidualKriging
    fences: np.ndarray  #: (2, channels): see `Recording.without_glitches`

    @property
    def reach(self) -> int:
        """How many steps away a reading can matter, unless it is among a gap's nearest."""
        seasonality = self.autoregression.seasonality
        cycles = [period * seasonality.n_cycles(period) for period in seasonality.periods]
        return int(max([2 * NEAR_BLOCKS * self.autoregression.length, *cycles])) + 1


@dataclass(frozen=True)
class SeriesGaps:
    """Gap k is the cell (rows[k], channels[k]). Results have one entry for each gap."""

    recording: Recording
    rows: np.ndarray  #: ascending
    channels: np.ndarray
    regression: RowRegression
    time_models: TimeModels | None

    def __len__(self) -> int:
        return len(self.rows)

    def row_guesses(self, models: Sequence[RowModel]) -> np.ndarray:
        """What models of a row guess, as (gaps, models).

        With times, each guess is corrected by that model's errors at the readings nearby.
        """
        recording = self.recording
        parts = []
        for rows, channels in self.chunks():
            distinct, place = np.unique(rows, return_inverse=True)
            sets, _ = self.regression.cases.classify(recording.missing[distinct])
            guesses = self.regression.guesses(models, recording.features(distinct), sets)
            guesses = guesses[place, channels]
            if self.time_models:
                guesses += self.time_models.kriging.corrections(
                    recording, rows, channels, self.regression, models, self.completed
                )
            parts.append(guesses)
        guesses = np.vstack(parts)
        if self.time_models:
            # In a blackout they have nothing to go on, and would pull towards the old mean.
            in_blackout = recording.missing[self.rows].all(axis=1)
            guesses[in_blackout] = self.means[in_blackout, None]
        return guesses

    @cached_property
    def deviations(self) -> np.ndarray:
        """The standard deviation under the autoregression, or without times the linear model."""
        if self.time_models:
            return self._smoothed[1]
        parts = []
        for rows, channels in self.chunks():
            distinct, place = np.unique(rows, return_inverse=True)
            deviations = self.regression.deviations(self.recording.features(distinct))
            parts.append(deviations[place, channels])
        return np.concatenate(parts)

    def chunks(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The gaps' rows and channels, for as many whole rows at a time as fit in memory."""
        for rows in row_chunks(np.unique(self.rows), self.recording.width):
            start, stop = np.searchsorted(self.rows, [rows[0], rows[-1] + 1])
            yield self.rows[start:stop], self.channels[start:stop]

    # What follows needs times.

    @property
    def autoregression(self) -> Autoregression:
        assert self.time_models
        return self.time_models.autoregression

    @property
    def completed(self) -> Recording:
        """The recording, with the autoregression's means in all gaps near these."""
        return self._smoothed[0]

    @property
    def means(self) -> np.ndarray:
        """The autoregression's guesses."""
        return self.completed.values[self.rows, self.channels]

    @cached_property
    def edges(self) -> np.ndarray:
        """The rows (gaps, 2) of the readings before and after; -1 for none."""
        return neighbours(self.recording, self.rows, self.channels)

    @cached_property
    def distances(self) -> np.ndarray:
        """The steps to the `edges`."""
        return distances_to(self.recording, self.rows, self.edges)

    def at(self, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Look up each gap's channel in its `rows` (gaps, ...) of the values; NaN for row -1."""
        return np.where(rows < 0, np.nan, values[rows.T, self.channels].T)

    def interpolated(self, values: np.ndarray) -> np.ndarray:
        """The straight line between the values at the edges, or the only one of them, or NaN."""
        ends = self.at(values, self.edges)
        nearness = ~np.isnan(ends) / self.distances.clip(1e-9)
        total = nearness.sum(axis=1)
        return (nearness * np.nan_to_num(ends)).sum(axis=1) / np.where(total > 0, total, np.nan)

    @cached_property
    def _smoothed(self) -> tuple[Recording, np.ndarray]:
        """Run the smoother on the rows in and around the gaps' outages."""
        recording = self.recording
        first, last = np.where(self.edges < 0, self.rows[:, None], self.edges).T
        n_begun = np.bincount(first, minlength=len(recording) + 1)
        n_ended = np.bincount(last + 1, minlength=len(recording) + 1)
        in_outage = np.cumsum(n_begun - n_ended)[:-1] > 0
        is_near = maximum_filter1d(in_outage, 2 * NEAR_BLOCKS * self.autoregression.length + 1)
        rows = np.flatnonzero(is_near & np.isin(recording.series, recording.series[self.rows]))

        means, variances, _ = self.autoregression.smooth(recording.take(rows))
        completed = recording.values.copy()
        completed[rows] = np.where(recording.missing[rows], means, completed[rows])
        deviations = np.sqrt(variances[np.searchsorted(rows, self.rows), self.channels])
        return replace(recording, values=completed), deviations + MIN_DEVIATION
