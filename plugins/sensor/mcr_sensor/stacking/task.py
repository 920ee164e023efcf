"""The engine's task for a recording: outages, staged in held-out groups or stretches."""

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
from mcr_sensor.data.holdout import hold_out, stage_outages
from mcr_sensor.data.neighbours import ALONE, bands
from mcr_sensor.data.recording import Recording
from mcr_sensor.model.blend import Blend, Fills, combine
from mcr_sensor.model.cases import Cases
from mcr_sensor.model.learners import AnyPattern, BaseLearners, EachSet, TrainingSet
from mcr_sensor.model.residual_kriging import ResidualKriging
from mcr_sensor.model.uncertainty import Uncertainty
from mcr_sensor.network.training import NetworkSettings, best_step
from mcr_sensor.stacking.masking import plan_maskings

#: Two candidates that come with the kriging, and so are only named.
LINEAR, INTERPOLATION = "regression", "interpolation"
OWN_CHANNELS, OWN_SENSORS = 48, 200  # more than these share their weights
PARTS, COUNTED_CELLS, NEGLIGIBLE = 20, 200_000, 1e-6


class SeriesTask(Task):
    """Weights are shared by a case, then by a distance from the readings, then by a channel."""

    prior_rows = (60, 40, 150)  # many, since neighbouring rows err alike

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
        rounds = stage_outages(recording, self.held, rng)
        self.maskings = list(plan_maskings(recording, self.cases, rounds, rng))
        if learned.missing.all() or not self.maskings:
            raise MCRError(
                "The readings lie in too few groups or stretches to hold some out. Give more "
                "rows with readings, or leave the groups out."
            )
        self.training = TrainingSet.of(learned, self.cases, effort, self.seed)
        self.kriging = ResidualKriging.fit(base := self.training.base, learned, self.cases)
        parts = [part for masking in self.maskings for part in masking.cells(base)]
        self.cells = cells = Fills.join([part for part, _ in parts])
        self.repeated = np.concatenate([np.full(len(part.rows), again) for part, again in parts])
        width, self.scale = len(owners), np.ones(len(owners))
        labels = np.arange(width) if width <= OWN_CHANNELS else owners.clip(max=OWN_SENSORS)
        shape = len(self.cases), ALONE + 1, labels.max() + 1
        self.groups = np.argwhere(np.ones(shape))
        counts = self._counts(cells.kinds)
        # A band that was never tested takes after the next farther one, which is cautious.
        tested = np.where(counts, np.arange(ALONE + 1)[:, None], ALONE)
        self.band_of = np.minimum.accumulate(tested[:, ::-1], axis=1)[:, ::-1]
        cases = np.arange(len(self.cases))[:, None, None]
        self.group_of = np.ravel_multi_index((cases, self.band_of, labels), shape)
        low, high = (fence[cells.channels] for fence in base.linear.scaler.fences())
        self.held_out = HeldOut(
            truth=cells.values,
            baseline=np.zeros(1),
            unit=np.searchsorted(rounds[0], cells.rows) * PARTS // (len(rounds[0]) + 1),
            row=cells.rows,
            column=cells.channels,
            group=self.group_of[cells.kinds],
            importance=self._real_gaps(rng)[cells.kinds] / counts[cells.kinds],
            outlier=(cells.values < low) | (cells.values > high),
        )

    @cached_property
    def everything(self) -> TrainingSet:
        return TrainingSet.of(self.recording, self.cases, self.effort, self.seed)

    def fit(self, candidate: Candidate, fold: int | None) -> Any:
        estimator = candidate.estimator
        if isinstance(estimator, NetworkSettings):
            return estimator.train(self.training)
        general = isinstance(estimator, ArrayImputer) and not isinstance(estimator, BlockImputer)
        if general and not estimator.suits(self.training.data):
            return None
        return _fit(estimator, self.training, np.ones(len(self.cases), bool))

    def refit(self, candidate: Candidate, model: Any, weights: np.ndarray) -> Any:
        if isinstance(candidate.estimator, NetworkSettings):
            return candidate.estimator.train(self.everything, best_step(model))
        used = weights.reshape(len(self.cases), -1).sum(axis=1) > 0
        return _fit(candidate.estimator, self.everything, used)

    def predict(self, models: list[Any], fold: int) -> np.ndarray:
        learners = [model for model in models if not isinstance(model, str)]
        kriging = replace(self.kriging, base=replace(self.kriging.base, learners=learners))
        guesses = np.vstack([part for each in self.maskings for part in each.guesses(kriging)])
        for index, learner in enumerate(learners, start=1):
            serves = np.array([learner.serves(case) for case in range(len(self.cases))])
            guesses[~serves[self.cells.cases], index] = np.nan
        return guesses[:, int(LINEAR not in models) : None if INTERPOLATION in models else -1]

    def blend(self, models: dict[str, Any], weights: np.ndarray, training: TrainingSet) -> Blend:
        """Of the models that were fitted to `training`, from their weights in each group."""
        learners = [model for model in models.values() if not isinstance(model, str)]
        unused = (int(LINEAR not in models), int(INTERPOLATION not in models))
        weights = np.pad(weights.astype(np.float32), [(0, 0), unused])[self.group_of]
        base = BaseLearners(training.data.linear, learners)
        return Blend(self.cases, replace(self.kriging, base=base), weights)

    def uncertainty(self, stack: Stack) -> Uncertainty:
        weights = stack.weights[self.held_out.group]
        _, disagreement = combine(np.nan_to_num(stack.candidate_fills), weights)
        fills = self.cells._replace(values=stack.fills, disagreement=disagreement)
        shape = len(self.cases), self.recording.width
        return Uncertainty.fit(self.held_out, fills, self.repeated, *shape)

    def _real_gaps(self, rng: np.random.Generator) -> np.ndarray:
        """How many gaps there are of each kind. A channel without any is scored as if its sensor
        alone were lost for long, which hardly counts overall unless there are no gaps at all.
        """
        recording, cases = self.recording, self.cases
        incomplete = np.flatnonzero(recording.missing.any(axis=1))
        rows = rng.permutation(incomplete)[: COUNTED_CELLS // recording.width]
        place, channels = np.nonzero(gaps := recording.missing[rows])
        case = cases.classify(gaps)[1][gaps]
        band = self.band_of[case, bands(recording, rows[place], channels), channels]
        lone = cases.classify(cases.members > 0)[1][cases.owners, np.arange(recording.width)]
        supposed = self._counts((lone, ALONE, np.arange(recording.width)))
        # Every kind counts a little, so that the candidates it needs are kept.
        return self._counts((case, band, channels)) + NEGLIGIBLE * (supposed + NEGLIGIBLE)

    def _counts(self, kinds: tuple) -> np.ndarray:
        counts = np.zeros((len(self.cases), ALONE + 1, self.recording.width))
        np.add.at(counts, kinds, 1)
        return counts


def _fit(estimator: Any, training: TrainingSet, cases: np.ndarray) -> Any:
    if isinstance(estimator, str):
        return estimator
    if isinstance(estimator, BlockImputer):
        return EachSet.fit(estimator, training, cases)
    return AnyPattern(fit_matrix(estimator, training.data, training.seed))
