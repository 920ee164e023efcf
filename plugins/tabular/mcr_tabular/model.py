"""A fitted table: the blend, the rules, and the rows that chained draws learn from."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from mcr_core import BlendImputer, Imputer, stored
from mcr_tabular.compact import CompactTable
from mcr_tabular.detection.view import is_censored
from mcr_tabular.draws.convergence import Convergence
from mcr_tabular.draws.drawer import Drawer
from mcr_tabular.draws.formula import Formula
from mcr_tabular.draws.plan import ChainPlan
from mcr_tabular.draws.sources import UnlinkedBlocks, unlinked_columns
from mcr_tabular.expansion import in_parts
from mcr_tabular.learners.specialists import CensoredColumn, ColumnBlend, ManyLevels
from mcr_tabular.order import RowOrder
from mcr_tabular.rules import groups as grouping
from mcr_tabular.rules.constraints import Rules
from mcr_tabular.rules.membership import Groups
from mcr_tabular.schema import CategoryColumn, Schema
from mcr_tabular.study.survey import Survey
from mcr_tabular.unseen import UnseenLevels, by_levels

#: The best guess beyond a declared limit is the mean of this many draws.
CENSORED_DRAWS = 10


@stored("table-model")
@dataclass(frozen=True)
class TableModel:
    """It fills, bounds and draws a table in compact form, and keeps the declared rules.

    The blend sees the table expanded: with a column for each level of a category, then the context,
    each group effect, and the inputs from the rows' order. The keys of the dicts below are indices
    of the compact table's columns.

    Attributes
    ----------
    rules : Rules
    blend : BlendImputer
    groups : Groups
    blends : dict
        A blend for each column whose predictors or imputer the user chose.
    forests : dict
        A classifier for each category that has too many levels for the blend.
    known, known_groups, known_context, known_weights : array or None
        The `CompactTable` that chained draws learn from. None if the model holds no rows.
    formula, family, predictors, imputers, n_sweeps
        What the user chose for the draws.
    seed : int
    censored : dict
        In a model that holds no rows, a Tobit regression for each column with a declared limit.
    unlearned : dict
        In a model that holds no rows, the share of a category's values whose levels are left out.
    order : RowOrder
    unseen : list of UnseenLevels
    survey : Survey
    unlinked : list of UnlinkedBlocks
    """

    rules: Rules
    blend: BlendImputer
    groups: Groups = field(default_factory=Groups)
    blends: dict[int, ColumnBlend] = field(default_factory=dict)
    forests: dict[int, ManyLevels] = field(default_factory=dict)
    known: np.ndarray | None = None
    known_groups: np.ndarray | None = None
    formula: str | None = None
    predictors: dict[int, list[int]] = field(default_factory=dict)
    imputers: dict[int, Imputer] = field(default_factory=dict)
    n_sweeps: int | None = None
    seed: int = 0
    censored: dict[int, CensoredColumn] = field(default_factory=dict)
    unlearned: dict[int, float] = field(default_factory=dict)
    order: RowOrder = field(default_factory=RowOrder)
    unseen: list[UnseenLevels] = field(default_factory=list)
    known_context: np.ndarray | None = None
    known_weights: np.ndarray | None = None
    family: str | None = None
    survey: Survey = field(default_factory=Survey)
    unlinked: list[UnlinkedBlocks] = field(default_factory=list)

    @property
    def schema(self) -> Schema:
        return self.rules.schema

    @property
    def uses_groups(self) -> bool:
        """Whether a row's best guess depends on the other rows of its group."""
        return bool(self.rules.constant or self.groups.intercepts)

    @property
    def serial(self) -> list[int]:
        """The columns whose fills use the order of the rows."""
        return np.flatnonzero(np.isin(self.schema.starts, list(self.order.columns))).tolist()

    @property
    def is_censored(self) -> np.ndarray:
        """For each column, whether the blend found its gaps to lie below a detection limit."""
        return is_censored(self.blend)[self.schema.starts]

    @property
    def has_detection_limit(self) -> bool:
        """Whether some gaps are filled as values that went undetected."""
        return bool(self.is_censored.any())

    @property
    def specialists(self) -> dict[int, ColumnBlend | ManyLevels]:
        """The models of single columns whose error was measured apart from the blend's."""
        return {**self.blends, **self.forests}

    @cached_property
    def analysis(self) -> Formula | None:
        """The analysis model that the draws respect. None if there is none, or no rows to draw."""
        if self.formula is None or self.known is None:
            return None
        return Formula(self.formula, self.schema, self.known, self.family)

    def with_rows(self, table: CompactTable) -> "TableModel":
        """A copy that holds these rows, to draw from."""
        return replace(
            self,
            known=table.known,
            known_groups=table.groups,
            known_context=table.context,
            known_weights=table.weights,
        )

    def held_data(self) -> str:
        """What a model that holds rows has of the data, in words."""
        assert self.known is not None
        return f"{len(self.known):,} rows of the data"

    def table(self, frame: pd.DataFrame, values: np.ndarray | None = None) -> CompactTable:
        """The frame in compact form, with the gaps that follow from the rules already filled.

        `values` is its `Schema.compact`, if that is at hand.
        """
        values = self.schema.compact(frame) if values is None else values
        groups = self.groups.of(frame, values)
        context = self.schema.compact_context(frame)
        weights = self.survey.weights_of(frame, values)
        return CompactTable(self.rules.deduce(values, groups), groups, context, weights)

    def expand(self, table: CompactTable, *, to_fit: bool = False) -> np.ndarray:
        """The matrix that the blend sees."""
        values = self.schema.expand_with_context(table.joined().known)
        neighbours = self.order.inputs(values[:, : self.schema.spans[-1].stop], to_fit=to_fit)
        return np.hstack([values, self.groups.effects(table.known, table.groups), neighbours])

    def untested(self, table: CompactTable, *, only_unknown: bool = False) -> np.ndarray:
        """A mask (rows, columns) of the gaps in a level that never had a value of their column.

        The measured error is at best a lower limit there. With `only_unknown`, it marks the gaps
        for which it is not even that.
        """
        known = table.known
        mask = np.zeros(known.shape, bool)
        for entry in self.unseen:
            if not (only_unknown and entry.is_comparable):
                mask[:, entry.column] |= entry.rows(known) & self.rules.asked(entry.column, known)
        return mask & np.isnan(known)

    def guess(self, table: CompactTable) -> np.ndarray:
        """The table with a best guess in each gap, as (rows, columns)."""
        known = table.known
        rules = self.rules
        guesses = self._unconstrained_guess(table)
        if np.isnan(known[:, rules.censored]).any() and not self.censored:
            draws, _ = self.draw(table, CENSORED_DRAWS)
            censored_draws = [draw[:, rules.censored] for draw in draws]
            guesses[:, rules.censored] = np.mean(censored_draws, axis=0)
        guesses = np.where(np.isnan(known), guesses, known)
        rules.enforce(guesses, known)
        if rules.only_if:
            self._guess_answers(guesses, table)
            rules.enforce(guesses, known)
        return rules.visible(guesses, known)

    def probabilities(self, table: CompactTable) -> dict[int, pd.DataFrame]:
        """For each category, a frame (rows, levels) of the probability of each level."""
        filled = in_parts(self._filled, table, self.schema)
        by_column = {}
        for index, (column, span) in enumerate(self.schema.placed):
            if not isinstance(column, CategoryColumn):
                continue
            if index in self.forests:
                is_level = table.known[:, [index]] == np.arange(len(column.all_levels))
                probabilities = is_level.astype(float)
                rows, votes = self._votes(index, table, filled)
                probabilities[rows] = votes.toarray()
                by_column[index] = pd.DataFrame(probabilities, columns=column.all_levels)
            else:
                by_column[index] = column.probabilities(filled[:, span])
        return by_column

    def limits(self, table: CompactTable, coverage: float) -> np.ndarray:
        """Each cell's lower and upper limit, as (2, rows, columns). A category's are NaN.

        A gap beyond a declared limit has only its bounds, as no known value is like it.
        """
        predict_interval = partial(BlendImputer.predict_interval, coverage=coverage)
        limits = self._of_columns(predict_interval, table)
        limits[0][:, self.rules.censored] = -np.inf
        limits[1][:, self.rules.censored] = np.inf
        for index in self.rules.involved:
            limits[:, :, index] = limits[:, :, index].clip(*self.rules.limits(index, table.known.T))
        is_category = [isinstance(column, CategoryColumn) for column in self.schema.columns]
        limits[:, :, is_category] = np.nan
        if self.rules.only_if:  # A skipped question stays a gap.
            limits[:, np.isnan(self.guess(table))] = np.nan
        return limits

    def errors(self, table: CompactTable) -> np.ndarray:
        """The error to expect in each cell: a number's RMSE, or the chance of a wrong level.

        It is 0 for a known value, and NaN for a gap that stays empty or that nothing could test.
        """
        errors = self._of_columns(BlendImputer.predict_error, table)
        if self.forests:
            filled = in_parts(self._filled, table, self.schema)
            for index in self.forests:
                rows, votes = self._votes(index, table, filled)
                errors[rows, index] = (1 - votes.toarray().max(axis=1, initial=0)).clip(0)
        for index, lost in self.unlearned.items():
            errors[:, index] = lost + (1 - lost) * errors[:, index]
        errors[:, self.rules.censored] = np.nan
        errors[self.untested(table, only_unknown=True)] = np.nan
        if self.rules.only_if:
            errors[np.isnan(self.guess(table))] = np.nan
        return np.where(np.isnan(table.known), errors, 0)

    def unreached(self, table: CompactTable) -> np.ndarray:
        """A mask of the gaps whose `errors` are lower limits, as no test was like them."""
        return self._of_columns(BlendImputer.unreached, table).astype(bool) | self.untested(table)

    def draw(
        self, table: CompactTable, count: int, seed: int | None = None, part: int = 0
    ) -> tuple[list[np.ndarray], Convergence]:
        """`count` completed copies of the table by chained equations, and how the chains went."""
        self.blend.check_rows()
        return self._drawer.draw(table, count, seed, part)

    def completed_training(self, count: int, seed: int | None) -> list[CompactTable]:
        """The rows that the model holds, as each of those draws completes them."""
        return self._drawer.completed_training(count, seed)

    def convergence(self, table: CompactTable, count: int) -> Convergence:
        """How the chains of `draw` go."""
        self.blend.check_rows()
        return self._drawer.convergence(table, count)

    @cached_property
    def _drawer(self) -> Drawer:
        assert self.known is not None
        parts = self.known, self.known_groups, self.known_context, self.known_weights
        training = CompactTable(*parts).joined()
        rules = replace(self.rules, schema=self.schema.with_context)
        if training.groups is not None and self.schema.context:  # such as the date of birth
            found = grouping.constant_columns(training.known, training.groups)
            in_context = [index for index in found if index >= len(self.schema.columns)]
            rules = replace(rules, constant=rules.constant + in_context)
        plan = ChainPlan.of(rules, training.known, self.analysis, self.predictors, self.imputers)
        return Drawer(
            replace(plan, unlinked=unlinked_columns(self.unlinked)),
            self.groups,
            training,
            self.blend,
            self._expand_joined,
            frozenset(self.serial),
            self.seed,
            self.n_sweeps,
        )

    def _expand_joined(self, table: CompactTable) -> np.ndarray:
        known, context = np.hsplit(table.known, [len(self.schema.columns)])
        values = self.expand(table._replace(known=known, context=context))
        # As in `_ask_blends`. A chain mends the rows' other gaps.
        for entry in chain.from_iterable(by_levels(self.unseen)):
            rows = entry.rows(known) & np.isnan(known[:, entry.column])
            values[rows, self.schema.spans[entry.factor]] = entry.typical
        return values

    def _guess_answers(self, guesses: np.ndarray, table: CompactTable) -> None:
        """Guess each conditional question again, in place, given the guesses of its condition.

        Otherwise an answer would be averaged with the code for a skip.
        """
        rules = self.rules
        questions = list(rules.only_if)
        conditions = [rules.parsed[text] for text in rules.only_if.values()]
        inputs = list(set().union(*(condition.inputs for condition in conditions)))
        given = table.known.copy()
        given[:, inputs] = guesses[:, inputs]
        answers = self._unconstrained_guess(table._replace(known=given))[:, questions]
        is_open = np.isnan(given[:, questions])
        guesses[:, questions] = np.where(is_open, answers, guesses[:, questions])

    def _unconstrained_guess(self, table: CompactTable) -> np.ndarray:
        return in_parts(self._guess_part, table, self.schema)

    def _guess_part(self, table: CompactTable) -> np.ndarray:
        filled = self._filled(table)
        guesses = self.schema.collapse(filled)
        for index in self.forests:
            rows, votes = self._votes(index, table, filled)
            if len(rows):
                guesses[rows, index] = votes.argmax(axis=1)
        for index, column in self.censored.items():
            rows = np.isnan(table.known[:, index])
            guesses[rows, index] = column.guess(self.rules, index, filled[rows], table.known[rows])
        if table.groups is not None:
            constant = self.rules.constant
            guesses[:, constant] = grouping.first(guesses[:, constant], table.groups)
        return guesses

    def _of_columns(
        self, method: Callable[[BlendImputer, np.ndarray], ArrayLike], table: CompactTable
    ) -> np.ndarray:
        """As `_ask_blends`, but in compact form: a category has the entry of its first level."""

        def of_part(part: CompactTable) -> np.ndarray:
            return self._ask_blends(method, part)[..., self.schema.starts]

        return in_parts(of_part, table, self.schema)

    def _ask_blends(
        self, method: Callable[[BlendImputer, np.ndarray], ArrayLike], table: CompactTable
    ) -> np.ndarray:
        """A method's result for the expanded table, with each column from the blend that has it.

        A level in which a column was never seen can have no effect on it, though a model may have
        made one up. So those gaps are asked for as if their rows had a typical other level.
        """
        values = self.expand(table)
        result = self._by_blend(method, values)
        spans = self.schema.spans
        for entries in by_levels(self.unseen):
            rows = np.flatnonzero(entries[0].rows(table.known))
            if len(rows):
                disguised = values[rows]
                disguised[:, spans[entries[0].factor]] = entries[0].typical
                columns = np.r_[*(spans[entry.column] for entry in entries)]
                result[..., rows[:, None], columns] = self._by_blend(method, disguised)[
                    ..., columns
                ]
        return result

    def _by_blend(
        self, method: Callable[[BlendImputer, np.ndarray], ArrayLike], values: np.ndarray
    ) -> np.ndarray:
        result = np.asarray(method(self.blend, values))
        for index, specialist in self.blends.items():
            width = self.schema.columns[index].width
            part = np.asarray(method(specialist.blend, values[:, specialist.places]))
            result[..., specialist.places[:width]] = part[..., :width]
        return result

    def _filled(self, table: CompactTable) -> np.ndarray:
        """The expanded table, filled. A column that is constant within groups stays so."""
        filled = self._ask_blends(BlendImputer.transform, table)
        if table.groups is not None:
            for index in self.rules.constant:
                span = self.schema.spans[index]
                filled[:, span] = grouping.means(filled[:, span], table.groups)[table.groups]
        return filled

    def _votes(
        self, index: int, table: CompactTable, filled: np.ndarray
    ) -> tuple[np.ndarray, csr_array]:
        """The rows that lack a category of many levels, and the probabilities of its levels."""
        rows = np.flatnonzero(np.isnan(table.known[:, index]))
        return rows, self.forests[index].votes(self.schema, filled[rows], table.known[rows])
