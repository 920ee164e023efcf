"""One value for each column."""

from collections.abc import Callable
from numbers import Real

import numpy as np

from mcr_core.data.dataset import Dataset
from mcr_core.errors import require
from mcr_core.imputers.base import ArrayImputer

STATISTICS: dict[str, Callable[[np.ndarray], float]] = {"mean": np.mean, "median": np.median}


class ConstantImputer(ArrayImputer):
    """Fill with each column's "mean" or "median", or with a number."""

    domains = (*ArrayImputer.domains, "wide")
    holds_rows = False

    def __init__(self, value: str | float = "mean") -> None:
        self.value = value

    def learn(self, data: Dataset, rng: np.random.Generator) -> None:
        valid = self.value in STATISTICS or isinstance(self.value, Real)
        require(valid, "value", self.value, "'mean', 'median' or a number")
        self.values_ = np.full(data.values.shape[1], np.nan)
        for index, column in enumerate(data.values.T):
            known = column[~np.isnan(column)]
            if len(known) == 0:
                continue
            if isinstance(self.value, str):
                self.values_[index] = STATISTICS[self.value](known)
            else:
                self.values_[index] = self.value

    def fill(self, values: np.ndarray) -> np.ndarray:
        return np.broadcast_to(self.values_, values.shape)
