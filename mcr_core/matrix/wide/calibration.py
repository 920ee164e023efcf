"""A wide blend's intervals and draws: the factor model's spread, set right by held-out errors."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from mcr_core.data.dataset import Dataset
from mcr_core.data.factors import FactorModel, Posterior
from mcr_core.matrix.residuals import probabilities
from mcr_core.matrix.wide.task import WideTask
from mcr_core.stacking.intervals import Intervals
from mcr_core.stacking.task import HeldOut
from mcr_core.storage.state import stored

CONSTANT_ROWS = 10  # a column that has one value this often is taken to have no other
MAX_SCORE = 20  # typical errors; beyond it, one cell's would swamp the variance of the draws


class Rows(NamedTuple):
    filled: np.ndarray
    posterior: Posterior
    cells: tuple[np.ndarray, ...]  #: the gaps of numbers
    spreads: np.ndarray  #: the size of error to expect in each


@stored("wide-spread")
@dataclass(frozen=True)
class Spread:
    """What the size of an error may depend on."""

    factors: FactorModel
    rates: np.ndarray
    lowest: np.ndarray

    @classmethod
    def of(cls, data: Dataset) -> "Spread":
        rates = np.isnan(data.values).mean(axis=0)
        return cls(data.censored_factors, rates, np.fmin.reduce(data.values, axis=0))

    def features(
        self, rows: Posterior, cells: tuple[np.ndarray, ...], fills: np.ndarray
    ) -> np.ndarray:
        row, column = cells
        centre, scale = self.factors.centre[column], self.factors.scale[column]
        heights = [(fills - end) / scale for end in (centre, self.lowest[column])]
        sizes = rows.deviation[cells] / scale, rows.noisiness[row, 0], self.rates[column]
        return np.column_stack([*heights, *sizes]).clip(-1e6, 1e6).astype(np.float32)


@stored("wide-calibration")
@dataclass(frozen=True)
class WideCalibration:
    """It has the methods of `Calibration`."""

    spread: Spread
    intervals: Intervals
    strata: np.ndarray  #: of each column; -1 for one whose gaps get no error
    one_hot: tuple[tuple[int, ...], ...]
    tested: np.ndarray  #: (2, cells): the row and column of each hidden value that is a real one
    outcomes: np.ndarray  #: (2, cells): that value, and its fill
    seed: int

    @classmethod
    def fit(cls, task: WideTask, fills: np.ndarray, seed: int) -> "WideCalibration":
        data, cells, spread = task.data, task.held_out, Spread.of(task.data)
        centre, scale = task.centre[cells.column], task.scale[cells.column]
        truth, fills = centre + scale * cells.truth, centre + scale * fills
        scores, features = truth - fills, np.zeros((len(fills), 5), np.float32)
        rows, start = np.zeros(len(fills), np.int32), 0
        for index, fold in enumerate(task.folds):
            own, model = cells.fold == index, Spread.of(fold.training)
            posterior = model.factors.condition(fold.shown)
            scores[own] /= posterior.deviation[fold.cells]
            features[own] = model.features(posterior, fold.cells, fills[own])
            rows[own], start = start + fold.cells[0], start + len(fold.shown)
        constant = (data.values == spread.lowest).sum(axis=0) >= np.maximum(
            CONSTANT_ROWS, (~np.isnan(data.values)).sum(axis=0)
        )
        strata = np.where(constant | data.is_level | np.isnan(spread.lowest), -1, task.group_of)
        used, real = strata[cells.column] >= 0, ~data.is_censored[cells.column]
        numbers = replace(cells, **{f.name: getattr(cells, f.name)[used] for f in fields(HeldOut)})
        intervals = Intervals.fit(
            numbers, scores[used].clip(-1e6, 1e6), features[used], numbers.group
        )
        tested = np.array([rows, cells.column], np.int32)[:, real]
        outcomes = np.array([truth, fills])[:, real]
        return cls(spread, intervals, strata, data.one_hot, tested, outcomes, seed)

    @property
    def is_empty(self) -> np.ndarray:
        return np.isnan(self.spread.lowest)

    @property
    def is_censored(self) -> np.ndarray:
        censoring = self.spread.factors.censoring
        return censoring.columns if censoring else np.zeros(len(self.strata), bool)

    def rows(self, values: np.ndarray, filled: np.ndarray, whole: np.ndarray) -> Rows:
        posterior = self.spread.factors.condition(values)
        cells = np.nonzero(np.isnan(values) & (self.strata >= 0))
        features = self.spread.features(posterior, cells, filled[cells])
        spreads = self.intervals.spreads(features, self.strata[cells[1]])
        return Rows(filled, posterior, cells, spreads * posterior.deviation[cells])

    def limits(self, rows: Rows, coverage: float) -> np.ndarray:
        half = np.zeros(rows.filled.shape)
        half[rows.cells] = rows.spreads * self.intervals.quantiles(
            coverage, self.strata[rows.cells[1]]
        )
        return np.array([rows.filled - half, rows.filled + half])

    def draws(self, rows: Rows, seeds: list[int], rng: np.random.Generator) -> np.ndarray:
        """A Gaussian copula: the factor model's dependence, and the held-out errors' shape."""
        draws, scores = np.repeat(rows.filled[None], len(seeds), axis=0), self._scores
        for draw, seed in zip(draws, seeds, strict=True):
            normals = self.spread.factors.draw_errors(rows.posterior, seed, rng)[rows.cells]
            ranks = (ndtr(normals) * len(scores)).astype(int).clip(max=len(scores) - 1)
            draw[rows.cells] += rows.spreads * (scores[ranks] if len(scores) else normals)
            for levels in map(list, self.one_hot):
                steps = probabilities(draw[:, levels]).cumsum(axis=1)[:, :-1]
                draw[:, levels] = np.eye(len(levels))[(steps < rng.random((len(draw), 1))).sum(1)]
        return draws

    def held_out(self) -> tuple[np.ndarray, np.ndarray]:
        both = np.full((2, self.tested[0].max(initial=-1) + 1, len(self.strata)), np.nan)
        both[:, *self.tested] = self.outcomes
        return both[0], both[1]

    def held_out_draws(self, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """None, as no block is hidden on its own."""
        shape = (0, len(self.strata))
        return np.zeros(0, int), np.zeros(shape, bool), np.zeros((count, *shape))

    @cached_property
    def _scores(self) -> np.ndarray:
        return np.sort(self.intervals.scores).clip(-MAX_SCORE, MAX_SCORE)
