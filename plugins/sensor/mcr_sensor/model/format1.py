"""The intervals of models that were saved in format 1."""

from dataclasses import dataclass

import numpy as np

from mcr_core import stored
from mcr_sensor.model.blend import Fills
from mcr_sensor.model.uncertainty import BorrowedErrors, Pool, base_spreads


@stored("sensor-uncertainty")
@dataclass(frozen=True)
class LinearUncertainty(BorrowedErrors):
    """As `Uncertainty`, but the root of the last factor is linear, and quantiles are by case."""

    ratios: np.ndarray
    slopes: np.ndarray  #: (channels, features)
    pools: dict[int, Pool]

    def spreads(self, fills: Fills) -> np.ndarray:
        base, level = base_spreads(self.ratios, fills), np.arcsinh(fills.values)
        features = np.ones(len(level)), level, np.abs(level), np.log1p(fills.disagreement / base)
        return base * (features * self.slopes[fills.channels].T).sum(axis=0).clip(0.4, 3) ** 2

    def half_widths(self, fills: Fills, coverage: float) -> np.ndarray:
        quantiles = np.full(len(self.ratios), np.inf)
        for case, pool in self.pools.items():
            sizes = np.abs(pool.scores)
            sizes = sizes[:, np.nansum(sizes, axis=0) > 0] if np.nansum(sizes) else sizes
            if (level := np.ceil((len(sizes) + 1) * coverage - 1e-9) / len(sizes)) <= 1:
                quantiles[case] = np.nanquantile(sizes, level, method="inverted_cdf")
        if (finite := np.isfinite(quantiles)).any():
            quantiles[~finite] = quantiles[finite].max()
        return quantiles[fills.cases] * self.spreads(fills)
