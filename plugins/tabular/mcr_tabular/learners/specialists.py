"""Models of a single column, which take the place of the blend's best guesses there."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from mcr_core import BlendImputer, stored
from mcr_tabular.learners.discriminant import LevelDiscriminant
from mcr_tabular.learners.levels import LevelForest
from mcr_tabular.learners.tobit import Tobit
from mcr_tabular.rules.constraints import Rules
from mcr_tabular.schema import Schema

FOLDS, TESTED_ROWS = 5, 1000
#: It takes the inputs, their levels and the number of levels.
Learner = Callable[[np.ndarray, np.ndarray, int], LevelForest | LevelDiscriminant]


@stored("column-blend")
@dataclass(frozen=True)
class ColumnBlend:
    """For a column with its own predictors or its own imputer."""

    places: np.ndarray  #: in the expanded matrix, the column's own first
    blend: BlendImputer

    @classmethod
    def fit(
        cls,
        blend: BlendImputer,
        schema: Schema,
        columns: list[int],
        values: np.ndarray,
        groups: Any,
    ) -> "ColumnBlend":
        part = Schema([schema.columns[index] for index in columns], {})
        places = np.r_[*(schema.spans[index] for index in columns)]
        blend.fit(values[:, places], groups=groups, one_hot=part.one_hot, names=part.labels)
        return cls(places, blend)

    @property
    def errors(self) -> tuple[float, float, float]:
        report = self.blend.report_
        return report.errors[0], report.baseline_errors[0], report.standard_errors[0]

    @property
    def error_with_rows(self) -> float:
        """NaN unless it was fitted to hold none."""
        cost = self.blend.report_.without_rows
        return cost.usual_errors[0] if cost else math.nan


@stored("many-levels")
@dataclass(frozen=True)
class ManyLevels:
    """For a category whose rare levels share a column in the blend."""

    predictors: list[int]
    forest: LevelForest | LevelDiscriminant  #: the latter in a model that holds no rows
    errors: tuple[float, float, float]  #: its own, the commonest level's, and its standard error
    error_with_rows: float = math.nan  #: a forest's, on the same rows, where it has none

    @classmethod
    def fit(
        cls,
        schema: Schema,
        index: int,
        predictors: list[int],
        filled: np.ndarray,
        known: np.ndarray,
        groups: Any,
        rng: np.random.Generator,
        keep_rows: bool = True,
    ) -> "ManyLevels":
        """`filled` is the expanded matrix, filled without sight of this column."""
        rows = np.flatnonzero(~np.isnan(known[:, index]))
        inputs = _inputs(schema, predictors, filled, known)[rows]
        levels = known[rows, index].astype(int)
        units = np.unique(rows if groups is None else groups[rows], return_inverse=True)[1]
        folds = rng.permutation(units.max() + 1)[units] % FOLDS
        learn: Learner = partial(LevelForest.fit, rng=rng)
        misses = _misses(learn, inputs, levels, folds)
        error_with_rows = math.nan
        if not keep_rows:
            error_with_rows = misses.mean()
            learn = partial(LevelDiscriminant.fit, min_rows=BlendImputer.min_pooled_rows)
            misses = _misses(learn, inputs, levels, folds)
        errors = misses.mean(), np.mean(levels > 0), misses.std() / np.sqrt(len(misses))
        count = len(schema.columns[index].all_levels)  # type: ignore[union-attr]
        return cls(predictors, learn(inputs, levels, count), errors, error_with_rows)

    def votes(self, schema: Schema, filled: np.ndarray, known: np.ndarray) -> csr_array:
        return self.forest.votes(_inputs(schema, self.predictors, filled, known))


@stored("censored-column")
@dataclass(frozen=True)
class CensoredColumn:
    """For a column whose gaps lie beyond its values, where no rows are kept to draw them from."""

    predictors: list[int]
    tobit: Tobit

    @classmethod
    def fit(
        cls, rules: Rules, index: int, predictors: list[int], filled: np.ndarray, known: np.ndarray
    ) -> "CensoredColumn":
        """`filled` is the expanded matrix, filled without sight of this column."""
        values = known[:, index]
        limits = np.where(np.isnan(values), _limits(rules, index, known), values)
        logged = getattr(rules.schema.columns[index], "low", -1) >= 0 and np.nanmin(values) > 0
        # A row whose limit is itself a gap, or 0, says nothing.
        usable = ~np.isnan(values) | (limits[0] < limits[1])
        inputs = _inputs(rules.schema, predictors, filled, known)
        return cls(predictors, Tobit.fit(inputs[usable], limits[:, usable], bool(logged)))

    def guess(self, rules: Rules, index: int, filled: np.ndarray, known: np.ndarray) -> np.ndarray:
        inputs = _inputs(rules.schema, self.predictors, filled, known)
        return self.tobit.guess(inputs, _limits(rules, index, known))


def _limits(rules: Rules, index: int, known: np.ndarray) -> np.ndarray:
    return np.array([np.broadcast_to(end, len(known)) for end in rules.limits(index, known.T)])


def _misses(
    learn: Learner, inputs: np.ndarray, levels: np.ndarray, folds: np.ndarray
) -> np.ndarray:
    """1 for each held-out row whose level is guessed wrong. One NaN if none can be held out."""
    misses = np.zeros(0)
    for tested in (folds == fold for fold in np.unique(folds)):
        if len(misses) < TESTED_ROWS and not tested.all():
            model = learn(inputs[~tested], levels[~tested], int(levels.max()) + 1)
            misses = np.append(misses, model.votes(inputs[tested]).argmax(axis=1) != levels[tested])
    return misses if len(misses) else np.full(1, np.nan)


def _inputs(
    schema: Schema, predictors: list[int], filled: np.ndarray, known: np.ndarray
) -> np.ndarray:
    """Another such category's rare levels are told apart by their numbers."""
    rare = [index for index in predictors if getattr(schema.columns[index], "rare", False)]
    parts = [filled[:, schema.spans[index]] for index in predictors]
    return np.hstack([*parts, np.nan_to_num(known[:, rare]), np.zeros((len(known), 1))]).clip(
        -1e30, 1e30
    )
