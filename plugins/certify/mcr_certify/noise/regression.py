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

PENALTY = 0.01  # a row; on standardised columns it costs little accuracy and keeps the norm small


@dataclass(frozen=True)
class LinearImputer:
    """Each column is regressed on the columns outside its block, whose own gaps hold `start`."""

    space: FeatureSpace
    start: np.ndarray
    intercept_scaling: float
    weights: np.ndarray  #: from each column and a constant `intercept_scaling`, to each column
    norm: int  #: 1 or 2

    @classmethod
    def fit(cls, split: Split, norm: int) -> "LinearImputer":
        """On the held-out rows: the bound is uniform, so they may also be its training rows."""
        space, width = split.space, split.values.shape[1]
        start = np.nanmean(split.points[split.fitting], axis=0)
        imputer = cls(space, start, split.intercept_scaling, np.zeros((width + 1, width)), norm)
        size = max(np.nanvar(split.points[split.fitting], axis=0).mean(), 1e-300)
        for block, rows in split.observed:
            known, own = split.points[rows], space.by_cell(block)
            imputer.weights[-1, own] = start[own] / split.intercept_scaling
            if len(known) and not own.all():
                alpha = PENALTY * size
                model = Lasso(alpha) if norm == 1 else Ridge(alpha * len(known))
                # The bound holds for whatever weights come out.
                with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                    model.fit(imputer._inputs(known)[:, :-1][:, ~own], known[:, own])
                slopes = model.coef_.reshape(own.sum(), -1).T
                imputer.weights[np.ix_(np.flatnonzero(~own), own)] = slopes
                imputer.weights[-1, own] = model.intercept_ / split.intercept_scaling
        return imputer

    def fill(self, frame: pd.DataFrame) -> np.ndarray:
        points = self.space.transform(encode(self.space.schema, frame))
        return np.where(np.isnan(points), self._predict(points), points)

    def squared_error(
        self, known: np.ndarray, own: np.ndarray, delta: float
    ) -> tuple[float, float]:
        """A block's error on the rows that it was trained on, and a bound on its expected error."""
        widths = np.ptp(self.space.ends, axis=0)
        if not len(known):
            return 0.0, float(widths[own] @ widths[own])
        trained = float(((self._predict(known) - known)[:, own] ** 2).sum(axis=1).mean())
        used = np.append(~own, True)
        spread = self._spread(np.mean(self._inputs(known)[:, used] ** 2, axis=0))
        radius = self._spread(np.max(self._inputs(self.space.ends)[:, used] ** 2, axis=0))
        bound = trained
        for column in np.flatnonzero(own & (widths > 0)):
            # The loss is (clipped fill - value)^2: its slope is 2 widths, and its ceiling width^2.
            lipschitz = 2 * widths[column] * np.linalg.norm(self.weights[:, column], self.norm)
            ceiling = widths[column] ** 2
            bound += sum(
                uniform_gap(lipschitz, spread, radius, ceiling, len(known), delta / own.sum())
            )
        return trained, bound

    def _spread(self, squares: np.ndarray) -> float:
        """Rademacher complexity is at most the norm, times this, over the root of the rows."""
        if self.norm == 2:
            return math.sqrt(squares.sum())
        return math.sqrt(squares.max() * 2 * math.log(2 * len(squares)))

    def _inputs(self, points: np.ndarray) -> np.ndarray:
        started = np.where(np.isnan(points), self.start, points)
        return np.column_stack([started, np.full(len(points), self.intercept_scaling)])

    def _predict(self, points: np.ndarray) -> np.ndarray:
        return (self._inputs(points) @ self.weights).clip(*self.space.ends)
