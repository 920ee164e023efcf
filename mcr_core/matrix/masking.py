"""Hide known values of held-out rows, in the patterns of the matrix's own gaps."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np

from mcr_core.data.dataset import Dataset, Splitter
from mcr_core.data.gaps import block_membership, has_block
from mcr_core.data.splitters import folds
from mcr_core.validation.design import is_learnable

#: Once about this many rows have been held out for a block, no further fold is fitted.
ENOUGH_ROWS = 300
#: If rows are held out in groups, it takes this many of those too.
ENOUGH_UNITS = 40
#: The rows in which blocks are hidden in one fold, for all blocks together.
BLOCK_ROWS = 4000
#: Likewise for the variables that have few isolated gaps or none, which new rows may still have.
ISOLATED_ROWS = 600
#: A far fold tests at most this many rows for a pattern, and learns from at most this many.
FAR_TESTED_ROWS = 250
FAR_TRAINING_ROWS = 3000
#: The far folds together get the time of this many ordinary fits, and each a second at most.
FAR_FITS = 4


class Pattern(NamedTuple):
    """Columns to hide: a whole block, or one variable as an isolated gap."""

    columns: np.ndarray
    whole: bool
    max_rows: int  #: in one fold


class FarFolds(NamedTuple):
    """The rows that each far fold holds out, and the blocks to hide in them."""

    rows: list[np.ndarray]
    blocks: list[np.ndarray]

    def training(self, data: Dataset) -> list[Dataset]:
        """Far from the data, more rows or more time would hardly tell the candidates apart."""
        if not self.rows:
            return []
        data = replace(data, effort=min(FAR_FITS * data.effort / len(self.rows), data.effort, 1))
        by_priority = np.argsort(Dataset.rank_rows(data.values, data.one_hot, 0))
        left = (by_priority[~np.isin(by_priority, held_out)] for held_out in self.rows)
        return [data.take(np.sort(rows[:FAR_TRAINING_ROWS])) for rows in left]


@dataclass(frozen=True)
class MaskedRows:
    """Held-out rows, each with the columns of one pattern hidden."""

    patterns: list[Pattern]
    pattern: np.ndarray
    shown: np.ndarray
    asked: np.ndarray  #: the cells of the pattern whose value is known
    origin: np.ndarray  #: the row of the untrimmed data
    unit: np.ndarray  #: that row, or its group
    fold: np.ndarray
    outlier: np.ndarray  #: no candidate learns from the row, in any fold
    far: np.ndarray  #: its fold is a far one
    weight: np.ndarray  #: how many rows it stands for

    @property
    def is_whole(self) -> np.ndarray:
        """For each row, whether its pattern is a whole block."""
        return np.array([pattern.whole for pattern in self.patterns], bool)[self.pattern]

    def take(self, rows: np.ndarray) -> "MaskedRows":
        arrays = (getattr(self, field.name)[rows] for field in fields(self)[1:])
        return MaskedRows(self.patterns, *arrays)


class _Batch(NamedTuple):
    """Some rows of one fold, in which the cells of one pattern are asked for."""

    pattern: int
    fold: int
    origin: np.ndarray
    shown: np.ndarray
    asked: np.ndarray


def in_missing_block(
    values: np.ndarray, blocks: list[np.ndarray], co_missing: list[np.ndarray]
) -> np.ndarray:
    """The cells whose row lacks most of their block. A gap elsewhere is an isolated one."""
    together = block_membership(co_missing, values.shape[1])
    lacks = 2 * (np.isnan(values) @ together) > together.sum(axis=0)
    return lacks @ block_membership(blocks, values.shape[1]).T > 0


def mask_patterns(
    data: Dataset, cv: Splitter, far: FarFolds, rng: np.random.Generator
) -> tuple[list[Dataset], MaskedRows]:
    """Each fold's training data, and the rows to fill. Folds are taken until enough are held out.

    Rows with an outlier are few and decide the squared error, so they are all tested.
    """
    values = data.untrimmed
    patterns = _patterns(data)
    n_blocks = len(data.gaps.blocks)
    kept = data.places
    testable = [
        data.gaps.pairs(values, pattern.columns)
        if pattern.whole
        else has_block(values, pattern.columns)
        for pattern in patterns
    ]
    training: list[Dataset] = []

    def hide(held_out: np.ndarray, fold: int, limits: list[int]) -> list[_Batch]:
        learnable = ~np.isnan(training[fold].values).all(axis=0)
        batches = []
        for index, (columns, whole, _) in enumerate(patterns):
            usable = testable[index][held_out] & learnable[columns].all()
            rows = rng.permutation(held_out[usable])[: limits[index]]
            shown = values[rows]
            asked = np.zeros(shown.shape, bool)
            asked[:, columns] = ~np.isnan(shown[:, columns])
            shown[:, columns] = np.nan
            if whole:
                shown = data.gaps.hide(shown, columns, rng)
            batches.append(_Batch(index, fold, rows, shown, asked))
        return batches

    def far_limit(index: int, held_out: np.ndarray) -> int:
        columns, _, max_rows = patterns[index]
        is_shifted = any(columns[0] in block for block in far.blocks)
        if is_shifted and is_learnable(np.flatnonzero(testable[index][kept]), held_out):
            return min(max_rows, FAR_TESTED_ROWS)
        return 0

    batches = []
    limits = [pattern.max_rows for pattern in patterns]
    rows_by_block = np.zeros(n_blocks)
    n_units = 0.0
    for fold, (training_rows, held_out) in enumerate(folds(data, cv, rng)):
        training.append(data.take(training_rows))
        of_fold = hide(kept[held_out], fold, limits)
        batches += of_fold
        rows_by_block += [len(batch.origin) for batch in of_fold[:n_blocks]]
        n_units += _count_units(
            data, np.concatenate([batch.origin for batch in of_fold[:n_blocks]])
        )
        n_rows = data.gaps.shares @ rows_by_block * np.sqrt(n_blocks)
        if n_rows >= ENOUGH_ROWS and n_units >= ENOUGH_UNITS:
            break
    outliers = np.setdiff1d(np.arange(len(values)), kept)
    if training and len(outliers):
        batches += hide(outliers, 0, limits)
    n_near = len(training)
    for dataset, held_out in zip(far.training(data), far.rows, strict=True):
        training.append(dataset)
        limits = [far_limit(index, held_out) for index in range(len(patterns))]
        batches += hide(kept[held_out], len(training) - 1, limits)

    masked = _join(data, patterns, batches, n_near)
    # Outliers are tested more often than other rows, and so each stands for fewer.
    is_outlier = np.isin(np.arange(len(values)), outliers)
    for index in range(len(patterns)):
        members = masked.pattern == index
        stratum = masked.outlier[members].astype(int)
        n_testable = np.bincount(is_outlier[testable[index]], minlength=2)
        masked.weight[members] = n_testable[stratum] / np.bincount(stratum, minlength=2)[stratum]
    return training, masked


def mask_cells(
    data: Dataset,
    cv: Splitter,
    far: FarFolds,
    hide: Callable[[np.ndarray, np.random.Generator], np.ndarray],
    rng: np.random.Generator,
) -> tuple[list[Dataset], MaskedRows]:
    """As `mask_patterns`, but `hide` marks the cells that each held-out row loses."""
    columns = np.arange(data.values.shape[1])
    patterns = [Pattern(columns, whole, BLOCK_ROWS) for whole in (False, True)]
    training: list[Dataset] = []
    batches = []

    def add_fold(dataset: Dataset, held_out: np.ndarray, max_rows: int) -> int:
        """Returns the number of rows in which something was hidden."""
        rows = rng.permutation(data.places[held_out])[:max_rows]
        values = data.untrimmed[rows]
        learnable = ~np.isnan(dataset.values).all(axis=0)
        hidden = hide(values.copy(), rng) & ~np.isnan(values) & learnable
        shown = np.where(hidden, np.nan, values)
        whole = in_missing_block(shown, data.gaps.blocks, data.gaps.co_missing)
        for index, pattern in enumerate(patterns):
            asked = hidden & (whole == pattern.whole)
            used = asked.any(axis=1)
            batches.append(_Batch(index, len(training), rows[used], shown[used], asked[used]))
        training.append(dataset)
        return int(hidden.any(axis=1).sum())

    n_rows = 0
    for training_rows, held_out in folds(data, cv, rng):
        n_rows += add_fold(data.take(training_rows), held_out, BLOCK_ROWS)
        if n_rows >= ENOUGH_ROWS:
            break
    n_near = len(training)
    for dataset, held_out in zip(far.training(data), far.rows, strict=True):
        add_fold(dataset, held_out, FAR_TESTED_ROWS)
    return training, _join(data, patterns, batches, n_near)


def _count_units(data: Dataset, origins: np.ndarray) -> float:
    """Without groups, the number of rows is all that counts."""
    if data.groups is None:
        return np.inf
    return len(np.unique(data.groups[np.isin(data.places, origins)]))


def _patterns(data: Dataset) -> list[Pattern]:
    """Every block, and every other variable alone, since new rows may lack any of them."""
    gaps = data.gaps
    n_blocks = len(gaps.blocks)
    budget = BLOCK_ROWS * np.sqrt(data.effort / 2)
    fewest = np.clip(10_000 / n_blocks, 4, 50)
    max_rows = int(np.clip(budget / n_blocks, fewest, BLOCK_ROWS / 2))
    patterns = [Pattern(block, True, max_rows) for block in gaps.blocks]

    # A variable that is a block by itself has been covered.
    covered = {tuple(together) for together in gaps.co_missing}
    isolated = [variable for variable in gaps.variables if tuple(variable) not in covered]
    total_rate = max(sum(gaps.isolated_rates[variable[0]] for variable in isolated), 0.1)
    for variable in isolated:
        by_rate = min(budget * gaps.isolated_rates[variable[0]] / total_rate, max_rows)
        n_rows = max(int(by_rate), ISOLATED_ROWS // len(isolated), 2)
        patterns.append(Pattern(variable, False, n_rows))
    return patterns


def _join(data: Dataset, patterns: list[Pattern], batches: list[_Batch], n_near: int) -> MaskedRows:
    """Ordered by pattern, with a weight of 1 for each row."""
    values = data.untrimmed
    nothing = _Batch(0, 0, np.zeros(0, int), values[:0], np.isnan(values[:0]))
    batches = sorted([nothing, *batches], key=lambda batch: batch.pattern)
    sizes = [len(batch.origin) for batch in batches]
    origin = np.concatenate([batch.origin for batch in batches])
    units = np.arange(len(values))
    if data.groups is not None:
        units[data.places] = len(values) + np.unique(data.groups, return_inverse=True)[1]
    fold = np.repeat([batch.fold for batch in batches], sizes)
    return MaskedRows(
        patterns,
        pattern=np.repeat([batch.pattern for batch in batches], sizes),
        shown=np.concatenate([batch.shown for batch in batches]),
        asked=np.concatenate([batch.asked for batch in batches]),
        origin=origin,
        unit=units[origin],
        fold=fold,
        outlier=~np.isin(origin, data.places),
        far=fold >= n_near,
        weight=np.ones(len(origin)),
    )
