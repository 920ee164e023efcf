"""The ways to bound epsilon, the expected distance between a row and its imputed copy."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from mcr_certify.concentration import upper_mean, upper_rate
from mcr_certify.data.imputation import FittedImputer
from mcr_certify.data.space import encode
from mcr_certify.data.split import Split
from mcr_certify.noise.regression import LinearImputer
from mcr_core import MCRError, progress_bar

ENOUGH_COMPLETE, MAX_PROBES, MAX_BLOCK_PROBES = 30, 20_000, 200_000


@dataclass(frozen=True)
class Estimate:
    """Of epsilon: its measured value, its upper confidence limit, and how they were found."""

    measured: float
    bound: float
    source: str


def by_rows(split: Split) -> bool:
    """Decided on the fitting rows: the better of two bounds would have to pay for both."""
    complete = ~split.gaps[split.fitting].any(axis=1)
    return len(split.blocks) == 1 or complete.sum() >= ENOUGH_COMPLETE


def whole_rows(split: Split, imputer: FittedImputer, delta: float) -> Estimate:
    """Give complete rows the gaps of incomplete ones, and measure the distance itself."""
    lacking = split.incomplete
    complete, masks = split.held_out[~lacking][:MAX_PROBES], split.gaps[split.held_out[lacking]]
    if len(split.blocks) == 1:
        masks = np.tile(split.gapped, (len(complete), 1))
    complete = complete[: len(masks)]
    filled = imputer.fill(split.frame.iloc[complete], masks[: len(complete)])
    distances = np.linalg.norm(filled - split.points[complete], axis=1)
    rate = upper_rate(lacking.sum(), len(lacking), delta / 4)
    return Estimate(
        lacking.mean() * distances.sum() / max(len(distances), 1),
        rate * upper_mean(distances, split.diameter, delta * 3 / 4),
        f"{len(complete):,} complete held-out rows, given the gaps of incomplete ones",
    )


def block_by_block(split: Split, imputer: FittedImputer, delta: float) -> Estimate:
    """With few complete rows: hide one block at a time, in the rows that know it."""
    errors, share = [], _share(split, delta)
    with progress_bar(len(split.blocks), True) as show:
        for done, (block, known) in enumerate(split.observed):
            show(done, "Hiding each block")
            known = known[: min(MAX_PROBES, max(MAX_BLOCK_PROBES // len(split.blocks), 1000))]
            filled = imputer.fill(split.frame.iloc[known], np.tile(block, (len(known), 1)))
            squares = split.space.by_variable((filled - split.points[known]) ** 2)[:, block]
            errors.append(_mean(squares.sum(axis=1), split.space.squared_widths @ block, share))
    return _combined(split, errors, delta, "root mean square, hiding one block at a time")


def constant(
    split: Split, imputer: FittedImputer, filled: np.ndarray, reference: Any, delta: float
) -> Estimate:
    """Theorem 3, corrected. E (x - v)^2 = sigma^2 + (v - mu)^2 is estimated in one piece."""
    space = split.space
    value = imputer.fill(split.frame.iloc[split.fitting[:1]], np.ones((1, len(space.names)), bool))
    # The tolerance follows each column's range, or tiny units would make any fills look constant.
    differs = np.abs(filled - value) > 1e-9 * np.ptp(space.ends, axis=0)
    if (differs & space.by_cell(split.gaps[split.held_out])).any():
        raise MCRError(
            f"The fills of {type(imputer.estimator).__name__} differ from row to row, so the noise "
            "bound 'constant' does not apply. Use 'held-out'."
        )
    ceilings = space.squared_farthest(value)[0]
    if reference is not None:
        points = space.transform(encode(space.schema, space.select(reference)))
        squares = space.by_variable((points - value) ** 2)[:, split.gapped].sum(axis=1)
        if not len(squares) or np.isnan(squares).any():
            raise MCRError("The reference must have rows, and no gaps. Give complete rows.")
        measured, bound = np.sqrt(_mean(squares, ceilings @ split.gapped, delta))
        return Estimate(measured, bound, "sqrt(Tr Sigma + |v - mu|^2), on the reference rows")
    squares, share = space.by_variable((split.points - value) ** 2), _share(split, delta)
    errors = [
        _mean(squares[np.ix_(known, block)].sum(axis=1), ceilings @ block, share)
        for block, known in split.observed
    ]
    return _combined(split, errors, delta, "sqrt(sum of c (sigma^2 + (v - mu)^2))")


def regression(split: Split, imputer: LinearImputer, delta: float) -> Estimate:
    errors = [
        imputer.squared_error(split.points[known], split.space.by_cell(block), _share(split, delta))
        for block, known in split.observed
    ]
    return _combined(split, errors, delta, "root mean square, on the regressions' training rows")


def _share(split: Split, delta: float) -> float:
    """Each block has two estimates: its rate of gaps, and its squared error."""
    return delta / (2 * len(split.blocks))


def _mean(samples: np.ndarray, ceiling: float, delta: float) -> tuple[float, float]:
    return samples.sum() / max(len(samples), 1), upper_mean(samples, ceiling, delta)


def _combined(
    split: Split, errors: list[tuple[float, float]], delta: float, source: str
) -> Estimate:
    """Jensen: epsilon^2 is at most the sum, over blocks, of rate times squared error."""
    counts, rows = split.block_gaps[split.held_out].sum(axis=0), len(split.held_out)
    rates = [upper_rate(count, rows, _share(split, delta)) for count in counts]
    measured, upper = np.transpose(errors)
    return Estimate(math.sqrt(counts / rows @ measured), math.sqrt(rates @ upper), source)
