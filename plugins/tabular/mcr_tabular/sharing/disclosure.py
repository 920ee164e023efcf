"""Keep single rows out of a model's summaries, by two rules of statistical disclosure control.

The threshold rule allows no figure that rests on only a few rows. Top coding hides extreme values.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from mcr_core import Imputer

#: No figure may rest on fewer rows.
MIN_ROWS = Imputer.min_pooled_rows


@dataclass(frozen=True)
class RareCells:
    """The cells that set a few rows apart from all the others.

    If one row alone has a level, that level's covariance with the other columns is the row itself.
    The same holds for a number that is constant but for one row, or known in one row.
    """

    #: True for the columns in which any value but the `usual` one is rare.
    screened: np.ndarray
    usual: np.ndarray  #: NaN where every value is rare
    one_hot: Sequence[Sequence[int]]

    @classmethod
    def find(cls, values: np.ndarray, one_hot: Sequence[Sequence[int]]) -> Self:
        n_known = (~np.isnan(values)).sum(axis=0)
        # A value that nearly all rows have is the middle one. Gaps are sorted last.
        middle = np.sort(values, axis=0)[n_known // 2, np.arange(values.shape[1])]
        n_usual = (values == middle).sum(axis=0)
        scarce = n_known < MIN_ROWS
        nearly_constant = (n_usual >= MIN_ROWS) & (n_known - n_usual < MIN_ROWS)
        screened = scarce | nearly_constant
        usual = np.where(scarce, np.nan, middle)
        for levels in map(list, one_hot):
            screened[levels] = (values[:, levels] == 1).sum(axis=0) < MIN_ROWS
            usual[levels] = 0
        return cls(screened, usual, one_hot)

    def hidden(self, values: np.ndarray) -> np.ndarray:
        """A copy in which those cells are gaps."""
        rare = self.screened & (values != self.usual) & ~np.isnan(values)
        for levels in map(list, self.one_hot):
            rare[:, levels] = rare[:, levels].any(axis=1, keepdims=True)
        return np.where(rare, np.nan, values)


def coarsened(values: np.ndarray) -> np.ndarray:
    """A matrix with about the same ranges, in which no value is that of a single row.

    Each column is cut off where `MIN_ROWS` values lie beyond, and rounded outwards.
    """
    ranked = np.sort(values, axis=0)
    last = ((~np.isnan(values)).sum(axis=0) - 1).clip(0)
    depth = np.minimum(MIN_ROWS - 1, last // 2)
    columns = np.arange(values.shape[1])
    low = ranked[depth, columns]
    high = ranked[last - depth, columns]
    clipped = values.clip(low, high)
    step = _round_step(low, high)
    steps = clipped / step
    is_in_lower_half = clipped < low / 2 + high / 2
    rounded = step * np.where(is_in_lower_half, np.floor(steps), np.ceil(steps))
    # An end that enough rows share is no secret, and rounding would pass a limit such as 0.01.
    for end in (low, high):
        shared = (values == end).sum(axis=0) >= MIN_ROWS
        passes = (clipped == end) | ((rounded < end) != (clipped < end))
        rounded = np.where(shared & passes, end, rounded)
    return np.where(last + 1 < MIN_ROWS, np.nan, rounded)


def rounded_outwards(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Slightly wider ranges, whose ends are round numbers and not the values of any row."""
    step = _round_step(low, high)
    return step * np.floor(low / step), step * np.ceil(high / step)


def _round_step(low: np.ndarray, high: np.ndarray, min_steps: int = 16) -> np.ndarray:
    """A step that cuts each range into `min_steps` or more.

    It is a power of two, so that rounding is exact and whole numbers stay whole.
    """
    width = high / min_steps - low / min_steps
    width = np.where(width > 0, width, np.abs(low) / min_steps)
    usable = np.isfinite(width) & (width > 0)
    return np.exp2(np.floor(np.log2(np.where(usable, width, 1))))
