"""Fills from the nearest rows."""

from numbers import Real

import numpy as np
from scipy.spatial.distance import cdist

from mcr_core import ArrayImputer, Dataset, require
from mcr_tabular.factors.dataset import TableDataset

MAX_DISTANCES = 4_000_000  # held at once, with their ranks and weights
MEAN_WEIGHT = 0.1  # of the neighbours' total, so that a column which they all lack gets its mean


class NeighboursImputer(ArrayImputer):
    """A weighted mean of the nearest rows. Distances are taken between factor scores, since those
    between thousands of columns are mostly noise.

    Parameters
    ----------
    n_neighbours : float
        The weights fall by a factor of e over this many rows.
    """

    domains = ("table", "wide")

    def __init__(self, n_neighbours: float = 5) -> None:
        self.n_neighbours = n_neighbours

    def learn(self, data: Dataset, rng: np.random.Generator) -> None:
        valid = isinstance(self.n_neighbours, Real) and self.n_neighbours > 0
        require(valid, "n_neighbours", self.n_neighbours, "a number above 0")
        data = TableDataset.of(data)
        self.factors_ = data.factors
        self.scores_ = data.posterior.scores
        self.rows_ = data.factors.standardise(data.values).astype(np.float32)

    def fill(self, values: np.ndarray) -> np.ndarray:
        size = max(MAX_DISTANCES // len(self.scores_), 1)
        return np.vstack(
            [self._mean(part) for part in np.split(values, range(size, len(values), size))]
        )

    def _mean(self, values: np.ndarray) -> np.ndarray:
        factors = self.factors_
        strengths = (factors.loadings**2).mean(axis=1)
        distances = cdist(factors.condition(values).scores, self.scores_, w=strengths)
        # A training row finds itself first, and has nothing to offer.
        ranks = distances.argsort(axis=1, kind="stable").argsort(axis=1)
        weights = np.exp(-(ranks - 1).clip(0) / self.n_neighbours)
        total = weights @ ~np.isnan(self.rows_) + MEAN_WEIGHT * self.n_neighbours
        return factors.centre + factors.scale * (weights @ np.nan_to_num(self.rows_) / total)
