"""Regressions whose parameters are drawn from their posterior."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mcr_core import Dataset, fill_matrix, fit_matrix
from mcr_tabular.draws.design import OUTLIER
from mcr_tabular.rules import groups as grouping

PENALTIES = np.logspace(-10, 2, 37)  # per row
Predict = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Regression:
    rows: np.ndarray  #: those with the guesses and residuals below
    guesses: np.ndarray  #: made without the row itself
    residuals: np.ndarray  #: scaled to the variance of the noise
    predict: Predict
    #: Draws the slopes from their posterior, and gives what that adds to a prediction.
    posterior: Callable[[np.random.Generator], Predict] = lambda rng: lambda new: np.zeros((1, 1))


def ridge(inputs: np.ndarray, targets: np.ndarray) -> Regression:
    """Bayesian linear regression. The prior's variance is the likeliest one, and then each input's
    follows its slope, so that idle inputs do not shrink the telling ones.
    """
    clipped, fitted = inputs.clip(-OUTLIER, OUTLIER), targets.clip(-OUTLIER, OUTLIER)
    n, centre, mean = len(inputs), clipped.mean(axis=0), fitted.mean(axis=0)
    x, y = clipped - centre, fitted - mean
    gram, moments, total = x.T @ x, x.T @ y, (y**2).sum() + 1e-300
    relevance = np.ones(x.shape[1])
    for _ in range(2):
        spectrum, axes = np.linalg.eigh(gram * np.outer(relevance, relevance))
        axes *= relevance[:, None]
        projected, inverses = axes.T @ moments, 1 / (spectrum.clip(0) + PENALTIES[:, None] * n)
        unexplained = np.maximum(total - inverses @ (projected**2).sum(axis=1), 1e-15 * total)
        evidence = np.log(inverses * PENALTIES[:, None]).sum(axis=1) - (n - 1) * np.log(unexplained)
        inverse, noise = inverses[evidence.argmax()], unexplained[evidence.argmax()] / max(n - 1, 1)
        slopes = axes @ (inverse[:, None] * projected)
        sizes = (slopes**2).sum(axis=1) + noise * (axes**2 @ inverse) + 1e-300
        relevance = np.sqrt(sizes / sizes.max(initial=0)) + 1e-3
    errors, leverage = y - x @ slopes, ((x @ axes) ** 2 @ inverse)[:, None]
    squares = (errors * y).sum(axis=0).clip(0)

    def posterior(rng: np.random.Generator) -> Predict:
        spread = np.sqrt(squares / rng.chisquare(max(n - 1, 1)))
        drawn = axes @ (np.sqrt(inverse)[:, None] * rng.normal(size=slopes.shape)) * spread
        return lambda new: new @ drawn - centre @ drawn

    return Regression(
        np.arange(n),
        fitted - errors / (1 - leverage).clip(1e-6),
        targets - fitted + errors / np.sqrt((1 - 1 / n - leverage).clip(1e-6)),
        lambda new: new @ slopes + (mean - centre @ slopes),
        posterior,
    )


def bootstrapped(
    imputer: Any, inputs: np.ndarray, targets: np.ndarray, rng: np.random.Generator
) -> Regression:
    """Any imputer, fitted to a bootstrap sample. The rows that it left out give the residuals."""

    def holed(rows: np.ndarray) -> np.ndarray:
        return np.hstack([rows, np.full((len(rows), targets.shape[1]), np.nan)])

    sample = rng.integers(len(inputs), size=len(inputs))
    left = np.setdiff1d(np.arange(len(inputs)), sample)
    left = left if len(left) else np.arange(len(inputs))
    values = np.vstack([np.hstack([inputs, targets])[sample], holed(inputs[left])])
    data = Dataset.prepare(values, (), np.append(sample, left), rng)
    model = fit_matrix(imputer, data, int(rng.integers(2**31)))

    def predict(new: np.ndarray) -> np.ndarray:
        return fill_matrix(model, holed(new))[:, inputs.shape[1] :]

    guesses = predict(inputs[left])
    return Regression(left, guesses, targets[left] - guesses, predict)


@dataclass(frozen=True)
class RandomIntercepts:
    """One posterior draw of a linear model in which each group has its own intercept."""

    predict: Predict
    ratio: float  #: of the intercepts' variance to the noise's
    noise: np.ndarray

    @classmethod
    def fit(
        cls, inputs: np.ndarray, targets: np.ndarray, groups: np.ndarray, rng: np.random.Generator
    ) -> "RandomIntercepts":
        """Generalised least squares is least squares, less a share of each group's means."""
        sizes, residuals = np.bincount(groups), ridge(inputs, targets).residuals
        count = np.count_nonzero(sizes)
        # The groups' own inputs explain some of the variance between them by chance.
        shared = (np.abs(inputs - grouping.means(inputs, groups)[groups]) < 1e-9).all(axis=0).sum()
        freedom = max(count - 1 - shared, count / 2)
        ratio = np.mean([grouping.variance_ratio(own, groups)[0] for own in residuals.T])
        ratio *= count / rng.chisquare(freedom + 2)
        share = 1 - (1 + ratio * sizes[groups, None]) ** -0.5
        centre = inputs.mean(axis=0)
        x, y = (each - each.mean(axis=0) for each in (inputs, targets))
        x, y = (each - share * grouping.means(each, groups)[groups] for each in (x, y))
        fit = ridge(x, y)
        deviation, noise = fit.posterior(rng), fit.residuals.std(axis=0)
        mean = targets.mean(axis=0) + noise * np.sqrt(ratio / count) * rng.normal(size=len(noise))
        return cls(
            lambda new: mean + fit.predict(new - centre) + deviation(new - centre), ratio, noise
        )

    def draw(
        self, inputs: np.ndarray, targets: np.ndarray, groups: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Each row's intercept, given its group's targets that are not NaN."""
        sums, counts = grouping.totals(targets - self.predict(inputs), groups)
        variance = self.ratio / (1 + self.ratio * counts)
        return (variance * sums + self.noise * np.sqrt(variance) * rng.normal(size=sums.shape))[
            groups
        ]
