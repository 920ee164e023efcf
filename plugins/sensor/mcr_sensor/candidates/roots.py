"""The autoregression on square roots, for channels whose high readings are also the noisy ones."""

from dataclasses import replace
from typing import Self

import numpy as np
from scipy.stats import skew

from mcr_sensor.candidates.base import SeriesImputer, SeriesTrainingSet
from mcr_sensor.candidates.gaps import SeriesGaps
from mcr_sensor.data.recording import Recording
from mcr_sensor.temporal.autoregression import AutoregressionFit


class RootAutoregressionImputer(SeriesImputer):
    """Skewed channels, such as concentrations, are smoothed as roots (Box and Cox, 1964).

    Attributes
    ----------
    channels_ : array of int
        The skewed ones.
    low_, centre_, scale_ : array of shape (skewed channels,)
        The reading whose root is 0, and the mean and the standard deviation of the roots.
    """

    needs_times = True

    def suits(self, training: SeriesTrainingSet, *, min_share: float = 1 / 3) -> bool:
        """A second autoregression takes time, so `min_share` of the channels must be skewed."""
        recording = training.recording
        return recording.has_times and len(_skewed(recording)) >= min_share * recording.width

    def fit(self, X: SeriesTrainingSet, y: object = None) -> Self:
        self.channels_ = _skewed(X.recording)
        readings = X.recording.values[:, self.channels_]
        self.low_ = np.nanmin(readings, axis=0)
        roots = np.sqrt(readings - self.low_)
        self.centre_ = np.nanmean(roots, axis=0)
        self.scale_ = np.nanstd(roots, axis=0)
        self.autoregression_ = AutoregressionFit.of(
            self._roots(X.recording),
            X.regression.cases.sensor_of,
            X.periods,
            X.data.effort,
            np.random.default_rng(X.seed),
        ).model
        return self

    def transform(self, X: SeriesGaps) -> np.ndarray:
        assert X.time_models
        time_models = replace(X.time_models, autoregression=self.autoregression_)
        guesses = replace(X, recording=self._roots(X.recording), time_models=time_models).means
        for place, channel in enumerate(self.channels_):
            gaps = X.channels == channel
            roots = self.centre_[place] + self.scale_[place] * guesses[gaps]
            guesses[gaps] = self.low_[place] + roots.clip(0) ** 2
        return guesses

    def _roots(self, recording: Recording) -> Recording:
        values = recording.values.copy()
        roots = np.sqrt((values[:, self.channels_] - self.low_).clip(0))
        values[:, self.channels_] = (roots - self.centre_) / self.scale_
        return replace(recording, values=values)


def _skewed(recording: Recording, *, min_skewness: float = 1) -> np.ndarray:
    """The channels with a long upper tail and more than two values."""
    channels = []
    for channel, values in enumerate(recording.values.T):
        readings = values[~np.isnan(values)]
        if len(np.unique(readings)) > 2 and skew(readings) > min_skewness:
            channels.append(channel)
    return np.array(channels, int)
