"""The simple methods that a user would try first. Where one has no answer it gives the mean."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from mcr_core import stored
from mcr_sensor.temporal.gaps import Gaps

CYCLES_BACK, LONG_CYCLES_BACK = 7, 2


def cycles_back(periods: list[float], period: float) -> int:
    """How many cycles are looked at: seven days, but two weeks."""
    return CYCLES_BACK if period == min(periods) else LONG_CYCLES_BACK


@stored("sensor-baseline")
@dataclass(frozen=True)
class Baseline:
    method: str
    period: float = 0.0

    def guess(self, gaps: Gaps) -> np.ndarray:
        recording, seasonality = gaps.recording, gaps.model.seasonality
        if self.method == "mean":
            return seasonality.at(recording)[gaps.rows, gaps.channels]
        if self.method == "line":
            return np.nan_to_num(gaps.interpolated(recording.values))
        guesses = gaps.at(recording.values, gaps.edges[:, 0])
        for cycles in range(
            cycles_back(seasonality.periods, self.period) if self.period else 0, 0, -1
        ):
            earlier = gaps.at(recording.values, recording.shifted(-cycles * self.period)[gaps.rows])
            guesses = np.where(np.isnan(earlier), guesses, earlier)
        return np.nan_to_num(guesses)


def baselines(periods: Mapping[str, float], past_only: bool) -> dict[str, Baseline]:
    """By name. `periods` are named by how long ago one cycle is, such as "yesterday"."""
    line = {} if past_only else {"linear interpolation": Baseline("line")}
    cycles = {f"same time {name}": Baseline("last", period) for name, period in periods.items()}
    mean = "seasonal mean" if periods else "mean"
    return line | {"last value": Baseline("last")} | cycles | {mean: Baseline("mean")}
