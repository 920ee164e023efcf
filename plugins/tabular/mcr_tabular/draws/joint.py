"""The blend's joint draws, in compact form. Every chain starts from one."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mcr_core import BlendImputer
from mcr_tabular.compact import CompactTable
from mcr_tabular.detection.view import is_censored
from mcr_tabular.draws.fusion import Fusion
from mcr_tabular.draws.plan import MAX_BLOCK_WIDTH, ChainPlan
from mcr_tabular.expansion import in_parts
from mcr_tabular.schema import NumberColumn, Schema

#: Above any part's number, so that no two pieces of any parts share a random stream.
PART_STRIDE = 2**32
#: Draws that are too narrow by this factor still hold 81% of the values in their central 90%.
MAX_CHAINED_GROWTH = 1.25
#: A relation is far from linear if the blend's squared error is under this share of a line's.
MIN_LINEAR_EFFICIENCY = 0.5


@dataclass(frozen=True)
class JointDraws:
    """Draws of all a row's gaps at once: the blend's predictions plus random errors."""

    plan: ChainPlan
    blend: BlendImputer
    training: CompactTable
    expand: Callable[[CompactTable], np.ndarray]  #: from compact form to the blend's matrix
    serial: frozenset[int] = frozenset()  #: the columns that use the rows' order, unlike a chain

    def __call__(
        self, table: CompactTable, count: int, seed: int, part: int = 0
    ) -> list[np.ndarray]:
        """`count` completed copies of the table."""
        draws = self._from_blend(table, count, seed, part)
        if self.fusion is None:
            return draws
        redrawn = (
            self.fusion.redrawn(draw, table.known, [seed, number], part)
            for number, draw in enumerate(draws)
        )
        return [self._valid(draw, table.known) for draw in redrawn]

    @cached_property
    def fusion(self) -> Fusion | None:
        """The model of any merged sources, unless their relation is far from linear."""
        if self.blend.wide_ or self.serial:
            return None
        blocks = Fusion.find_blocks(self.plan, [block - self.undetected for block in self.blocks])
        if len(blocks) < 2:
            return None
        # In wide blocks the blend's draws keep the relation as well, if any pair shows it.
        if max(map(len, blocks)) > MAX_BLOCK_WIDTH and not self.plan.unlinked:
            return None
        fusion = Fusion(self.plan, blocks, self._from_blend(self.training, 1, 0, 0)[0])
        linear = fusion.linear_errors()
        errors = self.blend.report_.errors[self.plan.rules.schema.starts]
        blended = sum((errors[index] / self.plan.codings[index].scale) ** 2 for index in linear)
        return None if blended < MIN_LINEAR_EFFICIENCY * sum(linear.values()) else fusion

    @property
    def fused(self) -> set[int]:
        return self.fusion.columns if self.fusion else set()

    @cached_property
    def undetected(self) -> set[int]:
        """The columns whose gaps the blend found to lie below a detection limit.

        No donor lies there, so they keep these draws. What the user has declared comes first.
        """
        plan = self.plan
        found = np.flatnonzero(is_censored(self.blend)[plan.rules.schema.starts])
        return set(found.tolist()) - {*plan.rules.censored, *plan.imputers, *plan.chosen_predictors}

    @cached_property
    def shifted(self) -> set[int]:
        """The columns of numbers whose gaps err clearly more than rows like the known ones do.

        A chain takes its noise from those rows, so its draws would be too narrow.
        """
        report = self.blend.report_
        if report.shift is None:
            return set()
        is_larger = report.errors > MAX_CHAINED_GROWTH * report.shift.usual_errors
        return {
            index
            for index, (column, span) in enumerate(self.plan.rules.schema.placed)
            if isinstance(column, NumberColumn) and is_larger[span.start]
        }

    @cached_property
    def blocks(self) -> list[set[int]]:
        """The sets of columns that go missing together in the training rows."""
        return blocks_of(self.blend, self.plan.rules.schema, self.plan.known)

    def held_out(self, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Draws for the values that were hidden from the blend as it was validated.

        Returns
        -------
        origins : ndarray (rows,)
            The training row that each held-out row is a copy of.
        is_shown : ndarray (rows, columns)
            The cells that the blend could see.
        draws : ndarray (count, rows, columns)
            NaN except in the hidden cells.
        """
        origins, shown, draws = self.blend.held_out_draws(count)
        is_shown = shown[:, self.plan.rules.schema.starts]
        known = np.where(is_shown, 0, np.nan)
        return origins, is_shown, np.array([self._compact(draw, known) for draw in draws])

    def _from_blend(
        self, table: CompactTable, count: int, seed: int, part: int
    ) -> list[np.ndarray]:
        streams = itertools.count(part, PART_STRIDE)

        def draw_piece(piece: CompactTable) -> np.ndarray:
            values = self.expand(piece)
            draws = self.blend.sample(values, count, random_state=seed, part=next(streams))
            # Each expanded draw is let go as soon as it has been made compact.
            return np.array([self._compact(draws.pop(0), piece.known) for _ in range(count)])

        return list(in_parts(draw_piece, table, self.plan.rules.schema, count))

    @cached_property
    def _minima(self) -> np.ndarray:
        return np.fmin.reduce(self.plan.known)

    def _compact(self, expanded: np.ndarray, known: np.ndarray) -> np.ndarray:
        """One of the blend's draws in compact form, with values that its columns can hold."""
        return self._valid(self.plan.rules.schema.collapse(expanded), known)

    def _valid(self, values: np.ndarray, known: np.ndarray) -> np.ndarray:
        for index in np.flatnonzero(np.isnan(known).any(axis=0)).tolist():
            column = self.plan.rules.schema.columns[index]
            if isinstance(column, NumberColumn):
                draws = values[:, index]
                if index not in self.undetected:
                    draws = self._reflected(draws, index, column)
                values[:, index] = column.valid(draws)
        return values

    def _reflected(self, draws: np.ndarray, index: int, column: NumberColumn) -> np.ndarray:
        """Mirror draws at the column's bounds.

        Clipping would pile them up there, which is right only where observed values pile up too.
        """
        draws = draws.clip(*self.plan.codings[index].point_masses)
        draws = 2 * draws.clip(column.low, column.high) - draws
        minimum = self._minima[index]
        room = minimum - column.low
        if not 0 < room < np.inf:
            return draws
        # Below the lowest observed value they near the bound slowly, as a skewed tail does.
        shrunk = column.low + room**2 / (room + np.abs(minimum - draws))
        return np.where(draws < minimum, shrunk, draws)


def blocks_of(blend: BlendImputer, schema: Schema, known: np.ndarray) -> list[set[int]]:
    """The blend's blocks, as sets of the compact table's columns that have gaps."""
    starts = np.array(schema.starts)
    has_gaps = np.isnan(known).any(axis=0)
    return [
        set(np.flatnonzero(np.isin(starts, block) & has_gaps).tolist()) for block in blend.blocks_
    ]
