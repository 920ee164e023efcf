"""Channels that often rest at their lowest value, as rain does, or that have only two values."""

from dataclasses import dataclass

import numpy as np
from sklearn.isotonic import IsotonicRegression

from mcr_core import stored


@stored("sensor-floor")
@dataclass(frozen=True)
class Floor:
    """The chance that such a channel is at its lowest value, given the blend's guess.

    Parameters
    ----------
    low : float
        The lowest value.
    high : float or None
        The other value of a switch.
    least : float
        The smallest value above the lowest.
    fills, chances : array
        Some guesses in ascending order, and the chance at each.
    """

    low: float
    high: float | None
    least: float
    fills: np.ndarray
    chances: np.ndarray

    @classmethod
    def fit(
        cls,
        readings: np.ndarray,
        rows: np.ndarray,
        fills: np.ndarray,
        *,
        min_share: float = 0.25,
        prior_rows: float = 4,
    ) -> "Floor | None":
        """From a channel's readings, and the blend's `fills` of them in some held-out `rows`.

        None if it has over two values, and under `min_share` of its readings at the lowest.
        """
        levels, counts = np.unique(readings[~np.isnan(readings)], return_counts=True)
        if len(levels) == 1:
            return cls(levels[0], levels[0], levels[0], levels, np.ones(1))
        if not len(fills) or not len(levels):
            return None
        if len(levels) > 2 and counts[0] < min_share * counts.sum():
            return None
        at_rest = readings[rows] == levels[0]
        curve = IsotonicRegression(increasing=False).fit(fills, at_rest)
        # The held-out rows may have seen hardly any rain, so the curve is shrunk to the mean.
        shrinkage = prior_rows / (prior_rows + len(np.unique(rows[~at_rest])))
        chances = shrinkage * counts[0] / counts.sum() + (1 - shrinkage) * curve.y_thresholds_
        high = levels[1] if len(levels) == 2 else None
        return cls(levels[0], high, levels[1], curve.X_thresholds_, chances)

    def quantiles(
        self, fills: np.ndarray, levels: np.ndarray | float, continuous: np.ndarray
    ) -> np.ndarray:
        """The gaps' quantiles at these levels, from those that a `continuous` model gives."""
        at_rest = levels < np.interp(fills, self.fills, self.chances)
        otherwise = continuous.clip(self.least) if self.high is None else self.high
        return np.where(at_rest, self.low, otherwise)

    def best(self, fills: np.ndarray, *, min_chance: float = 0.8) -> np.ndarray:
        """The nearer value of a switch. Otherwise the lowest value, where it has `min_chance`."""
        if self.high is not None:
            return np.where(fills < (self.low + self.high) / 2, self.low, self.high)
        return self.quantiles(fills, min_chance, fills)
