"""Put columns on one scale, and find the outliers, which no model should learn from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mcr_core.storage.state import stored

# In widths of a column's central 98%: about 12 standard deviations, for normal data.
FENCE = 2.0
FEW_VALUES = 150  # fewer show little of their tails, so their fences lie further out in proportion


@stored("scaler")
@dataclass(frozen=True)
class Scaler:
    """Numbers get mean 0 and variance 1. Categories stay one-hot. An empty column stays NaN."""

    centre: np.ndarray
    scale: np.ndarray
    low: np.ndarray  #: the ends of the central 98%; infinite where there are too few values
    high: np.ndarray
    is_level: np.ndarray

    @classmethod
    def fit(cls, values: np.ndarray, one_hot: Sequence[Sequence[int]]) -> "Scaler":
        width = values.shape[1]
        centre, scale = np.full(width, np.nan), np.ones(width)
        low, high = np.full(width, -np.inf), np.full(width, np.inf)
        is_level = np.isin(np.arange(width), [column for group in one_hot for column in group])
        for index, column in enumerate(values.T):
            known = np.sort(column[~np.isnan(column)])
            if len(known) == 0:
                continue
            if is_level[index] or known[0] == known[-1]:
                centre[index] = 0 if is_level[index] else known[0]
                continue
            trimmed = max(len(known) // 100, 2)
            if len(known) >= 20 and known[trimmed] < known[-1 - trimmed]:
                ends = known[[trimmed, -1 - trimmed]]
                spare = np.ptp(ends) * max(FEW_VALUES / len(known) - 1, 0) * FENCE / (1 + 2 * FENCE)
                low[index], high[index] = ends[0] - spare, ends[1] + spare
            margin = FENCE * (high[index] - low[index])
            inliers = known[(low[index] - margin <= known) & (known <= high[index] + margin)]
            size = np.abs(inliers).max()  # so that squares neither overflow nor vanish
            centre[index], scale[index] = (
                (inliers / size).mean() * size,
                (inliers / size).std() * size,
            )
        return cls(centre, scale, low, high, is_level)

    def fences(self, widths: float = FENCE) -> tuple[np.ndarray, np.ndarray]:
        margin = widths * (self.high - self.low)
        return self.low - margin, self.high + margin

    def beyond(self, values: np.ndarray, widths: float = FENCE) -> np.ndarray:
        low, high = self.fences(widths)
        return (values < low) | (values > high)

    def standardise(self, values: np.ndarray) -> np.ndarray:
        """An empty column becomes a known 0, which no learner is troubled by."""
        return np.where(np.isnan(self.centre), 0, (values - self.centre) / self.scale)

    def restore(self, scaled: np.ndarray) -> np.ndarray:
        return scaled * self.scale + self.centre
