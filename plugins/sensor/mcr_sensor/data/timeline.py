"""From a frame's time and group columns to a recording in time order."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_datetime64_any_dtype

from mcr_core import MCRError, listed, stored
from mcr_sensor.data import zones
from mcr_sensor.data.recording import Recording
from mcr_sensor.data.steps import DAY, WEEK, usual_step
from mcr_sensor.data.times import as_numbers, is_zoned, read_times
from mcr_tabular.schema import as_names, named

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
    origin: float = 0.0  #: a time at which a reading is due
    zone: str | None = None  #: of times that name none
    past_only: bool = False

    @classmethod
    def of(
        cls,
        time: Any,
        groups: Any,
        spelling: str | None,
        zone: str | None = None,
        past_only: bool = False,
    ) -> "Timeline":
        if zone is not None:
            zones.check_zone(zone)
        columns = time if isinstance(time, bool) else as_names(time) or False
        return cls(
            columns,
            as_names(groups),
            spelling,
            spelling is not None,
            zone=zone,
            past_only=past_only,
        )

    @property
    def columns(self) -> list[Any]:
        return [*([] if isinstance(self.time, bool) else self.time), *self.groups]

    @property
    def calendar(self) -> dict[str, float]:
        """The steps in a day and in a week, by what the one before is called."""
        cycles = {"yesterday": DAY, "last week": WEEK} if self.dated else {}
        return {name: round(seconds / self.step, 6) for name, seconds in cycles.items()}

    def measured(self, frame: pd.DataFrame, channels: int) -> "Timeline":
        """With the step, the cycles, the format of dates and the clock changes of this frame."""
        if not self.time:
            return self
        times, spelling = self.times(frame)
        timeline = replace(self, spelling=spelling, dated=is_datetime64_any_dtype(times))
        series, seconds = self.series(frame)[1], as_numbers(times)
        step = usual_step(apart := _sorted(series, seconds)[1], timeline.dated)
        local = timeline.dated and not self.zone and not is_zoned(self.time_columns(frame))
        if local and zones.may_change_clocks(apart, step):
            # The times are a zone's if they are more even in it than as they stand.
            tried = {None: seconds} | {
                z: as_numbers(zones.to_utc(times, series, z)) for z in zones.COMMON
            }
            zone = min(
                tried, key=lambda z: (np.round(_sorted(series, tried[z])[1] / step) != 1).sum()
            )
            timeline, seconds = replace(timeline, zone=zone), tried[zone]
        self._ordered(series, seconds)
        periods = [
            cycle / harmonic
            for cycle, harmonics in CYCLES
            if timeline.dated and len(np.unique(seconds // cycle)) > MIN_CYCLES
            for harmonic in range(1, harmonics + 1)
            if cycle / harmonic > 2 * step
        ]
        lags = [
            lag
            for lag in LAGS
            if channels <= MAX_LAGGED_CHANNELS and (lag < 0 or not self.past_only)
        ]
        return replace(timeline.stepping(step, seconds), periods=tuple(periods), lags=tuple(lags))

    def stepping(self, step: float, seconds: np.ndarray) -> "Timeline":
        """With this step, and an origin that puts these times near whole steps."""
        turns = np.exp(2j * np.pi * (seconds - seconds.min()) / step)
        lead = round(float(np.angle(turns.mean())) / (2 * np.pi), 3)
        return replace(self, step=step, origin=float(seconds.min() + lead * step))

    def time_columns(self, frame: pd.DataFrame) -> pd.DataFrame:
        if not isinstance(self.time, bool):
            return frame[named(frame, self.time, "for the time")]
        if frame.index.nlevels > 1:
            raise MCRError("The index has several levels. Reset it, and name the time column.")
        return frame.index.to_frame(name="the index")

    def times(self, frame: pd.DataFrame) -> tuple[pd.Series, str | None]:
        """Numbers or dates in UTC, and the format of any text."""
        times, spelling = read_times(
            columns := self.time_columns(frame), self.spelling, self.strict
        )
        if self.zone and is_datetime64_any_dtype(times) and len(times) and not is_zoned(columns):
            times = zones.to_utc(times, self.series(frame)[1], self.zone)
        return times, spelling

    def seconds(self, frame: pd.DataFrame) -> np.ndarray:
        times = self.times(frame)[0]
        if is_datetime64_any_dtype(times) != self.dated and len(times):
            kind = "dates" if self.dated else "numbers"
            raise MCRError(f"The model was fitted with times that are {kind}. Give them as such.")
        return as_numbers(times)

    def record(self, frame: pd.DataFrame, values: np.ndarray) -> tuple[Recording, np.ndarray]:
        """The recording, and the frame's row for each of its rows."""
        units, series = self.series(frame)
        if not self.time:
            order = np.argsort(series, kind="stable")
            return Recording(values[order], units[order], series[order]), order
        order = self._ordered(series, seconds := self.seconds(frame))
        angles = 2 * np.pi * seconds[order, None] / np.array(self.periods)
        steps = (seconds[order] - self.origin) / self.step
        clock = np.hstack([np.sin(angles), np.cos(angles)])
        parts = values[order], units[order], series[order]
        return Recording(*parts, steps, clock, self.lags, self.past_only), order

    def series(self, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Each row's unit, which the first group column names, and its series, which all do."""
        # Without times the groups only decide what is held out, so new rows need none.
        if not self.groups or (not self.time and not set(self.groups) & set(frame)):
            return np.zeros(len(frame), int), np.zeros(len(frame), int)
        labels = frame[named(frame, self.groups, "to group by")].reset_index(drop=True)
        for row, column in np.argwhere(labels.isna())[:1]:
            raise MCRError(
                f"Column {self.groups[column]!r} has no group in row {frame.index[row]}. "
                "Give every row one."
            )
        codes = np.column_stack([pd.factorize(labels[name])[0] for name in labels])
        return codes[:, 0], np.unique(codes, axis=0, return_inverse=True)[1].ravel()

    def _ordered(self, series: np.ndarray, seconds: np.ndarray) -> np.ndarray:
        order, apart = _sorted(series, seconds)
        # A few repeats are the end of summer time, or a logger's slip.
        if (repeats := int((apart == 0).sum())) > max(MAX_REPEATED * len(apart), 2):
            where = "the index" if isinstance(self.time, bool) else listed(self.time)
            raise MCRError(
                f"{repeats:,} rows repeat a time in {where}. Name the columns of devices and "
                "variables as the pivot (--pivot), or those of separate recordings as groups "
                "(--group), or give every column of the time, or use the order of the rows "
                "(time=True, --in-order)."
            )
        return order


def _sorted(series: np.ndarray, seconds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows in order, and the times between the consecutive ones of a series."""
    order = np.lexsort((seconds, series))
    return order, np.diff(seconds[order])[np.diff(series[order]) == 0]
