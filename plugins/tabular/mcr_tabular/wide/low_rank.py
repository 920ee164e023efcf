"""Fills from a factor model, with gaps at random or at low values."""

import numpy as np

from mcr_core import ArrayImputer, Dataset
from mcr_tabular.factors.dataset import TableDataset


class LowRankImputer(ArrayImputer):
    """Bayesian factor analysis, which finds its own rank, and the noise of each row and column."""

    domains = ("table", "wide")

    def learn(self, data: Dataset, rng: np.random.Generator) -> None:
        self.factors_ = TableDataset.of(data).factors

    def fill(self, values: np.ndarray) -> np.ndarray:
        return self.factors_.condition(values).mean


class LeftCensoredImputer(LowRankImputer):
    """Bayesian factor analysis in which a gap is a sign that its value was too low to detect.

    All columns must be on one scale, such as log intensities. Where the gaps do not follow the
    values, this is the low-rank imputer.
    """

    def suits(self, data: Dataset) -> bool:
        return TableDataset.of(data).censoring is not None

    def learn(self, data: Dataset, rng: np.random.Generator) -> None:
        self.factors_ = TableDataset.of(data).censored_factors
