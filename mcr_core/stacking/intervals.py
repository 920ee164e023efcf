"""Split conformal intervals, scaled by a spread that trees learn from out-of-fold residuals."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor

from mcr_core.stacking.task import HeldOut
from mcr_core.storage.state import stored

FOLDS, TREES, MAX_CELLS, MIN_CELLS, KEPT_CELLS = 3, 16, 15_000, 60, 40_000
CHUNK_CELLS = 10_000  # few enough to stay in the cache from tree to tree


class _Trees(NamedTuple):
    """They predict the root of a residual's size, whose tail is lighter."""

    forests: list[ExtraTreesRegressor]
    roots: np.ndarray  #: of the held-out cells, each from trees that never saw its unit
    trust: float


@stored("core-intervals")
@dataclass(frozen=True)
class Intervals:
    """Out-of-fold residuals, with the features that their size may depend on.

    Build it with `fit`. Only these arrays are saved: the trees are grown on first use.

    Examples
    --------
    >>> x, noise = np.random.default_rng(0).normal(size=(2, 3000))
    >>> cells = HeldOut(truth=noise * np.exp(x), baseline=0.0, unit=np.arange(3000))
    >>> intervals = Intervals.fit(cells, cells.truth, features=x[:, None])
    >>> calm, noisy = intervals.half_widths(np.array([[-1.0], [1.0]]), coverage=0.9)
    >>> bool(noisy > 5 * calm)
    True
    """

    features: np.ndarray
    residuals: np.ndarray
    unit: np.ndarray
    row: np.ndarray
    column: np.ndarray
    stratum: np.ndarray
    seed: int = 0
    freedom: float = 0.5  #: the prior standard deviation of a stratum's own trust in the trees
    #: The trees' targets are rounded to this. Else rounding error, which differs between machines,
    #: would decide tied splits.
    grid: float = 0.0

    @classmethod
    def fit(
        cls, cells: HeldOut, residuals: np.ndarray, features: np.ndarray, stratum: Any = 0
    ) -> "Intervals":
        """From each held-out cell's residual and features. Coverage holds in each `stratum`."""
        kept = np.sort(np.random.default_rng(0).permutation(len(residuals))[:KEPT_CELLS])
        labels = cells.unit, cells.row, cells.column, np.broadcast_to(stratum, len(residuals))
        unit, row, column, stratum = (each[kept].astype(np.int32) for each in labels)
        features, residuals = (each[kept].astype(np.float32) for each in (features, residuals))
        return cls(features, residuals, unit, row, column, stratum)

    @cached_property
    def scores(self) -> np.ndarray:
        """Each held-out residual, in units of the spread expected for it."""
        return self.residuals / self.held_out_spreads

    @cached_property
    def held_out_spreads(self) -> np.ndarray:
        return self._spread(self._trees.roots, self.stratum)

    def spreads(self, features: np.ndarray, stratum: Any = 0) -> np.ndarray:
        """The size of the residual to expect in each gap, where a typical one has 1."""
        roots = np.ones(len(features))
        trees = [tree for forest in self._trees.forests for tree in forest]
        for start in range(0, len(features) if trees else 0, CHUNK_CELLS):
            chunk = features[start : start + CHUNK_CELLS].astype(np.float32)
            guesses = [tree.predict(chunk, check_input=False) for tree in trees]
            roots[start : start + CHUNK_CELLS] = np.mean(guesses, axis=0)
        return self._spread(roots, stratum)

    def quantiles(self, coverage: float, stratum: Any = 0) -> np.ndarray:
        """Each stratum's conformal quantile of the scores. One with too few rows takes that of all
        strata, which is infinite if those are too few as well.
        """
        labels, which = np.unique(stratum, return_inverse=True)
        overall = self._quantile(np.ones(len(self.row), bool), coverage)
        own = np.array([self._quantile(self.stratum == label, coverage) for label in labels])
        return np.where(np.isfinite(own), own, overall)[which]

    def half_widths(self, features: np.ndarray, coverage: float, stratum: Any = 0) -> np.ndarray:
        """How far each gap's limits lie from its fill, in the units of the residuals."""
        return self.quantiles(coverage, stratum) * self.spreads(features, stratum)

    def _quantile(self, cells: np.ndarray, coverage: float) -> float:
        sizes = np.abs(self.scores[cells])
        return float(conformal_quantiles(sizes, self.column[cells], self.row[cells], coverage))

    def _spread(self, roots: np.ndarray, stratum: Any) -> np.ndarray:
        level = self._trees.roots.mean() if self._trees.forests else 1.0
        # The last entry is for a stratum that was never held out.
        centres, slopes = self._slopes[:, np.minimum(stratum, self._slopes.shape[1] - 1)]
        departure = self._trees.trust * (roots - level) + slopes * (roots - centres)
        return (1 + departure / max(level, 1e-9)).clip(0.15) ** 2

    @cached_property
    def _slopes(self) -> np.ndarray:
        """Each stratum's mean root, and how much more than usual the trees proved right there.

        Where noise differs for real they smooth it too much, and elsewhere they follow chance.
        """
        table = np.zeros((2, self.stratum.max(initial=0) + 2))
        for label in np.unique(self.stratum):
            own = self.stratum == label
            roots, targets = self._trees.roots[own], np.sqrt(np.abs(self.residuals[own]))
            x, y = roots - roots.mean(), targets - self._trees.trust * roots
            precision = len(np.unique(self.row[own])) * self.freedom**2 / (y.var() + 1e-12)
            table[:, label] = roots.mean(), precision * np.mean(x * y) / (precision * x.var() + 1)
        return table

    @cached_property
    def _trees(self) -> _Trees:
        rng, targets = np.random.default_rng(self.seed), np.sqrt(np.abs(self.residuals))
        targets = np.round(targets / self.grid) * self.grid if self.grid else targets
        folds = np.unique(self.unit, return_inverse=True)[1] % FOLDS
        forests, roots = [], np.ones(len(targets))
        if len(targets) < MIN_CELLS or folds.max() < FOLDS - 1:
            return _Trees([], roots, 0.0)
        for fold in range(FOLDS):
            cells = rng.permutation(np.flatnonzero(folds != fold))[:MAX_CELLS]
            forest = ExtraTreesRegressor(
                TREES, min_samples_leaf=12, max_features=0.5, random_state=fold
            )
            forests.append(forest.fit(self.features[cells], targets[cells]))
            roots[folds == fold] = forest.predict(self.features[folds == fold])
        # Trust the trees as far as they proved right: noisy spreads would inflate every draw.
        slope = np.cov(roots, targets)[0, 1] / roots.var() if roots.std() > 1e-9 else 0
        return _Trees(forests, roots, float(np.clip(slope, 0, 1.2)))


def conformal_quantiles(
    sizes: np.ndarray, column: np.ndarray, row: np.ndarray, coverages: np.ndarray | float
) -> np.ndarray:
    """Of held-out cells' absolute scores; infinite for a coverage that they are too few for.

    A row's cells err together, so rows are what is counted.
    """
    # Columns that are never wrong would fill the quota and leave the others short.
    varying = (np.bincount(column, sizes) > 1e-6)[column]
    if varying.any():
        sizes = sizes[varying]
        row = row[varying]
    count = len(np.unique(row))
    if not count:
        return np.full(np.shape(coverages), np.inf)
    ranks = np.ceil((count + 1) * coverages - 1e-9)
    quantiles = np.quantile(sizes, (ranks / count - 1e-9).clip(0, 1), method="inverted_cdf")
    return np.where(ranks > count, np.inf, quantiles)
