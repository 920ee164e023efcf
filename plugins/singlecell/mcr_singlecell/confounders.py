"""Does a prediction tell more than each cell's sequencing depth and level of staining?"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse
from sklearn.covariance import ledoit_wolf

GROUPS, PANEL, MAX_KNOTS, CELLS_PER_KNOT = 64, 256, 5, 60
#: No estimate of staining is exact, so a little of a control's prediction is always left over.
MIN_SHARE = 0.05


def splines(values: np.ndarray, n_fitted: int) -> np.ndarray:
    """A piecewise linear basis for each column, with as many knots as `n_fitted` cells allow."""
    shares = np.linspace(0, 1, min(n_fitted // CELLS_PER_KNOT, MAX_KNOTS) + 2)[1:-1]
    hinges = [(values - np.quantile(values, share, axis=0)).clip(0) for share in shares]
    return np.hstack([values, *hinges])


def abundant(truth: sparse.csc_array) -> np.ndarray:
    """The features from which the level of staining is read."""
    return np.argsort(-truth.sum(axis=0), kind="stable")[:PANEL]


def _basis(levels: np.ndarray) -> np.ndarray:
    return linalg.orth(np.c_[np.ones(len(levels)), splines(levels, len(levels))], rcond=1e-9)


@dataclass(frozen=True)
class Confounders:
    """Smooth functions of the source's depth, the target's total, and its predicted staining.

    A feature must not explain itself, so each group of features gets those of the other groups.
    """

    bases: list[np.ndarray]  #: orthonormal, one a group

    @classmethod
    def of(
        cls,
        depths: np.ndarray,
        counts: sparse.csr_array | None,
        panel: np.ndarray,
        truth: np.ndarray,
        guess: np.ndarray,
    ) -> "Confounders":
        """`truth` and `guess` cover the features in `panel`, and `counts` all of them.

        Continuous values come with no `counts`, and only the source's depth is allowed for.
        """
        if counts is None:
            return cls([_basis(depths)] * GROUPS)
        groups, bases = np.arange(counts.shape[1]) % GROUPS, []
        # Staining scales all counts alike, and so moves each log1p by count / (1 + count). The
        # generalised least squares estimate of that shift cancels what cell types add to it.
        covariance, slopes = ledoit_wolf(truth.astype(float))[0], -np.expm1(-truth).mean(axis=0)
        covariance += 1e-9 * np.eye(len(panel))
        for group in np.unique(groups):
            others = groups[panel] != group
            weights = np.linalg.solve(covariance[np.ix_(others, others)], slopes[others])
            levels = np.c_[depths, np.log1p(counts @ (groups != group)), guess[:, others] @ weights]
            bases.append(_basis(levels))
        return cls(bases)

    def t_statistics(self, truth: np.ndarray, guess: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Is over MIN_SHARE of the covariance of truth and guess left after regression on these?"""
        t = np.zeros(len(columns))
        for group, basis in enumerate(self.bases):
            at = columns % GROUPS == group
            pair = np.array([truth[:, at], guess[:, at]], float)
            pair -= pair.mean(axis=1, keepdims=True)
            excess = (pair - basis @ (basis.T @ pair)).prod(axis=0) - MIN_SHARE * pair.prod(axis=0)
            freedom = len(basis) - basis.shape[1]
            t[at] = excess.mean(axis=0) * freedom**0.5 / (excess.std(axis=0) + 1e-300)
        return t
