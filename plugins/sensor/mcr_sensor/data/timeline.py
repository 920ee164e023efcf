"""From a frame's time and group columns to a recording in time order."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_datetime64_any_dtype

from mcr_core import MCRError, listed, stored
from mcr_sensor.data.recording import Recording
from mcr_sensor.data.times import as_numbers, read_times
from mcr_tabular.schema import as_names, check_named

DAY, WEEK = 86_400.0, 604_800.0
CYCLES = ((DAY, 3), (WEEK, 2))  # each with its number of harmonics
MIN_CYCLES, MAX_REPEATED = 4, 0.05
LAGS, MAX_LAGGED_CHANNELS = (-1, 1), 48


@stored("sensor-timeline")
@dataclass(frozen=True)
class Timeline:
    time: list[Any] | bool  #: columns; True for the index, and False if rows have no times
    groups: list[Any]
    spelling: str | None = None
    strict: bool = False  #: whether the user gave the spelling
    step: float = 1.0  #: the usual time between readings
    dated: bool = False
    periods: tuple[float, ...] = ()  #: of the clock's waves, in seconds
    lags: tuple[int, ...] = ()

    @classmethod
    def of(cls, time: Any, groups: Any, spelling: str | None) -> "Timeline":
        columns = time if isinstance(time, bool) else as_names(time) or False
        return cls(columns, as_names(groups), spelling, strict=spelling is not None)

    @property
    def columns(self) -> list[Any]:
        return [*([] if isinstance(self.time, bool) else self.time), *self.groups]

    def measured(self, frame: pd.DataFrame, channels: int) -> "Timeline":
        """With the step, the cycles and the format of dates that this frame shows."""
        if not self.time:
            return self
        times, spelling = self.times(frame)
        seconds, dated = as_numbers(times), is_datetime64_any_dtype(times)
        _, apart = self._ordered(self._series(frame)[1], seconds)
        step = float(np.median(apart[apart > 0])) if (apart > 0).any() else 1.0
        periods = [
            cycle / harmonic
            for cycle, harmonics in CYCLES
            if dated and len(np.unique(seconds // cycle)) > MIN_CYCLES
            for harmonic in range(1, harmonics + 1)
            if cycle / harmonic > 2 * step
        ]
        lags = LAGS if channels <= MAX_LAGGED_CHANNELS else ()
        return replace(
            self, spelling=spelling, step=step, dated=dated, periods=tuple(periods), lags=lags
        )

    def times(self, frame: pd.DataFrame) -> tuple[pd.Series, str | None]:
        if isinstance(self.time, bool):
            if frame.index.nlevels > 1:
                raise MCRError("The index has several levels. Reset it, and name the time column.")
            columns = frame.index.to_frame(name="the index")
        else:
            check_named(frame, self.time, "for the time")
            columns = frame[self.time]
        return read_times(columns, self.spelling, self.strict)

    def record(self, frame: pd.DataFrame, values: np.ndarray) -> tuple[Recording, np.ndarray]:
        """The recording, and the frame's row for each of its rows."""
        units, series = self._series(frame)
        if not self.time:
            order = np.argsort(series, kind="stable")
            return Recording(values[order], units[order], series[order]), order
        times = self.times(frame)[0]
        if is_datetime64_any_dtype(times) != self.dated:
            kind = "dates" if self.dated else "numbers"
            raise MCRError(f"The model was fitted with times that are {kind}. Give them as such.")
        seconds = as_numbers(times)
        order, _ = self._ordered(series, seconds)
        angles = 2 * np.pi * seconds[order, None] / np.array(self.periods)
        steps = (seconds[order] - seconds[:1]) / self.step
        clock = np.hstack([np.sin(angles), np.cos(angles)])
        return Recording(values[order], units[order], series[order], steps, clock, self.lags), order

    def _series(self, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Each row's unit, which the first group column names, and its series, which all do."""
        # Without times the groups only decide what is held out, so new rows need none.
        if not self.groups or (not self.time and not set(self.groups) & set(frame)):
            return np.zeros(len(frame), int), np.zeros(len(frame), int)
        check_named(frame, self.groups, "to group by")
        labels = frame[self.groups].reset_index(drop=True)
        for row, column in np.argwhere(labels.isna())[:1]:
            raise MCRError(
                f"Column {self.groups[column]!r} has no group in row {frame.index[row]}. "
                "Give every row one."
            )
        codes = np.column_stack([pd.factorize(labels[name])[0] for name in labels])
        return codes[:, 0], np.unique(codes, axis=0, return_inverse=True)[1].ravel()

    def _ordered(self, series: np.ndarray, seconds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        order = np.lexsort((seconds, series))
        apart = np.diff(seconds[order])[np.diff(series[order]) == 0]
        # A few repeats are the end of summer time, or a logger's slip.
        if (repeats := int((apart == 0).sum())) > max(MAX_REPEATED * len(apart), 2):
            where = "the index" if isinstance(self.time, bool) else listed(self.time)
            raise MCRError(
                f"{repeats:,} rows repeat a time in {where}. Name the columns that tell the "
                "recordings apart as groups (--group), or give every column of the time, or use "
                "the order of the rows (time=True, --in-order)."
            )
        return order, apart
