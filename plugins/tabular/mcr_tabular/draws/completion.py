"""A table in the course of a chain: its observed values, and the latest draw for each gap."""

import numpy as np

from mcr_tabular.compact import CompactTable
from mcr_tabular.draws.plan import ChainPlan
from mcr_tabular.rules import groups as grouping

#: Ends a table's seed, and so keeps its random stream apart from those of the chain's models.
TABLE_STREAM = 2**31


class Completion:
    """A completed table, whose gaps begin with the values of `start`.

    A column is modelled on its *units*. These are the rows, or the groups if the column is
    constant within groups.

    Attributes
    ----------
    known : ndarray (rows, columns)
        The observed values, with NaN in the gaps.
    values : ndarray (rows, columns)
        With a draw in every gap. A skipped question has one too, in case its row comes to be asked.
    shown : ndarray (rows, columns)
        As the user would see it: skipped questions are empty, and derived columns recomputed.
    """

    def __init__(
        self, plan: ChainPlan, table: CompactTable, start: np.ndarray, seed: list[int]
    ) -> None:
        self.plan = plan
        self.rng = np.random.default_rng([*seed, TABLE_STREAM])
        self.known = table.known
        self.groups = np.arange(len(table.known)) if table.groups is None else table.groups
        self.gaps = np.isnan(table.known)
        self.values = np.where(self.gaps, start, table.known)
        self._first_rows = np.unique(self.groups, return_index=True)[1]  # of each group
        self._encoded: dict[int, np.ndarray] = {}
        for index in range(self.known.shape[1]):
            if plan.is_constant(index):
                rows = self.gaps[:, index]
                self.values[rows, index] = self.values[self._first_rows[self.groups[rows]], index]
        self.enforce_rules()

    def enforce_rules(self) -> None:
        """Move the draws to the nearest values that break no rule, and bring `shown` up to date."""
        rules = self.plan.rules
        self.shown = self.values
        if rules:
            rules.enforce(self.values, self.known)
            self.shown = rules.visible(self.values, self.known)
            self._forget_encodings(*rules.involved)

    def unit_rows(self, index: int) -> np.ndarray:
        """The row of each of the column's units. A group's first row stands for it."""
        return self._first_rows if self.plan.is_constant(index) else np.arange(len(self.known))

    def missing_units(self, index: int) -> np.ndarray:
        """The units that have a gap in the column."""
        return np.flatnonzero(self.gaps[self.unit_rows(index), index])

    def training_units(self, index: int, with_draws: bool) -> np.ndarray:
        """The units that the column's model learns from.

        They were asked the question, if any was, and have an observed answer. `with_draws`
        adds those whose answer was drawn.
        """
        observed = ~self.gaps[:, index]
        usable = observed | with_draws
        asked = self.plan.rules.asked(index, self.shown)
        if asked.any():
            usable &= asked
        if not usable.any():
            usable = observed
        return np.flatnonzero(usable[self.unit_rows(index)])

    def inputs(self, predictors: list[int], index: int | None = None) -> np.ndarray:
        """The encoded predictors, as an array (units, inputs) for the model of column `index`.

        With groups, the inputs include their group's means.
        """
        for predictor in predictors:
            if predictor not in self._encoded:
                coding = self.plan.codings[predictor]
                self._encoded[predictor] = coding.inputs(self.shown[:, predictor])
        parts = [self._encoded[predictor] for predictor in predictors]
        if index is not None:
            parts += self.plan.extra_inputs(index, self.shown)
        if not parts:
            parts = [np.zeros((len(self.known), 1))]
        # Stacked by rows, each column is one contiguous copy in place of a strided one.
        inputs = np.concatenate([part.T for part in parts]).T
        if not self.plan.grouped:
            return inputs
        means = grouping.means(inputs, self.groups)
        if index is not None and self.plan.is_constant(index):
            return means
        return np.hstack([inputs, means[self.groups]])

    def put(self, index: int, units: np.ndarray, drawn: np.ndarray) -> None:
        """Store new draws for the column's missing units."""
        rules = self.plan.rules
        rows = self.gaps[:, index]
        if self.plan.is_constant(index):
            by_group = np.zeros(len(self._first_rows))
            by_group[units] = drawn
            drawn = by_group[self.groups[rows]]
        self.values[rows, index] = drawn
        dependents = rules.dependents(index)
        if dependents or index in rules.only_if:
            self.shown = rules.visible(self.values, self.known)
        else:
            self.shown[rows, index] = drawn
        self._forget_encodings(index, *dependents)

    def _forget_encodings(self, *indices: int) -> None:
        for index in indices:
            self._encoded.pop(index, None)
