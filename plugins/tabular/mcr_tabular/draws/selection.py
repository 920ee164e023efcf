"""Choose each column's method on held-out rows."""

import numpy as np
from scipy import stats

from mcr_tabular.draws.completion import Completion
from mcr_tabular.draws.design import Coding
from mcr_tabular.draws.donors import Donors, Method
from mcr_tabular.draws.regression import ridge

CHANCE, MAX_ROWS = 0.05, 4000
REACH = 4  # standard deviations; a lone outlier must not pass for a curve
FEW_CLASSES = 8
FOLDS, FEW_ROWS, SCORING_DRAWS = 5, 300, 12
DOUBT = 1  # standard errors
CLOSEST, CLOSEST_MARGIN = Method(1, 0), 0.15


def best_method(
    coding: Coding,
    inputs: np.ndarray,
    values: np.ndarray,
    teachers: np.ndarray,
    leaves: tuple[int, ...],
    nonlinear: bool,
    rng: np.random.Generator,
) -> Method:
    """By the continuous ranked probability score. The simplest method is left only for a gain
    beyond the noise. But that score hardly sees an interaction, so a `nonlinear` column takes the
    values of its closest donors, unless another method is far better.
    """
    scores: dict[Method, list[np.ndarray]] = {}
    teachers = rng.permutation(teachers)[:MAX_ROWS]
    for fold in range(min(1 + FEW_ROWS // len(teachers), FOLDS)):
        tested = teachers[fold::FOLDS]
        rest = np.setdiff1d(teachers, tested)
        for leaf in leaves[
            coding.discrete and (nonlinear or len(np.unique(values)) > FEW_CLASSES) :
        ]:
            # Two models, since the few trees of one would understate the spread of the draws.
            models = (Donors(coding, leaf).learn(inputs, values, rest, rng) for _ in range(2))
            offers = [model.offer(inputs[tested], SCORING_DRAWS, rng) for model in models]
            for shift in (0,) if coding.discrete else (1, 0.5, 0) if leaf else (1,):
                pair = np.array([offer.values + shift * offer.shifts for offer in offers])
                scores.setdefault(Method(leaf, shift), []).append(
                    _score(coding, pair, values[tested])
                )
    methods, table = list(scores), np.array([np.concatenate(own) for own in scores.values()])
    if nonlinear and not coding.discrete:
        excess, margin = table - table[methods.index(CLOSEST)], CLOSEST_MARGIN * table.mean()
    else:
        excess, margin = table - table[0], 0
    doubts = DOUBT * excess.std(axis=1) / np.sqrt(table.shape[1]) + margin * excess.any(axis=1)
    return methods[np.argmin(excess.mean(axis=1) + doubts)]


def nonlinear_columns(table: Completion, tested: list[int], rng: np.random.Generator) -> set[int]:
    """Those in an interaction or a curve, which linear draws would erase. Each tested column is
    regressed on its predictors, and each product of two gets a score test.
    """
    plan, found = table.plan, set()
    for index in tested:
        predictors = plan.predictors(index)
        rows = rng.permutation(table.teachers(index, False))[:MAX_ROWS]
        if not predictors or not len(rows) or plan.is_constant(index):
            continue
        parts = [plan.codings[other].inputs(table.shown[rows, other]) for other in predictors]
        owners = np.repeat(predictors, [part.shape[1] for part in parts])
        x = np.hstack(parts).clip(-REACH, REACH)
        errors = ridge(x, plan.codings[index].targets(table.values[rows, index])[:, :1]).residuals
        x -= x.mean(axis=0)
        weighted = (errors - errors.mean()) * x
        scores = (weighted.T @ x) ** 2 / (weighted.T**2 @ x**2 + 1e-9)
        tests = len(tested) * len(owners) * (len(owners) + 1) / 2
        if len(factors := owners[scores.max(axis=0) > stats.chi2.isf(CHANCE / tests, 1)]):
            found |= {index, *factors.tolist()}
    return found


def _score(coding: Coding, pair: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Any two levels of a category are equally far apart."""
    apart = pair - truth[:, None], pair[0] - pair[1]
    miss, spread = (np.abs(d) if coding.targets_of_level is None else d != 0 for d in apart)
    return (miss.mean(axis=0) - spread / 2).mean(axis=1)
