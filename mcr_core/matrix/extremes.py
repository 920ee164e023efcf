"""Rare events: rows too extreme for any model, filled from the few others like them."""

from dataclasses import dataclass, replace

import numpy as np

from mcr_core.data.dataset import Dataset
from mcr_core.data.linear import LinearModel, fit_gaussian
from mcr_core.data.scaling import Scaler
from mcr_core.storage.state import stored

MAX_ROWS = 300
EXTREME_ROW, EXTREME_CELL = 6, 4  # standard deviations
ALIKE, SOFTNESS = 0.7, 0.1  # at this cosine, one neighbour counts as much as the ordinary fill
MAX_STRETCH, REACH = 2, 3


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

    @classmethod
    def collect(cls, data: Dataset, part: slice = slice(None)) -> "Extremes | None":
        values, scaler, gaps = data.untrimmed[part], data.scaler, data.gaps
        if not len(rows := _extreme(values, scaler)):
            return None
        scaled = scaler.standardise(values)
        spread = np.ma.masked_invalid(scaled).std(axis=0).filled(1).clip(1)
        scaled /= spread
        gaussian = fit_gaussian(scaled, gaps, scaler.is_level, data.effort / 10)
        seen = np.nan_to_num(scaled[gaps.pairs(scaled, gaps.blocks[0])])
        return cls(
            scaler,
            scaler.standardise(values[rows[:MAX_ROWS]]),
            LinearModel(replace(scaler, scale=scaler.scale * spread), gaussian),
            REACH * np.abs(seen).max(axis=0, initial=1),
        )

    def adjust(self, values: np.ndarray, filled: np.ndarray) -> None:
        """Move the fills of extreme rows, in place, towards what other such rows suggest."""
        rows = _extreme(values, self.scaler)
        self._follow_neighbours(values, filled, rows)
        scaled = self.untrimmed.scaler.standardise(values[rows])
        near = ~(np.abs(scaled) > self.reach).any(axis=1)
        linear = self.untrimmed.scaler.restore(self.untrimmed.gaussian.fill(scaled[near]))
        filled[rows[near]] = (filled[rows[near]] + linear) / 2

    def _follow_neighbours(self, values: np.ndarray, filled: np.ndarray, rows: np.ndarray) -> None:
        neighbours, known = np.nan_to_num(self.rows), ~np.isnan(self.rows)
        for index in rows:
            row, ordinary = (self.scaler.standardise(x[index]) for x in (values, filled))
            shown, row = ~np.isnan(row), np.nan_to_num(row)
            overlap, lengths = neighbours @ row, neighbours**2 @ shown + 1e-12
            cosines, stretch = overlap / np.sqrt(lengths * (row @ row)), overlap / lengths
            weights = np.exp((cosines - ALIKE) / SOFTNESS) * (stretch < 3 * MAX_STRETCH)
            weights = weights[:, None] * known
            guesses = stretch.clip(0, MAX_STRETCH)[:, None] * neighbours
            moves = np.where(np.abs(guesses) > EXTREME_CELL, guesses - ordinary, 0)
            shift = (weights * moves).sum(axis=0) / (weights.sum(axis=0) + 1)
            filled[index] += shift * self.scaler.scale


def _extreme(values: np.ndarray, scaler: Scaler) -> np.ndarray:
    """The rows with a reading far from the mean and from 98% of its column, farthest first."""
    beyond = scaler.beyond(values, 0.25)
    sizes = np.where(beyond, np.abs(scaler.standardise(values)), 0).max(axis=1)
    return np.argsort(-sizes, kind="stable")[: (sizes > EXTREME_ROW).sum()]
