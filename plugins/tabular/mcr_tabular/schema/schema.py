"""The link between a DataFrame and the matrix that the core sees."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mcr_core import MCRError, listed, stored
from mcr_tabular.schema import decisions
from mcr_tabular.schema.columns import CategoryColumn, Column, NumberColumn, name_key
from mcr_tabular.schema.declared import Declared, Kind
from mcr_tabular.schema.inference import infer_all, is_numeric
from mcr_tabular.schema.inputs import as_names, check_finite, check_named, check_pair, warn
from mcr_tabular.schema.reasons import DATE, IDENTIFIER, LEFT, PERSONAL

MIN_ROWS = 3
ABSENT = object()
Bounds = Mapping[Any, tuple[float | None, float | None]]


@stored("schema")
@dataclass(frozen=True)
class Schema:
    columns: list[Column]
    passed: dict[Any, str]  #: the columns that are not modelled, with the reason

    @classmethod
    def infer(
        cls, frame: pd.DataFrame, leave: Collection[Any], declared: Declared | None = None
    ) -> "Schema":
        declared = declared or Declared()
        if len(frame) < MIN_ROWS:
            raise MCRError(
                f"The table has {len(frame)} row{'s' * (len(frame) != 1)} in all, too few to learn "
                f"from. Give at least {MIN_ROWS}, or fill it with a model fitted on a larger table."
            )
        check_named(frame, leave, "to leave alone")
        declared.check_columns(frame)
        free = frame.drop(columns=list(leave))
        check_finite(free)
        found = dict.fromkeys(frame, LEFT) | infer_all(free, declared)
        passed = {name: reason for name, reason in found.items() if isinstance(reason, str)}
        schema = cls([column for column in found.values() if not isinstance(column, str)], passed)
        if not schema.columns:
            reasons = listed(f"{name} ({reason})" for name, reason in passed.items())
            raise MCRError(
                f"No column holds numbers or categories to learn from: {reasons}. "
                f"{decisions.OVERRULE}"
            )
        unfilled = [
            name
            for name, reason in passed.items()
            if reason == PERSONAL or (reason in (IDENTIFIER, DATE) and is_numeric(frame[name]))
            if frame[name].hasnans and not declared.kind(name)
        ]
        for message in decisions.warnings(schema.columns, passed, unfilled):
            warn(message)
        return schema

    def describe(self) -> list[str]:
        """The decisions that are not obvious, a line each, with the way to overrule them."""
        return decisions.describe(self.columns, self.passed)

    def as_declared(self, *not_na: Mapping[Any, Any]) -> Declared:
        """The fitted kinds, and the real values of each `not_na`, to read a new file by."""
        real: dict[Any, list[Any]] = {}
        for given in not_na:
            for name, values in given.items():
                real.setdefault(name, []).extend(as_names(values))
        kinds = {
            column.name: Kind.CATEGORY if isinstance(column, CategoryColumn) else Kind.MEASUREMENT
            for column in self.columns
        }
        return Declared(kinds, real)

    def as_settings(self) -> dict[str, Any]:
        """The `kinds` and `not_na` with which a fit on some of the rows takes the columns alike."""
        kinds = dict(self.as_declared().kinds)
        real = {}
        for column in self.columns:
            real[column.name] = (
                column.all_levels if isinstance(column, CategoryColumn) else column.real
            )
            if getattr(column, "choices", None):  # A declared measurement would have none.
                del kinds[column.name]
        return {"kinds": kinds, "not_na": real}

    def with_real_values(self, declared: Declared) -> "Schema":
        """In which the declared real numbers are not suspected."""
        columns = [
            column.with_real(declared.real_numbers(column.name))
            if isinstance(column, NumberColumn)
            else column
            for column in self.columns
        ]
        return replace(self, columns=columns)

    def suspected_cells(self, frame: pd.DataFrame) -> pd.DataFrame:
        """True at each value that looks like a code for a gap."""
        found = pd.DataFrame(False, frame.index, frame.columns)
        for column, name in zip(self.columns, self.match(frame), strict=True):
            if isinstance(column, NumberColumn):
                found[name] = column.is_code(column.as_floats(frame[name]))
            elif column.suspected:
                found[name] = frame[name].isin(column.suspected).to_numpy(bool)
        return found

    def warn_of_new_values(self, frame: pd.DataFrame) -> None:
        """Name the levels and the suspected codes that the fit did not see."""
        names = self.match(frame)
        values, plain = _floats(frame, names, self.columns)
        suspicious = ~plain | self._may_hold_codes(values)
        for index in np.flatnonzero(suspicious):
            if message := decisions.new_values(self.columns[index], frame[names[index]]):
                warn(message)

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
                f"{purpose}. Use one that holds numbers or categories. {decisions.OVERRULE}"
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
            columns[name] = replace(
                column, low=float(low), high=float(high), whole=bool(whole), choices=[]
            )
        return replace(self, columns=list(columns.values()))

    def match(self, frame: pd.DataFrame) -> list[Any]:
        """The frame's name for each modelled column, in whatever order or letter case."""
        folded = {name_key(name): name for name in frame}
        taken = {column.name for column in self.columns} | set(self.passed)
        folded = {key: name for key, name in folded.items() if name not in taken}
        exact = {name: name for name in frame}
        found = [exact.get(n, folded.get(name_key(n), ABSENT)) for n in self.names]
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
        for index in np.flatnonzero(~floats | self._may_hold_codes(values)):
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

    def _may_hold_codes(self, values: np.ndarray) -> np.ndarray:
        """For all columns in one step, as there may be thousands."""
        low, high = self._fences
        has_codes = [bool(column.suspected) for column in self.columns]
        return np.logical_or(has_codes, ((values < low) | (values > high)).any(axis=0))

    @cached_property
    def _fences(self) -> np.ndarray:
        unlimited = -math.inf, math.inf
        return np.transpose([getattr(column, "fences", unlimited) for column in self.columns])


def _floats(
    frame: pd.DataFrame, names: list[Any], columns: list[Column]
) -> tuple[np.ndarray, np.ndarray]:
    """A matrix in which the columns of plain floats are set, in one step; and which those are."""
    places = {name: place for place, name in enumerate(frame)}
    found = np.array([places[name] for name in names], int)
    plain = (frame.dtypes == np.float64).to_numpy(bool)[found]
    plain = plain & [isinstance(column, NumberColumn) for column in columns]
    values = np.zeros((len(frame), len(names)))
    values[:, plain] = frame.iloc[:, found[plain]].to_numpy(float)
    return values, plain
