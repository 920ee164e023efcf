"""The kinds of gap. Each is validated on its own, and has its own weights and errors."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np
import pandas as pd

from mcr_core import stored
from mcr_sensor.data.recording import Recording, distinct_rows

#: The general cases come first: a channel of a sensor that works, a few sensors, most of them.
PARTIAL, FEW, MOST, GENERAL = range(4)
MAX_SETS, MAX_TURNS, PARTIAL_TURNS = 8, 16, 4
ALIKE = 0.8  # the overlap, over the union, at which a row's gaps count as a set's
MIN_ROWS, MIN_SHARE = 10, 0.02


@stored("sensor-cases")
@dataclass(frozen=True)
class Cases:
    owners: np.ndarray  #: each channel's sensor
    sets: np.ndarray  #: masks of channels that are lost together; the first is all of them

    @classmethod
    def plan(cls, missing: np.ndarray, owners: np.ndarray) -> "Cases":
        """The common patterns of gaps, then as many other sets of sensors as there is room for."""
        plan = cls(owners, np.ones((1, len(owners)), bool))
        count, wanted = len(plan.members), []
        for masks in (
            (missing @ plan.members.T > plan.members.sum(axis=1) / 2)[:, owners],
            missing,
        ):
            patterns, which = distinct_rows(masks.astype(bool))
            rows = np.bincount(which)
            cells = rows * patterns.sum(axis=1)
            common = (rows >= MIN_ROWS) & (cells >= max(MIN_SHARE * missing.sum(), 1))
            wanted += [(cells[index], patterns[index]) for index in np.flatnonzero(common)]
        masks = [mask for _, mask in sorted(wanted, key=lambda pair: -pair[0])]
        sizes = range(1, count) if count <= 3 else [1] * (count <= MAX_SETS)
        masks += [np.isin(owners, c) for size in sizes for c in combinations(range(count), size)]
        for mask in masks:
            # A wide sensor and a narrow one overlap the wide one alone, yet are another case.
            same = (plan._absent(plan.sets) == plan._absent(mask[None])).all(axis=1)
            if (
                len(plan.sets) <= MAX_SETS
                and not (same & (plan._overlap(mask[None]) > ALIKE)).any()
            ):
                plan = cls(owners, np.vstack([plan.sets, mask]))
        return plan

    def __len__(self) -> int:
        return GENERAL + len(self.sets)

    @cached_property
    def members(self) -> np.ndarray:
        """(sensors, channels), 1 where the channel is the sensor's."""
        return (self.owners == np.arange(self.owners.max() + 1)[:, None]).astype(np.float32)

    @property
    def sensors(self) -> list[np.ndarray]:
        return [np.flatnonzero(member) for member in self.members]

    @property
    def learnable(self) -> np.ndarray:
        """Marks the cases that are a set of channels, with others left to learn it from."""
        return np.r_[[False] * GENERAL, ~self.sets.all(axis=1)]

    def turns(self, case: int, parts: int = 2) -> list[np.ndarray]:
        """The channels that a case's validation hides, turn by turn. None is hidden twice.

        For `MOST`, the sensors are hidden in so many `parts`.
        """
        if case >= GENERAL:
            return [np.flatnonzero(self.sets[case - GENERAL])]
        turn = self.owners % (MAX_TURNS if case == FEW else parts)
        if case == PARTIAL:
            sizes = np.bincount(self.owners)[self.owners]
            turn = np.where(sizes > 1, np.arange(len(sizes)) % PARTIAL_TURNS, -1)
        return [np.flatnonzero(turn == index) for index in np.unique(turn[turn >= 0])]

    def parts_to_hide(self, missing: np.ndarray) -> int:
        """Validation hides sensors on top of a row's own gaps, so it adds only what is lacking."""
        absent, most = self._absent(missing).sum(axis=1), (self.classify(missing)[1] == MOST).any(1)
        lacking = absent[most].mean() - absent.mean() if most.any() else np.inf
        return int(np.clip(round(len(self.members) / max(lacking, 1)), 2, MAX_TURNS))

    def classify(self, missing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The set that each row lacks, or -1, and the case of each of its cells."""
        overlap, absent = self._overlap(missing), self._absent(missing)
        # One narrow sensor that still works may tell much, so the first set needs them all gone.
        overlap[:, 0] = missing.all(axis=1)
        nearest = overlap.argmax(axis=1)
        matched = overlap.max(axis=1) > ALIKE
        most = absent.sum(axis=1, keepdims=True) > max(1, absent.shape[1] / 4)
        general = np.where(absent[:, self.owners], np.where(most, MOST, FEW), PARTIAL)
        inside = matched[:, None] & self.sets[nearest]
        return np.where(matched, nearest, -1), np.where(inside, GENERAL + nearest[:, None], general)

    def bridged(self, recording: Recording) -> Recording:
        """With the last value in the gaps of sensors that work, as each pattern costs a solve."""
        held = pd.DataFrame(recording.values).ffill().to_numpy()
        absent = self._absent(recording.missing)[:, self.owners]
        return replace(recording, values=np.where(absent, np.nan, held))

    def _absent(self, missing: np.ndarray) -> np.ndarray:
        return ~missing @ self.members.T == 0

    def _overlap(self, missing: np.ndarray) -> np.ndarray:
        both = missing.astype(float) @ self.sets.T
        return both / (missing.sum(axis=1, keepdims=True) + self.sets.sum(axis=1) - both)
