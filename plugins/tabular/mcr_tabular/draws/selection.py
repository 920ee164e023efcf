"""Choose each column's method on held-out rows."""

from collections import defaultdict

import numpy as np
from scipy.stats import rankdata

from mcr_tabular.draws.coding import Coding
from mcr_tabular.draws.donors import DonorModel, DrawMethod
from mcr_tabular.draws.regression import ridge

#: A choice or a test uses at most this many rows.
MAX_ROWS = 4000
#: The leaf sizes that a column's method is chosen among, simplest first. 0 is the linear model.
LEAF_SIZES = (0, 5, 1)
#: A covariate's model learns from drawn values too, so in a small leaf a row would meet itself.
COVARIATE_LEAF_SIZES = (0, 10)
#: The value of the nearest donor, which keeps interactions best.
NEAREST_DONOR = DrawMethod(leaf_size=1, adjustment=0)


def best_method(
    coding: Coding,
    inputs: np.ndarray,
    values: np.ndarray,
    donors: np.ndarray,
    leaf_sizes: tuple[int, ...],
    is_nonlinear: bool,
    rng: np.random.Generator,
    *,
    max_discriminant_classes: int = 8,
    nonlinear_margin: float = 0.15,
) -> DrawMethod:
    """The method with the best continuous ranked probability score (Gneiting and Raftery, 2007).

    The simplest method is kept unless another beats it by a standard error. For a continuous
    column it takes two, since a forest that wins by chance extrapolates worse than a line.

    Parameters
    ----------
    coding : Coding
    inputs, values : ndarray
        The predictors and the column, for all units.
    donors : ndarray
        The units to cross-validate on.
    leaf_sizes : tuple of int
        Those to try, starting with 0 for the linear model.
    is_nonlinear : bool
        Whether the column is in an interaction or a curve. The score hardly sees that, so such a
        column takes the value of its nearest donor unless another method is far better.
    rng : Generator
    max_discriminant_classes : int
        Discriminant analysis is not tried for a discrete column with more values.
    nonlinear_margin : float
        What "far better" means, as a share of the mean score.
    """
    if coding.discrete and (is_nonlinear or len(np.unique(values)) > max_discriminant_classes):
        leaf_sizes = leaf_sizes[1:]
    if not coding.discrete and _is_heteroscedastic(inputs[donors], coding.targets(values[donors])):
        leaf_sizes = leaf_sizes[1:]
    scores_by_method = _cross_validate(coding, inputs, values, donors, leaf_sizes, rng)
    methods = list(scores_by_method)
    scores = np.array(list(scores_by_method.values()))

    reference = 0
    margin = 0.0
    if is_nonlinear and not coding.discrete:
        reference = methods.index(NEAREST_DONOR)
        margin = nonlinear_margin * scores.mean()
    excess = scores - scores[reference]
    standard_errors = excess.std(axis=1) / np.sqrt(scores.shape[1])
    handicaps = (1 if coding.discrete or is_nonlinear else 2) * standard_errors + np.where(
        excess.any(axis=1), margin, 0
    )
    return methods[np.argmin(excess.mean(axis=1) + handicaps)]


def loss_without_forests(
    coding: Coding,
    inputs: np.ndarray,
    values: np.ndarray,
    leaf_sizes: tuple[int, ...],
    rng: np.random.Generator,
) -> float:
    """By what share the score is worse if only these `leaf_sizes` are allowed, less its noise."""
    rows = np.arange(len(values))
    scores = _cross_validate(coding, inputs, values, rows, (*leaf_sizes, 1), rng)
    ranked = sorted(scores, key=lambda method: scores[method].mean())
    allowed = next(method for method in ranked if method.leaf_size in leaf_sizes)
    excess = scores[allowed] - scores[ranked[0]]
    standard_error = excess.std() / np.sqrt(len(excess))
    return (excess.mean() - standard_error) / (scores[allowed].mean() + 1e-300)


def _is_heteroscedastic(inputs: np.ndarray, targets: np.ndarray, *, min_z: float = 3.5) -> bool:
    """Whether the residuals' size follows the prediction, by their rank correlation.

    Any donor's residual would then be too large for low predictions, and a bound would bias the
    draws. The score hardly sees that.
    """
    fitted = ridge(inputs[:MAX_ROWS], targets[:MAX_ROWS], shrinks=True)
    ranks = rankdata([fitted.predictions[:, 0], np.abs(fitted.residuals[:, 0])], axis=1)
    ranks -= ranks.mean(axis=1, keepdims=True)
    n = ranks.shape[1]
    return bool(abs(ranks[0] @ ranks[1]) * 12 / n**2.5 > min_z)


def _cross_validate(
    coding: Coding,
    inputs: np.ndarray,
    values: np.ndarray,
    donors: np.ndarray,
    leaf_sizes: tuple[int, ...],
    rng: np.random.Generator,
    *,
    n_folds: int = 5,
    few_rows: int = 300,
    n_draws: int = 12,
) -> dict[DrawMethod, np.ndarray]:
    """Each method's score on each tested row. With over `few_rows` donors, one fold is enough."""
    scores = defaultdict(list)
    donors = rng.permutation(donors)[:MAX_ROWS]
    for fold in range(min(1 + few_rows // len(donors), n_folds)):
        tested = donors[fold::n_folds]
        training = np.setdiff1d(donors, tested)
        start = None
        for leaf_size in leaf_sizes:
            # Two models, since the few trees of one would understate the spread of the draws.
            model = DonorModel(coding, leaf_size).fit(inputs, values, training, rng, start=start)
            proposals = [model.propose(inputs[tested], n_draws, rng)]
            if leaf_size:
                start = start or model.regression.posterior
                model = DonorModel(coding, leaf_size)
                model.fit(inputs, values, training, rng, start=start)
            else:
                model.draw_parameters(rng)
            proposals.append(model.propose(inputs[tested], n_draws, rng))
            for adjustment in _adjustments(coding, leaf_size):
                draws = np.array([proposal.adjusted(adjustment) for proposal in proposals])
                fold_scores = _ranked_probability_scores(coding, draws, values[tested])
                scores[DrawMethod(leaf_size, adjustment)].append(fold_scores)
    return {method: np.concatenate(by_fold) for method, by_fold in scores.items()}


def _adjustments(coding: Coding, leaf_size: int) -> tuple[float, ...]:
    """The values of `DrawMethod.adjustment` to try."""
    if coding.discrete:
        return (0,)
    return (1, 0.5, 0) if leaf_size else (1,)


def _ranked_probability_scores(coding: Coding, draws: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Each row's score, from two models' draws of shape (2, rows, draws).

    It is the energy score of one column, except that any two levels of a category are 1 apart.
    """

    def distance(differences: np.ndarray) -> np.ndarray:
        return differences != 0 if coding.is_category else np.abs(differences)

    errors = distance(draws - truth[:, None]).mean(axis=0)
    spreads = distance(draws[0] - draws[1])
    return (errors - spreads / 2).mean(axis=1)
