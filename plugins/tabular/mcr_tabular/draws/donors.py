"""Draws for one column, borrowed from donors: rows like the recipient that have a value there."""

from collections import deque
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import softmax

from mcr_tabular.draws.design import MAX_TARGETS, OUTLIER, Coding
from mcr_tabular.draws.regression import Regression, bootstrapped, ridge
from mcr_tabular.learners.extra_trees import grow

KEPT_TREES, MAX_FEATURES, MAX_ROWS = 8, 10, 4000
SMALL_CELLS = 30_000  # below this a round grows two trees; above, one has leaves enough
MAX_CLASSES, CALIBRATION_STEPS = 100, 8


class Method(NamedTuple):
    #: Donors share a leaf of this size in a forest. At 0 they go by the linear prediction alone.
    leaf: int
    #: How much of the difference between the two rows' predictions is added to the donor's value.
    shift: float

    def __str__(self) -> str:
        if self.leaf:
            return f"random forest, {'residuals' if self.shift else 'values'} of donors"
        return "Bayesian linear regression" if self.shift else "linear discriminant analysis"


class Offer(NamedTuple):
    """Arrays of shape (recipients, trials)."""

    donors: np.ndarray
    values: np.ndarray
    shifts: np.ndarray


class Tree:
    """A tree that splits on the inputs and on their linear prediction, and its leaves' teachers."""

    def __init__(self, nodes: Any, leaves: np.ndarray, teachers: np.ndarray, fit: Regression):
        order = np.argsort(leaves, kind="stable")
        self.nodes, self.predict = nodes, fit.predict
        self.teachers, self.guesses = teachers[order], fit.guesses[order, 0]
        #: Node n's teachers lie from `edges[n]` up to `edges[n + 1]`.
        self.edges = np.append(0, np.bincount(leaves, minlength=nodes.node_count).cumsum())


class Donors:
    """One chain's model of a column. Rubin's Bayesian bootstrap weights the donors anew in each
    sweep, and with the drawn slopes that carries the model's uncertainty into the draws.
    """

    def __init__(self, coding: Coding, leaf: int, imputer: Any = None) -> None:
        self.coding, self.leaf, self.imputer = coding, leaf, imputer
        self.trees: deque[Tree] = deque(maxlen=KEPT_TREES)

    def learn(
        self,
        inputs: np.ndarray,
        values: np.ndarray,
        teachers: np.ndarray,
        rng: np.random.Generator,
        rounds: int = 1,
    ) -> "Donors":
        """Fit the regression again, and add so many rounds of trees to the forest."""
        x, y = inputs[teachers], self.coding.targets(values[teachers])
        fit = ridge(x, y) if self.imputer is None else bootstrapped(self.imputer, x, y, rng)
        self.fit, self.teachers, self.values = fit, teachers[fit.rows], values.copy()
        self.is_small = x.size < SMALL_CELLS
        if self.leaf:
            features = _features(x, fit.guesses)
            rows = rng.choice(len(x), MAX_ROWS, replace=False) if len(x) > MAX_ROWS else slice(None)
            grown = grow(
                features[rows],
                y[rows].clip(-OUTLIER, OUTLIER),
                rounds * (1 + self.is_small),
                rng,
                min_samples_leaf=self.leaf,
                max_features=min(max(features.shape[1] // 2, 1), MAX_FEATURES),
            )
            self.trees.extend(Tree(own, own.apply(features), self.teachers, fit) for own in grown)
        self._pool = np.concatenate([self.teachers[:0], *(tree.teachers for tree in self.trees)])
        # Trees stop at the edge of the data. A line that explains most of them goes on.
        telling = fit.guesses.shape[1] == 1 and fit.guesses.var() > fit.residuals.var()
        self.reach = (fit.guesses.min(), fit.guesses.max()) if telling else (-np.inf, np.inf)
        return self.reweight(rng)

    def reweight(self, rng: np.random.Generator) -> "Donors":
        """Draw the slopes and the donors' weights again."""
        self.deviation = self.fit.posterior(rng)
        self.weights = rng.exponential(size=len(self.values))
        self._cumulative = np.append(0, self.weights[self._pool].cumsum())
        return self

    def offer(self, inputs: np.ndarray, trials: int, rng: np.random.Generator) -> Offer:
        guesses = self.fit.predict(inputs)
        deviation = np.broadcast_to(self.deviation(inputs), guesses.shape)
        if not self.leaf:
            return self._linear_offer(guesses + deviation, trials, rng)
        donors, shifts = self._of_leaves(inputs, trials, rng)
        offer = Offer(donors, self.values[donors], (shifts + deviation[:, :1]) * self.coding.scale)
        if (beyond := (guesses[:, 0] < self.reach[0]) | (guesses[:, 0] > self.reach[1])).any():
            linear = self._linear_offer((guesses + deviation)[beyond], trials, rng)
            offer.values[beyond], offer.shifts[beyond] = linear.values + linear.shifts, 0
        return offer

    def _linear_offer(self, guesses: np.ndarray, trials: int, rng: np.random.Generator) -> Offer:
        fit, teachers = self.fit, self.teachers
        weights = self.weights[teachers]
        if self.coding.discrete:
            classes, odds = self._class_odds(guesses)
            donors = teachers[_members(classes, weights, choose(odds, trials, rng), rng)]
            return Offer(donors, self.values[donors], np.zeros(donors.shape))
        chosen = rng.choice(len(teachers), (len(guesses), trials), p=weights / weights.sum())
        drawn = (guesses + fit.residuals[chosen, 0]) * self.coding.scale + self.coding.centre
        values = self.values[teachers[chosen]]
        return Offer(teachers[chosen], values, drawn - values)

    def _class_odds(self, guesses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each teacher's class, and each recipient's odds of them. Discriminant analysis follows
        from the regression's residuals, with priors that give the teachers their own shares back.
        """
        fit, teachers = self.fit, self.teachers
        distinct, classes = np.unique(self.values[teachers], return_inverse=True)
        classes = classes * min(len(distinct), MAX_CLASSES) // len(distinct)
        centres = self.coding.targets(
            self.values[teachers[np.unique(classes, return_index=True)[1]]]
        )
        spectrum, axes = np.linalg.eigh(fit.residuals.T @ fit.residuals / len(teachers))
        whitening = axes / np.sqrt(2 * spectrum.clip(0) + 1e-4)
        some, weights = slice(None, None, 1 + len(teachers) // MAX_ROWS), self.weights[teachers]
        taught, asked = (
            softmax(-cdist(rows @ whitening, centres @ whitening, "sqeuclidean"), axis=1) + 1e-30
            for rows in (fit.guesses[some], guesses)
        )
        priors = shares = np.bincount(classes, weights)
        for _ in range(CALIBRATION_STEPS):
            priors = shares / (taught.T @ (weights[some] / (taught @ priors)) + 1e-3 / priors.max())
        return classes, asked * priors

    def _of_leaves(
        self, inputs: np.ndarray, trials: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """A tree is chosen by the mean weight in the recipient's leaf, and then a donor there."""
        firsts, ends, predicted, start = [], [], [], 0
        for predict, trees in groupby(self.trees, attrgetter("predict")):
            features = _features(inputs, guesses := predict(inputs))
            for tree in trees:
                leaves = tree.nodes.apply(features)
                firsts.append(start + tree.edges[leaves])
                ends.append(start + tree.edges[leaves + 1])
                predicted.append(guesses[:, 0])
                start += len(tree.teachers)
        first, end, cumulative = np.transpose(firsts), np.transpose(ends), self._cumulative
        sums = cumulative[end] - cumulative[first]
        taken = np.arange(len(inputs))[:, None], choose(sums / (end - first), trials, rng)
        levels = cumulative[first[taken]] + rng.random(taken[1].shape) * sums[taken]
        chosen = (cumulative.searchsorted(levels) - 1).clip(first[taken], end[taken] - 1)
        guess = np.concatenate([tree.guesses for tree in self.trees])[chosen]
        return self._pool[chosen], np.transpose(predicted)[taken] - guess


def choose(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """(rows, count) places, each drawn in proportion to its row's weights."""
    cumulative = weights.cumsum(axis=1)
    levels = rng.random((len(weights), count)) * cumulative[:, -1:]
    return (cumulative[:, None, :-1] <= levels[:, :, None]).sum(axis=2)


def _members(
    labels: np.ndarray, weights: np.ndarray, wanted: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """For each wanted label, the place of one of its members, drawn by weight."""
    order, sizes, sums = (
        np.argsort(labels, kind="stable"),
        np.bincount(labels),
        np.bincount(labels, weights),
    )
    levels = np.cumsum(sums)[wanted] - rng.random(wanted.shape) * sums[wanted]
    places, ends = np.searchsorted(np.cumsum(weights[order]), levels), np.cumsum(sizes)[wanted]
    return order[places.clip(ends - sizes[wanted], ends - 1)]


def _features(inputs: np.ndarray, guesses: np.ndarray) -> np.ndarray:
    """The prediction is repeated, so that most splits can choose it. That of many levels' random
    codes would only distract.
    """
    guesses = guesses[:, : 0 if guesses.shape[1] == MAX_TARGETS else None]
    repeats = [guesses[:, :1]] * (1 + inputs.shape[1] // 8)
    return np.hstack([inputs, guesses, *repeats], dtype=np.float32)
