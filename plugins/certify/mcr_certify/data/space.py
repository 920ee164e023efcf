"""The bounded space in which distances are measured and models work."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from mcr_certify.data.assumptions import Refusal
from mcr_core import MCRError
from mcr_tabular.schema import Bounds, CategoryColumn, Schema, as_frame, check_finite

#: The most features that a table may have, counting each level of a category.
MAX_WIDTH = 2000


@dataclass(frozen=True)
class FeatureSpace:
    """Numbers are clipped to a range and standardised. A category is one-hot.

    A *variable* is one of the table's columns, and a *cell* one of the encoded columns, of which a
    category has one for each level. The four arrays have an entry for each cell. `low` and `high`
    are in the table's own units.
    """

    schema: Schema
    centre: np.ndarray
    scale: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def fit(
        cls, schema: Schema, values: np.ndarray, bounds: Bounds, standardise: bool
    ) -> "FeatureSpace":
        """Take the ranges and the scales from encoded rows. `bounds` replace the ranges."""
        width = values.shape[1]
        if width > MAX_WIDTH:
            raise MCRError(
                f"The columns and their levels make {width:,} features, more than the "
                f"limit of {MAX_WIDTH:,}. Use fewer columns."
            )
        centre = np.zeros(width)
        scale = np.ones(width)
        low = np.zeros(width)
        high = np.ones(width)
        for column, span in schema.placed:
            if isinstance(column, CategoryColumn):
                if column.name in bounds:
                    raise MCRError(f"Column {column.name!r} is a category. Remove its bounds.")
                continue
            known = values[~np.isnan(values[:, span.start]), span.start]
            low[span], high[span] = value_range(known, bounds.get(column.name))
            if standardise:
                centre[span] = known.mean()
                scale[span] = known.std() if np.ptp(known) else 1
        return cls(schema, centre, scale, low, high)

    @property
    def names(self) -> list[Hashable]:
        return [column.name for column in self.schema.columns]

    @cached_property
    def is_category(self) -> np.ndarray:
        return np.array([isinstance(column, CategoryColumn) for column in self.schema.columns])

    @cached_property
    def corners(self) -> np.ndarray:
        """The lowest and the highest corner of the space, as an array (2, cells)."""
        return (np.array([self.low, self.high]) - self.centre) / self.scale

    @cached_property
    def squared_widths(self) -> np.ndarray:
        """For each variable, the largest squared distance between two points."""
        of_numbers = self.by_variable(np.ptp(self.corners, axis=0) ** 2)
        return np.where(self.is_category, 2, of_numbers)

    def select(self, frame: pd.DataFrame, with_codes: bool = False) -> pd.DataFrame:
        """The columns of a new table that the space is made of, under the names that it knows.

        Unless they are asked for, suspected codes become gaps: their true values are unknown.
        """
        frame = as_frame(frame)
        frame = frame[self.schema.match(frame)].set_axis(self.names, axis=1)
        return frame if with_codes else without_codes(self.schema, frame)

    def transform(self, values: np.ndarray) -> np.ndarray:
        """Encoded rows as points of the space. A category's levels add up to at most 1."""
        points = (values.clip(self.low, self.high) - self.centre) / self.scale
        for levels in self.schema.one_hot:
            points[:, levels] /= np.maximum(points[:, levels].sum(axis=1, keepdims=True), 1)
        return points

    def inverse_transform(self, points: np.ndarray) -> np.ndarray:
        return points * self.scale + self.centre

    def by_variable(self, cells: np.ndarray) -> np.ndarray:
        """Sum each variable's cells, along the last axis."""
        return np.add.reduceat(cells, self.schema.starts, axis=-1)

    def by_cell(self, variables: np.ndarray) -> np.ndarray:
        """Repeat each variable for its cells, along the last axis."""
        return np.repeat(variables, [column.width for column in self.schema.columns], axis=-1)

    def squared_farthest(self, points: np.ndarray) -> np.ndarray:
        """For each point and variable, a limit on the squared distance to any true value."""
        farthest = np.maximum(points - self.corners[0], self.corners[1] - points)
        of_categories = 1 + self.by_variable(points**2)
        return np.where(self.is_category, of_categories, self.by_variable(farthest**2))

    def squared_norms(self, points: np.ndarray) -> np.ndarray:
        """Each row's squared norm, with each gap at the largest value that it could hide."""
        worst = self.squared_farthest(np.zeros(len(self.centre)))
        squares = self.by_variable(points**2)
        return np.where(np.isnan(squares), worst, squares).sum(axis=1)


def without_codes(schema: Schema, frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with gaps in place of the values that look like codes for one, such as -999."""
    is_code = schema.suspected_cells(frame).to_numpy()
    return frame.mask(is_code) if is_code.any() else frame


def encode(schema: Schema, frame: pd.DataFrame) -> np.ndarray:
    """Encode as the schema does, except that an unknown level is all zeros, and no gap."""
    values = schema.encode(frame)
    for column, span in schema.placed:
        if isinstance(column, CategoryColumn):
            unknown = np.isnan(values[:, span.start]) & frame[column.name].notna().to_numpy()
            values[unknown, span] = 0
    if np.isinf(values).any():
        check_finite(frame)
    return values


def value_range(
    known: np.ndarray, given: tuple[float | None, float | None] | None
) -> tuple[float, float]:
    """The ends that were given, and otherwise those of the known values."""
    low, high = given or (None, None)
    return float(known.min() if low is None else low), float(known.max() if high is None else high)


def check_bounds(frame: pd.DataFrame, bounds: Bounds) -> None:
    """Refuse bounds that are no range, or that a value of the table lies outside."""
    for name, (low, high) in bounds.items():
        if not all(end is None or np.isfinite(end) for end in (low, high)):
            raise MCRError(f"The bounds of {name!r} must be finite. Leave an unknown end empty.")
        low = -np.inf if low is None else low
        high = np.inf if high is None else high
        if low > high:
            raise MCRError(f"The bounds of {name!r} are {low} and {high}. Put the lower first.")
        values = pd.to_numeric(frame[name], errors="coerce").to_numpy(float, na_value=np.nan)
        outside = values[(values < low) | (values > high)]
        if len(outside):
            raise Refusal(
                f"column {name!r} has {outside[0]:g}, outside the bounds given for it. "
                "Widen them, or leave them out to have values clipped to an estimated range."
            )
