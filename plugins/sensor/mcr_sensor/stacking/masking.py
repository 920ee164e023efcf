"""Hide each case's channels in held-out rows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mcr_sensor.data.holdout import thinned
from mcr_sensor.data.neighbours import ALONE, bands, local_noise
from mcr_sensor.data.recording import Recording
from mcr_sensor.model.blend import Fills
from mcr_sensor.model.cases import GENERAL, Cases
from mcr_sensor.model.learners import BaseLearners
from mcr_sensor.model.residual_kriging import ResidualKriging

CASE_CELLS, MIN_ROWS, MAX_ROWS = 100_000, 200, 2500
CLEAN_ROWS, EXTRA_ROWS = 30, 300


@dataclass(frozen=True)
class Masking:
    """Some channels, lost in some outages."""

    recording: Recording
    case: int
    channels: np.ndarray
    outages: np.ndarray
    rows: np.ndarray  #: those of the outages that are scored
    extra: bool  #: whether these are the short outages that are added to the usual ones

    @property
    def twice(self) -> bool:
        """Whether the cells come again, as if their channel had no reading at all."""
        return self.recording.steps is not None and not self.extra

    def cells(self, base: BaseLearners) -> Iterator[tuple[Fills, bool]]:
        """The hidden cells, with their true values, and whether they repeat others."""
        shown, asked = self._shown()
        place, channels = np.nonzero(asked)
        where, ones = (self.rows[place], channels), np.ones(len(place), int)
        deviations = base.deviations(shown.features(self.rows), shown.width)[asked]
        known = deviations, local_noise(shown, *where), self.recording.values[where], 0.0 * ones
        cells = Fills(*where, self.case * ones, bands(shown, *where), *known)
        yield cells, self.extra
        if self.twice:
            yield cells._replace(bands=ALONE * ones, noise=-1.0 * ones), True

    def guesses(self, kriging: ResidualKriging) -> Iterator[np.ndarray]:
        """(cells, candidates), in the order of `cells`."""
        shown, asked = self._shown()
        sets = np.full(len(self.rows), max(self.case - GENERAL, -1))
        alone, cases = kriging.alone(shown, self.rows, sets), np.where(asked, self.case, -1)
        yield kriging.in_time(shown, self.rows, sets, cases, alone).guesses[asked]
        if self.twice:
            yield alone.guesses[asked]

    def _shown(self) -> tuple[Recording, np.ndarray]:
        shown = self.recording.without(self.outages, self.channels)
        return shown, shown.missing[self.rows] & ~self.recording.missing[self.rows]


def plan_maskings(
    recording: Recording, cases: Cases, rounds: list[np.ndarray], rng: np.random.Generator
) -> Iterator[Masking]:
    """`rounds` lists the rows to black out. A case needs a reading of its channels in them."""
    parts = cases.parts_to_hide(recording.missing)
    for case in range(len(cases)):
        if not (turns := cases.turns(case, parts)):
            continue
        hidden = np.concatenate(turns)
        limit = np.clip(CASE_CELLS // len(hidden), MIN_ROWS, MAX_ROWS / np.sqrt(len(turns)))
        for extra, outages in enumerate(rounds):
            usable = _usable(recording, outages, hidden, strict=case >= GENERAL)
            rows = thinned(usable, int(min(limit, EXTRA_ROWS) if extra else limit), rng)
            if not len(rows):
                break
            yield from (Masking(recording, case, each, outages, rows, extra > 0) for each in turns)


def _usable(recording: Recording, rows: np.ndarray, hidden: np.ndarray, strict: bool) -> np.ndarray:
    """Rows with a reading to hide; if `strict`, those that lack nothing else, where enough do."""
    missing = recording.missing[rows]
    usable = ~missing[:, hidden].all(axis=1)
    clean = usable & ~np.delete(missing, hidden, axis=1).any(axis=1)
    return rows[clean if strict and clean.sum() >= max(CLEAN_ROWS, usable.sum() / 4) else usable]
