"""One way to call any imputer, ours or scikit-learn's."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mcr_certify.data.space import FeatureSpace, encode
from mcr_core import ArrayImputer, MCRError, MCRWarning, create
from mcr_tabular import TableImputer
from mcr_tabular.schema import CategoryColumn


@dataclass(frozen=True)
class FittedImputer:
    """A fitted imputer, whose fills become points of a space."""

    estimator: Any
    space: FeatureSpace

    @classmethod
    def fit(
        cls, imputer: Any, frame: pd.DataFrame, space: FeatureSpace, seed: int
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
        """The rows as points, with fills in their gaps and in the `hidden` variables."""
        schema = self.space.schema
        values = encode(schema, frame)
        if hidden is not None:
            values[self.space.by_cell(hidden)] = np.nan
            frame = frame.mask(hidden) if isinstance(self.estimator, TableImputer) else frame
        gaps = np.isnan(values)
        if not gaps.any():
            return self.space.transform(values)
        with warnings.catch_warnings(action="ignore", category=MCRWarning):
            filled = self.estimator.transform(self._input(frame, values))
        filled = encode(schema, filled) if isinstance(self.estimator, TableImputer) else filled
        filled, name = np.asarray(filled, float), type(self.estimator).__name__
        if filled.shape != values.shape or not np.allclose(filled[~gaps], values[~gaps]):
            raise MCRError(
                f"{name} changes the columns or their known values. Give an imputer that only "
                "fills gaps, with no scaling and no indicator columns."
            )
        for column in np.flatnonzero(np.isnan(filled).any(axis=0))[:1]:
            raise MCRError(
                f"{name} left gaps in {schema.labels[column]!r}. Leave that column out, or choose "
                "another imputer."
            )
        return self.space.transform(np.where(gaps, filled, values))

    def _input(self, frame: pd.DataFrame, values: np.ndarray) -> Any:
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


def seeded(estimator: Any, seed: int) -> Any:
    unset = [
        name
        for name, value in estimator.get_params().items()
        if name.endswith("random_state") and value is None
    ]
    return estimator.set_params(**dict.fromkeys(unset, seed))
