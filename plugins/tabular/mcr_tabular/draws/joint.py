"""The blend's joint draws, in compact form. Every chain starts from one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mcr_core import BlendImputer
from mcr_tabular.draws.completion import Table
from mcr_tabular.draws.plan import Plan
from mcr_tabular.schema import NumberColumn


@dataclass(frozen=True)
class JointDraws:
    plan: Plan
    blend: BlendImputer
    expand: Callable[[Table], np.ndarray]

    def __call__(self, table: Table, count: int, seed: int, part: int = 0) -> list[np.ndarray]:
        draws = self.blend.sample(self.expand(table), count, random_state=seed, part=part)
        return [self._within_limits(draws.pop(0)) for _ in range(count)]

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
        """Draws are reflected. Clipping would pile them up, as only some columns' values do."""
        schema = self.plan.rules.schema
        values = schema.collapse(expanded)
        for own, column, coding, least in zip(
            values.T, schema.columns, self.plan.codings, self._least, strict=True
        ):
            if isinstance(column, NumberColumn):
                piled = own.clip(*coding.piles)
                own[:] = 2 * piled.clip(column.low, column.high) - piled
                if 0 < (room := least - column.low) < np.inf:
                    # Below the least value they close in, as a skewed column's lower tail does.
                    own[:] = np.where(
                        own < least, column.low + room**2 / (room + np.abs(least - own)), own
                    )
                own[:] = column.valid(own)
        return values
