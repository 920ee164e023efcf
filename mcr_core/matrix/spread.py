"""How large an error to expect in each gap of a matrix."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mcr_core.matrix.residuals import FilledRows, Residuals
from mcr_core.stacking.intervals import Intervals
from mcr_core.stacking.tabulated import TabulatedIntervals
from mcr_core.storage.state import stored

SHARED_ROWS = 3  # what the table's usual ratio of errors is worth against a column's own
CHANCE = 9  # a squared correlation, times the rows, that noise seldom reaches


@dataclass(frozen=True)
class Spreads:
    """Filled rows, with two sizes for each gap."""

    rows: FilledRows
    linear_sd: np.ndarray  #: the linear model's, which knows what else the row lacks
    spread: np.ndarray  #: the mean absolute error to expect

    def take(self, rows: np.ndarray) -> "Spreads":
        return Spreads(self.rows.take(rows), self.linear_sd[rows], self.spread[rows])


@stored("error-scale")
@dataclass(frozen=True)
class ErrorScale:
    """The linear model's standard deviation, times a ratio for the column, times the factor that
    some intervals give for a gap's features.
    """

    held_out: Residuals  #: of which it needs no row
    #: (patterns + 1, columns). The last row, which the pattern -1 picks, is for gaps that no
    #: pattern stands for.
    ratios: np.ndarray
    inputs: np.ndarray  #: the columns whose own values are features

    def spreads(self, rows: FilledRows, intervals: Intervals | TabulatedIntervals) -> Spreads:
        linear_sd = self.held_out.linear.gaussian.deviations(rows.holed)
        spread = self.base(rows, linear_sd)
        cells = np.nonzero(rows.gaps & self.held_out.is_number)
        features = self.features(rows, linear_sd, cells)
        spread[cells] *= intervals.spreads(features, rows.pattern[cells])
        return Spreads(rows, linear_sd, spread)

    def limits(
        self, rows: FilledRows, intervals: Intervals | TabulatedIntervals, coverage: float
    ) -> np.ndarray:
        """Each pattern has its own conformal quantile. A gap that none stands for has no limits."""
        patterns = np.arange(len(self.held_out.columns))
        quantiles = np.append(intervals.quantiles(coverage, patterns), np.inf)
        spread = self.spreads(rows, intervals).spread
        half = np.where(rows.gaps, quantiles[rows.pattern], 0) * spread
        half = np.where(self.held_out.is_number, half, 0)
        return self.held_out.linear.scaler.restore(
            np.array([rows.filled - half, rows.filled + half])
        )

    def base(self, rows: FilledRows, linear_sd: np.ndarray) -> np.ndarray:
        return linear_sd * self.ratios[rows.pattern, np.arange(rows.gaps.shape[1])]

    def features(
        self, rows: FilledRows, linear_sd: np.ndarray, cells: tuple[np.ndarray, ...]
    ) -> np.ndarray:
        gaussian, context = self.held_out.linear.gaussian, self.held_out.context(rows)
        base = self.base(rows, linear_sd)[cells]
        nonlinearity = np.abs(rows.filled - gaussian.fill(rows.holed))[cells] / base
        # How badly the row's known values fit the linear model.
        misfit = np.abs((rows.filled - gaussian.mean) @ gaussian.precision)
        misfit = misfit * ~rows.gaps / np.sqrt(gaussian.precision.diagonal())
        misfit = misfit.sum(axis=1) / np.maximum((~rows.gaps).sum(axis=1), 1)
        by_row = np.column_stack([context[:, :8], np.linalg.norm(context, axis=1), misfit])
        by_row = np.hstack([by_row, rows.filled[:, self.inputs]])
        guess = rows.filled[cells]
        of_cell = [
            guess,
            np.abs(guess),
            np.log(base),
            np.log(linear_sd[cells]),
            np.log1p(nonlinearity),
        ]
        by_row, by_cell = (
            each.clip(-1e6, 1e6).astype(np.float32)
            for each in (by_row, np.column_stack([*of_cell, cells[1]]))
        )
        return np.hstack([by_row[cells[0]], by_cell])


class SpreadModel:
    """An error scale, with trees that learn from the held-out errors of all columns together."""

    def __init__(self, held_out: Residuals) -> None:
        self.held_out = held_out
        tested = held_out.tested
        linear_sd = held_out.linear.gaussian.deviations(tested.holed)
        sizes = np.abs(held_out.residuals) / np.where(tested.gaps, linear_sd, 1)
        scored = ~np.isnan(sizes) & held_out.is_number
        usual = sizes[scored].mean() if scored.any() else 0.8
        ratios = np.full((len(held_out.columns) + 1, sizes.shape[1]), usual + 1e-9)
        for of_pattern, rows in zip(ratios, held_out.members, strict=False):
            total = np.nansum(sizes[rows], axis=0) + SHARED_ROWS * of_pattern
            of_pattern[:] = total / (scored[rows].sum(axis=0) + SHARED_ROWS)
        scale = ErrorScale(held_out, ratios, inputs=np.zeros(0, int))
        spread = scale.base(tested, linear_sd)
        relative = np.where(scored, held_out.residuals / np.where(scored, spread, 1), np.nan)
        self.scale = replace(scale, inputs=_telling_columns(held_out, relative))
        row, column = cells = np.nonzero(scored)
        labels = held_out.origins[row], row, column, tested.pattern[cells]
        features = self.scale.features(tested, linear_sd, cells)
        self.intervals = Intervals(
            features, relative[cells], *labels, held_out.seed, held_out.freedom, held_out.grid
        )
        self._linear_sd = linear_sd
        self._relative = relative
        self._cells = cells

    @cached_property
    def tested(self) -> Spreads:
        """The held-out rows, with spreads from trees that never saw them."""
        spread = self.scale.base(self.held_out.tested, self._linear_sd)
        spread[self._cells] *= self.intervals.held_out_spreads
        return Spreads(self.held_out.tested, self._linear_sd, spread)

    @cached_property
    def scores(self) -> np.ndarray:
        """Each held-out error, in units of the spread expected for it."""
        scores = self._relative.copy()
        scores[self._cells] = self.intervals.scores
        return scores

    def spreads(self, rows: FilledRows) -> Spreads:
        return self.scale.spreads(rows, self.intervals)


def _telling_columns(held_out: Residuals, relative: np.ndarray) -> np.ndarray:
    """The columns whose value, or its distance from the mean, goes most with an error's size.

    The main axes mix such a column with the others, and trees would blur what it tells.
    """
    excess = np.zeros(relative.shape[1])
    for rows in held_out.members:
        if len(rows := rows[~np.isnan(relative[rows]).all(axis=1)]):
            sizes = np.nanmean(np.sqrt(np.abs(relative[rows])), axis=1)
            for values in (held_out.tested.filled[rows], np.abs(held_out.tested.filled[rows])):
                a, b = sizes - sizes.mean(), values - values.mean(axis=0)
                squares = len(rows) * (a @ b) ** 2 / (a @ a * (b**2).sum(axis=0) + 1e-12)
                excess += (squares - CHANCE).clip(0)
    best = np.argsort(-excess, kind="stable")[: held_out.n_inputs]
    return best[excess[best] > 0]
