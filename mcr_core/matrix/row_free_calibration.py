"""The intervals of a blend that holds no rows."""

from dataclasses import dataclass, fields, replace

import numpy as np

from mcr_core.matrix.residuals import FilledRows, Residuals
from mcr_core.matrix.spread import ErrorScale, SpreadModel
from mcr_core.matrix.wide.calibration import WideCalibration
from mcr_core.stacking.tabulated import TabulatedIntervals
from mcr_core.storage.state import stored

ABOVE_LOWEST = 1  # among a wide gap's features, its fill's height above the column's lowest value


@stored("row-free-calibration")
@dataclass(frozen=True)
class RowFreeCalibration:
    """It gives limits as `Calibration` does, and no draws."""

    scale: ErrorScale
    intervals: TabulatedIntervals

    @classmethod
    def of(cls, residuals: Residuals) -> "RowFreeCalibration":
        spread = SpreadModel(residuals)
        no_rows = np.zeros(0, int)
        emptied = replace(
            residuals,
            tested=residuals.tested.take(no_rows),
            residuals=residuals.residuals[no_rows],
            origins=no_rows,
        )
        scale = replace(spread.scale, held_out=emptied)
        return cls(scale, TabulatedIntervals.of(spread.intervals))

    @property
    def is_empty(self) -> np.ndarray:
        return np.isnan(self.scale.held_out.linear.scaler.centre)

    def rows(self, values: np.ndarray, filled: np.ndarray, whole: np.ndarray) -> FilledRows:
        return self.scale.held_out.rows(values, filled, whole)

    def limits(self, rows: FilledRows, coverage: float) -> np.ndarray:
        return self.scale.limits(rows, self.intervals, coverage)


@stored("row-free-wide-calibration")
@dataclass(frozen=True)
class RowFreeWideCalibration(WideCalibration):
    """It has no hidden values, and so gives no draws."""

    intervals: TabulatedIntervals  # type: ignore[assignment]

    @classmethod
    def of(cls, calibration: WideCalibration) -> "RowFreeWideCalibration":
        # A column's lowest value is one row's. Its centre takes the place, and gets no slope.
        features = calibration.intervals.features.copy()
        features[:, ABOVE_LOWEST] = 0
        centres = np.where(calibration.is_empty, np.nan, calibration.spread.factors.centre)
        parts = {field.name: getattr(calibration, field.name) for field in fields(calibration)}
        parts.update(
            spread=replace(calibration.spread, lowest=centres),
            intervals=TabulatedIntervals.of(replace(calibration.intervals, features=features)),
            tested=calibration.tested[:, :0].copy(),
            outcomes=calibration.outcomes[:, :0].copy(),
        )
        return cls(**parts)
