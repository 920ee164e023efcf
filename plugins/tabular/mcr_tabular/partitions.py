"""A Dask DataFrame in blocks of rows that do not depend on its partitions, nor then do results."""

import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from mcr_core import map_parts, threads_for
from mcr_tabular.sampling import sampling_seed

__all__ = ["Blocks", "is_dask", "map_rows", "whole_seed"]

POSITION = "__position__"
TASKS = {"shuffle_method": "tasks"}  # The other method takes only what Arrow can hold.


def is_dask(data: Any) -> bool:
    return isinstance(data, getattr(sys.modules.get("dask.dataframe"), "DataFrame", ()))


def map_rows(frame: Any, function: Callable[[pd.DataFrame], pd.DataFrame]) -> Any:
    """Lazily, for a function that treats each row apart from the others. It needs no blocks."""
    call = _delayed(function, traverse=False)
    return frame.map_partitions(_call, call, meta=function(frame._meta), enforce_metadata=False)


def whole_seed(random_state: Any) -> Any:
    """A generator becomes a number, which all the blocks can share. None stays None."""
    whole = random_state is None or (isinstance(random_state, int) and random_state >= 0)
    return random_state if whole else sampling_seed(random_state)


class Blocks:
    """Making them counts the rows, in one pass. All else is lazy, but for `map`."""

    def __init__(self, frame: Any, size: int) -> None:
        self.frame = frame.optimize()  # which may join partitions
        self.partitions = self.frame.to_delayed(optimize_graph=False)
        self.cuts = np.cumsum([0, *map_parts(len, self.partitions)]).tolist()
        self.n_rows = self.cuts[-1]
        self.edges = [*range(0, self.n_rows or 1, size), self.n_rows]

    def rows(self, start: int, stop: int) -> Any:
        """A delayed frame."""
        return _rows(self.partitions, self.cuts, start, stop)

    def map(
        self, function: Callable[[pd.DataFrame, int], Any], description: str | None = None
    ) -> Iterator[Any]:
        """The result for each block and the position of its first row."""
        blocks = [_delayed((self.rows(start, stop), start)) for start, stop in self._spans]
        return map_parts(partial(_unpacked, function), blocks, description)

    def apply(
        self,
        function: Callable[[pd.DataFrame, int], Sequence[pd.DataFrame]],
        count: int,
        by: Any = None,
        metas: Sequence[pd.DataFrame] = (),
    ) -> list[Any]:
        """Dask frames in the first one's partitions, with its columns or those of `metas`.

        Given a block and its number, `function` returns `count` frames with the same rows. With
        `by`, a block is made of whole groups of the rows that share that column's value.
        """
        blocks, call = (
            [self.rows(*span) for span in self._spans],
            _delayed(function, traverse=False),
        )
        if shuffled := by is not None and len(blocks) > 1:
            blocks = self._by_group(blocks, by)
        results = [_delayed(_call)(block, call, number) for number, block in enumerate(blocks)]
        versions = ([result[place] for result in results] for place in range(count))
        return [
            self.stitched(self._in_order(own, meta) if shuffled else own, meta)
            for own, meta in zip(versions, metas or [self.frame._meta] * count, strict=True)
        ]

    def stitched(self, blocks: list[Any], meta: pd.DataFrame) -> Any:
        """A Dask frame in the first one's partitions, from a delayed frame for each block."""
        parts = [_rows(blocks, self.edges, start, stop) for start, stop in pairwise(self.cuts)]
        return _collection(parts, meta, self.frame.divisions)

    @property
    def _spans(self) -> list[tuple[int, int]]:
        return list(pairwise(self.edges))

    def _by_group(self, blocks: list[Any], column: Any) -> list[Any]:
        """Rows carry their positions as an index."""
        indexes = [pd.RangeIndex(*span) for span in self._spans]
        numbered = [block.set_axis(index) for block, index in zip(blocks, indexes, strict=True)]
        frame = _collection(numbered, self.frame._meta.reset_index(drop=True))
        return [block.sort_index() for block in frame.shuffle([column], **TASKS).to_delayed()]

    def _in_order(self, blocks: list[Any], meta: pd.DataFrame) -> list[Any]:
        """The rows go back to their own blocks, and get their own index again."""
        blocks = [block.reset_index(names=POSITION) for block in blocks]
        meta = meta.reset_index(drop=True).reset_index(names=POSITION)
        frame = _collection(blocks, meta).set_index(POSITION, divisions=self.edges, **TASKS)
        pairs = zip(frame.to_delayed(), self._spans, strict=True)
        return [block.set_axis(self.rows(*span).index) for block, span in pairs]


def map_groups(
    function: Callable[[pd.DataFrame, int], Sequence[pd.DataFrame]],
    load: Callable[[int], pd.DataFrame],
    n_parts: int,
    by: Any,
) -> list[Any]:
    """For each part, a delayed pair of its number and its rows of the function's frames.

    The function is given whole groups, in blocks about as large as the first part.
    """
    import dask.dataframe  # noqa: F401  (for `_collection`)

    first, loader = load(0), _delayed(load, traverse=False)
    frame = _collection([loader(number) for number in range(n_parts)], first.iloc[:0])
    metas = function(first.iloc[:0], 0)
    results = Blocks(frame, len(first)).apply(function, len(metas), by, metas)
    parts = zip(*(own.to_delayed() for own in results), strict=True)
    return [_delayed((number, list(own))) for number, own in enumerate(parts)]


def _rows(frames: Sequence[Any], cuts: Sequence[int], start: int, stop: int) -> Any:
    """`frames[i]` has the rows from `cuts[i]` up to `cuts[i + 1]`."""
    first = min(int(np.searchsorted(cuts, start, "right")), len(frames)) - 1
    last = max(int(np.searchsorted(cuts, stop)), first + 1)
    pieces = [
        _delayed(_slice)(frames[index], max(start - cuts[index], 0), stop - cuts[index])
        for index in range(first, last)
    ]
    return _delayed(sys.modules["dask.dataframe.dispatch"].concat)(pieces)  # it joins categories


def _collection(parts: list[Any], meta: pd.DataFrame, divisions: Any = None) -> Any:
    with sys.modules["dask"].config.set({"dataframe.convert-string": False}):
        return sys.modules["dask.dataframe"].from_delayed(parts, meta, divisions, verify_meta=False)


def _delayed(value: Any, **options: Any) -> Any:
    return sys.modules["dask"].delayed(value, **options)


def _slice(frame: pd.DataFrame, start: int, stop: int) -> pd.DataFrame:
    return frame.iloc[start:stop]


def _unpacked(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    return function(*arguments)


def _call(frame: pd.DataFrame, function: Callable[..., Any], *arguments: Any) -> Any:
    with threads_for(cells=0):  # Dask has the cores, and the result must not depend on them.
        return function(frame, *arguments)
