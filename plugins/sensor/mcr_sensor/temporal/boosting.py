"""Gradient-boosted trees on the autoregression's errors, one model for all channels."""

import zlib
from dataclasses import dataclass
from functools import cached_property

import lightgbm
import numpy as np

from mcr_core import stored
from mcr_sensor.data.neighbours import neighbours
from mcr_sensor.data.recording import Recording
from mcr_sensor.temporal.baselines import cycles_back
from mcr_sensor.temporal.gaps import Gaps

NEIGHBOURS, MIN_ROUNDS, MAX_ROUNDS, EXAMPLES_A_ROUND = 12, 20, 160, 100
SETTINGS = {
    "objective": "huber",
    "alpha": 0.6,
    "learning_rate": 0.14,
    "num_leaves": 48,
    "max_bin": 63,
    "min_data_in_leaf": 60,
    "feature_fraction": 0.5,
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}


def examples(gaps: Gaps, truth: np.ndarray) -> np.ndarray:
    """A row for each hidden reading: its deviation, the error in deviations, and the features."""
    errors = (truth[gaps.rows, gaps.channels] - gaps.means) / gaps.deviations
    return np.column_stack([gaps.deviations, errors, features(gaps)]).astype(np.float32)


@stored("sensor-boosting")
@dataclass(frozen=True)
class Boosting:
    text: np.ndarray  #: LightGBM's, as compressed bytes

    @classmethod
    def fit(cls, table: np.ndarray, seed: int) -> "Boosting":
        deviations, errors, inputs = table[:, 0], table[:, 1].copy(), table[:, 2:].copy()
        data = lightgbm.Dataset(inputs, errors, weight=deviations / deviations.mean())
        rounds = int(np.clip(len(table) / EXAMPLES_A_ROUND, MIN_ROUNDS, MAX_ROUNDS))
        text = lightgbm.train(SETTINGS | {"seed": seed}, data, rounds).model_to_string()
        return cls(np.frombuffer(zlib.compress(text.encode(), 1), np.uint8))

    @cached_property
    def booster(self) -> lightgbm.Booster:
        return lightgbm.Booster(model_str=zlib.decompress(self.text.tobytes()).decode())

    def guess(self, gaps: Gaps) -> np.ndarray:
        errors = self.booster.predict(features(gaps), num_threads=1)
        return gaps.means + gaps.deviations * np.asarray(errors)


def features(gaps: Gaps) -> np.ndarray:
    """Where the gap is, and how far other guesses lie from the autoregression's, in deviations."""
    recording, rows, completed = gaps.recording, gaps.rows, gaps.smoothed[0]
    periods, values = gaps.model.seasonality.periods, recording.values
    around = gaps.at(values, neighbours(recording, rows, gaps.channels, 0.0 * rows, NEIGHBOURS))
    before, after = around[:, 0], around[:, NEIGHBOURS]
    ranked, count = np.sort(around), (~np.isnan(around)).sum(axis=1)
    guesses = [before, after, gaps.interpolated(values)]
    guesses += [ranked[np.arange(len(rows)), rank] for rank in (0, count // 2, count - 1)]
    guesses += [gaps.at(completed, recording.shifted(lag)[rows]) for lag in (-2, -1, 1, 2)]
    guesses.append((guesses[-2] + guesses[-3]) / 2)
    for period in periods:
        usual = _usual(recording, period, cycles_back(periods, period))
        level = gaps.at(usual, rows)
        guesses += [level, level + gaps.interpolated(values - usual)]
    steps = np.abs(np.diff(around.reshape(len(rows), 2, -1))).reshape(len(rows), -1)
    sizes = [np.abs(before - after), _mean(steps, 1), guesses[5] - guesses[3]]
    seasons = gaps.at(gaps.model.seasonality.at(recording), rows)
    place = [gaps.channels, gaps.means, gaps.means - seasons, gaps.deviations, *gaps.distances.T]
    place += [recording.missing.mean(axis=1)[rows], *(recording.times[rows] % p for p in periods)]
    relative = np.array([*(guess - gaps.means for guess in guesses), *sizes]) / gaps.deviations
    return np.vstack([place, relative]).T.clip(-1e9, 1e9).astype(np.float32)


def _usual(recording: Recording, period: float, cycles: int) -> np.ndarray:
    """(rows, channels): the mean reading at the same time of the cycles nearby."""
    total, count = np.zeros((2, *recording.values.shape))
    readings = np.nan_to_num(recording.values)
    for cycle in (*range(-cycles, 0), *range(1, cycles + 1)):
        rows = recording.shifted(cycle * period)
        known = (rows >= 0)[:, None] & ~recording.missing[rows]
        total += known * readings[rows] / abs(cycle)
        count += known / abs(cycle)
    return total / np.where(count > 0, count, np.nan)


def _mean(values: np.ndarray, axis: int) -> np.ndarray:
    count = (~np.isnan(values)).sum(axis=axis)
    return np.nansum(values, axis=axis) / np.where(count > 0, count, np.nan)
