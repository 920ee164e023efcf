"""What the next step of a scikit-learn pipeline expects: a fixed order, and indicators of gaps."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from mcr_core import MCRError, listed
from mcr_tabular.frames import NativeFrame, selected
from mcr_tabular.schema import Schema, as_frame

#: That of scikit-learn's `MissingIndicator`.
PREFIX = "missingindicator_"


@dataclass(frozen=True)
class Indicators:
    """A column of 0 and 1 for each of the schema's columns that had gaps in the fit."""

    schema: Schema
    fitted_columns: list[Hashable]  #: of the frame, whether modelled or not
    indices: np.ndarray  #: in the schema

    def of(self, frame: pd.DataFrame) -> dict[Hashable, np.ndarray]:
        """By their names. They are floats, as scikit-learn's imputers give them."""
        names = self._names
        taken = [name for name in names if name in frame.columns]
        if taken:
            raise MCRError(
                f"The table has {listed(taken)}, which add_indicator would add again. Rename or "
                "drop them, or set add_indicator=False."
            )
        gaps = self.schema.gaps(frame)[:, self.indices]
        return dict(zip(names, gaps.T.astype(float), strict=True))

    def after(self, feature_names: np.ndarray) -> np.ndarray:
        """scikit-learn's names for the fitted columns, followed by those of the indicators."""
        by_column = dict(zip(self.fitted_columns, feature_names, strict=True))
        added = [f"{PREFIX}{by_column[name]}" for name in self._indicated]
        return np.array([*feature_names, *added], object)

    @property
    def _indicated(self) -> list[Hashable]:
        return [self.schema.columns[index].name for index in self.indices]

    @property
    def _names(self) -> list[Hashable]:
        """Numbered columns are numbered on, since scikit-learn refuses a mix with words."""
        columns = pd.Index(self.fitted_columns)
        if is_numeric_dtype(columns):
            return [int(columns.max()) + 1 + place for place in range(len(self.indices))]
        return [_with_prefix(name) for name in self._indicated]


def _with_prefix(name: Hashable) -> Hashable:
    """A name of several levels keeps them."""
    return (f"{PREFIX}{name[0]}", *name[1:]) if isinstance(name, tuple) else f"{PREFIX}{name}"


def in_fitted_order(
    filled: NativeFrame, schema: Schema, fitted_columns: list[Hashable]
) -> NativeFrame:
    """With the names and the order of the fit. Columns that are new come last."""
    frame = as_frame(filled)
    modelled = dict(zip(schema.match(frame), schema.names, strict=True))
    fitted_names = {name: modelled.get(name, name) for name in frame}
    places = {name: place for place, name in enumerate(fitted_columns)}
    order = sorted(fitted_names, key=lambda name: places.get(fitted_names[name], len(places)))
    return selected(filled, {name: fitted_names[name] for name in order})
