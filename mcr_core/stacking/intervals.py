"""Split conformal intervals, scaled by a spread that trees learn from out-of-fold residuals."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor

from mcr_core.runtime.memo import Memo
from mcr_core.stacking.far_tests import FarTests
from mcr_core.stacking.held_out import HeldOut
from mcr_core.storage.state import stored

#: This many cells fix a quantile well, and keep a model's file small.
MAX_KEPT_CELLS = 40_000
#: With fewer held-out cells, nothing is learned of how the size of an error varies.
MIN_CELLS = 60


class _Forests(NamedTuple):
    """They predict the root of a residual's size, whose tail is lighter than the size's own."""

    forests: list[ExtraTreesRegressor]
    roots: np.ndarray  #: of the held-out cells, each from trees that never saw its unit
    trust: float  #: the slope of the true roots on those


@stored("core-intervals")
@dataclass(frozen=True)
class Intervals:
    """Locally weighted conformal intervals (Lei et al., 2018), with a quantile for each stratum.

    Build it with `fit`. Only the residuals and their features are saved: the trees are grown on
    first use.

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
    far_tests: FarTests = field(default_factory=FarTests)

    @classmethod
    def fit(
        cls,
        cells: HeldOut,
        residuals: np.ndarray,
        features: np.ndarray,
        stratum: np.ndarray | int = 0,
        *,
        max_cells: int = MAX_KEPT_CELLS,
    ) -> "Intervals":
        """From each held-out cell's residual and features. Coverage holds in each `stratum`."""
        kept = sample_cells(len(residuals), max_cells)
        labels = cells.unit, cells.row, cells.column, np.broadcast_to(stratum, len(residuals))
        return cls(
            features[kept].astype(np.float32),
            residuals[kept].astype(np.float32),
            *(label[kept].astype(np.int32) for label in labels),
        )

    @cached_property
    def scores(self) -> np.ndarray:
        """Each held-out residual, in units of the spread expected for it."""
        return self.residuals / self.held_out_spreads

    @cached_property
    def held_out_spreads(self) -> np.ndarray:
        return self._spreads_from(self._forests.roots, self.stratum)

    def spreads(self, features: np.ndarray, stratum: np.ndarray | int = 0) -> np.ndarray:
        """The size of the residual to expect in each gap, where a typical one has 1."""
        roots = self._memo(self._roots, features) if self._forests.forests else 1.0
        return self._spreads_from(np.broadcast_to(roots, len(features)), stratum)

    def quantiles(self, coverage: float, stratum: np.ndarray | int = 0) -> np.ndarray:
        """Each stratum's conformal quantile of the scores. One with too few rows takes that of all
        strata, which is infinite if those are too few as well.
        """
        labels, position = np.unique(stratum, return_inverse=True)
        overall = self._quantile(np.ones(len(self.row), bool), coverage)
        by_stratum = np.array([self._quantile(self.stratum == label, coverage) for label in labels])
        return np.where(np.isfinite(by_stratum), by_stratum, overall)[position]

    def half_widths(
        self, features: np.ndarray, coverage: float, stratum: np.ndarray | int = 0
    ) -> np.ndarray:
        """How far each gap's limits lie from its fill, in the units of the residuals."""
        return self.quantiles(coverage, stratum) * self.spreads(features, stratum)

    def _roots(self, features: np.ndarray) -> np.ndarray:
        chunk_size = 10_000  # few enough to stay in the cache from tree to tree
        roots = np.zeros(len(features))
        trees = [tree.tree_ for forest in self._forests.forests for tree in forest]
        for start in range(0, len(features), chunk_size):
            chunk = features[start : start + chunk_size].astype(np.float32)
            for tree in trees:
                roots[start : start + chunk_size] += tree.predict(chunk)[:, 0]
        return roots / len(trees)

    @cached_property
    def _memo(self) -> Memo:
        """Intervals, errors and draws of the same gaps share one run of the trees."""
        return Memo()

    def _quantile(self, cells: np.ndarray, coverage: float) -> float:
        sizes = np.abs(self.scores[cells])
        return float(conformal_quantiles(sizes, self.column[cells], self.row[cells], coverage))

    def _spreads_from(
        self, roots: np.ndarray, stratum: np.ndarray | int, *, min_root: float = 0.15
    ) -> np.ndarray:
        """Shrink the trees' guesses towards their mean, as far as they proved wrong."""
        mean_root = self._forests.roots.mean() if self._forests.forests else 1.0
        # The last entry is for a stratum that was never held out.
        centres, slopes = self._slopes[:, np.minimum(stratum, self._slopes.shape[1] - 1)]
        departure = self._forests.trust * (roots - mean_root) + slopes * (roots - centres)
        spreads = (1 + departure / max(mean_root, 1e-9)).clip(min_root) ** 2
        return self.far_tests.flattened(spreads, stratum)

    @cached_property
    def _slopes(self) -> np.ndarray:
        """Each stratum's mean root, and how much more than usual the trees proved right there.

        Where noise differs for real they smooth it too much, and elsewhere they follow chance.
        """
        prior_variance = 0.25  # of a stratum's slope about the common one
        table = np.zeros((2, self.stratum.max(initial=0) + 2))
        for label in np.unique(self.stratum):
            cells = self.stratum == label
            roots = self._forests.roots[cells]
            x = roots - roots.mean()
            y = np.sqrt(np.abs(self.residuals[cells])) - self._forests.trust * roots
            precision = len(np.unique(self.row[cells])) * prior_variance / (y.var() + 1e-12)
            table[0, label] = roots.mean()
            table[1, label] = precision * np.mean(x * y) / (precision * x.var() + 1)
        return table

    @cached_property
    def _forests(self) -> _Forests:
        targets = _coarsely_rounded(np.sqrt(np.abs(self.residuals)))
        return _cross_fit_forests(self.features, targets, self.unit)


def sample_cells(count: int, limit: int) -> np.ndarray:
    """The sorted positions of at most `limit` random cells; the same in every call."""
    return np.sort(np.random.default_rng(0).permutation(count)[:limit])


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


def _coarsely_rounded(targets: np.ndarray, *, bits: int = 16) -> np.ndarray:
    """Otherwise rounding error, which differs between machines, would decide tied splits."""
    if not targets.any():
        return targets
    step = 2.0 ** (np.round(np.log2(targets.mean())) - bits)
    return np.round(targets / step) * step


def _cross_fit_forests(
    features: np.ndarray,
    targets: np.ndarray,
    unit: np.ndarray,
    *,
    n_folds: int = 3,
    n_trees: int = 10,
    max_cells: int = 4000,
    max_trust: float = 1.2,
) -> _Forests:
    """Extra trees (Geurts et al., 2006) for each fold of the units, grown on the other folds."""
    rng = np.random.default_rng(0)
    folds = np.unique(unit, return_inverse=True)[1] % n_folds
    roots = np.ones(len(targets))
    if len(targets) < MIN_CELLS or folds.max() < n_folds - 1:
        return _Forests([], roots, 0.0)
    forests = []
    for fold in range(n_folds):
        training = rng.permutation(np.flatnonzero(folds != fold))[:max_cells]
        # Under a caller's joblib backend, None means threads, which add the trees up in any order.
        forest = ExtraTreesRegressor(
            n_trees, min_samples_leaf=12, max_features=0.5, n_jobs=1, random_state=fold
        )
        forests.append(forest.fit(features[training], targets[training]))
        roots[folds == fold] = forest.predict(features[folds == fold])
    # Trust the trees as far as they proved right: noisy spreads would inflate every draw.
    slope = np.cov(roots, targets)[0, 1] / roots.var() if roots.std() > 1e-9 else 0
    return _Forests(forests, roots, float(np.clip(slope, 0, max_trust)))
