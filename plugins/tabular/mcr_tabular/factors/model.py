"""Bayesian factor analysis of rows with gaps, in time and memory linear in the columns.

A standardised row is scores @ loadings, plus noise whose variance is the row's times the column's.
Variational Bayes (Bishop, 1999; Ilin and Raiko, 2010) shrinks the loadings of each factor and of
each column as far as the data ask, so there is no rank or penalty to tune. The first factor's score
is always 1, which makes its loadings the mean.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import digamma, polygamma
from sklearn.utils.extmath import randomized_svd

from mcr_core import stored
from mcr_tabular.factors.censoring import Censoring

#: In standard deviations. A value beyond this counts as if it lay there.
FENCE = 15
#: How many columns the usual noise is worth against a row's own.
PRIOR_COLUMNS = 20


class FactorPosterior(NamedTuple):
    """What the factor model infers of some rows from their known cells."""

    scores: np.ndarray  #: (rows, factors)
    score_variances: np.ndarray
    noisiness: np.ndarray  #: (rows, 1): each row's noise, as a multiple of the usual
    mean: np.ndarray  #: (rows, columns), in the columns' units
    deviation: np.ndarray


@stored("factor-model")
@dataclass(frozen=True)
class FactorModel:
    """The posterior of the loadings, in which each is normal and independent of the others."""

    centre: np.ndarray  #: NaN for an empty column
    scale: np.ndarray
    loadings: np.ndarray  #: (factors, columns)
    loading_variances: np.ndarray
    noise: np.ndarray  #: each column's variance, in standard units
    censoring: Censoring | None = None

    @classmethod
    def fit(cls, values: np.ndarray, censoring: Censoring | None = None) -> "FactorModel":
        """With `censoring`, a gap is evidence too: that its value was low."""
        centre, scale = moderated_moments(values)
        if censoring:
            centre = np.where(censoring.columns, censoring.mean, centre)
            scale = np.where(censoring.columns, np.sqrt(censoring.variance), scale)
        no_loadings = np.zeros((1, len(centre)), np.float32)
        noise = np.ones(len(centre), np.float32)
        start = cls(centre, scale, no_loadings, no_loadings, noise, censoring)
        return _variational_bayes(start, values)

    def standardise(self, values: np.ndarray) -> np.ndarray:
        return ((values - self.centre) / self.scale).clip(-FENCE, FENCE)

    def condition(self, values: np.ndarray) -> FactorPosterior:
        """What each cell should be, given the known cells of its row."""
        loadings = self.loadings.astype(float)
        loading_variances = self.loading_variances.astype(float)
        scores = np.zeros((len(values), len(loadings)))
        score_variances = np.zeros_like(scores)
        noisiness = np.ones((len(values), 1))
        for index, row in enumerate(self.standardise(values)):
            inferred = self._condition_row(row, loadings, loading_variances)
            scores[index], score_variances[index], noisiness[index] = inferred

        mean = self.centre + self.scale * (scores @ loadings)
        variance = noisiness * self.noise + scores**2 @ loading_variances
        variance += score_variances @ (loadings**2 + loading_variances)
        deviation = self.scale * np.sqrt(variance)
        if self.censoring:
            low = np.isnan(values) & self.censoring.columns
            shift, gap_variance = self.censoring.curve.given_gap(mean[low], deviation[low] ** 2)
            mean[low] += shift
            deviation[low] = np.sqrt(gap_variance)
        return FactorPosterior(scores, score_variances, noisiness, mean, deviation)

    def draw_errors(self, rows: FactorPosterior, seed: int, rng: np.random.Generator) -> np.ndarray:
        """Standard normals (rows, columns) that are correlated as the cells' errors are.

        `seed` draws the errors of the loadings, which all rows share.
        """
        shared_normals = np.random.default_rng(seed).normal(size=self.loadings.shape)
        loading_errors = shared_normals * np.sqrt(self.loading_variances)
        score_errors = rng.normal(size=rows.scores.shape) * np.sqrt(rows.score_variances)
        errors = rows.scores @ loading_errors + score_errors @ self.loadings
        noise = rows.noisiness * self.noise
        errors += rng.normal(size=errors.shape) * np.sqrt(noise)
        variance = rows.scores**2 @ self.loading_variances + rows.score_variances @ self.loadings**2
        return errors / np.sqrt(variance + noise)

    def _condition_row(
        self,
        row: np.ndarray,
        loadings: np.ndarray,
        loading_variances: np.ndarray,
        *,
        n_steps: int = 3,
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """A standardised row's scores, their variances, and its noisiness, by Newton's method."""
        scores = np.zeros(len(loadings))
        scores[0] = 1
        variances = np.zeros(len(loadings))
        noisiness = 1.0
        for step in range(n_steps):
            # Censored gaps count only once the known cells have said roughly where the row is.
            model = self if step else replace(self, censoring=None)
            noise = noisiness * self.noise
            fitted = scores @ loadings
            [residuals], [information] = model._residuals(row[None], fitted[None], noise[None])
            if self.censoring or not step:  # Otherwise only the noisiness has changed.
                weighted = loadings[1:] * np.sqrt(information / self.noise)
                gram = weighted @ weighted.T
                uncertainty = loading_variances @ (information / self.noise)

            penalty = 1 + uncertainty[1:] / noisiness
            covariance = np.linalg.inv(gram / noisiness + np.diag(penalty))
            change = covariance @ (loadings[1:] @ (residuals / noise) - penalty * scores[1:])
            scores[1:] += change
            variances[1:] = covariance.diagonal()

            squares = ((residuals - information * (change @ loadings[1:])) ** 2 / noise).sum()
            squares += scores**2 @ uncertainty / noisiness + len(change) - variances.sum()
            noisiness = (noisiness * squares + PRIOR_COLUMNS) / (information.sum() + PRIOR_COLUMNS)
        return scores, variances, noisiness

    def _residuals(
        self, scaled: np.ndarray, fitted: np.ndarray, noise: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's expected residual, and its information as a share of a known cell's."""
        gaps = np.isnan(scaled)
        residuals = np.where(gaps, 0, scaled - fitted)
        information = (~gaps).astype(fitted.dtype)
        if self.censoring:
            low = np.nonzero(gaps & self.censoring.columns)
            _, column = low
            scale = self.scale[column]
            mean = self.centre[column] + scale * fitted[low]
            variance = noise[low] * scale**2
            shift, gap_variance = self.censoring.curve.given_gap(mean, variance)
            residuals[low] = shift / scale
            information[low] = (1 - gap_variance / variance).clip(0)
        return residuals, information


def _variational_bayes(
    model: FactorModel,
    values: np.ndarray,
    *,
    max_rank: int = 64,
    n_steps: int = 20,
    negligible: float = 1e-4,
) -> FactorModel:
    """Improve the loadings, the scores, and their priors and noises in turn.

    A factor is dropped once it explains less than the share `negligible` of the noise.
    """
    scaled = model.standardise(values).astype(np.float32)
    filled, _ = model._residuals(scaled, np.zeros_like(scaled), np.ones_like(scaled))
    scores, loadings = principal_components(filled, max_rank)
    score_variances = np.zeros_like(scores)
    loading_variances = np.zeros_like(loadings)
    noise = model.noise / 2
    column_sizes = np.ones_like(model.noise)
    noisiness = np.ones((len(scaled), 1), np.float32)
    for _ in range(n_steps):
        priors, column_sizes = loading_priors(loadings**2 + loading_variances, column_sizes)
        cell_noise = noisiness * noise
        residuals, information = model._residuals(scaled, scores @ loadings, cell_noise)
        weighted_residuals = residuals / cell_noise
        weights = information / cell_noise

        # Regress each column on the scores. That they are uncertain adds to the penalty.
        uncertainty = score_variances.T @ weights
        leverage = scores.T**2 @ weights
        loading_variances = 1 / (leverage + uncertainty + 1 / priors)
        penalty = uncertainty + 1 / priors
        loadings += _ridge_step(
            loadings, scores, weighted_residuals, weights, penalty, loading_variances
        )
        squares = np.einsum("ij,ij,ij->j", weighted_residuals, weighted_residuals, cell_noise)
        by_factor = (leverage + uncertainty) * loading_variances + uncertainty * loadings**2
        squares += by_factor.sum(axis=0)
        noise = pooled_noise(noise * squares, information.sum(axis=0))

        # Regress each row on the loadings, in the same way. The first score stays 1.
        uncertainty = loading_variances @ weights.T
        leverage = loadings**2 @ weights.T
        variances = 1 / (leverage + uncertainty + 1)[1:]
        penalty = uncertainty[1:] + 1
        scores[:, 1:] += _ridge_step(
            scores[:, 1:].T, loadings[1:].T, weighted_residuals.T, weights.T, penalty, variances
        ).T
        score_variances[:, 1:] = variances.T
        squares = np.einsum("ij,ij,ij->i", weighted_residuals, weighted_residuals, cell_noise)
        by_factor = (leverage + uncertainty).T * score_variances + uncertainty.T * scores**2
        squares += by_factor.sum(axis=1)
        # The columns' noise has just taken up what all rows have in common.
        squares = noisiness[:, 0] * squares * information.sum() / (squares.sum() + 1e-30)
        row_noise = (squares + PRIOR_COLUMNS) / (information.sum(axis=1) + PRIOR_COLUMNS)
        noisiness = (row_noise / row_noise.mean())[:, None]

        # Scores of variance 1 are the best split of a factor's size, which steps are slow to find.
        norms = np.sqrt((scores**2 + score_variances).mean(axis=0))
        kept = (loadings**2).mean(axis=1) * (scores**2).mean(axis=0) > negligible * noise.mean()
        kept[0] = True
        scores = (scores / norms)[:, kept]
        score_variances = (score_variances / norms**2)[:, kept]
        loadings = (loadings.T * norms).T[kept]
        loading_variances = (loading_variances.T * norms**2).T[kept]
    return replace(model, loadings=loadings, loading_variances=loading_variances, noise=noise)


def _ridge_step(
    slopes: np.ndarray,
    inputs: np.ndarray,
    weighted_residuals: np.ndarray,
    weights: np.ndarray,
    penalty: np.ndarray,
    variances: np.ndarray,
) -> np.ndarray:
    """The change in each column's slopes, by one step of its weighted ridge regression.

    The step follows the gradient, scaled by the slopes' `variances`, with an exact line search.
    Solving each regression outright would take as many times as long as there are factors.
    `weighted_residuals` are updated in place.
    """
    gradient = inputs.T @ weighted_residuals - penalty * slopes
    direction = gradient * variances
    change = np.matmul(inputs, direction, out=np.empty_like(weighted_residuals))
    weighted_change = weights * change
    curvature = np.einsum("ij,ij->j", weighted_change, change)
    curvature = curvature + (penalty * direction**2).sum(axis=0)
    length = (gradient * direction).sum(axis=0) / (curvature + 1e-30)
    weighted_residuals -= weighted_change * length
    return direction * length


def loading_priors(
    squares: np.ndarray, column_sizes: np.ndarray, *, prior_factors: int = 4
) -> tuple[np.ndarray, np.ndarray]:
    """Each loading's prior variance, and the columns' new sizes, from its expected `squares`.

    That variance is its factor's strength times its column's size. A size is shrunk towards 1,
    which counts as `prior_factors`. The first factor is the mean, and has a wide prior.
    """
    strengths = (squares[1:] / column_sizes).mean(axis=1, keepdims=True) + 1e-12
    totals = (squares[1:] / strengths).sum(axis=0)
    column_sizes = (totals + prior_factors) / (len(strengths) + prior_factors)
    of_mean = np.full_like(column_sizes, 100)
    return np.vstack([of_mean, strengths * column_sizes]), column_sizes


def pooled_noise(squares: np.ndarray, counts: np.ndarray, *, prior_rows: int = 3) -> np.ndarray:
    """Each column's variance, shrunk towards the median one, which counts as `prior_rows`."""
    usual = np.median(squares / counts.clip(1))
    return (squares + prior_rows * usual) / (counts + prior_rows) + 1e-5


def principal_components(filled: np.ndarray, max_rank: int) -> tuple[np.ndarray, np.ndarray]:
    """Scores (rows, factors) of variance 1, after a constant one, and their loadings."""
    n_rows, n_columns = filled.shape
    rank = min(max_rank, 2 * n_rows // 3, n_columns)
    axes, _, _ = randomized_svd(filled - filled.mean(axis=0), max(rank, 1), random_state=0)
    scores = np.column_stack([np.ones(n_rows), axes[:, :rank] * np.sqrt(n_rows)]).astype(np.float32)
    return scores, scores.T @ filled / n_rows


def moderated_moments(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and standard deviation.

    A deviation from few values moves towards the other columns', as far as the columns prove alike.
    This is empirical Bayes on the log scale, much as in limma (Smyth, 2004).
    """
    is_known = ~np.isnan(values)
    n_known = is_known.sum(axis=0)
    lowest = np.fmin.reduce(values, axis=0)
    ranges = np.fmax.reduce(values, axis=0) - lowest
    varies = ranges > 0
    # Between 0 and 1, their squares stay finite.
    shrunk = np.where(is_known, values - lowest, 0) / np.where(varies, ranges, 1)
    shrunk_mean = shrunk.sum(axis=0) / n_known.clip(1)
    centre = lowest + shrunk_mean * ranges
    if not varies.any():
        return centre, np.ones(len(centre))

    half_freedom = (n_known[varies] - 1) / 2
    squares = ((shrunk - shrunk_mean) ** 2 * is_known).sum(axis=0)[varies]
    log_variances = np.log(squares / 2) + 2 * np.log(ranges[varies]) - digamma(half_freedom)
    usual = np.median(log_variances)
    within = polygamma(1, half_freedom)  # the sampling variance of each
    between = max(log_variances.var() - within.mean(), 0.1)
    scale = np.full(len(centre), np.exp(usual / 2))
    scale[varies] = np.exp((usual + (log_variances - usual) * between / (between + within)) / 2)
    return centre, scale
