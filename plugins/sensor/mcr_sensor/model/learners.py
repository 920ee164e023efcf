"""What guesses a row's gaps from the rest of its features."""

from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from mcr_core import (
    BlockImputer,
    Dataset,
    Predictor,
    fill_matrix,
    fit_matrix,
    stored,
    torch_seed,
)
from mcr_sensor.data.recording import Recording
from mcr_sensor.model.cases import GENERAL, Cases

MIN_ROWS, CONSTANT = 10, 1e-5
BATCH_ROWS = 1024  # for a network, whose layers take far more memory than its rows
SET_EFFORT = 1.0  # what one candidate's models for all sets may cost, in fits of the whole table


@dataclass(frozen=True)
class TrainingSet:
    """The features of the rows to learn from."""

    data: Dataset
    recording: Recording
    cases: Cases
    seed: int

    @classmethod
    def of(cls, recording: Recording, cases: Cases, effort: float, seed: int) -> "TrainingSet":
        rows = np.flatnonzero(~recording.missing.all(axis=1))
        rng = np.random.default_rng(seed)
        data = Dataset.prepare(recording.features(rows), (), recording.units[rows], rng)
        return cls(replace(data, effort=min(data.effort, effort)), recording, cases, seed)

    @property
    def base(self) -> "BaseLearners":
        return BaseLearners(self.data.linear, [])


@stored("sensor-any-pattern")
@dataclass(frozen=True)
class AnyPattern:
    """An imputer that takes whatever gaps a row has."""

    imputer: Any

    def serves(self, case: int) -> bool:
        return True

    def guess(self, features: np.ndarray, linear: np.ndarray, sets: np.ndarray) -> np.ndarray:
        return fill_matrix(self.imputer, features)


@stored("sensor-each-set")
@dataclass(frozen=True)
class EachSet:
    """A regression learner, with one model for each set of channels that are lost together."""

    models: dict[int, tuple[np.ndarray, np.ndarray, Any]]  #: inputs, outputs and the imputer

    @classmethod
    def fit(cls, candidate: BlockImputer, training: TrainingSet, wanted: np.ndarray) -> "EachSet":
        data, sets, models = training.data, training.cases.sets, {}
        copies = 1 + len(training.recording.lags)
        lacking, _ = training.cases.classify(training.recording.missing)
        # Half of the effort follows the gaps, and half is spread evenly.
        gaps = np.bincount(lacking[lacking > 0], minlength=len(sets)) * sets.sum(axis=1) + 1e-9
        efforts = SET_EFFORT * data.effort * (gaps / gaps.sum() + 1 / len(sets)) / 2
        for index in np.flatnonzero((wanted & training.cases.learnable)[GENERAL:]).tolist():
            outputs = np.flatnonzero(sets[index])
            lost = np.flatnonzero(np.tile(sets[index], copies))
            inputs = np.delete(np.arange(data.values.shape[1]), lost)
            rows = np.all(
                [np.isnan(data.values[:, c]).mean(axis=1) <= 0.5 for c in (inputs, outputs)], axis=0
            )
            if rows.sum() < MIN_ROWS:
                continue
            # The inputs' own gaps are filled without the outputs, which would leak into them.
            shown = data.values[rows]
            shown[:, lost] = np.nan
            table = np.hstack(
                [
                    linear_fill(data.linear, shown)[:, inputs],
                    linear_fill(data.linear, data.values[rows])[:, outputs],
                ]
            )
            # One row without the outputs tells the candidate which block to learn.
            table = np.vstack([table, [*table[0, : len(inputs)], *[np.nan] * len(outputs)]])
            own = Dataset.prepare(table, (), None, np.random.default_rng(training.seed))
            imputer = fit_matrix(candidate, replace(own, effort=efforts[index]), training.seed)
            models[index] = inputs, outputs, imputer
        return cls(models)

    def serves(self, case: int) -> bool:
        return case - GENERAL in self.models

    def guess(self, features: np.ndarray, linear: np.ndarray, sets: np.ndarray) -> np.ndarray:
        filled = linear.copy()
        for index, (inputs, outputs, imputer) in self.models.items():
            if len(rows := np.flatnonzero(sets == index)):
                blank = np.full((len(rows), len(outputs)), np.nan)
                table = np.hstack([linear[np.ix_(rows, inputs)], blank])
                filled[np.ix_(rows, outputs)] = fill_matrix(imputer, table)[:, len(inputs) :]
        return filled


@stored("sensor-network")
@dataclass(frozen=True)
class Network:
    predictor: Predictor
    history: list[dict[str, float]]
    stop_reason: str

    @property
    def history_(self) -> list[dict[str, float]]:
        """Where the engine looks for it."""
        return self.history

    def serves(self, case: int) -> bool:
        return True

    def guess(self, features: np.ndarray, linear: np.ndarray, sets: np.ndarray) -> np.ndarray:
        return self.call("forward", features)

    def call(self, method: str, features: np.ndarray) -> np.ndarray:
        # In single precision a row's fills would depend on the size of its batch.
        predictor = deepcopy(self.predictor).double()
        inputs, given = (
            torch.from_numpy(x) for x in (np.nan_to_num(features), ~np.isnan(features))
        )
        with torch.no_grad(), torch_seed(0):
            batches = inputs.split(BATCH_ROWS), given.split(BATCH_ROWS)
            return torch.cat(list(map(getattr(predictor, method), *batches))).numpy()


Learner = AnyPattern | EachSet | Network


@stored("sensor-panel")
@dataclass(frozen=True)
class BaseLearners:
    """The core's linear model, and the other learners. Format 1 has None for an unused one."""

    linear: Any
    learners: list[Learner | None]

    def without_outliers(self, features: np.ndarray) -> np.ndarray:
        """Without the outlying readings that the rest of their row can stand in for."""
        kept = self.linear.scaler.restore(self.linear.standardise(features))
        return np.where(np.isnan(features), np.nan, kept)

    def guesses(self, features: np.ndarray, sets: np.ndarray, width: int) -> np.ndarray:
        """(rows, channels, 1 + learners)"""
        features = self.without_outliers(features)
        linear = linear_fill(self.linear, features)
        others = (each.guess(features, linear, sets) if each else linear for each in self.learners)
        guesses = np.stack([guess[:, :width] for guess in (linear, *others)], axis=2)
        constant = self.linear.gaussian.covariance.diagonal()[:width] < CONSTANT
        guesses[:, constant] = guesses[:, constant, :1]
        return np.nan_to_num(guesses)

    def deviations(self, features: np.ndarray, width: int) -> np.ndarray:
        """The linear model's standard deviation for each gap, which knows what else is lost."""
        scaler = self.linear.scaler
        deviations = self.linear.gaussian.deviations(scaler.standardise(features)) * scaler.scale
        return np.where(np.isnan(scaler.centre), 1, deviations + 1e-9)[:, :width]


def linear_fill(linear: Any, values: np.ndarray) -> np.ndarray:
    return np.nan_to_num(linear.scaler.restore(linear.gaussian.fill(linear.standardise(values))))
