"""The parts of a blend that take the place of those which hold rows of the data."""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from mcr_core.data.dataset import Dataset
from mcr_core.data.scaling import Scaler
from mcr_core.matrix.residuals import FilledRows, Residuals
from mcr_core.matrix.spread import ErrorScale, SpreadModel
from mcr_core.stacking.disclosure import rounded_outwards
from mcr_core.stacking.tabulated import TabulatedIntervals
from mcr_core.storage.state import stored


class RowFreeDataset(Dataset):
    """What it works out for the candidates, and they then keep, has no value of a single row."""

    @classmethod
    def of(cls, data: Dataset) -> "RowFreeDataset":
        return cls(**{field.name: getattr(data, field.name) for field in fields(data)})

    @cached_property
    def scaler(self) -> Scaler:
        scaler = Scaler.fit(self.values, self.one_hot)
        low, high = rounded_outwards(scaler.low, scaler.high)
        return replace(scaler, low=low, high=high)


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
