"""Learn from the rows of a large table that are not in its sample."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Protocol, TypeVar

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

Result = TypeVar("Result")


class OtherRows(Protocol):
    """The rows of a table that are not in its sample, which are seen a part at a time."""

    def __call__(self, function: Callable[[np.ndarray, np.ndarray], Result], /) -> Iterable[Result]:
        """For each part, the result of a function of its values and their ranks."""


class _PartSummary(NamedTuple):
    sums: list  #: of all the part's rows, for `StreamedRegression`
    rows: np.ndarray  #: those that rank low enough to be kept
    ranks: np.ndarray


def left_out(matrix: MatrixInput, data: Dataset) -> OtherRows | None:
    """The matrix's rows that the data leave out, and then those beyond the matrix.

    With groups there are none: the other rows of a held-out group would give its values away.
    """
    values = matrix.values
    rows = np.setdiff1d(np.arange(len(values)), np.asarray(data.sampled))
    if data.wide or data.groups is not None or not (matrix.rest or len(rows)):
        return None

    def other_rows(function: Callable[[np.ndarray, np.ndarray], Result]) -> Iterator[Result]:
        ranks = matrix_ranks(values, data.one_hot, 0)
        size = PART_CELLS // values.shape[1]
        for start in range(0, len(rows), size):
            part = rows[start : start + size]
            yield function(values[part], ranks[part])
        if matrix.rest:
            yield from matrix.rest(function)

    return other_rows


def enlarged(data: Dataset, rest: OtherRows, seconds: float = math.inf) -> Dataset | None:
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
    share_of_gaps_helped = data.gaps.shares @ (np.array(gains) >= WORTHWHILE)
    if share_of_gaps_helped < 0.5:
        return None
    values = np.vstack([data.values, more_rows])
    budget = min(data.effort * math.sqrt(len(values) / len(data.values)), seconds)
    larger = replace(data, values=values, effort=budget, kept=None)
    # Set its cached properties, which it would otherwise work out from the rows that it has.
    vars(larger).update(scaler=data.scaler, linear=regression.model(sums))
    return larger


def _summarise(
    regression: StreamedRegression, size: int, values: np.ndarray, ranks: np.ndarray
) -> _PartSummary:
    """Of one part, with its outliers treated as the sample's were."""
    scaler = regression.scaler
    has_outlier = scaler.beyond(values).any(axis=1)
    kept = ~has_outlier | (has_outlier.sum() > MAX_OUTLIER_SHARE * len(values))
    values = values[kept].clip(*scaler.fences())
    ranks = ranks[kept]
    is_low = ranks < size
    return _PartSummary(regression.sums(values), values[is_low], ranks[is_low])


def _count_with_block(values: np.ndarray, block: np.ndarray) -> int:
    """The number of rows that have at least half of a block."""
    return int((np.isnan(values[:, block]).mean(axis=1) <= 0.5).sum())
