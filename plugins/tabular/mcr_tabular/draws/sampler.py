"""Choose how each column is drawn, and run a chain for each draw."""

from collections.abc import Hashable
from copy import copy
from functools import cached_property, partial

import numpy as np

from mcr_core import progress_bar, run_jobs, threads_for
from mcr_tabular.compact import CompactTable
from mcr_tabular.draws import description
from mcr_tabular.draws.blocks import MAX_CHAINED_COLUMNS, joint_columns
from mcr_tabular.draws.chain import Chain, Step, step_inputs
from mcr_tabular.draws.completion import Completion
from mcr_tabular.draws.convergence import Convergence
from mcr_tabular.draws.description import MethodDescription
from mcr_tabular.draws.donors import DrawMethod
from mcr_tabular.draws.joint import JointDraws
from mcr_tabular.draws.plan import ChainPlan
from mcr_tabular.draws.selection import best_method, nonlinear_columns

#: The default length of a chain, as in mice.
SWEEPS = 5
#: With a formula or a detection limit, models also learn from drawn values, and so mix slowly.
SLOW_SWEEPS = 10
#: The leaf sizes that a column's method is chosen among, simplest first. 0 is the linear model.
LEAF_SIZES = (0, 5, 1)
#: A covariate's model learns from drawn values too, so in a small leaf a row would meet itself.
COVARIATE_LEAF_SIZES = (0, 10)
#: A prediction plus an error never lands on a tied value, such as 0. This method then moves it.
MATCH_TO_DONOR = DrawMethod(leaf_size=5, adjustment=0)


class ChainedSampler:
    """Multiple imputations of a table.

    Every draw starts as one of the blend's joint draws. Chained equations then take over the
    scattered gaps, and the blocks in which they do as well on held-out rows.

    Parameters
    ----------
    joint : JointDraws
    groups : ndarray or None
        Of the training rows.
    seed : int
        Fixes the choice of methods, and the draws unless `draw` is given another.
    n_sweeps : int or None
    """

    def __init__(
        self, joint: JointDraws, groups: np.ndarray | None, seed: int, n_sweeps: int | None
    ) -> None:
        self.joint = joint
        self.plan = joint.plan
        self.seed = seed
        self.training = CompactTable(self.plan.known, groups)
        mixes_slowly = self.plan.formula or self.plan.rules.censored
        self.n_sweeps = n_sweeps or (SLOW_SWEEPS if mixes_slowly else SWEEPS)
        self._chosen_steps: dict[int, Step] = {}
        self._cached_training_draws: dict[tuple[int, int], list[np.ndarray]] = {}

    def draw(
        self, table: CompactTable, count: int, seed: int | None, part: int
    ) -> tuple[list[np.ndarray], Convergence]:
        """`count` completed copies of a table, or of one `part` of it, and how their chains went.

        Skipped cells still have a value, and derived ones may be stale: `Rules.visible` mends both.
        """
        blend = self.joint.blend
        seed = self.seed if seed is None else seed
        is_training_table = not part and table.equals(self.training)
        stream = 0 if is_training_table else part + 1
        incomplete = set(np.flatnonzero(np.isnan(table.known).any(axis=0)).tolist())

        # Each step of a chain is a small job, whatever the size of the table.
        with threads_for(cells=0), progress_bar(count, blend.progress) as show:
            show(0, "Choosing how to draw")
            steps = self._steps(incomplete)
            starts = self.joint(table, count, seed, stream)
            jobs = [
                partial(_run_chain, self.plan, steps, table, start, [seed, number, stream])
                for number, start in enumerate(starts)
            ]
            if steps and not is_training_table:
                pairs = zip(jobs, self._training_draws(count, seed), strict=True)
                jobs = [partial(job, training=(self.training, drawn)) for job, drawn in pairs]
            draws = []
            traces = []
            # Without steps, there is too little work to send anywhere.
            for draw, trace in run_jobs(jobs, blend.n_jobs, local=not steps):
                draws.append(draw)
                traces.append(trace)
                show(len(draws), "Drawing")
        return draws, self._convergence(steps, np.array(traces), incomplete)

    def _training_draws(
        self, count: int, seed: int, *, max_cached_cells: int = 20_000_000
    ) -> list[np.ndarray]:
        """Each draw's values for the training rows' gaps. Its models of new rows learn from them.

        The latest are kept for the next part of a large table, unless they are too large.
        """
        draws = self._cached_training_draws.get((count, seed))
        if draws is None:
            gaps = np.isnan(self.training.known)
            completed, _ = self.draw(self.training, count, seed, part=0)
            draws = [values[gaps] for values in completed]
            fits = count * gaps.sum() <= max_cached_cells
            self._cached_training_draws = {(count, seed): draws} if fits else {}
        return draws

    def _steps(self, incomplete: set[int]) -> list[Step]:
        """The steps of a chain for a table with gaps in these columns."""
        # The training rows' gaps are drawn too, since the models learn from those rows.
        to_draw = incomplete.union(*self.joint.blocks)
        matching_steps = [
            Step(index, self.plan.predictors(index), MATCH_TO_DONOR, n_sweeps=1)
            for index in sorted((to_draw & self._joint_columns) - self.joint.serial)
            if self.plan.codings[index].discrete
            and not self.plan.codings[index].is_category
            and not self.joint.blend.wide_  # a search for predictors is quadratic in the columns
        ]
        if incomplete <= self._joint_columns - {step.index for step in matching_steps}:
            return []
        return self._chained_steps(to_draw - self._joint_columns) + matching_steps

    def _chained_steps(self, indices: set[int]) -> list[Step]:
        """A step for each of the columns that a chain can draw, fewest gaps first."""
        indices = indices - self.plan.rules.derived.keys() - self.joint.undetected
        for index in indices:
            if index not in self._chosen_steps:
                self._chosen_steps[index] = self._choose_step(index)
        n_gaps = np.isnan(self.plan.known).sum(axis=0)
        order = sorted(indices, key=lambda index: (n_gaps[index], index))
        return [self._chosen_steps[index] for index in order]

    def _choose_step(self, index: int, *, min_validated_rows: int = 15) -> Step:
        """Choose a column's method by cross-validation. With too few rows it is the linear one."""
        plan = self.plan
        coding = plan.codings[index]
        is_covariate = plan.is_covariate(index)
        predictors = plan.predictors(index)
        pilot = copy(self._pilot)
        donors = pilot.training_units(index, with_draws=is_covariate)
        has_no_choice = index in plan.imputers or index in plan.rules.censored
        if has_no_choice or len(donors) < min_validated_rows:
            linear = DrawMethod(leaf_size=0, adjustment=0 if coding.discrete else 1)
            return Step(index, predictors, linear, self.n_sweeps)

        # With a stream of its own, the choice does not depend on which columns came before.
        rng = np.random.default_rng([self.seed, index])
        pilot.rng = rng
        [inputs] = step_inputs([pilot], index, predictors, rng)
        values = pilot.values[pilot.unit_rows(index), index]
        leaf_sizes = COVARIATE_LEAF_SIZES if is_covariate else LEAF_SIZES
        is_nonlinear = not is_covariate and index in self._nonlinear_columns
        method = best_method(coding, inputs, values, donors, leaf_sizes, is_nonlinear, rng)
        return Step(index, predictors, method, self.n_sweeps)

    @cached_property
    def _joint_columns(self) -> set[int]:
        return joint_columns(self.joint, self._chained_steps, self.seed)

    @cached_property
    def _pilot(self) -> Completion:
        """The training rows completed by one joint draw, on which methods are chosen."""
        [start] = self.joint(self.training, 1, self.seed)
        return Completion(self.plan, self.training, start, [0])

    @cached_property
    def _nonlinear_columns(self) -> set[int]:
        is_complete = ~np.isnan(self.plan.known).any(axis=0)
        tested = np.argsort(is_complete, kind="stable")[:MAX_CHAINED_COLUMNS].tolist()
        return nonlinear_columns(self._pilot, tested, np.random.default_rng(self.seed))

    def _convergence(
        self, steps: list[Step], traces: np.ndarray, incomplete: set[int]
    ) -> Convergence:
        """`traces` has the shape (chains, sweeps, steps, 2)."""
        names = self.plan.rules.schema.names
        by_column = {
            names[step.index]: traces[:, :, place]
            for place, step in enumerate(steps)
            if step.n_sweeps > 1 and not np.isnan(traces[:, :, place]).all()
        }
        return Convergence(by_column, self._descriptions(steps, incomplete))

    def _descriptions(
        self, steps: list[Step], incomplete: set[int]
    ) -> dict[Hashable, MethodDescription]:
        rules = self.plan.rules
        names = rules.schema.names
        methods = {step.index: step.method for step in steps}
        drawn_with: dict[int, tuple[Hashable, ...]] = {}
        for block in self.joint.blocks:
            members = sorted((block & self._joint_columns) - self.joint.undetected)
            drawn_with |= dict.fromkeys(members, tuple(names[index] for index in members))

        def describe(index: int) -> MethodDescription:
            if index in rules.derived:
                return description.describe_derived(rules.derived[index])
            if index in self.joint.undetected:
                return description.describe_undetected()
            if index in self._joint_columns:
                return description.describe_joint(drawn_with.get(index, ()), index in methods)
            return description.describe_chained(self.plan, index, methods[index])

        return {names[index]: describe(index) for index in sorted(incomplete)}


def _run_chain(
    plan: ChainPlan,
    steps: list[Step],
    table: CompactTable,
    start: np.ndarray,
    seed: list[int],
    training: tuple[CompactTable, np.ndarray] | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """One draw of a table, and its chain's trace.

    `seed` is the user's seed, the draw's number and the part's stream. If the table is not the one
    that was fitted, `training` has that one and this draw's values for its gaps.
    """
    completion = Completion(plan, table, start, seed)
    model_seed = seed[:2]  # which all parts share
    if training is None:
        chain = Chain(completion, None, model_seed)
    else:
        training_table, drawn = training
        values = training_table.known.copy()
        values[np.isnan(values)] = drawn
        completed_training = Completion(plan, training_table, values, [*model_seed, 0])
        chain = Chain(completed_training, completion, model_seed)
    trace = chain.run(steps)
    return completion.values, trace
