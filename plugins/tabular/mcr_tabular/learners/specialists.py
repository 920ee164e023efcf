"""Models of a single column, which take the place of the blend's best guesses there.

They read a table in two forms. `known` is compact, with its gaps. `filled` is the blend's expanded
matrix with its gaps filled; for a fit, it is filled without sight of the column itself.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.sparse import csr_array

from mcr_core import BlendImputer, stored
from mcr_tabular.learners.discriminant import LevelDiscriminant
from mcr_tabular.learners.levels import LevelForest
from mcr_tabular.learners.tobit import Tobit, is_log_normal
from mcr_tabular.rules.constraints import Rules
from mcr_tabular.schema import CategoryColumn, Schema

#: Fits a classifier, given the inputs, their levels and the number of levels.
Learner = Callable[[np.ndarray, np.ndarray, int], LevelForest | LevelDiscriminant]


@stored("column-blend")
@dataclass(frozen=True)
class ColumnBlend:
    """For a column whose predictors or imputer the user has chosen."""

    places: np.ndarray  #: in the expanded matrix: the column's, and then its predictors'
    blend: BlendImputer

    @classmethod
    def fit(
        cls,
        blend: BlendImputer,
        schema: Schema,
        columns: list[int],
        values: np.ndarray,
        groups: np.ndarray | None,
    ) -> "ColumnBlend":
        """`columns` lists the column and then its predictors. `values` is the expanded matrix."""
        part = Schema([schema.columns[index] for index in columns], {})
        places = np.r_[*(schema.spans[index] for index in columns)]
        blend.fit(values[:, places], groups=groups, one_hot=part.one_hot, names=part.labels)
        return cls(places, blend)

    @property
    def errors(self) -> tuple[float, float, float]:
        """The column's held-out error, that of its mean, and the former's standard error."""
        report = self.blend.report_
        return report.errors[0], report.baseline_errors[0], report.standard_errors[0]

    @property
    def error_with_rows(self) -> float:
        """The error that a blend which holds rows would have. NaN if this one holds them."""
        cost = self.blend.report_.without_rows
        return cost.usual_errors[0] if cost else math.nan


@stored("many-levels")
@dataclass(frozen=True)
class ManyLevels:
    """For a category whose rare levels share a column in the blend."""

    predictors: list[int]
    forest: LevelForest | LevelDiscriminant  #: the latter in a model that holds no rows
    #: The held-out error rate, that of the commonest level, and the former's standard error.
    errors: tuple[float, float, float]
    #: In a model that holds no rows, a forest's error rate on the same folds. Otherwise NaN.
    error_with_rows: float

    @classmethod
    def fit(
        cls,
        schema: Schema,
        index: int,
        predictors: list[int],
        filled: np.ndarray,
        known: np.ndarray,
        groups: np.ndarray | None,
        rng: np.random.Generator,
        keep_rows: bool = True,
        *,
        n_folds: int = 5,
    ) -> "ManyLevels":
        """Cross-validate a classifier of the column, and then fit it to all the observed rows."""
        column = schema.columns[index]
        assert isinstance(column, CategoryColumn)
        rows = np.flatnonzero(~np.isnan(known[:, index]))
        inputs = _inputs(schema, predictors, filled, known)[rows]
        levels = known[rows, index].astype(int)
        units = np.unique(rows if groups is None else groups[rows], return_inverse=True)[1]
        folds = rng.permutation(units.max() + 1)[units] % n_folds

        learn: Learner = partial(LevelForest.fit, rng=rng)
        mistakes = _held_out_mistakes(learn, inputs, levels, folds)
        error_with_rows = math.nan
        if not keep_rows:
            error_with_rows = mistakes.mean()
            learn = partial(LevelDiscriminant.fit, min_rows=BlendImputer.min_pooled_rows)
            mistakes = _held_out_mistakes(learn, inputs, levels, folds)
        baseline = np.mean(levels > 0)  # Level 0 is the commonest.
        errors = (mistakes.mean(), baseline, mistakes.std() / np.sqrt(len(mistakes)))
        classifier = learn(inputs, levels, len(column.all_levels))
        return cls(predictors, classifier, errors, error_with_rows)

    def votes(self, schema: Schema, filled: np.ndarray, known: np.ndarray) -> csr_array:
        """The probability of each level, as an array (rows, levels)."""
        return self.forest.votes(_inputs(schema, self.predictors, filled, known))


@stored("censored-column")
@dataclass(frozen=True)
class CensoredColumn:
    """For a column with a declared detection limit, in a model that holds no rows to draw from."""

    predictors: list[int]
    tobit: Tobit

    @classmethod
    def fit(
        cls, rules: Rules, index: int, predictors: list[int], filled: np.ndarray, known: np.ndarray
    ) -> "CensoredColumn":
        values = known[:, index]
        limits = np.where(np.isnan(values), _limits(rules, index, known), values)
        logged = is_log_normal(rules.schema.columns[index], values)
        # A row whose limit is itself a gap, or 0, says nothing.
        usable = ~np.isnan(values) | (limits[0] < limits[1])
        inputs = _inputs(rules.schema, predictors, filled, known)
        return cls(predictors, Tobit.fit(inputs[usable], limits[:, usable], logged))

    def guess(self, rules: Rules, index: int, filled: np.ndarray, known: np.ndarray) -> np.ndarray:
        """Each row's expected value, given that it lies within the row's limits."""
        inputs = _inputs(rules.schema, self.predictors, filled, known)
        return self.tobit.guess(inputs, _limits(rules, index, known))


def _limits(rules: Rules, index: int, known: np.ndarray) -> np.ndarray:
    """The column's declared lower and upper limits, as an array (2, rows)."""
    return np.array([np.broadcast_to(end, len(known)) for end in rules.limits(index, known.T)])


def _held_out_mistakes(
    learn: Learner,
    inputs: np.ndarray,
    levels: np.ndarray,
    folds: np.ndarray,
    *,
    enough_rows: int = 1000,
) -> np.ndarray:
    """1 for each held-out row whose level is guessed wrong, and 0 for the others.

    Folds are tested until `enough_rows` have been. If none can be held out, it gives one NaN.
    """
    mistakes = np.zeros(0)
    for fold in np.unique(folds):
        tested = folds == fold
        if len(mistakes) < enough_rows and not tested.all():
            model = learn(inputs[~tested], levels[~tested], int(levels.max()) + 1)
            guesses = model.votes(inputs[tested]).argmax(axis=1)
            mistakes = np.append(mistakes, guesses != levels[tested])
    return mistakes if len(mistakes) else np.full(1, np.nan)


def _inputs(
    schema: Schema, predictors: list[int], filled: np.ndarray, known: np.ndarray
) -> np.ndarray:
    """The predictors' expanded columns, within the range of the single precision that trees use."""
    expanded = [filled[:, schema.spans[index]] for index in predictors]
    # A predictor's rare levels share one of those columns, so their numbers tell them apart.
    with_rare = [index for index in predictors if getattr(schema.columns[index], "rare", False)]
    level_numbers = np.nan_to_num(known[:, with_rare])
    placeholder = np.zeros((len(known), 1))  # in case there is no predictor
    return np.hstack([*expanded, level_numbers, placeholder]).clip(-1e30, 1e30)
