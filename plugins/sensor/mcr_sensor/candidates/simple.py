"""The simple methods that a user would try first. Where one has no answer, it gives the mean."""

from collections.abc import Mapping

import numpy as np

from mcr_sensor.candidates.base import SeriesImputer
from mcr_sensor.candidates.gaps import SeriesGaps


class SeasonalMeanImputer(SeriesImputer):
    """The channel's mean, plus its profile over any cycles."""

    def transform(self, X: SeriesGaps) -> np.ndarray:
        if not X.time_models:
            return np.nan_to_num(X.regression.linear.scaler.centre[X.channels])
        return X.autoregression.seasonality.at(X.recording)[X.rows, X.channels]


class LineImputer(SeriesImputer):
    """Linear interpolation between the readings before and after."""

    needs_times = True

    def transform(self, X: SeriesGaps) -> np.ndarray:
        return np.nan_to_num(X.interpolated(X.recording.values))


class LastValueImputer(SeriesImputer):
    """The last reading, carried forward.

    Parameters
    ----------
    period : float
        If it is above 0, the latest reading a whole number of such periods ago is preferred.
    """

    needs_times = True

    def __init__(self, period: float = 0.0) -> None:
        self.period = period

    def transform(self, X: SeriesGaps) -> np.ndarray:
        recording = X.recording
        guesses = X.at(recording.values, X.edges[:, 0])
        if self.period:
            for n_cycles in range(X.autoregression.seasonality.n_cycles(self.period), 0, -1):
                earlier = X.at(recording.values, recording.shifted(-n_cycles * self.period)[X.rows])
                guesses = np.where(np.isnan(earlier), guesses, earlier)
        return np.nan_to_num(guesses)


def simple_methods(periods: Mapping[str, float], past_only: bool) -> dict[str, SeriesImputer]:
    """By their names in reports. `periods` are named by how long ago one cycle is."""
    methods: dict[str, SeriesImputer] = {}
    if not past_only:
        methods["linear interpolation"] = LineImputer()
    methods["last value"] = LastValueImputer()
    for name, period in periods.items():
        methods[f"same time {name}"] = LastValueImputer(period)
    methods["seasonal mean" if periods else "mean"] = SeasonalMeanImputer()
    return methods
