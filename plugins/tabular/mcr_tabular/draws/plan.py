"""What all chains share: each column's coding and predictors, the rules, and the analysis model."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from sklearn.base import BaseEstimator

from mcr_tabular.draws.coding import Coding
from mcr_tabular.draws.formula import Formula
from mcr_tabular.draws.survival import RiskSets
from mcr_tabular.rules.constraints import Rules

#: The correlations that rank a column's predictors are measured on about this many rows.
SCREENING_ROWS = 2000
#: The outcome's model takes one auxiliary variable for this many training rows.
ROWS_PER_AUXILIARY = 20


@dataclass(frozen=True)
class ChainPlan:
    """The imputation model of a table. Columns go by their place.

    Attributes
    ----------
    rules : Rules
    formula : Formula or None
        The analysis model.
    known : ndarray (rows, columns)
        The training rows.
    chosen_predictors, imputers : dict
        The predictors and the imputers that the user chose for single columns.
    grouped : bool
        Whether the rows come in groups.
    """

    rules: Rules
    formula: Formula | None
    known: np.ndarray
    chosen_predictors: dict[int, list[int]]
    imputers: dict[int, BaseEstimator]
    grouped: bool

    @cached_property
    def codings(self) -> list[Coding]:
        columns = zip(self.rules.schema.columns, self.known.T, strict=True)
        codings = [Coding.fit(column, values) for column, values in columns]
        if self.formula:
            for index in self.formula.factors:
                codings[index] = replace(codings[index], discrete=True)
        return codings

    @cached_property
    def needs_chain(self) -> set[int]:
        """The columns that joint draws cannot serve.

        The user has declared something of them, or they have rare levels, which the blend lumps.
        """
        columns = enumerate(self.rules.schema.columns)
        many_levels = {index for index, column in columns if getattr(column, "rare", None)}
        return self.formula_columns.union(
            self.rules.involved, self.chosen_predictors, self.imputers, many_levels
        )

    @property
    def formula_columns(self) -> set[int]:
        return self.formula.responses | self.formula.covariates if self.formula else set()

    def is_constant(self, index: int) -> bool:
        """Whether the column has one value for each group."""
        return self.grouped and index in self.rules.constant

    def is_covariate(self, index: int) -> bool:
        """Whether the column is drawn as a covariate of the analysis model.

        Its draws are then weighted by the outcome's likelihood, and the outcome is not among its
        predictors (Bartlett et al., 2015). That includes a column that a covariate is derived from.
        """
        if not self.formula or self.is_constant(index) or index in self.rules.censored:
            return False
        changed = {index} | (self._with_dependents(index) & self.rules.derived.keys())
        outcome = self.formula.responses
        may_use_outcome = outcome <= set(self.chosen_predictors.get(index, outcome))
        return may_use_outcome and bool(changed & self.formula.covariates) and not changed & outcome

    def predictors(self, index: int, *, max_predictors: int = 40) -> list[int]:
        """The column's predictors: those that the user chose, or else all others.

        Of more than `max_predictors`, it keeps the most correlated and those of the formula.
        """
        excluded = self._with_dependents(index)
        if self.formula and self.is_covariate(index):
            excluded |= self._with_dependents(*self.formula.responses)
        offered = self.chosen_predictors.get(index, range(len(self.codings)))
        predictors = [other for other in offered if other not in excluded]
        if len(predictors) <= max_predictors or index in self.chosen_predictors:
            return predictors
        order = np.argsort(-self._correlations(index)[predictors], kind="stable")
        strongest = np.array(predictors)[order[:max_predictors]].tolist()
        return sorted({*strongest, *(self.formula_columns - excluded)})

    @cached_property
    def auxiliaries(self) -> list[int]:
        """The outcome's predictors outside the formula.

        Without them, the draws would assume that they tell nothing of the outcome.
        """
        assert self.formula
        responses = self.formula.responses
        # A column that changes with a trial value could not be held fixed beside it.
        covariates = filter(self.is_covariate, self.formula_columns | self.rules.involved)
        excluded = self.formula_columns | self._with_dependents(*covariates)
        auxiliaries = [
            other
            for other in self.predictors(min(responses))
            if other not in excluded and not self._with_dependents(other) & responses
        ]
        return auxiliaries[: len(self.known) // ROWS_PER_AUXILIARY]

    def extra_inputs(self, index: int, shown: np.ndarray) -> list[np.ndarray]:
        """Inputs (rows, inputs) that the analysis model adds to a column's predictors.

        The outcome gets the formula's terms. A column outside a survival model gets the event
        indicator and the cumulative hazard (White and Royston, 2009).
        """
        if not self.formula or self.is_covariate(index) or index in self.chosen_predictors:
            return []
        changed = self._with_dependents(index)
        if changed & self.formula.responses:
            return [] if changed & self.formula.covariates else [self._encoded_terms(shown)]
        if self.formula.kind != "Cox":
            return []
        response = np.nan_to_num(self.formula.response(shown.T))
        equal_risks = np.ones(self._observed_response.shape[1])
        hazard = RiskSets(self._observed_response).cumulative_hazard(equal_risks, response)
        return [np.column_stack([hazard, response[1]])]

    def _with_dependents(self, *indices: int) -> set[int]:
        """The columns, and those that the rules change with them."""
        return set(indices).union(*(self.rules.dependents(index) for index in indices))

    def _encoded_terms(self, shown: np.ndarray) -> np.ndarray:
        assert self.formula
        pairs = zip(self._term_codings, self.formula.design(shown.T), strict=True)
        return np.hstack([coding.inputs(term) for coding, term in pairs])

    @cached_property
    def _term_codings(self) -> list[Coding]:
        assert self.formula
        return [Coding.of_numbers(term) for term in self.formula.design(self.known.T)]

    @cached_property
    def _observed_response(self) -> np.ndarray:
        assert self.formula
        is_observed = ~np.isnan(self.known[:, list(self.formula.responses)]).any(axis=1)
        return self.formula.response(self.known.T)[:, is_observed]

    def _correlations(self, index: int) -> np.ndarray:
        """Each column's largest absolute correlation with this one, over their encoded inputs."""
        inputs, column_of_input = self._normalised_inputs
        correlations = np.abs(inputs[:, column_of_input == index].T @ inputs).max(axis=0)
        first_inputs = np.unique(column_of_input, return_index=True)[1]
        return np.maximum.reduceat(correlations, first_inputs)

    @cached_property
    def _normalised_inputs(self) -> tuple[np.ndarray, np.ndarray]:
        """A sample's inputs, centred, of length 1 and 0 in the gaps; and each input's column."""
        # Half of the sample is the fullest rows, which alone may have a scarce column.
        order = np.argsort(np.isnan(self.known).sum(axis=1), kind="stable")
        half = SCREENING_ROWS // 2
        stride = 1 + len(order) // half
        sample = self.known[np.concatenate([order[:half], order[half::stride]])]
        parts = []
        for coding, values in zip(self.codings, sample.T, strict=True):
            inputs = coding.inputs(values)
            observed = ~np.isnan(values)[:, None]
            centred = (inputs - inputs.sum(axis=0) / max(observed.sum(), 1)) * observed
            parts.append((centred / (np.linalg.norm(centred, axis=0) + 1e-12)).astype(np.float32))
        widths = [part.shape[1] for part in parts]
        return np.hstack(parts), np.repeat(np.arange(len(parts)), widths)
