"""The known values that a task has hidden from the candidates."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np


@dataclass(frozen=True)
class HeldOut:
    """Known values that were hidden as the real gaps fall.

    Each argument has one entry for each cell, or is one value for all.

    Parameters
    ----------
    truth, baseline : array
        The value, and the fill that a user would have tried first. Columns should be on one scale.
    unit : array of int
        Units, such as subjects or images, err independently. Standard errors count these.
    row : array of int, optional
        The observation that the cell is in; by default its unit. Sample sizes count these.
    fold : array of int
        The fold whose training data lack the cell.
    column : array of int
        An error is stated for each column.
    group : array of int
        The cell's row of `Task.groups`. A group shares its stacking weights.
    importance : array
        How many real gaps the cell stands for, up to a common factor.
    outlier : array of bool
        Cells that count in the stated errors, but have no say in the weights.
    far : array of bool
        Cells of a far fold, which makes the candidates extrapolate: see `Design`.
    distance : array
        From the fold's training data, where 1 is usual. A report of a shift draws the error
        against it.
    """

    truth: np.ndarray
    baseline: np.ndarray
    unit: np.ndarray
    # These are given as arrays or as single values, and are arrays once the object is made.
    row: Any = None
    fold: Any = 0
    column: Any = 0
    group: Any = 0
    importance: Any = 1.0
    outlier: Any = False
    far: Any = False
    distance: Any = 1.0

    def __post_init__(self) -> None:
        for field in fields(self):
            given = getattr(self, field.name)
            given = self.unit if given is None else given
            object.__setattr__(self, field.name, np.broadcast_to(given, self.truth.shape))

    def take(self, cells: np.ndarray) -> "HeldOut":
        """Some of the cells, by a mask or by their positions."""
        return HeldOut(*(getattr(self, field.name)[cells] for field in fields(self)))
