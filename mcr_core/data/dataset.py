"""The rows that an imputer learns from."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from sklearn.model_selection import BaseCrossValidator

from mcr_core.data.gaps import Gaps
from mcr_core.data.linear import SCARCE_SHARE, LinearModel, fit_gaussian
from mcr_core.data.sampling import priority_ranks
from mcr_core.data.scaling import Scaler
from mcr_core.errors import MCRError
from mcr_core.runtime.randomness import draw_seed

#: Candidates are validated on a sample of at most this many rows and cells.
MAX_ROWS = 50_000
MAX_CELLS = 10_000_000
#: Most imputers keep a covariance of all the columns, which at this width takes 200 MB.
MAX_COLUMNS = 5000
MAX_WIDE_COLUMNS = 25_000
#: If more of the rows hold an outlier, these are no accidents, and the rows are learned from.
MAX_OUTLIER_SHARE = 0.05

#: A number of folds, or a scikit-learn splitter.
Splitter = int | BaseCrossValidator
#: The rows of a large table that are not in its sample. It takes a function of one part's values
#: and their ranks, and gives the result for each part.
Rest = Callable[[Callable[[np.ndarray, np.ndarray], Any]], Iterable[Any]]


@dataclass(frozen=True)
class MatrixInput:
    """The arguments of `ArrayImputer.fit`, once they are checked."""

    values: np.ndarray
    one_hot: Sequence[Sequence[int]]
    groups: np.ndarray | None
    names: list[str]
    rest: Rest | None


@dataclass(frozen=True)
class Dataset:
    """Training rows, with what several candidates would otherwise each work out.

    Attributes
    ----------
    values : array of shape (rows, columns)
        NaN marks a gap. Rows with an outlier are left out.
    one_hot : tuple of tuples of int
        The groups of columns that each spell one category.
    groups : array of shape (rows,), or None
        Rows with the same label are held out together.
    gaps : Gaps
        The patterns of gaps to expect.
    effort : float
        The time budget of one fit, in seconds on two cores. Imputers size themselves to it by
        formula, never by the clock, so that the same seed gives the same result on any machine.
    untrimmed : array
        The whole sample, outliers included. No candidate learns from it.
    kept, sampled : array of int
        Each row's place in `untrimmed`, and the place of each of those in the caller's matrix.
    wide : bool
        If so, nothing may be quadratic in the columns, and `gaps` has no blocks.
    shifted : bool
        Whether the blend found that the rows with gaps lie far from the known rows.
    scarce_share : float, or one for each column
        In `linear`, a block that a smaller share of the rows have gets a regression of its own. EM
        also crawls where the rows that lack a block lie far from the others, however few they are.
    negligible_rate : float
        A block that a smaller share of the rows lack may go without a model of its own.
    """

    values: np.ndarray
    one_hot: tuple[tuple[int, ...], ...]
    groups: np.ndarray | None
    gaps: Gaps
    effort: float
    untrimmed: np.ndarray
    kept: np.ndarray | None = None
    sampled: np.ndarray | None = None
    wide: bool = False
    shifted: bool = False
    scarce_share: np.ndarray | float = SCARCE_SHARE
    negligible_rate: float = 0.0

    @staticmethod
    def check_width(width: int, wide: bool = True) -> None:
        """Refuse more columns than the imputers of wide matrices take, or than the others do."""
        if width > MAX_WIDE_COLUMNS:
            raise MCRError(
                f"{width:,} columns are more than the limit of {MAX_WIDE_COLUMNS:,}. "
                "Fill related columns in separate runs, or reduce them first."
            )
        if width > MAX_COLUMNS and not wide:
            raise MCRError(
                f"{width:,} columns are more than the limit of {MAX_COLUMNS:,} for these imputers. "
                f"The default blend takes {MAX_WIDE_COLUMNS:,}, if no network is set and the "
                "plugin for tables is installed."
            )

    @staticmethod
    def sample_size(width: int) -> int:
        """How many rows of this width `prepare` keeps at most."""
        return min(MAX_ROWS, MAX_CELLS // width)

    @staticmethod
    def rank_rows(values: np.ndarray, one_hot: Sequence[Sequence[int]], seed: int) -> np.ndarray:
        """Of too many rows, `prepare` keeps those with the lowest ranks."""
        levels = [np.nan_to_num(values[:, list(columns)]).argmax(axis=1) for columns in one_hot]
        return priority_ranks(~np.isnan(values), levels, np.random.default_rng(seed))

    @classmethod
    def prepare(
        cls,
        values: np.ndarray,
        one_hot: Sequence[Sequence[int]],
        groups: np.ndarray | None,
        rng: np.random.Generator,
        wide: bool = False,
    ) -> Self:
        """Sample a huge matrix, find its patterns of gaps, and set aside rows with an outlier."""
        levels = tuple(tuple(map(int, columns)) for columns in one_hot)
        sampled = np.arange(len(values))
        size = cls.sample_size(values.shape[1])
        if len(values) > size:
            sampled = np.sort(np.argsort(cls.rank_rows(values, levels, draw_seed(rng)))[:size])
        untrimmed = values[sampled]
        gaps = Gaps.find(np.isnan(untrimmed), levels, not wide)
        if wide:  # Among so many columns, every row has an outlier.
            kept = np.arange(len(sampled))
            trimmed = untrimmed
            seconds = 2.0
        else:
            scaler = Scaler.fit(untrimmed, levels)
            kept = _rows_without_outliers(untrimmed, scaler, gaps)
            trimmed = untrimmed[kept].clip(*scaler.fences())
            seconds = _seconds_for_a_fit(len(kept), gaps)
        labels = None if groups is None else groups[sampled[kept]]
        return cls(trimmed, levels, labels, gaps, seconds, untrimmed, kept, sampled, wide)

    def take(self, rows: np.ndarray) -> Self:
        """Some of the rows, still expecting the whole table's gaps."""
        groups = None if self.groups is None else self.groups[rows]
        return replace(self, values=self.values[rows], groups=groups, kept=self.places[rows])

    @property
    def places(self) -> np.ndarray:
        """Each row's place in `untrimmed`."""
        return np.arange(len(self.values)) if self.kept is None else self.kept

    @cached_property
    def means(self) -> np.ndarray:
        """Of each column's known values; 0 for an empty one."""
        return np.nansum(self.values, axis=0) / (~np.isnan(self.values)).sum(axis=0).clip(1)

    @cached_property
    def scaler(self) -> Scaler:
        return Scaler.fit(self.values, self.one_hot)

    @cached_property
    def scaled(self) -> np.ndarray:
        return self.scaler.standardise(self.values)

    @cached_property
    def linear(self) -> LinearModel:
        is_level = self.scaler.is_level
        seconds = self.effort / 4
        gaussian = fit_gaussian(self.scaled, self.gaps, is_level, seconds, self.scarce_share)
        return LinearModel(self.scaler, gaussian)

    @cached_property
    def filled(self) -> np.ndarray:
        """The scaled rows, with linear fills."""
        return self.linear.gaussian.fill(self.scaled)

    @cached_property
    def is_level(self) -> np.ndarray:
        levels = [column for columns in self.one_hot for column in columns]
        return np.isin(np.arange(self.values.shape[1]), levels)


def _rows_without_outliers(values: np.ndarray, scaler: Scaler, gaps: Gaps) -> np.ndarray:
    has_outlier = scaler.beyond(values).sum(axis=1) > 0
    # Outliers that are common among all rows stay, and so do those that scarce pairs cannot spare.
    for among in (np.ones(len(values), bool), gaps.pairs(values, gaps.blocks[0])):
        if has_outlier[among].sum() > MAX_OUTLIER_SHARE * among.sum():
            has_outlier &= ~among
    return np.flatnonzero(~has_outlier)


def _seconds_for_a_fit(n_rows: int, gaps: Gaps, *, max_seconds: float = 15) -> float:
    """A second for each thousand rows."""
    n_gapped = np.count_nonzero([gaps.rates[variable[0]] for variable in gaps.variables])
    # Isolated gaps gain under 1% from twice the time, as the rest of their row says so much.
    min_seconds = 1 if len(gaps.blocks) == n_gapped else 2
    return float(np.clip(n_rows / 1000, min_seconds, max_seconds))
