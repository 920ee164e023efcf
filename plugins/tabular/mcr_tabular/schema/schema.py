"""The link between a DataFrame and the matrix that the core sees."""

import math
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import is_float_dtype, is_list_like, is_object_dtype

from mcr_core import MCRError, MCRWarning, listed, require, stored
from mcr_tabular.schema.columns import CategoryColumn, Column, NumberColumn
from mcr_tabular.schema.inference import MIXED, infer, suspected_code

MIN_ROWS, ABSENT = 3, object()
Bounds = Mapping[Any, tuple[float | None, float | None]]


@stored("schema")
@dataclass(frozen=True)
class Schema:
    columns: list[Column]
    passed: dict[Any, str]  #: the columns that are not modelled, with the reason

    @classmethod
    def infer(cls, frame: pd.DataFrame, leave: Collection[Any]) -> "Schema":
        if len(frame) < MIN_ROWS:
            raise MCRError(
                f"The table has {len(frame)} row{'s' * (len(frame) != 1)} in all, too few to learn "
                f"from. Give at least {MIN_ROWS}, or fill it with a model fitted on a larger table."
            )
        check_named(frame, leave, "to leave alone")
        check_finite(frame.drop(columns=list(leave)))
        found = {n: "left alone" if n in leave else infer(n, series) for n, series in frame.items()}
        passed = {name: reason for name, reason in found.items() if isinstance(reason, str)}
        schema = cls([column for column in found.values() if not isinstance(column, str)], passed)
        if not schema.columns:
            reasons = listed(f"{name} ({reason})" for name, reason in passed.items())
            raise MCRError(f"No column holds numbers or categories to learn from: {reasons}.")
        schema._warn(frame)
        return schema

    @cached_property
    def spans(self) -> list[slice]:
        """Each column's place in the matrix."""
        ends = np.cumsum([column.width for column in self.columns]).tolist()
        return [slice(end - c.width, end) for c, end in zip(self.columns, ends, strict=True)]

    @property
    def names(self) -> list[Any]:
        return [column.name for column in self.columns]

    @property
    def starts(self) -> list[int]:
        return [span.start for span in self.spans]

    @property
    def placed(self) -> list[tuple[Column, slice]]:
        return list(zip(self.columns, self.spans, strict=True))

    @property
    def one_hot(self) -> list[range]:
        return [range(s.start, s.stop) for c, s in self.placed if isinstance(c, CategoryColumn)]

    @property
    def labels(self) -> list[str]:
        """What messages call each column of the matrix."""
        return [str(column.name) for column in self.columns for _ in range(column.width)]

    def index(self, name: Any, purpose: str) -> int:
        """A column's place in the compact matrix."""
        if name in self.passed:
            raise MCRError(
                f"Column {name!r} is not modelled ({self.passed[name]}), so it is no column "
                f"{purpose}. Use one that holds numbers or categories."
            )
        if name not in self.names:
            check_named(pd.DataFrame(columns=self.names), [name], purpose)
        return self.names.index(name)

    def with_bounds(self, bounds: Bounds) -> "Schema":
        columns = {column.name: column for column in self.columns}
        for name, pair in bounds.items():
            check_pair(name, pair)
            (low, high), column = pair, columns.get(name)
            if not isinstance(column, NumberColumn):
                raise MCRError(f"Column {name!r} is not filled with numbers. Remove its bounds.")
            low, high = -math.inf if low is None else low, math.inf if high is None else high
            if not low <= high:
                raise MCRError(f"The bounds of {name!r} are {low} and {high}. Put the lower first.")
            whole = column.whole and np.ceil(low) <= np.floor(high)
            columns[name] = replace(column, low=float(low), high=float(high), whole=bool(whole))
        return replace(self, columns=list(columns.values()))

    def match(self, frame: pd.DataFrame) -> list[Any]:
        """The frame's name for each modelled column, in whatever order or letter case."""
        folded = {str(name).strip().casefold(): name for name in frame}
        taken = {column.name for column in self.columns} | set(self.passed)
        folded = {key: name for key, name in folded.items() if name not in taken}
        exact = {name: name for name in frame}
        found = [exact.get(n, folded.get(str(n).strip().casefold(), ABSENT)) for n in self.names]
        if absent := [n for n, own in zip(self.names, found, strict=True) if own is ABSENT]:
            raise MCRError(
                f"The model needs columns that are absent: {listed(absent)}. "
                "Add them; an empty column will do, and gets filled."
                + " If they are the rows here, transpose the table."
                * (len(absent) > frame.shape[1])
            )
        return found

    def encode(self, frame: pd.DataFrame) -> np.ndarray:
        return self.expand(self.compact(frame))

    def decode(self, frame: pd.DataFrame, values: np.ndarray) -> pd.DataFrame:
        """A copy of the frame, with its gaps filled from the matrix."""
        return self.write(frame, self.collapse(values))

    def compact(self, frame: pd.DataFrame) -> np.ndarray:
        """A matrix with one column for each of the table's, in which a level is its number."""
        names = self.match(frame)
        values, floats = _floats(frame, names, self.columns)
        for index in np.flatnonzero(~floats):
            values[:, index] = self.columns[index].compact(frame[names[index]])
        return values

    def expand(self, values: np.ndarray) -> np.ndarray:
        return np.hstack([c.expand(own) for c, own in zip(self.columns, values.T, strict=True)])

    def collapse(self, values: np.ndarray) -> np.ndarray:
        return np.column_stack([column.collapse(values[:, span]) for column, span in self.placed])

    def write(self, frame: pd.DataFrame, values: np.ndarray) -> pd.DataFrame:
        """A copy of the frame, with its gaps filled from the compact matrix."""
        filled, names = frame.copy(), self.match(frame)
        missing = frame[names].isna().to_numpy() & ~np.isnan(values)
        (known, plain), floats = _floats(frame, names, self.columns), {}
        for index in np.flatnonzero(missing.any(axis=0)):
            column, name = self.columns[index], names[index]
            gaps, own = missing[:, index], values[:, index]
            if isinstance(column, NumberColumn) and plain[index] and column.dtype == "float64":
                floats[name] = np.where(gaps, column.valid(own), known[:, index])
            else:
                filled[name] = column.put(frame[name], gaps, own[gaps])
        if floats:  # set together, since pandas takes as long for one column as for many
            filled.iloc[:, [frame.columns.get_loc(name) for name in floats]] = np.transpose(
                list(floats.values())
            )
        return filled

    def _warn(self, frame: pd.DataFrame) -> None:
        if empty := [name for name, reason in self.passed.items() if reason == "empty"]:
            warn(f"No value to learn from, so kept empty: {listed(empty)}.")
        if mixed := [name for name, reason in self.passed.items() if reason == MIXED]:
            warn(f"Not filled, as words stand among the numbers: {listed(mixed)}. Make those NaN.")
        codes: dict[str, list[Any]] = {}
        for column in self.columns:
            if code := suspected_code(frame[column.name]):
                codes.setdefault(code, []).append(column.name)
        for code, names in codes.items():
            warn(
                f"{code} looks like a code for a missing value in {listed(names)}. If it is one, "
                f"pass --na '{code}' (in Python, replace it with NaN)."
            )


def _floats(
    frame: pd.DataFrame, names: list[Any], columns: list[Column]
) -> tuple[np.ndarray, np.ndarray]:
    """A matrix in which the columns of plain floats are set, in one step; and which those are."""
    places = {name: place for place, name in enumerate(frame)}
    found = np.array([places[name] for name in names], int)
    plain = (frame.dtypes == np.float64).to_numpy(bool)[found]
    plain = plain & [isinstance(column, NumberColumn) for column in columns]
    values = np.empty((len(frame), len(names)))
    values[:, plain] = frame.iloc[:, found[plain]].to_numpy(float)
    return values, plain


def foreign(data: Any) -> nw.DataFrame[Any] | None:
    """A frame of another library, such as polars, through narwhals."""
    native = None if isinstance(data, pd.DataFrame) else nw.from_native(data, pass_through=True)
    if isinstance(native, nw.LazyFrame):
        raise MCRError("This frame is lazy. Collect it first.")
    return native if isinstance(native, nw.DataFrame) else None


def as_frame(data: Any) -> pd.DataFrame:
    if (native := foreign(data)) is not None:
        data = native.to_arrow().to_pandas(types_mapper=_pandas_type, ignore_metadata=True)
    if np.ndim(data) != 2 and not isinstance(data, pd.DataFrame):
        raise MCRError(f"Expected a DataFrame, not a {type(data).__name__}. Convert it to one.")
    frame = data if isinstance(data, pd.DataFrame) else pd.DataFrame(data)
    if len(repeated := frame.columns[frame.columns.duplicated()].unique()):
        raise MCRError(f"Column names are repeated: {listed(repeated)}. Give each its own name.")
    return frame


def _pandas_type(kind: pa.DataType) -> pd.ArrowDtype | None:
    """pandas' own types make NaN a gap and a dictionary a category; Arrow's lose nothing."""
    own = pa.types.is_floating, pa.types.is_dictionary, pa.types.is_string_view, pa.types.is_null
    return None if any(test(kind) for test in own) else pd.ArrowDtype(kind)


def as_names(names: Any) -> list[Any]:
    return [] if names is None else list(names) if is_list_like(names) else [names]


def check_pair(name: Any, pair: Any) -> None:
    require(
        np.asarray(pair, object).shape == (2,), f"bounds[{name!r}]", pair, "a pair, (low, high)"
    )


def check_named(frame: pd.DataFrame, names: Iterable[Any], purpose: str) -> None:
    for name in names:
        if name not in frame:
            close = get_close_matches(str(name), map(str, frame.columns), n=1)
            advice = f"Did you mean {close[0]!r}?" if close else f"It has {listed(frame.columns)}."
            raise MCRError(f"The table has no column {name!r} {purpose}. {advice}")


def check_finite(frame: pd.DataFrame, locate: Callable[[int], str] | None = None) -> None:
    floats = (frame.dtypes == np.float64).to_numpy(bool)  # checked together, as there may be many
    suspect = ~floats
    suspect[floats] = np.isinf(frame.iloc[:, floats].to_numpy(float)).any(axis=0)
    for name, series in frame.iloc[:, suspect].items():
        if is_float_dtype(series) or is_object_dtype(series):
            for row in np.flatnonzero(series.isin([math.inf, -math.inf]))[:1]:
                place = locate(int(row)) if locate else f"row {frame.index[row]}"
                raise MCRError(
                    f"Column {name!r} has an infinite value (inf) at {place}. "
                    "Correct it, or make it a gap to have it filled."
                )


def warn(message: str) -> None:
    warnings.warn(message, MCRWarning, stacklevel=4)
