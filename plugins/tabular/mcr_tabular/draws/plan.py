"""What all chains share: each column's coding and predictors, the rules, and the analysis model."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from mcr_tabular.draws.design import Coding
from mcr_tabular.draws.formula import Formula
from mcr_tabular.draws.survival import RiskSets
from mcr_tabular.rules.constraints import Rules

MAX_PREDICTORS, SCREENING_ROWS = 40, 2000


@dataclass(frozen=True)
class Plan:
    rules: Rules
    formula: Formula | None
    known: np.ndarray  #: the training rows, in compact form
    chosen_predictors: dict[int, list[int]]
    imputers: dict[int, Any]
    grouped: bool

    @cached_property
    def codings(self) -> list[Coding]:
        codings = list(map(Coding.fit, self.rules.schema.columns, self.known.T))
        for index in self.formula.factors if self.formula else ():
            codings[index] = replace(codings[index], discrete=True)
        return codings

    @cached_property
    def declared(self) -> set[int]:
        """The columns that the blend's joint draws cannot do justice to."""
        columns = self.rules.schema.columns
        many_levels = {i for i, column in enumerate(columns) if getattr(column, "rare", None)}
        return self.modelled.union(
            self.rules.involved, self.chosen_predictors, self.imputers, many_levels
        )

    @property
    def modelled(self) -> set[int]:
        return self.formula.responses | self.formula.covariates if self.formula else set()

    def is_constant(self, index: int) -> bool:
        return self.grouped and index in self.rules.constant

    def is_covariate(self, index: int) -> bool:
        """Whether its draws are weighted by the outcome's likelihood, in place of using the outcome
        as a predictor (Bartlett et al., 2015).
        """
        if not self.formula or self.is_constant(index) or index in self.rules.censored:
            return False
        moving = {index} | self._followers(index) & self.rules.derived.keys()
        outcome = self.formula.responses
        allowed = outcome <= set(self.chosen_predictors.get(index, outcome))
        return allowed and bool(moving & self.formula.covariates) and not moving & outcome

    def predictors(self, index: int) -> list[int]:
        """Those chosen, or else all; in a wide table, the formula's and the most correlated."""
        barred = self._followers(index)
        if self.formula and self.is_covariate(index):
            barred |= set().union(*map(self._followers, self.formula.responses))
        others = self.chosen_predictors.get(index, range(len(self.codings)))
        others = [other for other in others if other not in barred]
        if len(others) > MAX_PREDICTORS and index not in self.chosen_predictors:
            ranked = np.array(others)[np.argsort(-self._relevance(index)[others], kind="stable")]
            others = sorted({*ranked[:MAX_PREDICTORS].tolist(), *(self.modelled - barred)})
        return others

    @cached_property
    def auxiliaries(self) -> list[int]:
        """The outcome's predictors outside the formula. Without them the draws would assume that
        they tell nothing of the outcome.
        """
        assert self.formula
        # A column that moves with a trial value could not be held fixed beside it.
        moving = [
            index for index in self.modelled | self.rules.involved if self.is_covariate(index)
        ]
        barred = self.modelled.union(*map(self._followers, moving))
        near = [
            other for other in self.predictors(min(self.formula.responses)) if other not in barred
        ]
        return [o for o in near if not self._followers(o) & self.formula.responses][
            : len(self.known) // 20
        ]

    def extra_inputs(self, index: int, shown: np.ndarray) -> list[np.ndarray]:
        """For the outcome, the formula's terms. For a column outside a survival model, the
        cumulative hazard (White and Royston, 2009).
        """
        if not self.formula or self.is_covariate(index) or index in self.chosen_predictors:
            return []
        if self._followers(index) & self.formula.responses:
            return [] if self._followers(index) & self.formula.covariates else [self._terms(shown)]
        if self.formula.kind != "Cox":
            return []
        response = np.nan_to_num(self.formula.response(shown.T))
        equal_risks = np.ones(self._survival.shape[1])
        hazard = RiskSets(self._survival).cumulative_hazard(equal_risks, response)
        return [np.column_stack([hazard, response[1]])]

    def _followers(self, index: int) -> set[int]:
        """The column, and those that change with it."""
        return {index, *self.rules.dependents(index)}

    def _terms(self, shown: np.ndarray) -> np.ndarray:
        assert self.formula
        pairs = zip(self._term_codings, self.formula.design(shown.T), strict=True)
        return np.hstack([coding.inputs(term) for coding, term in pairs])

    @cached_property
    def _term_codings(self) -> list[Coding]:
        assert self.formula
        return [Coding.of_numbers(term) for term in self.formula.design(self.known.T)]

    @cached_property
    def _survival(self) -> np.ndarray:
        assert self.formula
        response = self.formula.response(self.known.T)
        return response[:, ~np.isnan(self.known[:, list(self.formula.responses)]).any(axis=1)]

    def _relevance(self, index: int) -> np.ndarray:
        """Each column's largest correlation with this one, where both are known."""
        inputs, owners = self._standardised
        overlap = np.abs(inputs[:, owners == index].T @ inputs).max(axis=0)
        return np.maximum.reduceat(overlap, np.unique(owners, return_index=True)[1])

    @cached_property
    def _standardised(self) -> tuple[np.ndarray, np.ndarray]:
        # Half are the fullest rows, which alone may know a scarce column.
        order, half = (
            np.argsort(np.isnan(self.known).sum(axis=1), kind="stable"),
            SCREENING_ROWS // 2,
        )
        rows = self.known[np.r_[order[:half], order[half :: 1 + len(order) // half]]]
        parts = []
        for coding, values in zip(self.codings, rows.T, strict=True):
            inputs, known = coding.inputs(values), ~np.isnan(values)[:, None]
            inputs = (inputs - inputs.sum(axis=0) / max(known.sum(), 1)) * known
            parts.append((inputs / (np.linalg.norm(inputs, axis=0) + 1e-12)).astype(np.float32))
        return np.hstack(parts), np.repeat(np.arange(len(parts)), [p.shape[1] for p in parts])
