"""Whether a feature's gaps continue the trend of its known values in the other features.

If a gap depends on its own value alone, the regression of any other feature on that value is the
same with gaps as without (Andridge and Little, 2011). Its slope can then be had twice: among the
known values, and from how the rows with a gap differ from the rest, were their values the lowest.
Gaps at random make the second slope 0. Gaps that follow another column make it something else.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, ndtri
from scipy.stats import norm, rankdata
from sklearn.utils.extmath import randomized_svd

MAX_COMPONENTS = 12
MAX_PREDICTORS = 400
#: The second slope over the first: 1 at a hard limit, less at a soft one or with random gaps.
RATIOS = (1.0, 0.7, 0.45)
TOLERANCE = 0.2  # of the slopes' size, for trends that are not quite straight


class Trends(NamedTuple):
    """Log-likelihoods of each feature's second slopes."""

    continued: np.ndarray
    absent: np.ndarray
    unrelated: np.ndarray


def trend_likelihoods(
    values: np.ndarray, features: np.ndarray, *, pooled: bool = False, centred: bool = False
) -> Trends:
    """For some columns, each of which has gaps.

    If `pooled`, as many features must be, they share their predictors and their priors. If
    `centred`, what their gaps have in common, such as a poor sample, is no evidence.
    """
    scores = _normal_scores(values)
    trends = np.zeros((3, len(features)))
    places = np.arange(len(features))
    for part in (places[::2], places[1::2]) if pooled else places[:, None]:
        columns = features[part]
        others = np.setdiff1d(np.arange(values.shape[1]), columns)
        if len(others):
            components = _components(scores[:, others[:: 1 + len(others) // MAX_PREDICTORS]])
            gaps = np.isnan(values[:, columns])
            trends[:, part] = _likelihoods(scores[:, columns], gaps, components, pooled, centred)
    return Trends(*trends)


def _normal_scores(values: np.ndarray) -> np.ndarray:
    """With the gaps ranked lowest, at the mean of that tail."""
    gaps = np.isnan(values)
    ranks = rankdata(np.where(gaps, -np.inf, values), axis=0)
    rates = gaps.mean(axis=0).clip(1e-9)
    scores = np.where(gaps, -norm.pdf(ndtri(rates)) / rates, ndtri((ranks - 0.5) / len(values)))
    return scores - scores.mean(axis=0)


def _components(scores: np.ndarray) -> np.ndarray:
    """Principal components of variance 1."""
    count = min(MAX_COMPONENTS, max(len(scores) // 4, 1), scores.shape[1])
    axes, sizes, _ = randomized_svd(scores, count, n_iter=2, random_state=0)
    return axes[:, sizes >= 1e-6 * sizes[0]] * np.sqrt(len(scores))


def _likelihoods(
    scores: np.ndarray, gaps: np.ndarray, components: np.ndarray, pooled: bool, centred: bool
) -> Trends:
    """The slopes have the shape (components, features)."""
    known = ~gaps
    n_known = known.sum(axis=0)
    n_gaps = gaps.sum(axis=0)
    known_mean = (scores * known).sum(axis=0) / n_known
    deviations = (scores - known_mean) * known
    squares = (deviations**2).sum(axis=0)
    first = components.T @ deviations / squares
    distance = (scores * gaps).sum(axis=0) / n_gaps - known_mean
    second = components.T @ (gaps / n_gaps - known / n_known) / distance
    first_noise = 1 / squares
    second_noise = (1 / n_gaps + 1 / n_known) / distance**2
    if centred:
        first -= first.mean(axis=1, keepdims=True)
        second -= np.average(second, axis=1, weights=1 / second_noise, keepdims=True)

    # Empirical Bayes: the first slopes are believed as far as they exceed their noise.
    signal = (first**2 - first_noise).mean(axis=int(pooled), keepdims=True).clip(0)
    trust = signal / (signal + first_noise)

    def likelihood(mean: np.ndarray | float, variance: np.ndarray | float) -> np.ndarray:
        return norm.logpdf(second, mean, np.sqrt(variance + second_noise)).sum(axis=0)

    doubt = trust * first_noise + TOLERANCE**2 * signal
    continued = [likelihood(ratio * trust * first, ratio**2 * doubt) for ratio in RATIOS]
    excess = (second**2 - second_noise).mean(axis=int(pooled), keepdims=True).clip(0)
    unrelated = likelihood(0, excess)
    return Trends(logsumexp(continued, axis=0, b=1 / len(RATIOS)), likelihood(0, 0), unrelated)
