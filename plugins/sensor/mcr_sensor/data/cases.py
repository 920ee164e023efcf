"""Sort gaps into cases, by which other channels their row lacks."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np
import pandas as pd

from mcr_core import stored
from mcr_sensor.data.recording import Recording, distinct_rows

#: The gap's sensor still has other readings in the row.
PARTIAL = 0
#: Its whole sensor is lost, as are up to a quarter of the sensors.
FEW = 1
#: More of the sensors are lost.
MOST = 2
#: The row lacks one of the common sets of channels. Set k is the case FIRST_SET + k.
FIRST_SET = 3

#: The most sets, besides that of all channels. Each may get a model of its own.
MAX_SETS = 8
#: A row lacks a set if its gaps overlap that by more than this Jaccard index.
MIN_OVERLAP = 0.8


@stored("sensor-cases")
@dataclass(frozen=True)
class GapCases:
    """The sensors, and the sets of channels that are often lost together."""

    sensor_of: np.ndarray  #: for each channel, the number of its sensor
    sets: np.ndarray  #: (sets, channels) of bool; the first set is all channels

    @classmethod
    def plan(cls, missing: np.ndarray, sensor_of: np.ndarray) -> "GapCases":
        """The common patterns of gaps, then as many other sets of sensors as there is room for."""
        cases = cls(sensor_of, np.ones((1, len(sensor_of)), bool))
        for mask in [*cases._common_patterns(missing), *cases._sets_of_sensors()]:
            # A wide sensor with a narrow one overlaps the wide one alone, yet is another case.
            same_sensors = (cases._absent(cases.sets) == cases._absent(mask[None])).all(axis=1)
            is_known = (same_sensors & (cases._overlap(mask[None]) > MIN_OVERLAP)).any()
            if len(cases.sets) <= MAX_SETS and not is_known:
                cases = cls(sensor_of, np.vstack([cases.sets, mask]))
        return cases

    def __len__(self) -> int:
        return FIRST_SET + len(self.sets)

    @cached_property
    def members(self) -> np.ndarray:
        """A matrix (sensors, channels) that is 1 where the channel is the sensor's, else 0."""
        return (self.sensor_of == np.arange(self.sensor_of.max() + 1)[:, None]).astype(np.float32)

    @property
    def sensors(self) -> list[np.ndarray]:
        """Each sensor's channels."""
        return [np.flatnonzero(member) for member in self.members]

    @property
    def learnable_sets(self) -> np.ndarray:
        """A mask of the sets that leave some channel to predict them from."""
        return self.sets.sum(axis=1) < len(self.sensor_of)

    def classify(self, missing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The set that each row lacks, or -1; and the case of each of its cells."""
        overlap = self._overlap(missing)
        # One narrow sensor that still works may tell much, so the first set needs them all gone.
        overlap[:, 0] = missing.all(axis=1)
        nearest = overlap.argmax(axis=1)
        is_matched = overlap.max(axis=1) > MIN_OVERLAP

        absent = self._absent(missing)
        lacks_most = absent.sum(axis=1, keepdims=True) > max(1, absent.shape[1] / 4)
        general = np.where(absent[:, self.sensor_of], np.where(lacks_most, MOST, FEW), PARTIAL)
        is_in_set = is_matched[:, None] & self.sets[nearest]
        cases = np.where(is_in_set, FIRST_SET + nearest[:, None], general)
        return np.where(is_matched, nearest, -1), cases

    def turns(self, case: int) -> list[np.ndarray]:
        """Groups of channels to hide in turn, so as to imitate a case. None is hidden twice."""
        if case >= FIRST_SET:
            return [np.flatnonzero(self.sets[case - FIRST_SET])]
        if case == PARTIAL:
            has_siblings = np.bincount(self.sensor_of)[self.sensor_of] > 1
            turn = np.where(has_siblings, np.arange(len(self.sensor_of)) % 4, -1)
        else:
            turn = self.sensor_of % (16 if case == FEW else 2)
        return [np.flatnonzero(turn == index) for index in np.unique(turn[turn >= 0])]

    def bridged(self, recording: Recording) -> Recording:
        """A copy with fewer patterns of gaps, each of which costs the linear model a solve.

        Where a sensor has other readings in the row, its gaps take the last value.
        """
        last_values = pd.DataFrame(recording.values).ffill().to_numpy()
        is_absent = self._absent(recording.missing)[:, self.sensor_of]
        return replace(recording, values=np.where(is_absent, np.nan, last_values))

    def _common_patterns(
        self, missing: np.ndarray, *, min_rows: int = 10, min_share: float = 0.02
    ) -> list[np.ndarray]:
        """The patterns, as they are and rounded to whole sensors, with the most gaps first."""
        mostly_lost = missing @ self.members.T > self.members.sum(axis=1) / 2
        found: list[tuple[int, np.ndarray]] = []
        for masks in (mostly_lost[:, self.sensor_of], missing):
            patterns, which = distinct_rows(masks)
            n_rows = np.bincount(which)
            n_cells = n_rows * patterns.sum(axis=1)
            is_common = (n_rows >= min_rows) & (n_cells >= max(min_share * missing.sum(), 1))
            found += zip(n_cells[is_common], patterns[is_common], strict=True)
        return [pattern for _, pattern in sorted(found, key=lambda entry: -entry[0])]

    def _sets_of_sensors(self) -> list[np.ndarray]:
        """Every subset of up to three sensors, or else each sensor alone, if there is room."""
        n_sensors = len(self.members)
        if n_sensors > MAX_SETS:
            return []
        sizes = range(1, n_sensors) if n_sensors <= 3 else [1]
        subsets = [subset for size in sizes for subset in combinations(range(n_sensors), size)]
        return [np.isin(self.sensor_of, subset) for subset in subsets]

    def _absent(self, missing: np.ndarray) -> np.ndarray:
        """A mask (rows, sensors) of the sensors that have no reading."""
        return ~missing @ self.members.T == 0

    def _overlap(self, missing: np.ndarray) -> np.ndarray:
        """The Jaccard index (rows, sets) of each row's gaps and each set."""
        both = missing.astype(float) @ self.sets.T
        return both / (missing.sum(axis=1, keepdims=True) + self.sets.sum(axis=1) - both)
