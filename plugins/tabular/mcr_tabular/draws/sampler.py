"""Run a chain for each draw."""

from copy import copy
from functools import cached_property, partial

import numpy as np

from mcr_core import progress_bar, run_jobs, threads_for
from mcr_tabular.compact import Table
from mcr_tabular.draws.blocks import MAX_CHAINED, joint_columns
from mcr_tabular.draws.chain import Chain, Step, step_inputs
from mcr_tabular.draws.completion import Completion
from mcr_tabular.draws.convergence import Convergence
from mcr_tabular.draws.donors import Method
from mcr_tabular.draws.joint import JointDraws
from mcr_tabular.draws.plan import Plan
from mcr_tabular.draws.selection import best_method, nonlinear_columns

SWEEPS, SLOW_SWEEPS = 5, 10  # the latter where models also learn from drawn values
LEAVES, WEIGHTED_LEAVES = (0, 5, 1), (0, 10)  # there a row would be alone in its own leaf
MIN_VALIDATED_ROWS = 15
KEPT_CELLS = 20_000_000
JOINT = "joint draw of its block"


class Sampler:
    """Every draw starts as one of the blend's joint draws. Chained equations then take over the
    scattered gaps, and the blocks in which they do as well on held-out rows.
    """

    def __init__(
        self, joint: JointDraws, groups: np.ndarray | None, seed: int, sweeps: int | None
    ) -> None:
        self.joint, self.plan, self.seed = joint, joint.plan, seed
        self.training = Table(self.plan.known, groups)
        slow = self.plan.formula or self.plan.rules.censored
        self.sweeps = sweeps or (SLOW_SWEEPS if slow else SWEEPS)
        self._validated: dict[int, Step] = {}
        self._kept: tuple[tuple[int, int] | None, list[np.ndarray]] = None, []

    def draw(
        self, table: Table, count: int, seed: int | None, part: int
    ) -> tuple[list[np.ndarray], Convergence]:
        """Draws in which skipped cells still have a value, and derived ones may be stale."""
        plan, blend, seed = self.plan, self.joint.blend, self.seed if seed is None else seed
        stream = 0 if not part and table.equals(self.training) else part + 1
        gapped = set(np.flatnonzero(np.isnan(table.known).any(axis=0)).tolist())
        # Each step of a chain is a small job, whatever the size of the table.
        with threads_for(cells=0), progress_bar(count, blend.progress) as show:
            show(0, "Choosing how to draw")
            steps = self._steps(gapped)
            starts = self.joint(table, count, seed, stream)
            taught = self._settled(count, seed) if stream and steps else [None] * count
            jobs = [
                partial(_chain, plan, steps, table, starts[n], [seed, n, stream], taught[n])
                for n in range(count)
            ]
            results = []
            # Without steps, there is too little work to send anywhere.
            for result in run_jobs(jobs, blend.n_jobs, local=not steps):
                results.append(result)
                show(len(results), "Drawing")
        traces = np.array([trace for _, trace in results])
        return [draw for draw, _ in results], self._account(steps, traces, gapped)

    def _settled(self, count: int, seed: int) -> list[tuple[Table, np.ndarray]]:
        """The training rows with each draw of their gaps, from which that draw's models of new rows
        learn. The last ones are kept, for the next part of a large table.
        """
        key, draws = self._kept
        if key != (count, seed):
            gaps = np.isnan(self.training.known)
            draws = [own[gaps] for own in self.draw(self.training, count, seed, 0)[0]]
            self._kept = ((count, seed), draws) if count * gaps.sum() <= KEPT_CELLS else (None, [])
        return [(self.training, own) for own in draws]

    def _steps(self, gapped: set[int]) -> list[Step]:
        """The training rows' gaps are drawn too, since the models learn from those rows."""
        wanted = gapped.union(*self.joint.blocks)
        # A best guess plus an error never lands on a common value, such as 0.
        reshaped = [
            Step(index, self.plan.predictors(index), Method(LEAVES[1], 0), 1)
            for index in sorted(wanted & self._joint_columns)
            if self.plan.codings[index].discrete
            and self.plan.codings[index].inputs_of_level is None
            and not self.joint.blend.wide_  # a search for predictors is quadratic in the columns
        ]
        if gapped <= self._joint_columns - {step.index for step in reshaped}:
            return []
        return self._chained(wanted - self._joint_columns) + reshaped

    def _chained(self, indices: set[int]) -> list[Step]:
        """Those with the fewest gaps go first."""
        gaps = np.isnan(self.plan.known).sum(axis=0)
        indices = indices - self.plan.rules.derived.keys() - self.joint.undetected
        for index in indices:
            if index not in self._validated:
                self._validated[index] = self._step(index)
        return [self._validated[index] for index in sorted(indices, key=lambda i: (gaps[i], i))]

    def _step(self, index: int) -> Step:
        plan, pilot, rng = self.plan, copy(self._pilot), np.random.default_rng([self.seed, index])
        coding, weighted = plan.codings[index], plan.is_covariate(index)
        predictors, teachers = plan.predictors(index), pilot.teachers(index, weighted)
        method = Method(0, 0 if coding.discrete else 1)
        if (
            index not in {*plan.imputers, *plan.rules.censored}
            and len(teachers) >= MIN_VALIDATED_ROWS
        ):
            pilot.rng = rng  # so that the choice does not depend on which columns came before
            [inputs] = step_inputs([pilot], index, predictors, rng)
            values = pilot.values[pilot.units(index), index]
            leaves = WEIGHTED_LEAVES if weighted else LEAVES
            nonlinear = not weighted and index in self._nonlinear
            method = best_method(coding, inputs, values, teachers, leaves, nonlinear, rng)
        return Step(index, predictors, method, self.sweeps)

    @cached_property
    def _joint_columns(self) -> set[int]:
        return joint_columns(self.joint, self._chained, self.seed)

    @cached_property
    def _pilot(self) -> Completion:
        return Completion(self.plan, self.training, self.joint(self.training, 1, self.seed)[0], [0])

    @cached_property
    def _nonlinear(self) -> set[int]:
        complete = ~np.isnan(self.plan.known).any(axis=0)
        tested = np.argsort(complete, kind="stable")[:MAX_CHAINED].tolist()
        return nonlinear_columns(self._pilot, tested, np.random.default_rng(self.seed))

    def _account(self, steps: list[Step], traces: np.ndarray, gapped: set[int]) -> Convergence:
        names, rules = self.plan.rules.schema.names, self.plan.rules
        methods = dict.fromkeys(rules.derived, "derived") | {s.index: self._words(s) for s in steps}
        chained = [
            (p, s.index)
            for p, s in enumerate(steps)
            if s.sweeps > 1 and not np.isnan(traces[:, :, p]).all()
        ]
        return Convergence(
            {names[index]: traces[:, :, place] for place, index in chained},
            {names[index]: methods.get(index, JOINT) for index in sorted(gapped)},
        )

    def _words(self, step: Step) -> str:
        plan, index = self.plan, step.index
        if step.sweeps < self.sweeps:
            return f"{JOINT}, then a donor's value"
        words = "censored regression" if index in plan.rules.censored else str(step.method)
        if index in plan.imputers:
            words = f"{type(plan.imputers[index]).__name__} on a bootstrap sample"
        if plan.grouped:
            words += ", once a group" if plan.is_constant(index) else ", with a random intercept"
        return words + ", weighted by the analysis model" * plan.is_covariate(index)


def _chain(
    plan: Plan,
    steps: list[Step],
    table: Table,
    start: np.ndarray,
    seed: list[int],
    taught: tuple[Table, np.ndarray] | None,
) -> tuple[np.ndarray, np.ndarray]:
    """A draw and its trace. For new rows, `taught` has the training rows and their gaps' values."""
    own, shared = Completion(plan, table, start, seed), seed[:2]
    if taught is None:
        return own.values, Chain(own, None, shared).run(steps)
    rows, drawn = taught
    values = rows.known.copy()
    values[np.isnan(values)] = drawn
    return own.values, Chain(Completion(plan, rows, values, [*shared, 0]), own, shared).run(steps)
