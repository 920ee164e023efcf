"""Readings in time order, and the features that models see of them."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

#: A model learns from at most this many rows and cells, which are taken in so many windows.
MAX_ROWS = 50_000
MAX_CELLS = 4_000_000
WINDOWS = 25
#: A row counts as lying at a given lag if it is at most this many steps early or late.
LAG_TOLERANCE = 0.5


@dataclass(frozen=True)
class Recording:
    """The readings of all channels, sorted by series and then by time.

    Parameters
    ----------
    values : array of shape (rows, channels)
        NaN marks a gap.
    units : array of int, of shape (rows,)
        The rows of one unit, such as a subject, are held out together.
    series : array of int, of shape (rows,)
        Ascending. Only rows of the same series are neighbours in time.
    steps : array of shape (rows,), optional
        The times, in units of the usual step. None if the rows have no times.
    clock : array of shape (rows, waves), optional
        Sines and cosines of the time of day and of the week.
    lags : tuple of int
        The neighbouring rows whose readings are among a row's features.
    past_only : bool
        If True, a gap may use no reading that is later than its own row.
    """

    values: np.ndarray
    units: np.ndarray
    series: np.ndarray
    steps: np.ndarray | None = None
    clock: np.ndarray | None = None
    lags: tuple[int, ...] = ()
    past_only: bool = False

    def __len__(self) -> int:
        return len(self.values)

    @property
    def width(self) -> int:
        """The number of channels."""
        return self.values.shape[1]

    @property
    def has_times(self) -> bool:
        return self.steps is not None

    @property
    def times(self) -> np.ndarray:
        """The `steps` of a recording that is known to have them."""
        assert self.steps is not None
        return self.steps

    @cached_property
    def missing(self) -> np.ndarray:
        return np.isnan(self.values)

    @cached_property
    def known_cells(self) -> np.ndarray:
        """Each reading's position, as channel * len(self) + row, in ascending order."""
        return np.flatnonzero(~self.missing.T)

    def take(self, rows: np.ndarray) -> "Recording":
        return replace(
            self,
            values=self.values[rows],
            units=self.units[rows],
            series=self.series[rows],
            steps=None if self.steps is None else self.steps[rows],
            clock=None if self.clock is None else self.clock[rows],
        )

    def without(self, rows: np.ndarray, channels: np.ndarray) -> "Recording":
        """A copy in which these channels are gaps in these rows."""
        values = self.values.copy()
        values[np.ix_(rows, channels)] = np.nan
        return replace(self, values=values)

    def without_glitches(self, fences: np.ndarray, *, min_readings: int = 3) -> "Recording":
        """A copy in which readings beyond their channel's fences (2, channels) are gaps.

        Such a reading is believed once it is the last of `min_readings` in a row, since the level
        has then moved.
        """
        values = self.values.copy()
        is_beyond = (values < fences[0]) | (values > fences[1])
        for channel in np.flatnonzero(is_beyond.any(axis=0)):
            rows = np.flatnonzero(~self.missing[:, channel])
            beyond = is_beyond[rows, channel]
            has_lasted = np.convolve(~beyond, np.ones(min_readings))[: len(rows)] == 0
            values[rows[beyond & ~has_lasted], channel] = np.nan
        return replace(self, values=values)

    def shifted(self, lag: float) -> np.ndarray:
        """For each row, the row of its series that is `lag` steps later, or -1 if there is none."""
        if self.past_only and lag > 0:
            return np.full(len(self), -1)
        keys = self.series + 1j * self.times  # Complex numbers sort by one part, then the other.
        rows = np.searchsorted(keys, keys + 1j * (lag - LAG_TOLERANCE)).clip(max=len(self) - 1)
        return np.where(np.abs(keys[rows] - keys - 1j * lag) <= LAG_TOLERANCE, rows, -1)

    def series_bounds(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each of these rows, the first row of its series, and the one after the last."""
        labels = self.series[rows]
        start = np.searchsorted(self.series, labels, "left")
        stop = np.searchsorted(self.series, labels, "right")
        return start, stop

    def features(self, rows: np.ndarray, hidden: np.ndarray | bool = False) -> np.ndarray:
        """For each of these rows: its readings, then those at each lag, then the clock.

        A reading stands in for a neighbour that it lacks, and a gap has no neighbours. So a row's
        features have the same gaps at every lag. `hidden` marks more channels to treat as gaps.
        """
        present = np.where(hidden, np.nan, self.values[rows])
        if self.steps is None or self.clock is None:
            return present
        parts = [present]
        for lag in self.lags:
            other = (rows + lag).clip(0, len(self) - 1)
            is_near = np.abs(self.steps[other] - self.steps[rows] - lag) <= LAG_TOLERANCE
            is_near &= self.series[other] == self.series[rows]
            usable = is_near[:, None] & ~self.missing[other] & ~np.isnan(present)
            parts.append(np.where(usable, self.values[other], present))
        return np.hstack([*parts, self.clock[rows]])

    def runs(self, rows: np.ndarray, labels: np.ndarray | None = None) -> np.ndarray:
        """Number the runs of consecutive rows that share a series, and a label if any are given."""
        breaks = (np.diff(rows) != 1) | (np.diff(self.series[rows]) != 0)
        if labels is not None:
            breaks |= np.diff(labels) != 0
        return np.cumsum(np.concatenate([[False], breaks]))[: len(rows)]


def window_rows(width: int) -> int:
    """The rows in one window, for a recording of so many channels."""
    return math.ceil(min(MAX_ROWS, MAX_CELLS // width) / WINDOWS)


def windows(n_rows: int, width: int) -> list[slice]:
    size = window_rows(width)
    return [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]


def ranked_windows(counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The windows in a random order that favours those with readings of scarce channels.

    `counts` has the shape (windows, channels), and gives the number of readings.
    """
    shares = counts / np.maximum(counts.sum(axis=0), 1)
    odds = shares.max(axis=1) + 0.5 / len(counts)
    return np.argsort(rng.exponential(size=len(counts)) / odds)


def choose_windows(counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The first `WINDOWS` of the `ranked_windows`, in their order in the recording."""
    return np.sort(ranked_windows(counts, rng)[:WINDOWS])


def learned_rows(missing: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The rows that a model learns from: all, or those of the chosen windows."""
    parts = windows(*missing.shape)
    if len(parts) <= WINDOWS:
        return np.arange(len(missing))
    counts = np.array([(~missing[part]).sum(axis=0) for part in parts])
    chosen = [parts[index] for index in choose_windows(counts, rng)]
    return np.concatenate([np.arange(part.start, part.stop) for part in chosen])


def outage_so_far(missing: np.ndarray) -> int:
    """The most rows at the end of a mask (rows, channels) in which one channel has no reading."""
    return int(np.logical_and.accumulate(missing[::-1]).sum(axis=0).max(initial=0))


def distinct_rows(masks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows of a boolean matrix, and for each row which of them it is."""
    packed = np.ascontiguousarray(np.packbits(masks, axis=1))
    keys = packed.view(f"V{packed.shape[1]}").ravel()
    _, first, which = np.unique(keys, return_index=True, return_inverse=True)
    return masks[first], which


def row_chunks(
    rows: np.ndarray, width: int, *, max_cells: int = 300_000, max_rows: int = 4000
) -> list[np.ndarray]:
    """Cut rows into chunks whose features and guesses take little memory."""
    size = min(max_cells // width, max_rows)
    return [rows[start : start + size] for start in range(0, len(rows), size)]
