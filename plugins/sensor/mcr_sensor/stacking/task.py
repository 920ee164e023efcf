"""The engine's task for rows without times: sensors, lost in held-out groups or stretches."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from mcr_core import (
    ArrayImputer,
    BlockImputer,
    Candidate,
    HeldOut,
    MCRError,
    Stack,
    Task,
    fit_matrix,
)
from mcr_sensor.data.holdout import hold_out
from mcr_sensor.data.neighbours import ALONE
from mcr_sensor.data.recording import Recording
from mcr_sensor.model.blend import Blend, Fills, combine
from mcr_sensor.model.cases import Cases
from mcr_sensor.model.learners import AnyPattern, BaseLearners, EachSet, TrainingSet
from mcr_sensor.model.residual_kriging import ResidualKriging
from mcr_sensor.model.uncertainty import Uncertainty
from mcr_sensor.network.training import NetworkSettings, best_step
from mcr_sensor.stacking.masking import plan_maskings

#: Two candidates that are part of every model, and so are only named.
LINEAR, MEAN = "regression", "mean"
OWN_CHANNELS, OWN_SENSORS = 48, 200  # more than these share their weights
PARTS, COUNTED_CELLS, NEGLIGIBLE = 20, 200_000, 1e-6


class RowTask(Task):
    """Weights are shared by a case, then by a channel."""

    prior_rows = (60, 150)  # many, since neighbouring rows err alike

    def __init__(
        self,
        recording: Recording,
        owners: np.ndarray,
        cv: Any,
        effort: float,
        rng: np.random.Generator,
    ) -> None:
        self.recording, self.cases = recording, Cases.plan(recording.missing, owners)
        self.effort, self.seed = effort, int(rng.integers(2**31))
        self.held = hold_out(recording, cv, rng)
        learned = recording.take(np.flatnonzero(~self.held))
        held = np.flatnonzero(self.held)
        self.maskings = list(plan_maskings(recording, self.cases, held, rng))
        check_learnable(learned, tested=bool(self.maskings))
        self.training = TrainingSet.of(learned, self.cases, effort, self.seed)
        self.kriging = ResidualKriging.fit(base := self.training.base, learned, self.cases)
        self.cells = cells = Fills.join([masking.cells(base) for masking in self.maskings])
        width, self.scale = len(owners), np.ones(len(owners))
        labels = np.arange(width) if width <= OWN_CHANNELS else owners.clip(max=OWN_SENSORS)
        shape = len(self.cases), labels.max() + 1
        self.groups = np.argwhere(np.ones(shape))
        self.group_of = np.ravel_multi_index((np.arange(shape[0])[:, None], labels), shape)
        kinds = cells.cases, cells.channels
        low, high = (fence[cells.channels] for fence in base.linear.scaler.fences())
        self.held_out = HeldOut(
            truth=cells.values,
            baseline=np.zeros(1),
            unit=np.searchsorted(held, cells.rows) * PARTS // (len(held) + 1),
            row=cells.rows,
            column=cells.channels,
            group=self.group_of[kinds],
            importance=self._real_gaps(rng)[kinds] / self._counts(kinds)[kinds],
            outlier=(cells.values < low) | (cells.values > high),
        )

    @cached_property
    def everything(self) -> TrainingSet:
        return TrainingSet.of(self.recording, self.cases, self.effort, self.seed)

    def fit(self, candidate: Candidate, fold: int | None) -> Any:
        return fit_learner(candidate.estimator, self.training, np.ones(len(self.cases), bool))

    def refit(self, candidate: Candidate, model: Any, weights: np.ndarray) -> Any:
        used = weights.reshape(len(self.cases), -1).sum(axis=1) > 0
        return refit_learner(candidate.estimator, model, self.everything, used)

    def predict(self, models: list[Any], fold: int) -> np.ndarray:
        learners = [model for model in models if not isinstance(model, str)]
        kriging = replace(self.kriging, base=replace(self.kriging.base, learners=learners))
        guesses = np.vstack([each.guesses(kriging) for each in self.maskings])
        for index, learner in enumerate(learners, start=1):
            serves = np.array([learner.serves(case) for case in range(len(self.cases))])
            guesses[~serves[self.cells.cases], index] = np.nan
        return guesses[:, int(LINEAR not in models) : None if MEAN in models else -1]

    def blend(self, models: dict[str, Any], weights: np.ndarray, training: TrainingSet) -> Blend:
        """Of the models that were fitted to `training`, from their weights in each group."""
        learners = [model for model in models.values() if not isinstance(model, str)]
        unused = (int(LINEAR not in models), int(MEAN not in models))
        weights = np.pad(weights.astype(np.float32), [(0, 0), unused])[self.group_of]
        weights = weights[:, None].repeat(ALONE + 1, axis=1)
        base = BaseLearners(training.data.linear, learners)
        return Blend(self.cases, replace(self.kriging, base=base), weights)

    def final_blend(self, stack: Stack) -> Blend:
        return self.blend(stack.models, stack.model_weights, self.everything)

    def uncertainty(self, stack: Stack) -> Uncertainty:
        weights = stack.weights[self.held_out.group]
        _, disagreement = combine(np.nan_to_num(stack.candidate_fills), weights)
        fills = self.cells._replace(values=stack.fills, disagreement=disagreement)
        shape = len(self.cases), self.recording.width
        return Uncertainty.fit(self.held_out, fills, *shape)

    def _real_gaps(self, rng: np.random.Generator) -> np.ndarray:
        """How many gaps there are of each kind. A channel without any is scored as if its sensor
        alone were lost, which hardly counts overall unless there are no gaps at all.
        """
        recording, cases = self.recording, self.cases
        incomplete = np.flatnonzero(recording.missing.any(axis=1))
        rows = rng.permutation(incomplete)[: COUNTED_CELLS // recording.width]
        channels = np.nonzero(gaps := recording.missing[rows])[1]
        case = cases.classify(gaps)[1][gaps]
        lone = cases.classify(cases.members > 0)[1][cases.owners, np.arange(recording.width)]
        supposed = self._counts((lone, np.arange(recording.width)))
        # Every kind counts a little, so that the candidates it needs are kept.
        return self._counts((case, channels)) + NEGLIGIBLE * (supposed + NEGLIGIBLE)

    def _counts(self, kinds: tuple) -> np.ndarray:
        counts = np.zeros((len(self.cases), self.recording.width))
        np.add.at(counts, kinds, 1)
        return counts


def check_learnable(learned: Recording, tested: bool) -> None:
    if learned.missing.all() or not tested:
        raise MCRError(
            "The readings lie in too few groups or stretches to hold some out. Give more "
            "rows with readings, or leave the groups out."
        )


def fit_learner(estimator: Any, training: TrainingSet, cases: np.ndarray) -> Any:
    """A learner of gaps from the rest of their row, for these cases. None if it does not suit."""
    if isinstance(estimator, NetworkSettings):
        return estimator.train(training)
    general = isinstance(estimator, ArrayImputer) and not isinstance(estimator, BlockImputer)
    if general and not estimator.suits(training.data):
        return None
    return _fit(estimator, training, cases)


def refit_learner(estimator: Any, model: Any, training: TrainingSet, cases: np.ndarray) -> Any:
    if isinstance(estimator, NetworkSettings):
        return estimator.train(training, best_step(model))
    return _fit(estimator, training, cases)


def _fit(estimator: Any, training: TrainingSet, cases: np.ndarray) -> Any:
    if isinstance(estimator, str):
        return estimator
    if isinstance(estimator, BlockImputer):
        return EachSet.fit(estimator, training, cases)
    return AnyPattern(fit_matrix(estimator, training.data, training.seed))
