"""Fill a table that is read a few ranges of rows at a time.

Blocks are cut by position in the whole table, so nothing depends on its files or its workers.
"""

import copy
import warnings
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import compress

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from mcr_core import MCRWarning, threads_for
from mcr_sensor.data.neighbours import NO_NEIGHBOUR
from mcr_sensor.parts.context import contexts
from mcr_sensor.parts.model import FusionModel
from mcr_sensor.parts.survey import BlockLayout, RowSource, Survey, positions
from mcr_sensor.prediction import DRAWS_AT_ONCE, Prediction, statistics


@dataclass(frozen=True)
class Block:
    """The results for one block's rows, from a frame that has their context too."""

    fusion: FusionModel
    number: int
    frame: pd.DataFrame
    rows: slice  #: the block's own, within the frame

    def best(self) -> pd.DataFrame:
        return self._filled(self._prediction.best())

    def limits(self, coverage: float) -> list[pd.DataFrame]:
        return [self._filled(side) for side in self._prediction.limits(coverage, self.fusion.seed_)]

    def errors(self) -> pd.DataFrame:
        errors = self._prediction.errors(self.fusion.seed_)
        return self._prediction.encoded.error_frame(errors).iloc[self.rows].copy()

    def tally(self) -> np.ndarray:
        return self._prediction.tally(self.rows)

    def draws(self, seed: int, batch: range) -> list[pd.DataFrame]:
        rng = np.random.default_rng([seed, self.number, batch.start])
        return [self._filled(draw) for draw in self._prediction.draws(len(batch), rng)]

    def embedding(self) -> pd.DataFrame:
        return self.fusion.embed(self.frame).iloc[self.rows]

    @cached_property
    def _prediction(self) -> Prediction:
        fusion = self.fusion
        encoded = fusion._encoded(self.frame)
        # A meter's fill adds up the rates of its whole outage.
        asked = encoded.recording.missing[:, list(fusion.kinds_.meters)].any(axis=1)
        asked |= encoded.rows_of(self.rows)
        return Prediction.of(encoded, fusion.stack_, False, asked)

    def _filled(self, values: np.ndarray) -> pd.DataFrame:
        return self._prediction.encoded.filled_frame(values).iloc[self.rows].copy()


class BlockFiller:
    """What workers are sent. A later fit or setting leaves its copy of the model as it is."""

    def __init__(self, fusion: FusionModel, size: int) -> None:
        self.fusion = copy.copy(fusion)
        self.size = size

    def block(self, context: tuple[pd.DataFrame, list[range]], number: int) -> Block:
        """The block of this number, from the rows that it depends on and their positions."""
        frame, ranges = context
        ends = [number * self.size, (number + 1) * self.size]
        start, stop = np.searchsorted(positions(ranges), ends).tolist()
        return Block(self.fusion, number, frame, slice(start, stop))

    def run(
        self,
        compute: Callable[[Block], list[pd.DataFrame]],
        number: int,
        context: tuple[pd.DataFrame, list[range]],
    ) -> list[pd.DataFrame]:
        with threads_for(0):  # The result must not depend on a worker's threads.
            return compute(self.block(context, number))


@dataclass(frozen=True)
class BlockPlan:
    """How a table is cut into blocks, and what each of them must read."""

    filler: BlockFiller
    contexts: list[list[range]]  #: the rows that each block is filled from
    with_gaps: list[Hashable]  #: the columns that have gaps

    @classmethod
    def of(cls, fusion: FusionModel, source: RowSource) -> "BlockPlan":
        """This takes a pass over the rows, so that refusals and warnings come before any fill."""
        check_is_fitted(fusion)
        header = source.header
        pivot = fusion.pivot_
        timeline = fusion._outer_timeline
        columns = [value.name for value in pivot.values] if pivot else fusion.schema_.match(header)
        layout = BlockLayout.of(timeline, pivot.keys if pivot else [], columns, header.shape[1])
        filler = BlockFiller(fusion, layout.block)
        parts = layout.blocks(source.n_rows)
        if not source.n_rows:
            return cls(filler, parts, [])
        work = partial(_checked, filler.fusion, layout, len(parts))
        survey, checks = layout.surveyed(source, work, fusion.progress)
        _warn(fusion, [rows for rows, _ in checks], sum(n_absent for _, n_absent in checks))
        if timeline.time and len(parts) > 1:
            parts = contexts(survey, layout, *_distances(fusion, layout))
        has_gaps = survey.readings.sum(axis=0) < source.n_rows
        return cls(filler, parts, list(compress(columns, has_gaps)))


def batches(n_draws: int) -> Iterator[range]:
    """So many draws share one run of the smoother."""
    for start in range(0, n_draws, DRAWS_AT_ONCE):
        yield range(start, min(start + DRAWS_AT_ONCE, n_draws))


def _distances(fusion: FusionModel, layout: BlockLayout) -> tuple[float, np.ndarray]:
    """The time within which readings matter, and for which each column's outage is followed.

    They are those of a fill in memory, but together no more steps than a block has rows.
    """
    view = fusion._view
    size = layout.block
    step = layout.timeline.step
    reach = min(view.reach, size)
    longest = np.full(len(layout.columns) + 1, size - reach, float)
    longest = longest.clip(max=view.piece_rows)
    meters = list(fusion.kinds_.meters)
    if meters:  # Their rise is shared out over a whole outage.
        longest[slice(-1) if layout.keys else meters] = np.inf
    return reach * step, longest * step


def _checked(
    fusion: FusionModel,
    layout: BlockLayout,
    n_blocks: int,
    frame: pd.DataFrame,
    ranges: list[range],
) -> tuple[Survey, tuple[np.ndarray, int]]:
    """With the block's share of the rows that are compared with the fit's, and its absent rows."""
    compared = statistics(fusion._encoded(frame).recording)[::n_blocks].copy()
    count = 0
    if layout.timeline.time:
        absent = fusion._absences(frame, layout.timeline)
        # If rows are out of order, those that seem absent may be in another block.
        if len(np.unique(absent.before < absent.after)) == 1:
            count = int(absent.counts.sum())
    return layout.survey(frame, positions(ranges))[0], (compared, count)


def _warn(fusion: FusionModel, compared: list[np.ndarray], n_absent: int) -> None:
    rows = np.vstack(compared)
    if len(compared) > 1:  # A block cannot tell a very long outage from one without an end.
        rows[:, -1] = rows[:, -1].clip(max=np.fmax(fusion.reference_.high[-1], NO_NEIGHBOUR - 1))
    fusion.reference_.check(rows)
    if n_absent:
        warnings.warn(
            f"Rows are absent, {n_absent:,} or more. To fill them, restore them first, in Dask "
            "with map_partitions(fusion.restore_rows).",
            MCRWarning,
            stacklevel=2,
        )
