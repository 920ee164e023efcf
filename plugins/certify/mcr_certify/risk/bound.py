"""The terms of Theorem 1 for one fitted model, and the certificate that they make."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn.frozen import FrozenEstimator

from mcr_certify.concentration import deviation, uniform_gap
from mcr_certify.data.assumptions import Assumption
from mcr_certify.data.split import Split
from mcr_certify.noise.certification import NoiseCertificate
from mcr_certify.reporting.certificate import Certificate, Constant, Term
from mcr_certify.risk.advice import Projection, advise, rows_to_reach
from mcr_certify.risk.losses import Loss, ZeroOneLoss
from mcr_certify.risk.models import FittedModel, scores


@dataclass(frozen=True, repr=False)
class RiskCertificate(Certificate):
    noise: NoiseCertificate
    baseline: float  #: the measured risk of the best prediction that ignores the features
    rows_needed: dict[str, int | None]  #: to beat "trivial" and "baseline"; an estimate
    model: FittedModel
    loss: Loss

    @property
    def estimator(self) -> Any:
        """The fitted model. It takes the clipped, standardised, one-hot features."""
        return self.model.estimator

    def predict(self, frame: pd.DataFrame) -> np.ndarray:
        """The certified model's predictions; for the log loss, the positive class's probability.

        The bound is for rows without gaps. Any gaps here are imputed.
        """
        imputer = self.noise.imputer
        return self.loss.predict(scores(self.estimator, imputer.fill(imputer.space.select(frame))))

    def to_dict(self) -> dict[str, Any]:
        more = {"baseline": self.baseline, "rows needed": self.rows_needed}
        return super().to_dict() | more | {"noise": self.noise.to_dict()}


@dataclass(frozen=True)
class RiskBound:
    """The bound for one model and one surrogate of the loss. Each third of delta has its own line:
    epsilon, the generalisation gap, and the noise of these rows deviating from epsilon.
    """

    split: Split
    noise: NoiseCertificate
    model: FittedModel
    loss: Loss
    scores: np.ndarray  #: on the imputed held-out rows
    y: np.ndarray
    n_candidates: int | None  #: how many bounds share a held-out gap; None for a uniform one
    delta: float

    @cached_property
    def empirical_risk(self) -> float:
        return float(self.loss(self.scores, self.y).mean())

    @cached_property
    def losses(self) -> np.ndarray:
        return self.loss.surrogate(self.scores, self.y)

    @cached_property
    def generalisation_gap(self) -> tuple[float, float]:
        """The complexity and confidence terms."""
        rows, ceiling, share = len(self.scores), self.loss.ceiling, self.delta / 3
        if self.n_candidates:
            return 0.0, deviation(ceiling, rows, share / self.n_candidates)
        lipschitz = self.loss.slope * self.model.norm
        return uniform_gap(lipschitz, *self._norms, ceiling, rows, share)

    @cached_property
    def cap(self) -> float:
        """However wrong its fills, a row's loss can rise only to the ceiling."""
        return float(np.mean(self.split.incomplete * (self.loss.ceiling - self.losses)))

    def noise_term(self, rows: float = 1, errors: float = 1) -> float:
        """Eqs. 5 and 6, with so many times the rows and so many times the imputer's errors."""
        measured = self.noise.measured
        chance = self.noise.bound - measured
        chance += deviation(self.split.diameter, len(self.scores), self.delta / 3)
        slope = self.loss.slope * self.model.lipschitz
        return min(slope * (errors * measured + chance / math.sqrt(rows)), self.cap)

    def projected(self, rows: float, errors: float) -> float:
        """The bound itself at (1, 1), and elsewhere an estimate of what it would become."""
        gap = sum(self.generalisation_gap) / math.sqrt(rows)
        return float(self.losses.mean()) + gap + self.noise_term(rows, errors)

    def certificate(self, method: str, projected: Projection) -> RiskCertificate:
        thresholds = {"trivial": self.loss.ceiling, "baseline": self.loss.baseline(self.y)}
        rows = len(self.split.frame)
        needed = {name: rows_to_reach(projected, level, rows) for name, level in thresholds.items()}
        noise, uniform = method if self.split.gapped.any() else None, not self.n_candidates
        return RiskCertificate(
            subject=self.loss.subject,
            confidence=1 - self.delta,
            trivial=thresholds["trivial"],
            terms=self._terms(),
            constants=self._constants(),
            assumptions=[*self.noise.assumptions, *self._assumptions()],
            verdict=advise(projected, thresholds, needed, noise, self.noise_term(), uniform),
            notes=[f"Model: {' '.join(repr(self.model.estimator).split())}.", *self.split.notes],
            noise=self.noise,
            baseline=thresholds["baseline"],
            rows_needed=needed,
            model=self.model,
            loss=self.loss,
        )

    @cached_property
    def _norms(self) -> tuple[float, float]:
        """The root mean square norm of the clean rows' features, and the largest possible."""
        if self.model.kind == "kernel":
            return 1.0, 1.0
        space, points = self.split.space, self.split.points[self.split.held_out]
        unknown = np.full((1, points.shape[1]), np.nan)
        spread, radius = (math.sqrt(space.squared_norms(x).mean()) for x in (points, unknown))
        constant = self.split.intercept_scaling
        return math.hypot(spread, constant), math.hypot(radius, constant)

    def _terms(self) -> dict[str, Term]:
        complexity, confidence = self.generalisation_gap
        capped = 0 < self.cap <= self.noise_term()
        terms = {"measured risk": Term(self.empirical_risk, "on the imputed held-out rows")}
        if isinstance(self.loss, ZeroOneLoss):
            meaning = f"right answers whose score is within {self.loss.margin:g} of being wrong"
            terms["near misses"] = Term(float(self.losses.mean()) - self.empirical_risk, meaning)
        if not self.n_candidates:
            terms["complexity"] = Term(complexity, "2 L H B / sqrt(m), for overfitting")
        terms["confidence"] = Term(confidence, "for the luck of the sample")
        terms["imputation"] = Term(
            self.noise_term(),
            "each row with a gap at the worst loss, the lower of two bounds here"
            if capped
            else "L K (epsilon + R sqrt(log(3 / delta) / 2m))",
        )
        return terms

    def _constants(self) -> dict[str, Constant]:
        source = self.noise.terms["measured"].meaning
        given = "given" if self.model.kind == "other" else "derived"
        constants = {
            **self.noise.constants,
            "epsilon": Constant(self.noise.bound, "estimated", f"noise bound: {source}"),
            "b": Constant(self.loss.ceiling, "derived", "ceiling of the loss"),
            "L": Constant(self.loss.slope, "derived", "slope of the loss in the score"),
            "K": Constant(self.model.lipschitz, given, "slope of the score in the imputed columns"),
        }
        if not self.n_candidates:
            constants["H"] = Constant(self.model.norm, "derived", "norm of the model")
            constants["B"] = Constant(self._norms[0], "derived", "root mean square norm of a row")
        return constants

    def _assumptions(self) -> list[Assumption]:
        found = [Assumption("holds", "The loss lies between 0 and b. No imputer sees the target.")]
        if self.n_candidates:
            frozen = isinstance(self.model.estimator, FrozenEstimator)
            text = "The model was trained on none of the held-out rows."
            found.append(Assumption("assumed" if frozen else "holds", text))
        if self.model.kind == "other":
            text = "The score is nowhere steeper than K. No pair of rows that was tried denies it."
            found.append(Assumption("tested", text))
        return found
