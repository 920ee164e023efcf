"""The way from a user's frame to the recording that models see, and back."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mcr_core import Dataset, MCRError
from mcr_sensor.data.kinds import Kinds
from mcr_sensor.data.neighbours import gap_lengths
from mcr_sensor.data.pivot import Pivot, Wide
from mcr_sensor.data.recording import Recording
from mcr_sensor.data.sensors import Sensors, channel_numbers, find_sensors
from mcr_sensor.data.steps import longest_gap
from mcr_sensor.data.timeline import Timeline
from mcr_tabular.schema import Declared, Schema, check_finite


@dataclass(frozen=True)
class Encoding:
    pivot: Pivot | None
    schema: Schema
    timeline: Timeline
    kinds: Kinds
    centre: np.ndarray
    scale: np.ndarray

    @classmethod
    def fit(
        cls,
        frame: pd.DataFrame,
        timeline: Timeline,
        keys: list[Any],
        sensors: Sensors | None,
        named: tuple[Collection[Any], ...],
        declared: Declared,
        rng: np.random.Generator,
    ) -> tuple["Encoding", dict[str, list[Any]], np.ndarray]:
        """With each sensor's columns, and the fences of the encoded channels' usual readings.

        `named` has the columns to leave alone, the angles and the meters.
        """
        (leave, angles, meters), pivot = named, None
        if keys:
            pivot = Pivot.fit(frame, keys, timeline.measured(frame, 1), leave, declared)
            declared = pivot.declared_for_channels(declared)
            frame, leave, sensors = pivot.widen(frame).frame, (), sensors or pivot.sensors()
            timeline = Timeline(True, pivot.groups, past_only=timeline.past_only, zone="UTC")
            angles, meters = pivot.matching(angles), pivot.matching(meters)
        schema, columns = find_sensors(
            frame, sensors, [*timeline.columns, *leave], bool(timeline.time), declared
        )
        values = schema.encode(frame)
        timeline = timeline.measured(frame, values.shape[1])
        if pivot:
            timeline = replace(timeline, step=pivot.timeline.step, origin=pivot.timeline.origin)
        recording, _ = timeline.record(frame, values)
        numbers = (
            channel_numbers(schema, angles, "angles"),
            channel_numbers(schema, meters, "meters"),
        )
        kinds = Kinds.fit(recording, *numbers)
        if np.isnan(values := kinds.encode(recording).values).all():
            raise MCRError("No meter has two readings that rise. Check the meters and the times.")
        scaler = Dataset.prepare(values, (), None, rng).scaler
        # An angle's limits may pass its ends.
        free = {schema.columns[channel].name: (None, None) for channel in kinds.angles}
        centre = np.nan_to_num(scaler.centre)
        encoding = cls(pivot, schema.with_bounds(free), timeline, kinds, centre, scaler.scale)
        return encoding, columns, (np.array(scaler.fences()) - centre) / scaler.scale

    def encode(self, frame: pd.DataFrame, max_gap: Any) -> "Encoded":
        wide = self.pivot.widen(frame) if self.pivot else None
        table = wide.frame if wide else frame
        check_finite(table[self.schema.match(table)])
        longest = longest_gap(max_gap if self.timeline.time else None, self.timeline.step)
        return Encoded(
            self, frame, wide, *self.timeline.record(table, self.schema.encode(table)), longest
        )


@dataclass(frozen=True)
class Encoded:
    encoding: Encoding
    frame: pd.DataFrame
    wide: Wide | None  #: of a long table
    original: Recording  #: in the user's units
    order: np.ndarray  #: the table's row for each row of the recordings
    max_gap: float

    @property
    def table(self) -> pd.DataFrame:
        """With a column for each channel."""
        return self.wide.frame if self.wide else self.frame

    @cached_property
    def recording(self) -> Recording:
        encoding = self.encoding
        recording = encoding.kinds.encode(self.original)
        return replace(recording, values=(recording.values - encoding.centre) / encoding.scale)

    @cached_property
    def gaps(self) -> np.ndarray:
        """Marks the cells of `original` to fill: a long table must have a row for them."""
        gaps = self.original.missing.copy()
        if self.wide:
            listed = np.zeros(self.wide.frame.shape, bool)
            listed[self.wide.rows[:, None], self.wide.columns] = True
            places = self.table.columns.get_indexer(self.encoding.schema.match(self.table))
            gaps &= listed[np.ix_(self.order, places)]
        if np.isfinite(self.max_gap):
            gaps[gaps] = gap_lengths(self.original, *np.nonzero(gaps)) < self.max_gap + 0.5
        return gaps

    def completed(self, cells: tuple[np.ndarray, np.ndarray], fills: np.ndarray) -> np.ndarray:
        """In the user's units, from the fills of the recording's gaps."""
        encoding, values = self.encoding, self.recording.values.copy()
        values[cells] = fills
        return encoding.kinds.decode(self.original, encoding.centre + values * encoding.scale)

    def filled_table(self, completed: np.ndarray) -> pd.DataFrame:
        values = np.empty(completed.shape)
        values[self.order] = np.where(self.gaps, completed, np.nan)
        return self.encoding.schema.decode(self.table, values)

    def filled_frame(self, completed: np.ndarray) -> pd.DataFrame:
        pivot, table = self.encoding.pivot, self.filled_table(completed)
        return pivot.narrow(self.frame, self.wide, table) if pivot and self.wide else table
