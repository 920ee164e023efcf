"""The training data of a blend that holds no rows, from which no candidate can keep one."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from mcr_core import Imputer, MatrixInput, MCRError, MCRWarning, listed
from mcr_tabular.detection.columns import CensoredColumns
from mcr_tabular.detection.detection import detect
from mcr_tabular.factors.censoring import Censoring
from mcr_tabular.factors.dataset import TableDataset
from mcr_tabular.factors.model import FactorModel
from mcr_tabular.sharing.disclosure import RareCells, rounded_outwards

Result = TypeVar("Result")

TOO_FEW_ROWS = (
    "This table has too few similar rows for a model that reveals none of them. Give more rows, or "
    "let the model keep rows (leave out --no-rows, or keep_rows=False)."
)


class RowFreeDataset(TableDataset):
    """What it works out for the candidates, and they then keep, has no value of a single row."""

    @cached_property
    def scaler(self) -> Any:  # The core's `Scaler`, which it does not export.
        scaler = super().scaler
        low, high = rounded_outwards(scaler.low, scaler.high)
        return replace(scaler, low=low, high=high)

    @cached_property
    def factors(self) -> FactorModel:
        model, _ = _shared_factors(self.values, None)
        return model

    @cached_property
    def censored_factors(self) -> FactorModel:
        if not self.censoring:
            return self.factors
        model, _ = _shared_factors(self.values, self.censoring)
        return model


def censored_without_lone_rows(data: TableDataset) -> CensoredColumns:
    """The model of the censored columns, without the rows that would get a factor each."""
    _, values = _shared_factors(data.values, None)
    limits = detect(values, data.is_level)
    if limits is None:
        raise MCRError(TOO_FEW_ROWS)
    return CensoredColumns.fit(values, limits)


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
        leverages = np.vecdot(scores, np.linalg.pinv(scores).T)
        alone = leverages > max_leverage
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
            f"Fewer than {Imputer.min_pooled_rows} rows have a value, or one that differs from the "
            f"usual, in {names}. Those values could reveal their rows, so a model that holds no "
            "rows does not learn from them, and its stated error leaves them out.",
            MCRWarning,
            stacklevel=3,
        )
    rest = matrix.rest
    if rest is None:
        return replace(matrix, values=hidden)

    def hidden_rest(function: Callable[[np.ndarray, np.ndarray], Result]) -> Iterable[Result]:
        return rest(partial(_on_hidden, rare, function))

    return replace(matrix, values=hidden, rest=hidden_rest)


def _on_hidden(
    rare: RareCells,
    function: Callable[[np.ndarray, np.ndarray], Result],
    values: np.ndarray,
    ranks: np.ndarray,
) -> Result:
    return function(rare.hidden(values), ranks)
