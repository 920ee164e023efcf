"""Put columns on one scale, and find the outliers, which no model should learn from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mcr_core.storage.state import stored

# An outlier lies this many widths of its column's central 98% beyond those: for normal data, about
# 12 standard deviations from the mean.
FENCE = 2.0


@stored("scaler")
@dataclass(frozen=True)
class Scaler:
    """Numbers get mean 0 and variance 1. Categories stay one-hot. An empty column stays NaN."""

    centre: np.ndarray
    scale: np.ndarray
    low: np.ndarray  #: the ends of the central 98%; infinite where there are too few values
    high: np.ndarray
    is_level: np.ndarray  #: whether a column is one level of a category

    @classmethod
    def fit(cls, values: np.ndarray, one_hot: Sequence[Sequence[int]]) -> "Scaler":
        """Take each column's mean and standard deviation without its outliers."""
        width = values.shape[1]
        centre = np.full(width, np.nan)
        scale = np.ones(width)
        low = np.full(width, -np.inf)
        high = np.full(width, np.inf)
        is_level = np.isin(np.arange(width), [column for group in one_hot for column in group])
        counts = len(values) - np.isnan(values).sum(axis=0)
        for index, column in enumerate(np.sort(np.ascontiguousarray(values.T))):
            known = column[: counts[index]]  # Gaps are sorted last.
            if len(known) == 0:
                continue
            if is_level[index] or known[0] == known[-1]:
                centre[index] = 0 if is_level[index] else known[0]
                continue
            low[index], high[index] = _central_range(known)
            margin = FENCE * (high[index] - low[index])
            inliers = known[(low[index] - margin <= known) & (known <= high[index] + margin)]
            size = np.abs(inliers).max()  # so that squares neither overflow nor vanish
            shrunk = inliers / size
            centre[index] = shrunk.mean() * size
            scale[index] = shrunk.std() * size
        return cls(centre, scale, low, high, is_level)

    def fences(self, widths: float = FENCE) -> tuple[np.ndarray, np.ndarray]:
        """Each column's limits, so many widths of its central range beyond that range."""
        margin = widths * (self.high - self.low)
        return self.low - margin, self.high + margin

    def beyond(self, values: np.ndarray, widths: float = FENCE) -> np.ndarray:
        """A mask of the cells outside their `fences`."""
        low, high = self.fences(widths)
        return (values < low) | (values > high)

    def standardise(self, values: np.ndarray) -> np.ndarray:
        """Scale the values. An empty column becomes a known 0, which troubles no learner."""
        scaled = values - self.centre
        scaled /= self.scale
        scaled[..., np.isnan(self.centre)] = 0
        return scaled

    def restore(self, scaled: np.ndarray) -> np.ndarray:
        return scaled * self.scale + self.centre


def _central_range(
    ordered: np.ndarray, *, min_values: int = 20, few_values: int = 150
) -> tuple[float, float]:
    """The ends of the central 98% of sorted values, or infinite ones if they cannot be told.

    Under `few_values` show little of their tails, so their fences move out in proportion.
    """
    trimmed = max(len(ordered) // 100, 2)
    if len(ordered) < min_values or ordered[trimmed] == ordered[-1 - trimmed]:
        return -np.inf, np.inf
    low = ordered[trimmed]
    high = ordered[-1 - trimmed]
    widening = (high - low) * max(few_values / len(ordered) - 1, 0) * FENCE / (1 + 2 * FENCE)
    return low - widening, high + widening
