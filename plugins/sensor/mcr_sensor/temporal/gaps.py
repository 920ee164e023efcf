"""Some gaps of a recording, and what lies around them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.ndimage import maximum_filter1d

from mcr_sensor.data.neighbours import ALONE, band_of, neighbours
from mcr_sensor.data.recording import Recording
from mcr_sensor.temporal.autoregression import Autoregression

LOST_EDGES = (1e-9, 0.35, 0.8)  # shares of a row's other channels
LENGTH_EDGES = (1.5, 4.5, 12.5, 48.5, 200.5)  # in steps
#: A gap's kind is how much of its row is lost, its length, and its distance from the readings.
KINDS = len(LOST_EDGES) + 1, len(LENGTH_EDGES) + 1, ALONE + 1
NEAR_BLOCKS, LASTING, MIN_DEVIATION = 4, 3, 1e-3


def gap_kinds(
    recording: Recording, rows: np.ndarray, channels: np.ndarray
) -> tuple[np.ndarray, ...]:
    """An index into arrays of shape `KINDS`. A gap with one edge is as long as it has lasted."""
    distances = _distances(recording, rows, neighbours(recording, rows, channels, 0.0 * rows, 1))
    lengths = np.where(
        np.isfinite(distances).all(axis=1), distances.sum(axis=1) - 1, distances.min(axis=1)
    )
    lost = (recording.missing.sum(axis=1)[rows] - 1) / max(recording.width - 1, 1)
    return np.digitize(lost, LOST_EDGES), np.digitize(lengths, LENGTH_EDGES), band_of(distances)


def without_glitches(recording: Recording, fences: np.ndarray) -> Recording:
    """A reading beyond its channel's fences is believed only once the level has lasted."""
    values = recording.values.copy()
    beyond = (values < fences[0]) | (values > fences[1])
    for channel in np.flatnonzero(beyond.any(axis=0)):
        rows = np.flatnonzero(~recording.missing[:, channel])
        lasted = np.convolve(~beyond[rows, channel], np.ones(LASTING))[: len(rows)] == 0
        values[rows[beyond[rows, channel] & ~lasted], channel] = np.nan
    return replace(recording, values=values)


@dataclass(frozen=True)
class Gaps:
    """Each property has an entry for each gap. What several candidates need is worked out once."""

    recording: Recording
    rows: np.ndarray  #: ascending
    channels: np.ndarray
    model: Autoregression

    @cached_property
    def edges(self) -> np.ndarray:
        """The rows of the readings before and after; -1 for none."""
        return neighbours(self.recording, self.rows, self.channels, 0.0 * self.rows, 1)

    @cached_property
    def distances(self) -> np.ndarray:
        return _distances(self.recording, self.rows, self.edges)

    def at(self, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """From (rows, channels), each gap's own channel in its own `rows`; NaN for -1."""
        return np.where(rows < 0, np.nan, values[rows.T, self.channels].T)

    def interpolated(self, values: np.ndarray) -> np.ndarray:
        """The straight line between the values at the edges, or the only one there is."""
        ends = self.at(values, self.edges)
        nearness = ~np.isnan(ends) / self.distances.clip(1e-9)
        total = nearness.sum(axis=1)
        return (nearness * np.nan_to_num(ends)).sum(axis=1) / np.where(total > 0, total, np.nan)

    @cached_property
    def smoothed(self) -> tuple[np.ndarray, np.ndarray]:
        """The recording as the autoregression completes it nearby, and the gaps' deviations."""
        recording, count = self.recording, len(self.recording) + 1
        first, last = np.where(self.edges < 0, self.rows[:, None], self.edges).T
        changes = np.bincount(first, None, count) - np.bincount(last + 1, None, count)
        asked = np.cumsum(changes)[:-1] > 0
        near = maximum_filter1d(asked, 2 * NEAR_BLOCKS * self.model.length + 1)
        rows = np.flatnonzero(near & np.isin(recording.series, recording.series[self.rows]))
        means, variances, _ = self.model.posterior(recording.take(rows))
        completed = recording.values.copy()
        completed[rows] = np.where(recording.missing[rows], means, completed[rows])
        deviations = np.sqrt(variances[np.searchsorted(rows, self.rows), self.channels])
        return completed, deviations + MIN_DEVIATION

    @property
    def means(self) -> np.ndarray:
        return self.smoothed[0][self.rows, self.channels]

    @property
    def deviations(self) -> np.ndarray:
        return self.smoothed[1]


def _distances(recording: Recording, rows: np.ndarray, edges: np.ndarray) -> np.ndarray:
    return np.where(edges < 0, np.inf, np.abs(recording.times[rows, None] - recording.times[edges]))
