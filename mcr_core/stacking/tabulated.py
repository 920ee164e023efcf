"""Conformal intervals from a few coefficients and a table of quantiles, with no residual kept."""

from dataclasses import dataclass

import numpy as np

from mcr_core.data.linear import ridge
from mcr_core.stacking.intervals import MIN_CELLS, Intervals, conformal_quantiles
from mcr_core.storage.state import stored

#: A coverage between two of these gets the quantile of the higher one.
COVERAGES = np.union1d(np.arange(1, 100) / 100, [0.975, 0.995, 0.999])
#: In standard deviations. A straight line is not trusted beyond the features that it was fitted on.
REACH = 3
#: Of the usual root, so that no interval has less than a ninth of the usual width.
MIN_ROOT = 1 / 3
#: Quantiles are rounded up to a power of this, as each would otherwise be one cell's own error.
QUANTILE_RATIO = 1.02


@stored("linear-spread")
@dataclass(frozen=True)
class LinearSpread:
    """Ridge regression of the root of a residual's size, as a multiple of its mean."""

    centre: np.ndarray
    scale: np.ndarray
    slopes: np.ndarray

    @classmethod
    def fit(cls, features: np.ndarray, sizes: np.ndarray) -> tuple["LinearSpread", np.ndarray]:
        """Also returns each cell's spread by leave-one-out, which has not seen its residual."""
        roots = np.sqrt(sizes) / np.sqrt(sizes).mean()
        centre = features.mean(axis=0)
        scale = features.std(axis=0) + 1e-6
        inputs = ((features - centre) / scale).clip(-REACH, REACH)
        slopes, _, misses = ridge(inputs, roots[:, None])
        return cls(centre, scale, slopes[:, 0]), (roots - misses[:, 0]).clip(MIN_ROOT) ** 2

    def __call__(self, features: np.ndarray) -> np.ndarray:
        inputs = ((features - self.centre) / self.scale).clip(-REACH, REACH)
        return (1 + inputs @ self.slopes).clip(MIN_ROOT) ** 2


@stored("tabulated-intervals")
@dataclass(frozen=True)
class TabulatedIntervals:
    """It answers as `Intervals` does, and its size does not depend on the number of rows."""

    spread_models: dict[int, LinearSpread]  #: of the strata with enough held-out cells
    #: (strata + 1, coverages). The last row is for a stratum that was never held out.
    table: np.ndarray
    coverages: np.ndarray

    @classmethod
    def of(cls, intervals: Intervals) -> "TabulatedIntervals":
        sizes = np.abs(intervals.residuals).astype(float)
        strata = {
            stratum: np.flatnonzero(intervals.stratum == stratum)
            for stratum in np.unique(intervals.stratum).tolist()
        }
        models = {}
        for stratum, cells in strata.items():
            if len(np.unique(intervals.unit[cells])) >= MIN_CELLS and sizes[cells].any():
                features = intervals.features[cells].astype(float)
                models[stratum], spreads = LinearSpread.fit(features, sizes[cells])
                sizes[cells] /= spreads
        overall = conformal_quantiles(sizes, intervals.column, intervals.row, COVERAGES)
        table = np.tile(overall, (max(strata, default=-1) + 2, 1))
        for stratum, cells in strata.items():
            quantiles = conformal_quantiles(
                sizes[cells], intervals.column[cells], intervals.row[cells], COVERAGES
            )
            table[stratum] = np.where(np.isfinite(quantiles), quantiles, overall)
        return cls(models, _rounded_up(table), COVERAGES)

    def spreads(self, features: np.ndarray, stratum: np.ndarray | int = 0) -> np.ndarray:
        """As `Intervals.spreads`."""
        spreads = np.ones(len(features))
        strata = np.broadcast_to(stratum, len(features))
        for label in self.spread_models.keys() & set(np.unique(strata).tolist()):
            cells = strata == label
            spreads[cells] = self.spread_models[label](features[cells])
        return spreads

    def quantiles(self, coverage: float, stratum: np.ndarray | int = 0) -> np.ndarray:
        """As `Intervals.quantiles`. They are infinite above the highest of `coverages`."""
        place = np.searchsorted(self.coverages, coverage - 1e-9)
        if place == len(self.coverages):
            return np.full(np.shape(stratum), np.inf)
        return self.table[np.minimum(stratum, len(self.table) - 1), place]


def _rounded_up(quantiles: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):  # an exact fill has a quantile of 0, which stays 0
        powers = np.ceil(np.log(quantiles) / np.log(QUANTILE_RATIO))
    return QUANTILE_RATIO**powers
