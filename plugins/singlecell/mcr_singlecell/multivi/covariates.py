"""Cells' batches and covariates, as MultiVI's module takes them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from mcr_singlecell.data.cells import Design


@dataclass(frozen=True)
class Covariates:
    levels: np.ndarray  #: the batch, and then the categorical covariates; -1 for a new level
    numbers: np.ndarray

    @classmethod
    def of(cls, obs: pd.DataFrame, design: Design) -> "Covariates":
        no_batch = [] if design.batch_key else [np.zeros(len(obs), int)]
        levels = [*no_batch, *(design.codes(obs, key) for key in design.levels)]
        return cls(np.stack(levels, axis=1), obs[design.continuous].to_numpy(np.float32))

    def __getitem__(self, rows: np.ndarray | slice) -> "Covariates":
        return Covariates(self.levels[rows], self.numbers[rows])

    def within(self, usable: list[list[int]]) -> "Covariates":
        """Any other level becomes the first usable one."""
        columns = zip(self.levels.T, usable, strict=True)
        levels = [np.where(np.isin(column, known), column, known[0]) for column, known in columns]
        return Covariates(np.stack(levels, axis=1), self.numbers)

    def seen(self) -> list[list[int]]:
        """The levels that occur, commonest first."""
        counts = (np.bincount(column) for column in self.levels.T)
        return [np.argsort(-c, kind="stable")[: np.count_nonzero(c)].tolist() for c in counts]
