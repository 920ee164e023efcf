"""How a target's stack sees cells: what describes a value's error, and how values are drawn.

Everything here is on the scored scale: log1p of counts, open and closed for peaks, or as it is.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.special import ndtri
from sklearn.neighbors import NearestNeighbors

from mcr_core import (
    ErrorModel,
    Filled,
    GapDescription,
    HeldOut,
    Imputer,
    Residuals,
    Sampler,
    View,
    stored,
)
from mcr_singlecell.data.scales import CONTINUOUS, bounds
from mcr_singlecell.method import EncodedCells, HeldOutValues, max_held_out
from mcr_singlecell.studies import BETWEEN_STUDIES, added_variances, scaled

#: A cell is compared with this many held-out cells.
N_NEIGHBOURS = 20
#: Intervals keep their coverage in this many groups of features of like abundance, and so for each
#: feature of a small panel.
N_STRATA = 32


@stored("singlecell-held-out")
@dataclass(frozen=True)
class HeldOutCells:
    """The held-out cells that a model keeps. The engine's model of errors learns from them.

    A peak's probability is its whole distribution, so peaks need no model of errors. For them,
    `truth` and `fills` have a single column, with each cell's total.
    """

    scale: str
    markers: np.ndarray  #: the features whose fills vary most, by which cells are compared
    marker_fills: np.ndarray  #: (cells, markers)
    truth: np.ndarray  #: (cells, features)
    fills: np.ndarray  #: (cells, features)
    remoteness: np.ndarray | None = None  #: (cells, signs); None in earlier formats
    #: (signs,): that of a cell held out at random. Errors grow beyond it, and do not fall below.
    usual_remoteness: np.ndarray | float = 0.0
    #: For peaks: the squared errors, as a multiple of what the probabilities imply.
    dispersion: float = 1.0

    @classmethod
    def of(
        cls, values: HeldOutValues, scale: str, *, n_markers: int = 100, max_values: int = 2_000_000
    ) -> "HeldOutCells":
        """About `max_values` are kept, and counts in half precision, so that the file is small."""
        markers = np.argsort(-values.fills.var(axis=0), kind="stable")[:n_markers]
        precision = np.float32 if scale == CONTINUOUS else np.float16
        dispersion = 1.0
        if scale == "atac":
            implied = np.mean(values.fills * (1 - values.fills), dtype=float) + 1e-12
            dispersion = float(np.mean((values.truth - values.fills) ** 2, dtype=float) / implied)
            truth = values.truth.sum(axis=1, keepdims=True)
            fills = values.fills.sum(axis=1, keepdims=True)
        else:
            n_kept = max_held_out(values.truth.shape[1], max_values=max_values)
            truth = values.truth[:n_kept].astype(precision)
            fills = values.fills[:n_kept].astype(precision)
        marker_fills = values.fills[: len(truth), markers].astype(precision)
        at_random = ~values.far | values.far.all()  # or else all, if only far folds were kept
        usual = values.remoteness[at_random].mean(axis=0)
        remoteness = values.remoteness[: len(truth)]
        return cls(scale, markers, marker_fills, truth, fills, remoteness, usual, dispersion)

    def signs(self, remoteness: np.ndarray) -> np.ndarray:
        """What the model of errors is told of some cells' remoteness."""
        return np.maximum(remoteness, self.usual_remoteness)

    def neighbours(self, marker_fills: np.ndarray) -> np.ndarray:
        """For each new cell, the held-out cells whose fills are most like its fills."""
        return self._index.kneighbors(marker_fills, return_distance=False)

    def described(self) -> Residuals:
        """For the model of errors."""
        neighbours = self._index.kneighbors(return_distance=False)  # without each cell itself
        columns = np.arange(self.fills.shape[1])
        description = self.describe(self.fills, neighbours, columns, self.remoteness)
        cell, column = np.indices(self.fills.shape).reshape(2, -1)
        values = HeldOut(self.truth.ravel(), self._means[column], unit=cell, column=column)
        return Residuals.of(values, self._residuals.ravel(), description)

    def describe(
        self,
        fills: np.ndarray,
        neighbours: np.ndarray,
        columns: np.ndarray,
        remoteness: np.ndarray | None,
    ) -> GapDescription:
        """Of each value of `fills` (cells, columns): its size, its neighbours' errors, and how
        remote its cell is.
        """
        if self.scale == "atac":
            return GapDescription(np.zeros((0, 1)), which=np.zeros(fills.size, bool))
        n_cells, n_neighbours = neighbours.shape
        weights = np.full(neighbours.size, 1 / n_neighbours, np.float32)
        starts = np.arange(0, neighbours.size + 1, n_neighbours)
        averaging = sparse.csr_array(
            (weights, neighbours.ravel(), starts), (n_cells, len(self.fills))
        )
        signs = None if remoteness is None else self.signs(remoteness).repeat(len(columns), axis=0)
        units = self._units[columns]
        relative_fills = fills / units
        means = self._means[columns] / units
        features = np.broadcast_arrays(
            relative_fills,
            means,
            relative_fills - means,
            averaging @ self._error_sizes[:, columns],
            averaging @ self._error_sizes.mean(axis=1, keepdims=True),
        )
        return GapDescription(
            features=np.stack(features, axis=-1, dtype=np.float32).reshape(fills.size, -1),
            scale=np.tile(units, n_cells),
            stratum=np.tile(self._strata[columns], n_cells),
            remoteness=signs,
        )

    @cached_property
    def _index(self) -> NearestNeighbors:
        n_neighbours = min(N_NEIGHBOURS, len(self.fills) // 2)
        return NearestNeighbors(n_neighbors=n_neighbours).fit(self.marker_fills.astype(float))

    @cached_property
    def _residuals(self) -> np.ndarray:
        return self.truth.astype(np.float32) - self.fills

    @cached_property
    def _error_sizes(self) -> np.ndarray:
        return np.abs(self._residuals) / self._units

    @cached_property
    def _units(self) -> np.ndarray:
        """A typical size of each feature's values, since continuous ones may differ in unit."""
        if self.scale != CONTINUOUS:
            return np.ones(self.fills.shape[1], np.float32)
        sizes = self.truth.std(axis=0, dtype=float) + np.abs(self._residuals).mean(axis=0)
        return sizes.clip(1e-20).astype(np.float32)

    @cached_property
    def _means(self) -> np.ndarray:
        return self.fills.mean(axis=0, dtype=np.float32)

    @cached_property
    def _strata(self) -> np.ndarray:
        ranks = np.argsort(np.argsort(self._means))
        return ranks * N_STRATA // len(ranks)


@stored("singlecell-view")
@dataclass(frozen=True)
class CellView(View[EncodedCells]):
    """Every value of the target is a gap, and the stack's one model guesses them all."""

    scale: str
    average: np.ndarray  #: each feature's mean, which is the guess for a cell with no source
    held_out: HeldOutCells | None  #: None if the stack has no model of errors
    #: Each feature's largest measured count, which no fill exceeds. None for other values.
    largest: np.ndarray | None = None

    def guesses(self, models: list[Imputer], data: EncodedCells, wanted: np.ndarray) -> np.ndarray:
        [method] = models
        return method.transform(data).reshape(-1, 1)

    def adjusted(self, data: EncodedCells, blended: np.ndarray) -> np.ndarray:
        values = blended.reshape(data.shape)
        if self.largest is not None:
            np.minimum(values, self.largest[data.columns], out=values)
        values[data.is_empty] = self.average[data.columns]
        if data.panel_guesses is not None:
            # The rest of a cell's panel tells more than its source alone.
            np.copyto(values, data.panel_guesses, where=~np.isnan(data.panel_guesses))
        return values.clip(*bounds(self.scale), out=values).ravel()

    def describe(self, filled: Filled[EncodedCells]) -> GapDescription:
        cells = filled.data
        assert self.held_out is not None and cells.neighbours is not None
        fills = filled.values.reshape(cells.shape)
        return self.held_out.describe(fills, cells.neighbours, cells.columns, cells.remoteness)

    def corrected(
        self, filled: Filled[EncodedCells], level: float, limits: np.ndarray
    ) -> np.ndarray:
        lowest, highest = bounds(self.scale)
        is_upper = level > 0.5
        if self.scale == "atac":
            # The rarer outcome is left out wherever its probability allows that.
            coverage = abs(2 * level - 1)
            probabilities = filled.values
            if is_upper:
                limits = np.where(probabilities > 1 - coverage, 1, probabilities)
            else:
                limits = np.where(probabilities >= coverage, probabilities, 0)
        limits = limits.reshape(filled.data.shape)
        spreads = _study_spreads(filled.data, self.scale)
        if spreads is not None:
            fills = filled.values.reshape(limits.shape)
            by_study = scaled(fills, ndtri(level) * spreads) - fills
            limits = fills + np.sign(level - 0.5) * np.hypot(limits - fills, by_study)
        limits = limits.clip(lowest, highest)
        # Nothing is known of a cell with no source.
        limits[filled.data.is_empty] = highest if is_upper else lowest
        return limits.ravel()

    def corrected_errors(self, filled: Filled[EncodedCells], errors: np.ndarray) -> np.ndarray:
        fills = filled.values.reshape(filled.data.shape)
        errors = errors.reshape(fills.shape)
        if self.scale == "atac":
            assert self.held_out is not None
            errors = np.sqrt(self.held_out.dispersion * fills * (1 - fills))
        spreads = _study_spreads(filled.data, self.scale)
        if spreads is not None:
            errors = np.sqrt(errors**2 + added_variances(fills, spreads))
        return np.where(filled.data.is_empty[:, None], np.nan, errors).ravel()

    def sampler(self, errors: ErrorModel, fill: Callable[..., Filled]) -> Sampler:
        assert self.held_out is not None
        return NeighbourSampler(self.held_out, errors)


@dataclass(frozen=True)
class NeighbourSampler:
    """Each cell borrows all the residuals of one donor: a held-out cell with similar fills.

    These are local residual draws (Schenker and Taylor, 1996). Taking a whole cell's residuals
    keeps the correlations between features. They are enlarged for a cell that is more remote than
    its donors were.
    """

    held_out: HeldOutCells
    errors: ErrorModel

    def draw(
        self, filled: Filled[EncodedCells], seeds: Sequence[int], rng: np.random.Generator
    ) -> np.ndarray:
        """A seed fixes the factors by which another study's counts differ. Cells share those."""
        return np.array([self._draw_once(filled, seed, rng).ravel() for seed in seeds])

    def _draw_once(
        self, filled: Filled[EncodedCells], seed: int, rng: np.random.Generator
    ) -> np.ndarray:
        cells = filled.data
        held_out = self.held_out
        donors = self._choose_donors(cells, rng)
        fills = filled.values.reshape(cells.shape)
        uniform = rng.random(cells.shape, np.float32)
        if held_out.scale == "atac":
            # Peaks open independently, but a cell is deeper or shallower as its donor was.
            depths = held_out.truth / held_out.fills.clip(1e-6)
            return (uniform < fills * depths[donors] / depths.mean()).astype(float)

        donor_truth = held_out.truth[np.ix_(donors, cells.columns)]
        donor_fills = held_out.fills[np.ix_(donors, cells.columns)]
        fills = np.where(cells.is_empty[:, None], donor_fills, fills)
        growth = self._growth(cells)
        if held_out.scale == CONTINUOUS:
            return fills + growth * (donor_truth - donor_fills)
        # Shrinking a higher donor's residual keeps the draw above 0; clipping would raise its mean.
        donor_fills = donor_fills.astype(float).clip(1e-6)
        residuals = (donor_truth - donor_fills) * np.minimum(fills / donor_fills, 1)
        draws = (fills + growth * residuals).clip(0)
        spreads = _study_spreads(cells, held_out.scale)
        if spreads is not None:
            scores = np.random.default_rng(seed).standard_normal(int(held_out.fills.shape[1]))
            draws = scaled(draws, spreads * scores[cells.columns])
        return round_to_counts(draws, uniform)

    def _growth(self, cells: EncodedCells) -> np.ndarray | float:
        """(cells, 1): each one's errors, as a multiple of those of its neighbours."""
        growth = self.errors.growth
        if growth is None or cells.remoteness is None:
            return 1.0
        held_out = self.held_out
        assert held_out.remoteness is not None
        of_neighbours = growth(held_out.signs(held_out.remoteness[cells.neighbours]).mean(axis=1))
        return (growth(held_out.signs(cells.remoteness)) / of_neighbours)[:, None]

    def _choose_donors(self, cells: EncodedCells, rng: np.random.Generator) -> np.ndarray:
        assert cells.neighbours is not None
        n_cells, n_neighbours = cells.neighbours.shape
        donors = cells.neighbours[np.arange(n_cells), rng.integers(n_neighbours, size=n_cells)]
        # A cell with no source could be any cell.
        donors[cells.is_empty] = rng.integers(len(self.held_out.fills), size=cells.is_empty.sum())
        return donors


def _study_spreads(cells: EncodedCells, scale: str) -> np.ndarray | None:
    """(cells, 1): the spread of the log factors of each one's study. None if no cell has any."""
    if cells.study_shares is None or scale not in BETWEEN_STUDIES or not cells.study_shares.any():
        return None
    return BETWEEN_STUDIES[scale] * cells.study_shares[:, None]


def round_to_counts(logs: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    """Round each value up or down to the log1p of a whole count, so that its mean is kept."""
    count_below = np.floor(np.expm1(logs))
    low = np.log1p(count_below)
    high = np.log1p(count_below + 1)
    return np.where(uniform * (high - low) < logs - low, high, low)
