"""The way from a user's frame to the recording that models see, and back."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np
import pandas as pd

from mcr_core import Dataset, MCRError, listed
from mcr_sensor.data.checks import CODE, STUCK, Checks
from mcr_sensor.data.kinds import ChannelKinds
from mcr_sensor.data.neighbours import outage_steps
from mcr_sensor.data.pivot import Pivot, Widened
from mcr_sensor.data.recording import Recording
from mcr_sensor.data.sensors import SensorColumns, Sensors, channel_numbers, find_sensors
from mcr_sensor.data.stations import Coordinates, Stations, as_coordinates
from mcr_sensor.data.steps import Length, longest_gap
from mcr_sensor.data.timeline import Timeline
from mcr_tabular.schema import Declared, NumberColumn, Schema, check_finite


@dataclass(frozen=True)
class ChannelEncoding:
    """The steps from a frame to standardised channels, in their order."""

    pivot: Pivot | None  #: turns a long table into a wide one
    schema: Schema  #: turns its columns into numbers
    timeline: Timeline  #: puts the rows in order
    checks: Checks | None  #: takes out faulty readings; None in models of earlier formats
    kinds: ChannelKinds  #: transforms angles and meters
    centre: np.ndarray
    scale: np.ndarray
    stations: Stations | None = None  #: estimates sites that have no readings

    @property
    def sites(self) -> list[Hashable]:
        return self.stations.sites if self.stations else []

    @property
    def names(self) -> np.ndarray:
        """Of the columns of completed values: the channels, and then the sites."""
        return pd.Index([*(column.name for column in self.schema.columns), *self.sites]).to_numpy(
            object
        )

    @cached_property
    def limits(self) -> np.ndarray:
        """(2, names): the lowest and the highest fills. A site has those of all the stations."""
        columns = self.schema.columns
        limits = np.array([[getattr(it, "low", 0), getattr(it, "high", 1)] for it in columns]).T
        if not self.stations:
            return limits
        low, high = limits[:, self.stations.channels]
        return np.c_[limits, np.tile([[low.min()], [high.max()]], len(self.sites))]

    def encode(self, frame: pd.DataFrame, max_gap: Length | None) -> "EncodedFrame":
        wide = self.pivot.widen(frame) if self.pivot else None
        table = wide.frame if wide else frame
        check_finite(table[self.schema.match(table)])
        longest = longest_gap(max_gap if self.timeline.time else None, self.timeline.step)
        read, order = self.timeline.record(table, self.schema.encode(table))
        faults = self.checks.faults(read) if self.checks else np.zeros(read.values.shape, np.int8)
        faults[read.missing & ~self.schema.gaps(table)[order]] = CODE
        return EncodedFrame(self, frame, wide, _without(read, faults), faults, order, longest)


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
    bounds: Mapping[Hashable, tuple[float | None, float | None]],
    coordinates: Coordinates | None,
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
        bounds = {name: pair for key, pair in bounds.items() for name in pivot.matching([key])}
        declared = pivot.declared_for_channels(declared)

    reserved = [*timeline.columns, *leave]
    schema, sensor_columns = find_sensors(frame, sensors, reserved, bool(timeline.time), declared)
    values = schema.encode(frame)
    timeline = timeline.measured(frame, values.shape[1])
    if pivot:
        timeline = replace(timeline, step=pivot.timeline.step, origin=pivot.timeline.origin)
    recording, _ = timeline.record(frame, values)

    limits = np.tile([[-np.inf], [np.inf]], recording.width)
    for pattern, pair in bounds.items():
        for channel in channel_numbers(schema, [pattern], "bounds"):
            schema = schema.with_bounds({schema.columns[channel].name: pair})
            column = cast(NumberColumn, schema.columns[channel])
            limits[:, channel] = column.low, column.high
    in_bounds = _without(recording, (recording.values < limits[0]) | (recording.values > limits[1]))
    _check_some_in_bounds(schema, recording, in_bounds)
    plain = [declared.kind(column.name) == "measurement" for column in schema.columns]
    kinds = ChannelKinds.fit(
        in_bounds,
        angles=channel_numbers(schema, angles, "angles"),
        meters=channel_numbers(schema, meters, "meters"),
        plain=np.flatnonzero(plain).tolist(),
    )
    checks = Checks.fit(in_bounds, limits, exempt=list(kinds.meters))
    values = kinds.encode(in_bounds).values
    if np.isnan(values).all():
        raise MCRError("No meter has two readings that rise. Check the meters and the times.")
    # An angle's limits may pass the ends of its range.
    unbounded = {schema.columns[channel].name: (None, None) for channel in kinds.angles}
    schema = schema.with_bounds(unbounded)

    scaler = Dataset.prepare(values, (), None, rng).scaler
    centre = np.nan_to_num(scaler.centre)
    checks.max_jumps[list(kinds.angles)] = np.inf  # Their way round is no jump.
    checks.fences[:] = np.array(scaler.fences())[:, : recording.width]
    stations = None
    if coordinates is not None:
        placed = _placed_stations(as_coordinates(coordinates), frame, schema, pivot)
        stations = Stations.fit(
            placed, [column.name for column in schema.columns], in_bounds.values
        )
    steps = pivot, schema, timeline, checks, kinds
    encoding = ChannelEncoding(*steps, centre, scaler.scale, stations)
    fences = (np.array(scaler.fences()) - centre) / scaler.scale
    return FittedEncoding(encoding, sensor_columns, fences)


def _placed_stations(
    coordinates: pd.DataFrame, table: pd.DataFrame, schema: Schema, pivot: Pivot | None
) -> pd.DataFrame:
    """Those that are channels or empty columns of the wide table, under the table's names."""
    usable = [*(column.name for column in schema.columns), *table.columns[table.isna().all()]]
    spellings = {str(name): name for name in usable}
    names = []
    for station in coordinates.index:
        matches = pivot.matching([station]) if pivot else [station]
        if len(matches) > 1 or str(matches[0]) not in spellings:
            raise MCRError(
                f"The coordinates name {station!r}, which is not one channel. Name each station "
                f"as its column is named ({listed(usable, 3)}), and give a new site an empty one."
            )
        names.append(spellings[str(matches[0])])
    return coordinates.set_axis(names)


def _without(recording: Recording, faults: np.ndarray) -> Recording:
    if not faults.any():
        return recording
    return replace(recording, values=np.where(faults, np.nan, recording.values))


def _check_some_in_bounds(schema: Schema, recording: Recording, in_bounds: Recording) -> None:
    n_readings = (~recording.missing).sum(axis=0)
    for channel in np.flatnonzero(2 * (~in_bounds.missing).sum(axis=0) < n_readings):
        raise MCRError(
            f"Most readings of {schema.columns[channel].name!r} lie outside its bounds. Check "
            "their units."
        )


@dataclass(frozen=True)
class EncodedFrame:
    """A frame with its recording, and the way back from fills to a filled frame."""

    encoding: ChannelEncoding
    frame: pd.DataFrame
    wide: Widened | None  #: if the frame is a long table
    original: Recording  #: in the user's units, and without the faulty readings
    faults: np.ndarray  #: of its cells, as `Checks.faults` gives them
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
        return self.due & (self.faults == 0)

    @cached_property
    def due(self) -> np.ndarray:
        """The same with the faulty readings, whose fills are not written."""
        gaps = self.original.missing & self.has_row
        if np.isfinite(self.max_gap):
            gaps[gaps] = outage_steps(self.original, *np.nonzero(gaps)) < self.max_gap + 0.5
        return gaps

    @cached_property
    def continued(self) -> np.ndarray:
        """Like `original`'s values: a stuck run's value in the gaps within it, and else NaN."""
        values = self.original.values
        continued = np.full(values.shape, np.nan)
        if self.original.past_only:
            return continued
        for channel in np.flatnonzero((self.faults == STUCK).any(axis=0)):
            faults = self.faults[:, channel]
            is_gap = self.original.missing[:, channel] & (faults == 0)
            next_fault = pd.Series(faults).mask(is_gap).bfill()
            # A run's first reading is not suspect, so it is the last one that models see.
            within = is_gap & (next_fault == STUCK).to_numpy()
            continued[within, channel] = pd.Series(values[:, channel]).ffill()[within]
        return continued

    @cached_property
    def has_row(self) -> np.ndarray:
        """A mask of the cells of `original` that the frame has. A long table may lack some."""
        if not self.wide:
            return np.ones(self.original.values.shape, bool)
        has_row = np.zeros(self.wide.frame.shape, bool)
        has_row[self.wide.rows[:, None], self.wide.columns] = True
        return has_row[np.ix_(self.order, self._places)]

    def with_sites(self, by_cell: np.ndarray, value: float) -> np.ndarray:
        """An array like `original`'s values, with one more column of `value` for each site."""
        return np.pad(by_cell, [(0, 0), (0, len(self.encoding.sites))], constant_values=value)

    def valid(self, completed: np.ndarray) -> np.ndarray:
        """A copy of completed values within their channels' bounds."""
        low, high = self.encoding.limits
        return completed.clip(low, high)

    @cached_property
    def clock(self) -> pd.Index:
        """Each row's time in the recording: a local date, or a number. It needs times."""
        encoding = self.encoding
        times, _ = encoding.timeline.times(self.table)
        if not encoding.timeline.dated:
            return pd.Index(times)[self.order]
        timeline = encoding.pivot.timeline if encoding.pivot else encoding.timeline
        return timeline.clock(self.frame, times)[self.order]

    def labels(self, rows: np.ndarray) -> list[str]:
        """These rows of the recording in words: their times, or else their labels."""
        if self.encoding.timeline.dated:
            return [str(time).removesuffix(":00") for time in self.clock[rows]]
        return [f"row {label}" for label in self.table.index[self.order[rows]]]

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
        width = self.original.width
        values = np.empty(completed.shape)
        values[self.order] = np.where(self.with_sites(self.gaps, True), completed, np.nan)
        table = self.encoding.schema.decode(self.table, values[:, :width])
        if not self.encoding.sites:
            return table
        for site, estimates in zip(self.encoding.sites, self.valid(values).T[width:], strict=True):
            if site in table:
                readings = table[site].to_numpy(float, na_value=np.nan)
                table[site] = np.where(np.isnan(readings), estimates, readings)
        return table

    def filled_frame(self, completed: np.ndarray) -> pd.DataFrame:
        """The same in the form of `frame`, long or wide."""
        table = self.filled_table(completed)
        if self.encoding.pivot and self.wide:
            return self.encoding.pivot.narrow(self.frame, self.wide, table)
        return table

    def error_frame(self, errors: np.ndarray) -> pd.DataFrame:
        """Numbers in the shape of `frame`: these `errors` in its `gaps`, and 0 for known values."""
        values = self.in_frame_shape(np.where(self.with_sites(self.gaps, True), errors, np.nan))
        values[self.frame.notna().to_numpy(bool)] = 0
        return pd.DataFrame(values, self.frame.index, self.frame.columns)

    def in_frame_shape(self, by_cell: np.ndarray) -> np.ndarray:
        """Numbers for the channels and the sites, laid out as `frame`. Other columns get NaN."""
        values = np.full(self.table.shape, np.nan)
        places = np.r_[self._places, self.table.columns.get_indexer(self.encoding.sites)]
        values[np.ix_(self.order, places[places >= 0])] = by_cell[:, places >= 0]
        if self.encoding.pivot and self.wide:
            names = [column.name for column in self.encoding.pivot.values]
            of_readings = values[self.wide.rows[:, None], self.wide.columns]
            values = np.full(self.frame.shape, np.nan)
            values[:, self.frame.columns.get_indexer(names)] = of_readings
        return values

    @property
    def _places(self) -> np.ndarray:
        """Each channel's position among the columns of `table`."""
        return self.table.columns.get_indexer(self.encoding.schema.match(self.table))
