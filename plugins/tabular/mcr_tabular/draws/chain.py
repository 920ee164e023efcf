"""One chain: each column in turn is modelled on the others, and its gaps are drawn again."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from mcr_tabular.draws.censoring import redraw_censored, truncated_normal
from mcr_tabular.draws.completion import Completion
from mcr_tabular.draws.donors import Donors, Method, choose
from mcr_tabular.draws.likelihood import Likelihood
from mcr_tabular.draws.regression import RandomIntercepts
from mcr_tabular.rules.constraints import Rows

TRIALS, BOUNDED_TRIALS, CHUNK_ROWS = 64, 8, 4000
#: A large table's models learn in every third sweep. Those of new rows learn once, in four rounds.
LEARNING_PERIOD, ROUNDS = 3, 4


@dataclass(frozen=True)
class Step:
    index: int
    predictors: list[int]
    method: Method
    sweeps: int  #: it takes part in this many of the last ones


class Chain:
    """Models learn from the `training` rows alone. With `new` rows, only those are drawn, with
    their own random stream, so the parts of a large table share their uncertainty about the models.
    """

    def __init__(self, training: Completion, new: Completion | None, seed: list[int]) -> None:
        self.plan, self.training, self.seed = training.plan, training, seed
        self.tables = [training] if new is None else [training, new]
        self.donors: dict[int, Donors] = {}

    def run(self, steps: list[Step]) -> np.ndarray:
        """The trace: (sweeps, steps, 2), the mean and standard deviation of each column's draws."""
        asked = self.tables[-1]
        trace = np.full((max((step.sweeps for step in steps), default=0), len(steps), 2), np.nan)
        for sweep, record in enumerate(trace):
            for step in steps:
                if len(trace) - sweep <= step.sweeps:
                    stream = [*self.seed, sweep, step.index, len(self.tables)]
                    self._redraw(step, sweep, np.random.default_rng(stream))
            asked.enforce()
            for step, own in zip(steps, record, strict=True):
                drawn = asked.shown[asked.gaps[:, step.index], step.index]
                if len(drawn := drawn[~np.isnan(drawn)]) and len(trace) - sweep <= step.sweeps:
                    own[:] = drawn.mean(), drawn.std()
        return trace

    def _redraw(self, step: Step, sweep: int, rng: np.random.Generator) -> None:
        plan, index, table = self.plan, step.index, self.tables[-1]
        if index in plan.rules.censored:
            inputs = step_inputs(self.tables, index, step.predictors, rng)
            return redraw_censored(self.tables, index, inputs, rng)
        if not len(units := table.recipients(index)):
            return None
        if rounds := self._rounds(step, sweep):
            inputs = step_inputs(self.tables, index, step.predictors, rng)
            donors = self.donors.setdefault(
                index, Donors(plan.codings[index], step.method.leaf, plan.imputers.get(index))
            )
            values = self.training.values[self.training.units(index), index]
            teachers = self.training.teachers(index, plan.is_covariate(index))
            donors.learn(inputs[0], values, teachers, rng, rounds)
        else:
            inputs, donors = [table.inputs(step.predictors, index)], self.donors[index]
            donors.reweight(rng)
        likelihood = Likelihood(self.tables, rng) if plan.is_covariate(index) else None
        chunks = np.split(units, range(CHUNK_ROWS, len(units), CHUNK_ROWS))
        drawn = [self._draw(table, step, donors, inputs[-1], own, likelihood) for own in chunks]
        table.put(index, units, np.concatenate(drawn))

    def _rounds(self, step: Step, sweep: int) -> int:
        """0 to keep the column's model. Most of what it learns from is known, and never changes."""
        plan, index = self.plan, step.index
        # These models learn from drawn values, or are themselves the draw from their posterior.
        if plan.grouped or plan.is_covariate(index) or index in plan.imputers:
            return 1
        if len(self.tables) > 1:
            return 0 if index in self.donors else ROUNDS
        kept = index in self.donors and not self.donors[index].is_small and sweep % LEARNING_PERIOD
        return 0 if kept else 1

    def _draw(
        self,
        table: Completion,
        step: Step,
        donors: Donors,
        inputs: np.ndarray,
        units: np.ndarray,
        likelihood: Likelihood | None,
        count: int = 1,
    ) -> np.ndarray:
        """One of several trial values, chosen by the rules and by the outcome's likelihood."""
        rules, index, rows = self.plan.rules, step.index, table.units(step.index)[units]
        column, coding = rules.schema.columns[index], self.plan.codings[index]
        low, high = (
            np.broadcast_to(end, (len(rows), 1))
            for end in rules.limits(index, Rows(table.shown, rows))
        )
        count = TRIALS if likelihood or index in rules.involved else count
        offer = donors.offer(inputs[units], count, table.rng)
        trial = offer.values + step.method.shift * offer.shifts
        trial = (trial.round() if getattr(column, "whole", False) else trial).clip(*coding.piles)
        if count == 1:  # Most rows need no other.
            drawn = trial[:, 0]
            if (outside := ((trial < low) | (trial > high))[:, 0]).any():
                again = units[outside], None, BOUNDED_TRIALS
                drawn[outside] = self._draw(table, step, donors, inputs, *again)
            return drawn
        odds = np.ones(trial.shape)
        if likelihood:
            # With its present value among the trials, a row's draw follows the exact posterior.
            odds[:, 1:] = (offer.donors[:, 1:] != units[:, None]) | (table is not self.training)
            trial[:, 0] = table.values[rows, index]
        columns = rules.tried(index, trial, table.shown, rows)
        inside = (low <= trial) & (trial <= high)
        odds *= inside * rules.odds(columns, table.known)
        if likelihood:
            scores = np.nan_to_num(likelihood(table, columns), nan=-1e300, neginf=-1e300)
            odds *= softmax(np.where(odds > 0, scores, -1e300), axis=1)
        drawn = np.take_along_axis(trial, choose(odds + 1e-200 * inside, 1, table.rng), 1)[:, 0]
        if (stuck := ~inside.any(axis=1)).any():
            spread = np.maximum(trial[stuck].std(axis=1), coding.scale / 20)
            drawn[stuck] = truncated_normal(
                trial[stuck].mean(axis=1), spread, low[stuck, 0], high[stuck, 0], table.rng
            )
            drawn = rules.valid(index, drawn, table.shown[rows].T)
        return drawn


def step_inputs(
    tables: list[Completion], index: int, predictors: list[int], rng: np.random.Generator
) -> list[np.ndarray]:
    """Each table's inputs. With groups, the last are a draw of the column's random intercept."""
    plan, inputs = tables[0].plan, [table.inputs(predictors, index) for table in tables]
    if not plan.grouped or plan.is_constant(index):
        return inputs
    with_draws = plan.is_covariate(index) or index in plan.rules.censored
    targets = [plan.codings[index].targets(table.values[:, index]) for table in tables]
    rows = tables[0].teachers(index, with_draws)
    model = RandomIntercepts.fit(inputs[0][rows], targets[0][rows], tables[0].groups[rows], rng)
    for place, (table, own) in enumerate(zip(tables, targets, strict=True)):
        seen = (with_draws | ~table.gaps[:, index]) & plan.rules.asked(index, table.shown)
        drawn = model.draw(
            inputs[place], np.where(seen[:, None], own, np.nan), table.groups, table.rng
        )
        inputs[place] = np.hstack([inputs[place], drawn])
    return inputs
