"""Best guesses between declared limits, such as below a detection limit, without training rows."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import truncnorm

from mcr_core import stored
from mcr_tabular.schema.columns import Column, NumberColumn

#: An array (2, rows) of each value's lower and upper limit. They are equal where it is observed.
Limits = np.ndarray
#: The least noise, as a share of the values' spread, so that an exact law still has a distribution.
MIN_NOISE = 1e-6


def is_log_normal(column: Column, values: np.ndarray) -> bool:
    """Whether to model a censored column's logarithm: it cannot be negative, and is never 0."""
    return isinstance(column, NumberColumn) and bool(column.low >= 0 and np.nanmin(values) > 0)


@stored("tobit")
@dataclass(frozen=True)
class Tobit:
    """Censored normal regression (Tobin, 1958), of the values or, if `logged`, their logarithm."""

    slopes: np.ndarray
    intercept: float
    noise: float  #: its standard deviation
    logged: bool

    @classmethod
    def fit(
        cls, inputs: np.ndarray, limits: Limits, logged: bool, *, n_steps: int = 100
    ) -> "Tobit":
        """Fit by `n_steps` of the EM algorithm, with a ridge penalty that is worth one row."""
        low, high = _logs(limits) if logged else limits
        gaps = low < high
        centre = inputs.mean(axis=0)
        scale = np.where(np.ptp(inputs, axis=0) > 0, inputs.std(axis=0), 1)
        scaled = (inputs - centre) / scale
        solver = np.linalg.solve(scaled.T @ scaled + np.eye(len(scale)), scaled.T)
        spread = low[~gaps].std() or 1.0
        noise = spread
        expected = np.full(len(low), low[~gaps].mean())
        latent = low.copy()
        for _ in range(n_steps):
            ends = (np.array([low, high])[:, gaps] - expected[gaps]) / noise
            shifts, variances = _truncated_moments(*ends)
            latent[gaps] = expected[gaps] + noise * shifts
            slopes = solver @ latent
            expected = latent.mean() + scaled @ slopes
            squares = ((latent - expected) ** 2).sum() + noise**2 * variances.sum()
            noise = max(np.sqrt(squares / len(latent)), MIN_NOISE * spread)
        return cls(slopes / scale, latent.mean() - centre @ (slopes / scale), noise, logged)

    def guess(self, inputs: np.ndarray, limits: Limits, *, n_points: int = 50) -> np.ndarray:
        """Each row's mean between its limits, as that of `n_points` evenly spaced quantiles."""
        expected = inputs @ self.slopes + self.intercept
        ends = ((_logs(limits) if self.logged else limits) - expected) / self.noise
        total = np.zeros(len(inputs))
        for share in (np.arange(n_points) + 0.5) / n_points:
            quantile = expected + self.noise * np.nan_to_num(truncnorm.ppf(share, *ends))
            total += np.exp(quantile) if self.logged else quantile
        return (total / n_points).clip(*limits)


def _logs(limits: Limits) -> Limits:
    with np.errstate(divide="ignore"):
        return np.log(limits.clip(0))


def _truncated_moments(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the variance of a standard normal between limits.

    SciPy has them too, but computes them for one pair of limits at a time.
    """
    ends = np.array([low, high])
    densities = truncnorm.pdf(ends, low, high)
    means = densities[0] - densities[1]
    weighted = np.where(np.isfinite(ends), ends, 0) * densities
    return means, (1 + weighted[0] - weighted[1] - means**2).clip(0, 1)
