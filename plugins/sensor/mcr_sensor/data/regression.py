"""The linear model of a row's features, on which all other models of a row build."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from mcr_core import LinearModel, stored
from mcr_sensor.data.cases import GapCases

#: A standardised channel with less variance than this is a constant.
CONSTANT_VARIANCE = 1e-5


class RowModel(Protocol):
    """It guesses a row's gaps from the rest of that row's features."""

    def predict(self, features: np.ndarray, linear: np.ndarray, sets: np.ndarray) -> np.ndarray:
        """Guesses of the shape of the `features`, from those and from their `linear` fill.

        `sets` has the set of channels that each row lacks: see `GapCases.classify`.
        """


@stored("sensor-regression")
@dataclass(frozen=True)
class RowRegression:
    """Its methods take the `Recording.features` of some rows."""

    linear: LinearModel
    cases: GapCases

    @property
    def width(self) -> int:
        """The number of channels, which are the first features."""
        return len(self.cases.sensor_of)

    @property
    def fences(self) -> np.ndarray:
        """The limits (2, channels) beyond which a reading is an outlier."""
        return np.array(self.linear.scaler.fences())[:, : self.width]

    def fill(self, features: np.ndarray) -> np.ndarray:
        """A copy of the features, with each gap at its conditional mean."""
        filled = self.linear.gaussian.fill(self.linear.standardise(features))
        return np.nan_to_num(self.linear.scaler.restore(filled))

    def deviations(self, features: np.ndarray) -> np.ndarray:
        """Each gap's conditional standard deviation, as (rows, channels); above 0."""
        scaler = self.linear.scaler
        deviations = self.linear.gaussian.deviations(scaler.standardise(features)) * scaler.scale
        return np.where(np.isnan(scaler.centre), 1, deviations + 1e-9)[:, : self.width]

    def normal_scores(
        self, features: np.ndarray, streams: Sequence[np.random.Generator]
    ) -> np.ndarray:
        """For each stream, a joint draw of the gaps' errors, as (draws, rows, features).

        Each error is in units of its standard deviation.
        """
        gaussian = self.linear.gaussian
        missing = np.isnan(features)
        deviations = np.where(missing, gaussian.deviations(features), 1)
        return np.vstack([gaussian.draw_errors(missing, 1, rng) for rng in streams]) / deviations

    def without_outliers(self, features: np.ndarray) -> np.ndarray:
        """A copy in which the rest of its row stands in for an outlier, where it can."""
        replaced = self.linear.scaler.restore(self.linear.standardise(features))
        return np.where(np.isnan(features), np.nan, replaced)

    def guesses(
        self, models: Sequence[RowModel], features: np.ndarray, sets: np.ndarray
    ) -> np.ndarray:
        """What each model guesses, as (rows, channels, models). All get a constant right."""
        features = self.without_outliers(features)
        linear = self.fill(features)
        by_model = [model.predict(features, linear, sets)[:, : self.width] for model in models]
        guesses = np.stack(by_model, axis=2)
        variances = self.linear.gaussian.covariance.diagonal()[: self.width]
        constants = np.flatnonzero(variances < CONSTANT_VARIANCE)
        guesses[:, constants] = linear[:, constants, None]
        return np.nan_to_num(guesses)
