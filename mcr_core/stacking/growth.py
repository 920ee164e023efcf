"""How errors grow as gaps lie farther from what is known, also beyond the held-out cells."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

from mcr_core.storage.state import stored

#: The share of the held-out cells that lie within their own reach. The rest are too few to go by.
REACHED = 0.95


@stored("error-growth")
@dataclass(frozen=True)
class Growth:
    """The variance of an error is a constant plus a multiple of each sign of remoteness.

    Trees cannot tell more than the largest error that they have seen. A straight line can. But a
    slope of 0 often comes by chance, and says nothing of what lies beyond the held-out cells. There
    each slope is at least a prior's, in which the constant and each sign account for equal parts of
    the held-out variance. No sign is remarkable below 1, however small the held-out ones were.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> distance = rng.uniform(0, 2, (20_000, 1))
    >>> growth = Growth.fit(distance, (1 + 3 * distance[:, 0]) * rng.normal(size=20_000) ** 2)
    >>> near, far = growth(np.array([[0.0], [8.0]]))
    >>> round(far / near)
    5
    """

    intercept: float
    slopes: np.ndarray
    reach: np.ndarray  #: for each sign, the value that few held-out cells exceed
    slopes_beyond: np.ndarray  #: from there on: the fitted ones or the prior's, whichever is larger

    @classmethod
    def fit(cls, remoteness: np.ndarray, squares: np.ndarray) -> "Growth":
        """From the held-out cells' signs and squared errors. It gives them a mean variance of 1."""
        design = np.column_stack([np.ones(len(squares)), remoteness])
        means = design.mean(axis=0)
        prior = (means > 0) / np.count_nonzero(means) / means.clip(1)
        fitted = _gamma_regression(design, squares) if squares.any() else np.eye(len(means))[0]
        reach = np.quantile(remoteness, REACHED, axis=0).clip(1)
        beyond = np.maximum(fitted, prior)
        return cls(float(fitted[0]), fitted[1:], reach, beyond[1:])

    def __call__(self, remoteness: np.ndarray) -> np.ndarray:
        """A factor for the size of each gap's error, from (gaps, signs)."""
        within = np.minimum(remoteness, self.reach)
        beyond = remoteness - within
        return np.sqrt(self.intercept + within @ self.slopes + beyond @ self.slopes_beyond)

    def novelty(self, remoteness: np.ndarray) -> np.ndarray:
        """For each gap: 0 within reach, and rising to 1 at one and a half times that."""
        excess = (remoteness - self.reach) / self.reach
        return (2 * excess.max(axis=1)).clip(0, 1)


def _gamma_regression(
    design: np.ndarray, squares: np.ndarray, *, n_steps: int = 8, min_constant: float = 0.02
) -> np.ndarray:
    """With the identity link (McCullagh and Nelder, 1989), and no negative coefficient.

    They are scaled to give 1 on average. The first is at least `min_constant` of the median.
    """
    squares = squares / squares.mean()
    variances = np.ones(len(squares))
    for _ in range(n_steps):
        coefficients = nnls(design / variances[:, None], squares / variances)[0]
        coefficients[0] = max(coefficients[0], min_constant * np.median(variances))
        variances = np.sqrt(variances * (design @ coefficients))  # half a step, to converge
    return coefficients / np.mean(design @ coefficients)
