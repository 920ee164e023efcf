"""Choose how each column is drawn, and run a chain for each draw."""

from collections.abc import Hashable
from dataclasses import replace
from functools import cached_property, partial
from itertools import product

import numpy as np

from mcr_core import progress_bar, run_jobs, threads_for
from mcr_tabular.compact import CompactTable
from mcr_tabular.draws import description
from mcr_tabular.draws.blocks import joint_columns, unchained_columns
from mcr_tabular.draws.chain import Chain, Step, step_inputs
from mcr_tabular.draws.completion import Completion
from mcr_tabular.draws.convergence import Convergence
from mcr_tabular.draws.description import MethodDescription
from mcr_tabular.draws.donors import DrawMethod
from mcr_tabular.draws.joint import JointDraws
from mcr_tabular.draws.plan import ChainPlan
from mcr_tabular.draws.regression import ridge
from mcr_tabular.draws.search import with_found_terms
from mcr_tabular.draws.selection import COVARIATE_LEAF_SIZES, LEAF_SIZES, best_method

#: The default length of a chain, as in mice.
SWEEPS = 5
#: With a relation or a detection limit, models also learn from drawn values, and so mix slowly.
SLOW_SWEEPS = 10
#: A prediction plus an error never lands on a tied value, such as 0. This method then moves it.
MATCH_TO_DONOR = DrawMethod(leaf_size=5, adjustment=0)


class ChainedSampler:
    """Multiple imputations of a table.

    Every draw starts as one of the blend's joint draws. Chained equations then take over the
    scattered gaps, and the blocks in which they do as well on held-out rows.

    Parameters
    ----------
    joint : JointDraws
    seed : int
        Fixes the choice of methods, and the draws unless `draw` is given another.
    n_sweeps : int or None
    """

    def __init__(self, joint: JointDraws, seed: int, n_sweeps: int | None) -> None:
        self.joint = joint
        self.seed = seed
        self.training = joint.training
        self._given_sweeps = n_sweeps
        self._chosen_steps: dict[int, list[Step]] = {}
        self._cached_training_draws: dict[tuple[int, int], list[np.ndarray]] = {}

    @cached_property
    def plan(self) -> ChainPlan:
        """With the terms that the training rows show, if chains will draw any of their gaps."""
        plan = self.joint.plan
        blocks = self.joint.blocks
        if self.joint.blend.wide_ or (any(blocks) and set().union(*blocks) <= self._unchained):
            return plan
        return with_found_terms(Completion(plan, self.training, self._pilot, [0]), self.seed)

    @property
    def n_sweeps(self) -> int:
        mixes_slowly = self.plan.relations or self.plan.rules.censored
        return self._given_sweeps or (SLOW_SWEEPS if mixes_slowly else SWEEPS)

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
        if is_training_table:
            self._remember(draws, seed)
        return draws, self._convergence(steps, np.array(traces), incomplete)

    def completed_training(self, count: int, seed: int | None) -> list[np.ndarray]:
        """The training rows as each draw completes them."""
        completed = [self.training.known.copy() for _ in range(count)]
        drawn = self._training_draws(count, self.seed if seed is None else seed)
        for values, draw in zip(completed, drawn, strict=True):
            values[np.isnan(values)] = draw
        return completed

    def _training_draws(self, count: int, seed: int) -> list[np.ndarray]:
        """Each draw's values for the training rows' gaps, which new rows' models learn from."""
        draws = self._cached_training_draws.get((count, seed))
        if draws is None:
            gaps = np.isnan(self.training.known)
            draws = [values[gaps] for values in self.draw(self.training, count, seed, part=0)[0]]
        return draws

    def _remember(self, draws: list[np.ndarray], seed: int, *, max_cells: int = 20_000_000) -> None:
        """Keep the latest training draws for the next part of a large table, if they are small."""
        gaps = np.isnan(self.training.known)
        fits = len(draws) * gaps.sum() <= max_cells
        kept = {(len(draws), seed): [values[gaps] for values in draws]} if fits else {}
        self._cached_training_draws = kept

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
        """The steps for the columns that a chain can draw: by visit, then fewest gaps first."""
        indices = indices - self.plan.rules.derived.keys() - self.joint.undetected
        for index in indices:
            if index not in self._chosen_steps:
                self._chosen_steps[index] = self._choose_steps(index)
        n_gaps = np.isnan(self.plan.known).sum(axis=0)
        steps = [step for index in indices for step in self._chosen_steps[index]]
        return sorted(steps, key=lambda step: (step.visit or 0, n_gaps[step.index], step.index))

    def _choose_steps(self, index: int, *, min_validated_rows: int = 15) -> list[Step]:
        """Choose a column's method by cross-validation. With too few rows it is the linear one.

        So it is for merged sources, where a forest would weaken the relation in every sweep.
        """
        plan = self.plan
        coding = plan.codings[index]
        is_covariate = plan.is_covariate(index)
        # With a stream of its own, the choice does not depend on which columns came before.
        pilot = Completion(plan, self.training, self._pilot, [self.seed, index])
        visits = _visits_of(pilot, index)
        visit = max(visits, key=lambda visit: len(pilot.missing_units(index, visit)))
        linear = DrawMethod(leaf_size=0, adjustment=0 if coding.discrete else 1)
        step = Step(index, plan.predictors(index), linear, self.n_sweeps, visit)

        lost = frozenset() if visit is None else pilot.lost_with(index)
        donors = pilot.training_units(index, is_covariate, visit)
        has_no_choice = index in {*plan.imputers, *plan.rules.censored, *self.joint.fused}
        if not has_no_choice and len(donors) >= min_validated_rows:
            later = set(product(lost, visits[visit or 0 :]))
            [inputs] = step_inputs([pilot], replace(step, lost=lost), pilot.rng, later)
            values = pilot.values[pilot.unit_rows(index, visit), index]
            leaf_sizes = COVARIATE_LEAF_SIZES if is_covariate else LEAF_SIZES
            is_nonlinear = not is_covariate and visit is None and index in plan.nonlinear
            method = best_method(
                coding, inputs, values, donors, leaf_sizes, is_nonlinear, pilot.rng
            )
            step = replace(step, method=method)
            # A group's effects, and a covariate's targets, differ too much from chain to chain.
            if method.leaf_size and not (plan.grouped or is_covariate):
                pilot_fit = ridge(inputs[donors], coding.targets(values[donors]), shrinks=True)
                step = replace(step, start=pilot_fit.posterior)
        if visit is None:
            return [step]
        kinds: list[frozenset[int]] = [lost, frozenset()]
        return [replace(step, visit=visit, lost=kind) for visit in visits for kind in kinds]

    @cached_property
    def _unchained(self) -> set[int]:
        return unchained_columns(self.joint)

    @cached_property
    def _joint_columns(self) -> set[int]:
        return joint_columns(self.joint, self.plan, self._unchained, self._chained_steps, self.seed)

    @cached_property
    def _pilot(self) -> np.ndarray:
        """One joint draw of the training rows, on which terms and methods are chosen."""
        return self.joint(self.training, 1, self.seed)[0]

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
        fused = frozenset(names[index] for index in self.joint.fused)
        descriptions = self._descriptions(steps, incomplete)
        return Convergence(by_column, descriptions, description.found_terms(self.plan), fused)

    def _descriptions(
        self, steps: list[Step], incomplete: set[int]
    ) -> dict[Hashable, MethodDescription]:
        rules = self.plan.rules
        names = rules.schema.names
        by_column = {step.index: step for step in steps}
        drawn_with: dict[int, tuple[Hashable, ...]] = {}
        for block in self.joint.blocks:
            members = sorted((block & self._joint_columns) - self.joint.undetected)
            drawn_with |= dict.fromkeys(members, tuple(names[index] for index in members))

        def describe(index: int) -> MethodDescription:
            if index in rules.derived:
                return description.describe_derived(rules.derived[index])
            if index in self.joint.undetected:
                return description.describe_undetected()
            if index in self._joint_columns & self.joint.fused:
                return description.describe_fused()
            if index in self._joint_columns:
                return description.describe_joint(drawn_with.get(index, ()), index in by_column)
            is_fused = index in self.joint.fused
            return description.describe_chained(self.plan, by_column[index], is_fused)

        return {names[index]: describe(index) for index in sorted(incomplete)}


def _visits_of(table: Completion, index: int, *, min_donors: int = 15) -> list[int | None]:
    """The visits at which a column has a model each; or None alone, for one model of all rows."""
    plan = table.plan
    if not plan.schedule or plan.is_constant(index) or index in plan.rules.censored:
        return [None]
    visits = range(len(plan.schedule.visits))
    n_donors = min(len(table.training_units(index, False, visit)) for visit in visits)
    return list(visits) if n_donors >= max(min_donors, 2 * len(visits)) else [None]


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
