"""Best guesses for a category of many levels, from a model that holds no rows."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array, vstack
from scipy.special import softmax

from mcr_core import stored
from mcr_tabular.learners.extra_trees import in_chunks
from mcr_tabular.rules.groups import means


@stored("level-discriminant")
@dataclass(frozen=True)
class LevelDiscriminant:
    """Linear discriminant analysis (Fisher, 1936).

    It holds only each level's mean and one pooled covariance. A forest's leaves would be rows.
    """

    slopes: np.ndarray  #: (inputs, levels)
    intercepts: np.ndarray  #: (levels,), with -inf for a level that it never guesses

    @classmethod
    def fit(
        cls, inputs: np.ndarray, levels: np.ndarray, count: int, min_rows: int
    ) -> "LevelDiscriminant":
        """A level with fewer than `min_rows` rows is left out, as its mean would show them."""
        sizes = np.bincount(levels, minlength=count)
        slopes = np.zeros((inputs.shape[1], count))
        learned = np.flatnonzero(sizes >= min_rows)
        if not len(learned):
            return cls(slopes, np.log1p(sizes))
        used = np.isin(levels, learned)
        class_of_row = np.searchsorted(learned, levels[used])
        centre = inputs[used].mean(axis=0)
        scale = np.where(np.ptp(inputs[used], axis=0) > 0, inputs[used].std(axis=0), 1)
        scaled = (inputs[used] - centre) / scale
        centroids = means(scaled, class_of_row)
        within = scaled - centroids[class_of_row]
        # As if one more row had varied freely, for an input that a level determines.
        covariance = (within.T @ within + np.eye(len(scale))) / len(within)
        scaled_slopes = np.linalg.solve(covariance, centroids.T)
        slopes[:, learned] = scaled_slopes / scale[:, None]
        intercepts = np.full(count, -np.inf)
        intercepts[learned] = np.log(sizes[learned]) - np.vecdot(centroids, scaled_slopes.T) / 2
        return cls(slopes, intercepts - centre @ slopes)

    def votes(self, inputs: np.ndarray, *, negligible: float = 0.01) -> csr_array:
        """The probability of each level, as an array (rows, levels).

        To bound the memory, those below a `negligible` share of the row's highest become 0.
        """
        parts = []
        for chunk in in_chunks(inputs):
            chances = softmax(chunk @ self.slopes + self.intercepts, axis=1)
            chances[chances < negligible * chances.max(axis=1, keepdims=True)] = 0
            parts.append(csr_array(chances / chances.sum(axis=1, keepdims=True)))
        return vstack(parts, format="csr")
