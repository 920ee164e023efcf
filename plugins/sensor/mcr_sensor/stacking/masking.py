"""Hide each case's channels in held-out rows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mcr_sensor.data.holdout import thinned
from mcr_sensor.data.neighbours import ALONE
from mcr_sensor.data.recording import Recording
from mcr_sensor.model.blend import Fills
from mcr_sensor.model.cases import GENERAL, Cases
from mcr_sensor.model.learners import BaseLearners
from mcr_sensor.model.residual_kriging import ResidualKriging

CASE_CELLS, MIN_ROWS, MAX_ROWS = 100_000, 200, 2500
CLEAN_ROWS = 30


@dataclass(frozen=True)
class Masking:
    """Some channels, lost in some rows."""

    recording: Recording
    case: int
    channels: np.ndarray
    rows: np.ndarray

    def cells(self, base: BaseLearners) -> Fills:
        """The hidden cells, with their true values."""
        shown, asked = self._shown()
        place, channels = np.nonzero(asked)
        where, ones = (self.rows[place], channels), np.ones(len(place), int)
        deviations = base.deviations(shown.features(self.rows), shown.width)[asked]
        known = deviations, -1.0 * ones, self.recording.values[where], 0.0 * ones
        return Fills(*where, self.case * ones, ALONE * ones, *known)

    def guesses(self, kriging: ResidualKriging) -> np.ndarray:
        """(cells, candidates), in the order of `cells`."""
        shown, asked = self._shown()
        sets = np.full(len(self.rows), max(self.case - GENERAL, -1))
        return kriging.alone(shown, self.rows, sets).guesses[asked]

    def _shown(self) -> tuple[Recording, np.ndarray]:
        shown = self.recording.without(self.rows, self.channels)
        return shown, shown.missing[self.rows] & ~self.recording.missing[self.rows]


def plan_maskings(
    recording: Recording, cases: Cases, held: np.ndarray, rng: np.random.Generator
) -> Iterator[Masking]:
    """A case needs a reading of its channels in the `held` rows."""
    parts = cases.parts_to_hide(recording.missing)
    for case in range(len(cases)):
        if not (turns := cases.turns(case, parts)):
            continue
        hidden = np.concatenate(turns)
        limit = np.clip(CASE_CELLS // len(hidden), MIN_ROWS, MAX_ROWS / np.sqrt(len(turns)))
        usable = _usable(recording, held, hidden, strict=case >= GENERAL)
        if len(rows := thinned(usable, int(limit), rng)):
            yield from (Masking(recording, case, each, rows) for each in turns)


def _usable(recording: Recording, rows: np.ndarray, hidden: np.ndarray, strict: bool) -> np.ndarray:
    """Rows with a reading to hide; if `strict`, those that lack nothing else, where enough do."""
    missing = recording.missing[rows]
    usable = ~missing[:, hidden].all(axis=1)
    clean = usable & ~np.delete(missing, hidden, axis=1).any(axis=1)
    return rows[clean if strict and clean.sum() >= max(CLEAN_ROWS, usable.sum() / 4) else usable]
