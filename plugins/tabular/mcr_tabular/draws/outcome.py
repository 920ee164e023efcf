"""Linear, logistic and Cox regression of the analysis model's outcome.

A `response` has the shape (1, rows). For Cox regression it is (2, rows): the times and the events.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import expit

from mcr_tabular.draws.survival import GroupedHazard, efron_derivatives

ModelKind = Literal["linear", "logistic", "Cox"]
Ties = Literal["efron", "grouped"]


@dataclass(frozen=True)
class OutcomeFit:
    """The first coefficient is the intercept, and means nothing in a model that has none."""

    coefficients: np.ndarray
    covariance: np.ndarray
    degrees_of_freedom: float
    residual_variance: float = 1.0  #: of a linear model


def fit(
    kind: ModelKind,
    inputs: np.ndarray,
    response: np.ndarray,
    penalty: float = 1e-10,
    *,
    has_intercept: bool = True,
    ties: Ties = "efron",
    max_steps: int = 30,
) -> OutcomeFit:
    """Maximise the penalised likelihood by Newton's method.

    Parameters
    ----------
    kind : {"linear", "logistic", "Cox"}
    inputs : ndarray (rows, terms)
    response : ndarray
    penalty : float
        The prior precision of the slope of a standardised input.
    has_intercept : bool
    ties : {"efron", "grouped"}
        How Cox regression treats tied times.
    max_steps : int
        A fit needs under ten, unless the data separate and it has no end.
    """
    is_centred = has_intercept or kind == "Cox"  # In both, centring changes no slope.
    has_intercept = has_intercept and kind != "Cox"
    centre = inputs.mean(axis=0) if is_centred else np.zeros(inputs.shape[1])
    scale = np.sqrt(((inputs - centre) ** 2).mean(axis=0))
    scale[scale < 1e-12 * np.abs(centre) + 1e-300] = np.inf  # A constant input becomes 0.
    x = np.column_stack([np.full(len(inputs), float(has_intercept)), (inputs - centre) / scale])
    # An intercept is free. Without one, a prior on its column of zeros keeps the matrix regular.
    prior = np.diag(np.append(float(not has_intercept), np.full(len(centre), penalty)))

    beta = np.zeros(x.shape[1])
    for _ in range(max_steps):
        gradient, information = _derivatives(kind, x, response, x @ beta, ties)
        covariance = np.linalg.inv(information + prior)
        step = covariance @ (gradient - prior @ beta)
        if kind == "linear":  # The first step is exact.
            beta += step
            break
        beta += step / max(np.abs(x @ step).max() / 4, 1)  # No row's score moves by more than 4.
        if np.abs(step).max() < 1e-7:
            break

    n_observations = response[1].sum() if kind == "Cox" else len(x)
    n_coefficients = int(has_intercept) + np.isfinite(scale).sum()
    degrees_of_freedom = max(n_observations - n_coefficients, 1)
    variance = 1.0
    if kind == "linear":
        variance = ((response[0] - x @ beta) ** 2).sum() / degrees_of_freedom + 1e-300
    unstandardise = np.diag([1, *(1 / scale)])
    unstandardise[0, 1:] = -centre / scale
    covariance = variance * unstandardise @ covariance @ unstandardise.T
    return OutcomeFit(unstandardise @ beta, covariance, degrees_of_freedom, variance)


def aliased(inputs: np.ndarray, has_constant: bool, *, tolerance: float = 1e-7) -> np.ndarray:
    """Mark the inputs that are collinear with earlier ones, within the tolerance of R's `lm`."""
    basis = np.full((len(inputs), int(has_constant)), len(inputs) ** -0.5)
    is_aliased = np.zeros(inputs.shape[1], bool)
    for index, column in enumerate(inputs.T):
        residual = column - basis @ (basis.T @ column)
        residual -= basis @ (basis.T @ residual)  # The second pass removes the first's rounding.
        length = np.linalg.norm(residual)
        is_aliased[index] = length <= tolerance * np.linalg.norm(column)
        if not is_aliased[index]:
            basis = np.column_stack([basis, residual / length])
    return is_aliased


@dataclass(frozen=True)
class OutcomeModel:
    """One posterior draw of the model, to weight trial values of a covariate with."""

    kind: ModelKind
    coefficients: np.ndarray
    residual_variance: float
    hazard: GroupedHazard | None

    @classmethod
    def draw(
        cls, kind: ModelKind, inputs: np.ndarray, response: np.ndarray, rng: np.random.Generator
    ) -> "OutcomeModel":
        """Fit the model, and draw its coefficients from a normal distribution about the fit."""
        # A weak prior keeps a logistic or Cox model finite when the data separate.
        penalty = 1e-6 if kind == "linear" else 0.1
        fitted = fit(kind, inputs, response, penalty, ties="grouped")
        inflation = 1.0
        if kind == "linear":  # The residual variance has an inverse chi-squared posterior.
            inflation = fitted.degrees_of_freedom / rng.chisquare(fitted.degrees_of_freedom)
        beta = rng.multivariate_normal(
            fitted.coefficients, inflation * fitted.covariance, check_valid="ignore", method="eigh"
        )
        hazard = GroupedHazard(response, beta[0] + inputs @ beta[1:]) if kind == "Cox" else None
        return cls(kind, beta, inflation * fitted.residual_variance, hazard)

    def log_likelihood(self, predictions: np.ndarray, response: np.ndarray) -> np.ndarray:
        """For linear predictors of shape (rows, trials), up to a constant for each row."""
        if self.hazard:
            return self.hazard.log_likelihood(predictions, response)
        y = response[0][:, None]
        if self.kind == "linear":
            return -((y - predictions) ** 2) / (2 * self.residual_variance)
        return y * predictions - np.logaddexp(0, predictions)


def _derivatives(
    kind: ModelKind, x: np.ndarray, response: np.ndarray, predictions: np.ndarray, ties: Ties
) -> tuple[np.ndarray, np.ndarray]:
    """The log-likelihood's gradient and information matrix."""
    if kind == "linear":
        return x.T @ (response[0] - predictions), x.T @ x
    if kind == "logistic":
        p = expit(predictions)
        return x.T @ (response[0] - p), x.T * (p * (1 - p)) @ x
    if ties == "efron":
        return efron_derivatives(x, response, predictions)
    return GroupedHazard(response, predictions).derivatives(x)
