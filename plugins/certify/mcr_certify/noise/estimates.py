"""The ways to bound epsilon, the expected distance between a row and its imputed copy.

Each has a section in docs/certify-proofs.md, under "Imputation noise".
"""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mcr_certify.concentration import upper_mean, upper_rate
from mcr_certify.data.imputation import FittedImputer
from mcr_certify.data.independence.groups import independent_groups
from mcr_certify.data.space import encode
from mcr_certify.data.split import Split
from mcr_certify.noise.regression import LinearFills
from mcr_core import MCRError, progress_bar
from mcr_tabular.schema import as_frame

#: Values are hidden in at most this many rows at a time, which bounds the time to fill them.
MAX_TESTED_ROWS = 20_000
#: A squared error's measured mean, and its upper confidence limit.
MeanAndLimit = tuple[float, float]


@dataclass(frozen=True)
class NoiseEstimate:
    """Epsilon's measured value, its upper confidence limit, and how they were found."""

    measured: float
    bound: float
    source: str


def can_use_complete_rows(split: Split, *, min_complete_rows: int = 30) -> bool:
    """Whether to use `on_complete_rows`, and not `block_by_block`.

    It is decided on the fitting rows, since the better of two bounds would have to pay for both.
    """
    rows = np.intersect1d(split.fitting, split.representatives)
    n_complete = int((~split.gaps[rows].any(axis=1)).sum())
    return len(split.blocks) == 1 or n_complete >= min_complete_rows


def on_complete_rows(split: Split, imputer: FittedImputer, delta: float) -> NoiseEstimate:
    """Give complete rows the gaps of incomplete ones, and measure the distance itself."""
    is_incomplete = split.is_incomplete
    rows = split.held_out[~is_incomplete][:MAX_TESTED_ROWS]
    if len(split.blocks) == 1:
        masks = np.tile(split.has_gaps, (len(rows), 1))
    else:  # To keep the distances independent, no mask is used twice.
        masks = split.gaps[split.held_out[is_incomplete]][: len(rows)]
        rows = rows[: len(masks)]
    filled = imputer.fill(split.frame.iloc[rows], masks)
    distances = np.linalg.norm(filled - split.points[rows], axis=1)
    rate_limit = upper_rate(is_incomplete.sum(), len(is_incomplete), delta / 4)
    return NoiseEstimate(
        measured=is_incomplete.mean() * distances.sum() / max(len(distances), 1),
        bound=rate_limit * upper_mean(distances, split.diameter, delta * 3 / 4),
        source=f"by hiding values in {len(rows):,} complete held-out rows",
    )


def block_by_block(
    split: Split, imputer: FittedImputer, delta: float, *, max_total_rows: int = 200_000
) -> NoiseEstimate:
    """With few complete rows: hide one block at a time, in the rows that have it."""
    max_rows = min(MAX_TESTED_ROWS, max(max_total_rows // len(split.blocks), 1000))
    errors = []
    with progress_bar(len(split.blocks), True) as show:
        for n_done, (block, rows) in enumerate(split.observed_blocks):
            show(n_done, "Hiding each block")
            rows = rows[:max_rows]
            filled = imputer.fill(split.frame.iloc[rows], np.tile(block, (len(rows), 1)))
            squares = split.space.by_variable((filled - split.points[rows]) ** 2)[:, block]
            ceiling = split.space.squared_widths @ block
            errors.append(_mean_and_limit(squares.sum(axis=1), ceiling, _block_delta(split, delta)))
    return _combined(split, errors, delta, "as a root mean square, by hiding one block at a time")


def of_constant_fills(
    split: Split,
    imputer: FittedImputer,
    filled: np.ndarray,
    reference: pd.DataFrame | None,
    delta: float,
) -> NoiseEstimate:
    """Theorem 3, corrected. E (x - v)^2 = sigma^2 + (v - mu)^2 is estimated in one piece.

    `filled` has the imputed held-out rows, to check that the fills are constant.
    """
    space = split.space
    all_hidden = np.ones((1, len(space.names)), bool)
    constants = imputer.fill(split.frame.iloc[split.fitting[:1]], all_hidden)
    # The tolerance follows each column's range, or tiny units would make any fills look constant.
    differs = np.abs(filled - constants) > 1e-9 * np.ptp(space.corners, axis=0)
    if (differs & space.by_cell(split.gaps[split.held_out])).any():
        raise MCRError(
            f"The fills of {type(imputer.estimator).__name__} differ from row to row, so the noise "
            "bound 'constant' does not apply. Use 'held-out'."
        )
    ceilings = space.squared_farthest(constants)[0]

    if reference is not None:
        points = space.transform(encode(space.schema, space.select(reference)))
        squares = space.by_variable((points - constants) ** 2)[:, split.has_gaps].sum(axis=1)
        if not len(squares) or np.isnan(squares).any():
            raise MCRError("The reference must have rows, and no gaps. Give complete rows.")
        groups = independent_groups(as_frame(reference), space.names, space.schema.as_declared())
        squares = squares[groups.representatives(np.random.default_rng(split.seed))]
        measured, bound = np.sqrt(_mean_and_limit(squares, ceilings @ split.has_gaps, delta))
        return NoiseEstimate(measured, bound, "as a root mean square, on the reference rows")

    squares = space.by_variable((split.points - constants) ** 2)
    errors = []
    for block, rows in split.observed_blocks:
        block_squares = squares[np.ix_(rows, block)].sum(axis=1)
        errors.append(_mean_and_limit(block_squares, ceilings @ block, _block_delta(split, delta)))
    source = "as a root mean square, from the observed values' spread about the fills"
    return _combined(split, errors, delta, source)


def of_linear_fills(split: Split, imputer: LinearFills, delta: float) -> NoiseEstimate:
    """Theorem 4 with Corollary 2: the regressions' training error, plus their complexity."""
    block_delta = _block_delta(split, delta)
    errors = [
        imputer.squared_error(split.points[rows], split.space.by_cell(block), block_delta)
        for block, rows in split.observed_blocks
    ]
    source = "as a root mean square, on the regressions' training rows"
    return _combined(split, errors, delta, source)


def worst_case(split: Split, worst_distances: np.ndarray, delta: float) -> NoiseEstimate:
    """From the farthest that each held-out row can be from its imputed copy."""
    return NoiseEstimate(
        measured=worst_distances.mean(),
        bound=upper_mean(worst_distances, split.diameter, delta),
        source="with each missing value at the end of its range that is farther from its fill",
    )


def _block_delta(split: Split, delta: float) -> float:
    """Each block has two estimates that share delta: its rate of gaps, and its squared error."""
    return delta / (2 * len(split.blocks))


def _mean_and_limit(samples: np.ndarray, ceiling: float, delta: float) -> MeanAndLimit:
    return samples.sum() / max(len(samples), 1), upper_mean(samples, ceiling, delta)


def _combined(split: Split, errors: list[MeanAndLimit], delta: float, source: str) -> NoiseEstimate:
    """By Jensen's inequality, epsilon^2 is at most the blocks' rates times their squared errors."""
    n_rows = len(split.held_out)
    n_missing = split.block_gaps[split.held_out].sum(axis=0)
    rate_limits = [upper_rate(count, n_rows, _block_delta(split, delta)) for count in n_missing]
    means, limits = np.transpose(errors)
    measured = math.sqrt(n_missing / n_rows @ means)
    return NoiseEstimate(measured, math.sqrt(rate_limits @ limits), source)
