"""How errors grow as gaps lie farther from what is known, also beyond the held-out cells."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

from mcr_core.storage.state import stored


@stored("error-growth")
@dataclass(frozen=True)
class Growth:
    """The variance of an error is a constant plus a multiple of each sign of remoteness.

    Trees cannot tell more than the largest error that they have seen. A straight line can.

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
    reach: np.ndarray  #: for each sign, the value that only 1% of the held-out cells exceed

    @classmethod
    def fit(
        cls,
        remoteness: np.ndarray,
        squares: np.ndarray,
        *,
        n_steps: int = 8,
        min_constant: float = 0.02,
    ) -> "Growth":
        """A gamma regression with the identity link (McCullagh and Nelder, 1989), and no negative
        coefficient. It is scaled to give 1 on average, and at least `min_constant`.
        """
        reach = np.quantile(remoteness, 0.99, axis=0)
        if not squares.any():
            return cls(1.0, np.zeros_like(reach), reach)
        design = np.column_stack([np.ones(len(squares)), remoteness])
        squares = squares / squares.mean()
        variances = np.ones(len(squares))
        for _ in range(n_steps):
            coefficients = nnls(design / variances[:, None], squares / variances)[0]
            coefficients[0] = max(coefficients[0], min_constant * np.median(variances))
            variances = np.sqrt(variances * (design @ coefficients))  # half a step, to converge
        coefficients /= np.mean(design @ coefficients)
        return cls(float(coefficients[0]), coefficients[1:], reach)

    def shrunk(self, means: np.ndarray, share: float) -> "Growth":
        """Moved by `share` towards a prior, given each sign's mean in the held-out cells.

        In the prior, the constant and each sign account for equal parts of the variance. A few
        extrapolations often give a slope of 0 by chance, which would promise no growth at all.
        """
        part = share / (1 + np.count_nonzero(means))
        slopes = np.divide(part, means, out=np.zeros_like(self.slopes), where=means > 0)
        kept = 1 - share
        return Growth(kept * self.intercept + part, kept * self.slopes + slopes, self.reach)

    def __call__(self, remoteness: np.ndarray) -> np.ndarray:
        """A factor for the size of each gap's error, from (gaps, signs)."""
        return np.sqrt(self.intercept + remoteness @ self.slopes)
