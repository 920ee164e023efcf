"""Fit the model that is to be certified, and work out its constants."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
from scipy.special import logit
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics.pairwise import rbf_kernel

from mcr_certify.data.assumptions import Refusal
from mcr_certify.data.imputation import seeded
from mcr_certify.data.split import Split
from mcr_certify.risk.losses import BoundedLoss, RegressionLoss
from mcr_core import MCRError, require

NAMES = ("ridge", "logistic", "kernel")
#: A named model is tried with each of these penalties, which are per row.
PENALTIES = (1e-4, 1e-3, 1e-2, 1e-1, 1.0)
#: A kernel model is trained on at most this many rows, since its cost is cubic in them.
KERNEL_ROWS = 2000
#: One of `NAMES`, an unfitted estimator, or None for the default.
ModelChoice: TypeAlias = str | BaseEstimator | None
#: A limit on the slope of a model's score, or a function that gives one for the fitted model.
Lipschitz = float | Callable[[BaseEstimator], float] | None


@dataclass(frozen=True)
class CertifiedModel:
    """A fitted estimator, with the constants that its bound needs."""

    estimator: BaseEstimator
    kind: Literal["linear", "kernel", "other"]  #: "other" has a Lipschitz constant that was given
    norm: float  #: H
    lipschitz: float  #: K, of the score as the columns with gaps move


def candidates(model: ModelChoice, loss: BoundedLoss, split: Split) -> list[BaseEstimator]:
    """Unfitted estimators: the user's own, or a named one at each penalty."""
    is_regression = isinstance(loss, RegressionLoss)
    if model is None:
        model = "ridge" if is_regression else "logistic"
    if isinstance(model, str):
        valid = "ridge, logistic, kernel or an estimator"
        require(model in NAMES, "model (--learner)", model, valid)
        estimators = _with_each_penalty(model, split)
    else:
        require(hasattr(model, "fit"), "model", model, "a name or a scikit-learn estimator")
        estimators = [seeded(clone(model), split.seed)]
    if is_regression and is_classifier(estimators[0]):
        raise MCRError(
            "That model predicts classes, but the target is a number. Choose ridge or kernel."
        )
    return estimators


def train(estimator: BaseEstimator, points: np.ndarray, y: np.ndarray) -> BaseEstimator:
    n_rows = KERNEL_ROWS if isinstance(estimator, KernelRidge) else len(points)
    # The bound holds for whatever weights come out.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return clone(estimator).fit(points[:n_rows], y[:n_rows])


def with_constants(
    estimator: BaseEstimator, points: np.ndarray, split: Split, lipschitz: Lipschitz
) -> CertifiedModel:
    """Derive a fitted estimator's constants, or check on `points` the one that the user gave."""
    if lipschitz is not None:
        given = lipschitz(estimator) if callable(lipschitz) else lipschitz
        require(0 <= given < math.inf, "lipschitz", given, "a number from 0 up")
        _check_slopes(estimator, points, given)
        return CertifiedModel(estimator, "other", math.nan, float(given))

    if type(estimator) is KernelRidge and estimator.kernel == "rbf":
        gamma = 1 / points.shape[1] if estimator.gamma is None else estimator.gamma
        duals = estimator.dual_coef_
        norm = math.sqrt(max(duals @ rbf_kernel(estimator.X_fit_, gamma=gamma) @ duals, 0))
        # |phi(a) - phi(b)|^2 = 2 - 2 exp(-gamma |a - b|^2) <= 2 gamma |a - b|^2
        return CertifiedModel(estimator, "kernel", norm, norm * math.sqrt(2 * gamma))

    if hasattr(estimator, "coef_") and np.size(estimator.coef_) == points.shape[1]:
        weights = np.ravel(estimator.coef_)
        intercept = np.ravel(estimator.intercept_)[0]
        linear = points @ weights + intercept
        # Coefficients alone do not make a score linear, as a model with a link function shows.
        if np.allclose(linear, scores(estimator, points), atol=1e-9 * np.abs(linear).max()):
            norm = math.hypot(*weights, intercept / split.intercept_scaling)
            imputed_weights = weights[split.space.by_cell(split.has_gaps)]
            return CertifiedModel(estimator, "linear", norm, math.hypot(*imputed_weights))

    raise MCRError(
        f"{type(estimator).__name__} is neither linear nor KernelRidge with an RBF kernel, so its "
        "constants are unknown. Give its Lipschitz constant as `lipschitz`."
    )


def scores(estimator: BaseEstimator, points: np.ndarray, *, chunk_rows: int = 5000) -> np.ndarray:
    """A regressor's predictions, or a classifier's log odds or margins."""

    def score(chunk: np.ndarray) -> np.ndarray:
        if hasattr(estimator, "decision_function"):
            return estimator.decision_function(chunk)
        if hasattr(estimator, "predict_proba"):
            return logit(estimator.predict_proba(chunk)[:, 1].clip(1e-6, 1 - 1e-6))
        return estimator.predict(chunk)

    found = np.empty(len(points))
    for start in range(0, len(points), chunk_rows):
        rows = slice(start, start + chunk_rows)
        found[rows] = np.ravel(score(points[rows]))
    return found


def _with_each_penalty(name: str, split: Split) -> list[BaseEstimator]:
    """The penalties, and a kernel's bandwidth, follow the scale of the fitting rows."""
    variances = np.nanvar(split.points[split.fitting], axis=0)
    if name == "kernel":
        n_rows = min(len(split.frame), KERNEL_ROWS)
        gamma = _rounded(0.5 / (variances.sum() or 1))
        alphas = [n_rows * penalty / 10 for penalty in PENALTIES]
        return [KernelRidge(_rounded(alpha), kernel="rbf", gamma=gamma) for alpha in alphas]
    alphas = [penalty * len(split.frame) * (variances.mean() or 1) for penalty in PENALTIES]
    if name == "ridge":
        return [Ridge(_rounded(alpha)) for alpha in alphas]
    return [LogisticRegression(C=_rounded(1 / alpha)) for alpha in alphas]


def _check_slopes(
    estimator: BaseEstimator, points: np.ndarray, given: float, *, max_pairs: int = 2000
) -> None:
    """Refuse a Lipschitz constant that the score exceeds.

    It is checked between pairs of rows, and over a short step from each towards the other.
    """
    points = points[: max_pairs + 1]
    starts = points[:-1]
    for share in (1, 0.05):
        steps = share * (points[1:] - starts)
        lengths = np.linalg.norm(steps, axis=1)
        rises = np.abs(scores(estimator, starts + steps) - scores(estimator, starts))
        slope = np.max(rises[lengths > 0] / lengths[lengths > 0], initial=0)
        if slope > given * 1.001:
            raise Refusal(
                f"the model's score has a slope of {slope:.3g} between two points, above the "
                f"Lipschitz constant given, {given:.3g}. Give a true upper limit; trees have none."
            )


def _rounded(setting: float) -> float:
    """To three digits, since a certificate prints its model."""
    return float(f"{setting:.3g}")
