"""The base classes of this domain's candidates, and what they learn from."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from sklearn.base import clone

from mcr_core import Dataset, Imputer
from mcr_sensor.candidates.gaps import SeriesGaps
from mcr_sensor.data.cases import GapCases
from mcr_sensor.data.recording import Recording
from mcr_sensor.data.regression import RowRegression

#: Under a shift, a block that more than a tenth of the rows lack gets a regression of its own.
SHIFTED_SCARCE_SHARE = 0.9


@dataclass(frozen=True)
class SeriesTrainingSet:
    """What a candidate's `fit` is given.

    Attributes
    ----------
    recording : Recording
    data : Dataset
        The features of its rows that have any reading.
    regression : RowRegression
        The linear model of those.
    seed : int
    wanted_sets : array of bool
        Marks the sets of channels that are worth a model of their own.
    error_examples : callable, optional
        If there are times, it gives the autoregression's errors on readings that were hidden from
        it: see `boosting.error_examples`. They take long to make, so that waits until it is called.
    periods : sequence of float
        The cycles that the recording has, in steps.
    """

    recording: Recording
    data: Dataset
    regression: RowRegression
    seed: int
    wanted_sets: np.ndarray
    error_examples: Callable[[], np.ndarray] | None = None
    periods: Sequence[float] = ()

    @classmethod
    def of(
        cls, recording: Recording, cases: GapCases, seconds: float, seed: int, shifted: bool = False
    ) -> "SeriesTrainingSet":
        """For fits that should each take at most about so many `seconds`.

        The gaps are `shifted` if they lie far from the known rows.
        """
        rows = np.flatnonzero(~recording.missing.all(axis=1))
        rng = np.random.default_rng(seed)
        data = Dataset.prepare(recording.features(rows), (), recording.units[rows], rng)
        data = replace(data, effort=min(data.effort, seconds))
        if shifted:
            data = replace(data, shifted=True, scarce_share=SHIFTED_SCARCE_SHARE)
        return cls(recording, data, RowRegression(data.linear, cases), seed, cases.learnable_sets)


class SeriesImputer(Imputer):
    """A candidate for recordings only. Write `transform`, and `fit` if it learns anything.

    Attributes
    ----------
    needs_times : bool
    """

    domains = ("series",)
    example_shape = None
    needs_times: ClassVar[bool] = False

    def suits(self, training: SeriesTrainingSet) -> bool:
        return training.recording.has_times or not self.needs_times

    def fit(self, X: SeriesTrainingSet, y: object = None) -> Self:
        return self

    def refitted(self, training: SeriesTrainingSet) -> Self:
        """A copy that is fitted to all the rows, now that this one has been validated."""
        return clone(self).fit(training)

    @abstractmethod
    def transform(self, X: SeriesGaps) -> np.ndarray:
        """A guess at each gap."""


class RowImputer(SeriesImputer):
    """A candidate that guesses a gap from the rest of its row. Write `predict`, and `fit`."""

    @abstractmethod
    def predict(self, features: np.ndarray, linear: np.ndarray, sets: np.ndarray) -> np.ndarray:
        """See `RowModel.predict`."""

    def transform(self, X: SeriesGaps) -> np.ndarray:
        return X.row_guesses([self])[:, 0]
