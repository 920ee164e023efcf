"""SensorFusion on a Dask DataFrame."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import pandas as pd

from mcr_core import map_parts, shared_function
from mcr_sensor.parts.blocks import Block, BlockPlan, batches
from mcr_sensor.parts.model import FusionModel
from mcr_sensor.parts.stretches import excerpt
from mcr_sensor.parts.survey import Result, block_rows
from mcr_tabular.partitions import Blocks, whole_seed
from mcr_tabular.schema import as_frame

if TYPE_CHECKING:
    from dask.dataframe import DataFrame as DaskFrame
    from dask.delayed import Delayed


def learned_from(fusion: FusionModel, frame: "DaskFrame") -> pd.DataFrame:
    return excerpt(fusion, _DaskRows(frame))


def transform(fusion: FusionModel, frame: "DaskFrame") -> "DaskFrame":
    return _Filling(fusion, frame).frames(lambda block: [block.best()], 1)[0]


def limits(
    fusion: FusionModel, frame: "DaskFrame", coverage: float
) -> "tuple[DaskFrame, DaskFrame]":
    lower, upper = _Filling(fusion, frame).frames(lambda block: block.limits(coverage), 2)
    return lower, upper


def errors(fusion: FusionModel, frame: "DaskFrame") -> "DaskFrame":
    filling = _Filling(fusion, frame)
    header = filling.source.header
    meta = pd.DataFrame(0.0, header.index, header.columns)
    return filling.frames(lambda block: [block.errors()], 1, meta)[0]


def sample(
    fusion: FusionModel, frame: "DaskFrame", n_draws: int, random_state: int | None
) -> "list[DaskFrame]":
    filling = _Filling(fusion, frame)
    seed = fusion.seed_ if random_state is None else whole_seed(random_state)
    assert seed is not None
    return [
        draw
        for batch in batches(n_draws)
        for draw in filling.frames(partial(Block.draws, seed=seed, batch=batch), len(batch))
    ]


def embed(fusion: FusionModel, frame: "DaskFrame") -> "DaskFrame":
    filling = _Filling(fusion, frame)
    meta = fusion.embed(filling.source.blocks.rows(0, 1).compute()).iloc[:0]
    return filling.frames(lambda block: [block.embedding()], 1, meta)[0]


class _DaskRows:
    """A Dask DataFrame as a `RowSource`."""

    def __init__(self, frame: "DaskFrame") -> None:
        self.header = as_frame(frame._meta)
        self.blocks = Blocks(frame, block_rows(self.header.shape[1]))
        self.n_rows = self.blocks.n_rows

    def read(self, ranges: list[range]) -> "Delayed":
        """A delayed pair of the rows and their ranges."""
        from dask import delayed
        from dask.dataframe.dispatch import concat

        pieces = [self.blocks.rows(rows.start, rows.stop) for rows in ranges]
        return delayed((delayed(concat)(pieces), ranges))

    def map(
        self,
        function: Callable[[pd.DataFrame, list[range]], Result],
        parts: Sequence[list[range]],
        description: str | None,
    ) -> Iterator[Result]:
        return map_parts(lambda part: function(*part), map(self.read, parts), description)


class _Filling:
    def __init__(self, fusion: FusionModel, frame: "DaskFrame") -> None:
        self.source = _DaskRows(frame)
        self.plan = BlockPlan.of(fusion, self.source)
        self.run = shared_function(self.plan.filler.run)

    def frames(
        self,
        compute: Callable[[Block], list[pd.DataFrame]],
        count: int,
        meta: pd.DataFrame | None = None,
    ) -> "list[DaskFrame]":
        """The `count` frames that `compute` gives for each block, in the user's partitions."""
        results = [
            self.run(compute, number, self.source.read(ranges))
            for number, ranges in enumerate(self.plan.contexts)
        ]
        meta = self.source.header if meta is None else meta
        stitched = self.source.blocks.stitched
        return [stitched([result[index] for result in results], meta) for index in range(count)]
