"""How a grid's stack sees new data: a window at a time, in the user's units."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr

from mcr_core import ErrorModel, Filled, GapDescription, Imputer, View, stored
from mcr_grid.gaps import FARTHEST, Gaps
from mcr_grid.noise import smooth_noise

#: The edges of the bands of a gap's distance to a value: in its map, and in time. The last band of
#: each is for gaps that have none.
DISTANCE_EDGES = (1.5, 4, 10, 25, FARTHEST)
STEP_EDGES = (1.5, 4.5, FARTHEST)
N_BANDS = (len(DISTANCE_EDGES) + 1, len(STEP_EDGES) + 1)


class Window(NamedTuple):
    gaps: Gaps
    origin: np.ndarray  #: (4, 1): of the gaps' cells in the whole grid
    bounds: np.ndarray  #: (2, gaps)


def group_of(layer: np.ndarray, distance: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """The gaps of one layer and the same two bands share their weights."""
    bands = np.digitize(distance, DISTANCE_EDGES), np.digitize(steps, STEP_EDGES)
    return layer.astype(int) * np.prod(N_BANDS) + np.ravel_multi_index(bands, N_BANDS)


def groups_in(table: pd.DataFrame) -> np.ndarray:
    return group_of(*table[["layer", "distance", "steps"]].to_numpy().T)


def describe(
    table: pd.DataFrame, disagreement: np.ndarray, units: np.ndarray | float
) -> GapDescription:
    """`units` turn the table's standardised values into those of the `disagreement`."""
    groups = groups_in(table)
    features = table[["distance", "steps", "deviation", "anomaly", "detail"]]
    return GapDescription(
        features=features.to_numpy(),
        scale=units,
        other_scales=np.c_[disagreement, units * table["noise"]],
        kind=groups,
        stratum=groups % np.prod(N_BANDS) // N_BANDS[1],
    )


@stored("grid-view")
@dataclass(frozen=True)
class GridView(View[Window]):
    centre: np.ndarray  #: (layers,)
    scale: np.ndarray
    noise_shares: np.ndarray  #: (bands of distance, scales): see `smooth_noise`

    def standardised(self, cube: np.ndarray, fences: np.ndarray) -> np.ndarray:
        """A value beyond its layer's `fences` becomes a gap, or it would spoil all fills nearby."""
        centre, scale, low, high = np.vstack([self.centre, self.scale, fences])[
            ..., None, None, None
        ]
        values = np.where((low <= cube) & (cube <= high), cube, np.nan)
        return ((values - centre) / scale).astype(np.float32)

    def groups(self, data: Window) -> np.ndarray:
        return groups_in(data.gaps.table)

    def guesses(self, models: list[Imputer], data: Window, wanted: np.ndarray) -> np.ndarray:
        layer = data.gaps.cells[0, :, None]
        guesses = np.column_stack([model.transform(data.gaps) for model in models])
        return self.centre[layer] + self.scale[layer] * guesses

    def adjusted(self, data: Window, blended: np.ndarray) -> np.ndarray:
        return blended.clip(*data.bounds)

    def corrected(self, filled: Filled[Window], level: float, limits: np.ndarray) -> np.ndarray:
        return limits.clip(*filled.data.bounds)

    def describe(self, filled: Filled[Window]) -> GapDescription:
        gaps = filled.data.gaps
        return describe(gaps.table, filled.disagreement, self.scale[gaps.cells[0]])

    def sampler(self, errors: ErrorModel, fill: Callable[..., Filled]) -> "SmoothSampler":
        return SmoothSampler(self, errors)


@dataclass(frozen=True)
class SmoothSampler:
    """A Gaussian copula. A seed alone fixes a draw, so that overlapping windows agree."""

    view: GridView
    errors: ErrorModel

    def draw(
        self, filled: Filled[Window], seeds: Sequence[int], rng: np.random.Generator
    ) -> np.ndarray:
        window = filled.data
        cells = window.origin + window.gaps.cells
        shares = self.view.noise_shares[np.digitize(window.gaps.table["distance"], DISTANCE_EDGES)]
        levels = ndtr([smooth_noise(cells, shares, seed) for seed in seeds])
        errors = self.errors.at_levels(self.view.describe(filled), levels)
        return (filled.values + errors).clip(*window.bounds)
