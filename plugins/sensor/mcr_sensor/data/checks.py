"""Readings that are probably faults. They stay in the user's data, but no model sees them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mcr_core import stored
from mcr_sensor.data.recording import Recording

#: The faults, by their numbers in what `Checks.faults` gives. 0 is for any other cell.
FAULTS = ("", "code", "out of bounds", "stuck", "spike")
CODE, OUT_OF_BOUNDS, STUCK, SPIKE = range(1, len(FAULTS))


@stored("sensor-checks")
@dataclass(frozen=True)
class Checks:
    """What is too much for each channel, as learned from its usual readings.

    Parameters
    ----------
    bounds : array of shape (2, channels)
        The user's.
    max_repeats : array of shape (channels,)
        A longer run of equal readings is stuck.
    resting : list of array
        For each channel, the values at which it may stay for any time, as rain does at 0.
    max_jumps : array of shape (channels,)
        A single reading is a spike if it lies farther than this from both its neighbours.
    fences : array of shape (2, channels)
        Readings beyond these are left to `Recording.without_glitches`, since they are tested too.
    """

    bounds: np.ndarray
    max_repeats: np.ndarray
    resting: list[np.ndarray]
    max_jumps: np.ndarray
    fences: np.ndarray

    @classmethod
    def fit(cls, recording: Recording, bounds: np.ndarray, exempt: Sequence[int]) -> "Checks":
        """From the readings within the bounds.

        The `exempt` channels, and rows without times, are checked only against those.
        """
        width = recording.width
        endless = np.full(width, np.inf)
        checks = cls(
            bounds,
            endless.copy(),
            [np.zeros(0)] * width,
            endless.copy(),
            np.array([-endless, endless]),
        )
        if not recording.has_times:
            return checks
        for channel in np.setdiff1d(np.arange(width), exempt):
            rows = np.flatnonzero(~recording.missing[:, channel])
            readings = recording.values[rows, channel]
            run = _runs(readings, recording.series[rows])
            checks.max_repeats[channel], checks.resting[channel] = _usual_repeats(readings, run)
            checks.max_jumps[channel] = _usual_jump(readings)
        return checks

    def faults(self, recording: Recording) -> np.ndarray:
        """(rows, channels): each cell's number in FAULTS.

        Where only the past is seen, a run is stuck once it is too long, and no spike is known.
        """
        values = recording.values
        faults = np.zeros(values.shape, np.int8)
        faults[(values < self.bounds[0]) | (values > self.bounds[1])] = OUT_OF_BOUNDS
        for channel in np.flatnonzero(np.isfinite(self.max_repeats)):
            rows = np.flatnonzero(~recording.missing[:, channel] & (faults[:, channel] == 0))
            readings = values[rows, channel]
            run = _runs(readings, recording.series[rows])
            rank = np.arange(len(rows)) - np.searchsorted(run, run)
            length = rank + 1 if recording.past_only else np.bincount(run)[run]
            is_stuck = (length > self.max_repeats[channel]) & (rank > 0)
            faults[rows[is_stuck & ~np.isin(readings, self.resting[channel])], channel] = STUCK
        if recording.has_times and not recording.past_only:
            faults[self._spikes(recording) & (faults == 0)] = SPIKE
        return faults

    def _spikes(self, recording: Recording, *, max_steps: float = 3) -> np.ndarray:
        """A jump that another channel shares, or that took over `max_steps`, may well be real."""
        values = recording.values
        changes = np.diff(values, axis=0, prepend=np.nan, append=np.nan)
        changes[1:-1][np.diff(recording.series) != 0] = np.nan
        changes[1:-1][np.diff(recording.times) > max_steps] = np.nan
        is_up = changes > self.max_jumps
        is_down = changes < -self.max_jumps
        spikes = (is_up[:-1] & is_down[1:]) | (is_down[:-1] & is_up[1:])
        is_alone = (is_up | is_down)[:-1].sum(axis=1, keepdims=True) == 1
        return spikes & is_alone & (self.fences[0] <= values) & (values <= self.fences[1])


def _runs(readings: np.ndarray, series: np.ndarray) -> np.ndarray:
    """Number the runs of equal readings, from 0."""
    is_new = (np.diff(readings) != 0) | (np.diff(series) != 0)
    return np.cumsum(np.append(False, is_new))[: len(readings)]


def _usual_repeats(
    readings: np.ndarray,
    run: np.ndarray,
    *,
    min_runs: int = 50,
    min_repeats: int = 12,
    factor: float = 6,
    min_visits: int = 3,
) -> tuple[float, np.ndarray]:
    """`factor` times the length that 98% of the runs keep to, and the channel's resting values.

    Those are its lowest, and any that it has stayed at `min_visits` times. A channel that mostly
    holds its value, as a set point does, has no limit.
    """
    lengths = np.bincount(run)
    if len(lengths) < min_runs or np.mean(lengths > 1) > 0.5:
        return np.inf, np.zeros(0)
    levels = readings[np.cumsum(lengths) - 1]
    stays, n_visits = np.unique(levels[lengths > min_repeats / 2], return_counts=True)
    resting = np.append(stays[n_visits >= min_visits], readings.min())
    usual = np.quantile(np.append(lengths[~np.isin(levels, resting)], 1), 0.98, method="higher")
    return max(min_repeats, factor * usual), resting


def _usual_jump(readings: np.ndarray, *, min_changes: int = 100, factor: float = 15) -> float:
    """The size of one change in 100,000, if their tail follows a power law.

    Spikes would make that tail look heavy, so it is at most `factor` times the size that 95% of
    the changes keep to. A channel that often does not change, as rain, may well give one high
    reading.
    """
    changes = np.abs(np.diff(readings))
    if len(changes) < min_changes or np.mean(changes == 0) > 0.25:
        return np.inf
    in_10, in_20, in_100 = np.quantile(changes, [0.9, 0.95, 0.99])
    return float(min(in_100 * (in_100 / in_10) ** 3, factor * in_20))
