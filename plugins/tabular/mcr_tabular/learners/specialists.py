"""Models of a single column, which take the place of the blend's best guesses there."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from mcr_core import BlendImputer, stored
from mcr_tabular.learners.levels import LevelForest
from mcr_tabular.schema import Schema

FOLDS, TESTED_ROWS = 5, 1000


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


@stored("many-levels")
@dataclass(frozen=True)
class ManyLevels:
    """For a category whose rare levels share a column in the blend."""

    predictors: list[int]
    forest: LevelForest
    errors: tuple[float, float, float]  #: its own, the commonest level's, and its standard error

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
    ) -> "ManyLevels":
        """`filled` is the expanded matrix, filled without sight of this column."""
        rows = np.flatnonzero(~np.isnan(known[:, index]))
        inputs = _inputs(schema, predictors, filled, known)[rows]
        levels = known[rows, index].astype(int)
        count = int(levels.max()) + 1
        units = np.unique(rows if groups is None else groups[rows], return_inverse=True)[1]
        folds, misses = rng.permutation(units.max() + 1)[units] % FOLDS, np.zeros(0)
        for tested in (folds == fold for fold in np.unique(folds)):
            if len(misses) < TESTED_ROWS and not tested.all():
                forest = LevelForest.fit(inputs[~tested], levels[~tested], count, rng)
                misses = np.append(
                    misses, forest.votes(inputs[tested]).argmax(axis=1) != levels[tested]
                )
        misses = misses if len(misses) else np.full(1, np.nan)
        errors = misses.mean(), np.mean(levels > 0), misses.std() / np.sqrt(len(misses))
        count = len(schema.columns[index].all_levels)  # type: ignore[union-attr]
        return cls(predictors, LevelForest.fit(inputs, levels, count, rng), errors)

    def votes(self, schema: Schema, filled: np.ndarray, known: np.ndarray) -> csr_array:
        return self.forest.votes(_inputs(schema, self.predictors, filled, known))


def _inputs(
    schema: Schema, predictors: list[int], filled: np.ndarray, known: np.ndarray
) -> np.ndarray:
    """Another such category's rare levels are told apart by their numbers."""
    rare = [index for index in predictors if getattr(schema.columns[index], "rare", False)]
    parts = [filled[:, schema.spans[index]] for index in predictors]
    return np.hstack([*parts, np.nan_to_num(known[:, rare]), np.zeros((len(known), 1))]).clip(
        -1e30, 1e30
    )
