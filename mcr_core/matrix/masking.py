"""Hide known values of held-out rows, in the patterns of the matrix's own gaps."""

from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np

from mcr_core.data.dataset import Dataset
from mcr_core.data.gaps import has_block
from mcr_core.data.splitters import folds

ENOUGH_ROWS = 300
BLOCK_ROWS, ISOLATED_ROWS = 4000, 600  # for all patterns together


class Pattern(NamedTuple):
    """Columns to hide: a whole block, or one variable as an isolated gap."""

    columns: np.ndarray
    whole: bool
    limit: int  #: rows a fold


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
        return MaskedRows(self.patterns, *(getattr(self, f.name)[rows] for f in fields(self)[1:]))


def mask_rows(data: Dataset, cv: Any, rng: np.random.Generator) -> tuple[list[Dataset], MaskedRows]:
    """Each fold's training data, and the rows to fill. Folds are taken until enough are held out.

    Rows with an outlier are few and decide the squared error, so they are all tested.
    """
    values, patterns, blocks = data.untrimmed, _patterns(data), len(data.gaps.blocks)
    kept = np.arange(len(values)) if data.kept is None else data.kept
    is_outlier = ~np.isin(np.arange(len(values)), kept)
    training: list[Dataset] = []
    parts = [(np.zeros(0, int), values[:0], np.zeros(0, int), np.zeros(0, int))]
    counts = np.zeros(len(patterns))
    testable = [(data.gaps.pairs if p.whole else has_block)(values, p.columns) for p in patterns]

    def hide(held_out: np.ndarray, fold: int) -> np.ndarray:
        learnable = ~np.isnan(training[fold].values).all(axis=0)
        for index, (columns, whole, limit) in enumerate(patterns):
            usable = testable[index][held_out] & learnable[columns].all()
            rows = rng.permutation(held_out[usable])[:limit]
            shown = values[rows]
            shown[:, columns] = np.nan
            shown = data.gaps.hide(shown, columns, rng) if whole else shown
            parts.append((np.full(len(rows), index), shown, rows, np.full(len(rows), fold)))
        return np.array([len(part[0]) for part in parts[-len(patterns) :]])

    for fold, (rows, held_out) in enumerate(folds(data, cv, rng)):
        training.append(data.take(rows))
        counts += hide(kept[held_out], fold)
        if data.gaps.shares @ counts[:blocks] * np.sqrt(blocks) >= ENOUGH_ROWS:
            break
    if training and is_outlier.any():
        hide(np.flatnonzero(is_outlier), 0)
    pattern, shown, origin, fold_of = map(np.concatenate, zip(*parts, strict=True))
    asked, weight = np.zeros(shown.shape, bool), np.ones(len(origin))
    for index, (columns, *_) in enumerate(patterns):
        own = np.flatnonzero(pattern == index)
        asked[np.ix_(own, columns)] = ~np.isnan(values[np.ix_(origin[own], columns)])
        stratum = is_outlier[origin[own]].astype(int)
        known = np.bincount(is_outlier[testable[index]], minlength=2)
        weight[own] = known[stratum] / np.bincount(stratum, minlength=2)[stratum]
    units = np.arange(len(values))
    if data.groups is not None:
        units[kept] = len(values) + np.unique(data.groups, return_inverse=True)[1]
    described = origin, units[origin], fold_of, is_outlier[origin], weight
    masked = MaskedRows(patterns, pattern, shown, asked, *described)
    return training, masked.take(np.argsort(pattern, kind="stable"))


def _patterns(data: Dataset) -> list[Pattern]:
    """Every block, and every other variable alone, since new rows may lack any of them."""
    gaps, budget = data.gaps, BLOCK_ROWS * np.sqrt(data.effort / 2)
    limit = int(np.clip(budget / len(gaps.blocks), np.clip(10_000 / len(gaps.blocks), 4, 50), 2000))
    patterns = [Pattern(block, True, limit) for block in gaps.blocks]
    alone = {tuple(together) for together in gaps.co_missing}
    isolated = [variable for variable in gaps.variables if tuple(variable) not in alone]
    total = max(sum(gaps.isolated_rates[variable[0]] for variable in isolated), 0.1)
    for variable in isolated:
        earned = min(budget * gaps.isolated_rates[variable[0]] / total, limit)
        patterns.append(
            Pattern(variable, False, max(int(earned), ISOLATED_ROWS // len(isolated), 2))
        )
    return patterns
