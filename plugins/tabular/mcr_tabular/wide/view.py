"""How a wide table's stack sees new rows: each gap's scale is the factor model's deviation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtr

from mcr_core import ArrayView, ErrorModel, Filled, GapDescription, stored
from mcr_tabular.factors.dataset import TableDataset
from mcr_tabular.factors.model import FactorModel, FactorPosterior

#: What describes a gap, in this order. The first three are in units of its column's spread.
FEATURES = (
    "height above the mean",
    "height above the lowest value",
    "deviation under the factor model",
    "noisiness of the row",
    "rate of gaps in the column",
)


@stored("wide-spread")
@dataclass(frozen=True)
class WideFeatures:
    """It works out the `FEATURES`, on which the size of an error may depend."""

    factors: FactorModel
    rates: np.ndarray  #: of each column's gaps
    lowest: np.ndarray  #: each column's lowest value

    @classmethod
    def of(cls, data: TableDataset) -> Self:
        rates = np.isnan(data.values).mean(axis=0)
        return cls(data.censored_factors, rates, np.fmin.reduce(data.values, axis=0))

    def __call__(
        self, posterior: FactorPosterior, cells: tuple[np.ndarray, ...], fills: np.ndarray
    ) -> np.ndarray:
        """The features (cells, features) of the cells with these rows, columns and fills."""
        row, column = cells
        scale = self.factors.scale[column]
        features = [
            (fills - self.factors.centre[column]) / scale,
            (fills - self.lowest[column]) / scale,
            posterior.deviation[cells] / scale,
            posterior.noisiness[row, 0],
            self.rates[column],
        ]
        return np.column_stack(features).clip(-1e6, 1e6).astype(np.float32)


@stored("wide-view")
@dataclass(frozen=True)
class WideView(ArrayView):
    """A gap takes the weights of its column's group."""

    features: WideFeatures
    group_of: np.ndarray  #: each column's row of the stack's weights
    strata: np.ndarray  #: of each column; -1 for a constant or a level, whose gaps get no error
    one_hot: tuple[tuple[int, ...], ...]
    tested: np.ndarray  #: (2, cells): the row and column of each hidden value that is a real one
    outcomes: np.ndarray  #: (2, cells): that value, and its fill

    def groups(self, data: np.ndarray) -> np.ndarray:
        _, column = np.nonzero(np.isnan(data))
        return self.group_of[column]

    def describe(self, filled: Filled[np.ndarray]) -> GapDescription:
        return self.describe_given(filled, self.features.factors.condition(filled.data))

    def describe_given(
        self, filled: Filled[np.ndarray], posterior: FactorPosterior
    ) -> GapDescription:
        """As `describe`, for a caller that already has the rows' posterior."""
        row, column = np.nonzero(np.isnan(filled.data))
        has_error = self.strata[column] >= 0
        cells = row[has_error], column[has_error]
        return GapDescription(
            features=self.features(posterior, cells, filled.values[has_error]),
            scale=posterior.deviation[cells],
            stratum=self.strata[column[has_error]],
            which=has_error,
        )

    def sampler(self, errors: ErrorModel, fill: Callable[..., Filled]) -> "WideSampler":
        return WideSampler(self, errors)

    def held_out(self) -> tuple[np.ndarray, np.ndarray]:
        row, column = self.tested
        truth = np.full((row.max(initial=-1) + 1, len(self.strata)), np.nan)
        fills = truth.copy()
        truth[row, column], fills[row, column] = self.outcomes
        return truth, fills


@dataclass(frozen=True)
class WideSampler:
    """A Gaussian copula: the factor model's dependence, and the held-out errors' distribution."""

    view: WideView
    errors: ErrorModel

    def draw(self, filled: Filled, seeds: Sequence[int], rng: np.random.Generator) -> np.ndarray:
        factors = self.view.features.factors
        posterior = factors.condition(filled.data)
        description = self.view.describe_given(filled, posterior)
        gaps = np.isnan(filled.data)
        normals = [factors.draw_errors(posterior, seed, rng)[gaps] for seed in seeds]
        levels = ndtr(np.array(normals)[:, description.places])
        draws = np.tile(filled.values, (len(seeds), 1))
        draws[:, description.places] += self.errors.at_levels(description, levels)
        self._draw_categories(draws, gaps, rng)
        return draws

    def held_out_draws(self, n_draws: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """They have no rows, since a wide table's task hides no whole block."""
        shape = (0, len(self.view.strata))
        return np.zeros(0, int), np.zeros(shape, bool), np.zeros((n_draws, *shape))

    def _draw_categories(
        self, draws: np.ndarray, gaps: np.ndarray, rng: np.random.Generator
    ) -> None:
        """Replace the probabilities of each missing category's levels with one of them."""
        place_among_gaps = gaps.cumsum().reshape(gaps.shape) - 1
        for levels in map(list, self.view.one_hot):
            places = place_among_gaps[:, levels][gaps[:, levels].all(axis=1)]
            # So far every draw has the same entries there.
            cumulative = draws[0, places].clip(1e-6).cumsum(axis=1)
            for draw in draws:
                thresholds = rng.random((len(places), 1)) * cumulative[:, -1:]
                chosen = (cumulative[:, :-1] < thresholds).sum(axis=1)
                draw[places] = chosen[:, None] == np.arange(len(levels))
