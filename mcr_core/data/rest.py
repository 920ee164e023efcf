"""Learn from the rows of a large table that are not in its sample."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from mcr_core.data.dataset import MAX_OUTLIER_SHARE, Dataset
from mcr_core.data.gaps import has_block
from mcr_core.data.gaussian import Gaussian
from mcr_core.data.linear import LinearModel, extended, regularised, scarce_blocks
from mcr_core.data.sampling import lowest_ranked, matrix_ranks

MORE_ROWS, MORE_CELLS, PART_CELLS = 2_000_000, 20_000_000, 2_000_000
SCARCE = 0.7  # A block that under half the rows know is known in up to two thirds of the sample.
WORTHWHILE = 0.25  # more rows that know a block

#: The rows of a large table that are not in its sample. It takes a function of a part's values and
#: their `Census.ranks`, and gives the result for each part.
Rest = Callable[[Callable[[np.ndarray, np.ndarray], Any]], Iterable[Any]]


@dataclass(frozen=True)
class Sums:
    """Sufficient statistics of a normal distribution, about a pilot's mean."""

    count: int
    first: np.ndarray
    second: np.ndarray

    @classmethod
    def expected(cls, scaled: np.ndarray, pilot: Gaussian) -> "Sums":
        """EM's expectation step."""
        posterior = pilot.condition(scaled, np.ones(len(scaled)))
        centred = posterior.filled - pilot.mean
        return cls(len(scaled), centred.sum(axis=0), centred.T @ centred + posterior.covariance_sum)

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(self.count + other.count, self.first + other.first, self.second + other.second)


class Regressions:
    """The linear model as a chain: the well-known columns, then each scarce block given those
    before it. Each link learns from the rows that know it, since EM on all rows would crawl.
    """

    def __init__(self, data: Dataset) -> None:
        self.scaler, pilot = data.scaler, data.linear.gaussian
        scarce = scarce_blocks(data.scaled, data.gaps, data.effort / 4, SCARCE)
        scarce.sort(key=lambda block: data.gaps.rates[block].mean())
        common = np.setdiff1d(np.arange(len(pilot.mean)), np.concatenate([[], *scarce]))
        self.blocks = [block for block in (common, *scarce) if len(block)]
        self.columns = [np.concatenate(self.blocks[: end + 1]) for end in range(len(self.blocks))]
        self.pilots = [
            Gaussian(pilot.mean[own], pilot.covariance[np.ix_(own, own)]) for own in self.columns
        ]

    def sums(self, values: np.ndarray) -> list[Sums]:
        scaled = self.scaler.standardise(values)
        return [
            Sums.expected(scaled[~np.isnan(scaled[:, block]).all(axis=1)][:, columns], pilot)
            for block, columns, pilot in zip(self.blocks, self.columns, self.pilots, strict=True)
        ]

    def model(self, sums: list[Sums]) -> LinearModel:
        """EM's maximisation step."""
        model = Gaussian(np.zeros(0), np.zeros((0, 0)))
        for own, columns, pilot in zip(sums, self.columns, self.pilots, strict=True):
            count, given = max(own.count, 1), len(model.mean)
            shift = own.first / count
            mean, covariance = pilot.mean + shift, own.second / count - np.outer(shift, shift)
            covariance = regularised(covariance, count, self.scaler.is_level[columns])
            slopes = np.linalg.solve(covariance[:given, :given], covariance[:given, given:])
            noise = covariance[given:, given:] - covariance[given:, :given] @ slopes
            model = extended(model, slopes, mean[given:] - mean[:given] @ slopes, noise)
        order = np.argsort(self.columns[-1])
        gaussian = Gaussian(model.mean[order], model.covariance[np.ix_(order, order)])
        return LinearModel(self.scaler, gaussian)


def left_out(values: np.ndarray, data: Dataset, beyond: Rest | None) -> Rest | None:
    """The matrix's rows that the data leave out, then those `beyond` the matrix.

    With groups there are none: the other rows of a held-out group would give its values away.
    """
    rows = np.setdiff1d(np.arange(len(values)), np.asarray(data.sampled))
    if data.wide or data.groups is not None or not (beyond or len(rows)):
        return None

    def rest(function: Callable[[np.ndarray, np.ndarray], Any]) -> Iterator[Any]:
        ranks, size = matrix_ranks(values, data.one_hot, 0), PART_CELLS // values.shape[1]
        for part in (rows[start : start + size] for start in range(0, len(rows), size)):
            yield function(values[part], ranks[part])
        yield from beyond(function) if beyond else ()

    return rest


def enlarged(data: Dataset, rest: Rest, seconds: float = math.inf) -> Dataset | None:
    """The data with as many of the other rows as fit in memory, and a linear model of them all.

    None if the sample holds nearly all rows that know the gaps' columns. `seconds` caps the effort.
    """
    regressions, width = Regressions(data), data.values.shape[1]
    sums, size = regressions.sums(data.values), min(MORE_ROWS, MORE_CELLS // width)

    def pieces(outcomes: Iterable[Any]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for own, rows, ranks in outcomes:
            sums[:] = map(Sums.__add__, sums, own)
            yield rows, ranks

    outcomes = rest(partial(_summary, regressions, size))
    more, _ = lowest_ranked(pieces(outcomes), size, np.concatenate)
    gains = [
        has_block(more, b).sum() / max(has_block(data.values, b).sum(), 1) for b in data.gaps.blocks
    ]
    if data.gaps.shares @ (np.array(gains) >= WORTHWHILE) < 0.5:
        return None
    values = np.vstack([data.values, more])
    effort = min(data.effort * math.sqrt(len(values) / len(data.values)), seconds)
    larger = replace(data, values=values, effort=effort, kept=None)
    vars(larger).update(scaler=data.scaler, linear=regressions.model(sums))  # in place of their own
    return larger


def _summary(
    regressions: Regressions, size: int, values: np.ndarray, ranks: np.ndarray
) -> tuple[list[Sums], np.ndarray, np.ndarray]:
    """A part's sums, and its rows that may be kept. Outliers are treated as in the sample."""
    outliers = regressions.scaler.beyond(values).any(axis=1)
    kept = ~outliers | (outliers.sum() > MAX_OUTLIER_SHARE * len(values))
    values, ranks = values[kept].clip(*regressions.scaler.fences()), ranks[kept]
    return regressions.sums(values), values[ranks < size], ranks[ranks < size]
