"""The two models of time, as candidates. The task fits them, since others build on them too."""

import numpy as np

from mcr_sensor.candidates.base import SeriesImputer
from mcr_sensor.candidates.gaps import SeriesGaps


class AutoregressionImputer(SeriesImputer):
    """The Kalman smoother's mean, under seasonal profiles and a vector autoregression."""

    needs_times = True

    def transform(self, X: SeriesGaps) -> np.ndarray:
        return X.means


class KrigingImputer(SeriesImputer):
    """A Gaussian process for each channel alone, at the exact times."""

    needs_times = True

    def transform(self, X: SeriesGaps) -> np.ndarray:
        assert X.time_models
        kriging = X.time_models.kriging
        parts = [
            kriging.interpolated(X.recording, rows, channels, X.regression.fences)
            for rows, channels in X.chunks()
        ]
        return np.concatenate(parts)
