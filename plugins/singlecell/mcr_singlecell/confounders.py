"""Does a prediction tell more than each cell's sequencing depth and level of staining?"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse
from sklearn.covariance import ledoit_wolf

#: Features are dealt into this many groups, each of which has its own confounders.
N_GROUPS = 64
#: No estimate of staining is exact, so a little of a control's prediction is always left over. A
#: feature must keep more than this share of its covariance with the truth.
MIN_SHARE = 0.05


def splines(
    values: np.ndarray, n_fitted: int, *, max_knots: int = 5, cells_per_knot: int = 60
) -> np.ndarray:
    """A piecewise linear basis for each column, with as many knots as `n_fitted` cells allow."""
    n_knots = min(n_fitted // cells_per_knot, max_knots)
    levels = np.linspace(0, 1, n_knots + 2)[1:-1]
    hinges = [(values - np.quantile(values, level, axis=0)).clip(0) for level in levels]
    return np.hstack([values, *hinges])


def abundant_features(truth: sparse.csc_array, *, count: int = 256) -> np.ndarray:
    """The features from which the level of staining is read."""
    return np.argsort(-truth.sum(axis=0), kind="stable")[:count]


@dataclass(frozen=True)
class Confounders:
    """Smooth functions of the source's depth, the target's total, and its predicted staining.

    A feature must not explain itself, so each group of features gets those of the other groups.
    """

    bases: list[np.ndarray]  #: for each group, an orthonormal basis with a row for each cell

    @classmethod
    def of_depths(cls, depths: np.ndarray) -> "Confounders":
        """For a continuous target, in which only the source's depth is allowed for."""
        return cls([_basis(depths)] * N_GROUPS)

    @classmethod
    def of_counts(
        cls,
        depths: np.ndarray,
        counts: sparse.csr_array,
        abundant: np.ndarray,
        truth: np.ndarray,
        guess: np.ndarray,
    ) -> "Confounders":
        """`counts` has all the features. `truth` and `guess` have the `abundant` ones."""
        groups = np.arange(counts.shape[1]) % N_GROUPS
        # Staining scales all counts alike, and so moves each log1p by count / (1 + count). The
        # generalised least squares estimate of that shift cancels what cell types add to it.
        slopes = -np.expm1(-truth).mean(axis=0)
        covariance, _ = ledoit_wolf(truth.astype(float))
        covariance += 1e-9 * np.eye(len(abundant))
        bases = []
        for group in np.unique(groups):
            others = groups[abundant] != group
            weights = np.linalg.solve(covariance[np.ix_(others, others)], slopes[others])
            staining = guess[:, others] @ weights
            log_total = np.log1p(counts @ (groups != group))
            bases.append(_basis(np.c_[depths, log_total, staining]))
        return cls(bases)

    def t_statistics(self, truth: np.ndarray, guess: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Test, for each of these features, whether the guess tells more than the confounders.

        Both the truth and the guess are regressed on them. The statistic is high if the residuals
        keep over `MIN_SHARE` of the covariance.
        """
        statistics = np.zeros(len(columns))
        for group, basis in enumerate(self.bases):
            in_group = columns % N_GROUPS == group
            pair = np.array([truth[:, in_group], guess[:, in_group]], float)
            pair -= pair.mean(axis=1, keepdims=True)
            residuals = pair - basis @ (basis.T @ pair)
            excess = residuals.prod(axis=0) - MIN_SHARE * pair.prod(axis=0)
            degrees_of_freedom = len(basis) - basis.shape[1]
            spread = excess.std(axis=0) + 1e-300
            statistics[in_group] = excess.mean(axis=0) * degrees_of_freedom**0.5 / spread
        return statistics


def _basis(variables: np.ndarray) -> np.ndarray:
    design = np.c_[np.ones(len(variables)), splines(variables, len(variables))]
    return linalg.orth(design, rcond=1e-9)
