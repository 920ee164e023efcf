"""Rare events: rows too extreme for any model, filled from the few others like them."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from mcr_core.data.dataset import Dataset
from mcr_core.data.linear import LinearModel, fit_gaussian
from mcr_core.data.scaling import Scaler
from mcr_core.storage.state import stored

#: In standard deviations: a reading that makes its row extreme, and a guess that is a spike.
EXTREME_READING = 6
EXTREME_GUESS = 4
#: At this cosine, one neighbour counts as much as the ordinary fill.
ALIKE = 0.7
#: A neighbour's weight grows by a factor of e with each such step of the cosine.
SOFTNESS = 0.1
#: A neighbour is scaled up to match a row by at most this factor.
MAX_STRETCH = 2


@stored("extremes")
@dataclass(frozen=True)
class Extremes:
    """A glitch is unlike any other row and changes nothing. A spike that recurs, in several
    columns at once, is real: where one of those columns is missing, it spikes too.
    """

    scaler: Scaler
    rows: np.ndarray  #: standardised, with their gaps
    untrimmed: LinearModel  #: fitted with the outliers that every other model is spared
    reach: np.ndarray  #: how far, in its units, that model is trusted in each column
    #: (2, columns): the lowest and the highest value seen, in the same units.
    seen: np.ndarray = field(default_factory=lambda: np.array([[-np.inf], [np.inf]]))

    @classmethod
    def collect(
        cls, data: Dataset, part: slice = slice(None), *, max_rows: int = 300, reach: float = 3
    ) -> "Extremes | None":
        """None if no row is extreme. `reach` is a multiple of the largest value that was seen."""
        values = data.untrimmed[part]
        scaler = data.scaler
        rows = _extreme_rows(values, scaler)
        if not len(rows):
            return None
        scaled = scaler.standardise(values)
        spread = np.ma.masked_invalid(scaled).std(axis=0).filled(1).clip(1)
        scaled /= spread
        gaussian = fit_gaussian(scaled, data.gaps, scaler.is_level, data.effort / 10)
        paired = np.nan_to_num(scaled[data.gaps.pairs(scaled, data.gaps.blocks[0])])
        return cls(
            scaler,
            scaler.standardise(values[rows[:max_rows]]),
            LinearModel(replace(scaler, scale=scaler.scale * spread), gaussian),
            reach * np.abs(paired).max(axis=0, initial=1),
            np.array([np.fmin.reduce(scaled), np.fmax.reduce(scaled)]),
        )

    def adjusted(self, values: np.ndarray, filled: np.ndarray) -> np.ndarray:
        """The fills, with those of extreme rows moved towards what other such rows suggest."""
        filled = filled.copy()
        rows = _extreme_rows(values, self.scaler)
        if not len(rows):
            return filled
        for index in rows:
            filled[index] += self._shift_by_neighbours(values[index], filled[index])
        scaled = self.untrimmed.scaler.standardise(values[rows])
        within_reach = ~(np.abs(scaled) > self.reach).any(axis=1)
        linear = self.untrimmed.scaler.restore(self.untrimmed.gaussian.fill(scaled[within_reach]))
        filled[rows[within_reach]] = (filled[rows[within_reach]] + linear) / 2
        filled[rows] = self._near_what_was_seen(scaled, filled[rows])
        return filled

    def _near_what_was_seen(self, scaled: np.ndarray, filled: np.ndarray) -> np.ndarray:
        """Only a close relation carries a fill beyond every value of its column.

        An R squared of 0.9 keeps all of the excess, and one of 0.5 none.
        """
        explained = 1 - self.untrimmed.gaussian.deviations(scaled) ** 2
        removed = np.interp(explained, [0.5, 0.9], [1, 0])
        guesses = self.untrimmed.scaler.standardise(filled)
        excess = np.nan_to_num(guesses - guesses.clip(*self.seen))
        return filled - excess * removed * self.untrimmed.scaler.scale

    def _shift_by_neighbours(self, values: np.ndarray, filled: np.ndarray) -> np.ndarray:
        """For one row. Each neighbour is stretched to match it, and votes by its cosine."""
        neighbours = self._neighbours
        row = self.scaler.standardise(values)
        shown = ~np.isnan(row)
        row = np.where(shown, row, 0)
        overlap = neighbours @ row
        squared_lengths = neighbours**2 @ shown + 1e-12
        cosines = overlap / np.sqrt(squared_lengths * (row @ row))
        stretch = overlap / squared_lengths
        weights = np.exp((cosines - ALIKE) / SOFTNESS) * (stretch < 3 * MAX_STRETCH)
        # With few columns shown, a row that spikes in none of them may still point the same way.
        weights *= np.abs(neighbours * shown).max(axis=1) > EXTREME_READING
        weights = weights[:, None] * ~np.isnan(self.rows)
        guesses = stretch.clip(0, MAX_STRETCH)[:, None] * neighbours
        ordinary = self.scaler.standardise(filled)
        moves = np.where(np.abs(guesses) > EXTREME_GUESS, guesses - ordinary, 0)
        return (weights * moves).sum(axis=0) / (weights.sum(axis=0) + 1) * self.scaler.scale

    @cached_property
    def _neighbours(self) -> np.ndarray:
        return np.nan_to_num(self.rows)


def _extreme_rows(values: np.ndarray, scaler: Scaler) -> np.ndarray:
    """The rows with a reading far from the mean and from 98% of its column, farthest first."""
    beyond = scaler.beyond(values, 0.25)
    sizes = np.where(beyond, np.abs(scaler.standardise(values)), 0).max(axis=1)
    return np.argsort(-sizes, kind="stable")[: (sizes > EXTREME_READING).sum()]
