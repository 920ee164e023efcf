"""Theorem 4 with Corollary 2: linear fills, bounded through their Rademacher complexity."""

import math
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Lasso, Ridge

from mcr_certify.concentration import uniform_gap
from mcr_certify.data.space import FeatureSpace, encode
from mcr_certify.data.split import Split


@dataclass(frozen=True)
class LinearFills:
    """Each column is regressed on the columns outside its block, whose gaps hold their means."""

    space: FeatureSpace
    means: np.ndarray  #: of the fitting rows
    intercept_scaling: float
    #: (columns + 1, columns): from each column and a constant `intercept_scaling`, to each column.
    weights: np.ndarray
    norm: int  #: 1 for the lasso, and 2 for ridge regression

    @classmethod
    def fit(cls, split: Split, norm: int, *, penalty: float = 0.01) -> "LinearFills":
        """Fit to the held-out rows. The bound is uniform, so they may be its training rows too.

        The `penalty` is per row. On standardised columns it costs little accuracy, and keeps the
        norm small.
        """
        fitting = split.points[split.fitting]
        width = fitting.shape[1]
        means = np.nanmean(fitting, axis=0)
        weights = np.zeros((width + 1, width))
        fills = cls(split.space, means, split.intercept_scaling, weights, norm)
        alpha = penalty * max(np.nanvar(fitting, axis=0).mean(), 1e-300)

        for block, rows in split.observed_blocks:
            points = split.points[rows]
            in_block = split.space.by_cell(block)
            intercepts = means[in_block]
            if len(points) and not in_block.all():
                model = Lasso(alpha) if norm == 1 else Ridge(alpha * len(points))
                # The bound holds for whatever weights come out.
                with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                    model.fit(fills._inputs(points)[:, :-1][:, ~in_block], points[:, in_block])
                slopes = model.coef_.reshape(in_block.sum(), -1).T
                weights[np.ix_(np.flatnonzero(~in_block), in_block)] = slopes
                intercepts = model.intercept_
            weights[-1, in_block] = intercepts / split.intercept_scaling
        return fills

    def fill(self, frame: pd.DataFrame) -> np.ndarray:
        """The rows as points, with fills in their gaps."""
        points = self.space.transform(encode(self.space.schema, frame))
        return np.where(np.isnan(points), self._predict(points), points)

    def squared_error(
        self, points: np.ndarray, in_block: np.ndarray, delta: float
    ) -> tuple[float, float]:
        """A block's error on the `points` that it was trained on, and a bound on its mean."""
        widths = np.ptp(self.space.corners, axis=0)
        if not len(points):
            return 0.0, float(widths[in_block] @ widths[in_block])
        errors = (self._predict(points) - points)[:, in_block]
        training_error = float((errors**2).sum(axis=1).mean())

        is_input = np.append(~in_block, True)
        spread = self._row_norm(np.mean(self._inputs(points)[:, is_input] ** 2, axis=0))
        radius = self._row_norm(np.max(self._inputs(self.space.corners)[:, is_input] ** 2, axis=0))
        column_delta = delta / in_block.sum()
        bound = training_error
        for column in np.flatnonzero(in_block & (widths > 0)):
            # The loss is (clipped fill - value)^2: its slope is 2 widths, and its ceiling width^2.
            lipschitz = 2 * widths[column] * np.linalg.norm(self.weights[:, column], self.norm)
            ceiling = widths[column] ** 2
            bound += sum(uniform_gap(lipschitz, spread, radius, ceiling, len(points), column_delta))
        return training_error, bound

    def _row_norm(self, mean_squares: np.ndarray) -> float:
        """B of Lemma 3, from each input's mean square. For the lasso it is by Massart's lemma."""
        if self.norm == 2:
            return math.sqrt(mean_squares.sum())
        return math.sqrt(mean_squares.max() * 2 * math.log(2 * len(mean_squares)))

    def _inputs(self, points: np.ndarray) -> np.ndarray:
        with_means = np.where(np.isnan(points), self.means, points)
        return np.column_stack([with_means, np.full(len(points), self.intercept_scaling)])

    def _predict(self, points: np.ndarray) -> np.ndarray:
        return (self._inputs(points) @ self.weights).clip(*self.space.corners)
