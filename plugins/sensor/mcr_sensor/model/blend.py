"""The fitted model: predictions, and their weights for each kind of gap."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mcr_core import stored
from mcr_sensor.data.neighbours import local_noise
from mcr_sensor.data.recording import Recording
from mcr_sensor.model.cases import Cases
from mcr_sensor.model.residual_kriging import ResidualKriging

CHUNK_CELLS, MAX_CHUNK_ROWS = 300_000, 4000


class Fills(NamedTuple):
    """One entry a gap, in the order of rows, with what its error depends on."""

    rows: np.ndarray
    channels: np.ndarray
    cases: np.ndarray
    bands: np.ndarray
    deviations: np.ndarray  #: the linear model's
    noise: np.ndarray  #: of the readings nearby
    values: np.ndarray
    disagreement: np.ndarray  #: between the candidates

    @classmethod
    def join(cls, parts: list["Fills"]) -> "Fills":
        nothing = cls(*np.zeros((4, 0), int), *np.zeros((4, 0)))
        return cls(*map(np.concatenate, zip(nothing, *parts, strict=True)))

    @property
    def kinds(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """An index into arrays of shape (cases, bands, channels)."""
        return self.cases, self.bands, self.channels

    def take(self, cells: np.ndarray) -> "Fills":
        return Fills(*(part[cells] for part in self))


def combine(guesses: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weighted mean and standard deviation of each cell's guesses."""
    weights = weights / weights.sum(axis=1, keepdims=True, dtype=float)
    mean = (weights * guesses).sum(axis=1)
    return mean, np.sqrt((weights * (guesses - mean[:, None]) ** 2).sum(axis=1))


def chunks(rows: np.ndarray, width: int) -> list[np.ndarray]:
    size = min(CHUNK_CELLS // width, MAX_CHUNK_ROWS)
    return [rows[start : start + size] for start in range(0, len(rows), size)]


@stored("sensor-blend", renamed={"guesser": "kriging"})
@dataclass(frozen=True)
class Blend:
    cases: Cases
    kriging: ResidualKriging
    #: (cases, bands, channels, candidates): the linear model, the learners, then interpolation.
    weights: np.ndarray

    def fills(
        self, recording: Recording, rows: np.ndarray, in_time: bool = True
    ) -> Iterator[Fills]:
        """The gaps of these rows, a chunk at a time."""
        for chunk in chunks(rows, recording.width):
            gaps = recording.missing[chunk]
            sets, cases = self.cases.classify(gaps)
            predicted = self.kriging.alone(recording, chunk, sets)
            place, channels = np.nonzero(gaps)
            noise = np.full(len(place), -1.0)
            if in_time:
                asked = np.where(gaps, cases, -1)
                predicted = self.kriging.in_time(recording, chunk, sets, asked, predicted)
                noise = local_noise(recording, chunk[place], channels)
            kinds = cases[gaps], predicted.bands[gaps]
            blended = combine(predicted.guesses[gaps], self.weights[*kinds, channels])
            yield Fills(chunk[place], channels, *kinds, predicted.deviations[gaps], noise, *blended)
