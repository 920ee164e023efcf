"""Bayesian factor analysis of rows with gaps, in time and memory linear in the columns.

A standardised row is scores @ loadings, plus noise whose variance is the row's times the column's.
Variational Bayes shrinks the loadings of each factor and of each column as far as the data ask, so
there is no rank or penalty to tune. The first factor's score is always 1, which makes it the mean.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import digamma, polygamma
from sklearn.utils.extmath import randomized_svd

from mcr_core import stored
from mcr_tabular.factors.censoring import Censoring

MAX_RANK, STEPS, ROW_STEPS = 64, 20, 3
# What the usual noise of a column, that of a row, and the usual size of loadings are worth.
PRIOR_ROWS, PRIOR_COLUMNS, PRIOR_FACTORS = 3, 20, 4
NEGLIGIBLE = 1e-4  # of a column's variance
FENCE = 15  # standard deviations: a value beyond them counts as if it lay there


class Posterior(NamedTuple):
    """Of some rows, in the columns' own units."""

    scores: np.ndarray  #: (rows, factors)
    score_variances: np.ndarray
    noisiness: np.ndarray  #: (rows, 1): each row's noise, as a multiple of the usual
    mean: np.ndarray  #: (rows, columns)
    deviation: np.ndarray


@stored("factor-model")
@dataclass(frozen=True)
class FactorModel:
    centre: np.ndarray  #: NaN for an empty column
    scale: np.ndarray
    loadings: np.ndarray  #: (factors, columns)
    loading_variances: np.ndarray
    noise: np.ndarray
    censoring: Censoring | None = None

    @classmethod
    def fit(cls, values: np.ndarray, censoring: Censoring | None = None) -> "FactorModel":
        """With `censoring`, a gap is evidence too: that its value was low."""
        centre, scale = moderated_moments(values)
        if censoring:
            centre = np.where(censoring.columns, censoring.mean, centre)
            scale = np.where(censoring.columns, np.sqrt(censoring.variance), scale)
        nothing = np.zeros((1, len(centre)), np.float32)
        start = cls(centre, scale, nothing, nothing, nothing[0] + 1, censoring)
        return _variational_bayes(start, values)

    def standardise(self, values: np.ndarray) -> np.ndarray:
        return ((values - self.centre) / self.scale).clip(-FENCE, FENCE)

    def condition(self, values: np.ndarray) -> Posterior:
        """What each cell should be, given the known cells of its row."""
        scores, variances = np.zeros((2, len(values), len(self.loadings)))
        loadings, doubts = self.loadings.astype(float), self.loading_variances.astype(float)
        noisiness = np.ones((len(values), 1))
        for index, row in enumerate(self.standardise(values)):
            scores[index], variances[index], noisiness[index] = self._row(row, loadings, doubts)
        mean = self.centre + self.scale * (scores @ loadings)
        variance = noisiness * self.noise + scores**2 @ doubts + variances @ (loadings**2 + doubts)
        deviation = self.scale * np.sqrt(variance)
        if self.censoring:
            cells = np.isnan(values) & self.censoring.columns
            shift, left = self.censoring.curve.given_gap(mean[cells], deviation[cells] ** 2)
            mean[cells], deviation[cells] = mean[cells] + shift, np.sqrt(left)
        return Posterior(scores, variances, noisiness, mean, deviation)

    def draw_errors(self, rows: Posterior, seed: int, rng: np.random.Generator) -> np.ndarray:
        """Standard normals that are correlated as the errors are. `seed` draws the loadings, whose
        errors all rows share.
        """
        shared = np.random.default_rng(seed).normal(size=self.loadings.shape)
        own = rng.normal(size=rows.scores.shape) * np.sqrt(rows.score_variances)
        errors = rows.scores @ (shared * np.sqrt(self.loading_variances)) + own @ self.loadings
        noise = rows.noisiness * self.noise
        errors += rng.normal(size=errors.shape) * np.sqrt(noise)
        variance = rows.scores**2 @ self.loading_variances + rows.score_variances @ self.loadings**2
        return errors / np.sqrt(variance + noise)

    def _row(
        self, row: np.ndarray, loadings: np.ndarray, doubts: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """Its scores, their variances, and its noise as a multiple of the usual."""
        scores, variances, noisiness = np.eye(len(loadings))[0], np.zeros(len(loadings)), 1.0
        for step in range(ROW_STEPS):
            # The gaps are heard only once the known cells have said roughly where the row is.
            model, noise = self if step else replace(self, censoring=None), noisiness * self.noise
            [residuals], [shares] = model._residuals(
                row[None], (scores @ loadings)[None], noise[None]
            )
            if self.censoring or not step:  # otherwise only the noisiness has changed
                weighted = loadings[1:] * np.sqrt(shares / self.noise)
                gram, doubt = weighted @ weighted.T, doubts @ (shares / self.noise)
            penalty = 1 + doubt[1:] / noisiness
            covariance = np.linalg.inv(gram / noisiness + np.diag(penalty))
            change = covariance @ (loadings[1:] @ (residuals / noise) - penalty * scores[1:])
            scores[1:], variances[1:] = scores[1:] + change, covariance.diagonal()
            squares = ((residuals - shares * (change @ loadings[1:])) ** 2 / noise).sum()
            squares += scores**2 @ doubt / noisiness + len(change) - variances.sum()
            noisiness = (noisiness * squares + PRIOR_COLUMNS) / (shares.sum() + PRIOR_COLUMNS)
        return scores, variances, noisiness

    def _residuals(
        self, scaled: np.ndarray, guess: np.ndarray, noise: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's expected residual, and its information as a share of a known cell's."""
        gaps = np.isnan(scaled)
        residuals, shares = np.where(gaps, 0, scaled - guess), (~gaps).astype(guess.dtype)
        if self.censoring:
            cells = np.nonzero(gaps & self.censoring.columns)
            scale = self.scale[cells[1]]
            mean, variance = self.centre[cells[1]] + scale * guess[cells], noise[cells] * scale**2
            shift, left = self.censoring.curve.given_gap(mean, variance)
            residuals[cells], shares[cells] = shift / scale, (1 - left / variance).clip(0)
        return residuals, shares


def _variational_bayes(model: FactorModel, values: np.ndarray) -> FactorModel:
    """Improve the loadings, the scores, and the priors and noises in turn."""
    scaled = model.standardise(values).astype(np.float32)
    start = model._residuals(scaled, np.zeros_like(scaled), np.ones_like(scaled))[0]
    scores, loadings = principal_components(start)
    score_variances, variances = np.zeros_like(scores), np.zeros_like(loadings)
    noise, sizes = model.noise / 2, np.ones_like(model.noise)
    noisiness = np.ones((len(scaled), 1), np.float32)
    for _ in range(STEPS):
        priors, sizes = loading_priors(loadings**2 + variances, sizes)
        cell_noise = noisiness * noise
        residuals, shares = model._residuals(scaled, scores @ loadings, cell_noise)
        pulls, weights = residuals / cell_noise, shares / cell_noise

        doubt, leverage = score_variances.T @ weights, scores.T**2 @ weights
        variances = 1 / (leverage + doubt + 1 / priors)
        loadings += _step(loadings, scores, pulls, weights, doubt + 1 / priors, variances)
        squares = np.einsum("ij,ij,ij->j", pulls, pulls, cell_noise)
        squares += ((leverage + doubt) * variances + doubt * loadings**2).sum(axis=0)
        noise = pooled_noise(noise * squares, shares.sum(axis=0))

        doubt, leverage = variances @ weights.T, loadings**2 @ weights.T
        own = 1 / (leverage + doubt + 1)[1:]
        free = scores[:, 1:].T
        free += _step(free, loadings[1:].T, pulls.T, weights.T, doubt[1:] + 1, own)
        score_variances[:, 1:] = own.T
        squares = np.einsum("ij,ij,ij->i", pulls, pulls, cell_noise)
        squares += ((leverage + doubt).T * score_variances + doubt.T * scores**2).sum(axis=1)
        # The columns' noise has just taken up what all rows have in common.
        levels = noisiness[:, 0] * squares * shares.sum() / (squares.sum() + 1e-30)
        levels = (levels + PRIOR_COLUMNS) / (shares.sum(axis=1) + PRIOR_COLUMNS)
        noisiness = (levels / levels.mean())[:, None]

        # Scores of variance 1 are the best split of a factor's size, which steps are slow to find.
        norms = np.sqrt((scores**2 + score_variances).mean(axis=0))
        kept = (loadings**2).mean(axis=1) * (scores**2).mean(axis=0) > NEGLIGIBLE * noise.mean()
        kept[0] = True
        scores, score_variances = (scores / norms)[:, kept], (score_variances / norms**2)[:, kept]
        loadings, variances = (loadings.T * norms).T[kept], (variances.T * norms**2).T[kept]
    return replace(model, loadings=loadings, loading_variances=variances, noise=noise)


def loading_priors(squares: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A loading's prior variance is its factor's strength times its column's size."""
    strengths = (squares[1:] / sizes).mean(axis=1, keepdims=True) + 1e-12
    sizes = ((squares[1:] / strengths).sum(axis=0) + PRIOR_FACTORS) / (
        len(strengths) + PRIOR_FACTORS
    )
    return np.vstack([np.full_like(sizes, 100), strengths * sizes]), sizes


def pooled_noise(squares: np.ndarray, counts: np.ndarray) -> np.ndarray:
    usual = np.median(squares / counts.clip(1))
    return (squares + PRIOR_ROWS * usual) / (counts + PRIOR_ROWS) + 1e-5


def _step(
    slopes: np.ndarray,
    inputs: np.ndarray,
    pulls: np.ndarray,
    weights: np.ndarray,
    penalty: np.ndarray,
    variances: np.ndarray,
) -> np.ndarray:
    """One step of each column's weighted ridge regression, with an exact line search.

    Solving each outright would take `rank` times as long. `pulls`, the residuals times their
    weights, are updated in place.
    """
    gradient = inputs.T @ pulls - penalty * slopes
    direction = gradient * variances
    change = np.matmul(inputs, direction, out=np.empty_like(pulls))
    weighted = weights * change
    curvature = np.einsum("ij,ij->j", weighted, change) + (penalty * direction**2).sum(axis=0)
    length = (gradient * direction).sum(axis=0) / (curvature + 1e-30)
    pulls -= weighted * length
    return direction * length


def principal_components(
    filled: np.ndarray, max_rank: int = MAX_RANK
) -> tuple[np.ndarray, np.ndarray]:
    """Scores of variance 1, after the constant one, and their loadings."""
    rows = len(filled)
    rank = min(max_rank, 2 * rows // 3, filled.shape[1])
    axes = randomized_svd(filled - filled.mean(axis=0), max(rank, 1), random_state=0)[0][:, :rank]
    scores = np.column_stack([np.ones(rows), axes * np.sqrt(rows)]).astype(np.float32)
    return scores, scores.T @ filled / rows


def moderated_moments(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Means and standard deviations. Those of a few values move towards the other columns', as far
    as the columns prove alike: empirical Bayes on the log scale.
    """
    known = ~np.isnan(values)
    count, low = known.sum(axis=0), np.fmin.reduce(values, axis=0)
    size = np.fmax.reduce(values, axis=0) - low
    varies = size > 0
    unit = np.where(known, values - low, 0) / np.where(varies, size, 1)  # so squares stay finite
    mean, half = unit.sum(axis=0) / count.clip(1), (count[varies] - 1) / 2
    centre, scale = low + mean * size, np.ones(len(count))
    if varies.any():
        squares = ((unit - mean) ** 2 * known).sum(axis=0)[varies]
        logs = np.log(squares / 2) + 2 * np.log(size[varies]) - digamma(half)
        doubt, usual = polygamma(1, half), np.median(logs)
        between = max(logs.var() - doubt.mean(), 0.1)
        scale[:] = np.exp(usual / 2)
        scale[varies] = np.exp((usual + (logs - usual) * between / (between + doubt)) / 2)
    return centre, scale
