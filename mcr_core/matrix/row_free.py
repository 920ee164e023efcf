"""The training data of a blend that holds no rows, from which no candidate can keep one."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from mcr_core.data.censoring import Censoring
from mcr_core.data.dataset import Dataset
from mcr_core.data.factors import FactorModel
from mcr_core.data.rest import Rest
from mcr_core.data.scaling import Scaler
from mcr_core.errors import MCRError, MCRWarning, listed
from mcr_core.imputers.low_rank import LeftCensoredImputer, LowRankImputer
from mcr_core.interfaces.imputer import Imputer
from mcr_core.matrix.censored import CensoredColumns
from mcr_core.stacking.candidates import Candidate
from mcr_core.stacking.disclosure import RareCells, rounded_outwards

FACTOR_IMPUTERS = (LowRankImputer, LeftCensoredImputer)
TOO_FEW_ROWS = (
    "So few rows are alike here that any model of them would show single ones. Give more rows, or "
    "let the model keep rows (leave out --no-rows, or keep_rows=False)."
)


class RowFreeDataset(Dataset):
    """What it works out for the candidates, and they then keep, has no value of a single row."""

    @classmethod
    def of(cls, data: Dataset) -> "RowFreeDataset":
        return cls(**{field.name: getattr(data, field.name) for field in fields(data)})

    @cached_property
    def scaler(self) -> Scaler:
        scaler = Scaler.fit(self.values, self.one_hot)
        low, high = rounded_outwards(scaler.low, scaler.high)
        return replace(scaler, low=low, high=high)

    @cached_property
    def factors(self) -> FactorModel:
        return _shared_factors(self.values, None)[0]

    @cached_property
    def censored_factors(self) -> FactorModel:
        return _shared_factors(self.values, self.censoring)[0] if self.censoring else self.factors


def censored_without_lone_rows(data: Dataset) -> CensoredColumns:
    """Their model has factors too."""
    _, values = _shared_factors(data.values, None)
    censored = CensoredColumns.find(replace(data, values=values, untrimmed=values))
    if censored is None:
        raise MCRError(TOO_FEW_ROWS)
    return censored


def _shared_factors(
    values: np.ndarray, censoring: Censoring | None, *, max_leverage: float = 0.9
) -> tuple[FactorModel, np.ndarray]:
    """A factor model, and the rows that it was fitted to.

    A row unlike all others gets a factor to itself, whose loadings are that row. Its scores then
    have a leverage near 1, and the model is fitted again without it.
    """
    while True:
        model = FactorModel.fit(values, censoring)
        scores = model.condition(values).scores
        alone = np.vecdot(scores, np.linalg.pinv(scores).T) > max_leverage
        if not alone.any():
            return model, values
        values = values[~alone]
        if len(values) < Imputer.min_pooled_rows:
            raise MCRError(TOO_FEW_ROWS)


def without_rare_cells(
    values: np.ndarray, one_hot: Sequence[Sequence[int]], rest: Rest | None, names: list[str]
) -> tuple[np.ndarray, Rest | None]:
    """The values, and the rows beyond them, with gaps for the cells that set a few rows apart."""
    rare = RareCells.find(values, one_hot)
    hidden = rare.hidden(values)
    if np.isnan(hidden).all():
        raise MCRError(TOO_FEW_ROWS)
    if len(columns := np.flatnonzero((np.isnan(hidden) & ~np.isnan(values)).any(axis=0))):
        warnings.warn(
            f"Fewer than {Imputer.min_pooled_rows} rows have a value, or any but the usual one, in "
            f"{listed(dict.fromkeys(names[column] for column in columns))}. A model that holds no "
            "rows neither learns from those values nor states its error on them.",
            MCRWarning,
            stacklevel=3,
        )
    if rest is None:
        return hidden, None
    return hidden, lambda function: rest(partial(_on_hidden, rare, function))


def _on_hidden(rare: RareCells, function: Callable, values: np.ndarray, ranks: np.ndarray) -> Any:
    return function(rare.hidden(values), ranks)


def vouched_for(candidates: dict[str, Candidate]) -> dict[str, Candidate]:
    """The factor models keep nothing but the factors of their `RowFreeDataset`."""
    return {
        name: replace(candidate, row_free=type(candidate.estimator) in FACTOR_IMPUTERS)
        for name, candidate in candidates.items()
    }
