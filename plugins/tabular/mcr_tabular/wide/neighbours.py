"""Fills from the nearest rows."""

from numbers import Real

import numpy as np
from scipy.spatial.distance import cdist

from mcr_core import ArrayImputer, Dataset, require
from mcr_tabular.factors.dataset import TableDataset

#: This many distances are held at once, with their ranks and weights.
MAX_DISTANCES = 4_000_000
#: The column's mean weighs this share of the neighbours, so it fills a column that they all lack.
MEAN_WEIGHT = 0.1


class NeighboursImputer(ArrayImputer):
    """A weighted mean of the nearest rows.

    Distances are taken between factor scores, since those over thousands of columns are mostly
    noise.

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
        batch_size = max(MAX_DISTANCES // len(self.scores_), 1)
        batches = np.split(values, range(batch_size, len(values), batch_size))
        return np.vstack([self._mean_of_neighbours(batch) for batch in batches])

    def _mean_of_neighbours(self, values: np.ndarray) -> np.ndarray:
        factors = self.factors_
        strengths = (factors.loadings**2).mean(axis=1)
        distances = cdist(factors.condition(values).scores, self.scores_, w=strengths)
        ranks = distances.argsort(axis=1, kind="stable").argsort(axis=1)
        # A training row finds itself first, and has nothing to offer. So the second counts fully.
        weights = np.exp(-(ranks - 1).clip(0) / self.n_neighbours)
        total = weights @ ~np.isnan(self.rows_) + MEAN_WEIGHT * self.n_neighbours
        return factors.centre + factors.scale * (weights @ np.nan_to_num(self.rows_) / total)
