"""From a frame's columns of times and groups to a recording in time order."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from pandas.api.types import is_datetime64_any_dtype

from mcr_core import MCRError, listed, stored
from mcr_sensor.data import zones
from mcr_sensor.data.recording import Recording
from mcr_sensor.data.steps import DAY, WEEK, usual_step
from mcr_sensor.data.times import as_numbers, is_zoned, read_times
from mcr_tabular.schema import as_names, named

#: This share of rows may repeat a time, as at the end of summer time or through a logger's slip.
MAX_REPEATED = 0.05
#: For each cycle of the calendar, the number of its harmonics among a row's features.
HARMONICS = {DAY: 3, WEEK: 2}

#: A column's name, a list of names, or None for no column.
ColumnNames = Hashable | Sequence[Hashable] | None


@stored("sensor-timeline")
@dataclass(frozen=True)
class Timeline:
    """How to read a frame's times, and what they were like in the fit.

    Build it with `of`, and complete it with `measured`. Dates are counted in seconds, and other
    times in their own units.

    Parameters
    ----------
    time : list of columns, or bool
        True stands for the frame's index, and False for rows without times.
    groups : list of columns
    spelling : str, optional
        The format of dates that are text.
    strict : bool
        Whether the user gave that format, so that no other may be tried.
    step : float
        The usual time between readings.
    dated : bool
        Whether the times are dates.
    periods : tuple of float
        Of the waves in a recording's `clock`.
    lags : tuple of int
        As in `Recording`.
    origin : float
        A time at which a reading is due.
    zone : str, optional
        Of times that name none.
    past_only : bool
        As in `Recording`.
    """

    time: list[Hashable] | bool
    groups: list[Hashable]
    spelling: str | None = None
    strict: bool = False
    step: float = 1.0
    dated: bool = False
    periods: tuple[float, ...] = ()
    lags: tuple[int, ...] = ()
    origin: float = 0.0
    zone: str | None = None
    past_only: bool = False

    @classmethod
    def of(
        cls,
        time: ColumnNames,
        groups: ColumnNames,
        spelling: str | None,
        zone: str | None = None,
        past_only: bool = False,
    ) -> "Timeline":
        """From the user's settings."""
        if zone is not None:
            zones.check_zone(zone)
        return cls(
            time=time if isinstance(time, bool) else as_names(time) or False,
            groups=as_names(groups),
            spelling=spelling,
            strict=spelling is not None,
            zone=zone,
            past_only=past_only,
        )

    @property
    def columns(self) -> list[Hashable]:
        """The columns of times and of groups."""
        times = [] if isinstance(self.time, bool) else self.time
        return [*times, *self.groups]

    @property
    def calendar(self) -> dict[str, float]:
        """The steps in a day and in a week, by what the one before is called."""
        cycles = {"yesterday": DAY, "last week": WEEK} if self.dated else {}
        return {name: round(seconds / self.step, 6) for name, seconds in cycles.items()}

    def measured(
        self, frame: pd.DataFrame, n_channels: int, *, max_lagged_channels: int = 48
    ) -> "Timeline":
        """With the step, the cycles, the format of dates and the clock changes of this frame.

        Up to `max_lagged_channels`, a row's features include the rows beside it.
        """
        if not self.time:
            return self
        times, spelling = self.times(frame)
        dated = is_datetime64_any_dtype(times)
        _, series = self.series(frame)
        seconds = as_numbers(times)
        intervals = _intervals(series, seconds)
        step = usual_step(intervals, dated)

        zone = self.zone
        is_local = dated and not zone and not is_zoned(self.time_columns(frame))
        if is_local and zones.may_change_clocks(intervals, step):
            zone, seconds = _most_even_zone(times, series, step)
        self._checked_order(series, seconds)

        lags: tuple[int, ...] = ()
        if n_channels <= max_lagged_channels:
            lags = (-1,) if self.past_only else (-1, 1)
        return replace(
            self.with_step(step, seconds),
            spelling=spelling,
            dated=dated,
            periods=_clock_periods(seconds, step) if dated else (),
            lags=lags,
            zone=zone,
        )

    def with_step(self, step: float, seconds: np.ndarray) -> "Timeline":
        """With this step, and an origin that puts these times near whole steps."""
        phases = np.exp(2j * np.pi * (seconds - seconds.min()) / step)
        mean_phase = round(float(np.angle(phases.mean())) / (2 * np.pi), 3)
        return replace(self, step=step, origin=float(seconds.min() + mean_phase * step))

    def time_columns(self, frame: pd.DataFrame) -> pd.DataFrame:
        if not isinstance(self.time, bool):
            return frame[named(frame, self.time, "for the time")]
        if frame.index.nlevels > 1:
            raise MCRError(
                "The index has several levels. Name the level of times as time, and the others as "
                "groups or pivot."
            )
        return frame.index.to_frame(name="the index")

    def times(self, frame: pd.DataFrame) -> tuple[pd.Series, str | None]:
        """The times, as numbers or as dates in UTC, and the format of any text."""
        columns = self.time_columns(frame)
        times, spelling = read_times(columns, self.spelling, self.strict)
        if self.zone and is_datetime64_any_dtype(times) and len(times) and not is_zoned(columns):
            _, series = self.series(frame)
            times = zones.to_utc(times, series, self.zone)
        return times, spelling

    def clock(self, frame: pd.DataFrame, times: pd.Series) -> pd.DatetimeIndex:
        """Dates in UTC as the frame's own clock shows them, with no zone."""
        column = self.time_columns(frame).iloc[:, 0]
        zone = (is_datetime64_any_dtype(column) and column.dt.tz) or self.zone or "UTC"
        return pd.DatetimeIndex(times).tz_convert(zone).tz_localize(None)

    def seconds(self, frame: pd.DataFrame) -> np.ndarray:
        """The times as numbers. They must be of the same kind as in the fit."""
        times, _ = self.times(frame)
        if is_datetime64_any_dtype(times) != self.dated and len(times):
            kind = "dates" if self.dated else "numbers"
            raise MCRError(f"The model was fitted with times that are {kind}. Give them as such.")
        return as_numbers(times)

    def series(self, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Each row's unit, which the first group column names, and its series, which all do."""
        # Without times the groups only decide what is held out, so new rows need none.
        if not self.groups or (not self.time and not set(self.groups) & set(frame)):
            return np.zeros(len(frame), int), np.zeros(len(frame), int)
        labels = frame[named(frame, self.groups, "to group by")].reset_index(drop=True)
        unlabelled = np.argwhere(labels.isna())
        if len(unlabelled):
            row, column = unlabelled[0]
            raise MCRError(
                f"Column {self.groups[column]!r} has no group in row {frame.index[row]}. "
                "Give every row one."
            )
        codes = np.column_stack([pd.factorize(labels[name])[0] for name in labels])
        return codes[:, 0], np.unique(codes, axis=0, return_inverse=True)[1].ravel()

    def record(self, frame: pd.DataFrame, values: np.ndarray) -> tuple[Recording, np.ndarray]:
        """The recording of a frame's `values`, and for each of its rows the frame's row."""
        units, series = self.series(frame)
        if not self.time:
            order = np.argsort(series, kind="stable")
            return Recording(values[order], units[order], series[order]), order
        seconds = self.seconds(frame)
        order = self._checked_order(series, seconds)
        angles = 2 * np.pi * seconds[order, None] / np.array(self.periods)
        recording = Recording(
            values=values[order],
            units=units[order],
            series=series[order],
            steps=(seconds[order] - self.origin) / self.step,
            clock=np.hstack([np.sin(angles), np.cos(angles)]),
            lags=self.lags,
            past_only=self.past_only,
        )
        return recording, order

    def _checked_order(self, series: np.ndarray, seconds: np.ndarray) -> np.ndarray:
        """Refuse times that repeat often. Otherwise give the rows in order."""
        order = np.lexsort((seconds, series))
        intervals = _intervals(series, seconds, order)
        n_repeats = int((intervals == 0).sum())
        if n_repeats > max(MAX_REPEATED * len(intervals), 2):
            where = "the index" if isinstance(self.time, bool) else listed(self.time)
            raise MCRError(
                f"{n_repeats:,} rows repeat a time in {where}. If a column says which device or "
                "variable a row is of, name it as pivot (--pivot). If it tells separate recordings "
                "apart, name it in groups (--group). If the date and the clock are in two columns, "
                "give both. Or use the order of the rows as the time (time=True, --in-order)."
            )
        return order


def _intervals(
    series: np.ndarray, seconds: np.ndarray, order: np.ndarray | None = None
) -> np.ndarray:
    """The times between the consecutive rows of each series. A known `order` spares a sort."""
    if order is None:
        order = np.lexsort((seconds, series))
    return np.diff(seconds[order])[np.diff(series[order]) == 0]


def _most_even_zone(
    clock: pd.Series, series: np.ndarray, step: float
) -> tuple[str | None, np.ndarray]:
    """The zone in which most intervals are one step, or None if no zone helps; and the seconds."""
    seconds_in: dict[str | None, np.ndarray] = {None: as_numbers(clock)}
    for zone in zones.COMMON_ZONES:
        seconds_in[zone] = as_numbers(zones.to_utc(clock, series, zone))

    def n_uneven(zone: str | None) -> int:
        return int((np.round(_intervals(series, seconds_in[zone]) / step) != 1).sum())

    best = min(seconds_in, key=n_uneven)
    return best, seconds_in[best]


def _clock_periods(seconds: np.ndarray, step: float, *, min_cycles: int = 5) -> tuple[float, ...]:
    """The harmonics of the day and of the week that these times are long and fine enough for."""
    periods = []
    for cycle, n_harmonics in HARMONICS.items():
        if len(np.unique(seconds // cycle)) >= min_cycles:
            periods += [cycle / harmonic for harmonic in range(1, n_harmonics + 1)]
    return tuple(period for period in periods if period > 2 * step)
