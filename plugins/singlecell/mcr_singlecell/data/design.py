"""The batch and the covariates of cells: where they are found, and how a model knows them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mcr_core import MCRError, stored
from mcr_singlecell.data.pseudonyms import pseudonyms

#: A column with more levels is more likely to name cells than batches.
MAX_LEVELS = 1000


@stored("singlecell-design")
@dataclass(frozen=True)
class Design:
    """The batch and the covariates that a model was fitted with."""

    batch_key: str | None
    #: Of the batch and of each categorical covariate. They are kept as pseudonyms.
    levels: dict[str, list[str]]
    continuous: list[str]  #: the names of the numeric covariates

    def __post_init__(self) -> None:
        levels = {key: pseudonyms(names).tolist() for key, names in self.levels.items()}
        object.__setattr__(self, "levels", levels)

    @classmethod
    def of(cls, obs: pd.DataFrame, batch_key: str | None) -> "Design":
        """From a table of the batch and the covariates alone."""
        levels = {}
        continuous = []
        for key in obs:
            if key != batch_key and pd.api.types.is_numeric_dtype(obs[key]):
                continuous.append(key)
                continue
            levels[key] = sorted(set(labels(obs[key])))
            if len(levels[key]) > MAX_LEVELS:
                raise MCRError(
                    f"obs[{key!r}] has {len(levels[key]):,} different values, and the limit for a "
                    f"batch or a category is {MAX_LEVELS:,}. Is it the right column?"
                )
        return cls(batch_key, levels, continuous)

    @property
    def keys(self) -> list[str]:
        return [*self.levels, *self.continuous]

    def codes(self, obs: pd.DataFrame, key: str) -> np.ndarray:
        """Each cell's level by number; -1 for a new one."""
        return pd.Index(self.levels[key]).get_indexer(pseudonyms(labels(obs[key])))


def find_columns(
    tables: list[pd.DataFrame], cells: pd.Index, keys: Sequence[str], *, allow_gaps: bool = False
) -> pd.DataFrame:
    """These columns for these cells. Each cell's value is from the first table that has one."""
    found = pd.DataFrame(index=cells)
    for key in keys:
        columns = [table[key].dropna() for table in tables if key in table]
        if not columns:
            names = dict.fromkeys(str(name) for table in tables for name in table)
            raise MCRError(f"No obs has a column {key!r}. There are: {', '.join(names) or 'none'}.")
        dtype = float if pd.api.types.is_numeric_dtype(columns[0]) else str
        values = pd.concat([column.astype(dtype) for column in columns])
        found[key] = values[~values.index.duplicated()].reindex(cells)
        gaps = found[key].isna() | found[key].isin([np.inf, -np.inf])
        if gaps.any() and not allow_gaps:
            raise MCRError(
                f"obs[{key!r}] has no value for {gaps.sum():,} cells, such as {cells[gaps][0]!r}. "
                "Give them one."
            )
    return found


def batches_of(obs: pd.DataFrame, batch_key: str | None) -> np.ndarray:
    """The pseudonym of each cell's batch. With no key, all the cells are of one."""
    if batch_key is None:
        return np.full(len(obs), "", object)
    return pseudonyms(labels(obs[batch_key]))


def labels(column: pd.Series) -> np.ndarray:
    """A column as text, so that batch 1 is the same as an integer, a float or a category."""
    return column.astype(str).str.removesuffix(".0").to_numpy(object)
