"""Draws for one column, borrowed from donors: rows like the recipient that have a value there."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import softmax

from mcr_tabular.draws.coding import Coding
from mcr_tabular.draws.forest import DonorForest
from mcr_tabular.draws.regression import Posterior, bootstrapped, ridge

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

#: Priors are calibrated on at most this many donors.
CALIBRATION_ROWS = 4000
#: With this many donors for each input, the chains' regressions hardly differ.
MANY_ROWS = 20
#: A forest on at most this many input cells is fitted in every sweep, and grows two trees a round.
SMALL_CELLS = 4000
#: A forest takes about this many times as long to fit as a regression alone.
FOREST_COST = 8
#: However large a model is, it is fitted again after this many sweeps.
MAX_REFIT_PERIOD = 5


class DrawMethod(NamedTuple):
    """One of the ways to draw from a `DonorModel`.

    Attributes
    ----------
    leaf_size : int
        A donor comes from the recipient's leaf of a forest, whose leaves have at least this many
        rows (Doove, van Buuren and Dusseldorp, 2014). With 1 it is the nearest of a leaf. With 0
        there is no forest: a number is drawn by linear regression, and a discrete column by
        discriminant analysis.
    adjustment : float
        The share of the difference between the two rows' predictions that is added to the donor's
        value. So 0 borrows the donor's value, and 1 its residual.
    """

    leaf_size: int
    adjustment: float


class Proposals(NamedTuple):
    """Trial draws, as arrays of shape (recipients, trials)."""

    donors: np.ndarray
    values: np.ndarray  #: the donors'
    differences: np.ndarray  #: the recipient's prediction less the donor's, in the column's units

    def adjusted(self, adjustment: float) -> np.ndarray:
        return self.values + adjustment * self.differences


class DonorModel:
    """One chain's model of a column: a regression and, unless `leaf_size` is 0, a forest.

    In each sweep the slopes are drawn from their posterior, and the donors are weighted by the
    Bayesian bootstrap (Rubin, 1981). That carries the model's uncertainty into the draws.
    An `imputer` takes the place of the linear regression.
    """

    def __init__(
        self, coding: Coding, leaf_size: int, imputer: BaseEstimator | None = None
    ) -> None:
        self.coding = coding
        self.leaf_size = leaf_size
        self.imputer = imputer
        self.forest = DonorForest(leaf_size)

    def fit(
        self,
        inputs: np.ndarray,
        values: np.ndarray,
        donors: np.ndarray,
        rng: np.random.Generator,
        n_rounds: int = 1,
        start: Posterior | None = None,
    ) -> Self:
        """Fit the regression again, add `n_rounds` rounds of trees, and draw the parameters.

        `inputs` and `values` are those of all units, and `donors` lists the ones to learn from.
        With many donors for each input, a forest's regression is only updated from a `start`.
        """
        x = inputs[donors]
        y = self.coding.targets(values[donors])
        if self.imputer is not None:
            regression = bootstrapped(self.imputer, x, y, rng)
        else:
            updates = self.leaf_size and len(x) > MANY_ROWS * x.shape[1]
            shrinks = bool(self.leaf_size) or self.coding.discrete
            regression = ridge(x, y, shrinks=shrinks, start=start if updates else None)
        self.regression = regression
        self.donors = donors[regression.rows]
        self.values = values.copy()
        if self.coding.discrete:
            self._calibration_inputs = x[regression.rows[self._calibration_sample]]
        work = x.size / (SMALL_CELLS if self.leaf_size else SMALL_CELLS * FOREST_COST)
        #: The sweeps between its fits. The more it learns from, the less one sweep changes that.
        self.refit_period = min(math.ceil(math.sqrt(work)) or 1, MAX_REFIT_PERIOD)
        if self.leaf_size:
            n_trees = 2 * n_rounds if work <= 1 else n_rounds
            self.forest.grow(regression, x, y, self.donors, n_trees, rng)

        # Trees stop at the edge of the data. A line that explains most of the variance goes on.
        predictions = regression.predictions
        self._forest_range = (-np.inf, np.inf)
        if predictions.shape[1] == 1 and predictions.var() > regression.residuals.var():
            self._forest_range = (predictions.min(), predictions.max())
        self.draw_parameters(rng)
        return self

    def draw_parameters(self, rng: np.random.Generator) -> None:
        """Draw the slopes and the donors' weights again."""
        self._deviation = self.regression.draw_deviation(rng)
        self._weights = rng.standard_exponential(len(self.values))
        self._cumulative_weights = np.append(0, self._weights[self.forest.donors].cumsum())

    def propose(self, inputs: np.ndarray, n_trials: int, rng: np.random.Generator) -> Proposals:
        """Independent trial draws for the recipients that have these inputs."""
        predictions = self.regression.predict(inputs)
        deviation = np.broadcast_to(self._deviation(inputs), predictions.shape)
        if not self.leaf_size:
            return self._from_regression(predictions + deviation, n_trials, rng)

        donors, differences = self._from_forest(inputs, n_trials, rng)
        differences = (differences + deviation[:, :1]) * self.coding.scale
        values = self.values[donors]
        low, high = self._forest_range
        beyond = (predictions[:, 0] < low) | (predictions[:, 0] > high)
        if beyond.any():
            linear = self._from_regression((predictions + deviation)[beyond], n_trials, rng)
            values[beyond] = linear.values + linear.differences
            differences[beyond] = 0
        return Proposals(donors, values, differences)

    @property
    def _calibration_sample(self) -> slice:
        return slice(None, None, 1 + len(self.donors) // CALIBRATION_ROWS)

    def _from_regression(
        self, predictions: np.ndarray, n_trials: int, rng: np.random.Generator
    ) -> Proposals:
        """The prediction plus any donor's residual; or, if discrete, a donor of a drawn class."""
        weights = self._weights[self.donors]
        if self.coding.discrete:
            classes, class_weights = self._discriminant_analysis(predictions)
            drawn_classes = choose(class_weights, n_trials, rng)
            donors = self.donors[_choose_members(classes, weights, drawn_classes, rng)]
            return Proposals(donors, self.values[donors], np.zeros(donors.shape))

        shape = (len(predictions), n_trials)
        chosen = rng.choice(len(self.donors), shape, p=weights / weights.sum())
        standardised = predictions + self.regression.residuals[chosen, 0]
        drawn = standardised * self.coding.scale + self.coding.centre
        donors = self.donors[chosen]
        values = self.values[donors]
        return Proposals(donors, values, drawn - values)

    def _discriminant_analysis(
        self, predictions: np.ndarray, *, max_classes: int = 100, n_calibration_steps: int = 8
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each donor's class, and weights (recipients, classes) in proportion to the posterior.

        Linear discriminant analysis follows from the regression of the classes' codes (Hastie,
        Tibshirani and Buja, 1994). The priors are calibrated so that the donors would get their own
        shares of the classes back under the drawn slopes. Beyond `max_classes`, neighbouring
        values share a class.
        """
        values = self.values[self.donors]
        distinct, classes = np.unique(values, return_inverse=True)
        classes = classes * min(len(distinct), max_classes) // len(distinct)
        centres = self.coding.targets(values[np.unique(classes, return_index=True)[1]])
        residuals = self.regression.residuals
        eigenvalues, eigenvectors = np.linalg.eigh(residuals.T @ residuals / len(values))
        whitening = eigenvectors / np.sqrt(2 * eigenvalues.clip(0) + 1e-4)

        def likelihoods(rows: np.ndarray) -> np.ndarray:
            distances = cdist(rows @ whitening, centres @ whitening, "sqeuclidean")
            return softmax(-distances, axis=1) + 1e-30

        sample = self._calibration_sample
        deviations = self._deviation(self._calibration_inputs)
        donor_likelihoods = likelihoods(self.regression.predictions[sample] + deviations)
        weights = self._weights[self.donors]
        shares = np.bincount(classes, weights)
        priors = shares
        for _ in range(n_calibration_steps):
            claimed = donor_likelihoods.T @ (weights[sample] / (donor_likelihoods @ priors))
            priors = shares / (claimed + 1e-3 / priors.max())
        return classes, likelihoods(predictions) * priors

    def _from_forest(
        self, inputs: np.ndarray, n_trials: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Donors, and the standardised differences in prediction, both (recipients, trials).

        A tree is chosen by the mean weight in the recipient's leaf, and then a donor in that leaf
        by its weight.
        """
        starts, ends, predictions = self.forest.leaves(inputs, rng)
        cumulative = self._cumulative_weights
        leaf_weights = cumulative[ends] - cumulative[starts]
        trees = choose(leaf_weights / (ends - starts), n_trials, rng)
        leaf = (np.arange(len(inputs))[:, None], trees)
        chosen = starts[leaf]
        if self.leaf_size > 1:
            levels = cumulative[chosen] + rng.random(trees.shape) * leaf_weights[leaf]
            chosen = (cumulative.searchsorted(levels) - 1).clip(chosen, ends[leaf] - 1)
        return self.forest.donors[chosen], predictions[leaf] - self.forest.predictions[chosen]


def choose(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Column numbers of shape (rows, count), each drawn in proportion to its row of `weights`."""
    if weights.shape[1] == 1:
        return np.zeros((len(weights), count), int)
    cumulative = weights.cumsum(axis=1)
    levels = rng.random((len(weights), count)) * cumulative[:, -1:]
    return (cumulative[:, None, :-1] <= levels[:, :, None]).sum(axis=2)


def _choose_members(
    classes: np.ndarray, weights: np.ndarray, wanted: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """For each `wanted` class, the place of one of its members, drawn by weight."""
    order = np.argsort(classes, kind="stable")
    sizes = np.bincount(classes)
    totals = np.bincount(classes, weights)
    levels = np.cumsum(totals)[wanted] - rng.random(wanted.shape) * totals[wanted]
    places = np.searchsorted(np.cumsum(weights[order]), levels)
    ends = np.cumsum(sizes)[wanted]
    return order[places.clip(ends - sizes[wanted], ends - 1)]
