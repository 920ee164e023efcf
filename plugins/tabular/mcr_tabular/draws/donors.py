"""Draws for one column, borrowed from donors: rows like the recipient that have a value there."""

from collections import deque
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from mcr_tabular.draws.design import OUTLIER, Coding
from mcr_tabular.draws.regression import Regression, bootstrapped, ridge
from mcr_tabular.learners.extra_trees import grow

NEIGHBOURS = 6
TREES_A_SWEEP, KEPT_SWEEPS, FEATURE_SHARE, TREE_ROWS = 2, 4, 0.5, 4000


class Method(NamedTuple):
    #: Donors share a leaf of this size in a forest. At 0 they go by the linear prediction alone.
    leaf: int
    #: How much of the difference between the two rows' predictions is added to the donor's value.
    shift: float

    def __str__(self) -> str:
        if self.leaf:
            return f"random forest, {'residuals' if self.shift else 'values'} of donors"
        return "Bayesian linear regression" if self.shift else "predictive mean matching"


class Offer(NamedTuple):
    """Arrays of shape (recipients, trials)."""

    donors: np.ndarray
    values: np.ndarray
    shifts: np.ndarray


@dataclass(frozen=True)
class Grove:
    """The trees of one sweep, which split on the inputs and on that sweep's linear prediction."""

    regression: Regression
    trees: list[Any]
    leaves: np.ndarray  #: (trees, teachers)
    teachers: np.ndarray


class Donors:
    """One chain's model of a column. Rubin's Bayesian bootstrap weights the donors anew in each
    sweep, and with the drawn slopes that carries the model's uncertainty into the draws.
    """

    def __init__(self, coding: Coding, leaf: int, imputer: Any = None) -> None:
        self.coding, self.leaf, self.imputer = coding, leaf, imputer
        self.groves: deque[Grove] = deque(maxlen=KEPT_SWEEPS)

    def learn(
        self,
        inputs: np.ndarray,
        values: np.ndarray,
        teachers: np.ndarray,
        rng: np.random.Generator,
    ) -> "Donors":
        x, y = inputs[teachers], self.coding.targets(values[teachers])
        fit = ridge(x, y, rng) if self.imputer is None else bootstrapped(self.imputer, x, y, rng)
        self.values, self.weights = values.copy(), rng.exponential(size=len(values))
        grown, leaves = [], np.zeros((0, len(teachers)), int)
        if self.leaf:
            features, rows = _features(x, fit.guesses), rng.permutation(len(x))[:TREE_ROWS]
            targets = y[rows].clip(-OUTLIER, OUTLIER)
            settings = {"min_samples_leaf": self.leaf, "max_features": FEATURE_SHARE}
            grown = grow(features[rows], targets, TREES_A_SWEEP, rng, **settings)
            leaves = np.array([tree.apply(features) for tree in grown])
        self.groves.append(Grove(fit, grown, leaves, teachers[fit.rows]))
        return self

    def offer(self, inputs: np.ndarray, trials: int, rng: np.random.Generator) -> Offer:
        fit = self.groves[-1].regression
        guesses, deviation = fit.predict(inputs), np.zeros((len(inputs), 1)) + fit.deviation(inputs)
        if self.leaf:
            donors, shifts = self._of_leaves(inputs, trials, rng)
            return Offer(
                donors, self.values[donors], (shifts + deviation[:, :1]) * self.coding.scale
            )
        teachers, guesses = self.groves[-1].teachers, guesses + deviation
        weights = self.weights[teachers]
        if self.coding.discrete:
            jittered = fit.guesses + 1e-9 * rng.normal(size=fit.guesses.shape)  # breaks ties
            near = KDTree(jittered).query(guesses, range(1, min(NEIGHBOURS, len(teachers)) + 1))[1]
            donors = teachers[np.take_along_axis(near, choose(weights[near], trials, rng), 1)]
            return Offer(donors, self.values[donors], np.zeros(donors.shape))
        chosen = rng.choice(len(teachers), (len(inputs), trials), p=weights / weights.sum())
        drawn = (guesses + fit.residuals[chosen, 0]) * self.coding.scale + self.coding.centre
        return Offer(
            teachers[chosen], self.values[teachers[chosen]], drawn - self.values[teachers[chosen]]
        )

    def _of_leaves(
        self, inputs: np.ndarray, trials: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """A tree is chosen by the mean weight in the recipient's leaf, and then a donor there."""
        reached, leaves, teachers, predicted, guessed, start = [], [], [], [], [], 0
        for grove in self.groves:
            guesses = grove.regression.predict(inputs)
            features = _features(inputs, guesses)
            for tree, own in zip(grove.trees, grove.leaves, strict=True):
                reached.append(start + tree.apply(features))
                leaves.append(start + own)
                teachers.append(grove.teachers)
                predicted.append(guesses[:, 0])
                guessed.append(grove.regression.guesses[:, 0])
                start += tree.node_count
        leaf, teacher = np.concatenate(leaves), np.concatenate(teachers)
        order, sizes = np.argsort(leaf, kind="stable"), np.bincount(leaf, minlength=start)
        sums, ends = np.bincount(leaf, self.weights[teacher], start), np.cumsum(sizes)
        options = np.transpose(reached)
        trees = choose(sums[options] / sizes[options], trials, rng)
        at = np.take_along_axis(options, trees, 1)
        level = np.cumsum(sums)[at] - rng.random(at.shape) * sums[at]
        place = np.searchsorted(np.cumsum(self.weights[teacher[order]]), level)
        chosen = order[place.clip(ends[at] - sizes[at], ends[at] - 1)]
        own = np.take_along_axis(np.transpose(predicted), trees, 1)
        return teacher[chosen], own - np.concatenate(guessed)[chosen]


def choose(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """(rows, count) places, each drawn in proportion to its row's weights."""
    cumulative = weights.cumsum(axis=1)
    levels = rng.random((len(weights), count)) * cumulative[:, -1:]
    return (cumulative[:, None, :-1] <= levels[:, :, None]).sum(axis=2)


def _features(inputs: np.ndarray, guesses: np.ndarray) -> np.ndarray:
    """A lone prediction is given twice, so that most splits can choose it."""
    return np.hstack([inputs, guesses, guesses[:, :1]], dtype=np.float32)


