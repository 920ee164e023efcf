"""The engine's task for a matrix: which cells share weights, and how a fill is scored."""

from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from mcr_core.data.dataset import Dataset
from mcr_core.data.rest import Rest, enlarged
from mcr_core.imputers.base import ArrayImputer, fill_matrix, fit_matrix
from mcr_core.matrix.extremes import Extremes
from mcr_core.matrix.masking import mask_rows
from mcr_core.runtime.randomness import draw_seed
from mcr_core.stacking.candidates import Candidate
from mcr_core.stacking.task import HeldOut, Task

LARGE_ROWS = 8000  # from here on a fold is a tenth, and costly candidates are not refitted
NEGLIGIBLE = 0.02  # a weight that lowers a squared error by well under a thousandth
LARGE_MIN_SHARE = 0.08  # In a large table, filling with one more model takes longer than the fit.


class MatrixTask(Task):
    """Weights are shared by isolated gaps or whole blocks, then by a block, then by a variable."""

    prior_rows, picklable = (10, 100, 400), True
    larger: Dataset | None = None  #: the fold's training data, with rows from beyond the sample

    def __init__(self, data: Dataset, cv: Any, progress: bool, rng: np.random.Generator) -> None:
        self.data, self.progress = data, progress
        self.cv = (10 if len(data.values) >= LARGE_ROWS else 5) if cv is None else cv
        self.training, self.masked = mask_rows(data, self.cv, rng)
        # One seed for all, so that the network with and without MCR differ in that alone.
        self.seed, self.n_folds = draw_seed(rng), len(self.training)
        gaps, width = data.gaps, data.values.shape[1]
        self.scale = data.scaler.scale
        # An empty column is in no variable, and takes the last group, which is never tested.
        self.variable_of, block_of = np.full(width, len(gaps.variables)), np.full(width, -1)
        for labels, members in ((self.variable_of, gaps.variables), (block_of, gaps.blocks)):
            for index, columns in enumerate(members):
                labels[columns] = index
        blocks = [*(block_of[variable[0]] for variable in gaps.variables), -1]
        self.groups = np.array(
            [
                (whole, block if whole else -1, variable)
                for whole in (0, 1)
                for variable, block in enumerate(blocks)
            ]
        )
        self.held_out = self._cells()
        for each in (data, *self.training):
            _ = each.linear  # here once, and not in every process that fits a candidate

    def enlarge(self, rest: Rest, seconds: float) -> None:
        """With several folds, known values are so scarce that the sample holds them all. A splitter
        may hold out the future, which the other rows would give away.
        """
        if self.n_folds == 1 and isinstance(self.cv, int):
            self.larger = enlarged(self.training[0], rest, seconds)
        if self.larger:
            self.min_share = LARGE_MIN_SHARE

    def column_weights(self, weights: np.ndarray) -> np.ndarray:
        """(2, candidates, columns): for isolated gaps, then for whole blocks. A negligible weight
        becomes 0, so that a candidate which serves a few columns is not run for the others' gaps.
        """
        weights = np.where(weights < np.minimum(NEGLIGIBLE, 0.5 / weights.shape[1]), 0, weights)
        weights /= weights.sum(axis=1, keepdims=True)
        return weights.reshape(2, -1, weights.shape[1])[:, self.variable_of].mT.copy()

    def with_draft(self, candidate: Candidate) -> Candidate:
        if not isinstance(candidate.estimator, ArrayImputer):
            return candidate
        return replace(candidate, draft=candidate.estimator.draft(self.data))

    def without_rows(self) -> Self:
        task = copy(self)
        task._extremes = [None, None]
        return task

    def fit(self, candidate: Candidate, fold: int | None) -> Any:
        imputer = candidate.estimator
        optional = fold is not None and not candidate.required
        if optional and isinstance(imputer, ArrayImputer) and not imputer.suits(self.data):
            return None
        data = self.data if fold is None else self.training[fold]
        data = self.larger if self.larger and is_scalable(candidate) else data
        return fit_matrix(imputer, data, self.seed, self.progress)

    def refit(self, candidate: Candidate, model: Any, weights: np.ndarray) -> Any:
        enough = candidate.costly and len(self.data.values) >= LARGE_ROWS
        enough |= bool(self.larger) and is_scalable(candidate)
        return model if enough and model is not None else self.fit(candidate, None)

    def predict(self, models: list[Any], fold: int) -> np.ndarray:
        masked, fills = self.masked.take(self.masked.fold == fold), []
        for model in models:
            filled = np.array(fill_matrix(model, masked.shown), float)
            for half in (0, 1):
                rows = masked.outlier & (masked.origin % 2 == half)
                if rows.any() and (extremes := self._extremes[1 - half]):
                    extremes.adjust(masked.shown[rows], own := filled[rows])
                    filled[rows] = own
            fills.append(self.data.scaler.standardise(filled)[masked.asked])
        return np.column_stack(fills)

    def loss(self, fills: np.ndarray) -> np.ndarray:
        """The squared error against the untouched value; for a category, 1 if it is wrong."""
        masked, cells = self.masked, self.held_out
        truth = self.data.scaler.standardise(self.data.untrimmed[masked.origin])
        guesses = np.zeros(truth.shape)
        guesses[masked.asked] = fills
        losses = (guesses - truth) ** 2
        for levels in map(list, self.data.one_hot):
            wrong = guesses[:, levels].argmax(axis=1) != truth[:, levels].argmax(axis=1)
            losses[:, levels] = wrong[:, None]
        loss = losses[masked.asked]
        # A splitter's folds may differ from the rest on purpose, as the future does.
        if not isinstance(self.cv, int):
            return loss
        return loss * self._tail_correction(loss, truth[masked.asked] ** 2)[cells.column]

    def _tail_correction(self, loss: np.ndarray, squares: np.ndarray) -> np.ndarray:
        """A factor for each column's mean loss: the regression estimator of survey sampling.

        A long tail makes that mean depend on which large values happened to be held out. How large
        they are is known for all rows, and corrects it.
        """
        cells, scaler = self.held_out, self.data.scaler

        def mean(terms: np.ndarray) -> np.ndarray:
            weights = cells.importance, cells.importance * terms
            total, weighted = (np.bincount(cells.column, w, len(self.scale)) for w in weights)
            return weighted / np.maximum(total, 1e-300)

        usual, tested = mean(loss), mean(squares)
        centred = squares - tested[cells.column]
        slope = mean(loss * centred) / np.maximum(mean(centred**2), 1e-12)
        slope = slope.clip(0, usual / np.maximum(tested, 1e-12)) * ~scaler.is_level
        known = np.nanmean(scaler.standardise(self.data.untrimmed) ** 2, axis=0)
        return 1 + slope * (known - tested) / np.maximum(usual, 1e-300)

    @cached_property
    def _extremes(self) -> list[Extremes | None]:
        """From each half of the rows, for the outliers in the other."""
        return [Extremes.collect(self.data, slice(half, None, 2)) for half in (0, 1)]

    def _cells(self) -> HeldOut:
        data, masked, width = self.data, self.masked, len(self.scale)
        row, column = np.nonzero(masked.asked)
        whole = np.array([pattern.whole for pattern in masked.patterns], int)[masked.pattern[row]]
        truth = data.untrimmed[masked.origin[row], column]
        fenced = truth.clip(*(fence[column] for fence in data.scaler.fences()))
        truth = np.where(masked.outlier[row], truth, fenced)
        means = np.array([column_means(fold.values) for fold in self.training]).reshape(-1, width)
        # The tested cells of a column share its gaps of their kind. A category counts once.
        gaps = np.array([data.gaps.isolated_rates, data.gaps.rates - data.gaps.isolated_rates])
        gaps /= np.bincount(self.variable_of)[self.variable_of]
        kind = whole * width + column
        shares = masked.weight[row] / np.bincount(kind, masked.weight[row])[kind]
        centre, scale = data.scaler.centre[column], self.scale[column]
        return HeldOut(
            truth=(truth - centre) / scale,
            baseline=(means[masked.fold[row], column] - centre) / scale,
            unit=masked.unit[row],
            row=row,
            fold=masked.fold[row],
            column=column,
            group=whole * len(self.groups) // 2 + self.variable_of[column],
            importance=gaps.clip(0)[whole, column] * shares,
            outlier=masked.outlier[row],
        )


def is_scalable(candidate: Candidate) -> bool:
    return getattr(candidate.estimator, "scalable", False)


def column_means(values: np.ndarray) -> np.ndarray:
    return np.nansum(values, axis=0) / (~np.isnan(values)).sum(axis=0).clip(1)
