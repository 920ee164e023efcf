"""Rows in groups, such as pupils in schools. Groups are numbered from 0."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from scipy.sparse import csr_array

CHANCE = 0.01
#: A column is a group's own if nearly every group agrees on it: real tables have typing errors.
AGREEING = 0.98
MOST = 0.8  # of a column's gaps, whose group must have a value there for best guesses to borrow
REGRESSED_ROWS = 10_000
EXPLAINED = 0.2  # the share of the variance within groups that is worth removing


def numbered(labels: Any) -> np.ndarray:
    """A row with no label is a group of its own."""
    groups = pd.factorize(pd.Series(labels))[0]
    return np.where(groups < 0, groups.max(initial=-1) + np.cumsum(groups < 0), groups)


def totals(values: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sum and the number of each group's known values, as (groups, columns)."""
    shape = groups.max(initial=-1) + 1, len(groups)
    members = csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))), shape)
    return members @ np.nan_to_num(values), members @ (1.0 - np.isnan(values))


def means(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """(groups, columns); NaN where a group has no value."""
    sums, counts = totals(values, groups)
    return sums / np.where(counts > 0, counts, np.nan)


def first(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """For each row, its group's first known value in each column."""
    return pd.DataFrame(values).groupby(groups).transform("first").to_numpy(float)


def constant_columns(values: np.ndarray, groups: np.ndarray) -> list[int]:
    """Those that vary between groups and not within them, beyond chance."""
    grouped = pd.DataFrame(values).groupby(groups)
    counts, distinct = grouped.count().to_numpy(), grouped.nunique().to_numpy()
    found = []
    for index, (count, kinds) in enumerate(zip(counts.T, distinct.T, strict=True)):
        if (repeated := count > 1).any() and (kinds[repeated] == 1).mean() >= AGREEING:
            commonest = pd.Series(values[:, index]).value_counts(normalize=True).iloc[0]
            # A rare event also leaves most groups in agreement.
            expected = (1 - commonest ** (count[repeated] - 1)).sum()
            if expected > 3 + 10 * (kinds > 1).sum():
                found.append(index)
    return found


def variance_ratio(values: np.ndarray, groups: np.ndarray) -> tuple[float, float]:
    """Of the variance between groups to that within, by analysis of variance; and its p-value."""
    groups = np.unique(groups, return_inverse=True)[1]
    sizes, rows = np.bincount(groups), len(groups)
    if not 1 < len(sizes) < rows:
        return 0.0, 1.0
    centres = np.bincount(groups, values) / sizes
    within = ((values - centres[groups]) ** 2).sum() / (rows - len(sizes))
    between = sizes @ (centres - values.mean()) ** 2 / (len(sizes) - 1)
    size = (rows - sizes @ sizes / rows) / (len(sizes) - 1)
    ratio = between / (within + 1e-9 * between + 1e-300)
    return max(ratio - 1, 0) / size, stats.f.sf(ratio, len(sizes) - 1, rows - len(sizes))


def lending_columns(values: np.ndarray, groups: np.ndarray) -> dict[int, tuple[float, float]]:
    """The columns where a group's other rows tell of a gap, with their mean and variance ratio."""
    found, counts = {}, totals(values, groups)[1]
    for index, column in enumerate(values.T):
        gaps = np.isnan(column)
        if gaps.any() and (counts[groups[gaps], index] > 0).mean() >= MOST:
            ratio, chance = variance_ratio(column[~gaps], groups[~gaps])
            if chance < CHANCE:
                found[index] = float(column[~gaps].mean()), float(ratio)
    return found


def within_slopes(
    values: np.ndarray, inputs: np.ndarray, groups: np.ndarray
) -> dict[int, np.ndarray]:
    """Of each column with gaps on the other `inputs`, within groups, where they explain much of it.

    Its residuals then tell of a group with less noise than the column itself does.
    """
    some, found = groups % (1 + len(values) // REGRESSED_ROWS) == 0, {}
    scale = np.where(np.ptp(inputs, axis=0) > 0, inputs.std(axis=0), 1)
    for index in np.flatnonzero(np.isnan(values).any(axis=0)).tolist():
        known = some & ~np.isnan(values[:, index])
        rows, own = inputs[known] / scale, np.unique(groups[known], return_inverse=True)[1]
        if (freedom := len(rows) - own.max(initial=-1) - 1) < 3 * len(scale):
            continue
        rows -= means(rows, own)[own]
        target, rows[:, index] = rows[:, index].copy(), 0
        slopes = np.linalg.solve(rows.T @ rows + np.eye(len(scale)), rows.T @ target)
        left = (target - rows @ slopes).var() * freedom / (freedom - len(scale))
        if left + 1e-9 < (1 - EXPLAINED) * target.var():
            found[index] = slopes / scale * scale[index]
    return found


def group_effects(
    values: np.ndarray, groups: np.ndarray, lending: dict[int, tuple[float, float]]
) -> np.ndarray:
    """The best linear prediction of each row's group effect, from the group's other rows."""
    centres, ratios = np.reshape(list(lending.values()), (-1, 2)).T
    centred = values[:, list(lending)] - centres
    sums, counts = (each[groups] for each in totals(centred, groups))
    return (sums - np.nan_to_num(centred)) / (counts - ~np.isnan(centred) + 1 / ratios)
