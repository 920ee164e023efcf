"""What a domain gives the engine: known values that it has hidden, and a way to fill them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from mcr_core.stacking.candidates import Candidate


@dataclass(frozen=True)
class HeldOut:
    """Known values that were hidden as the real gaps fall: one entry a cell, or one for all.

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
    """

    truth: np.ndarray
    baseline: np.ndarray
    unit: np.ndarray
    row: Any = None
    fold: Any = 0
    column: Any = 0
    group: Any = 0
    importance: Any = 1.0
    outlier: Any = False

    def __post_init__(self) -> None:
        for name in (field.name for field in fields(self)):
            given = self.unit if (value := getattr(self, name)) is None else value
            object.__setattr__(self, name, np.broadcast_to(given, self.truth.shape))


class Task(ABC):
    """A domain's side of stacking. `examples/spectra` has a short one.

    Attributes
    ----------
    held_out : HeldOut
    n_folds : int
    groups : array of int, of shape (groups, levels)
        Each group's labels, from the coarsest level to its own. The weights start equal, and at
        each level move towards those that are best there.
    prior_rows : tuple of float
        For each level, how many held-out rows the weights of the level above are worth.
    starts_equal : bool
        If False, the weights start with the first candidate alone.
    min_rows : tuple of int, optional
        For each level, the held-out rows that a group needs to move its weights at all.
    min_share : float
        A candidate with less of the weight is dropped, unless some group leans on it.
    scale : array of shape (columns,)
        Turns each column's RMSE into the user's units.
    picklable : bool
        Whether a copy of it may fit and predict in another process, as joblib's loky and Dask
        backends need. If not, they run in threads, and set their own limits on BLAS and OpenMP.
    """

    held_out: HeldOut
    n_folds: int = 1
    groups: np.ndarray = np.zeros((1, 1), int)
    prior_rows: tuple[float, ...] = (10,)
    starts_equal: bool = True
    min_rows: tuple[int, ...] = ()
    min_share: float = 0.02
    scale: np.ndarray = np.ones(1)
    picklable: bool = False

    @abstractmethod
    def fit(self, candidate: Candidate, fold: int | None) -> Any:
        """A model of a fold's training data, or with None of all data. None if it does not suit."""

    @abstractmethod
    def predict(self, models: list[Any], fold: int) -> np.ndarray:
        """The fills of a fold's held-out cells, as (cells, models). NaN where a model has none."""

    def refit(self, candidate: Candidate, model: Any, weights: np.ndarray) -> Any:
        """The model to keep, for a candidate that earned these weights with that fold's model."""
        return self.fit(candidate, None)

    def without_rows(self) -> Self:
        """The same held-out cells, filled with nothing but the candidates' models. A task that
        also draws on training rows in `predict` must stop that here.
        """
        return self

    def influence(self, fills: np.ndarray) -> np.ndarray:
        """Each held-out cell's say in the weights, given the candidates' fills (cells, models)."""
        return np.ones(len(fills))

    def loss(self, fills: np.ndarray) -> np.ndarray:
        """Each held-out cell's loss. The root of its mean is the error that the user is told."""
        return (fills - self.held_out.truth) ** 2
