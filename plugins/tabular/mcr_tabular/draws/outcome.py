"""Linear, logistic and Cox regression of the analysis model's outcome."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

NEWTON_STEPS = 30


@dataclass(frozen=True)
class Fit:
    """The first coefficient is the intercept; Cox's is held at 0."""

    coefficients: np.ndarray
    covariance: np.ndarray
    degrees_of_freedom: float
    noise: float = 1.0  #: the linear model's variance


def fit(kind: str, inputs: np.ndarray, response: np.ndarray, penalty: float = 1e-10) -> Fit:
    """By Newton's method. `penalty` is the prior precision of a slope of a standardised input."""
    centre, scale = inputs.mean(axis=0), inputs.std(axis=0)
    scale[scale < 1e-12 * np.abs(centre) + 1e-300] = np.inf
    x = np.column_stack([np.full(len(inputs), float(kind != "Cox")), (inputs - centre) / scale])
    beta, prior = np.zeros(x.shape[1]), np.diag([float(kind == "Cox"), *[penalty] * len(centre)])
    for _ in range(1 if kind == "linear" else NEWTON_STEPS):
        gradient, information = _derivatives(kind, x, response, x @ beta)
        covariance = np.linalg.inv(information + prior)
        step = covariance @ (gradient - prior @ beta)
        beta += step if kind == "linear" else step / max(np.abs(x @ step).max() / 4, 1)
        if np.abs(step).max() < 1e-7:
            break
    rows = response[1].sum() + 1 if kind == "Cox" else len(x)
    idle = np.isinf(scale).sum()  # constant inputs, which cost no degree of freedom
    freedom = max(rows - x.shape[1] + idle, 1)
    noise = ((response[0] - x @ beta) ** 2).sum() / freedom + 1e-300 if kind == "linear" else 1.0
    restore = np.diag([1, *(1 / scale)])
    restore[0, 1:] = -centre / scale
    return Fit(restore @ beta, noise * restore @ covariance @ restore.T, freedom, noise)


def cumulative_hazard(response: np.ndarray, risks: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Breslow's estimate at `times`. With equal risks it is Nelson and Aalen's."""
    distinct, place = np.unique(response[0], return_inverse=True)
    at_risk = np.bincount(place, risks)[::-1].cumsum()[::-1]
    steps = np.append(0, np.cumsum(np.bincount(place, response[1]) / at_risk))
    return steps[np.searchsorted(distinct, times, "right")]


@dataclass(frozen=True)
class OutcomeModel:
    """One posterior draw of the model, to weight trial values of a covariate with."""

    kind: str
    coefficients: np.ndarray
    noise: float
    response: np.ndarray
    predictions: np.ndarray

    @classmethod
    def draw(
        cls, kind: str, inputs: np.ndarray, response: np.ndarray, rng: np.random.Generator
    ) -> "OutcomeModel":
        # A weak prior keeps a logistic or Cox model finite when the data separate.
        model = fit(kind, inputs, response, 1e-6 if kind == "linear" else 0.1)
        freedom = model.degrees_of_freedom
        stretch = freedom / rng.chisquare(freedom) if kind == "linear" else 1.0
        beta = rng.multivariate_normal(
            model.coefficients, stretch * model.covariance, check_valid="ignore", method="eigh"
        )
        predictions = beta[0] + inputs @ beta[1:]
        return cls(kind, beta, stretch * model.noise, response, predictions)

    def log_likelihood(self, predictions: np.ndarray, response: np.ndarray) -> np.ndarray:
        """For predictions of shape (rows, trials)."""
        y = response[-1][:, None]
        if self.kind == "linear":
            return -((y - predictions) ** 2) / (2 * self.noise)
        if self.kind == "logistic":
            return y * predictions - np.logaddexp(0, predictions)
        hazard = cumulative_hazard(self.response, np.exp(self.predictions), response[0])
        return y * predictions - hazard[:, None] * np.exp(predictions.clip(max=100))


def _derivatives(
    kind: str, x: np.ndarray, response: np.ndarray, predictions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The log-likelihood's gradient and information. Tied times are treated as Breslow did."""
    if kind == "linear":
        return x.T @ (response[0] - predictions), x.T @ x
    if kind == "logistic":
        p = expit(predictions)
        return x.T @ (response[0] - p), x.T * (p * (1 - p)) @ x
    (times, events), risks = response, np.exp(predictions - predictions.max())
    expected, order = risks * cumulative_hazard(response, risks, times), np.argsort(-times)
    last = np.searchsorted(-times[order], -times[events > 0], "right") - 1
    means = (risks[:, None] * x)[order].cumsum(axis=0)[last] / risks[order].cumsum()[last, None]
    return x.T @ (events - expected), x.T * expected @ x - means.T @ means
