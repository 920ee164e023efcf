"""One way to call any imputer, ours or scikit-learn's."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mcr_certify.space import Space, encode
from mcr_core import ArrayImputer, MCRError, MCRWarning, create
from mcr_tabular import TableImputer
from mcr_tabular.schema import as_frame


@dataclass(frozen=True)
class Filler:
    """A fitted imputer, whose fills become points of a space."""

    imputer: Any
    space: Space

    @classmethod
    def fit(cls, imputer: Any, frame: pd.DataFrame, space: Space, seed: int) -> "Filler":
        filler = cls(seeded(create("imputer", imputer), seed), space)
        levels = (
            {"one_hot": space.schema.one_hot} if isinstance(filler.imputer, ArrayImputer) else {}
        )
        with warnings.catch_warnings():
            # The certificate tests for a shift itself, on all the rows.
            warnings.simplefilter("ignore", MCRWarning)
            filler.imputer.fit(filler._input(frame, encode(space.schema, frame)), **levels)
        return filler

    def fill(self, frame: pd.DataFrame, hidden: np.ndarray | None = None) -> np.ndarray:
        """The rows as points, with fills in their gaps and in the `hidden` variables."""
        schema = self.space.schema
        values = encode(schema, frame)
        if hidden is not None:
            values[self.space.by_cell(hidden)] = np.nan
            frame = frame.mask(hidden) if isinstance(self.imputer, TableImputer) else frame
        gaps = np.isnan(values)
        if not gaps.any():
            return self.space.place(values)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", MCRWarning)
            filled = self.imputer.transform(self._input(frame, values))
        filled = encode(schema, filled) if isinstance(self.imputer, TableImputer) else filled
        filled, name = np.asarray(filled, float), type(self.imputer).__name__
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
        return self.space.place(np.where(gaps, filled, values))

    def _input(self, frame: pd.DataFrame, values: np.ndarray) -> Any:
        if isinstance(self.imputer, TableImputer):
            return frame
        if isinstance(self.imputer, ArrayImputer):
            return values
        names = [
            f"{column.name}={level}" if is_category else str(column.name)
            for column, is_category in zip(
                self.space.schema.columns, self.space.is_category, strict=True
            )
            for level in range(column.width)
        ]
        return pd.DataFrame(values, columns=names)


def features_of(frame: Any, space: Space) -> pd.DataFrame:
    """The columns of a new table that the space is made of, under the names that it knows."""
    frame = as_frame(frame)
    return frame[space.schema.match(frame)].set_axis(space.names, axis=1)


def seeded(estimator: Any, seed: int) -> Any:
    unset = [
        name
        for name, value in estimator.get_params().items()
        if name.endswith("random_state") and value is None
    ]
    return estimator.set_params(**dict.fromkeys(unset, seed))
