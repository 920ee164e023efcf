"""The training rows of a table, with the factor models that several candidates share."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np

from mcr_core import Dataset
from mcr_tabular.factors.censoring import Censoring
from mcr_tabular.factors.model import FactorModel, FactorPosterior
from mcr_tabular.large.census import matrix_ranks


@dataclass(frozen=True)
class TableDataset(Dataset):
    """Each model is fitted when a candidate first asks for it."""

    #: If False, no detection curve is sought, so that every gap is taken to be at random.
    seeks_censoring: bool = True

    @classmethod
    def of(cls, data: Dataset) -> Self:
        """The same rows as this class; the same object, if it is one already."""
        if isinstance(data, cls):
            return data
        return cls(**{field.name: getattr(data, field.name) for field in fields(data)})

    @staticmethod
    def rank_rows(values: np.ndarray, one_hot: Sequence[Sequence[int]], seed: int) -> np.ndarray:
        """As a table that is read in parts is sampled, which also keeps each pattern of gaps."""
        return matrix_ranks(values, one_hot, seed)

    def per_variable(self, rates: np.ndarray) -> np.ndarray:
        """The columns' rates, with a category's shared among its levels so that it counts once."""
        rates = rates.copy()
        for levels in map(list, self.one_hot):
            rates[levels] /= len(levels)
        return rates

    @cached_property
    def factors(self) -> FactorModel:
        """The factor model that takes every gap to be at random."""
        return FactorModel.fit(self.values)

    @cached_property
    def posterior(self) -> FactorPosterior:
        """Of these rows, under `factors`."""
        return self.factors.condition(self.values)

    @cached_property
    def censoring(self) -> Censoring | None:
        """One detection curve for all the columns, if the gaps show one."""
        return Censoring.find(self.values, self.is_level) if self.seeks_censoring else None

    @cached_property
    def is_censored(self) -> np.ndarray:
        """For each column, whether it follows that curve."""
        return self.censoring.columns if self.censoring else np.zeros_like(self.is_level)

    @cached_property
    def censored_factors(self) -> FactorModel:
        """The factor model that allows for that curve. Without one, it is `factors`."""
        return FactorModel.fit(self.values, self.censoring) if self.censoring else self.factors
