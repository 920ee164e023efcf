"""The rows that an imputer learns from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mcr_core.data.censoring import Censoring
from mcr_core.data.factors import FactorModel, Posterior
from mcr_core.data.gaps import Gaps
from mcr_core.data.linear import LinearModel, fit_gaussian
from mcr_core.data.sampling import matrix_ranks, sample_size
from mcr_core.data.scaling import Scaler
from mcr_core.errors import MCRError
from mcr_core.runtime.randomness import draw_seed

MAX_OUTLIER_SHARE = 0.05
WIDE_COLUMNS, FULL_COVARIANCE_COLUMNS, MAX_COLUMNS = 500, 5000, 25_000
BLOCK_COLUMNS, BLOCK_ROWS = 2000, 50
# Each level of a category is a column, and the imputers of long tables hold dozens of copies of
# their rows. With more levels than this, or half as many and more cells, those copies near 2 GB.
MAX_LONG_LEVELS = 1000
MAX_LONG_CELLS = 2_000_000


@dataclass(frozen=True)
class Dataset:
    """Training rows, with what several candidates would otherwise each work out."""

    values: np.ndarray  #: NaN marks a gap
    one_hot: tuple[tuple[int, ...], ...]  #: the groups of columns that each spell one category
    groups: np.ndarray | None  #: rows with the same label are held out together
    gaps: Gaps
    #: What one fit may cost, in seconds on two cores. Imputers size themselves to it by formula,
    #: never by the clock, so that the same seed gives the same result on any machine.
    effort: float
    untrimmed: np.ndarray  #: the whole sample, outliers included; no candidate learns from it
    kept: np.ndarray | None = None  #: each row's place in `untrimmed`
    sampled: np.ndarray | None = None  #: the place of each of those in the caller's matrix
    wide: bool = False  #: if so, nothing is quadratic in the columns, and `gaps` has no blocks

    @staticmethod
    def has_many_levels(one_hot: Sequence[Sequence[int]], rows: int = 0) -> bool:
        """Whether its categories have over 1,000 levels in all, which makes it wide. So do over
        500, if these and the `rows` make over 2,000,000 cells.
        """
        levels = sum(map(len, one_hot))
        large = levels * rows > MAX_LONG_CELLS
        return levels > (MAX_LONG_LEVELS / 2 if large else MAX_LONG_LEVELS)

    @staticmethod
    def is_wide(values: np.ndarray, one_hot: Sequence[Sequence[int]] = ()) -> bool:
        """Whether it has over 500 variables and more of them than rows, over 5,000 columns, or
        many levels.

        Missing blocks are filled better by the other imputers, for as long as those are affordable.
        """
        if Dataset.has_many_levels(one_hot, len(values)):
            return True
        rows, width = values.shape
        variables = width - sum(len(levels) - 1 for levels in one_hot)
        if variables <= max(rows, WIDE_COLUMNS):
            return width > FULL_COVARIANCE_COLUMNS
        return width > BLOCK_COLUMNS or rows < BLOCK_ROWS or not _in_blocks(np.isnan(values))

    @staticmethod
    def check_width(width: int, wide: bool = True) -> None:
        """Refuse more columns than the imputers of wide matrices take, or than the others do."""
        if width > MAX_COLUMNS:
            raise MCRError(
                f"{width:,} columns are more than the limit of {MAX_COLUMNS:,}. "
                "Fill related columns in separate runs, or reduce them first."
            )
        if width > FULL_COVARIANCE_COLUMNS and not wide:
            raise MCRError(
                f"{width:,} columns are more than the limit of {FULL_COVARIANCE_COLUMNS:,} for "
                f"these imputers. The default blend, with no network set, takes {MAX_COLUMNS:,}."
            )

    @classmethod
    def prepare(
        cls,
        values: np.ndarray,
        one_hot: Sequence[Sequence[int]],
        groups: np.ndarray | None,
        rng: np.random.Generator,
        wide: bool = False,
    ) -> "Dataset":
        """Sample a huge table, and set aside the rows that hold an outlier."""
        levels = tuple(tuple(map(int, group)) for group in one_hot)
        rows, size = np.arange(len(values)), sample_size(values.shape[1])
        if len(rows) > size:
            rows = np.sort(np.argsort(matrix_ranks(values, levels, draw_seed(rng)))[:size])
        untrimmed = values[rows]
        if wide:  # Among so many columns, every row has an outlier.
            gaps, kept = Gaps.find(np.isnan(untrimmed), levels, False), np.arange(len(rows))
            labels = None if groups is None else groups[rows]
            return cls(untrimmed, levels, labels, gaps, 2.0, untrimmed, kept, rows, wide)
        gaps, scaler = Gaps.find(np.isnan(untrimmed), levels), Scaler.fit(untrimmed, levels)
        outliers = scaler.beyond(untrimmed).sum(axis=1) > 0
        # Rows that are common are no accidents, and scarce pairs cannot be spared.
        for among in (np.ones(len(rows), bool), gaps.pairs(untrimmed, gaps.blocks[0])):
            outliers &= ~among | (outliers[among].sum() <= MAX_OUTLIER_SHARE * among.sum())
        kept = np.flatnonzero(~outliers)
        labels = None if groups is None else groups[rows[kept]]
        # Isolated gaps gain under 1% from twice the time, as the rest of their row says so much.
        isolated = len(gaps.blocks) == np.count_nonzero([gaps.rates[v[0]] for v in gaps.variables])
        effort = float(np.clip(len(kept) / 1000, 1 if isolated else 2, 15))
        trimmed = untrimmed[kept].clip(*scaler.fences())
        return cls(trimmed, levels, labels, gaps, effort, untrimmed, kept, rows)

    def take(self, rows: np.ndarray) -> "Dataset":
        """Some of the rows, still expecting the whole table's gaps."""
        groups, kept = (None if each is None else each[rows] for each in (self.groups, self.kept))
        return replace(self, values=self.values[rows], groups=groups, kept=kept)

    @cached_property
    def scaler(self) -> Scaler:
        return Scaler.fit(self.values, self.one_hot)

    @cached_property
    def scaled(self) -> np.ndarray:
        return self.scaler.standardise(self.values)

    @cached_property
    def linear(self) -> LinearModel:
        gaussian = fit_gaussian(self.scaled, self.gaps, self.scaler.is_level, self.effort / 4)
        return LinearModel(self.scaler, gaussian)

    @cached_property
    def filled(self) -> np.ndarray:
        """The scaled rows, with linear fills."""
        return self.linear.gaussian.fill(self.scaled)

    @cached_property
    def is_level(self) -> np.ndarray:
        levels = [column for group in self.one_hot for column in group]
        return np.isin(np.arange(self.values.shape[1]), levels)

    @cached_property
    def factors(self) -> FactorModel:
        return FactorModel.fit(self.values)

    @cached_property
    def posterior(self) -> Posterior:
        """Of these rows, under `factors`."""
        return self.factors.condition(self.values)

    @cached_property
    def censoring(self) -> Censoring | None:
        return Censoring.find(self.values, self.is_level)

    @cached_property
    def is_censored(self) -> np.ndarray:
        return self.censoring.columns if self.censoring else np.zeros_like(self.is_level)

    @cached_property
    def censored_factors(self) -> FactorModel:
        return FactorModel.fit(self.values, self.censoring) if self.censoring else self.factors


def _in_blocks(missing: np.ndarray) -> bool:
    """Whether three patterns explain most of how the rows' gaps differ."""
    centred = missing - missing.mean(axis=0)
    spectrum = np.linalg.eigvalsh(centred @ centred.T)
    return bool(spectrum[-3:].sum() > 0.75 * spectrum.sum())
