"""A fitted table: the blend, the rules, and the rows that chained draws learn from."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from mcr_core import BlendImputer, stored
from mcr_tabular.compact import CompactTable
from mcr_tabular.detection.view import is_censored
from mcr_tabular.draws.convergence import Convergence
from mcr_tabular.draws.formula import Formula
from mcr_tabular.draws.joint import JointDraws
from mcr_tabular.draws.plan import ChainPlan
from mcr_tabular.draws.sampler import ChainedSampler
from mcr_tabular.expansion import in_parts
from mcr_tabular.learners.specialists import CensoredColumn, ColumnBlend, ManyLevels
from mcr_tabular.rules import groups as grouping
from mcr_tabular.rules.constraints import Rules
from mcr_tabular.rules.membership import Groups, fingerprint
from mcr_tabular.schema import CategoryColumn, Schema

CENSORED_DRAWS = 10


@stored("table-model")
@dataclass(frozen=True)
class TableModel:
    """Without `known` rows to run chains on, its draws are the blend's."""

    rules: Rules
    blend: BlendImputer
    groups: Groups = field(default_factory=Groups)
    blends: dict[int, ColumnBlend] = field(default_factory=dict)
    forests: dict[int, ManyLevels] = field(default_factory=dict)
    known: np.ndarray | None = None
    known_groups: np.ndarray | None = None
    formula: str | None = None
    predictors: dict[int, list[int]] = field(default_factory=dict)
    imputers: dict[int, Any] = field(default_factory=dict)
    n_sweeps: int | None = None
    seed: int = 0
    # A model that holds no rows has these two, and no `known`.
    censored: dict[int, CensoredColumn] = field(default_factory=dict)
    #: For a category with levels too scarce to keep, the share of its values that they make up.
    unlearned: dict[int, float] = field(default_factory=dict)

    @property
    def schema(self) -> Schema:
        return self.rules.schema

    @property
    def uses_groups(self) -> bool:
        """Whether a row's best guess depends on the other rows of its group."""
        return bool(self.rules.constant or self.groups.intercepts)

    @property
    def is_censored(self) -> np.ndarray:
        """For each column, whether the blend found its gaps to lie below a detection limit."""
        return is_censored(self.blend)[self.schema.starts]

    @property
    def has_detection_limit(self) -> bool:
        """Whether some gaps are filled as values that went undetected."""
        return bool(self.is_censored.any())

    def table(self, frame: pd.DataFrame) -> CompactTable:
        values = self.schema.compact(frame)
        groups = self.groups.of(frame, values)
        return CompactTable(self.rules.deduce(values, groups), groups)

    def expand(self, table: CompactTable) -> np.ndarray:
        return np.hstack([self.schema.expand(table.known), self.groups.effects(*table)])

    def guess(self, table: CompactTable) -> np.ndarray:
        known, rules = table.known, self.rules
        guesses = self._unconstrained_guess(table)
        if np.isnan(known[:, rules.censored]).any() and not self.censored:
            draws = self.draw(table, CENSORED_DRAWS)[0]
            guesses[:, rules.censored] = np.mean([own[:, rules.censored] for own in draws], axis=0)
        guesses = np.where(np.isnan(known), guesses, known)
        rules.enforce(guesses, known)
        if asked := list(rules.only_if):
            # An answer must be guessed as one, and not averaged with the code for a skip.
            gates = list(set().union(*(rules.parsed[own].inputs for own in rules.only_if.values())))
            given = known.copy()
            given[:, gates] = guesses[:, gates]
            answers = self._unconstrained_guess(CompactTable(given, table.groups))[:, asked]
            guesses[:, asked] = np.where(np.isnan(given[:, asked]), answers, guesses[:, asked])
            rules.enforce(guesses, known)
        return rules.visible(guesses, known)

    def probabilities(self, table: CompactTable) -> dict[int, pd.DataFrame]:
        filled, found = in_parts(self._filled, table, self.schema), {}
        for index, (column, span) in enumerate(self.schema.placed):
            if isinstance(column, CategoryColumn) and index in self.forests:
                odds = 1.0 * (table.known[:, [index]] == np.arange(len(column.all_levels)))
                rows, votes = self._votes(index, table, filled)
                odds[rows] = votes.toarray()
                found[index] = pd.DataFrame(odds, columns=column.all_levels)
            elif isinstance(column, CategoryColumn):
                found[index] = column.probabilities(filled[:, span])
        return found

    def limits(self, table: CompactTable, coverage: float) -> np.ndarray:
        """(2, rows, columns). A censored value has only its bounds, as no known one is like it."""

        def of_part(part: CompactTable) -> np.ndarray:
            ends = self._asked(lambda blend, values: blend.predict_interval(values, coverage), part)
            return ends[:, :, self.schema.starts]

        both = in_parts(of_part, table, self.schema)
        both[:, :, self.rules.censored] = np.reshape([-np.inf, np.inf], (2, 1, 1))
        for index in self.rules.involved:
            both[:, :, index] = both[:, :, index].clip(*self.rules.limits(index, table.known.T))
        both[:, :, [isinstance(column, CategoryColumn) for column in self.schema.columns]] = np.nan
        return np.where(np.isnan(self.guess(table)), np.nan, both) if self.rules.only_if else both

    def draw(
        self, table: CompactTable, count: int, seed: int | None = None, part: int = 0
    ) -> tuple[list[np.ndarray], Convergence]:
        self.blend.check_rows()
        if self.known is None:
            draws = self.blend.sample(self.expand(table), count, random_state=seed, part=part)
            return list(map(self.schema.collapse, draws)), Convergence({}, {})
        grouped = self._is_grouped(table)
        if grouped not in self._samplers:
            plan = ChainPlan(
                self.rules, self.analysis, self.known, self.predictors, self.imputers, grouped
            )
            groups = self.known_groups if grouped else None
            joint = JointDraws(plan, self.blend, self.expand)
            self._samplers[grouped] = ChainedSampler(joint, groups, self.seed, self.n_sweeps)
        draws, convergence = self._samplers[grouped].draw(table, count, seed, part)
        if seed is None and not part:
            self._convergence[fingerprint(table.known), grouped, count] = convergence
        return draws, convergence

    def convergence(self, table: CompactTable, count: int) -> Convergence:
        """Chains that have been run are not run again."""
        key = fingerprint(table.known), self._is_grouped(table), count
        return self._convergence.get(key) or self.draw(table, count)[1]

    @cached_property
    def analysis(self) -> Formula | None:
        if self.formula is None or self.known is None:
            return None
        return Formula(self.formula, self.schema, self.known)

    @property
    def own_errors(self) -> dict[int, tuple[float, float, float]]:
        """Where the blend's held-out errors do not apply."""
        own = {
            index: each.errors
            for kind in (self.blends, self.forests)
            for index, each in kind.items()
        }
        return own | dict.fromkeys(self.rules.censored, (np.nan, np.nan, np.nan))

    @property
    def errors_with_rows(self) -> dict[int, float]:
        """In a model that holds no rows, what the columns with a model of their own would have."""
        specialists = self.blends | self.forests
        return {index: each.error_with_rows for index, each in specialists.items()}

    @cached_property
    def _samplers(self) -> dict[bool, ChainedSampler]:
        return {}

    @cached_property
    def _convergence(self) -> dict[tuple[str, bool, int], Convergence]:
        return {}

    def _is_grouped(self, table: CompactTable) -> bool:
        return table.groups is not None and self.known_groups is not None

    def _unconstrained_guess(self, table: CompactTable) -> np.ndarray:
        return in_parts(self._guess_part, table, self.schema)

    def _guess_part(self, table: CompactTable) -> np.ndarray:
        filled, constant = self._filled(table), self.rules.constant
        guesses = self.schema.collapse(filled)
        for index in self.forests:
            rows, votes = self._votes(index, table, filled)
            guesses[rows, index] = votes.argmax(axis=1) if len(rows) else 0
        for index, column in self.censored.items():
            rows = np.isnan(table.known[:, index])
            guesses[rows, index] = column.guess(self.rules, index, filled[rows], table.known[rows])
        if table.groups is not None:
            guesses[:, constant] = grouping.first(guesses[:, constant], table.groups)
        return guesses

    def _asked(
        self, call: Callable[[BlendImputer, np.ndarray], Any], table: CompactTable
    ) -> np.ndarray:
        """The blend's answer, with the answers of columns that have a blend of their own."""
        values = self.expand(table)
        answer = np.asarray(call(self.blend, values))
        for index, own in self.blends.items():
            width, part = self.schema.columns[index].width, call(own.blend, values[:, own.places])
            answer[..., own.places[:width]] = np.asarray(part)[..., :width]
        return answer

    def _filled(self, table: CompactTable) -> np.ndarray:
        filled = self._asked(BlendImputer.transform, table)
        if table.groups is not None:
            for span in (self.schema.spans[index] for index in self.rules.constant):
                filled[:, span] = grouping.means(filled[:, span], table.groups)[table.groups]
        return filled

    def _votes(
        self, index: int, table: CompactTable, filled: np.ndarray
    ) -> tuple[np.ndarray, csr_array]:
        rows = np.flatnonzero(np.isnan(table.known[:, index]))
        return rows, self.forests[index].votes(self.schema, filled[rows], table.known[rows])
