"""The terms of Theorem 1 for one fitted model, and the certificate that they make.

The symbols are those of docs/certify-proofs.md, under "Risk on clean data".
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator

from mcr_certify.concentration import deviation, uniform_gap
from mcr_certify.data.assumptions import Assumption
from mcr_certify.data.split import Split
from mcr_certify.noise.certification import NoiseCertificate
from mcr_certify.reporting.certificate import BoundConstant, BoundTerm, Certificate
from mcr_certify.risk.advice import Projection, how_to_lower, rows_to_reach, worth_of_bound
from mcr_certify.risk.losses import BoundedLoss, ZeroOneLoss
from mcr_certify.risk.models import CertifiedModel, scores


@dataclass(frozen=True, repr=False)
class RiskCertificate(Certificate):
    """A bound on a model's expected loss on new rows that have no gaps."""

    noise: NoiseCertificate
    baseline: float  #: the measured risk of the best prediction that ignores the features
    rows_needed: dict[str, int | None]  #: to beat "trivial" and "baseline"; an estimate
    model: CertifiedModel
    loss: BoundedLoss

    @property
    def estimator(self) -> BaseEstimator:
        """The fitted model. It takes the clipped, standardised, one-hot features."""
        return self.model.estimator

    def predict(self, frame: pd.DataFrame) -> np.ndarray:
        """The certified model's predictions; for the log loss, the positive class's probability.

        The bound is for rows without gaps. Any gaps here are imputed.
        """
        imputer = self.noise.imputer
        points = imputer.fill(imputer.space.select(frame))
        return self.loss.predict(scores(self.estimator, points))

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {
            "baseline": self.baseline,
            "rows needed": self.rows_needed,
            "noise": self.noise.to_dict(),
        }


@dataclass(frozen=True)
class RiskBound:
    """The bound for one model and one surrogate of the loss.

    A third of delta goes to each of epsilon, the generalisation gap, and the deviation of these
    rows' noise from epsilon.
    """

    split: Split
    noise: NoiseCertificate
    model: CertifiedModel
    loss: BoundedLoss
    scores: np.ndarray  #: the model's, on the imputed held-out rows
    y: np.ndarray
    n_candidates: int | None  #: how many bounds share a held-out gap; None for a uniform one
    delta: float

    @property
    def is_uniform(self) -> bool:
        """Whether the model was trained on the held-out rows too, and pays for its complexity."""
        return self.n_candidates is None

    @cached_property
    def empirical_risk(self) -> float:
        return float(self.loss(self.scores, self.y).mean())

    @cached_property
    def surrogate_losses(self) -> np.ndarray:
        return self.loss.surrogate(self.scores, self.y)

    @cached_property
    def generalisation_gap(self) -> tuple[float, float]:
        """The complexity and confidence terms."""
        n_rows = len(self.scores)
        if self.n_candidates is not None:
            return 0.0, deviation(self.loss.ceiling, n_rows, self.delta / 3 / self.n_candidates)
        lipschitz = self.loss.slope * self.model.norm
        spread, radius = self._row_norms
        return uniform_gap(lipschitz, spread, radius, self.loss.ceiling, n_rows, self.delta / 3)

    @cached_property
    def imputation_cap(self) -> float:
        """However wrong its fills, a row's loss can rise only to the ceiling."""
        room = self.loss.ceiling - self.surrogate_losses
        return float(np.mean(self.split.is_incomplete * room))

    def imputation_term(self, row_multiple: float = 1, error_multiple: float = 1) -> float:
        """Eqs. 5 and 6, with a multiple of the rows and a multiple of the imputer's errors."""
        margin = self.noise.bound - self.noise.measured
        margin += deviation(self.split.diameter, len(self.scores), self.delta / 3)
        noise = error_multiple * self.noise.measured + margin / math.sqrt(row_multiple)
        return min(self.loss.slope * self.model.lipschitz * noise, self.imputation_cap)

    def projected(self, row_multiple: float = 1, error_multiple: float = 1) -> float:
        """The bound itself by default. With other multiples, an estimate of what it would be."""
        gap = sum(self.generalisation_gap) / math.sqrt(row_multiple)
        imputation = self.imputation_term(row_multiple, error_multiple)
        return float(self.surrogate_losses.mean()) + gap + imputation

    def certificate(self, noise_method: str, projected: Projection) -> RiskCertificate:
        """`projected` gives the best candidate's bound, since more rows may favour another."""
        trivial = self.loss.ceiling
        baseline = self.loss.baseline(self.y)
        n_rows = len(self.split.frame)
        rows_needed = {
            "trivial": rows_to_reach(projected, trivial, n_rows),
            "baseline": rows_to_reach(projected, baseline, n_rows),
        }
        bound = self.projected()
        method_used = noise_method if self.split.has_gaps.any() else None
        advice = how_to_lower(projected, method_used, self.imputation_term())
        if self.is_uniform and bound >= baseline:
            advice += " The default, --generalisation held-out, usually gives a lower bound."
        model_on_one_line = " ".join(repr(self.model.estimator).split())
        return RiskCertificate(
            subject=self.loss.subject + self.split.groups.scope,
            confidence=1 - self.delta,
            trivial=trivial,
            terms=self._terms(),
            constants=self._constants(),
            assumptions=[*self.noise.assumptions, *self._assumptions()],
            verdict=[worth_of_bound(bound, trivial, baseline, rows_needed), advice],
            notes=[f"Model: {model_on_one_line}.", *self.split.notes],
            noise=self.noise,
            baseline=baseline,
            rows_needed=rows_needed,
            model=self.model,
            loss=self.loss,
        )

    @cached_property
    def _row_norms(self) -> tuple[float, float]:
        """The root mean square norm of the clean rows' features, and the largest possible."""
        if self.model.kind == "kernel":
            return 1.0, 1.0
        points = self.split.points[self.split.held_out]
        all_missing = np.full((1, points.shape[1]), np.nan)
        spread = math.sqrt(self.split.space.squared_norms(points).mean())
        radius = math.sqrt(self.split.space.squared_norms(all_missing).mean())
        constant = self.split.intercept_scaling
        return math.hypot(spread, constant), math.hypot(radius, constant)

    def _terms(self) -> dict[str, BoundTerm]:
        complexity, confidence = self.generalisation_gap
        meaning = "the mean loss on the held-out rows, after imputing them"
        terms = {"measured risk": BoundTerm(self.empirical_risk, meaning)}
        if isinstance(self.loss, ZeroOneLoss):
            excess = float(self.surrogate_losses.mean()) - self.empirical_risk
            meaning = (
                f"for correct predictions within {self.loss.margin:g} of the decision boundary"
            )
            terms["near misses"] = BoundTerm(excess, meaning)
        if self.is_uniform:
            terms["complexity"] = BoundTerm(complexity, "for overfitting: 2 L H B / sqrt(m)")
        terms["confidence"] = BoundTerm(confidence, "for sampling error")
        meaning = "for errors in the fills: L K (epsilon + R sqrt(log(3 / delta) / 2m))"
        if 0 < self.imputation_cap <= self.imputation_term():
            meaning = "for errors in the fills: every incomplete row counts at the highest loss"
        terms["imputation"] = BoundTerm(self.imputation_term(), meaning)
        return terms

    def _constants(self) -> dict[str, BoundConstant]:
        how_measured = self.noise.terms["measured"].meaning
        constants = {
            **self.noise.constants,
            "epsilon": BoundConstant(
                self.noise.bound,
                "estimated",
                f"bound on the mean distance from a row to its imputed copy, {how_measured}",
            ),
            "b": BoundConstant(self.loss.ceiling, "derived", "highest possible loss"),
            "L": BoundConstant(self.loss.slope, "derived", "Lipschitz constant of the loss"),
            "K": BoundConstant(
                self.model.lipschitz,
                "given" if self.model.kind == "other" else "derived",
                "Lipschitz constant of the model in the imputed columns",
            ),
        }
        if self.is_uniform:
            spread, _ = self._row_norms
            constants["H"] = BoundConstant(self.model.norm, "derived", "norm of the model")
            constants["B"] = BoundConstant(spread, "derived", "root mean square norm of a row")
        return constants

    def _assumptions(self) -> list[Assumption]:
        text = "The loss lies between 0 and b. The imputer never sees the target."
        assumptions = [Assumption("holds", text)]
        if not self.is_uniform:
            was_trained_elsewhere = isinstance(self.model.estimator, FrozenEstimator)
            text = "The model was trained on none of the held-out rows."
            assumptions.append(Assumption("assumed" if was_trained_elsewhere else "holds", text))
        if self.model.kind == "other":
            text = "The model's score is nowhere steeper than K, as checked between pairs of rows."
            assumptions.append(Assumption("tested", text))
        return assumptions
