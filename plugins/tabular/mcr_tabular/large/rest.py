"""Learn from the rows of a large table that are not in its sample."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mcr_core import Dataset, MatrixInput, StreamedRegression
from mcr_tabular.large.census import lowest_ranked, matrix_ranks

#: So many more rows and cells fit in memory, for the candidates that are `scalable`.
MORE_ROWS = 2_000_000
MORE_CELLS = 20_000_000
#: The size of one part of a matrix that is in memory.
PART_CELLS = 2_000_000
#: More rows are worth a longer fit if they add this share to those that know a block.
WORTHWHILE = 0.25
#: As in the sample: if more of a part's rows hold an outlier, they are learned from.
MAX_OUTLIER_SHARE = 0.05

#: It takes a function of one part's values and their ranks, and gives the result for each part.
Rest = Callable[[Callable[[np.ndarray, np.ndarray], Any]], Any]


class _PartSummary(NamedTuple):
    sums: list
    rows: np.ndarray  #: those that rank low enough to be kept
    ranks: np.ndarray


def left_out(matrix: MatrixInput, data: Dataset) -> Rest | None:
    """The matrix's rows that the data leave out, and then those beyond the matrix.

    With groups there are none: the other rows of a held-out group would give its values away.
    """
    values = matrix.values
    rows = np.setdiff1d(np.arange(len(values)), np.asarray(data.sampled))
    if data.wide or data.groups is not None or not (matrix.rest or len(rows)):
        return None

    def rest(function: Callable[[np.ndarray, np.ndarray], Any]) -> Iterator[Any]:
        ranks = matrix_ranks(values, data.one_hot, 0)
        size = PART_CELLS // values.shape[1]
        for start in range(0, len(rows), size):
            part = rows[start : start + size]
            yield function(values[part], ranks[part])
        if matrix.rest:
            yield from matrix.rest(function)

    return rest


def enlarged(data: Dataset, rest: Rest, seconds: float = math.inf) -> Dataset | None:
    """The data with as many of the other rows as fit in memory, and a linear model of them all.

    None if the sample holds nearly all rows that know the gaps' columns. `seconds` caps one fit.
    """
    regression = StreamedRegression(data)
    sums = regression.sums(data.values)
    size = min(MORE_ROWS, MORE_CELLS // data.values.shape[1])

    def pieces() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for part in rest(partial(_summarise, regression, size)):
            sums[:] = [total + more for total, more in zip(sums, part.sums, strict=True)]
            yield part.rows, part.ranks

    more_rows, _ = lowest_ranked(pieces(), size, np.concatenate)
    gains = [
        _count_with_block(more_rows, block) / max(_count_with_block(data.values, block), 1)
        for block in data.gaps.blocks
    ]
    if data.gaps.shares @ (np.array(gains) >= WORTHWHILE) < 0.5:
        return None
    values = np.vstack([data.values, more_rows])
    budget = min(data.effort * math.sqrt(len(values) / len(data.values)), seconds)
    larger = replace(data, values=values, effort=budget, kept=None)
    # These take the place of those that it would work out from its own rows.
    vars(larger).update(scaler=data.scaler, linear=regression.model(sums))
    return larger


def _summarise(
    regression: StreamedRegression, size: int, values: np.ndarray, ranks: np.ndarray
) -> _PartSummary:
    scaler = regression.scaler
    has_outlier = scaler.beyond(values).any(axis=1)
    kept = ~has_outlier | (has_outlier.sum() > MAX_OUTLIER_SHARE * len(values))
    values = values[kept].clip(*scaler.fences())
    ranks = ranks[kept]
    return _PartSummary(regression.sums(values), values[ranks < size], ranks[ranks < size])


def _count_with_block(values: np.ndarray, block: np.ndarray) -> int:
    """The rows that have at least half of it."""
    return int((np.isnan(values[:, block]).mean(axis=1) <= 0.5).sum())
