"""The likelihood of a row's outcome, for trial values of one of its covariates."""

import numpy as np

from mcr_tabular.draws.completion import Completion
from mcr_tabular.draws.design import OUTLIER
from mcr_tabular.draws.outcome import OutcomeModel
from mcr_tabular.rules import groups as grouping
from mcr_tabular.rules.constraints import Rows


class Likelihood:
    """Under one posterior draw of the analysis model, which is fitted to the first table."""

    def __init__(self, tables: list[Completion], rng: np.random.Generator) -> None:
        training = tables[0]
        assert training.plan.formula
        self.formula, self.plan = training.plan.formula, training.plan
        self.others = {table: self._other_inputs(table) for table in tables}
        terms = self._terms(Rows(training.shown, np.arange(len(training.shown))))
        inputs, response = (
            np.hstack([*terms, self.others[training]]),
            self.formula.response(training.shown.T),
        )
        scaled = (self.plan.codings[i].inputs(training.shown[:, i]) for i in self.plan.modelled)
        usable = np.abs(np.hstack(list(scaled))).max(axis=1) <= OUTLIER
        usable &= ~np.isnan(inputs.sum(axis=1) + response.sum(axis=0))
        self.model = OutcomeModel.draw(self.formula.kind, inputs[usable], response[:, usable], rng)

    def __call__(self, table: Completion, columns: Rows) -> np.ndarray:
        """(rows, trials), as logarithms."""
        terms = self._terms(columns)
        intercept, slopes, rest = np.split(self.model.coefficients, [1, 1 + len(terms)])
        predictions = (intercept + self.others[table][columns.rows] @ rest)[:, None]
        predictions = predictions + sum(b * term for b, term in zip(slopes, terms, strict=True))
        return self.model.log_likelihood(
            predictions, self.formula.response(table.shown[columns.rows].T)
        )

    def _terms(self, columns: Rows) -> list[np.ndarray]:
        """A row with a skipped covariate still has an outcome, which tells of its other ones."""
        skipped = self._skipped(columns.matrix[columns.rows]).any(axis=1, keepdims=True)
        return [
            np.where(skipped & np.isnan(term), 0, term) for term in self.formula.design(columns)
        ]

    def _skipped(self, shown: np.ndarray) -> np.ndarray:
        return np.isnan(shown[:, sorted(self.formula.covariates & self.plan.rules.involved)])

    def _other_inputs(self, table: Completion) -> np.ndarray:
        """In groups, the outcome also goes with that of the group's other rows."""
        parts = [
            self._skipped(table.shown),
            table.inputs(self.plan.auxiliaries).clip(-OUTLIER, OUTLIER),
        ]
        if self.plan.grouped:
            outcome = self.formula.response(table.shown.T)[-1]
            own = np.column_stack([*self.formula.design(table.shown.T), outcome])
            sums, counts = (each[table.groups] for each in grouping.totals(own, table.groups))
            counts = counts + np.isnan(own)
            parts += [(sums - np.nan_to_num(own)) / counts, 1 / counts[:, -1:]]
        return np.hstack(parts)
