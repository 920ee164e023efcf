"""The linear model as a candidate, and adapters that make candidates of any matrix's imputers."""

from dataclasses import replace
from typing import Self

import numpy as np

from mcr_core import ArrayImputer, BlockImputer, Dataset, Imputer, create, fill_matrix, fit_matrix
from mcr_sensor.candidates.base import RowImputer, SeriesImputer, SeriesTrainingSet

#: For one set of channels: the features that it is predicted from, its channels, and the imputer.
SetModel = tuple[np.ndarray, np.ndarray, Imputer]


def as_series_imputer(imputer: Imputer) -> SeriesImputer:
    """The imputer itself if it takes recordings, or else its adapter."""
    if isinstance(imputer, SeriesImputer):
        return imputer
    if isinstance(imputer, BlockImputer):
        return EachSetImputer(imputer)
    return AnyPatternImputer(imputer)


class RowLinearImputer(RowImputer):
    """The conditional mean under a multivariate normal model of a row's features."""

    def predict(self, features: np.ndarray, linear: np.ndarray, sets: np.ndarray) -> np.ndarray:
        return linear


class AnyPatternImputer(RowImputer):
    """One model of a row's features, which takes whatever gaps a row has.

    Parameters
    ----------
    imputer : str or Imputer
        For a matrix. One of scikit-learn's will do.
    """

    def __init__(self, imputer: str | Imputer = "core:mixture") -> None:
        self.imputer = imputer

    def suits(self, training: SeriesTrainingSet) -> bool:
        imputer = create("imputer", self.imputer)
        return not isinstance(imputer, ArrayImputer) or imputer.suits(training.data)

    def fit(self, X: SeriesTrainingSet, y: object = None) -> Self:
        self.model_ = fit_matrix(create("imputer", self.imputer), X.data, X.seed)
        return self

    def predict(self, features: np.ndarray, linear: np.ndarray, sets: np.ndarray) -> np.ndarray:
        return fill_matrix(self.model_, features)


class EachSetImputer(RowImputer):
    """A regression for each set of channels that are lost together. Other gaps get the linear fill.

    Parameters
    ----------
    imputer : str or BlockImputer
    """

    def __init__(self, imputer: str | Imputer = "core:kernel-ridge") -> None:
        self.imputer = imputer

    def fit(self, X: SeriesTrainingSet, y: object = None) -> Self:
        cases = X.regression.cases
        lacking, _ = cases.classify(X.recording.missing)
        n_rows = np.bincount(lacking[lacking > 0], minlength=len(cases.sets))
        n_gaps = n_rows * cases.sets.sum(axis=1) + 1e-9
        # Half of the time follows the gaps, and half is spread evenly.
        seconds = X.data.effort * (n_gaps / n_gaps.sum() + 1 / len(cases.sets)) / 2
        self.models_: dict[int, SetModel] = {}
        for index in np.flatnonzero(X.wanted_sets).tolist():
            model = self._fit_set(X, cases.sets[index], seconds[index])
            if model:
                self.models_[index] = model
        return self

    def predict(self, features: np.ndarray, linear: np.ndarray, sets: np.ndarray) -> np.ndarray:
        filled = linear.copy()
        for index, (inputs, outputs, imputer) in self.models_.items():
            rows = np.flatnonzero(sets == index)
            if len(rows):
                blank = np.full((len(rows), len(outputs)), np.nan)
                table = np.hstack([linear[np.ix_(rows, inputs)], blank])
                filled[np.ix_(rows, outputs)] = fill_matrix(imputer, table)[:, len(inputs) :]
        return filled

    def _fit_set(
        self, training: SeriesTrainingSet, lost: np.ndarray, seconds: float, *, min_rows: int = 10
    ) -> SetModel | None:
        """From the rows that have half of its inputs and of its outputs; None if they are few."""
        values = training.data.values
        outputs = np.flatnonzero(lost)
        at_any_lag = np.flatnonzero(np.tile(lost, 1 + len(training.recording.lags)))
        inputs = np.delete(np.arange(values.shape[1]), at_any_lag)
        has_inputs = np.isnan(values[:, inputs]).mean(axis=1) <= 0.5
        has_outputs = np.isnan(values[:, outputs]).mean(axis=1) <= 0.5
        rows = values[has_inputs & has_outputs]
        if len(rows) < min_rows:
            return None

        # The inputs' gaps are filled without the outputs, which would leak into them.
        shown = rows.copy()
        shown[:, at_any_lag] = np.nan
        x = training.regression.fill(shown)[:, inputs]
        y = training.regression.fill(rows)[:, outputs]
        # One row without the outputs tells the imputer which block to learn.
        query = np.r_[x[0], np.full(len(outputs), np.nan)]
        table = np.vstack([np.hstack([x, y]), query])

        data = Dataset.prepare(table, (), None, np.random.default_rng(training.seed))
        imputer = create("imputer", self.imputer)
        return inputs, outputs, fit_matrix(imputer, replace(data, effort=seconds), training.seed)
