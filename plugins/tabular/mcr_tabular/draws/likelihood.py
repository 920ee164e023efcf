"""The likelihood of a row's outcome, for trial values of one of its covariates.

Weighting a covariate's draws by it makes them compatible with the analysis model (Bartlett et al.,
2015), so that interactions, squares and hazards survive the imputation.
"""

import numpy as np

from mcr_tabular.draws.coding import OUTLIER_LIMIT
from mcr_tabular.draws.completion import Completion
from mcr_tabular.draws.outcome import OutcomeModel
from mcr_tabular.rules import groups as grouping
from mcr_tabular.rules.constraints import TrialRows


class OutcomeLikelihood:
    """The likelihood under one posterior draw of the analysis model, fitted to the first table."""

    def __init__(self, tables: list[Completion], rng: np.random.Generator) -> None:
        training = tables[0]
        self.plan = training.plan
        assert self.plan.formula
        self.formula = self.plan.formula
        self.fixed_inputs = {table: self._fixed_inputs(table) for table in tables}

        terms = self._terms(TrialRows(training.shown, np.arange(len(training.shown))))
        inputs = np.hstack([*terms, self.fixed_inputs[training]])
        response = self.formula.response(training.shown.T)
        standardised = [
            self.plan.codings[index].inputs(training.shown[:, index])
            for index in self.plan.formula_columns
        ]
        usable = np.abs(np.hstack(standardised)).max(axis=1) <= OUTLIER_LIMIT
        usable &= ~np.isnan(inputs.sum(axis=1) + response.sum(axis=0))
        self.model = OutcomeModel.draw(self.formula.kind, inputs[usable], response[:, usable], rng)

    def __call__(self, table: Completion, columns: TrialRows) -> np.ndarray:
        """The log-likelihoods (rows, trials) of some rows of the table, with their trial values."""
        terms = self._terms(columns)
        intercept, slopes, fixed_slopes = np.split(self.model.coefficients, [1, 1 + len(terms)])
        fixed_part = intercept + self.fixed_inputs[table][columns.rows] @ fixed_slopes
        varying_part = sum(slope * term for slope, term in zip(slopes, terms, strict=True))
        response = self.formula.response(table.shown[columns.rows].T)
        return self.model.log_likelihood(fixed_part[:, None] + varying_part, response)

    def _terms(self, columns: TrialRows) -> list[np.ndarray]:
        """The formula's terms, in which a skipped covariate counts as 0.

        Such a row still has an outcome, which tells of its other covariates.
        """
        skipped = self._is_skipped(columns.matrix[columns.rows]).any(axis=1, keepdims=True)
        terms = self.formula.design(columns)
        return [np.where(skipped & np.isnan(term), 0, term) for term in terms]

    def _is_skipped(self, shown: np.ndarray) -> np.ndarray:
        return np.isnan(shown[:, sorted(self.formula.covariates & self.plan.rules.involved)])

    def _fixed_inputs(self, table: Completion) -> np.ndarray:
        """The outcome's predictors that no trial value changes, as an array (rows, inputs).

        They are indicators of skipped covariates, and the auxiliary variables. With groups they
        include the terms and the outcome of the group's other rows.
        """
        auxiliaries = table.inputs(self.plan.auxiliaries).clip(-OUTLIER_LIMIT, OUTLIER_LIMIT)
        parts = [self._is_skipped(table.shown), auxiliaries]
        if self.plan.grouped:
            outcome = self.formula.response(table.shown.T)[-1]
            row_values = np.column_stack([*self.formula.design(table.shown.T), outcome])
            sums, counts = grouping.totals(row_values, table.groups)
            sums_of_others = sums[table.groups] - np.nan_to_num(row_values)
            sizes = counts[table.groups] + np.isnan(row_values)
            parts += [sums_of_others / sizes, 1 / sizes[:, -1:]]
        return np.hstack(parts)
