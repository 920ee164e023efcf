"""Intervals and draws, from the blend's errors on held-out rows."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from mcr_core import HeldOut, Intervals, stored
from mcr_sensor.data.neighbours import ALONE
from mcr_sensor.data.recording import Recording
from mcr_sensor.model.blend import Fills

NORMAL_SIZE = np.sqrt(2 / np.pi)  # the mean absolute value of a standard normal
MIN_POOL_ROWS, NEGLIGIBLE = 20, 1e-9


@stored("sensor-pool")
@dataclass(frozen=True)
class Pool:
    """One case's held-out errors in time order, in units of the spread expected for each."""

    channels: np.ndarray
    scores: np.ndarray  #: (rows, channels), with NaN where the truth is unknown
    room: np.ndarray  #: the rows from each one to the end of its outage

    @classmethod
    def of(cls, fills: Fills, scores: np.ndarray) -> "Pool":
        (rows, row), (channels, column) = (
            np.unique(part, return_inverse=True) for part in (fills.rows, fills.channels)
        )
        table = np.full((len(rows), len(channels)), np.nan, np.float32)
        table[row, column] = scores
        ends, places = np.flatnonzero(np.diff(rows, append=-1) != 1), np.arange(len(rows))
        return cls(channels, table, ends[np.searchsorted(ends, places)] - places + 1)

    def borrow(self, runs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A row of the pool for each entry of `runs`: consecutive ones for a run, from one outage
        if enough outages are as long.
        """
        lengths, roomiest = np.bincount(runs), np.argsort(-self.room, kind="stable")
        choices = np.searchsorted(-self.room[roomiest], -lengths, "right")
        starts = roomiest[rng.integers(np.maximum(choices, -(-len(self.room) // 5)))]
        offsets = np.arange(len(runs)) - (np.cumsum(lengths) - lengths)[runs]
        return (starts[runs] + offsets) % len(self.room)


class BorrowedErrors(ABC):
    """Limits that lie evenly about the fill, and draws that borrow held-out errors."""

    pools: dict[int, Pool]

    @abstractmethod
    def spreads(self, fills: Fills) -> np.ndarray: ...

    @abstractmethod
    def half_widths(self, fills: Fills, coverage: float) -> np.ndarray: ...

    def best(self, fills: Fills) -> np.ndarray:
        return fills.values

    def limits(self, fills: Fills, coverage: float) -> tuple[np.ndarray, np.ndarray]:
        half = self.half_widths(fills, coverage)
        return fills.values - half, fills.values + half

    def draws(
        self, fills: Fills, blend: Any, recording: Recording, rng: np.random.Generator
    ) -> Iterator[np.ndarray]:
        spreads = self.spreads(fills)
        while True:
            yield fills.values + spreads * _draw_scores(self.pools, fills, recording, rng)


@stored("sensor-intervals")
@dataclass(frozen=True)
class Uncertainty(BorrowedErrors):
    """A gap's spread is the linear model's deviation, times a ratio for its case, band and
    channel, times the factor that the core's intervals learn from the noise nearby.
    """

    ratios: np.ndarray  #: (cases, bands, channels)
    pools: dict[int, Pool]  #: by case
    intervals: Intervals

    @classmethod
    def fit(cls, cells: HeldOut, fills: Fills, cases: int, width: int) -> "Uncertainty":
        errors = cells.truth - fills.values
        errors[np.abs(errors) <= NEGLIGIBLE] = 0
        sums, counts = np.zeros((2, cases, ALONE + 1, width))
        np.add.at(sums, fills.kinds, np.abs(errors) / fills.deviations)
        np.add.at(counts, fills.kinds, 1)
        ratios = np.where(counts, sums / counts.clip(1), NORMAL_SIZE)
        base = base_spreads(ratios, fills)
        model = cls(ratios, {}, Intervals.fit(cells, errors / base, *_features(fills, base)))
        scores = errors / model.spreads(fills)
        for case in np.unique(fills.cases).tolist():
            own = fills.cases == case
            model.pools[case] = Pool.of(fills.take(own), scores[own])
        return model

    def spreads(self, fills: Fills) -> np.ndarray:
        base = base_spreads(self.ratios, fills)
        return base * self.intervals.spreads(*_features(fills, base))

    def half_widths(self, fills: Fills, coverage: float) -> np.ndarray:
        base = base_spreads(self.ratios, fills)
        features, stratum = _features(fills, base)
        return base * self.intervals.half_widths(features, coverage, stratum)


def _draw_scores(
    pools: dict[int, Pool], fills: Fills, recording: Recording, rng: np.random.Generator
) -> np.ndarray:
    """Errors borrowed a stretch at a time, so they keep their ties across time and channels."""
    scores = np.full(len(fills.rows), np.nan)
    for case, pool in pools.items():
        cells = np.flatnonzero((fills.cases == case) & np.isin(fills.channels, pool.channels))
        if len(cells) and len(pool.room) >= MIN_POOL_ROWS:
            rows, row = np.unique(fills.rows[cells], return_inverse=True)
            runs = np.arange(len(rows)) if recording.steps is None else recording.runs(rows)
            column = np.searchsorted(pool.channels, fills.channels[cells])
            scores[cells] = pool.scores[pool.borrow(runs, rng)[row], column]
    unknown = np.isnan(scores)
    scores[unknown] = rng.normal(size=unknown.sum()) / NORMAL_SIZE
    return scores


def base_spreads(ratios: np.ndarray, fills: Fills) -> np.ndarray:
    return fills.deviations * ratios[fills.kinds] + NEGLIGIBLE


def spread_features(fills: Fills, base: np.ndarray) -> np.ndarray:
    """What the size of an error may depend on."""
    noise = np.where(fills.noise < 0, -1, np.log1p(fills.noise.clip(0) / base))
    level, disagreement = np.arcsinh(fills.values), np.log1p(fills.disagreement / base)
    return np.column_stack(
        [noise, level, disagreement, fills.deviations, fills.bands, fills.channels]
    )


def _features(fills: Fills, base: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With the strata in which coverage should hold."""
    return spread_features(fills, base), fills.cases * (ALONE + 1) + fills.bands
