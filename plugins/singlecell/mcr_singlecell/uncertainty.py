"""Errors, intervals and draws of measured values, from the out-of-fold fills of paired cells.

Everything here is on the scored scale: log1p of counts, open and closed for peaks, or as it is.
"""

from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse, stats
from sklearn.neighbors import NearestNeighbors

from mcr_core import HeldOut, Intervals, generator, stored
from mcr_singlecell.data.scales import CONTINUOUS, bounds

MIN_CELLS, KEPT_CELLS, KEPT_VALUES = 3, 100, 2_000_000
SCORED_VALUES, MARKERS, NEIGHBOURS, STRATA = 10_000_000, 100, 20, 32


def scored_cells(features: int) -> int:
    """How many held-out cells to fill, since their fills are dense."""
    return max(SCORED_VALUES // features, KEPT_CELLS)


@stored("singlecell-errors")
@dataclass(frozen=True)
class Errors:
    """Those of held-out cells. Standard errors count the cells, by the delta method."""

    n_cells: int
    rmse: float
    standard_error: float
    report_fields: dict[str, Any]

    @classmethod
    def of(cls, truth: np.ndarray, fills: np.ndarray, average: np.ndarray) -> "Errors":
        squares, baseline = np.square(truth - fills), np.square(truth - average)
        by_feature = np.sqrt(squares.mean(axis=0))
        own, usual = squares.mean(axis=1, dtype=float), baseline.mean(axis=1, dtype=float)
        rmse, usual_rmse = np.sqrt([own.mean(), usual.mean()]).clip(1e-12).tolist()
        ratio = rmse / usual_rmse
        fields = {
            "errors": by_feature,
            "standard_errors": stats.sem(squares) / (2 * by_feature).clip(1e-12),
            "baseline_errors": np.sqrt(baseline.mean(axis=0)),
            "relative_error": ratio,
            "relative_standard_error": stats.sem(own - ratio**2 * usual) / (2 * rmse * usual_rmse),
        }
        return cls(len(truth), rmse, stats.sem(own) / (2 * rmse), fields)


@stored("singlecell-uncertainty")
@dataclass(frozen=True)
class Uncertainty:
    scale: str
    errors: Errors
    markers: np.ndarray  #: the features whose fills vary most, by which cells are compared
    marker_fills: np.ndarray
    #: (cells, features). A peak's probability is its whole distribution, so of peaks only each
    #: cell's total is kept.
    truth: np.ndarray
    fills: np.ndarray
    seed: int

    @classmethod
    def fit(
        cls, truth: np.ndarray, fills: np.ndarray, average: np.ndarray, scale: str, seed: int
    ) -> "Uncertainty | None":
        """From held-out cells in random order. None if they are too few."""
        if len(truth) < MIN_CELLS:
            return None
        fills = fills.clip(*bounds(scale))
        markers = np.argsort(-fills.var(axis=0), kind="stable")[:MARKERS]
        precision = np.float32 if scale == CONTINUOUS else np.float16
        if scale == "atac":
            true, filled = (each.sum(axis=1, keepdims=True) for each in (truth, fills))
        else:
            limit = max(KEPT_VALUES // len(average), KEPT_CELLS)
            true, filled = (each[:limit].astype(precision) for each in (truth, fills))
        marked = fills[: len(true), markers].astype(precision)
        return cls(scale, Errors.of(truth, fills, average), markers, marked, true, filled, seed)

    def checked_seed(self, random_state: Any) -> int:
        """That of the draws: the model's own, unless another is asked for."""
        seed = self.seed if random_state is None else random_state
        rng = generator(seed)
        return int(seed if isinstance(seed, Integral) else rng.integers(2**31))

    def neighbours(self, marker_fills: np.ndarray) -> np.ndarray:
        """For each cell, the held-out cells whose fills are most like its own."""
        return self._index.kneighbors(marker_fills, return_distance=False)

    def limits(
        self, fills: np.ndarray, near: np.ndarray, columns: np.ndarray, coverage: float
    ) -> list[np.ndarray]:
        if self.scale == "atac":
            # The rarer outcome is left out wherever its probability allows that.
            return [fills * (fills >= coverage), np.maximum(fills, fills > 1 - coverage)]
        features = self._noise_features(fills, near, columns)
        strata = np.tile(self._strata[columns], len(fills))
        half = self._intervals.half_widths(features, coverage, strata).reshape(fills.shape)
        return [(fills - half).clip(*bounds(self.scale)), fills + half]

    def draw(
        self, fills: np.ndarray, donors: np.ndarray, columns: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Each cell borrows all of one donor's residuals, which keeps their correlations."""
        chance = rng.random(fills.shape, np.float32)
        if self.scale == "atac":
            depths = self.truth / self.fills.clip(1e-6)
            return 1.0 * (chance < fills * depths[donors] / depths.mean())
        truth, theirs = (each[np.ix_(donors, columns)] for each in (self.truth, self.fills))
        if self.scale == CONTINUOUS:
            return fills + truth - theirs
        theirs = theirs.astype(float).clip(1e-6)
        # Shrinking a higher donor's residual keeps the draw above 0; clipping would raise its mean.
        logs = (fills + (truth - theirs) * np.minimum(fills / theirs, 1)).clip(0)
        below = np.floor(np.expm1(logs))
        low, high = np.log1p(below), np.log1p(below + 1)
        return np.where(chance * (high - low) < logs - low, high, low)  # whole counts, unbiased

    @cached_property
    def _index(self) -> NearestNeighbors:
        count = min(NEIGHBOURS, len(self.fills) // 2)
        return NearestNeighbors(n_neighbors=count).fit(self.marker_fills.astype(float))

    @cached_property
    def _residuals(self) -> np.ndarray:
        return self.truth.astype(np.float32) - self.fills

    @cached_property
    def _levels(self) -> np.ndarray:
        return self.fills.mean(axis=0, dtype=np.float32)

    @cached_property
    def _strata(self) -> np.ndarray:
        """Coverage holds for each feature of a small panel, or else for those of like abundance."""
        return np.argsort(np.argsort(self._levels)) * STRATA // len(self._levels)

    @cached_property
    def _intervals(self) -> Intervals:
        cell, column = np.indices(self.fills.shape).reshape(2, -1)
        near = self._index.kneighbors(return_distance=False)  # leaves each cell itself out
        features = self._noise_features(self.fills, near, np.arange(len(self._levels)))
        cells = HeldOut(self.truth.ravel(), self._levels[column], unit=cell, column=column)
        return Intervals.fit(cells, self._residuals.ravel(), features, self._strata[column])

    def _noise_features(
        self, fills: np.ndarray, near: np.ndarray, columns: np.ndarray
    ) -> np.ndarray:
        """What the size of an error may depend on, as (cells * columns, features)."""
        starts, sizes = np.arange(0, near.size + 1, near.shape[1]), np.abs(self._residuals)
        weights = np.full(near.size, 1 / near.shape[1], np.float32)
        averaging = sparse.csr_array((weights, near.ravel(), starts), (len(near), len(sizes)))
        local = averaging @ sizes[:, columns], averaging @ sizes.mean(axis=1, keepdims=True)
        level = self._levels[columns]
        parts = np.broadcast_arrays(fills, level, fills - level, *local)
        return np.stack(parts, axis=-1, dtype=np.float32).reshape(fills.size, -1)
