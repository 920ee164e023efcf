"""Linear, logistic and Cox regression of the analysis model's outcome."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import expit

from mcr_tabular.draws.survival import GroupedHazard, efron_derivatives

NEWTON_STEPS = 30  # A fit needs under ten, unless the data separate and it has no end.
Ties = Literal["efron", "grouped"]


@dataclass(frozen=True)
class Fit:
    """The first coefficient is the intercept, and means nothing in a model that has none."""

    coefficients: np.ndarray
    covariance: np.ndarray
    degrees_of_freedom: float
    noise: float = 1.0  #: the linear model's variance


def fit(
    kind: str,
    inputs: np.ndarray,
    response: np.ndarray,
    penalty: float = 1e-10,
    *,
    has_intercept: bool = True,
    ties: Ties = "efron",
) -> Fit:
    """By Newton's method. `penalty` is the prior precision of a slope of a standardised input."""
    is_centred = has_intercept or kind == "Cox"  # which changes no slope there
    has_intercept = has_intercept and kind != "Cox"
    centre = inputs.mean(axis=0) * is_centred
    scale = np.sqrt(((inputs - centre) ** 2).mean(axis=0))
    scale[scale < 1e-12 * np.abs(centre) + 1e-300] = np.inf
    x = np.column_stack([np.full(len(inputs), float(has_intercept)), (inputs - centre) / scale])
    beta = np.zeros(x.shape[1])
    prior = np.diag([float(not has_intercept), *[penalty] * len(centre)])
    for _ in range(1 if kind == "linear" else NEWTON_STEPS):
        gradient, information = _derivatives(kind, x, response, x @ beta, ties)
        covariance = np.linalg.inv(information + prior)
        step = covariance @ (gradient - prior @ beta)
        beta += step if kind == "linear" else step / max(np.abs(x @ step).max() / 4, 1)
        if np.abs(step).max() < 1e-7:
            break
    n_observations = response[1].sum() if kind == "Cox" else len(x)
    # A constant input costs no degree of freedom.
    freedom = max(n_observations - has_intercept - np.isfinite(scale).sum(), 1)
    noise = ((response[0] - x @ beta) ** 2).sum() / freedom + 1e-300 if kind == "linear" else 1.0
    restore = np.diag([1, *(1 / scale)])
    restore[0, 1:] = -centre / scale
    return Fit(restore @ beta, noise * restore @ covariance @ restore.T, freedom, noise)


def aliased(inputs: np.ndarray, has_constant: bool, *, tolerance: float = 1e-7) -> np.ndarray:
    """Which inputs the earlier ones determine, within the tolerance of R's `lm`."""
    basis = np.full((len(inputs), int(has_constant)), len(inputs) ** -0.5)
    found = np.zeros(inputs.shape[1], bool)
    for index, column in enumerate(inputs.T):
        residual = column - basis @ (basis.T @ column)
        residual -= basis @ (basis.T @ residual)  # The second pass removes the first's rounding.
        length = np.linalg.norm(residual)
        found[index] = length <= tolerance * np.linalg.norm(column)
        if not found[index]:
            basis = np.column_stack([basis, residual / length])
    return found


@dataclass(frozen=True)
class OutcomeModel:
    """One posterior draw of the model, to weight trial values of a covariate with."""

    kind: str
    coefficients: np.ndarray
    noise: float
    hazard: GroupedHazard | None

    @classmethod
    def draw(
        cls, kind: str, inputs: np.ndarray, response: np.ndarray, rng: np.random.Generator
    ) -> "OutcomeModel":
        # A weak prior keeps a logistic or Cox model finite when the data separate.
        model = fit(kind, inputs, response, 1e-6 if kind == "linear" else 0.1, ties="grouped")
        freedom = model.degrees_of_freedom
        stretch = freedom / rng.chisquare(freedom) if kind == "linear" else 1.0
        beta = rng.multivariate_normal(
            model.coefficients, stretch * model.covariance, check_valid="ignore", method="eigh"
        )
        hazard = GroupedHazard(response, beta[0] + inputs @ beta[1:]) if kind == "Cox" else None
        return cls(kind, beta, stretch * model.noise, hazard)

    def log_likelihood(self, predictions: np.ndarray, response: np.ndarray) -> np.ndarray:
        """For predictions of shape (rows, trials)."""
        if self.hazard:
            return self.hazard.log_likelihood(predictions, response)
        y = response[0][:, None]
        if self.kind == "linear":
            return -((y - predictions) ** 2) / (2 * self.noise)
        return y * predictions - np.logaddexp(0, predictions)


def _derivatives(
    kind: str, x: np.ndarray, response: np.ndarray, predictions: np.ndarray, ties: Ties
) -> tuple[np.ndarray, np.ndarray]:
    """The log-likelihood's gradient and information."""
    if kind == "linear":
        return x.T @ (response[0] - predictions), x.T @ x
    if kind == "logistic":
        p = expit(predictions)
        return x.T @ (response[0] - p), x.T * (p * (1 - p)) @ x
    if ties == "efron":
        return efron_derivatives(x, response, predictions)
    return GroupedHazard(response, predictions).derivatives(x)
