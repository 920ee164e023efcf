"""Bound the memory of a table with many levels, each of which is a column of the blend's matrix."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mcr_core import generator
from mcr_tabular.compact import CompactTable
from mcr_tabular.large.census import Census
from mcr_tabular.rules import groups as grouping
from mcr_tabular.schema import Schema
from mcr_tabular.wide.shape import has_many_levels

# A fit holds about forty copies of its matrix, and filling holds about ten of a part.
LEARNED_CELLS = 4_000_000
PART_CELLS = 4_000_000


def learned_rows(table: CompactTable, schema: Schema, random_state: Any) -> CompactTable:
    """The rows to expand for a fit: all, unless that would take too much memory."""
    values, _ = table
    size = LEARNED_CELLS // schema.spans[-1].stop
    if len(values) <= size or not has_many_levels(schema.one_hot, len(values)):
        return table
    known = ~np.isnan(values)
    seed = int(generator(random_state).integers(2**31))
    ranks = Census.count(known, {}, 0, seed).ranks(known, {}, 0)
    return _take(table, np.sort(np.argsort(ranks, kind="stable")[:size]))


def in_parts(
    function: Callable[[CompactTable], np.ndarray],
    table: CompactTable,
    schema: Schema,
    copies: int = 1,
) -> np.ndarray:
    """Call a function that expands its table on a few rows at a time. Groups stay whole.

    Its result has the shape (..., rows, columns), and it holds `copies` of the expanded rows.
    """
    values, groups = table
    size = max(PART_CELLS // (schema.spans[-1].stop * copies), 1)
    if len(values) <= size or not has_many_levels(schema.one_hot, len(values)):
        return function(table)
    groups = np.arange(len(values)) if groups is None else groups
    part_of_group = np.bincount(groups).cumsum() // size
    parts = part_of_group[groups]
    joined = None
    for part in np.unique(parts):
        rows = np.flatnonzero(parts == part)
        result = function(_take(table, rows))
        if joined is None:
            joined = np.empty((*result.shape[:-2], len(groups), result.shape[-1]))
        joined[..., rows, :] = result
    assert joined is not None
    return joined


def _take(table: CompactTable, rows: np.ndarray) -> CompactTable:
    values, groups = table
    return CompactTable(values[rows], None if groups is None else grouping.numbered(groups[rows]))
