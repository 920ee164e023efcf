"""Long tables and fleets, in which some columns say which channel a row's readings are of."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import cycle
from typing import NamedTuple

import numpy as np
import pandas as pd

from mcr_core import MCRError, listed, stored
from mcr_sensor.data.sensors import MAX_CHANNELS
from mcr_sensor.data.steps import usual_step
from mcr_sensor.data.timeline import Timeline
from mcr_sensor.data.times import as_numbers
from mcr_tabular.schema import Declared, NumberColumn, Schema, check_finite, check_named, infer

#: A wide table is refused if it has more cells than this, and also so many times the long table's.
MAX_WIDE_CELLS = 20_000_000
MAX_GROWTH = 50


class Widened(NamedTuple):
    """The wide form of a long table, and where each of the long table's readings lies in it."""

    frame: pd.DataFrame  #: indexed by time, with a column for each channel and each group
    rows: np.ndarray  #: of shape (long rows,)
    columns: np.ndarray  #: of shape (long rows, columns of readings)


@stored("sensor-pivot")
@dataclass(frozen=True)
class Pivot:
    """It turns a long table into a wide one, and back.

    Parameters
    ----------
    keys : list of columns
        Their labels name the channels.
    values : list of NumberColumn
        The columns of readings. Each gives one channel for each combination of labels.
    timeline : Timeline
        Of the long table, in which the keys tell series apart too.
    channels : list of str
        Such as "north/humidity".
    devices : list of str
        Each channel's label in the first key.
    """

    keys: list[Hashable]
    values: list[NumberColumn]
    timeline: Timeline
    channels: list[str]
    devices: list[str]

    @classmethod
    def fit(
        cls,
        frame: pd.DataFrame,
        keys: list[Hashable],
        timeline: Timeline,
        leave: Collection[Hashable],
        declared: Declared,
    ) -> "Pivot":
        free = frame.drop(columns=[*timeline.columns, *leave])
        check_finite(free)
        declared.check_columns(frame)
        values = _reading_columns(free, declared)
        if not values:
            raise MCRError(
                f"The table has no column of numbers besides {listed(timeline.columns)}. Add the "
                "column that holds the readings."
            )
        pivot = cls(keys, values, _with_fastest_step(timeline, frame), [], [])
        _, names = pivot._channel_names(frame)
        if names.size > MAX_CHANNELS:
            raise MCRError(
                f"{listed(keys)} name {names.size:,} channels, and the limit is {MAX_CHANNELS:,}. "
                "Fill the devices in several runs, or name them as groups (--group)."
            )
        devices = frame[keys].drop_duplicates()[keys[0]].astype(str).repeat(len(values))
        return replace(pivot, channels=names.ravel().tolist(), devices=devices.tolist())

    @property
    def groups(self) -> list[Hashable]:
        """The group columns of the wide table."""
        return [name for name in self.timeline.groups if name not in self.keys]

    def sensors(self) -> dict[str, list[str]]:
        """Each device is one sensor, as its channels fail together."""
        by_device = pd.Series(self.channels).groupby(np.array(self.devices), sort=False)
        return {str(device): channels.tolist() for device, channels in by_device}

    def matching(self, patterns: Collection[Hashable]) -> list[Hashable]:
        """The channels with a part, such as their variable, that matches one of the patterns.

        A pattern that matches none is kept, for the caller to refuse.
        """
        found: list[Hashable] = []
        for pattern in patterns:
            matches = [name for name in self.channels if fnmatchcase(f"/{name}/", f"*/{pattern}/*")]
            found += matches or [pattern]
        return found

    def declared_for_channels(self, declared: Declared) -> Declared:
        """Values that are declared real in a column are real in all its channels."""
        columns = self._long_columns()
        return Declared(not_na={name: declared.real_values(columns[name]) for name in columns})

    def in_long_terms(self, schema: Schema) -> Schema:
        """The channels' suspected codes for gaps, under the names of columns that flags take."""
        long_columns = self._long_columns()
        codes: dict[Hashable, set[float]] = {column.name: set() for column in self.values}
        for channel in schema.columns:
            codes[long_columns[channel.name]].update(map(float, channel.suspected))
        columns = [replace(column, suspected=sorted(codes[column.name])) for column in self.values]
        return Schema(list(columns), {})

    def widen(self, frame: pd.DataFrame) -> Widened:
        """Times that round to the same step share a row, in which the first reading is used."""
        timeline = self.timeline
        value_names = [column.name for column in self.values]
        check_named(frame, [*self.keys, *value_names], "of the long table")
        check_finite(frame[value_names])
        columns = self._wide_columns(frame)

        slots = np.floor((timeline.seconds(frame) - timeline.origin) / timeline.step + 0.5)
        slots = slots.astype(np.int64)
        _, series = replace(timeline, groups=self.groups).series(frame)
        _, first, rows = np.unique(series + 1j * slots, return_index=True, return_inverse=True)
        n_cells = len(first) * len(self.channels)
        if n_cells > max(MAX_WIDE_CELLS, MAX_GROWTH * columns.size):
            raise MCRError(
                f"The channels seldom report at the same time, and together would take {n_cells:,} "
                "cells. Name the devices as groups (--group), or round the times to one rate."
            )

        table = np.full((len(first), len(self.channels)), np.nan)
        for column, places in zip(self.values, columns.T, strict=True):
            readings = column.as_floats(frame[column.name])
            known = np.flatnonzero(~np.isnan(readings))[::-1]  # The first is written last.
            table[rows[known], places[known]] = readings[known]
        times = timeline.origin + slots[first] * timeline.step
        index = pd.to_datetime(times, unit="s", utc=True) if timeline.dated else pd.Index(times)
        groups = pd.DataFrame({name: frame[name].array[first] for name in self.groups}, index)
        wide = pd.concat([pd.DataFrame(table, index, self.channels), groups], axis=1)
        return Widened(wide, rows, columns)

    def narrow(self, frame: pd.DataFrame, wide: Widened, filled: pd.DataFrame) -> pd.DataFrame:
        """A copy of the long table, with its gaps taken from the `filled` wide one."""
        result = frame.copy()
        all_fills = filled[self.channels].to_numpy()[wide.rows[:, None], wide.columns]
        for column, fills in zip(self.values, all_fills.T, strict=True):
            gaps = frame[column.name].isna().to_numpy() & ~np.isnan(fills)
            if gaps.any():
                result[column.name] = column.place(frame[column.name], gaps, fills[gaps, None])
        return result

    def _long_columns(self) -> dict[Hashable, Hashable]:
        """For each channel, the long table's column that holds its readings."""
        return dict(zip(self.channels, cycle(column.name for column in self.values), strict=False))

    def _wide_columns(self, frame: pd.DataFrame) -> np.ndarray:
        """The position among `channels` of each reading, as (long rows, columns of readings)."""
        combination, names = self._channel_names(frame)
        columns = pd.Index(self.channels).get_indexer(names.ravel()).reshape(names.shape)
        if (columns < 0).any():
            raise MCRError(
                f"The model was not fitted on {listed(names[columns < 0])}. Fit it on these rows."
            )
        return columns[combination]

    def _channel_names(self, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Each row's combination of labels, and the names (combinations, columns of readings)."""
        grouped = frame.groupby(self.keys, sort=False, observed=True, dropna=False)
        # With a device and a variable, the one column of readings needs no mention.
        names_column = len(self.values) > 1 or len(self.keys) == 1
        names = []
        for labels in frame[self.keys].drop_duplicates().itertuples(index=False):
            stem = "/".join(map(str, labels))
            names += [f"{stem}/{column.name}" if names_column else stem for column in self.values]
        return grouped.ngroup().to_numpy(), np.array(names, object).reshape(-1, len(self.values))


def _reading_columns(frame: pd.DataFrame, declared: Declared) -> list[NumberColumn]:
    """The columns of numbers.

    One that mixes devices or variables cannot show that its numbers are identifiers, and its bounds
    mean nothing.
    """
    declared = replace(declared, quantities=list(frame))
    inferred = [infer(name, series, declared) for name, series in frame.items()]
    return [
        NumberColumn(column.name, column.dtype, whole=False)
        for column in inferred
        if isinstance(column, NumberColumn)
    ]


def _with_fastest_step(timeline: Timeline, frame: pd.DataFrame) -> Timeline:
    """With the step of the channels that report most often."""
    _, series = timeline.series(frame)
    seconds = as_numbers(timeline.times(frame)[0])
    ordered = pd.Series(seconds).sort_values()
    intervals = ordered.groupby(series[ordered.index]).diff().dropna()
    by_series = [group for _, group in intervals.groupby(series[intervals.index])]
    medians = np.array([group.median() for group in by_series])
    shortest = np.min(medians, where=medians > 0, initial=np.inf)
    fastest = [by_series[index] for index in np.flatnonzero(medians <= 1.5 * shortest)]
    step = usual_step(np.concatenate([[], *fastest]), timeline.dated)
    return timeline.with_step(step, seconds)
