"""Linear regression of each row's gaps on whatever the row has."""

import numpy as np

from mcr_core.data.dataset import Dataset
from mcr_core.imputers.base import ArrayImputer


class RegressionImputer(ArrayImputer):
    """Fill each gap with its conditional mean under a multivariate normal.

    For one block, this is ridge regression with its penalty chosen by leave-one-out.
    """

    scalable = True
    holds_rows = False

    def learn(self, data: Dataset, rng: np.random.Generator) -> None:
        self.linear_ = data.linear

    def fill(self, values: np.ndarray) -> np.ndarray:
        scaled = self.linear_.standardise(values)
        return self.linear_.scaler.restore(self.linear_.gaussian.fill(scaled))
