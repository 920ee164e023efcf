"""The range in which each block was observed, so that fills far outside it can be flagged."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from mcr_core import listed, stored
from mcr_tabular.schema.inputs import warn
from mcr_tabular.wide.shape import is_wide

#: How the warning starts, by which a caller can filter it.
EXTRAPOLATING = "Some fills"


@stored("support")
@dataclass(frozen=True)
class Support:
    """For each block, the range of every column among the rows that have the block, with margins.

    The last block holds all other columns, and is judged by the range of the whole table.
    """

    blocks: list[np.ndarray]
    low: np.ndarray  #: (blocks, columns)
    high: np.ndarray  #: (blocks, columns)

    @classmethod
    def fit(
        cls,
        values: np.ndarray,
        blocks: list[np.ndarray],
        keep_rows: bool = True,
        *,
        max_blocks: int = 200,
    ) -> "Support":
        """Without `keep_rows`, the limits are rounded so that they show no row's values."""
        if is_wide(values) and len(blocks[0]) == values.shape[1]:
            # Every row lies outside in some column, so that would say nothing.
            unlimited = np.full((1, values.shape[1]), np.inf)
            return cls(blocks, -unlimited, unlimited)
        blocks = blocks[:max_blocks]
        observed = ~np.isnan(values)
        rows_by_block = [observed[:, block].mean(axis=1) > 0.5 for block in blocks]
        other_columns = np.setdiff1d(np.arange(values.shape[1]), np.concatenate(blocks))
        rows_by_block.append(np.ones(len(values), bool))
        limits = np.array([_limits(values, rows, keep_rows) for rows in rows_by_block])
        return cls([*blocks, other_columns], low=limits[:, 0], high=limits[:, 1])

    def exceeded(self, values: np.ndarray) -> np.ndarray:
        """Mark the gaps whose row lies outside the range in which their block was observed."""
        flags = np.isnan(values)
        has_gaps = flags.any(axis=0)
        for block, low, high in zip(self.blocks, self.low, self.high, strict=True):
            if not has_gaps[block].any():
                continue
            rows = np.flatnonzero(flags[:, block].any(axis=1))
            lacking = values[rows]
            outside = ((lacking < low) | (lacking > high)).any(axis=1)
            flags[rows[~outside, None], block] = False
        return flags


def warn_of_extrapolation(counts: pd.Series) -> None:
    """`counts` has the number of flagged gaps in each column."""
    if counts.any():
        columns = counts[counts > 0].sort_values(ascending=False).index
        warn(
            f"{EXTRAPOLATING} ({counts.sum():,}, in {listed(columns)}) are extrapolations: their "
            "rows lie far outside the range of the rows in which that column was observed. If the "
            "values are missing by design, leave those columns unfilled (--leave)."
        )


def _limits(
    values: np.ndarray,
    has_block: np.ndarray,
    keep_rows: bool,
    *,
    design_ratio: float = 15,
    design_margin: float = 0.05,
    few_rows: int = 100,
) -> tuple[np.ndarray, np.ndarray]:
    """Each column's lowest and highest value in the rows that have a block, with a margin.

    Chance puts about 1 / n of the other rows beyond those n, and the margin is then the width of
    the range. Under `few_rows` show little of a range, so there it is the whole table's width.

    `design_ratio` times as many rows beyond an end mean a limit by design, such as an age, which
    holds right at its edge. The margin is then only `design_margin` of the width.
    """
    seen = values[has_block]
    others = values[~has_block]
    low, high = _extremes(seen)
    table_low, table_high = _extremes(values)
    width = high - low
    n_seen = (~np.isnan(seen)).sum(axis=0)
    expected_beyond = (~np.isnan(others)).sum(axis=0) / (n_seen + 1)
    chance_margin = np.where(n_seen < few_rows, table_high - table_low, width)
    chance_margin = np.where(width > 0, chance_margin, np.inf)

    def margin(is_beyond: np.ndarray) -> np.ndarray:
        by_design = is_beyond.sum(axis=0) > np.maximum(design_ratio * expected_beyond, 5)
        return np.where(by_design, design_margin * width, chance_margin)

    below = margin(others < low)
    above = margin(others > high)
    if keep_rows:
        return low - below, high + above
    return -_rounded_up(below - low, below), _rounded_up(high + above, above)


def _extremes(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's lowest and highest value, or NaN if it has none."""
    return np.fmin.reduce(values, initial=np.nan), np.fmax.reduce(values, initial=np.nan)


def _rounded_up(limits: np.ndarray, margins: np.ndarray) -> np.ndarray:
    """Round by about as much as the margins, so that the extreme values cannot be worked out."""
    usable = np.isfinite(margins) & (margins > 0)
    steps = np.exp2(np.ceil(np.log2(np.where(usable, margins, 1))))
    return np.where(usable, steps * np.ceil(limits / steps), limits)
