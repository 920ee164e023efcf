"""Which columns belong to which sensor."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import pandas as pd

from mcr_core import MCRError, listed, require, stored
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

Sensors = Mapping[str, Any]
MAX_CHANNELS = 2000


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
    reserved: Collection[Any],
    timed: bool,
    declared: Declared,
) -> tuple[Schema, dict[str, list[Any]]]:
    """The schema of the channels, and each sensor's columns. Empty columns are left out.

    By default the channels are the numbers and, if there are times, the states that have gaps.
    """
    free = [name for name in frame if name not in reserved]
    declared.check_columns(frame)
    evolving = {name: "measurement" for name in free if _evolves(name, frame[name])}
    declared = replace(declared, kinds=evolving | dict(declared.kinds))
    passed: dict[Any, str] = {}
    if sensors is None:
        check_finite(frame[free])
        channels, passed = _default_channels(frame[free], declared, timed)
        groups = _by_prefix(channels)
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
    declared = declared.within(owners, quantities=owners)
    for name in owners:
        if not _is_state(infer(name, frame[name], declared)):
            NumberColumn(name, "float64", whole=False).encode(frame[name])  # names any stray word
    schema = Schema.infer(frame[list(owners)], (), declared)
    models = [StateColumn(**vars(c)) if _is_state(c) else c for c in schema.columns]
    schema = Schema(models, passed | schema.passed)
    numbers = {c.name for c in models if isinstance(c, NumberColumn | StateColumn)}
    if odd := [n for n in owners if n not in numbers and schema.passed.get(n) != "empty"]:
        raise MCRError(
            f"Sensors give numbers or two states, but these columns hold booleans that never "
            f"change, text, dates or identifiers: {listed(odd)}. Convert or rename them, or leave "
            "them out of the sensors."
        )
    kept = {sensor: [c for c in columns if c in numbers] for sensor, columns in groups.items()}
    return schema, {sensor: columns for sensor, columns in kept.items() if columns}


def channel_numbers(schema: Schema, patterns: Collection[Any], what: str) -> list[int]:
    """The places of the channels with these names or patterns."""
    names = [column.name for column in schema.columns]
    found: list[int] = []
    for pattern in patterns:
        if not (matches := _matches(names, pattern)):
            raise MCRError(f"No channel matches {pattern!r} in {what}. There are {listed(names)}.")
        found += map(names.index, matches)
    return sorted(set(found))


def _default_channels(
    frame: pd.DataFrame, declared: Declared, timed: bool
) -> tuple[list[Any], dict[Any, str]]:
    """The columns of readings; and why each other column of numbers is none."""
    # Every meter rises with the rows' numbers, which does not make those a measurement.
    measured = [name for name in frame if declared.kind(name) == "measurement"]
    found = infer_all(frame.drop(columns=measured), declared)
    channels = []
    passed: dict[Any, str] = {}
    for name, series in frame.items():
        column = found.get(name)
        is_state = timed and _is_state(column) and series.hasnans
        if isinstance(column, str):
            passed |= {name: column} if is_numeric(series) else {}
        # A state such as 0, 1 or 5 is a reading too.
        elif name in measured or (is_numeric(series) and not declared.kind(name)) or is_state:
            channels.append(name)
    return channels, passed


def _evolves(name: Any, series: pd.Series) -> bool:
    """Whether it is a running total, or long numbers that change smoothly, as a converter's do.

    Such readings never repeat either. Unlike record numbers, they move by uneven steps.
    """
    if not is_numeric(series):
        return False
    values = series.dropna().to_numpy(float).clip(-1e100, 1e100)
    steps = np.diff(values)
    if not len(steps) or np.mean(np.isin(steps, (0, 1))) >= 0.5:
        return False
    is_smooth = np.median(np.abs(steps)) < np.std(values) / 2 and not (values % 1).any()
    if not (np.mean(steps >= 0) > 0.9 or (is_smooth and isinstance(infer(name, series), str))):
        return False
    return isinstance(infer(name, series, Declared(quantities=[name])), NumberColumn)


def _is_state(column: Any) -> bool:
    return isinstance(column, CategoryColumn) and column.width == 2


def _matches(names: list[Any], entry: Any) -> list[Any]:
    """A column's own name comes before a pattern, so `T [C]` needs no escape."""
    return [n for n in names if n == entry] or [n for n in names if fnmatchcase(str(n), str(entry))]


def _columns(frame: pd.DataFrame, free: list[Any], sensor: str, given: Any) -> list[Any]:
    found = []
    for entry in given if pd.api.types.is_list_like(given) else [given]:
        if not (matches := _matches(free, entry)):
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
