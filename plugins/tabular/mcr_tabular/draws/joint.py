"""The blend's joint draws, in compact form. Every chain starts from one."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mcr_core import BlendImputer
from mcr_tabular.compact import Table
from mcr_tabular.draws.plan import Plan
from mcr_tabular.expansion import in_parts
from mcr_tabular.schema import NumberColumn

PART_STRIDE = 2**32  # above any part's number, so that no two pieces share a random stream


@dataclass(frozen=True)
class JointDraws:
    plan: Plan
    blend: BlendImputer
    expand: Callable[[Table], np.ndarray]

    def __call__(self, table: Table, count: int, seed: int, part: int = 0) -> list[np.ndarray]:
        streams = itertools.count(part, PART_STRIDE)

        def of_piece(piece: Table) -> np.ndarray:
            values = self.expand(piece)
            draws = self.blend.sample(values, count, random_state=seed, part=next(streams))
            return np.array([self._within_limits(draws.pop(0)) for _ in range(count)])

        return list(in_parts(of_piece, table, self.plan.rules.schema, count))

    @cached_property
    def undetected(self) -> set[int]:
        """The columns whose gaps the blend found to lie below a detection limit.

        No donor lies there, so they keep these draws. What the user has declared comes first.
        """
        plan = self.plan
        found = np.flatnonzero(self.blend.is_censored_[plan.rules.schema.starts])
        return set(found.tolist()) - {*plan.rules.censored, *plan.imputers, *plan.chosen_predictors}

    @cached_property
    def blocks(self) -> list[set[int]]:
        """The columns that go missing together in the training rows."""
        starts, gapped = self.plan.rules.schema.starts, np.isnan(self.plan.known).any(axis=0)
        return [
            set(np.flatnonzero(np.isin(starts, block) & gapped).tolist())
            for block in self.blend.blocks_
        ]

    def held_out(self, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """As `BlendImputer.held_out_draws`."""
        origins, shown, draws = self.blend.held_out_draws(count)
        compact = np.array([self._within_limits(draw) for draw in draws])
        return origins, shown[:, self.plan.rules.schema.starts], compact

    @cached_property
    def _least(self) -> np.ndarray:
        return np.fmin.reduce(self.plan.known)

    def _within_limits(self, expanded: np.ndarray) -> np.ndarray:
        schema = self.plan.rules.schema
        values = schema.collapse(expanded)
        for index, column in enumerate(schema.columns):
            if isinstance(column, NumberColumn):
                draws = values[:, index]
                if index not in self.undetected:
                    draws = self._reflected(draws, index, column)
                values[:, index] = column.valid(draws)
        return values

    def _reflected(self, draws: np.ndarray, index: int, column: NumberColumn) -> np.ndarray:
        """Clipping would pile them up at a limit, as only some columns' values do."""
        piled = draws.clip(*self.plan.codings[index].piles)
        draws = 2 * piled.clip(column.low, column.high) - piled
        least = self._least[index]
        if 0 < (room := least - column.low) < np.inf:
            # Below the least value they close in, as a skewed column's lower tail does.
            closer = column.low + room**2 / (room + np.abs(least - draws))
            return np.where(draws < least, closer, draws)
        return draws
