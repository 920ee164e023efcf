"""The rules that every completed row obeys, on the compact matrix."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from mcr_core import stored
from mcr_tabular.rules import groups as grouping
from mcr_tabular.rules.expression import Expression
from mcr_tabular.schema import NumberColumn, Schema

NEWTON_STEPS = 12


class Rows(dict[int, np.ndarray]):
    """Some rows' columns, each of shape (rows, 1), so that trial values can stand in for one."""

    def __init__(self, values: np.ndarray, rows: np.ndarray) -> None:
        self.matrix, self.rows = values, rows

    def __missing__(self, index: int) -> np.ndarray:
        return self.matrix[self.rows, index, None]


@stored("rules")
@dataclass(frozen=True)
class Rules:
    """Columns go by their place. Each derived or skipped column comes after those it rests on."""

    schema: Schema
    derived: dict[int, str] = field(default_factory=dict)
    lower: dict[int, list[str]] = field(default_factory=dict)
    upper: dict[int, list[str]] = field(default_factory=dict)
    censored: list[int] = field(default_factory=list)  #: the bounds hold for gaps, not for values
    only_if: dict[int, str] = field(default_factory=dict)
    otherwise: dict[int, float] = field(default_factory=dict)  #: what a skipped cell holds
    #: Where a gap leaves the condition open, the chance that an asked question looks skipped.
    unanswered: dict[int, float] = field(default_factory=dict)
    constant: list[int] = field(default_factory=list)  #: within groups
    allowed: dict[int, np.ndarray] = field(default_factory=dict)  #: values to try for a condition

    def __bool__(self) -> bool:
        return bool(self.involved)

    @cached_property
    def parsed(self) -> dict[str, Expression]:
        bounds = [
            text for side in (self.lower, self.upper) for own in side.values() for text in own
        ]
        texts = [*self.derived.values(), *self.only_if.values(), *bounds]
        return {text: Expression(text, self.schema) for text in texts}

    @cached_property
    def involved(self) -> set[int]:
        named = (self.derived, self.lower, self.upper, self.only_if, self.censored, self.constant)
        return set().union(*named, *(each.inputs for each in self.parsed.values()))

    def dependents(self, index: int) -> list[int]:
        """The columns that are derived from one, or asked because of it."""
        found = [index]
        for known in found:
            for other, text in [*self.derived.items(), *self.only_if.items()]:
                if known in self.parsed[text].inputs and other not in found:
                    found.append(other)
        return found[1:]

    def limits(self, index: int, columns: Any) -> tuple[Any, Any]:
        column = self.schema.columns[index]
        if not isinstance(column, NumberColumn):
            return -np.inf, np.inf
        low, high = column.low, column.high
        for text in self.lower.get(index, ()):
            low = np.fmax(low, self.parsed[text](columns))
        for text in self.upper.get(index, ()):
            high = np.fmin(high, self.parsed[text](columns))
        return (np.ceil(low), np.floor(high)) if column.whole else (low, high)

    def valid(self, index: int, trial: np.ndarray, columns: Any) -> np.ndarray:
        """The nearest values within the row's limits."""
        column = self.schema.columns[index]
        if isinstance(column, NumberColumn):
            trial = column.nearest_choice(trial)
        whole = getattr(column, "whole", True)
        return (trial.round() if whole else trial).clip(*self.limits(index, columns))

    def tried(self, index: int, trial: np.ndarray, values: np.ndarray, rows: np.ndarray) -> Rows:
        """The rows with trial values (rows, trials) in a column, and what is derived from them."""
        columns = Rows(values, rows)
        columns[index] = trial
        for other, text in self.derived.items():
            if self.parsed[text].inputs & columns.keys():
                columns[other] = self.derive(other, columns)
        return columns

    def odds(self, columns: Rows, known: np.ndarray) -> Any:
        """How well the trial values agree with what the other columns say of them; 0 if not."""
        allowed: Any = 1.0
        given = Rows(known, columns.rows)
        for other, text in self.only_if.items():
            if self.parsed[text].inputs & columns.keys():
                answered = ~np.isnan(given[other]) & (given[other] != self.otherwise[other])
                asked = self.parsed[text](columns) != 0
                # Where skips have a code, an empty cell says nothing.
                telling = asked & (np.isnan(given[other]) == np.isnan(self.otherwise[other]))
                allowed = allowed * np.where(answered, asked, self.unanswered[other] ** telling)
        for other, text in self.derived.items():
            if other in columns and self.parsed[text].is_condition:
                allowed = allowed * ~(np.abs(columns[other] - given[other]) > 0)
        for other in {*self.lower, *self.upper, *self.derived} - {*self.censored}:
            texts = self.lower.get(other, []) + self.upper.get(other, [])
            if {other}.union(*(self.parsed[text].inputs for text in texts)) & columns.keys():
                low, high = self.limits(other, columns)
                allowed = allowed * ~((columns[other] < low) | (columns[other] > high))
        return allowed

    def deduce(self, known: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
        """A copy, with the gaps filled that the rules leave no doubt about."""
        known = known.copy()
        if groups is not None and self.constant:
            own = known[:, self.constant]
            known[:, self.constant] = np.where(np.isnan(own), grouping.first(own, groups), own)
        for index, text in self.only_if.items():
            skipped = (self.parsed[text](known.T) == 0) & np.isnan(known[:, index])
            known[skipped, index] = self.otherwise[index]
        for index in [*self.derived, *reversed(self.derived), *self.derived]:
            gaps = np.isnan(known[:, index])
            known[gaps, index] = self.derive(index, known[gaps].T)
            lacking = np.isnan(known[:, sorted(self.parsed[self.derived[index]].inputs)])
            for source in self._solvable(index):
                rows = np.flatnonzero(~gaps & np.isnan(known[:, source]) & (lacking.sum(1) == 1))
                start = np.full(len(rows), np.median(self.allowed[source]))
                solved = self._solved(index, source, known, rows, start)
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
            self._share_out(index, values, known)

    def visible(self, values: np.ndarray, known: np.ndarray) -> np.ndarray:
        """A copy without the fills of skipped cells, and with the derived columns recomputed."""
        values, gaps = values.copy(), np.isnan(known)
        for _ in range(1 + bool(self.derived and self.only_if)):
            for index in self.derived:
                rows = gaps[:, index]
                values[rows, index] = self.derive(index, values[rows].T)
            for index in self.only_if:
                values[gaps[:, index] & ~self.asked(index, values), index] = self.otherwise[index]
        return values

    def asked(self, index: int, values: np.ndarray) -> np.ndarray:
        if index not in self.only_if:
            return np.ones(len(values), bool)
        return np.abs(self.parsed[self.only_if[index]](values.T)) > 0

    def derive(self, index: int, columns: Any) -> np.ndarray:
        result, column = self.parsed[self.derived[index]](columns), self.schema.columns[index]
        if isinstance(column, NumberColumn):
            return result
        distances = np.abs(result[..., None] - np.array(column.all_levels, float))
        return np.where(np.isnan(result), np.nan, distances.argmin(axis=-1))

    def _repair(self, index: int, values: np.ndarray, known: np.ndarray, rows: np.ndarray) -> None:
        fine = self.odds(self.tried(index, values[rows, index, None], values, rows), known) > 0
        rows, trial = rows[~np.broadcast_to(fine, (len(rows), 1))[:, 0]], self.allowed[index][None]
        fine = self.odds(self.tried(index, trial, values, rows), known) > 0
        # Levels are numbered commonest first.
        target = values[rows, index, None] * isinstance(self.schema.columns[index], NumberColumn)
        distances = np.where(fine, np.abs(trial - target), np.inf).reshape(len(rows), trial.size)
        found = np.isfinite(distances).any(axis=1)
        values[rows[found], index] = trial[0, distances[found].argmin(axis=1)]

    def _solvable(self, index: int) -> list[int]:
        expression, columns = self.parsed[self.derived[index]], self.schema.columns
        if expression.is_condition or not isinstance(columns[index], NumberColumn):
            return []
        return [
            each for each in sorted(expression.inputs) if isinstance(columns[each], NumberColumn)
        ]

    def _share_out(self, index: int, values: np.ndarray, known: np.ndarray) -> None:
        """Where a derived value is known, its missing sources share the difference. In a second
        round each takes all that is left, as far as its limits allow.
        """
        sources = [each for each in self._solvable(index) if each not in self.constant]
        lacking = np.isnan(known[:, sources]) & ~np.isnan(known[:, [index]])
        remaining = lacking[:, ::-1].cumsum(axis=1)[:, ::-1]
        for shares in (remaining, np.ones_like(remaining)):
            for source, gaps, share in zip(sources, lacking.T, shares.T, strict=True):
                rows = np.flatnonzero(gaps)
                start = values[rows, source]
                step = np.nan_to_num(self._solved(index, source, values, rows, start) - start)
                values[rows, source] = self.valid(
                    source, start + step / share[rows], values[rows].T
                )

    def _solved(
        self, index: int, source: int, values: np.ndarray, rows: np.ndarray, start: np.ndarray
    ) -> np.ndarray:
        """By Newton's method; NaN where no value of the source gives the derived one."""
        wanted, size = values[rows, index], np.ptp(self.allowed[source]) or 1.0
        for _ in range(NEWTON_STEPS):
            trial = start[:, None] + [0, 1e-6 * size]
            here, beside = self.tried(source, trial, values, rows)[index].T
            with np.errstate(all="ignore"):
                step = np.nan_to_num((wanted - here) / (beside - here) * 1e-6 * size)
            start = start + step.clip(-size / 2, size / 2)
        return np.where(np.isclose(here, wanted), start, np.nan)
