"""The rules that every completed row obeys, on the compact matrix.

Throughout, `known` holds the observed values with NaN in the gaps, and `values` holds the same
table with its current fills. Both have shape (rows, columns).
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from mcr_core import stored
from mcr_tabular.rules import groups as grouping
from mcr_tabular.rules.expression import Columns, Expression
from mcr_tabular.schema import NumberColumn, Schema

#: One number for all rows, or an array with a number for each.
PerRow = float | np.ndarray


class TrialRows(dict[int, np.ndarray]):
    """The columns of some rows of a matrix, by index, each of shape (rows, 1).

    A column that is assigned, with shape (rows, trials), takes the place of the matrix's. So an
    expression is evaluated for all trial values at once, and `keys()` are the columns that changed.
    """

    def __init__(self, values: np.ndarray, rows: np.ndarray) -> None:
        self.matrix = values
        self.rows = rows

    def __missing__(self, index: int) -> np.ndarray:
        return self.matrix[self.rows, index, None]


@stored("rules")
@dataclass(frozen=True)
class Rules:
    """What the user has declared of a table's columns, by their index in the compact matrix.

    In `derived` and `only_if`, each column comes after those that its expression uses.
    """

    schema: Schema
    #: The formula of each derived column.
    derived: dict[int, str] = field(default_factory=dict)
    #: Bounds that are expressions of other columns. Fixed bounds are in the schema.
    lower: dict[int, list[str]] = field(default_factory=dict)
    upper: dict[int, list[str]] = field(default_factory=dict)
    #: The columns whose bounds hold for their gaps, and not for their observed values.
    censored: list[int] = field(default_factory=list)
    #: The condition under which each question was asked.
    only_if: dict[int, str] = field(default_factory=dict)
    #: What the cell of a skipped question holds: NaN, or a code such as 0.
    otherwise: dict[int, float] = field(default_factory=dict)
    #: The probability that a question which was asked looks skipped.
    unanswered: dict[int, float] = field(default_factory=dict)
    #: The columns that are constant within groups.
    constant: list[int] = field(default_factory=list)
    #: For each column that a rule uses, values over its range, to try where a fill breaks the rule.
    allowed: dict[int, np.ndarray] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.involved)

    @cached_property
    def parsed(self) -> dict[str, Expression]:
        """Every expression in the rules, by its text."""
        texts = [*self.derived.values(), *self.only_if.values()]
        for bounds in [*self.lower.values(), *self.upper.values()]:
            texts += bounds
        return {text: Expression(text, self.schema) for text in texts}

    @cached_property
    def involved(self) -> set[int]:
        """The columns that have a rule, or that a rule uses."""
        ruled = (self.derived, self.lower, self.upper, self.only_if, self.censored, self.constant)
        inputs = (expression.inputs for expression in self.parsed.values())
        return set().union(*ruled, *inputs)

    def dependents(self, index: int) -> list[int]:
        """The columns that are derived from one, or asked because of it, directly or not."""
        found = [index]
        for source in found:  # The list grows as it is walked.
            for other, text in [*self.derived.items(), *self.only_if.items()]:
                if source in self.parsed[text].inputs and other not in found:
                    found.append(other)
        return found[1:]

    def limits(self, index: int, columns: Columns) -> tuple[PerRow, PerRow]:
        """The lowest and highest value that a column may take, given the rows' other columns."""
        column = self.schema.columns[index]
        if not isinstance(column, NumberColumn):
            return -np.inf, np.inf
        low: PerRow = column.low
        high: PerRow = column.high
        for text in self.lower.get(index, ()):
            low = np.fmax(low, self.parsed[text](columns))
        for text in self.upper.get(index, ()):
            high = np.fmin(high, self.parsed[text](columns))
        if column.whole:
            return np.ceil(low), np.floor(high)
        return low, high

    def valid(self, index: int, trial: np.ndarray, columns: Columns) -> np.ndarray:
        """The values nearest to `trial` that the column's type and each row's limits allow."""
        column = self.schema.columns[index]
        if isinstance(column, NumberColumn):
            trial = column.nearest_choice(trial)
        if not isinstance(column, NumberColumn) or column.whole:
            trial = trial.round()
        return trial.clip(*self.limits(index, columns))

    def tried(
        self, index: int, trial: np.ndarray, values: np.ndarray, rows: np.ndarray
    ) -> TrialRows:
        """The rows with trial values (rows, trials) in a column, and what is derived from them."""
        columns = TrialRows(values, rows)
        columns[index] = trial
        for other, text in self.derived.items():
            if self.parsed[text].inputs & columns.keys():
                columns[other] = self.derive(other, columns)
        return columns

    def odds(self, columns: TrialRows, known: np.ndarray) -> PerRow:
        """The likelihood of the rows' other cells under each trial value, as far as rules tell.

        `columns` comes from `tried`. The result broadcasts to (rows, trials), and is 0 where a
        trial value breaks a rule.
        """
        odds: PerRow = 1.0
        observed = TrialRows(known, columns.rows)
        changed = columns.keys()

        # A question that was answered must have been asked.
        for other, text in self.only_if.items():
            if self.parsed[text].inputs & changed:
                is_empty = np.isnan(observed[other])
                answered = ~is_empty & (observed[other] != self.otherwise[other])
                asked = self.parsed[text](columns) != 0
                # Where skips have a code, an empty cell is no sign of one.
                looks_skipped = is_empty == np.isnan(self.otherwise[other])
                if_unanswered = self.unanswered[other] ** (asked & looks_skipped)
                odds = odds * np.where(answered, asked, if_unanswered)

        # A derived condition must keep its observed value.
        for other, text in self.derived.items():
            if other in changed and self.parsed[text].is_condition:
                contradicts = np.abs(columns[other] - observed[other]) > 0  # False at a gap
                odds = odds * ~contradicts

        # Every column must stay within its bounds.
        for other in {*self.lower, *self.upper, *self.derived} - {*self.censored}:
            texts = self.lower.get(other, []) + self.upper.get(other, [])
            used = {other}.union(*(self.parsed[text].inputs for text in texts))
            if used & changed:
                low, high = self.limits(other, columns)
                is_outside = (columns[other] < low) | (columns[other] > high)
                odds = odds * ~is_outside
        return odds

    def deduce(self, known: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
        """A copy of `known`, in which the gaps that the rules determine are filled."""
        known = known.copy()
        if groups is not None and self.constant:
            constants = known[:, self.constant]
            of_group = grouping.first(constants, groups)
            known[:, self.constant] = np.where(np.isnan(constants), of_group, constants)

        for index, text in self.only_if.items():
            skipped = (self.parsed[text](known.T) == 0) & np.isnan(known[:, index])
            known[skipped, index] = self.otherwise[index]

        # Values pass down a chain of formulas, up it by solving them, and then down again.
        for index in [*self.derived, *reversed(self.derived), *self.derived]:
            gaps = np.isnan(known[:, index])
            known[gaps, index] = self.derive(index, known[gaps].T)
            inputs = sorted(self.parsed[self.derived[index]].inputs)
            has_one_unknown = ~gaps & (np.isnan(known[:, inputs]).sum(axis=1) == 1)
            for source in self._solvable_inputs(index):
                rows = np.flatnonzero(has_one_unknown & np.isnan(known[:, source]))
                start = np.full(len(rows), np.median(self.allowed[source]))
                solved = self._solve(index, source, known, rows, start)
                known[rows, source] = self.valid(source, solved, known[rows].T)
        return known

    def enforce(self, values: np.ndarray, known: np.ndarray) -> None:
        """Move the fills, in place, to the nearest values that break no rule."""
        for index in sorted(self.involved - self.derived.keys()):
            rows = np.flatnonzero(np.isnan(known[:, index]))
            values[rows, index] = self.valid(index, values[rows, index], values[rows].T)
            if index in self.allowed and index not in self.constant:
                self._repair(index, values, known, rows)
        for index in reversed(self.derived):
            self._match_derived(index, values, known)

    def visible(self, values: np.ndarray, known: np.ndarray) -> np.ndarray:
        """The table as the user gets it: derived fills are recomputed, and skipped ones removed."""
        values = values.copy()
        gaps = np.isnan(known)
        # A formula may use a skipped cell, which is settled only at the end of the first pass.
        n_passes = 2 if self.derived and self.only_if else 1
        for _ in range(n_passes):
            for index in self.derived:
                rows = gaps[:, index]
                values[rows, index] = self.derive(index, values[rows].T)
            for index in self.only_if:
                skipped = gaps[:, index] & ~self.asked(index, values)
                values[skipped, index] = self.otherwise[index]
        return values

    def asked(self, index: int, values: np.ndarray) -> np.ndarray:
        """Whether each row was asked a question. It was not if its condition is unknown."""
        if index not in self.only_if:
            return np.ones(len(values), bool)
        condition = self.parsed[self.only_if[index]](values.T)
        return np.abs(condition) > 0

    def derive(self, index: int, columns: Columns) -> np.ndarray:
        """A derived column by its formula. A category gets the number of the nearest level."""
        result = self.parsed[self.derived[index]](columns)
        column = self.schema.columns[index]
        if isinstance(column, NumberColumn):
            return result
        distances = np.abs(result[..., None] - np.array(column.all_levels, float))
        return np.where(np.isnan(result), np.nan, distances.argmin(axis=-1))

    def _repair(self, index: int, values: np.ndarray, known: np.ndarray, rows: np.ndarray) -> None:
        """Replace each fill that breaks a rule by the nearest allowed value that does not."""
        fills = values[rows, index, None]
        obeys = self.odds(self.tried(index, fills, values, rows), known) > 0
        broken = rows[~np.broadcast_to(obeys, fills.shape)[:, 0]]

        trial = self.allowed[index][None]
        obeys = self.odds(self.tried(index, trial, values, broken), known) > 0
        if isinstance(self.schema.columns[index], NumberColumn):
            target = values[broken, index, None]
        else:
            target = np.zeros((len(broken), 1))  # Levels are numbered commonest first.
        distances = np.where(obeys, np.abs(trial - target), np.inf)
        distances = distances.reshape(len(broken), trial.size)
        found = np.isfinite(distances).any(axis=1)
        values[broken[found], index] = trial[0, distances[found].argmin(axis=1)]

    def _solvable_inputs(self, index: int) -> list[int]:
        """The inputs for which a derived column's formula can be solved: numbers, of a number."""
        expression = self.parsed[self.derived[index]]
        columns = self.schema.columns
        if expression.is_condition or not isinstance(columns[index], NumberColumn):
            return []
        inputs = sorted(expression.inputs)
        return [source for source in inputs if isinstance(columns[source], NumberColumn)]

    def _match_derived(self, index: int, values: np.ndarray, known: np.ndarray) -> None:
        """Where a derived value is observed, move the fills of its inputs until they give it.

        In a first pass the missing inputs share the difference evenly. In a second, each takes
        all that is left, as far as its limits allow.
        """
        sources = [source for source in self._solvable_inputs(index) if source not in self.constant]
        is_movable = np.isnan(known[:, sources]) & ~np.isnan(known[:, [index]])
        n_still_to_move = is_movable[:, ::-1].cumsum(axis=1)[:, ::-1]
        for n_sharing in (n_still_to_move, np.ones_like(n_still_to_move)):
            for position, source in enumerate(sources):
                rows = np.flatnonzero(is_movable[:, position])
                start = values[rows, source]
                step = np.nan_to_num(self._solve(index, source, values, rows, start) - start)
                moved = start + step / n_sharing[rows, position]
                values[rows, source] = self.valid(source, moved, values[rows].T)

    def _solve(
        self,
        index: int,
        source: int,
        values: np.ndarray,
        rows: np.ndarray,
        start: np.ndarray,
        *,
        n_steps: int = 12,
        increment: float = 1e-6,
    ) -> np.ndarray:
        """For each row, the value of `source` that gives the derived column's, or NaN if none does.

        This is Newton's method from `start`. The slope is a finite difference over `increment`
        times the source's range, and no step is longer than half that range.
        """
        wanted = values[rows, index]
        span = np.ptp(self.allowed[source]) or 1.0
        solution = start
        for _ in range(n_steps):
            trial = solution[:, None] + [0, increment * span]
            reached, nudged = self.tried(source, trial, values, rows)[index].T
            with np.errstate(all="ignore"):
                step = np.nan_to_num((wanted - reached) / (nudged - reached) * increment * span)
            solution = solution + step.clip(-span / 2, span / 2)
        return np.where(np.isclose(reached, wanted), solution, np.nan)
