"""The link between a DataFrame and the matrix that the core sees."""

import math
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd

from mcr_core import MCRError, listed, stored
from mcr_tabular.schema import decisions
from mcr_tabular.schema.columns import CategoryColumn, Column, Level, NumberColumn, name_key
from mcr_tabular.schema.dates import DateColumn
from mcr_tabular.schema.declared import Declared, Kind
from mcr_tabular.schema.inference import infer_all, is_numeric
from mcr_tabular.schema.inputs import (
    as_names,
    check_finite,
    check_named,
    check_pair,
    spelled_in,
    warn,
)
from mcr_tabular.schema.reasons import DATE, IDENTIFIER, LEFT, PERSONAL

#: A smaller table is refused.
MIN_ROWS = 3
#: By column, the lowest and the highest value that a fill may take. None is no limit.
Bounds = Mapping[Any, tuple[float | None, float | None]]
KINDS = {
    NumberColumn: Kind.MEASUREMENT,
    CategoryColumn: Kind.CATEGORY,
    DateColumn: Kind.FILLED_DATE,
}


@stored("schema")
@dataclass(frozen=True)
class Schema:
    """What each column of a table is, and how the table becomes a matrix and back.

    The compact matrix has one column for each modelled column, in which a category's value is the
    number of its level. In the expanded matrix a category is one-hot. Both have NaN in the gaps.
    """

    columns: list[Column]  #: those that are modelled
    passed: dict[Hashable, str]  #: the others, each with the reason
    #: Those of the others that predict, such as dates. They are never filled, and may be absent.
    context: list[Column] = field(default_factory=list)

    @classmethod
    def infer(
        cls, frame: pd.DataFrame, leave: Collection[Hashable], declared: Declared | None = None
    ) -> "Schema":
        """Decide what each column is, except those in `leave`. Warn of what stays unfilled."""
        declared = declared or Declared()
        if len(frame) < MIN_ROWS:
            rows = "1 row" if len(frame) == 1 else f"{len(frame)} rows"
            raise MCRError(
                f"The table has {rows} in all, too few to learn from. Give at least {MIN_ROWS}, "
                "or fill it with a model fitted on a larger table."
            )
        check_named(frame, leave, "to leave alone")
        declared.check_columns(frame)
        used = frame.drop(columns=list(leave))
        check_finite(used)

        found = dict.fromkeys(frame, LEFT) | infer_all(used, declared)
        columns = [column for column in found.values() if not isinstance(column, str)]
        passed = {name: reason for name, reason in found.items() if isinstance(reason, str)}
        if not columns:
            raise MCRError(
                "No column holds numbers or categories to learn from: "
                f"{decisions.with_reasons(passed, passed)}. {decisions.OVERRULE}"
            )
        unfilled = [
            name
            for name, reason in passed.items()
            if _may_surprise(frame[name], reason) and not declared.kind(name)
        ]
        for message in decisions.warnings(columns, passed, unfilled):
            warn(message)
        return cls(columns, passed)

    def describe(self) -> list[str]:
        """The decisions that are not obvious, a line each, with the way to overrule them."""
        return decisions.describe(self.columns, self.passed, [each.name for each in self.context])

    def as_declared(self, *not_na: Mapping[Any, object]) -> Declared:
        """The fitted kinds, and the real values of each `not_na`, to read a new file by."""
        real: dict[Hashable, list[Level]] = {}
        for given in not_na:
            for name, values in given.items():
                real.setdefault(name, []).extend(as_names(values))
        return Declared({column.name: KINDS[type(column)] for column in self.columns}, real)

    def as_settings(self) -> dict[str, Any]:
        """The `kinds` and `not_na` that make a fit on some of the rows treat the columns alike."""
        kinds = dict(self.as_declared().kinds)
        real: dict[Hashable, Collection[Level]] = {}
        for column in self.columns:
            if isinstance(column, CategoryColumn):
                real[column.name] = column.all_levels
                continue
            real[column.name] = column.real
            if column.choices:  # A declared measurement would have none.
                del kinds[column.name]
        return {"kinds": kinds, "not_na": real}

    def with_real_values(self, declared: Declared) -> "Schema":
        """A copy in which the numbers that are declared real are not suspected."""
        columns = []
        for column in self.columns:
            if isinstance(column, NumberColumn):
                column = column.with_real(declared.real_numbers(column.name))
            columns.append(column)
        return replace(self, columns=columns)

    def with_bounds(self, bounds: Bounds) -> "Schema":
        """A copy in which these bounds take the place of the inferred limits."""
        columns = {column.name: column for column in self.columns}
        for name, pair in bounds.items():
            check_pair(name, pair)
            column = columns.get(name)
            if not isinstance(column, NumberColumn):
                raise MCRError(f"Column {name!r} is not filled with numbers. Remove its bounds.")
            low, high = pair
            low = -math.inf if low is None else low
            high = math.inf if high is None else high
            if not low <= high:
                raise MCRError(f"The bounds of {name!r} are {low} and {high}. Put the lower first.")
            whole = bool(column.whole and np.ceil(low) <= np.floor(high))
            columns[name] = replace(
                column, low=float(low), high=float(high), whole=whole, choices=[]
            )
        return replace(self, columns=list(columns.values()))

    def suspected_cells(self, frame: pd.DataFrame) -> pd.DataFrame:
        """True at each value that looks like a code for a gap."""
        found = pd.DataFrame(False, frame.index, frame.columns)
        for column, name in zip(self.columns, self.match(frame), strict=True):
            if isinstance(column, NumberColumn):
                found[name] = column.is_code(column.as_floats(frame[name]))
            elif column.suspected:
                found[name] = frame[name].isin(column.suspected).to_numpy(bool)
        return found

    def gaps(self, frame: pd.DataFrame) -> np.ndarray:
        """A mask of the empty cells of the modelled columns."""
        return frame.isna().to_numpy(bool)[:, _positions(frame, self.match(frame))]

    def check(self, frame: pd.DataFrame, values: np.ndarray, *, warns: bool = True) -> None:
        """Refuse an infinite value, and name the levels and codes that the fit did not see.

        `values` is the frame's compact matrix, which shows the few columns that need a look.
        """
        names = self.match(frame)
        is_doubtful = (~np.isfinite(values) & ~self.gaps(frame)).any(axis=0)
        for index, column in self._categories.items():
            is_doubtful[index] |= column.has_other and not column.rare  # Any level has a number.
        doubtful = np.flatnonzero(is_doubtful).tolist()
        if doubtful:
            check_finite(frame[[names[index] for index in doubtful]])
        for index in doubtful:
            message = warns and decisions.new_values(self.columns[index], frame[names[index]])
            if message:
                warn(message)

    @property
    def names(self) -> list[Hashable]:
        """The names of the modelled columns."""
        return [column.name for column in self.columns]

    @cached_property
    def with_context(self) -> "Schema":
        """The schema of the matrices that the models see, in which the context comes last."""
        return Schema([*self.columns, *self.context], self.passed)

    @cached_property
    def spans(self) -> list[slice]:
        """Each column's place in the expanded matrix."""
        spans = []
        start = 0
        for column in self.columns:
            spans.append(slice(start, start + column.width))
            start += column.width
        return spans

    @property
    def starts(self) -> list[int]:
        """Where each column starts in the expanded matrix."""
        return [span.start for span in self.spans]

    @property
    def placed(self) -> list[tuple[Column, slice]]:
        """Each column with its span."""
        return list(zip(self.columns, self.spans, strict=True))

    @property
    def one_hot(self) -> list[range]:
        """The columns of the expanded matrix that each category takes."""
        return [
            range(span.start, span.stop)
            for column, span in self.placed
            if isinstance(column, CategoryColumn)
        ]

    @property
    def labels(self) -> list[str]:
        """What messages call each column of the expanded matrix."""
        return [str(column.name) for column in self.columns for _ in range(column.width)]

    def index(self, name: Hashable, purpose: str) -> int:
        """A column's place in the compact matrix. `purpose` is for messages, as "to bound" is."""
        if name in self.passed:
            raise MCRError(
                f"Column {name!r} is not modelled ({self.passed[name]}). Choose a column of "
                f"numbers or categories {purpose}. {decisions.OVERRULE}"
            )
        if name not in self.names:
            check_named(pd.DataFrame(columns=self.names), [name], purpose)
        return self.names.index(name)

    def match(self, frame: pd.DataFrame) -> list[Hashable]:
        """The frame's name for each modelled column, in whatever order or letter case."""
        exact = {name: name for name in frame.columns.tolist()}
        if all(column.name in exact for column in self.columns):
            return [exact[column.name] for column in self.columns]
        by_key = {name_key(name): name for name in frame}
        # A name that is one column's exact spelling cannot stand in for another's.
        fitted = {*self.names, *self.passed}
        loose = {key: name for key, name in by_key.items() if name not in fitted}
        found = []
        absent = []
        for name in self.names:
            if name in exact:
                found.append(exact[name])
            elif name_key(name) in loose:
                found.append(loose[name_key(name)])
            else:
                absent.append(name)
        if absent:
            message = (
                f"The model needs columns that are absent: {listed(absent)}. "
                "Add them; an empty column will do, and gets filled."
            )
            if len(absent) > frame.shape[1]:
                message += " If they are the rows here, transpose the table."
            raise MCRError(message)
        return found

    def encode(self, frame: pd.DataFrame) -> np.ndarray:
        """The frame's expanded matrix."""
        return self.expand(self.compact(frame))

    def decode(self, frame: pd.DataFrame, values: np.ndarray) -> pd.DataFrame:
        """A copy of the frame, with its gaps filled from the expanded matrix."""
        return self.write(frame, self.collapse(values))

    def compact(self, frame: pd.DataFrame) -> np.ndarray:
        """The frame's compact matrix. Suspected codes and unknown levels are gaps in it."""
        names = self.match(frame)
        positions = _positions(frame, names)
        # Measurements in NumPy's types are copied in one step, as there may be thousands.
        is_plain = self._is_measurement & [
            isinstance(dtype, np.dtype) and dtype.kind in "fiu"
            for dtype in frame.dtypes.to_numpy()[positions]
        ]
        values = np.zeros((len(frame), len(names)))
        values[:, is_plain] = frame.take(positions[is_plain], axis=1).to_numpy(float)
        for index in np.flatnonzero(~is_plain | self._may_hold_codes(values)):
            values[:, index] = self.columns[index].compact(frame[names[index]])
        return values

    def compact_context(self, frame: pd.DataFrame) -> np.ndarray:
        """The compact matrix (rows, context). No trend is followed beyond the fitted dates."""
        values = np.full((len(frame), len(self.context)), np.nan)
        for place, column in enumerate(self.context):
            name = spelled_in(frame, column.name)
            if name is not None:
                values[:, place] = column.compact(frame[name])
            if isinstance(column, DateColumn):
                values[:, place] = column.valid(values[:, place])
        return values

    def expand(self, values: np.ndarray) -> np.ndarray:
        """The expanded matrix, from the compact one."""
        expanded = np.repeat(values, [column.width for column in self.columns], axis=1)
        for index, column in self._categories.items():
            expanded[:, self.spans[index]] = column.expand(values[:, index])
        return expanded

    def expand_with_context(self, values: np.ndarray) -> np.ndarray:
        """As `with_context.expand`, but the context has no gaps, so that no model fills it."""
        if not self.context:
            return self.expand(values)
        known, context = np.hsplit(values, [len(self.columns)])
        context = np.where(np.isnan(context), self._usual_context, context)
        return self.with_context.expand(np.hstack([known, context]))

    def collapse(self, values: np.ndarray) -> np.ndarray:
        """The compact matrix, from the expanded one. A category takes its likeliest level."""
        compact = values.take(self.starts, axis=1)
        for index, column in self._categories.items():
            compact[:, index] = column.collapse(values[:, self.spans[index]])
        return compact

    def write(self, frame: pd.DataFrame, values: np.ndarray) -> pd.DataFrame:
        """A copy of the frame, with its gaps filled from the compact matrix."""
        filled = frame.copy()
        names = self.match(frame)
        positions = _positions(frame, names)
        to_fill = self.gaps(frame) & ~np.isnan(values)
        dtypes = frame.dtypes.to_numpy()[positions]
        floats = []
        for index in np.flatnonzero(to_fill.any(axis=0)):
            column = self.columns[index]
            gaps = to_fill[:, index]
            if self._is_measurement[index] and dtypes[index] == column.dtype == "float64":
                floats.append(index)
            else:
                filled[names[index]] = column.put(frame[names[index]], gaps, values[gaps, index])
        if floats:  # They are set together: pandas takes as long for one as for many.
            numbers = frame.take(positions[floats], axis=1).to_numpy(copy=True)
            for index, known in zip(floats, numbers.T, strict=True):
                gaps = to_fill[:, index]
                known[gaps] = cast(NumberColumn, self.columns[index]).valid(values[gaps, index])
            filled.iloc[:, positions[floats]] = numbers
        return filled

    @cached_property
    def _is_measurement(self) -> np.ndarray:
        return np.array([type(column) is NumberColumn for column in self.columns], bool)

    @cached_property
    def _categories(self) -> dict[int, CategoryColumn]:
        pairs = enumerate(self.columns)
        return {index: column for index, column in pairs if isinstance(column, CategoryColumn)}

    def _may_hold_codes(self, values: np.ndarray) -> np.ndarray:
        """Which columns of a compact matrix have to be searched for codes one by one."""
        low, high = self._fences
        had_codes = [bool(column.suspected) for column in self.columns]
        return np.logical_or(had_codes, ((values < low) | (values > high)).any(axis=0))

    @cached_property
    def _usual_context(self) -> np.ndarray:
        """What stands in for a gap in each column of the context: a middle date, or a level."""
        middles = [
            (column.low + column.high) / 2 if isinstance(column, NumberColumn) else 0
            for column in self.context
        ]
        return np.nan_to_num(middles, posinf=0, neginf=0)

    @cached_property
    def _fences(self) -> np.ndarray:
        """The columns' lower and upper fences, of shape (2, columns). A category has none."""
        fences = [
            column.fences if isinstance(column, NumberColumn) else (-math.inf, math.inf)
            for column in self.columns
        ]
        return np.transpose(fences)


def _positions(frame: pd.DataFrame, names: list[Hashable]) -> np.ndarray:
    position_of = {name: position for position, name in enumerate(frame.columns.tolist())}
    return np.array([position_of[name] for name in names], int)


def _may_surprise(series: pd.Series, reason: str) -> bool:
    """Whether a column that is passed through has gaps that the user may expect to be filled."""
    looks_fillable = reason == PERSONAL or (reason in (IDENTIFIER, DATE) and is_numeric(series))
    return looks_fillable and series.hasnans
