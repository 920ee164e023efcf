"""The one model of a stack's errors, from which every domain has its intervals and its draws.

A gap's error is modelled as a product of five factors:

1. the scale that its domain expects, such as a linear model's standard deviation;
2. a growth with the gap's remoteness from what is known;
3. a ratio for its kind of gap, by which held-out errors exceeded those two;
4. a spread, which trees learn from the gap's features;
5. a score, whose distribution is that of the held-out errors once the others are divided out.

Under a shift, `FarTests` allows for how few extrapolations these were learned from.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from mcr_core.stacking.far_tests import FarTests
from mcr_core.stacking.growth import Growth
from mcr_core.stacking.held_out import HeldOut
from mcr_core.stacking.intervals import MIN_CELLS, Intervals
from mcr_core.stacking.ratios import NORMAL_RATIO, TINY, Ratios
from mcr_core.stacking.residuals import HUGE, GapDescription, Residuals, ResidualSource
from mcr_core.stacking.tabulated import TabulatedIntervals
from mcr_core.storage.state import stored

#: The share of a normal distribution that lies within one standard deviation of its mean.
WITHIN_ONE_DEVIATION = 0.6827


class ErrorSizes:
    """The sizes of errors that follow from fitted ratios and intervals."""

    growth: Growth | None
    far_tests: FarTests
    ratios: Ratios
    intervals: Intervals | TabulatedIntervals
    square_ratios: Ratios  #: of the squared errors to the squared `spreads`

    def spreads(self, description: GapDescription) -> np.ndarray:
        """The size of error to expect in each gap: the product of all factors but the score."""
        return self._spreads(description, WITHIN_ONE_DEVIATION)

    def half_widths(self, description: GapDescription, coverage: float) -> np.ndarray:
        """How far each gap's limits lie from its fill."""
        quantiles = self.intervals.quantiles(coverage, description.stratum)
        return self._spreads(description, coverage) * quantiles

    def mean_squares(self, description: GapDescription) -> np.ndarray:
        """The squared error to expect in each gap.

        Over the held-out cells of one kind, these add up to about the true squares.
        """
        return self.spreads(description) ** 2 * self.square_ratios.of(description)

    def unreached(self, description: GapDescription) -> np.ndarray:
        """True at each gap that is more remote than the held-out cells, by any sign."""
        return self._novelty(description) > 0

    def _spreads(self, description: GapDescription, coverage: float) -> np.ndarray:
        base, features = self._base_and_features(description)
        spreads = self.intervals.spreads(features, description.stratum)
        # Trees have no ground to call a gap calm, if they have seen none as remote.
        spreads = spreads + self._novelty(description) * (1 - spreads).clip(0)
        return base * spreads * self.far_tests.margins(coverage, description.stratum)

    def _novelty(self, description: GapDescription) -> np.ndarray:
        if self.growth is None or description.remoteness is None:
            return np.zeros(len(description))
        return np.nan_to_num(self.growth.novelty(description.remoteness))

    def _growth_in(self, description: GapDescription) -> np.ndarray | float:
        if self.growth is None or description.remoteness is None:
            return 1.0
        return np.nan_to_num(self.growth(description.remoteness), nan=1)

    def _base_and_features(self, description: GapDescription) -> tuple[np.ndarray, np.ndarray]:
        """Each gap's scale times its growth and its ratio, and what the trees are shown."""
        ratios = self.ratios.of(description)
        base = description.scale * self._growth_in(description) * ratios
        derived = np.log(ratios)[:, None]
        if description.other_scales is not None:
            relative = np.log1p(description.other_scales / base[:, None])
            derived = np.hstack([derived, np.nan_to_num(relative, nan=-1)])
        features = np.hstack([description.features.clip(-HUGE, HUGE), derived], dtype=np.float32)
        return base, features


@stored("tabulated-error-model")
@dataclass(frozen=True)
class TabulatedErrorModel(ErrorSizes):
    """It keeps no residual, so it gives intervals but no draws."""

    intervals: TabulatedIntervals
    ratios: Ratios = field(default_factory=lambda: Ratios(np.zeros(0, int), np.ones(1)))
    growth: Growth | None = None
    square_ratios: Ratios = field(
        default_factory=lambda: Ratios(np.zeros(0, int), np.array([NORMAL_RATIO**-2]))
    )
    far_tests: FarTests = field(default_factory=FarTests)


@stored("error-model")
@dataclass(frozen=True)
class ErrorModel(ErrorSizes):
    """How wrong a fill may be, learned from held-out errors. It is fitted on first use.

    Examples
    --------
    >>> x, noise = np.random.default_rng(0).normal(size=(2, 3000))
    >>> cells = HeldOut(truth=noise * np.exp(x), baseline=0.0, unit=np.arange(3000))
    >>> errors = ErrorModel(Residuals.of(cells, cells.truth, GapDescription(x[:, None])))
    >>> calm, noisy = errors.half_widths(GapDescription(np.array([[-1.0], [1.0]])), coverage=0.9)
    >>> bool(noisy > 5 * calm)
    True
    """

    source: ResidualSource

    @cached_property
    def residuals(self) -> Residuals:
        return self.source.described()

    @cached_property
    def growth(self) -> Growth | None:  # type: ignore[override]
        residuals = self.residuals
        description = residuals.description
        if description.remoteness is None:
            return None
        has_signs = ~np.isnan(description.remoteness).any(axis=1)
        if has_signs.sum() < MIN_CELLS:
            return None
        sizes = description.scale * Ratios.fit(residuals).of(description)
        squares = np.square(residuals.values / sizes)
        # Under a shift, the cells of the strata that have none would flatten the growth.
        is_shifted = has_signs & (self.far_tests.shares_in(description.stratum) > 0)
        used = is_shifted if is_shifted.sum() >= MIN_CELLS else has_signs
        return Growth.fit(description.remoteness[used], squares[used])

    @cached_property
    def far_tests(self) -> FarTests:  # type: ignore[override]
        residuals = self.residuals
        return FarTests.of(residuals.unit, residuals.far, residuals.description.stratum)

    @cached_property
    def ratios(self) -> Ratios:  # type: ignore[override]
        return Ratios.fit(self.residuals, self._growth_in(self.residuals.description))

    @cached_property
    def square_ratios(self) -> Ratios:  # type: ignore[override]
        residuals = self.residuals
        description = residuals.description
        ratios = Ratios.of_squares(residuals, self.held_out_spreads)
        shifted = self._is_shifted
        if not shifted.any():
            return ratios
        # In units of its kind's total, so that every column has the same say.
        expected = (self.held_out_spreads**2 * ratios.of(description))[shifted] + TINY**2
        kinds = np.broadcast_to(description.kind, shifted.shape)[shifted]
        totals = np.bincount(kinds, expected)[kinds]
        squares = np.square(residuals.values[shifted], dtype=float)
        typical = FarTests.typical(squares / totals, expected / totals, residuals.unit[shifted])
        factors = np.append(np.where(np.isin(ratios.kinds, kinds), typical, 1), 1)
        return Ratios(ratios.kinds, ratios.values * factors)

    @cached_property
    def _is_shifted(self) -> np.ndarray:
        """The held-out cells of the strata that have far ones."""
        description = self.residuals.description
        return np.broadcast_to(self.far_tests.shares_in(description.stratum) > 0, len(description))

    @cached_property
    def intervals(self) -> Intervals:  # type: ignore[override]
        residuals = self.residuals
        base, features = self._base_and_features(residuals.description)
        relative = residuals.values / base
        cells = HeldOut(relative, np.zeros(1), residuals.unit, residuals.row, 0, residuals.column)
        stratum = residuals.description.stratum
        intervals = Intervals.fit(cells, relative, features, stratum, max_cells=len(relative))
        return replace(intervals, far_tests=self.far_tests)

    @cached_property
    def held_out_spreads(self) -> np.ndarray:
        """The `spreads` of the held-out cells, each from trees that never saw its unit."""
        base, _ = self._base_and_features(self.residuals.description)
        return base * self.intervals.held_out_spreads

    def at_levels(self, description: GapDescription, levels: np.ndarray) -> np.ndarray:
        """The quantiles of the gaps' errors, at `levels` from 0 to 1 of the shape (..., gaps).

        Uniform levels give draws. Levels that are the normal distribution function of correlated
        noise give draws with that dependence: a Gaussian copula.
        """
        strata = np.broadcast_to(description.stratum, len(description))
        scores = np.zeros(levels.shape)
        for stratum in np.unique(strata):
            pool = self._sorted_scores(stratum)
            gaps = strata == stratum
            scores[..., gaps] = pool.take((levels[..., gaps] * len(pool)).astype(int), mode="clip")
        return scores * self.spreads(description)

    def tabulated(self) -> TabulatedErrorModel:
        """A model for about the same intervals, in which no held-out cell can be found."""
        intervals = TabulatedIntervals.of(self.intervals)
        factors = self.ratios, self.growth, self.square_ratios, self.far_tests
        return TabulatedErrorModel(intervals, *factors)

    def _sorted_scores(
        self, stratum: int, *, min_scores: int = 200, max_score: float = 20
    ) -> np.ndarray:
        """A stratum's held-out scores, or if it has under `min_scores`, those of all strata.

        They are centred, so that draws are centred on the fill. They are cut at `max_score`, or one
        cell would swamp the variance of the draws.
        """
        if not len(self.intervals.scores):
            return ndtri(np.arange(1, min_scores) / min_scores) / NORMAL_RATIO
        cells = self.intervals.stratum == stratum
        if cells.sum() < min_scores:
            cells = np.ones_like(cells)
        scores = self.intervals.scores[cells].clip(-max_score, max_score)
        scores = scores - scores.mean()
        # Large scores came with spreads that were too small. Draws pair them with any spread,
        # which would overstate the errors, so they are scaled back.
        squares = np.square(self.held_out_spreads[cells])
        as_paired = np.mean(scores**2 * squares)
        if_independent = np.mean(scores**2) * np.mean(squares) + 1e-300
        return np.sort(scores) * np.sqrt(min(as_paired / if_independent, 1))
