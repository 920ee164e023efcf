"""One way to call any imputer, ours or scikit-learn's."""

import warnings
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from mcr_certify.data.space import FeatureSpace, encode
from mcr_core import ArrayImputer, MCRError, MCRWarning, create
from mcr_tabular import TableImputer
from mcr_tabular.schema import CategoryColumn

#: A registered name, an unfitted imputer, or None for the default.
ImputerChoice: TypeAlias = str | BaseEstimator | None


@dataclass(frozen=True)
class FittedImputer:
    """A fitted imputer, whose fills become points of a space."""

    estimator: BaseEstimator
    space: FeatureSpace

    @classmethod
    def fit(
        cls, imputer: ImputerChoice, frame: pd.DataFrame, space: FeatureSpace, seed: int
    ) -> "FittedImputer":
        estimator = seeded(create("imputer", "tabular:table" if imputer is None else imputer), seed)
        if isinstance(estimator, TableImputer):
            estimator.set_params(**space.schema.as_settings())
        fitted = cls(estimator, space)
        levels = {"one_hot": space.schema.one_hot} if isinstance(estimator, ArrayImputer) else {}
        # The certificate tests for a shift itself, on all the rows.
        with warnings.catch_warnings(action="ignore", category=MCRWarning):
            estimator.fit(fitted._input(frame, encode(space.schema, frame)), **levels)
        return fitted

    def fill(self, frame: pd.DataFrame, hidden: np.ndarray | None = None) -> np.ndarray:
        """The rows as points, with fills in their gaps and where `hidden` (rows, variables) is."""
        takes_frames = isinstance(self.estimator, TableImputer)
        values = encode(self.space.schema, frame)
        if hidden is not None:
            values[self.space.by_cell(hidden)] = np.nan
            if takes_frames:
                frame = frame.mask(hidden)
        gaps = np.isnan(values)
        if not gaps.any():
            return self.space.transform(values)

        with warnings.catch_warnings(action="ignore", category=MCRWarning):
            output = self.estimator.transform(self._input(frame, values))
        filled = encode(self.space.schema, output) if takes_frames else np.asarray(output, float)
        self._check_fills(filled, values)
        return self.space.transform(np.where(gaps, filled, values))

    def _check_fills(self, filled: np.ndarray, values: np.ndarray) -> None:
        name = type(self.estimator).__name__
        observed = ~np.isnan(values)
        if filled.shape != values.shape or not np.allclose(filled[observed], values[observed]):
            raise MCRError(
                f"{name} changes the columns or their known values. Give an imputer that only "
                "fills gaps, with no scaling and no indicator columns."
            )
        unfilled = np.flatnonzero(np.isnan(filled).any(axis=0))
        if len(unfilled):
            raise MCRError(
                f"{name} left gaps in {self.space.schema.labels[unfilled[0]]!r}. Leave that column "
                "out, or choose another imputer."
            )

    def _input(self, frame: pd.DataFrame, values: np.ndarray) -> pd.DataFrame | np.ndarray:
        """The rows as the estimator takes them. scikit-learn's get the encoded ones, with names."""
        if isinstance(self.estimator, TableImputer):
            return frame
        if isinstance(self.estimator, ArrayImputer):
            return values
        names = [
            f"{column.name}={level}" if isinstance(column, CategoryColumn) else str(column.name)
            for column in self.space.schema.columns
            for level in range(column.width)
        ]
        return pd.DataFrame(values, columns=names)


def seeded(estimator: BaseEstimator, seed: int) -> BaseEstimator:
    """Set every `random_state` of the estimator, and of its parts, that the user left as None."""
    unset = [
        name
        for name, value in estimator.get_params().items()
        if name.endswith("random_state") and value is None
    ]
    return estimator.set_params(**dict.fromkeys(unset, seed))
