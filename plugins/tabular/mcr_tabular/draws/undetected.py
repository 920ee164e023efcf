"""Keep the blend's draws of values below a detection limit, where no donor lies."""

from collections.abc import Callable
from functools import cached_property
from itertools import count as counter

import numpy as np

from mcr_core import BlendImputer
from mcr_tabular.draws.chain import Step
from mcr_tabular.draws.completion import Table
from mcr_tabular.draws.joint import JointDraws
from mcr_tabular.draws.plan import Plan
from mcr_tabular.draws.sampler import Sampler
from mcr_tabular.expansion import in_parts
from mcr_tabular.schema import NumberColumn

PART_STRIDE = 2**32  # above any part's number, so that no two pieces share a random stream


def sampler_for(
    plan: Plan,
    blend: BlendImputer,
    expand: Callable[[Table], np.ndarray],
    groups: np.ndarray | None,
    seed: int,
    sweeps: int | None,
) -> Sampler:
    return _Sampler(_JointDraws(plan, blend, expand), groups, seed, sweeps)


class _JointDraws(JointDraws):
    def __call__(self, table: Table, count: int, seed: int, part: int = 0) -> list[np.ndarray]:
        streams = counter(part, PART_STRIDE)

        def of_piece(piece: Table) -> np.ndarray:
            return np.array(JointDraws.__call__(self, piece, count, seed, next(streams)))

        return list(in_parts(of_piece, table, self.plan.rules.schema, count))

    def _within_limits(self, expanded: np.ndarray) -> np.ndarray:
        """Censored draws are not pulled towards the observed range."""
        schema = self.plan.rules.schema
        values = super()._within_limits(expanded)
        for index in self._censored:
            if isinstance(column := schema.columns[index], NumberColumn):
                values[:, index] = column.valid(expanded[:, schema.spans[index].start])
        return values

    @cached_property
    def _censored(self) -> set[int]:
        return _censored_columns(self.plan, self.blend)


class _Sampler(Sampler):
    def _chained(self, indices: set[int]) -> list[Step]:
        return super()._chained(indices - _censored_columns(self.plan, self.joint.blend))


def _censored_columns(plan: Plan, blend: BlendImputer) -> set[int]:
    """A limit or an imputer that the user has declared for a column comes first."""
    found = np.flatnonzero(blend.is_censored_[plan.rules.schema.starts])
    return set(found.tolist()) - {*plan.rules.censored, *plan.imputers, *plan.chosen_predictors}
