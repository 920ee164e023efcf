"""Hide known cells of a wide matrix as its own gaps fall: in other rows' patterns, or low."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mcr_core import folds
from mcr_tabular.factors.dataset import TableDataset

FOLDS, LARGE_FOLDS, LARGE_CELLS = 5, 3, 500_000
ENOUGH_CELLS = 400_000  # held out; further folds are not fitted
FEW_TESTS, SCATTERED = 5, 0.1  # a column with so few is also hidden at random, at this rate
UNCENSORED = 0.01  # a column that loses less to the limit shows its whole distribution
MIN_STAND_INS, MAX_STAND_INS = 0.05, 0.1  # shares of the columns: in all, and in one fold


class Fold(NamedTuple):
    training: TableDataset
    shown: np.ndarray  #: the tested rows
    origins: np.ndarray  #: their places in the data
    cells: tuple[np.ndarray, ...]  #: the hidden ones among them
    truth: np.ndarray
    column: np.ndarray  #: that each cell stands for


def mask_cells(data: TableDataset, cv: Any, rng: np.random.Generator) -> Iterator[Fold]:
    """Tested rows stay in the training data, less their hidden cells, as the rows with real gaps
    do. With groups or a splitter, which ask about new rows, they are left out.
    """
    if cv is None:
        cv = LARGE_FOLDS if data.values.size >= LARGE_CELLS and data.groups is None else FOLDS
    count, everyone = 0, np.arange(len(data.values))
    apart = data.groups is not None or not isinstance(cv, int)
    borrowed, stand_ins = _borrowed(data, rng) & ~data.is_censored, _stand_ins(data, rng)
    splits = list(folds(data, cv, rng))
    for index, (taught, tested) in enumerate(splits):
        values, hidden = data.values.copy(), np.zeros(data.values.shape, bool)
        hidden[tested], columns = borrowed[tested], np.arange(values.shape[1])
        if len(own := stand_ins[index :: len(splits)][: int(MAX_STAND_INS * len(columns))]):
            columns[own], values[:, own], hidden[:, own] = _censored(data, own, rng)
            tested = tested if apart else everyone
        taught = taught if apart else everyone
        shown = np.where(hidden, np.nan, values)
        learnable = ~np.isnan(shown[taught]).all(axis=0)
        cells = np.nonzero((hidden & learnable & ~np.isnan(values))[tested])
        if len(cells[0]) and learnable.any():
            training = replace(data, values=shown).take(taught)
            truth = values[tested][cells]
            yield Fold(training, shown[tested], tested, cells, truth, columns[cells[1]])
        if (count := count + len(cells[0])) >= ENOUGH_CELLS:
            return


def _borrowed(data: TableDataset, rng: np.random.Generator) -> np.ndarray:
    """Each row takes the gaps of another as well."""
    known, masks = ~np.isnan(data.values), data.gaps.sample_masks(len(data.values), rng)
    hidden = masks & known
    # In a mosaic, a row that lacks the other's remaining block would be left with nothing.
    left = (known & ~masks).sum(axis=1) / (~masks).sum(axis=1).clip(1)
    hidden &= (left >= left[hidden.any(axis=1)].max(initial=0) / 2)[:, None]
    scattered = (rng.random(known.shape) < SCATTERED) & (hidden.sum(axis=0) < FEW_TESTS)
    for levels in map(list, data.one_hot):
        scattered[:, levels] = scattered[:, levels[:1]]
    return hidden | scattered


def _stand_ins(data: TableDataset, rng: np.random.Generator) -> np.ndarray:
    """The columns that the detection limit hardly touches, in random order."""
    if data.censoring is None:
        return np.zeros(0, int)
    columns = np.flatnonzero(data.censoring.columns)
    rates = data.censoring.rates[columns]
    return rng.permutation(columns[rates <= max(UNCENSORED, np.quantile(rates, MIN_STAND_INS))])


def _censored(
    data: TableDataset, own: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, ...]:
    """Move each of these columns to the mean and spread of a random one, and apply the curve.

    No known value lies as low as the gaps do, but these do, and their truth is known.
    """
    assert data.censoring
    mean, deviation = data.censoring.mean, np.sqrt(data.censoring.variance)
    others = rng.choice(np.flatnonzero(data.censoring.columns), len(own))
    moved = mean[others] + deviation[others] * (data.values[:, own] - mean[own]) / deviation[own]
    return others, moved, rng.random(moved.shape) < data.censoring.curve.chance(moved)
