"""The columns of a matrix whose gaps lie below a detection limit, and what is said of them."""

from dataclasses import dataclass

import numpy as np

from mcr_core.data.dataset import Dataset
from mcr_core.stacking.report import Report


@dataclass(frozen=True)
class CensoredColumns:
    columns: np.ndarray

    @classmethod
    def find(cls, data: Dataset) -> "CensoredColumns | None":
        return None

    def covers(self, data: Dataset) -> bool:
        raise NotImplementedError

    def fill(self, values: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def limits(self, values: np.ndarray, coverage: float) -> np.ndarray:
        raise NotImplementedError

    def draws(self, values: np.ndarray, seeds: list[int], rng: np.random.Generator) -> np.ndarray:
        raise NotImplementedError

    def qualified(self, report: Report, data: Dataset, names: list[str]) -> Report:
        raise NotImplementedError
