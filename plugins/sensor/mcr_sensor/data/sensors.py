"""Which columns belong to which sensor."""

import re
from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

import pandas as pd

from mcr_core import MCRError, listed, require
from mcr_tabular.schema import NumberColumn, Schema, check_finite, check_named, infer

Sensors = Mapping[str, Any]
MAX_CHANNELS = 2000


def find_sensors(
    frame: pd.DataFrame, sensors: Sensors | None, reserved: Collection[Any]
) -> tuple[Schema, dict[str, list[Any]]]:
    """The schema of the channels, and each sensor's columns. Empty columns are left out."""
    free = [name for name in frame if name not in reserved]
    if sensors is None:
        check_finite(frame[free])
        groups = _by_prefix([n for n in free if isinstance(infer(n, frame[n]), NumberColumn)])
    else:
        valid = isinstance(sensors, Mapping) and len(sensors) > 0
        require(valid, "sensors", sensors, "a dict such as {'acc': 'acc_*', 'gyro': 'gyro_*'}")
        groups = {str(name): _columns(frame, free, name, given) for name, given in sensors.items()}
    owners: dict[Any, str] = {}
    for sensor, columns in groups.items():
        for column in columns:
            if owners.setdefault(column, sensor) != sensor:
                raise MCRError(
                    f"Column {column!r} is in both {owners[column]!r} and {sensor!r}. "
                    "Give it to one sensor."
                )
    if not 0 < len(owners) <= MAX_CHANNELS:
        raise MCRError(
            f"There are {len(owners):,} columns of readings, and from 1 to {MAX_CHANNELS:,} are "
            "needed. Name the sensors' columns, which must hold numbers."
        )
    for name in owners:
        NumberColumn(name, "float64", whole=False).encode(frame[name])  # names any stray word
    schema = Schema.infer(frame[list(owners)], ())
    numbers = {column.name for column in schema.columns if isinstance(column, NumberColumn)}
    if odd := [n for n in owners if n not in numbers and schema.passed.get(n) != "empty"]:
        raise MCRError(
            f"Sensors give numbers, but these columns hold booleans, text, dates or identifiers: "
            f"{listed(odd)}. Convert or rename them, or leave them out of the sensors."
        )
    kept = {sensor: [c for c in columns if c in numbers] for sensor, columns in groups.items()}
    return schema, {sensor: columns for sensor, columns in kept.items() if columns}


def _columns(frame: pd.DataFrame, free: list[Any], sensor: str, given: Any) -> list[Any]:
    """A column's own name comes before a pattern, so `T [C]` needs no escape."""
    found = []
    for entry in given if pd.api.types.is_list_like(given) else [given]:
        matches = [n for n in free if n == entry] or [
            n for n in free if fnmatchcase(str(n), str(entry))
        ]
        if not matches:
            check_named(frame, [entry], f"for the sensor {sensor!r}")
            raise MCRError(
                f"Column {entry!r} is a time, a group or left alone. Take it out of {sensor!r}."
            )
        found += matches
    require(len(found) > 0, f"The sensor {sensor!r}", given, "at least one column")
    return list(dict.fromkeys(found))


def _by_prefix(names: Sequence[Any]) -> dict[str, list[Any]]:
    """acc_x and acc_y are the sensor acc. A column that shares no prefix is its own sensor."""
    groups: dict[str, list[Any]] = {}
    for name in names:
        groups.setdefault(re.split(r"(?<=.)[_.\[( -]", str(name))[0], []).append(name)
    if len(groups) == 1:
        return {str(name): [name] for name in names}
    return {prefix if len(group) > 1 else str(group[0]): group for prefix, group in groups.items()}
