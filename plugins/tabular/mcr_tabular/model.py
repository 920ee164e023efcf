"""A fitted table: the blend, the rules, and the rows that chained draws learn from."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from mcr_core import BlendImputer, stored
from mcr_tabular.draws.completion import Table
from mcr_tabular.draws.convergence import Convergence
from mcr_tabular.draws.formula import Formula
from mcr_tabular.draws.joint import JointDraws
from mcr_tabular.draws.plan import Plan
from mcr_tabular.draws.sampler import Sampler
from mcr_tabular.learners.specialists import ColumnBlend, ManyLevels
from mcr_tabular.rules import groups as grouping
from mcr_tabular.rules.constraints import Rules
from mcr_tabular.schema import Schema

CENSORED_DRAWS = 10


@stored("table-groups")
@dataclass(frozen=True)
class Groups:
    """Groups come from a column. Labels given apart from the table fit that table alone."""

    column: Any = None
    labels: np.ndarray | None = None
    fingerprint: str = ""
    lending: dict[int, tuple[float, float]] = field(default_factory=dict)

    def of(self, frame: pd.DataFrame, values: np.ndarray) -> np.ndarray | None:
        if self.column is not None:
            names = {str(name).strip().casefold(): name for name in frame}
            name = names.get(str(self.column).strip().casefold())
            return None if name is None or frame.empty else grouping.numbered(frame[name])
        fitted = self.labels is not None and fingerprint(values) == self.fingerprint
        return self.labels if fitted else None

    def effects(self, table: Table) -> np.ndarray:
        """More inputs for the blend: what a row's group says of its gaps."""
        if table.groups is None or not self.lending:
            return np.zeros((len(table.known), len(self.lending)))
        return grouping.group_effects(table.known, table.groups, self.lending)


def fingerprint(values: np.ndarray) -> str:
    return hashlib.sha256(np.nan_to_num(values, nan=np.inf).tobytes()).hexdigest()


@stored("table-model")
@dataclass(frozen=True)
class TableModel:
    """Formats 1 and 2 have only the first two, and so keep their joint draws."""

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

    @property
    def schema(self) -> Schema:
        return self.rules.schema

    def table(self, frame: pd.DataFrame) -> Table:
        values = self.schema.compact(frame)
        groups = self.groups.of(frame, values)
        return Table(self.rules.deduce(values, groups), groups)

    def expand(self, table: Table) -> np.ndarray:
        return np.hstack([self.schema.expand(table.known), self.groups.effects(table)])

    def guess(self, table: Table) -> np.ndarray:
        filled, known = self._filled(table), table.known
        guesses = np.where(np.isnan(known), self.schema.collapse(filled), known)
        for index, rows, votes in self._votes(table, filled):
            guesses[rows, index] = votes.argmax(axis=1)
        if censored := [index for index in self.rules.censored if np.isnan(known[:, index]).any()]:
            drawn = np.mean(
                [own[:, censored] for own in self.draw(table, CENSORED_DRAWS)[0]], axis=0
            )
            guesses[:, censored] = np.where(np.isnan(known[:, censored]), drawn, known[:, censored])
        if table.groups is not None:
            guesses[:, self.rules.constant] = np.where(
                np.isnan(own := known[:, self.rules.constant]),
                grouping.first(guesses[:, self.rules.constant], table.groups),
                own,
            )
        self.rules.enforce(guesses, known)
        if asked := list(self.rules.only_if):
            # An answer must be guessed as one, and not averaged with the code for a skip.
            gates = [i for text in self.rules.only_if.values() for i in self.rules.parsed[text].inputs]
            given = known.copy()
            given[:, gates] = guesses[:, gates]
            answers = self.schema.collapse(self._filled(Table(given, table.groups)))[:, asked]
            guesses[:, asked] = np.where(np.isnan(given[:, asked]), answers, guesses[:, asked])
            self.rules.enforce(guesses, known)
        return self.rules.visible(guesses, known)

    def probabilities(self, table: Table) -> dict[int, pd.DataFrame]:
        filled, found = self._filled(table), {}
        for index, (column, span) in enumerate(self.schema.placed):
            if hasattr(column, "levels") and index not in self.forests:
                found[index] = column.probabilities(filled[:, span])  # type: ignore[union-attr]
        for index, rows, votes in self._votes(table, filled):
            odds = 1.0 * (table.known[:, [index]] == np.arange(votes.shape[1]))
            odds[rows] = votes.toarray()
            found[index] = pd.DataFrame(odds, columns=self.schema.columns[index].all_levels)  # type: ignore[union-attr]
        return dict(sorted(found.items()))

    def limits(self, table: Table, coverage: float) -> list[np.ndarray]:
        """No held-out value is like a censored one, so those have their bounds as limits."""
        both = self._asked(lambda blend, values: blend.predict_interval(values, coverage), table)
        sides, gaps = [side[:, self.schema.starts] for side in both], np.isnan(table.known)
        for index, column in enumerate(self.schema.columns):
            for side, end in zip(sides, self.rules.limits(index, table.known.T), strict=True):
                if hasattr(column, "levels"):
                    side[:, index] = np.nan
                elif index in self.rules.involved:
                    own = end if index in self.rules.censored else side[:, index]
                    side[:, index] = np.where(
                        gaps[:, index],
                        np.clip(own, *self.rules.limits(index, table.known.T)),
                        side[:, index],
                    )
        if self.rules.only_if:
            skipped = np.isnan(self.guess(table))
            sides = [np.where(skipped, np.nan, side) for side in sides]
        return sides

    def draw(
        self, table: Table, count: int, seed: int | None = None, part: int = 0
    ) -> tuple[list[np.ndarray], Convergence]:
        if self.known is None:
            draws = self.blend.sample(self.expand(table), count, random_state=seed, part=part)
            return list(map(self.schema.collapse, draws)), Convergence({}, {})
        grouped = self._is_grouped(table)
        if grouped not in self._samplers:
            plan = Plan(
                self.rules, self.analysis, self.known, self.predictors, self.imputers, grouped
            )
            groups = self.known_groups if grouped else None
            self._samplers[grouped] = Sampler(
                JointDraws(plan, self.blend, self.expand), groups, self.seed, self.n_sweeps
            )
        draws, convergence = self._samplers[grouped].draw(table, count, seed, part)
        if seed is None and not part:
            self._convergence[fingerprint(table.known), grouped, count] = convergence
        return draws, convergence

    def convergence(self, table: Table, count: int) -> Convergence:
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

    @cached_property
    def _samplers(self) -> dict[bool, Sampler]:
        return {}

    @cached_property
    def _convergence(self) -> dict[tuple[str, bool, int], Convergence]:
        return {}

    def _is_grouped(self, table: Table) -> bool:
        return table.groups is not None and self.known_groups is not None

    def _asked(self, call: Callable[[BlendImputer, np.ndarray], Any], table: Table) -> np.ndarray:
        """The blend's answer, with the answers of columns that have a blend of their own."""
        values = self.expand(table)
        answer = np.asarray(call(self.blend, values))
        for index, own in self.blends.items():
            width = self.schema.columns[index].width
            answer[..., own.places[:width]] = np.asarray(call(own.blend, values[:, own.places]))[
                ..., :width
            ]
        return answer

    def _filled(self, table: Table) -> np.ndarray:
        filled = self._asked(BlendImputer.transform, table)
        if table.groups is not None:
            for span in (self.schema.spans[index] for index in self.rules.constant):
                filled[:, span] = grouping.means(filled[:, span], table.groups)[table.groups]
        return filled

    def _votes(
        self, table: Table, filled: np.ndarray
    ) -> Iterator[tuple[int, np.ndarray, csr_array]]:
        for index, own in self.forests.items():
            if len(rows := np.flatnonzero(np.isnan(table.known[:, index]))):
                yield index, rows, own.votes(self.schema, filled[rows], table.known[rows])
            else:
                yield index, rows, csr_array((0, own.forest.count))
