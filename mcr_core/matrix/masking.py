"""Hide known values of held-out rows, in the patterns of the matrix's own gaps."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np

from mcr_core.data.dataset import Dataset, Splitter
from mcr_core.data.gaps import has_block
from mcr_core.data.splitters import folds

#: Once about this many rows have been held out for a block, no further fold is fitted.
ENOUGH_ROWS = 300
#: The rows in which blocks are hidden in one fold, for all blocks together.
BLOCK_ROWS = 4000
#: Likewise for the variables that have few isolated gaps or none, which new rows may still have.
ISOLATED_ROWS = 600


class Pattern(NamedTuple):
    """Columns to hide: a whole block, or one variable as an isolated gap."""

    columns: np.ndarray
    whole: bool
    max_rows: int  #: in one fold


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
    weight: np.ndarray  #: how many rows it stands for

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
    whole = np.zeros(values.shape, bool)
    for block, together in zip(blocks, co_missing, strict=True):
        whole[:, block] = ~has_block(values, together)[:, None]
    return whole


def mask_patterns(
    data: Dataset, cv: Splitter, rng: np.random.Generator
) -> tuple[list[Dataset], MaskedRows]:
    """Each fold's training data, and the rows to fill. Folds are taken until enough are held out.

    Rows with an outlier are few and decide the squared error, so they are all tested.
    """
    values = data.untrimmed
    patterns = _patterns(data)
    n_blocks = len(data.gaps.blocks)
    kept = _kept(data)
    testable = [
        data.gaps.pairs(values, pattern.columns)
        if pattern.whole
        else has_block(values, pattern.columns)
        for pattern in patterns
    ]
    training: list[Dataset] = []

    def hide(held_out: np.ndarray, fold: int) -> list[_Batch]:
        learnable = ~np.isnan(training[fold].values).all(axis=0)
        batches = []
        for index, (columns, whole, max_rows) in enumerate(patterns):
            usable = testable[index][held_out] & learnable[columns].all()
            rows = rng.permutation(held_out[usable])[:max_rows]
            shown = values[rows]
            asked = np.zeros(shown.shape, bool)
            asked[:, columns] = ~np.isnan(shown[:, columns])
            shown[:, columns] = np.nan
            if whole:
                shown = data.gaps.hide(shown, columns, rng)
            batches.append(_Batch(index, fold, rows, shown, asked))
        return batches

    batches = []
    rows_by_block = np.zeros(n_blocks)
    for fold, (training_rows, held_out) in enumerate(folds(data, cv, rng)):
        training.append(data.take(training_rows))
        of_fold = hide(kept[held_out], fold)
        batches += of_fold
        rows_by_block += [len(batch.origin) for batch in of_fold[:n_blocks]]
        if data.gaps.shares @ rows_by_block * np.sqrt(n_blocks) >= ENOUGH_ROWS:
            break
    outliers = np.setdiff1d(np.arange(len(values)), kept)
    if training and len(outliers):
        batches += hide(outliers, 0)

    masked = _join(data, patterns, batches)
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
    hide: Callable[[np.ndarray, np.random.Generator], np.ndarray],
    rng: np.random.Generator,
) -> tuple[list[Dataset], MaskedRows]:
    """As `mask_patterns`, but `hide` marks the cells that each held-out row loses."""
    columns = np.arange(data.values.shape[1])
    patterns = [Pattern(columns, whole, BLOCK_ROWS) for whole in (False, True)]
    training = []
    batches = []
    n_rows = 0
    for fold, (training_rows, held_out) in enumerate(folds(data, cv, rng)):
        training.append(data.take(training_rows))
        rows = rng.permutation(_kept(data)[held_out])[:BLOCK_ROWS]
        values = data.untrimmed[rows]
        learnable = ~np.isnan(training[fold].values).all(axis=0)
        hidden = hide(values.copy(), rng) & ~np.isnan(values) & learnable
        shown = np.where(hidden, np.nan, values)
        whole = in_missing_block(shown, data.gaps.blocks, data.gaps.co_missing)
        for index, pattern in enumerate(patterns):
            asked = hidden & (whole == pattern.whole)
            used = asked.any(axis=1)
            batches.append(_Batch(index, fold, rows[used], shown[used], asked[used]))
        n_rows += hidden.any(axis=1).sum()
        if n_rows >= ENOUGH_ROWS:
            break
    return training, _join(data, patterns, batches)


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


def _join(data: Dataset, patterns: list[Pattern], batches: list[_Batch]) -> MaskedRows:
    """Ordered by pattern, with a weight of 1 for each row."""
    values = data.untrimmed
    nothing = _Batch(0, 0, np.zeros(0, int), values[:0], np.isnan(values[:0]))
    batches = sorted([nothing, *batches], key=lambda batch: batch.pattern)
    sizes = [len(batch.origin) for batch in batches]
    origin = np.concatenate([batch.origin for batch in batches])
    units = np.arange(len(values))
    if data.groups is not None:
        units[_kept(data)] = len(values) + np.unique(data.groups, return_inverse=True)[1]
    return MaskedRows(
        patterns,
        pattern=np.repeat([batch.pattern for batch in batches], sizes),
        shown=np.concatenate([batch.shown for batch in batches]),
        asked=np.concatenate([batch.asked for batch in batches]),
        origin=origin,
        unit=units[origin],
        fold=np.repeat([batch.fold for batch in batches], sizes),
        outlier=~np.isin(origin, _kept(data)),
        weight=np.ones(len(origin)),
    )


def _kept(data: Dataset) -> np.ndarray:
    """Each training row's place in the untrimmed data."""
    return np.arange(len(data.untrimmed)) if data.kept is None else data.kept
