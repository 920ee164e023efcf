"""Fit the model that is to be certified, and work out its constants."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import logit
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics.pairwise import rbf_kernel

from mcr_certify.data.assumptions import Refusal
from mcr_certify.data.imputation import seeded
from mcr_certify.data.split import Split
from mcr_certify.risk.losses import Loss, RegressionLoss
from mcr_core import MCRError, require

NAMES = ("ridge", "logistic", "kernel")
PENALTIES = (1e-4, 1e-3, 1e-2, 1e-1, 1.0)  # a row
KERNEL_ROWS, CHUNK_ROWS, CHECKED_PAIRS = 2000, 5000, 2000
Lipschitz = float | Callable[[Any], float] | None


@dataclass(frozen=True)
class FittedModel:
    estimator: Any
    kind: str  #: "linear", "kernel", or "other" with a Lipschitz constant that was given
    norm: float  #: H
    lipschitz: float  #: of the score, as the columns with gaps move


def candidates(model: str | Any, loss: Loss, split: Split) -> list[Any]:
    """Unfitted estimators: the user's own, or a named one at each penalty."""
    numbers = isinstance(loss, RegressionLoss)
    model = ("ridge" if numbers else "logistic") if model is None else model
    if isinstance(model, str):
        require(
            model in NAMES, "model (--learner)", model, "ridge, logistic, kernel or an estimator"
        )
    else:
        require(hasattr(model, "fit"), "model", model, "a name or a scikit-learn estimator")
    if numbers and (model == "logistic" if isinstance(model, str) else is_classifier(model)):
        raise MCRError(
            "That model predicts classes, but the target is a number. Choose ridge or kernel."
        )
    if not isinstance(model, str):
        return [seeded(clone(model), split.seed)]
    variances = np.nanvar(split.points[split.fitting], axis=0)
    if model == "kernel":
        rows, gamma = min(len(split.frame), KERNEL_ROWS), _short(0.5 / (variances.sum() or 1))
        return [KernelRidge(_short(rows * p / 10), kernel="rbf", gamma=gamma) for p in PENALTIES]
    alphas = [penalty * len(split.frame) * (variances.mean() or 1) for penalty in PENALTIES]
    if model == "ridge":
        return [Ridge(_short(alpha)) for alpha in alphas]
    return [LogisticRegression(C=_short(1 / alpha)) for alpha in alphas]


def train(estimator: Any, points: np.ndarray, y: np.ndarray) -> Any:
    rows = KERNEL_ROWS if isinstance(estimator, KernelRidge) else len(points)
    # The bound holds for whatever weights come out.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return clone(estimator).fit(points[:rows], y[:rows])


def describe(estimator: Any, points: np.ndarray, split: Split, lipschitz: Lipschitz) -> FittedModel:
    """The constants of a fitted estimator."""
    if lipschitz is not None:
        given = lipschitz(estimator) if callable(lipschitz) else lipschitz
        require(0 <= given < math.inf, "lipschitz", given, "a number from 0 up")
        _check_slopes(estimator, points[: CHECKED_PAIRS + 1], given)
        return FittedModel(estimator, "other", math.nan, float(given))
    if type(estimator) is KernelRidge and estimator.kernel == "rbf":
        gamma = 1 / points.shape[1] if estimator.gamma is None else estimator.gamma
        duals = estimator.dual_coef_
        norm = math.sqrt(max(duals @ rbf_kernel(estimator.X_fit_, gamma=gamma) @ duals, 0))
        # |phi(a) - phi(b)|^2 = 2 - 2 exp(-gamma |a - b|^2) <= 2 gamma |a - b|^2
        return FittedModel(estimator, "kernel", norm, norm * math.sqrt(2 * gamma))
    if hasattr(estimator, "coef_") and np.size(estimator.coef_) == points.shape[1]:
        weights, intercept = np.ravel(estimator.coef_), np.ravel(estimator.intercept_)[0]
        linear = points @ weights + intercept
        if np.allclose(linear, scores(estimator, points), atol=1e-9 * np.abs(linear).max()):
            norm = math.hypot(*weights, intercept / split.intercept_scaling)
            moving = weights[split.space.by_cell(split.gapped)]
            return FittedModel(estimator, "linear", norm, math.hypot(*moving))
    raise MCRError(
        f"{type(estimator).__name__} is neither linear nor KernelRidge with an RBF kernel, so its "
        "constants are unknown. Give its Lipschitz constant as `lipschitz`."
    )


def scores(estimator: Any, points: np.ndarray) -> np.ndarray:
    """A regressor's predictions, or a classifier's log odds or margins."""

    def score(chunk: np.ndarray) -> np.ndarray:
        if hasattr(estimator, "decision_function"):
            return estimator.decision_function(chunk)
        if hasattr(estimator, "predict_proba"):
            return logit(estimator.predict_proba(chunk)[:, 1].clip(1e-6, 1 - 1e-6))
        return estimator.predict(chunk)

    chunks = [score(points[at : at + CHUNK_ROWS]) for at in range(0, len(points), CHUNK_ROWS)]
    return np.concatenate([np.empty(0), *map(np.ravel, chunks)])


def _check_slopes(estimator: Any, points: np.ndarray, given: float) -> None:
    """Between pairs of rows, and over a short step from each towards the other."""
    start = points[:-1]
    for share in (1, 0.05):
        steps = share * (points[1:] - start)
        lengths = np.linalg.norm(steps, axis=1)
        rises = np.abs(scores(estimator, start + steps) - scores(estimator, start))
        slope = np.max(rises[lengths > 0] / lengths[lengths > 0], initial=0)
        if slope > given * 1.001:
            raise Refusal(
                f"the model's score has a slope of {slope:.3g} between two points, above the "
                f"Lipschitz constant given, {given:.3g}. Give a true upper limit; trees have none."
            )


def _short(setting: float) -> float:
    """Certificates print their model."""
    return float(f"{setting:.3g}")
