"""Long tables and fleets, in which some columns say which channel a row's readings are of."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mcr_core import MCRError, listed, stored
from mcr_sensor.data.sensors import MAX_CHANNELS
from mcr_sensor.data.steps import usual_step
from mcr_sensor.data.timeline import Timeline
from mcr_sensor.data.times import as_numbers
from mcr_tabular.schema import Declared, NumberColumn, Schema, check_finite, check_named, infer

MAX_CELLS, MAX_GROWTH = 20_000_000, 50


class Wide(NamedTuple):
    frame: pd.DataFrame  #: indexed by time, with a column for each channel and group
    rows: np.ndarray  #: its row for each long row
    columns: np.ndarray  #: (long rows, values); -1 for a channel that is not modelled


@stored("sensor-pivot")
@dataclass(frozen=True)
class Pivot:
    keys: list[Any]
    values: list[NumberColumn]
    timeline: Timeline  #: of the long table, where the keys tell series apart too
    channels: list[str]
    devices: list[str]  #: each channel's first key

    @classmethod
    def fit(
        cls,
        frame: pd.DataFrame,
        keys: list[Any],
        timeline: Timeline,
        leave: Collection[Any],
        declared: Declared,
    ) -> "Pivot":
        """The step is that of the fastest channel."""
        free = frame.drop(columns=[*timeline.columns, *leave])
        check_finite(free)
        declared.check_columns(frame)
        # A column that mixes devices or variables cannot show that its numbers name things.
        declared = replace(declared, quantities=list(free))
        found = [infer(name, column, declared) for name, column in free.items()]
        # The bounds of a column that mixes variables mean nothing.
        values = [
            NumberColumn(c.name, c.dtype, False) for c in found if isinstance(c, NumberColumn)
        ]
        if not values:
            raise MCRError(
                f"No column of numbers is left beside {listed(timeline.columns)}. Add one."
            )
        series, seconds = timeline.series(frame)[1], as_numbers(timeline.times(frame)[0])
        ordered = pd.Series(seconds).sort_values()
        apart = ordered.groupby(series[ordered.index]).diff().dropna()
        own = [each for _, each in apart.groupby(series[apart.index])]
        medians = np.array([each.median() for each in own])
        fastest = [
            each
            for each, m in zip(own, medians, strict=True)
            if m <= 1.5 * np.min(medians, where=medians > 0, initial=np.inf)
        ]
        step = usual_step(np.concatenate([[], *fastest]), timeline.dated)
        pivot = cls(keys, values, timeline.stepping(step, seconds), [], [])
        labels = pivot._labels(frame)[1]
        if labels.size > MAX_CHANNELS:
            raise MCRError(
                f"{listed(keys)} name {labels.size:,} channels, and the limit is {MAX_CHANNELS:,}. "
                "Fill the devices in several runs, or name them as groups (--group)."
            )
        devices = frame[keys].drop_duplicates()[keys[0]].astype(str).repeat(len(values))
        return replace(pivot, channels=labels.ravel().tolist(), devices=devices.tolist())

    @property
    def groups(self) -> list[Any]:
        return [name for name in self.timeline.groups if name not in self.keys]

    def sensors(self) -> dict[str, list[str]]:
        """A device's channels fail together."""
        channels = pd.Series(self.channels).groupby(np.array(self.devices), sort=False)
        return {str(device): own.tolist() for device, own in channels}

    def matching(self, patterns: Collection[Any]) -> list[Any]:
        """A pattern may stand for any part of a channel's name, such as its variable."""
        return [
            name
            for pattern in patterns
            for name in [c for c in self.channels if fnmatchcase(f"/{c}/", f"*/{pattern}/*")]
            or [pattern]
        ]

    def declared_for_channels(self, declared: Declared) -> Declared:
        """A column's real values are real in all its channels."""
        real = {channel: declared.real_values(name) for channel, name in self._columns.items()}
        return Declared(not_na=real)

    def in_long_terms(self, schema: Schema) -> Schema:
        """The channels' suspected codes, under the columns' names that flags take."""
        codes: dict[Any, set[float]] = {column.name: set() for column in self.values}
        columns = self._columns
        for channel in schema.columns:
            codes[columns[channel.name]].update(channel.suspected)
        return Schema([replace(c, suspected=sorted(codes[c.name])) for c in self.values], {})

    @property
    def _columns(self) -> dict[str, Any]:
        """The long table's column for each channel."""
        return dict(zip(self.channels, cycle(column.name for column in self.values), strict=False))

    def widen(self, frame: pd.DataFrame) -> Wide:
        """Times that round to the same step are one moment, whose first reading is used."""
        timeline = self.timeline
        check_named(
            frame, [*self.keys, *(column.name for column in self.values)], "of the long table"
        )
        check_finite(frame[[column.name for column in self.values]])
        key, labels = self._labels(frame)
        columns = pd.Index(self.channels).get_indexer(labels.ravel()).reshape(labels.shape)
        if (columns < 0).any():
            raise MCRError(
                f"The model was not fitted on {listed(labels[columns < 0])}. Fit it on these rows."
            )
        seconds = timeline.seconds(frame)
        slots = np.floor((seconds - timeline.origin) / timeline.step + 0.5).astype(np.int64)
        series = replace(timeline, groups=self.groups).series(frame)[1]
        _, first, rows = np.unique(series + 1j * slots, return_index=True, return_inverse=True)
        if (size := len(first) * len(self.channels)) > max(
            MAX_CELLS, MAX_GROWTH * columns[key].size
        ):
            raise MCRError(
                f"The channels seldom report at the same time, and together would take {size:,} "
                "cells. Name the devices as groups (--group), or round the times to one rate."
            )
        table = np.full((len(first), len(self.channels)), np.nan)
        for column, places in zip(self.values, columns[key].T, strict=True):
            readings = column.as_floats(frame[column.name])
            known = np.flatnonzero(~np.isnan(readings))[::-1]
            table[rows[known], places[known]] = readings[known]
        times = timeline.origin + slots[first] * timeline.step
        index = pd.to_datetime(times, unit="s", utc=True) if timeline.dated else pd.Index(times)
        groups = {name: frame[name].array[first] for name in self.groups}
        wide = pd.DataFrame(table, index, self.channels)
        return Wide(pd.concat([wide, pd.DataFrame(groups, index)], axis=1), rows, columns[key])

    def narrow(self, frame: pd.DataFrame, wide: Wide, filled: pd.DataFrame) -> pd.DataFrame:
        """A copy of the long table, with its gaps filled from the wide one."""
        result, fills = (
            frame.copy(),
            filled[self.channels].to_numpy()[wide.rows[:, None], wide.columns],
        )
        for column, own in zip(self.values, fills.T, strict=True):
            if (gaps := frame[column.name].isna().to_numpy() & ~np.isnan(own)).any():
                result[column.name] = column.place(frame[column.name], gaps, own[gaps, None])
        return result

    def _labels(self, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Each row's combination of keys, and the name of each one's channel for each value."""
        key = frame.groupby(self.keys, sort=False, observed=True, dropna=False).ngroup().to_numpy()
        named = len(self.values) > 1 or len(self.keys) == 1
        labels = [
            "/".join(map(str, [*own, *[column.name] * named]))
            for own in frame[self.keys].drop_duplicates().itertuples(index=False)
            for column in self.values
        ]
        return key, np.array(labels, object).reshape(-1, len(self.values))
