"""The way from a user's frame to the recording that models see, and back."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from mcr_core import Dataset, MCRError
from mcr_sensor.data.kinds import ChannelKinds
from mcr_sensor.data.neighbours import outage_steps
from mcr_sensor.data.pivot import Pivot, Widened
from mcr_sensor.data.recording import Recording
from mcr_sensor.data.sensors import SensorColumns, Sensors, channel_numbers, find_sensors
from mcr_sensor.data.steps import Length, longest_gap
from mcr_sensor.data.timeline import Timeline
from mcr_tabular.schema import Declared, Schema, check_finite


@dataclass(frozen=True)
class ChannelEncoding:
    """The steps from a frame to standardised channels, in their order."""

    pivot: Pivot | None  #: turns a long table into a wide one
    schema: Schema  #: turns its columns into numbers
    timeline: Timeline  #: puts the rows in order
    kinds: ChannelKinds  #: transforms angles and meters
    centre: np.ndarray
    scale: np.ndarray

    def encode(self, frame: pd.DataFrame, max_gap: Length | None) -> "EncodedFrame":
        wide = self.pivot.widen(frame) if self.pivot else None
        table = wide.frame if wide else frame
        check_finite(table[self.schema.match(table)])
        longest = longest_gap(max_gap if self.timeline.time else None, self.timeline.step)
        original, order = self.timeline.record(table, self.schema.encode(table))
        return EncodedFrame(self, frame, wide, original, order, longest)


class FittedEncoding(NamedTuple):
    encoding: ChannelEncoding
    sensors: SensorColumns
    fences: np.ndarray  #: (2, encoded channels): standardised readings beyond these are outliers


def fit_encoding(
    frame: pd.DataFrame,
    timeline: Timeline,
    *,
    sensors: Sensors | None,
    pivot_keys: list[Hashable],
    leave: Collection[Hashable],
    angles: Collection[Hashable],
    meters: Collection[Hashable],
    declared: Declared,
    rng: np.random.Generator,
) -> FittedEncoding:
    """Find a frame's channels, and how to encode them. The keywords are `SensorFusion`'s."""
    pivot = None
    if pivot_keys:
        pivot = Pivot.fit(frame, pivot_keys, timeline.measured(frame, 1), leave, declared)
        # From here on, everything is in terms of the wide table.
        frame = pivot.widen(frame).frame
        timeline = Timeline(True, pivot.groups, past_only=timeline.past_only, zone="UTC")
        sensors = sensors or pivot.sensors()
        leave = ()
        angles = pivot.matching(angles)
        meters = pivot.matching(meters)
        declared = pivot.declared_for_channels(declared)

    reserved = [*timeline.columns, *leave]
    schema, sensor_columns = find_sensors(frame, sensors, reserved, bool(timeline.time), declared)
    values = schema.encode(frame)
    timeline = timeline.measured(frame, values.shape[1])
    if pivot:
        timeline = replace(timeline, step=pivot.timeline.step, origin=pivot.timeline.origin)
    recording, _ = timeline.record(frame, values)

    kinds = ChannelKinds.fit(
        recording,
        angles=channel_numbers(schema, angles, "angles"),
        meters=channel_numbers(schema, meters, "meters"),
    )
    values = kinds.encode(recording).values
    if np.isnan(values).all():
        raise MCRError("No meter has two readings that rise. Check the meters and the times.")
    # An angle's limits may pass the ends of its range.
    unbounded = {schema.columns[channel].name: (None, None) for channel in kinds.angles}
    schema = schema.with_bounds(unbounded)

    scaler = Dataset.prepare(values, (), None, rng).scaler
    centre = np.nan_to_num(scaler.centre)
    encoding = ChannelEncoding(pivot, schema, timeline, kinds, centre, scaler.scale)
    fences = (np.array(scaler.fences()) - centre) / scaler.scale
    return FittedEncoding(encoding, sensor_columns, fences)


@dataclass(frozen=True)
class EncodedFrame:
    """A frame with its recording, and the way back from fills to a filled frame."""

    encoding: ChannelEncoding
    frame: pd.DataFrame
    wide: Widened | None  #: if the frame is a long table
    original: Recording  #: in the user's units
    order: np.ndarray  #: for each row of the recordings, the row of `table`
    max_gap: float  #: in steps

    @property
    def table(self) -> pd.DataFrame:
        """The frame, with a column for each channel."""
        return self.wide.frame if self.wide else self.frame

    @cached_property
    def recording(self) -> Recording:
        """What models see."""
        encoding = self.encoding
        recording = encoding.kinds.encode(self.original)
        return replace(recording, values=(recording.values - encoding.centre) / encoding.scale)

    @cached_property
    def gaps(self) -> np.ndarray:
        """A mask of the cells of `original` to fill. A long table must have a row for them."""
        gaps = self.original.missing.copy()
        if self.wide:
            has_row = np.zeros(self.wide.frame.shape, bool)
            has_row[self.wide.rows[:, None], self.wide.columns] = True
            gaps &= has_row[np.ix_(self.order, self._places)]
        if np.isfinite(self.max_gap):
            gaps[gaps] = outage_steps(self.original, *np.nonzero(gaps)) < self.max_gap + 0.5
        return gaps

    def rows_of(self, places: slice) -> np.ndarray:
        """A mask of the recording's rows that hold these rows of `frame`."""
        rows = self.wide.rows if self.wide else np.arange(len(self.frame))
        return np.isin(self.order, rows[places])

    def completed(self, rows: np.ndarray, channels: np.ndarray, fills: np.ndarray) -> np.ndarray:
        """The values of `original`, completed from the fills of these cells of `recording`."""
        encoding = self.encoding
        values = self.recording.values.copy()
        values[rows, channels] = fills
        return encoding.kinds.decode(self.original, encoding.centre + values * encoding.scale)

    def filled_table(self, completed: np.ndarray) -> pd.DataFrame:
        """A copy of `table`, with its `gaps` taken from `completed` values."""
        values = np.empty(completed.shape)
        values[self.order] = np.where(self.gaps, completed, np.nan)
        return self.encoding.schema.decode(self.table, values)

    def filled_frame(self, completed: np.ndarray) -> pd.DataFrame:
        """The same in the form of `frame`, long or wide."""
        table = self.filled_table(completed)
        if self.encoding.pivot and self.wide:
            return self.encoding.pivot.narrow(self.frame, self.wide, table)
        return table

    def error_frame(self, errors: np.ndarray) -> pd.DataFrame:
        """Numbers in the shape of `frame`: these `errors` in its `gaps`, and 0 for known values."""
        values = np.full(self.table.shape, np.nan)
        values[np.ix_(self.order, self._places)] = np.where(self.gaps, errors, np.nan)
        if self.encoding.pivot and self.wide:
            names = [column.name for column in self.encoding.pivot.values]
            of_readings = values[self.wide.rows[:, None], self.wide.columns]
            values = np.full(self.frame.shape, np.nan)
            values[:, self.frame.columns.get_indexer(names)] = of_readings
        values[self.frame.notna().to_numpy(bool)] = 0
        return pd.DataFrame(values, self.frame.index, self.frame.columns)

    @property
    def _places(self) -> np.ndarray:
        """Each channel's position among the columns of `table`."""
        return self.table.columns.get_indexer(self.encoding.schema.match(self.table))
