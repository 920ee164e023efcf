"""Gradient-boosted trees on the autoregression's errors, with one model for all channels."""

import zlib
from functools import cached_property
from typing import Self

import lightgbm
import numpy as np

from mcr_sensor.candidates.base import SeriesImputer, SeriesTrainingSet
from mcr_sensor.candidates.gaps import SeriesGaps
from mcr_sensor.candidates.peers import peer_guesses
from mcr_sensor.data.neighbours import neighbours
from mcr_sensor.data.recording import Recording

#: With fewer examples, the trees are not tried.
MIN_EXAMPLES = 500
#: The number of trees grows with the examples, between two limits.
EXAMPLES_PER_TREE = 100
MIN_TREES = 20
MAX_TREES = 160
LIGHTGBM_SETTINGS = {
    "objective": "huber",
    "alpha": 0.6,
    "learning_rate": 0.14,
    "num_leaves": 48,
    "max_bin": 63,
    "min_data_in_leaf": 60,
    "feature_fraction": 0.5,
    # These three give the same trees on any machine.
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}


class BoostedAutoregressionImputer(SeriesImputer):
    """The autoregression's guess, plus its error as LightGBM predicts it (Ke et al., 2017).

    Attributes
    ----------
    trees_ : array of bytes
        LightGBM's model text, compressed.
    """

    needs_times = True

    def suits(self, training: SeriesTrainingSet) -> bool:
        examples = training.error_examples
        return examples is not None and len(examples()) >= MIN_EXAMPLES

    def fit(self, X: SeriesTrainingSet, y: object = None) -> Self:
        assert X.error_examples
        table = X.error_examples()
        deviations = table[:, 0]
        errors = table[:, 1].copy()
        inputs = table[:, 2:].copy()
        data = lightgbm.Dataset(inputs, errors, weight=deviations / deviations.mean())
        n_trees = int(np.clip(len(table) / EXAMPLES_PER_TREE, MIN_TREES, MAX_TREES))
        text = lightgbm.train(LIGHTGBM_SETTINGS | {"seed": X.seed}, data, n_trees).model_to_string()
        self.trees_ = np.frombuffer(zlib.compress(text.encode(), 1), np.uint8)
        self.__dict__.pop("_booster", None)
        return self

    def transform(self, X: SeriesGaps) -> np.ndarray:
        # Trees that were saved in earlier formats know only the first features.
        features = _features(X)[:, : self._booster.num_feature()]
        errors = self._booster.predict(features, num_threads=1)
        return X.means + X.deviations * np.asarray(errors)

    @cached_property
    def _booster(self) -> lightgbm.Booster:
        return lightgbm.Booster(model_str=zlib.decompress(self.trees_.tobytes()).decode())


def error_examples(gaps: SeriesGaps, truth: np.ndarray) -> np.ndarray:
    """A row for each hidden reading: its deviation, the error in deviations, and the features."""
    errors = (truth[gaps.rows, gaps.channels] - gaps.means) / gaps.deviations
    return np.column_stack([gaps.deviations, errors, _features(gaps)]).astype(np.float32)


def _features(gaps: SeriesGaps, *, n_neighbours: int = 12) -> np.ndarray:
    """Where each gap is; then, in deviations, how far other guesses lie from the autoregression's,
    and how much the readings nearby vary. Saved trees depend on the order of these.
    """
    recording = gaps.recording
    seasonality = gaps.autoregression.seasonality
    seasons = gaps.at(seasonality.at(recording), gaps.rows)
    place = [
        gaps.channels,
        gaps.means,
        gaps.means - seasons,
        gaps.deviations,
        *gaps.distances.T,
        recording.missing.mean(axis=1)[gaps.rows],
        *(recording.times[gaps.rows] % period for period in seasonality.periods),
    ]

    nearby = gaps.at(
        recording.values, neighbours(recording, gaps.rows, gaps.channels, n_neighbours)
    )
    before = nearby[:, 0]
    after = nearby[:, n_neighbours]
    count = (~np.isnan(nearby)).sum(axis=1)
    ranks = np.column_stack([np.zeros_like(count), count // 2, count - 1])
    lowest, median, highest = np.take_along_axis(np.sort(nearby), ranks, axis=1).T
    at_lag = {
        lag: gaps.at(gaps.completed.values, recording.shifted(lag)[gaps.rows])
        for lag in (-2, -1, 1, 2)
    }
    guesses = [before, after, gaps.interpolated(recording.values), lowest, median, highest]
    guesses += [*at_lag.values(), (at_lag[1] + at_lag[-1]) / 2]
    for period in seasonality.periods:
        usual = _mean_of_cycles(recording, period, seasonality.n_cycles(period))
        level = gaps.at(usual, gaps.rows)
        guesses += [level, level + gaps.interpolated(recording.values - usual)]

    changes = np.abs(np.diff(nearby.reshape(len(gaps), 2, -1))).reshape(len(gaps), -1)
    n_changes = (~np.isnan(changes)).sum(axis=1)
    mean_change = np.nansum(changes, axis=1) / np.where(n_changes > 0, n_changes, np.nan)
    sizes = [np.abs(before - after), mean_change, highest - lowest]

    relative = [guess - gaps.means for guess in guesses] + sizes
    # An autoregression in panels sees only a few of the other channels.
    if len(gaps.autoregression.panels) > 1:
        guesses, sizes = peer_guesses(gaps)
        relative += [guess - gaps.means for guess in guesses] + sizes
    return (
        np.vstack([place, np.array(relative) / gaps.deviations])
        .T.clip(-1e9, 1e9)
        .astype(np.float32)
    )


def _mean_of_cycles(recording: Recording, period: float, n_cycles: int) -> np.ndarray:
    """For each cell, the mean reading at the same phase of the cycles before and after.

    Nearer cycles count for more. The result is NaN where none has a reading.
    """
    total = np.zeros(recording.values.shape)
    weight = np.zeros(recording.values.shape)
    readings = np.nan_to_num(recording.values)
    for cycle in (*range(-n_cycles, 0), *range(1, n_cycles + 1)):
        rows = recording.shifted(cycle * period)
        known = (rows >= 0)[:, None] & ~recording.missing[rows]
        total += known * readings[rows] / abs(cycle)
        weight += known / abs(cycle)
    return total / np.where(weight > 0, weight, np.nan)
