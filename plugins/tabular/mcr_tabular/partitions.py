"""A Dask DataFrame, cut into blocks of rows by their position.

The blocks do not depend on the frame's partitions, and so neither do the results. Dask is optional,
so it is imported where it is used.
"""

import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, TypeGuard, TypeVar

import numpy as np
import pandas as pd

from mcr_core import map_parts, shared_function, threads_for
from mcr_tabular.large.sample import RandomState, sampling_seed

if TYPE_CHECKING:
    from dask.dataframe import DataFrame as DaskFrame
    from dask.delayed import Delayed

__all__ = ["Blocks", "is_dask", "map_rows", "whole_seed"]

POSITION = "__position__"
SHUFFLE = "tasks"  # Dask's other method takes only what Arrow can hold.

Result = TypeVar("Result")
#: Takes a block's rows and its number, and returns frames with those same rows.
BlockFunction = Callable[[pd.DataFrame, int], Sequence[pd.DataFrame]]


def is_dask(data: object) -> "TypeGuard[DaskFrame]":
    """Whether this is a Dask DataFrame. Asking does not import Dask."""
    return isinstance(data, getattr(sys.modules.get("dask.dataframe"), "DataFrame", ()))


def map_rows(frame: "DaskFrame", function: Callable[[pd.DataFrame], pd.DataFrame]) -> "DaskFrame":
    """Lazily apply a function that treats each row apart from the others. It needs no blocks."""
    meta = function(frame._meta)
    shared = shared_function(function)
    return frame.map_partitions(_call, shared, meta=meta, enforce_metadata=False)


def whole_seed(random_state: RandomState) -> int | None:
    """A generator becomes a number, which all the blocks can share. None stays None."""
    if random_state is None or (isinstance(random_state, int) and random_state >= 0):
        return random_state
    return sampling_seed(random_state)


class Blocks:
    """A frame's blocks of `size` rows. Making them counts the rows; all but `map` is then lazy."""

    def __init__(self, frame: "DaskFrame", size: int) -> None:
        self.frame = frame.optimize()  # which may join partitions
        self.partitions = self.frame.to_delayed(optimize_graph=False)
        #: The positions at which the partitions begin, and then the number of rows.
        self.cuts = np.cumsum([0, *map_parts(len, self.partitions)]).tolist()
        self.n_rows = self.cuts[-1]
        #: The same for the blocks.
        self.edges = [*range(0, self.n_rows or 1, size), self.n_rows]

    def rows(self, start: int, stop: int) -> "Delayed":
        """The rows at these positions, as a delayed frame."""
        return _rows(self.partitions, self.cuts, start, stop)

    def map(
        self, function: Callable[[pd.DataFrame, int], Result], description: str | None = None
    ) -> Iterator[Result]:
        """The function's result for each block and the position of its first row."""
        from dask import delayed

        blocks = [delayed((self.rows(start, stop), start)) for start, stop in self._spans]
        return map_parts(partial(_unpacked, function), blocks, description)

    def apply(
        self,
        function: BlockFunction,
        count: int,
        by: Hashable = None,
        metas: Sequence[pd.DataFrame] = (),
    ) -> "list[DaskFrame]":
        """The `count` frames that the function gives for each block, in the frame's partitions.

        They have the frame's columns, or those of `metas`. With `by`, a block is made of whole
        groups of the rows that share that column's value.
        """
        from dask import delayed

        blocks = [self.rows(*span) for span in self._spans]
        is_shuffled = by is not None and len(blocks) > 1
        if is_shuffled:
            blocks = self._by_group(blocks, by)
        shared = shared_function(function)
        results = [delayed(_call)(block, shared, number) for number, block in enumerate(blocks)]
        frames = []
        for index, meta in enumerate(metas or [self.frame._meta] * count):
            pieces = [result[index] for result in results]
            if is_shuffled:
                pieces = self._in_order(pieces, meta)
            frames.append(self.stitched(pieces, meta))
        return frames

    def stitched(self, blocks: "list[Delayed]", meta: pd.DataFrame) -> "DaskFrame":
        """A Dask frame in the first one's partitions, from a delayed frame for each block."""
        parts = [_rows(blocks, self.edges, start, stop) for start, stop in pairwise(self.cuts)]
        return _collection(parts, meta, self.frame.divisions)

    @property
    def _spans(self) -> list[tuple[int, int]]:
        return list(pairwise(self.edges))

    def _by_group(self, blocks: "list[Delayed]", column: Hashable) -> "list[Delayed]":
        """Blocks of whole groups, in which the rows carry their positions as an index."""
        indexes = [pd.RangeIndex(*span) for span in self._spans]
        numbered = [block.set_axis(index) for block, index in zip(blocks, indexes, strict=True)]
        frame = _collection(numbered, self.frame._meta.reset_index(drop=True))
        shuffled = frame.shuffle([column], shuffle_method=SHUFFLE)
        return [block.sort_index() for block in shuffled.to_delayed()]

    def _in_order(self, blocks: "list[Delayed]", meta: pd.DataFrame) -> "list[Delayed]":
        """Undo `_by_group`: the rows go back to their blocks, and get their index again."""
        blocks = [block.reset_index(names=POSITION) for block in blocks]
        meta = meta.reset_index(drop=True).reset_index(names=POSITION)
        frame = _collection(blocks, meta)
        ordered = frame.set_index(POSITION, divisions=self.edges, shuffle_method=SHUFFLE)
        pairs = zip(ordered.to_delayed(), self._spans, strict=True)
        return [block.set_axis(self.rows(*span).index) for block, span in pairs]


def map_groups(
    function: BlockFunction, load: Callable[[int], pd.DataFrame], n_parts: int, by: Hashable
) -> "list[Delayed]":
    """For each part, a delayed pair of its number and its rows of the function's frames.

    The function is given whole groups, in blocks about as large as the first part.
    """
    from dask import delayed

    first = load(0)
    loader = shared_function(load)
    frame = _collection([loader(number) for number in range(n_parts)], first.iloc[:0])
    metas = function(first.iloc[:0], 0)
    results = Blocks(frame, len(first)).apply(function, len(metas), by, metas)
    by_part = zip(*(result.to_delayed() for result in results), strict=True)
    return [delayed((number, list(frames))) for number, frames in enumerate(by_part)]


def _rows(frames: "Sequence[Delayed]", cuts: Sequence[int], start: int, stop: int) -> "Delayed":
    """The rows from `start` to `stop`, where `frames[i]` has those from `cuts[i]` on."""
    from dask import delayed
    from dask.dataframe.dispatch import concat  # Unlike pandas' own, it joins categories.

    first = min(int(np.searchsorted(cuts, start, "right")), len(frames)) - 1
    last = max(int(np.searchsorted(cuts, stop)), first + 1)
    pieces = [
        delayed(_slice)(frames[index], max(start - cuts[index], 0), stop - cuts[index])
        for index in range(first, last)
    ]
    return delayed(concat)(pieces)


def _collection(
    parts: "list[Delayed]", meta: pd.DataFrame, divisions: tuple | None = None
) -> "DaskFrame":
    import dask.dataframe

    with dask.config.set({"dataframe.convert-string": False}):
        return dask.dataframe.from_delayed(parts, meta, divisions, verify_meta=False)


def _slice(frame: pd.DataFrame, start: int, stop: int) -> pd.DataFrame:
    return frame.iloc[start:stop]


def _unpacked(function: Callable[..., Result], arguments: tuple) -> Result:
    return function(*arguments)


def _call(frame: pd.DataFrame, function: Callable[..., Result], *arguments: object) -> Result:
    with threads_for(cells=0):  # Dask has the cores, and the result must not depend on them.
        return function(frame, *arguments)
