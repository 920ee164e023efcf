"""Decide how each column is drawn, and run a chain for each draw."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits

from mcr_core import BlendImputer, progress_bar
from mcr_tabular.draws.chain import Chain, Step, step_inputs
from mcr_tabular.draws.completion import Completion
from mcr_tabular.draws.convergence import Convergence
from mcr_tabular.draws.donors import Method
from mcr_tabular.draws.selection import best_method, nonlinear_columns
from mcr_tabular.draws.plan import Plan

SWEEPS, SLOW_SWEEPS = 5, 10  # the latter where models also learn from drawn values
LEAVES, WEIGHTED_LEAVES = (0, 5, 1), (0, 10)
MAX_BLOCK, MAX_CHAINED = 12, 150  # columns; beyond them chains are slow, and mix badly
TESTED_ROWS, MIN_TESTED_ROWS, TESTED_DRAWS = 200, 15, 8
MARGIN = 0.02  # by which joint draws must win, since chained ones keep more of a column's shape
JOINT = "joint draw of its block"


class Table(NamedTuple):
    known: np.ndarray  #: in compact form
    groups: np.ndarray | None


class Sampler:
    """Every draw starts as one of the blend's joint draws. Chained equations then take over the
    scattered gaps, and the blocks in which they do as well on held-out rows.
    """

    def __init__(
        self,
        plan: Plan,
        groups: np.ndarray | None,
        blend: BlendImputer,
        expand: Callable[[Table], np.ndarray],
        seed: int,
        sweeps: int | None,
    ) -> None:
        self.plan, self.blend, self.expand, self.seed = plan, blend, expand, seed
        self.training, self.schema = Table(plan.known, groups), plan.rules.schema
        slow = plan.formula or plan.rules.censored
        self.sweeps = sweeps or (SLOW_SWEEPS if slow else SWEEPS)
        self._steps: dict[int, Step] = {}

    def draw(
        self, table: Table, count: int, seed: int | None, part: int
    ) -> tuple[list[np.ndarray], Convergence]:
        """Draws in which skipped cells still have a value, and derived ones may be stale."""
        seed = self.seed if seed is None else seed
        same = not part and all(
            np.array_equal(a, b, a is not None) for a, b in zip(table, self.training, strict=True)
        )
        gapped = np.isnan(table.known).any(axis=0)
        with threadpool_limits(1), progress_bar(count, self.blend.progress) as show:
            show(0, "Choosing how to draw")
            wanted = np.flatnonzero(gapped | np.isnan(self.plan.known).any(axis=0)).tolist()
            steps = self.steps([index for index in wanted if index not in self.joint])
            steps += [self._reshaping(i) for i in wanted if i in self.joint and self._has_shape(i)]
            steps = steps if any(gapped[step.index] for step in steps) else []
            starts = self._starts(table, count, seed, 0 if same else part + 1)
            taught = starts if same or not steps else self._starts(self.training, count, seed, 0)

            def run(draw: int) -> tuple[np.ndarray, np.ndarray]:
                show(draw, "Drawing")
                own = self._completion(table, starts[draw], [seed, draw, 0 if same else part + 1])
                if same or not steps:
                    chain = Chain(own, None, [seed, draw])
                else:
                    chain = Chain(
                        self._completion(self.training, taught[draw], [seed, draw, 0]),
                        own,
                        [seed, draw],
                    )
                return own.values, chain.run(steps)

            draws, traces = zip(
                *Parallel(self.blend.n_jobs, require="sharedmem")(map(delayed(run), range(count))),
                strict=True,
            )
        names, methods = self.schema.names, {step.index: self._described(step) for step in steps}
        return list(draws), Convergence(
            {
                names[step.index]: np.array(traces)[:, :, place]
                for place, step in enumerate(steps)
                if gapped[step.index] and step.sweeps > 1
            },
            {
                names[index]: "derived"
                if index in self.plan.rules.derived
                else methods.get(index, JOINT)
                for index in np.flatnonzero(gapped).tolist()
            },
        )

    def steps(self, indices: list[int]) -> list[Step]:
        """Those with the fewest gaps go first."""
        indices = [index for index in indices if index not in self.plan.rules.derived]
        for index in indices:
            if index not in self._steps:
                self._steps[index] = self._validated(index)
        gaps = np.isnan(self.plan.known).sum(axis=0)
        return [self._steps[index] for index in sorted(indices, key=gaps.__getitem__)]

    @cached_property
    def joint(self) -> set[int]:
        """The columns that keep the blend's draws."""
        plan = self.plan
        owner = np.repeat(np.arange(len(plan.codings)), [c.width for c in self.schema.columns])
        gapped = set(np.flatnonzero(np.isnan(plan.known).any(axis=0)).tolist())
        blocks = [
            set(owner[block].tolist()) & gapped
            for block in self.blend.blocks_
            if block.max() < len(owner)
        ]
        declared = {*plan.rules.involved, *plan.chosen_predictors, *plan.imputers}
        declared |= {
            i for i, column in enumerate(self.schema.columns) if getattr(column, "rare", 0)
        }
        if plan.formula:
            declared |= plan.formula.responses | plan.formula.covariates
        joint = set().union(*(block for block in blocks if len(block) > MAX_BLOCK))
        if len(gapped - joint) > MAX_CHAINED:
            return set(range(len(plan.codings))) - declared
        contested = [block - declared - joint for block in blocks if len(block) > 1]
        if any(contested) and not plan.grouped:
            joint |= self._lost_by_chains(
                list(filter(None, contested)), sorted(gapped - (joint - declared)), owner
            )
        return joint - declared

    @cached_property
    def _pilot(self) -> Completion:
        return self._completion(
            self.training, self._starts(self.training, 1, self.seed, 0)[0], [self.seed]
        )

    @cached_property
    def _nonlinear(self) -> set[int]:
        complete = ~np.isnan(self.plan.known).any(axis=0)
        tested = np.argsort(complete, kind="stable")[:MAX_CHAINED].tolist()
        return nonlinear_columns(self._pilot, tested, np.random.default_rng(self.seed))

    def _validated(self, index: int) -> Step:
        plan, pilot, rng = self.plan, self._pilot, np.random.default_rng([self.seed, index])
        coding, weighted = plan.codings[index], plan.is_covariate(index)
        predictors, teachers = plan.predictors(index), pilot.teachers(index, weighted)
        method = Method(0, 0 if coding.discrete else 1)
        if index not in {*plan.imputers, *plan.rules.censored} and len(teachers) >= MIN_TESTED_ROWS:
            table = (
                self._completion(self.training, pilot.values, [self.seed, index])
                if plan.grouped
                else pilot
            )
            [inputs] = step_inputs([table], index, predictors, rng)
            values = pilot.values[pilot.units(index), index]
            leaves = WEIGHTED_LEAVES if weighted else LEAVES
            nonlinear = not weighted and index in self._nonlinear
            method = best_method(coding, inputs, values, teachers, leaves, nonlinear, rng)
        return Step(index, predictors, method, self.sweeps)

    def _has_shape(self, index: int) -> bool:
        """A best guess plus an error never lands on a common value, such as 0."""
        coding = self.plan.codings[index]
        return coding.discrete and coding.inputs_of_level is None

    def _reshaping(self, index: int) -> Step:
        return Step(index, self.plan.predictors(index), Method(LEAVES[1], 0), 1)

    def _lost_by_chains(
        self, blocks: list[set[int]], chained: list[int], owner: np.ndarray
    ) -> set[int]:
        """Compare the energy scores of both kinds of draws, on rows that neither learned from."""
        known, codings = self.plan.known, self.plan.codings
        origins, shown, draws = self.blend.held_out_draws(TESTED_DRAWS)
        asked, shown = (each[:, self.schema.starts] for each in (~np.isnan(draws[0]), shown))
        members = [np.flatnonzero(asked[:, sorted(block)].mean(axis=1) > 0.5) for block in blocks]
        # The chain may lose no more of a block's rows than a fold does.
        members = [
            rows[: min(TESTED_ROWS, (~np.isnan(known[:, min(block)])).sum() // (4 + len(blocks)))]
            for rows, block in zip(members, blocks, strict=True)
        ]
        rows, lost = np.concatenate(members), set().union(*blocks)
        rest = np.setdiff1d(np.arange(len(known)), origins[rows])
        if max(map(len, members)) < MIN_TESTED_ROWS or np.isnan(known[rest]).all(axis=0).any():
            return lost
        joint = self.schema.collapse(draws[:, rows, : len(owner)].reshape(-1, len(owner)))
        holed = np.tile(np.where(shown[rows], known[origins[rows]], np.nan), (TESTED_DRAWS, 1))
        start = np.where(
            np.isnan(joint), self._starts(Table(holed, None), 1, self.seed, 1)[0], joint
        )
        new = self._completion(Table(holed, None), start, [self.seed, 1])
        training = self._completion(Table(known[rest], None), self._pilot.values[rest], [self.seed])
        Chain(training, new, [self.seed]).run(self.steps(chained))
        ends = np.cumsum([len(own) for own in members])
        for block, own, end in zip(blocks, members, ends, strict=True):
            if len(own) >= MIN_TESTED_ROWS:

                def coded(
                    values: np.ndarray, block: set[int] = block, own: np.ndarray = own
                ) -> np.ndarray:
                    return np.concatenate(
                        [
                            codings[i]
                            .inputs(values[..., i].ravel())
                            .reshape(*values.shape[:-1], -1)
                            * asked[own, i, None]
                            for i in sorted(block)
                        ],
                        -1,
                    )

                truth = coded(known[origins[own]])
                first, second = (
                    _energy_score(
                        coded(each.reshape(TESTED_DRAWS, len(rows), -1)[:, end - len(own) : end]),
                        truth,
                    )
                    for each in (start, new.values)
                )
                lost -= block if second * (1 - MARGIN) <= first else set()
        return lost

    def _starts(self, table: Table, count: int, seed: int, part: int) -> list[np.ndarray]:
        draws = self.blend.sample(self.expand(table), count, random_state=seed, part=part)
        return [self._reflected(self.schema.collapse(draws.pop(0))) for _ in range(count)]

    def _reflected(self, values: np.ndarray) -> np.ndarray:
        """Clipping would pile draws on a limit, which is right only where observed values do so."""
        for own, column, coding in zip(
            values.T, self.schema.columns, self.plan.codings, strict=True
        ):
            if coding.inputs_of_level is None:
                low, high = column.low, column.high  # type: ignore[union-attr]
                inside = own.clip(*coding.piles)
                own[:] = column.valid(2 * inside.clip(low, high) - inside)  # type: ignore[union-attr]
        return values

    def _completion(self, table: Table, start: np.ndarray, seed: list[int]) -> Completion:
        return Completion(self.plan, *table, start, np.random.default_rng([*seed, 2**31]))

    def _described(self, step: Step) -> str:
        plan, index = self.plan, step.index
        if step.sweeps < self.sweeps:
            return f"{JOINT}, then a donor's value"
        words = "censored regression" if index in plan.rules.censored else str(step.method)
        if index in plan.imputers:
            words = f"{type(plan.imputers[index]).__name__} on a bootstrap sample"
        if plan.grouped:
            words += ", once a group" if plan.is_constant(index) else ", with a random intercept"
        return words + ", weighted by the analysis model" * plan.is_covariate(index)


def _energy_score(draws: np.ndarray, truth: np.ndarray) -> float:
    miss, apart = (np.linalg.norm(draws - other, axis=2) for other in (truth, np.roll(draws, 1, 0)))
    return float(np.mean(miss - apart / 2))
