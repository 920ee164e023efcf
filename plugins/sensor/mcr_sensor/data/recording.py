"""Readings in time order, and the features that learners see of them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

MAX_ROWS, MAX_CELLS, WINDOWS = 50_000, 4_000_000, 25
SAME_STEP = 0.5  # a neighbour may be this many steps early or late


@dataclass(frozen=True)
class Recording:
    values: np.ndarray  #: (rows, channels); NaN marks a gap
    units: np.ndarray  #: rows of one unit, such as a subject, are held out together
    series: np.ndarray  #: ascending; only rows of one series are neighbours
    steps: np.ndarray | None = None  #: times, in units of the usual step
    clock: np.ndarray | None = None  #: waves of the day and the week
    lags: tuple[int, ...] = ()
    past_only: bool = False  #: whether a gap may use no reading that is later than its row

    def __len__(self) -> int:
        return len(self.values)

    @property
    def width(self) -> int:
        return self.values.shape[1]

    @property
    def times(self) -> np.ndarray:
        """The steps, for code that only sees recordings that have them."""
        assert self.steps is not None
        return self.steps

    @cached_property
    def missing(self) -> np.ndarray:
        return np.isnan(self.values)

    @cached_property
    def known_cells(self) -> np.ndarray:
        """Each reading as channel * rows + row, ascending."""
        return np.flatnonzero(~self.missing.T)

    def take(self, rows: np.ndarray) -> "Recording":
        steps, clock = (None if part is None else part[rows] for part in (self.steps, self.clock))
        parts = self.values[rows], self.units[rows], self.series[rows]
        return Recording(*parts, steps, clock, self.lags, self.past_only)

    def shifted(self, lag: float) -> np.ndarray:
        """For each row, the one of its series that is so many steps later; -1 for none."""
        if self.past_only and lag > 0:
            return np.full(len(self), -1)
        keys = self.series + 1j * self.times  # complex numbers sort by one part, then the other
        rows = np.searchsorted(keys, keys + 1j * (lag - SAME_STEP)).clip(max=len(self) - 1)
        return np.where(np.abs(keys[rows] - keys - 1j * lag) <= SAME_STEP, rows, -1)

    def without(self, rows: np.ndarray, channels: np.ndarray) -> "Recording":
        values = self.values.copy()
        values[np.ix_(rows, channels)] = np.nan
        return replace(self, values=values)

    def features(self, rows: np.ndarray, hidden: np.ndarray | bool = False) -> np.ndarray:
        """The readings, then those at each lag, then the clock.

        A reading stands in for a neighbour that it lacks, and a gap has no neighbours. So a row's
        features have the same gaps at every lag.
        """
        now = np.where(hidden, np.nan, self.values[rows])
        if self.steps is None or self.clock is None:
            return now
        parts = [now]
        for lag in self.lags:
            other = (rows + lag).clip(0, len(self) - 1)
            near = np.abs(self.steps[other] - self.steps[rows] - lag) <= SAME_STEP
            near &= self.series[other] == self.series[rows]
            usable = near[:, None] & ~self.missing[other] & ~np.isnan(now)
            parts.append(np.where(usable, self.values[other], now))
        return np.hstack([*parts, self.clock[rows]])

    def runs(self, rows: np.ndarray, labels: np.ndarray | None = None) -> np.ndarray:
        """Number the runs of consecutive rows that share a series, and a label if given."""
        breaks = (np.diff(rows) != 1) | (np.diff(self.series[rows]) != 0)
        if labels is not None:
            breaks |= np.diff(labels) != 0
        return np.cumsum(np.concatenate([[False], breaks]))[: len(rows)]


def window_rows(width: int) -> int:
    """`WINDOWS` windows of this many rows are as much as a model learns from."""
    return -(-min(MAX_ROWS, MAX_CELLS // width) // WINDOWS)


def windows(rows: int, width: int) -> list[slice]:
    size = window_rows(width)
    return [slice(start, min(start + size, rows)) for start in range(0, rows, size)]


def ranked_windows(known: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """From each window's count of readings of each channel, favour those with scarce ones."""
    odds = (known / np.maximum(known.sum(axis=0), 1)).max(axis=1) + 0.5 / len(known)
    return np.argsort(rng.exponential(size=len(known)) / odds)


def choose_windows(known: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.sort(ranked_windows(known, rng)[:WINDOWS])


def outage_so_far(missing: np.ndarray) -> int:
    """The most rows at the end of a mask in which one channel has no reading."""
    return int(np.logical_and.accumulate(missing[::-1]).sum(axis=0).max(initial=0))


def learned_rows(missing: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """All rows, or those of as many windows as a model learns from."""
    if len(parts := windows(*missing.shape)) <= WINDOWS:
        return np.arange(len(missing))
    known = np.array([(~missing[part]).sum(axis=0) for part in parts])
    return np.r_[*(parts[index] for index in choose_windows(known, rng))]


def distinct_rows(masks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct masks, and which of them each row has."""
    packed = np.ascontiguousarray(np.packbits(masks, axis=1))
    keys = packed.view(f"V{packed.shape[1]}").ravel()
    _, first, which = np.unique(keys, return_index=True, return_inverse=True)
    return masks[first], which
