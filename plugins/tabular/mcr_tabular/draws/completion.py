"""A table in the course of a chain: its known values, and the latest draw for each gap."""

import numpy as np

from mcr_tabular.compact import Table
from mcr_tabular.draws.plan import Plan
from mcr_tabular.rules import groups as grouping


class Completion:
    def __init__(self, plan: Plan, table: Table, start: np.ndarray, seed: list[int]) -> None:
        known, groups = table
        # The last number keeps this stream apart from those of the chain's models.
        self.plan, self.known, self.rng = plan, known, np.random.default_rng([*seed, 2**31])
        self.groups = np.arange(len(known)) if groups is None else groups
        self.gaps, self.values = np.isnan(known), np.where(np.isnan(known), start, known)
        #: A group's first row stands for it in a column that is constant within groups.
        self.leaders = np.unique(self.groups, return_index=True)[1]
        self._inputs: dict[int, np.ndarray] = {}
        for index in filter(plan.is_constant, range(known.shape[1])):
            rows = self.gaps[:, index]
            self.values[rows, index] = self.values[self.leaders[self.groups[rows]], index]
        self.enforce()

    def enforce(self) -> None:
        """`values` keeps a draw for a skipped cell too, in case its row comes to be asked."""
        self.shown = self.values
        if rules := self.plan.rules:
            rules.enforce(self.values, self.known)
            self.shown = rules.visible(self.values, self.known)
            self._forget(*rules.involved)

    def units(self, index: int) -> np.ndarray:
        """The rows that the column is modelled on."""
        return self.leaders if self.plan.is_constant(index) else np.arange(len(self.known))

    def recipients(self, index: int) -> np.ndarray:
        """Places among the units."""
        return np.flatnonzero(self.gaps[self.units(index), index])

    def teachers(self, index: int, with_draws: bool) -> np.ndarray:
        """Places among the units."""
        asked = self.plan.rules.asked(index, self.shown)
        usable = (asked if asked.any() else True) & (with_draws | ~self.gaps[:, index])
        usable = usable if usable.any() else ~self.gaps[:, index]
        return np.flatnonzero(usable[self.units(index)])

    def inputs(self, predictors: list[int], index: int | None = None) -> np.ndarray:
        """For each unit. With groups they include the group's means."""
        for other in predictors:
            if other not in self._inputs:
                self._inputs[other] = self.plan.codings[other].inputs(self.shown[:, other])
        parts = [self._inputs[other] for other in predictors]
        parts += [] if index is None else self.plan.extra_inputs(index, self.shown)
        # Stacked by rows, each column is one copy in place of a strided one.
        inputs = np.concatenate([part.T for part in parts] or [np.zeros((1, len(self.known)))]).T
        if not self.plan.grouped:
            return inputs
        means = grouping.means(inputs, self.groups)
        if index is not None and self.plan.is_constant(index):
            return means
        return np.hstack([inputs, means[self.groups]])

    def put(self, index: int, units: np.ndarray, drawn: np.ndarray) -> None:
        rules, rows = self.plan.rules, self.gaps[:, index]
        followers = rules.dependents(index)
        if self.plan.is_constant(index):
            by_group = np.zeros(len(self.leaders))
            by_group[units] = drawn
            drawn = by_group[self.groups[rows]]
        self.values[rows, index] = drawn
        if followers or index in rules.only_if:
            self.shown = rules.visible(self.values, self.known)
        else:
            self.shown[rows, index] = drawn
        self._forget(index, *followers)

    def _forget(self, *indices: int) -> None:
        for index in indices:
            self._inputs.pop(index, None)
