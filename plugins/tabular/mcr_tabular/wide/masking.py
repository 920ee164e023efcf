"""Hide known cells of a wide matrix as its own gaps fall: in other rows' patterns, or low.

No known value lies as low as a censored gap does. So some abundant columns serve as stand-ins: each
is moved to the mean and spread of a censored column, and then loses what the detection curve takes.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sklearn.model_selection import BaseCrossValidator

from mcr_core import folds
from mcr_tabular.factors.censoring import Censoring
from mcr_tabular.factors.dataset import TableDataset


class WideFold(NamedTuple):
    """A fold's training data, and the rows in which it has hidden some cells."""

    training: TableDataset
    shown: np.ndarray  #: the tested rows, without the hidden cells
    origins: np.ndarray  #: their places in the data
    cells: tuple[np.ndarray, ...]  #: the row and the column in `shown` of each hidden cell
    truth: np.ndarray  #: the value of each
    column: np.ndarray  #: the column that each stands for: its own, unless it is a stand-in's


def mask_cells(
    data: TableDataset,
    cv: int | BaseCrossValidator | None,
    rng: np.random.Generator,
    *,
    enough_cells: int = 400_000,
    max_stand_ins: float = 0.1,
) -> Iterator[WideFold]:
    """The folds, until `enough_cells` are hidden. Each has up to a share of columns as stand-ins.

    Tested rows stay in the training data, less their hidden cells, as the rows with real gaps do.
    With groups or a splitter, which ask about new rows, they are left out.
    """
    n_rows, width = data.values.shape
    if cv is None:
        cv = _default_folds(data)
    tests_new_rows = data.groups is not None or not isinstance(cv, int)
    borrowed = _borrowed_gaps(data, rng) & ~data.is_censored
    all_stand_ins = _abundant_columns(data.censoring, rng) if data.censoring else np.zeros(0, int)
    splits = list(folds(data, cv, rng))
    n_hidden = 0
    for index, (training_rows, tested_rows) in enumerate(splits):
        values = data.values.copy()
        hidden = np.zeros(values.shape, bool)
        hidden[tested_rows] = borrowed[tested_rows]
        stands_for = np.arange(width)
        stand_ins = all_stand_ins[index :: len(splits)][: int(max_stand_ins * width)]
        if data.censoring and len(stand_ins):
            targets, moved = _moved_to_random_columns(data.values, stand_ins, data.censoring, rng)
            stands_for[stand_ins] = targets
            values[:, stand_ins] = moved
            hidden[:, stand_ins] = rng.random(moved.shape) < data.censoring.curve.chance(moved)
        if not tests_new_rows:
            training_rows = np.arange(n_rows)
            if len(stand_ins):
                tested_rows = training_rows

        shown = np.where(hidden, np.nan, values)
        is_learnable = ~np.isnan(shown[training_rows]).all(axis=0)
        row, column = np.nonzero((hidden & is_learnable & ~np.isnan(values))[tested_rows])
        if len(row):
            yield WideFold(
                training=replace(data, values=shown).take(training_rows),
                shown=shown[tested_rows],
                origins=tested_rows,
                cells=(row, column),
                truth=values[tested_rows[row], column],
                column=stands_for[column],
            )
        n_hidden += len(row)
        if n_hidden >= enough_cells:
            return


def _default_folds(data: TableDataset, *, large_cells: int = 500_000) -> int:
    return 3 if data.values.size >= large_cells and data.groups is None else 5


def _borrowed_gaps(
    data: TableDataset, rng: np.random.Generator, *, min_tests: int = 5, scattered_rate: float = 0.1
) -> np.ndarray:
    """The cells to hide, when each row takes the gaps of another as well.

    A column that would lose under `min_tests` cells is also hidden at random, at `scattered_rate`.
    """
    is_known = ~np.isnan(data.values)
    masks = data.gaps.sample_masks(len(data.values), rng)
    hidden = masks & is_known
    # In a mosaic, a row that lacks the other's remaining block would be left with nothing.
    share_left = (is_known & ~masks).sum(axis=1) / (~masks).sum(axis=1).clip(1)
    most_left = share_left[hidden.any(axis=1)].max(initial=0)
    hidden[share_left < most_left / 2] = False

    scattered = (rng.random(hidden.shape) < scattered_rate) & (hidden.sum(axis=0) < min_tests)
    for levels in map(list, data.one_hot):  # A category is hidden whole.
        scattered[:, levels] = scattered[:, levels[:1]]
    return hidden | scattered


def _abundant_columns(
    censoring: Censoring,
    rng: np.random.Generator,
    *,
    max_rate: float = 0.01,
    min_share: float = 0.05,
) -> np.ndarray:
    """In random order, the columns that show their whole distribution.

    They lose at most `max_rate` to the limit, or are among the `min_share` that lose least.
    """
    columns = np.flatnonzero(censoring.columns)
    rates = censoring.rates[columns]
    return rng.permutation(columns[rates <= max(max_rate, np.quantile(rates, min_share))])


def _moved_to_random_columns(
    values: np.ndarray, stand_ins: np.ndarray, censoring: Censoring, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A censored column for each stand-in, and the stand-ins' values with its mean and spread."""
    mean = censoring.mean
    deviation = np.sqrt(censoring.variance)
    targets = rng.choice(np.flatnonzero(censoring.columns), len(stand_ins))
    centred = values[:, stand_ins] - mean[stand_ins]
    return targets, mean[targets] + deviation[targets] * centred / deviation[stand_ins]
