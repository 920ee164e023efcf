"""The training data of a blend that holds no rows, from which no candidate can keep one."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from mcr_core import Imputer, MatrixInput, MCRError, MCRWarning, listed
from mcr_tabular.detection.columns import CensoredColumns
from mcr_tabular.factors.censoring import Censoring
from mcr_tabular.factors.dataset import TableDataset
from mcr_tabular.factors.model import FactorModel
from mcr_tabular.sharing.disclosure import RareCells, rounded_outwards

TOO_FEW_ROWS = (
    "So few rows are alike here that any model of them would show single ones. Give more rows, or "
    "let the model keep rows (leave out --no-rows, or keep_rows=False)."
)


class RowFreeDataset(TableDataset):
    """What it works out for the candidates, and they then keep, has no value of a single row."""

    @cached_property
    def scaler(self) -> Any:
        scaler = super().scaler
        low, high = rounded_outwards(scaler.low, scaler.high)
        return replace(scaler, low=low, high=high)

    @cached_property
    def factors(self) -> FactorModel:
        return _shared_factors(self.values, None)[0]

    @cached_property
    def censored_factors(self) -> FactorModel:
        return _shared_factors(self.values, self.censoring)[0] if self.censoring else self.factors


def censored_without_lone_rows(data: TableDataset) -> CensoredColumns:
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


def without_rare_cells(matrix: MatrixInput) -> MatrixInput:
    """The values, and the rows beyond them, with gaps for the cells that set a few rows apart."""
    values = matrix.values
    rare = RareCells.find(values, matrix.one_hot)
    hidden = rare.hidden(values)
    if np.isnan(hidden).all():
        raise MCRError(TOO_FEW_ROWS)
    columns = np.flatnonzero((np.isnan(hidden) & ~np.isnan(values)).any(axis=0))
    if len(columns):
        names = listed(dict.fromkeys(matrix.names[column] for column in columns))
        warnings.warn(
            f"Fewer than {Imputer.min_pooled_rows} rows have a value, or any but the usual one, in "
            f"{names}. A model that holds no "
            "rows neither learns from those values nor states its error on them.",
            MCRWarning,
            stacklevel=3,
        )
    rest = matrix.rest
    if rest is None:
        return replace(matrix, values=hidden)
    return replace(
        matrix, values=hidden, rest=lambda function: rest(partial(_on_hidden, rare, function))
    )


def _on_hidden(rare: RareCells, function: Callable, values: np.ndarray, ranks: np.ndarray) -> Any:
    return function(rare.hidden(values), ranks)
