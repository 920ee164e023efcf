"""Which columns are channels, and which sensor each belongs to."""

import re
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

import numpy as np
import pandas as pd

from mcr_core import MCRError, listed, require, stored
from mcr_sensor.data.timeline import ColumnNames
from mcr_tabular.schema import (
    CategoryColumn,
    Declared,
    NumberColumn,
    Schema,
    check_finite,
    check_named,
    infer,
    infer_all,
    is_numeric,
)

#: The linear model keeps a covariance of all the channels.
MAX_CHANNELS = 2000

#: As the user gives them: for each sensor, names or patterns of columns.
Sensors = Mapping[str, ColumnNames]
#: As they are found: for each sensor, its columns.
SensorColumns = dict[str, list[Hashable]]


@stored("sensor-state-column")
@dataclass(frozen=True)
class StateColumn(CategoryColumn):
    """Two words, such as on and off, or booleans, as one channel of 0 and 1."""

    @property
    def width(self) -> int:
        return 1

    def expand(self, values: np.ndarray) -> np.ndarray:
        return values[..., None]

    def collapse(self, guesses: np.ndarray) -> np.ndarray:
        return guesses[:, 0].clip(0, 1).round()


def find_sensors(
    frame: pd.DataFrame,
    sensors: Sensors | None,
    reserved: Collection[Hashable],
    has_times: bool,
    declared: Declared,
) -> tuple[Schema, SensorColumns]:
    """The schema of the channels, and each sensor's columns. Empty columns are left out.

    By default the channels are the numbers and, if there are times, the states that have gaps.
    `reserved` columns are never channels.
    """
    free = [name for name in frame if name not in reserved]
    declared.check_columns(frame)
    measurements = {name: "measurement" for name in free if _evolves(name, frame[name])}
    declared = replace(declared, kinds=measurements | dict(declared.kinds))

    passed: dict[Hashable, str] = {}
    if sensors is None:
        check_finite(frame[free])
        channels, passed = _default_channels(frame[free], declared, has_times)
        found = _by_prefix(channels)
    else:
        valid = isinstance(sensors, Mapping) and len(sensors) > 0
        require(valid, "sensors", sensors, "a dict such as {'acc': 'acc_*', 'gyro': 'gyro_*'}")
        found = {str(name): _columns(frame, free, name, given) for name, given in sensors.items()}

    schema = _channel_schema(frame, _checked_channels(found), declared, passed)
    modelled = {column.name for column in schema.columns}
    kept = {sensor: [name for name in found[sensor] if name in modelled] for sensor in found}
    return schema, {sensor: names for sensor, names in kept.items() if names}


def channel_numbers(schema: Schema, patterns: Collection[Hashable], setting: str) -> list[int]:
    """The positions of the channels with these names or patterns, which a `setting` gave."""
    names = [column.name for column in schema.columns]
    found: set[int] = set()
    for pattern in patterns:
        matches = _matches(names, pattern)
        if not matches:
            raise MCRError(
                f"No channel matches {pattern!r} in {setting}. The channels are {listed(names)}."
            )
        found.update(names.index(name) for name in matches)
    return sorted(found)


def _checked_channels(sensors: SensorColumns) -> list[Hashable]:
    """All the sensors' columns. Each must belong to one sensor only."""
    sensor_of: dict[Hashable, str] = {}
    for sensor, columns in sensors.items():
        for column in columns:
            if sensor_of.setdefault(column, sensor) != sensor:
                raise MCRError(
                    f"Column {column!r} is in both {sensor_of[column]!r} and {sensor!r}. "
                    "Give it to one sensor."
                )
    if not 0 < len(sensor_of) <= MAX_CHANNELS:
        raise MCRError(
            f"There are {len(sensor_of):,} columns of readings, and from 1 to {MAX_CHANNELS:,} are "
            "needed. Name the sensors' columns (sensors, or --sensor), which must hold numbers."
        )
    return list(sensor_of)


def _channel_schema(
    frame: pd.DataFrame, channels: list[Hashable], declared: Declared, passed: dict[Hashable, str]
) -> Schema:
    """Refuse any channel that holds neither numbers nor two states, unless it is empty."""
    declared = declared.within(channels, quantities=channels)
    for name in channels:
        if not _is_state(infer(name, frame[name], declared)):
            NumberColumn(name, "float64", whole=False).encode(frame[name])  # names any stray word
    inferred = Schema.infer(frame[channels], (), declared)
    columns = [
        StateColumn(**vars(column)) if _is_state(column) else column for column in inferred.columns
    ]
    schema = Schema(columns, passed | inferred.passed)
    usable = {column.name for column in columns if isinstance(column, NumberColumn | StateColumn)}
    refused = [
        name for name in channels if name not in usable and schema.passed.get(name) != "empty"
    ]
    if refused:
        raise MCRError(
            "A sensor's columns must hold numbers or two states, but these hold text, dates, "
            f"identifiers or booleans that never change: {listed(refused)}. Convert or rename "
            "them, or leave them out of the sensors."
        )
    return schema


def _default_channels(
    frame: pd.DataFrame, declared: Declared, has_times: bool
) -> tuple[list[Hashable], dict[Hashable, str]]:
    """The columns of readings; and for each other column of numbers, why it is not one."""
    # Every meter rises with the rows' numbers, which does not make those a measurement.
    measurements = [name for name in frame if declared.kind(name) == "measurement"]
    inferred = infer_all(frame.drop(columns=measurements), declared)
    channels = []
    passed = {}
    for name, series in frame.items():
        column = inferred.get(name)
        if isinstance(column, str):
            if is_numeric(series):
                passed[name] = column
            continue
        # A state such as 0, 1 or 5 is a reading too.
        is_number = name in measurements or (is_numeric(series) and not declared.kind(name))
        if is_number or (has_times and _is_state(column) and series.hasnans):
            channels.append(name)
    return channels, passed


def _evolves(name: Hashable, series: pd.Series) -> bool:
    """Whether it is a running total, or long numbers that change smoothly, as a converter's do.

    Like record numbers, such readings never repeat. Unlike those, they move by uneven steps.
    """
    if not is_numeric(series):
        return False
    values = series.dropna().to_numpy(float).clip(-1e100, 1e100)
    changes = np.diff(values)
    if not len(changes) or np.mean(np.isin(changes, (0, 1))) >= 0.5:
        return False
    mostly_rises = np.mean(changes >= 0) > 0.9
    is_smooth = np.median(np.abs(changes)) < np.std(values) / 2 and not (values % 1).any()
    if mostly_rises or (is_smooth and isinstance(infer(name, series), str)):
        return isinstance(infer(name, series, Declared(quantities=[name])), NumberColumn)
    return False


def _is_state(column: object) -> bool:
    return isinstance(column, CategoryColumn) and column.width == 2


def _matches(names: list[Hashable], entry: Hashable) -> list[Hashable]:
    """An exact name comes before a pattern, so `T [C]` needs no escape."""
    exact = [name for name in names if name == entry]
    return exact or [name for name in names if fnmatchcase(str(name), str(entry))]


def _columns(
    frame: pd.DataFrame, free: list[Hashable], sensor: str, given: ColumnNames
) -> list[Hashable]:
    """The `free` columns that match what was given for one sensor."""
    found = []
    for entry in given if pd.api.types.is_list_like(given) else [given]:  # type: ignore[union-attr]
        matches = _matches(free, entry)
        if not matches:
            check_named(frame, [entry], f"for the sensor {sensor!r}")
            raise MCRError(
                f"Column {entry!r} is a time or a group, or is to be left alone, so it cannot be "
                f"a reading. Take it out of the sensor {sensor!r}."
            )
        found += matches
    require(len(found) > 0, f"The sensor {sensor!r}", given, "at least one column")
    return list(dict.fromkeys(found))


def _by_prefix(names: Sequence[Hashable]) -> SensorColumns:
    """acc_x and acc_y are the sensor acc. A column that shares no prefix is a sensor by itself."""
    by_prefix: SensorColumns = {}
    for name in names:
        prefix = re.split(r"(?<=.)[_.\[( -]", str(name))[0]
        by_prefix.setdefault(prefix, []).append(name)
    if len(by_prefix) == 1:
        return {str(name): [name] for name in names}
    return {
        prefix if len(columns) > 1 else str(columns[0]): columns
        for prefix, columns in by_prefix.items()
    }
