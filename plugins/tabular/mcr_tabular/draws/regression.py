"""Regressions whose parameters are drawn from their posterior."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from sklearn.base import BaseEstimator

from mcr_core import Dataset, fill_matrix, fit_matrix
from mcr_tabular.draws.coding import OUTLIER_LIMIT

#: The ridge penalties, per row, among which the marginal likelihood chooses.
PENALTIES = np.logspace(-10, 2, 37)
#: From inputs (rows, inputs) to predictions (rows, targets).
Predict = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Posterior:
    """Of a linear regression's slopes."""

    slopes: np.ndarray  #: (inputs, targets)
    root: np.ndarray  #: (inputs, inputs), of their covariance for a noise of 1
    freedom: float  #: the effective number of slopes
    spreads: np.ndarray  #: of the inputs, up to a common factor
    pull: np.ndarray  #: of the prior on the slopes: the gradient of its penalty

    def updated(self, x: np.ndarray, y: np.ndarray) -> "Posterior":
        """For other centred data, by one step of Newton's method with this curvature."""
        gradient = x.T @ (y - x @ self.slopes) - self.pull
        step = self.root @ (self.root.T @ gradient)
        # Drawn values may break a relation among the inputs. The whole step would then overshoot.
        lengths = (step * gradient).sum(axis=0) / (np.square(x @ step).sum(axis=0) + 1e-300)
        return replace(self, slopes=self.slopes + lengths.clip(0, 1) * step)


@dataclass(frozen=True)
class Regression:
    """A fitted regression, with what a draw needs of it.

    Attributes
    ----------
    rows : ndarray
        The training rows that `predictions` and `residuals` are of.
    predictions : ndarray (rows, targets)
        Each is made without its own row.
    residuals : ndarray (rows, targets)
        Scaled to have the variance of the noise.
    predict : function
    draw_deviation : function
        Draws the slopes from their posterior, and returns a function that gives what the draw
        adds to `predict`.
    posterior : Posterior, optional
        If it is linear.
    """

    rows: np.ndarray
    predictions: np.ndarray
    residuals: np.ndarray
    predict: Predict
    draw_deviation: Callable[[np.random.Generator], Predict]
    posterior: Posterior | None = None


def ridge(
    inputs: np.ndarray,
    targets: np.ndarray,
    *,
    shrinks: bool = False,
    start: Posterior | None = None,
) -> Regression:
    """Bayesian linear regression, with the prior that maximises the evidence (MacKay, 1992).

    The penalty that predicts best would weaken the relation alike in every draw. So it falls with
    the inputs per row, unless the fit `shrinks`, as one should that only finds similar rows or
    classes. A `start` from nearly the same data is updated, in a fraction of a fit's time.
    """
    n = len(inputs)
    clipped_inputs = inputs.clip(-OUTLIER_LIMIT, OUTLIER_LIMIT)
    clipped_targets = targets.clip(-OUTLIER_LIMIT, OUTLIER_LIMIT)
    input_means = clipped_inputs.mean(axis=0)
    target_means = clipped_targets.mean(axis=0)
    x = np.subtract(clipped_inputs, input_means, out=clipped_inputs)
    y = clipped_targets - target_means

    posterior = _fitted(x, y, shrinks) if start is None else start.updated(x, y)
    slopes = posterior.slopes
    intercept = target_means - input_means @ slopes
    errors = y - x @ slopes
    penalised_squares = (errors * y).sum(axis=0).clip(0)
    leverage = np.full((n, 1), posterior.freedom / n)
    if start is None:
        whitened = x @ posterior.root
        leverage = np.vecdot(whitened, whitened)[:, None]

    def predict(new: np.ndarray) -> np.ndarray:
        return new @ slopes + intercept

    def draw_deviation(rng: np.random.Generator) -> Predict:
        sigma = np.sqrt(penalised_squares / rng.chisquare(max(n - 1, 1)))
        drawn = posterior.root @ rng.normal(size=slopes.shape) * sigma
        return lambda new: new @ drawn - input_means @ drawn

    leave_one_out = clipped_targets - errors / (1 - leverage).clip(1e-6)
    # What was clipped off an outlier stays in its residual, so the draws keep their tails.
    residuals = targets - clipped_targets + errors / np.sqrt((1 - 1 / n - leverage).clip(1e-6))
    return Regression(np.arange(n), leave_one_out, residuals, predict, draw_deviation, posterior)


def _fitted(x: np.ndarray, y: np.ndarray, shrinks: bool) -> Posterior:
    """For centred data. It is fitted twice: the second time, each input's prior variance follows
    the size of its first slope, so that irrelevant inputs do not shrink the relevant ones.
    """
    n = len(x)
    gram = x.T @ x
    moments = x.T @ y
    total_squares = (y**2).sum() + 1e-300

    prior_scales = np.ones(x.shape[1])
    for is_final in (False, True):
        # Along the eigenvectors, the posterior is diagonal for every penalty.
        eigenvalues, axes = np.linalg.eigh(gram * np.outer(prior_scales, prior_scales))
        axes *= prior_scales[:, None]
        varies = eigenvalues > 1e-12 * eigenvalues[-1]
        if varies.sum() < n - 1:
            # More rows would not vary along the other axes either, as with a level that none has.
            # A slope there would be a draw from the prior.
            axes *= varies
        projected = axes.T @ moments
        variances_by_penalty = 1 / (eigenvalues.clip(0) + PENALTIES[:, None] * n)
        explained = variances_by_penalty @ (projected**2).sum(axis=1)
        unexplained = np.maximum(total_squares - explained, 1e-15 * total_squares)
        log_determinants = np.log(variances_by_penalty * PENALTIES[:, None]).sum(axis=1)
        best = np.argmax(log_determinants - (n - 1) * np.log(unexplained))

        if is_final and not shrinks:
            weakened = PENALTIES[best] * min(2 * max(varies.sum(), 1) / n, 1)
            best = np.abs(np.log(PENALTIES / weakened)).argmin()

        variances = variances_by_penalty[best]
        noise = unexplained[best] / max(n - 1, 1)
        slopes = axes @ (variances[:, None] * projected)
        expected_squares = (slopes**2).sum(axis=1) + noise * (axes**2 @ variances) + 1e-300
        prior_scales = np.sqrt(expected_squares / expected_squares.max(initial=0)) + 1e-3
    freedom = eigenvalues.clip(0) @ variances
    root = axes * np.sqrt(variances)
    return Posterior(slopes, root, freedom, np.sqrt(gram.diagonal()), moments - gram @ slopes)


def bootstrapped(
    imputer: BaseEstimator, inputs: np.ndarray, targets: np.ndarray, rng: np.random.Generator
) -> Regression:
    """Any imputer, fitted to a bootstrap sample. The out-of-bag rows give the residuals."""

    def without_targets(rows: np.ndarray) -> np.ndarray:
        return np.hstack([rows, np.full((len(rows), targets.shape[1]), np.nan)])

    sample = rng.integers(len(inputs), size=len(inputs))
    out_of_bag = np.setdiff1d(np.arange(len(inputs)), sample)
    if not len(out_of_bag):
        out_of_bag = np.arange(len(inputs))
    values = np.vstack([np.hstack([inputs, targets])[sample], without_targets(inputs[out_of_bag])])
    # The copies of a row form a group, so that the imputer's own validation keeps them together.
    data = Dataset.prepare(values, (), np.append(sample, out_of_bag), rng)
    model = fit_matrix(imputer, data, int(rng.integers(2**31)))

    def predict(new: np.ndarray) -> np.ndarray:
        return fill_matrix(model, without_targets(new))[:, inputs.shape[1] :]

    def draw_deviation(rng: np.random.Generator) -> Predict:
        """Nothing to add: the bootstrap sample was the draw of the parameters."""
        return lambda new: np.zeros((1, 1))

    predictions = predict(inputs[out_of_bag])
    residuals = targets[out_of_bag] - predictions
    return Regression(out_of_bag, predictions, residuals, predict, draw_deviation)
