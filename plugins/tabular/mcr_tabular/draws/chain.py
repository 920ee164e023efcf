"""One chain: each column in turn is modelled on the others, and its gaps are drawn again."""

from collections.abc import Set
from dataclasses import dataclass, field

import numpy as np
from scipy.special import softmax

from mcr_tabular.draws.censoring import redraw_censored, truncated_normal
from mcr_tabular.draws.completion import Completion
from mcr_tabular.draws.donors import DonorModel, DrawMethod, choose
from mcr_tabular.draws.likelihood import OutcomeLikelihood, likelihoods
from mcr_tabular.draws.mixed import GroupedRows, MixedModel
from mcr_tabular.draws.regression import Posterior
from mcr_tabular.learners.extra_trees import in_chunks
from mcr_tabular.rules.constraints import TrialRows

#: Trial values for a gap whose draw is weighted by the rules or by the outcome's likelihood.
WEIGHTED_TRIALS = 64
#: Trial values for a gap whose first draw fell outside the column's range.
BOUNDED_TRIALS = 8
#: Gaps that are drawn at once, which bounds the memory of their trial values.
CHUNK_ROWS = 4000
#: Stands in for the logarithm of 0, with which a softmax could give NaN.
IMPOSSIBLE = -1e300


@dataclass(frozen=True)
class Step:
    """How a chain draws one column."""

    index: int
    predictors: list[int]
    method: DrawMethod
    n_sweeps: int  #: It takes part in this many of the chain's last sweeps.
    visit: int | None = None  #: of a schedule, if each has a model of its own
    #: If there are any, the step draws only the groups that have dropped out by its visit. These
    #: are the columns that they mostly lack from then on, so that those cannot predict.
    lost: frozenset[int] = frozenset()
    #: A regression on one completion of the training rows, which each chain may update.
    start: Posterior | None = field(default=None, compare=False)

    @property
    def key(self) -> tuple[int, int | None, bool]:
        return self.index, self.visit, bool(self.lost)


class Chain:
    """A chain of sweeps over the columns, which changes its tables in place.

    Parameters
    ----------
    training : Completion
        The rows that every model learns from.
    new : Completion or None
        If given, these rows are drawn in place of the training rows. They have their own random
        stream, so the parts of a large table can share one draw of the models' parameters.
    seed : list of int
        Of the models.
    """

    def __init__(self, training: Completion, new: Completion | None, seed: list[int]) -> None:
        self.plan = training.plan
        self.training = training
        self.target = training if new is None else new
        self.tables = [training] if new is None else [training, new]
        self.seed = seed
        self.models: dict[tuple[int, int | None, bool], DonorModel] = {}
        #: The columns and visits at which this sweep has yet to draw the dropouts. So those follow
        #: from their earlier visits alone, and the chain has no start to forget.
        self.pending: set[tuple[int, int | None]] = set()

    def run(self, steps: list[Step]) -> np.ndarray:
        """Run all the sweeps, and give their trace.

        The trace has the shape (sweeps, steps, 2), with the mean and the standard deviation of a
        column's draws. It is NaN for a sweep in which nothing of the column was drawn.
        """
        n_sweeps = max((step.n_sweeps for step in steps), default=0)
        trace = np.full((n_sweeps, len(steps), 2), np.nan)
        for sweep in range(n_sweeps):
            active = {
                place: step for place, step in enumerate(steps) if n_sweeps - sweep <= step.n_sweeps
            }
            self.pending = {(step.index, step.visit) for step in steps if step.lost}
            for step in active.values():
                stream = [*self.seed, sweep, step.index, len(self.tables)]
                stream += [] if step.visit is None else [1 + step.visit, len(step.lost)]
                self._redraw(step, sweep, np.random.default_rng(stream))
                self.pending.discard((step.index, step.visit))
            self.target.enforce_rules()
            for place, step in active.items():
                drawn = self.target.shown[self.target.gaps[:, step.index], step.index]
                drawn = drawn[~np.isnan(drawn)]
                if len(drawn):
                    trace[sweep, place] = drawn.mean(), drawn.std()
        return trace

    def _redraw(self, step: Step, sweep: int, rng: np.random.Generator) -> None:
        """Draw the parameters of one column's model, and then the column's gaps."""
        index = step.index
        if index in self.plan.rules.censored:
            inputs = step_inputs(self.tables, step, rng, self.pending)
            redraw_censored(self.tables, index, inputs, rng)
            return
        units = self.target.missing_units(index, step.visit)
        if step.visit is not None:
            units = units[self.target.has_left(index)[units, step.visit] == bool(step.lost)]
        if not len(units):
            return

        target_inputs = self._update_model(step, sweep, rng)
        outcomes = likelihoods(self.tables, index, rng)
        drawn = []
        for chunk in in_chunks(units, CHUNK_ROWS):
            if outcomes or index in self.plan.rules.involved:
                drawn.append(self._resample(step, target_inputs, chunk, WEIGHTED_TRIALS, outcomes))
            else:
                drawn.append(self._draw_in_range(step, target_inputs, chunk))
        self.target.put(index, units, np.concatenate(drawn), step.visit)

    def _update_model(self, step: Step, sweep: int, rng: np.random.Generator) -> np.ndarray:
        """Fit the column's model again or redraw its parameters. Give the target rows' inputs."""
        plan = self.plan
        index = step.index
        n_rounds = self._rounds_to_fit(step, sweep)
        if not n_rounds:
            self.models[step.key].draw_parameters(rng)
            return self.target.inputs(step.predictors, index)

        if step.key not in self.models:
            imputer = plan.imputers.get(index)
            self.models[step.key] = DonorModel(plan.codings[index], step.method.leaf_size, imputer)
        inputs = step_inputs(self.tables, step, rng, self.pending)
        values = self.training.values[self.training.unit_rows(index, step.visit), index]
        donors = self.training.training_units(index, plan.is_covariate(index), step.visit)
        self.models[step.key].fit(inputs[0], values, donors, rng, n_rounds, step.start)
        return inputs[-1]

    def _rounds_to_fit(self, step: Step, sweep: int, *, rounds_for_new_rows: int = 4) -> int:
        """The rounds of trees to grow in this sweep, or 0 to keep the column's model as it is.

        Most of what a model learns from is observed, and never changes. So a large one is fitted
        once in a few sweeps. One for new rows is fitted only once, with more trees.
        """
        plan = self.plan
        # These models learn from drawn values, or the fit is itself the draw of their parameters.
        if plan.grouped or plan.is_covariate(step.index) or step.index in plan.imputers:
            return 1
        is_fitted = step.key in self.models
        if self.target is not self.training:
            return 0 if is_fitted else rounds_for_new_rows
        if is_fitted and sweep % self.models[step.key].refit_period:
            return 0
        return 1

    def _draw_in_range(self, step: Step, inputs: np.ndarray, units: np.ndarray) -> np.ndarray:
        """One plain draw for each unit. Only one outside the column's range needs more trials."""
        low, high = self._limits(step, units)
        _, trials = self._propose(step, inputs[units], 1)
        drawn = trials[:, 0]
        outside = ((trials < low) | (trials > high))[:, 0]
        if outside.any():
            drawn[outside] = self._resample(step, inputs, units[outside], BOUNDED_TRIALS, [])
        return drawn

    def _resample(
        self,
        step: Step,
        inputs: np.ndarray,
        units: np.ndarray,
        n_trials: int,
        outcomes: list[OutcomeLikelihood],
    ) -> np.ndarray:
        """One draw for each unit by sampling importance resampling (Rubin, 1988).

        Trial values come from the column's model. They are weighted by how well they agree with
        the rules and, for a covariate, by the likelihood of its `outcomes`.
        """
        rules = self.plan.rules
        table = self.target
        index = step.index
        rows = table.unit_rows(index, step.visit)[units]
        low, high = self._limits(step, units)
        donors, trials = self._propose(step, inputs[units], n_trials)

        weights = np.ones(trials.shape)
        if outcomes:
            # With its present value among the trials, a row's draw follows the exact posterior.
            # That value must count once, so the row may not also be its own donor.
            trials[:, 0] = table.values[rows, index]
            if table is self.training:
                weights[:, 1:] = donors[:, 1:] != units[:, None]
        columns = rules.tried(index, trials, table.shown, rows)
        inside = (low <= trials) & (trials <= high)
        weights *= inside * rules.odds(columns, table.known)
        if outcomes:
            total = sum(likelihood(table, columns) for likelihood in outcomes)
            scores = np.nan_to_num(total, nan=IMPOSSIBLE, neginf=IMPOSSIBLE)
            weights *= softmax(np.where(weights > 0, scores, IMPOSSIBLE), axis=1)
        # If the rules allow no trial, any within the limits will do.
        chosen = choose(weights + 1e-200 * inside, 1, table.rng)
        drawn = np.take_along_axis(trials, chosen, 1)[:, 0]

        # Where no trial is within the limits, take the tail of a normal fitted to the trials.
        stuck = ~inside.any(axis=1)
        if stuck.any():
            spread = np.maximum(trials[stuck].std(axis=1), self.plan.codings[index].scale / 20)
            drawn[stuck] = truncated_normal(
                trials[stuck].mean(axis=1), spread, low[stuck, 0], high[stuck, 0], table.rng
            )
            drawn = rules.valid(index, drawn, table.shown[rows].T)
        return drawn

    def _propose(
        self, step: Step, inputs: np.ndarray, n_trials: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The donors and the trial values that they give, both of shape (rows, trials)."""
        proposals = self.models[step.key].propose(inputs, n_trials, self.target.rng)
        trials = proposals.adjusted(step.method.adjustment)
        if getattr(self.plan.rules.schema.columns[step.index], "whole", False):
            trials = trials.round()
        return proposals.donors, trials.clip(*self.plan.codings[step.index].point_masses)

    def _limits(self, step: Step, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each unit's lowest and highest allowed value, both of shape (units, 1)."""
        rows = self.target.unit_rows(step.index, step.visit)[units]
        low, high = self.plan.rules.limits(step.index, TrialRows(self.target.shown, rows))
        return np.broadcast_to(low, (len(rows), 1)), np.broadcast_to(high, (len(rows), 1))


def step_inputs(
    tables: list[Completion],
    step: Step,
    rng: np.random.Generator,
    pending: Set[tuple[int, int | None]] = frozenset(),
) -> list[np.ndarray]:
    """Each table's inputs for the model of a step, as an array (units, inputs).

    With groups but no visit, the last inputs are a draw of what the group's random intercept and
    slope in time add to the column, from a model that is fitted to the first table.
    """
    plan = tables[0].plan
    index = step.index
    if step.visit is not None:
        hidden = {(column, visit) for column, visit in pending if column in step.lost}
        return [table.visit_inputs(step.predictors, index, step.visit, hidden) for table in tables]
    inputs = [table.inputs(step.predictors, index) for table in tables]
    if not plan.grouped or plan.is_constant(index):
        return inputs

    with_draws = plan.is_covariate(index) or index in plan.rules.censored
    grouped = []
    for table, table_inputs in zip(tables, inputs, strict=True):
        is_used = np.zeros(len(table_inputs), bool)
        is_used[table.training_units(index, with_draws)] = True
        targets = np.where(
            is_used[:, None], plan.codings[index].targets(table.values[:, index]), np.nan
        )
        effects = np.column_stack([np.ones(len(targets)), plan.times(table.shown, index)])
        grouped.append(GroupedRows(table_inputs, effects, targets, table.groups))
    model = MixedModel.draw(grouped[0], rng)
    return [
        np.hstack([rows.inputs, model.draw_effects(rows, table.rng)])
        for table, rows in zip(tables, grouped, strict=True)
    ]
