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

#: The second slope over the first: 1 at a hard limit, less at a soft one or with random gaps.
SLOPE_RATIOS = (1.0, 0.7, 0.45)


class TrendLikelihoods(NamedTuple):
    """For each feature, the log-likelihood of its gaps' slopes under three hypotheses."""

    continued: np.ndarray  #: they follow the slopes of its known values
    absent: np.ndarray  #: they are 0
    unrelated: np.ndarray  #: they are something else


def trend_likelihoods(
    values: np.ndarray, features: np.ndarray, *, pooled: bool = False, centred: bool = False
) -> TrendLikelihoods:
    """For the columns whose indices are `features`, each of which has gaps.

    If `pooled`, as many features must be, each half of them shares its predictors and its priors.
    If `centred`, what their gaps have in common, such as a poor sample, is no evidence.
    """
    scores = _normal_scores(values)
    likelihoods = np.zeros((len(TrendLikelihoods._fields), len(features)))
    places = np.arange(len(features))
    batches = [places[::2], places[1::2]] if pooled else list(places[:, None])
    for batch in batches:
        columns = features[batch]
        others = np.setdiff1d(np.arange(values.shape[1]), columns)
        if len(others):
            proxies = _principal_components(scores, others)
            gaps = np.isnan(values[:, columns])
            likelihoods[:, batch] = _likelihoods(scores[:, columns], gaps, proxies, pooled, centred)
    return TrendLikelihoods(*likelihoods)


def _normal_scores(values: np.ndarray) -> np.ndarray:
    """Each column's normal scores, centred. Its gaps rank lowest, at the mean of that tail."""
    gaps = np.isnan(values)
    ranks = rankdata(np.where(gaps, -np.inf, values), axis=0)
    rates = gaps.mean(axis=0).clip(1e-9)
    tail_means = -norm.pdf(ndtri(rates)) / rates
    scores = np.where(gaps, tail_means, ndtri((ranks - 0.5) / len(values)))
    return scores - scores.mean(axis=0)


def _principal_components(
    scores: np.ndarray, columns: np.ndarray, *, max_components: int = 12, max_columns: int = 400
) -> np.ndarray:
    """Of some columns, as (rows, components). Each has variance 1."""
    scores = scores[:, columns[:: 1 + len(columns) // max_columns]]
    count = min(max_components, max(len(scores) // 4, 1), scores.shape[1])
    axes, sizes, _ = randomized_svd(scores, count, n_iter=2, random_state=0)
    return axes[:, sizes >= 1e-6 * sizes[0]] * np.sqrt(len(scores))


def _likelihoods(
    scores: np.ndarray,
    gaps: np.ndarray,
    proxies: np.ndarray,
    pooled: bool,
    centred: bool,
    *,
    tolerance: float = 0.2,
) -> TrendLikelihoods:
    """The slopes have the shape (proxies, features).

    Trends are not quite straight, so the two may differ by `tolerance` of their usual size.
    """
    known = ~gaps
    n_known = known.sum(axis=0)
    n_gaps = gaps.sum(axis=0)
    known_mean = (scores * known).sum(axis=0) / n_known
    deviations = (scores - known_mean) * known
    squares = (deviations**2).sum(axis=0)
    known_slopes = proxies.T @ deviations / squares
    known_noise = 1 / squares

    distance = (scores * gaps).sum(axis=0) / n_gaps - known_mean
    gap_slopes = proxies.T @ (gaps / n_gaps - known / n_known) / distance
    gap_noise = (1 / n_gaps + 1 / n_known) / distance**2
    if centred:
        known_slopes -= known_slopes.mean(axis=1, keepdims=True)
        gap_slopes -= np.average(gap_slopes, axis=1, weights=1 / gap_noise, keepdims=True)

    def prior_variance(slopes: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """By empirical Bayes: over the features if they are pooled, and else over the proxies."""
        return (slopes**2 - noise).mean(axis=1 if pooled else 0, keepdims=True).clip(0)

    def likelihood(mean: np.ndarray | float, variance: np.ndarray | float) -> np.ndarray:
        return norm.logpdf(gap_slopes, mean, np.sqrt(variance + gap_noise)).sum(axis=0)

    # The known values' slopes are believed as far as they exceed their noise.
    signal = prior_variance(known_slopes, known_noise)
    shrinkage = signal / (signal + known_noise)
    variance = shrinkage * known_noise + tolerance**2 * signal
    by_ratio = [
        likelihood(ratio * shrinkage * known_slopes, ratio**2 * variance) for ratio in SLOPE_RATIOS
    ]
    return TrendLikelihoods(
        continued=logsumexp(by_ratio, axis=0, b=1 / len(SLOPE_RATIOS)),
        absent=likelihood(0, 0),
        unrelated=likelihood(0, prior_variance(gap_slopes, gap_noise)),
    )
