"""Where a block was seen, so that fills made far outside that range can be flagged."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from mcr_core import Dataset, listed, stored
from mcr_tabular.schema.inputs import warn

MAX_BLOCKS = 200
EXTRAPOLATING = "Some fills"
# Margins, in widths of the range. Chance puts about 1 / n of the rows beyond the n known ones;
# many times that means a limit by design, such as an age, which holds right at its edge.
CHANCE_MARGIN, DESIGN_MARGIN, BEYOND_CHANCE = 1.0, 0.05, 15
FEW_ROWS = 100  # so few show little of a range, and the whole table's width is allowed for


@stored("support")
@dataclass(frozen=True)
class Support:
    blocks: list[np.ndarray]
    low: np.ndarray  #: (blocks, columns)
    high: np.ndarray

    @classmethod
    def fit(cls, values: np.ndarray, blocks: list[np.ndarray], keep_rows: bool = True) -> "Support":
        """Without `keep_rows`, the limits do not show any row's values."""
        if Dataset.is_wide(values) and len(blocks[0]) == values.shape[1]:
            # Every row lies outside in some column, so that would say nothing.
            unlimited = np.full((1, values.shape[1]), np.inf)
            return cls(blocks, -unlimited, unlimited)
        known, blocks = ~np.isnan(values), blocks[:MAX_BLOCKS]
        seen = [known[:, block].mean(axis=1) > 0.5 for block in blocks]
        # All other columns are judged by the range of the whole table.
        rest = np.setdiff1d(np.arange(values.shape[1]), np.concatenate(blocks))
        seen.append(np.ones(len(values), bool))
        limits = [_limits(values, rows, keep_rows) for rows in seen]
        return cls([*blocks, rest], *np.array(limits).swapaxes(0, 1))

    def exceeded(self, values: np.ndarray) -> np.ndarray:
        """The gaps whose row lies outside the range where their block was seen."""
        flags = np.isnan(values)
        for block, low, high in zip(self.blocks, self.low, self.high, strict=True):
            rows = np.flatnonzero(flags[:, block].any(axis=1))
            outside = ((values[rows] < low) | (values[rows] > high)).any(axis=1)
            flags[np.ix_(rows, block)] &= outside[:, None]
        return flags


def warn_of_extrapolation(counts: pd.Series) -> None:
    if counts.any():
        warn(
            f"{EXTRAPOLATING} ({counts.sum():,}) are in rows far outside the range where their "
            f"column was seen, in {listed(counts[counts > 0].sort_values(ascending=False).index)}. "
            "If they are missing by design, leave those columns alone."
        )


def _limits(
    values: np.ndarray, complete: np.ndarray, keep_rows: bool
) -> tuple[np.ndarray, np.ndarray]:
    seen, others = values[complete], values[~complete]
    low, high = (extreme.reduce(seen, axis=0, initial=np.nan) for extreme in (np.fmin, np.fmax))
    width = high - low
    whole = np.fmax.reduce(values, initial=np.nan) - np.fmin.reduce(values, initial=np.nan)
    few = (~np.isnan(seen)).sum(axis=0) < FEW_ROWS
    chance = (~np.isnan(others)).sum(axis=0) / ((~np.isnan(seen)).sum(axis=0) + 1)

    def margin(beyond: np.ndarray) -> np.ndarray:
        by_design = beyond.sum(axis=0) > np.maximum(BEYOND_CHANCE * chance, 5)
        loose = np.where(width > 0, CHANCE_MARGIN * np.where(few, whole, width), np.inf)
        return np.where(by_design, DESIGN_MARGIN * width, loose)

    below = margin(others < low)
    above = margin(others > high)
    if keep_rows:
        return low - below, high + above
    return -_rounded_up(below - low, below), _rounded_up(high + above, above)


def _rounded_up(limits: np.ndarray, margins: np.ndarray) -> np.ndarray:
    """By about as much as their margins, so that the extreme values cannot be worked out."""
    usable = np.isfinite(margins) & (margins > 0)
    steps = np.exp2(np.ceil(np.log2(np.where(usable, margins, 1))))
    return np.where(usable, steps * np.ceil(limits / steps), limits)
