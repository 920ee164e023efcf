"""Cells' batches and covariates, as MultiVI's module takes them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from mcr_singlecell.data.design import Design


@dataclass(frozen=True)
class Covariates:
    """Both arrays have a row for each cell."""

    levels: np.ndarray  #: the batch, and then the categorical covariates; -1 for a new level
    numbers: np.ndarray  #: the continuous covariates

    @classmethod
    def of(cls, obs: pd.DataFrame, design: Design) -> "Covariates":
        levels = [design.codes(obs, key) for key in design.levels]
        if not design.batch_key:  # MultiVI then has a single batch.
            levels.insert(0, np.zeros(len(obs), int))
        return cls(np.stack(levels, axis=1), obs[design.continuous].to_numpy(np.float32))

    def __getitem__(self, rows: np.ndarray | slice) -> "Covariates":
        return Covariates(self.levels[rows], self.numbers[rows])

    def seen_levels(self) -> list[list[int]]:
        """For each column, the levels that occur, commonest first."""
        seen = []
        for column in self.levels.T:
            counts = np.bincount(column)
            seen.append(np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)].tolist())
        return seen

    def within(self, usable: list[list[int]]) -> "Covariates":
        """A copy in which any level that is not usable becomes its column's first usable one."""
        columns = [
            np.where(np.isin(column, levels), column, levels[0])
            for column, levels in zip(self.levels.T, usable, strict=True)
        ]
        return Covariates(np.stack(columns, axis=1), self.numbers)
