"""SensorFusion on a Dask DataFrame."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import pandas as pd

from mcr_core import map_parts
from mcr_sensor.parts.blocks import Block, BlockPlan, batches
from mcr_sensor.parts.stretches import excerpt
from mcr_sensor.parts.survey import block_rows
from mcr_tabular.partitions import Blocks, whole_seed
from mcr_tabular.schema import as_frame


def learned_from(fusion: Any, frame: Any) -> pd.DataFrame:
    return excerpt(fusion, _DaskRows(frame))


def transform(fusion: Any, frame: Any) -> Any:
    return _Filling(fusion, frame).frames(lambda block: [block.best()], 1)[0]


def limits(fusion: Any, frame: Any, coverage: float) -> tuple[Any, Any]:
    lower, upper = _Filling(fusion, frame).frames(lambda block: block.limits(coverage), 2)
    return lower, upper


def sample(fusion: Any, frame: Any, n_draws: int, random_state: Any) -> list[Any]:
    filling = _Filling(fusion, frame)
    seed = whole_seed(fusion.seed_ if random_state is None else random_state)
    return [
        draw
        for batch in batches(n_draws)
        for draw in filling.frames(partial(Block.draws, seed=seed, batch=batch), len(batch))
    ]


def embed(fusion: Any, frame: Any) -> Any:
    filling = _Filling(fusion, frame)
    meta = fusion.embed(filling.source.blocks.rows(0, 1).compute()).iloc[:0]
    return filling.frames(lambda block: [block.embedding()], 1, meta)[0]


class _DaskRows:
    def __init__(self, frame: Any) -> None:
        self.header = as_frame(frame._meta)
        self.blocks = Blocks(frame, block_rows(self.header.shape[1]))
        self.n_rows = self.blocks.n_rows

    def read(self, ranges: list[range]) -> Any:
        """A delayed pair of the rows and their ranges."""
        from dask import delayed
        from dask.dataframe.dispatch import concat

        pieces = [self.blocks.rows(each.start, each.stop) for each in ranges]
        return delayed((delayed(concat)(pieces), ranges))

    def map(
        self, function: Callable[..., Any], parts: Sequence[list[range]], description: str | None
    ) -> Iterator[Any]:
        return map_parts(lambda part: function(*part), map(self.read, parts), description)


class _Filling:
    def __init__(self, fusion: Any, frame: Any) -> None:
        from dask import delayed

        self.source = _DaskRows(frame)
        self.plan = BlockPlan.of(fusion, self.source)
        self.filler = delayed(self.plan.filler, traverse=False)

    def frames(
        self, compute: Callable[[Block], list[pd.DataFrame]], count: int, meta: Any = None
    ) -> list[Any]:
        """The `count` frames that `compute` gives for each block, in the user's partitions."""
        results = [
            self.filler.run(compute, number, self.source.read(ranges))
            for number, ranges in enumerate(self.plan.contexts)
        ]
        meta = self.source.header if meta is None else meta
        return [self.source.blocks.stitched([r[i] for r in results], meta) for i in range(count)]
