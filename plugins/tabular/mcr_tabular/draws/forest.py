"""The trees in which a recipient finds its donors."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from mcr_tabular.draws.coding import MAX_TARGETS, OUTLIER_LIMIT
from mcr_tabular.draws.regression import Regression
from mcr_tabular.learners.extra_trees import grow

if TYPE_CHECKING:
    from sklearn.tree._tree import Tree

#: A forest keeps only its latest trees, so it follows the chain as the other columns change.
FOREST_SIZE = 8
#: Trees are grown on at most this many donors.
MAX_ROWS = 4000
#: To search so many donors for the nearest is quicker than to split them further.
SEARCHED_ROWS = 12


class Leaves(NamedTuple):
    """Where recipients end up in each tree, as arrays of shape (recipients, trees)."""

    starts: np.ndarray  #: of a leaf, among the forest's `donors`
    ends: np.ndarray
    predictions: np.ndarray  #: by the regression that the tree was grown with


@dataclass(frozen=True, eq=False)
class _View:
    """What the trees of one round split on: some of the inputs, and their regression."""

    regression: Regression
    inputs: np.ndarray  #: their places

    @classmethod
    def choose(
        cls,
        regression: Regression,
        n_inputs: int,
        rng: np.random.Generator,
        *,
        max_inputs: int = 16,
    ) -> Self:
        """Of many inputs, those with larger slopes are likelier to be drawn.

        So a split need try only a few of them, and yet every input has its chance in some chain.
        """
        posterior = regression.posterior
        if n_inputs <= max_inputs or posterior is None:
            return cls(regression, np.arange(n_inputs))
        odds = np.linalg.norm(posterior.slopes, axis=1) * posterior.spreads + 1e-12
        return cls(regression, np.argsort(rng.exponential(size=n_inputs) / odds)[:max_inputs])

    def features(self, inputs: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        """The first prediction is repeated, so that most splits can choose it."""
        if predictions.shape[1] == MAX_TARGETS:
            # The prediction of a category's random codes would only distract.
            predictions = predictions[:, :0]
        repeats = [predictions[:, :1]] * (1 + len(self.inputs) // 8)
        parts = [inputs[:, self.inputs], predictions, *repeats]
        return np.concatenate(parts, axis=1, dtype=np.float32)


class _DonorTree:
    """A tree, with its donors sorted by leaf."""

    def __init__(
        self,
        nodes: Tree,
        view: _View,
        features: np.ndarray,
        donors: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        leaves = nodes.apply(features)
        order = np.argsort(leaves.astype(np.int16), kind="stable")  # a quick radix sort
        self.nodes = nodes
        self.view = view
        self.donors = donors[order]
        self.predictions = view.regression.predictions[order, 0]
        #: The donors of node n lie from `edges[n]` up to `edges[n + 1]`.
        self.edges = np.append(0, np.bincount(leaves, minlength=nodes.node_count).cumsum())
        self.features = features[order]
        #: Of the features in a distance. They are random, as further splits would have been.
        self.weights = rng.standard_exponential(features.shape[1], np.float32)
        self.squared_lengths = self.features**2 @ self.weights
        # With one input, every tree would find the same donor. So some are left out, as from a
        # bootstrap sample. With more, the weights vary it.
        is_left_out = rng.random(len(order)) < 1 / (np.exp(1) * len(view.inputs) ** 2)
        self.squared_lengths[is_left_out] = np.inf

    def nearest(
        self, features: np.ndarray, leaves: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """The place of each recipient's nearest donor, among up to `SEARCHED_ROWS` of its leaf."""
        starts = self.edges[leaves]
        sizes = (self.edges[leaves + 1] - starts).astype(np.int32)
        # A search that starts anywhere in the leaf breaks ties at random.
        offsets = (rng.random(len(sizes)) * sizes).astype(np.int32)
        steps = np.arange(SEARCHED_ROWS, dtype=np.int32)
        searched = starts[:, None] + (offsets[:, None] + steps) % sizes[:, None]
        # The squared distance, less the recipient's own squared length.
        products = self.features.take(searched, axis=0) @ (features * self.weights)[:, :, None]
        distances = self.squared_lengths.take(searched) - 2 * products[:, :, 0]
        return searched[np.arange(len(searched)), distances.argmin(axis=1)]


class DonorForest:
    """Extremely randomised trees, whose leaves have at least `leaf_size` donors.

    Attributes
    ----------
    donors, predictions : ndarray
        For each tree in turn: its donors by leaf, and their predictions.
    """

    def __init__(self, leaf_size: int) -> None:
        self.leaf_size = leaf_size
        self.donors = np.zeros(0, int)
        self.predictions = np.zeros(0)
        self._trees: deque[_DonorTree] = deque(maxlen=FOREST_SIZE)

    def grow(
        self,
        regression: Regression,
        inputs: np.ndarray,
        targets: np.ndarray,
        donors: np.ndarray,
        n_trees: int,
        rng: np.random.Generator,
        *,
        max_features: int = 4,
    ) -> None:
        """Add trees whose splits each try half of the features, and at most `max_features`."""
        view = _View.choose(regression, inputs.shape[1], rng)
        features = view.features(inputs, regression.predictions)
        n_rows = len(features)
        rows = rng.choice(n_rows, MAX_ROWS, replace=False) if n_rows > MAX_ROWS else slice(None)
        grown = grow(
            features[rows],
            targets[rows].clip(-OUTLIER_LIMIT, OUTLIER_LIMIT),
            n_trees,
            rng,
            min_samples_leaf=self.leaf_size,
            min_samples_split=SEARCHED_ROWS + 1 if self.leaf_size == 1 else 2,
            max_features=min(max(features.shape[1] // 2, 1), max_features),
        )
        self._trees.extend(_DonorTree(nodes, view, features, donors, rng) for nodes in grown)
        self.donors = np.concatenate([tree.donors for tree in self._trees])
        self.predictions = np.concatenate([tree.predictions for tree in self._trees])

    def leaves(self, inputs: np.ndarray, rng: np.random.Generator) -> Leaves:
        """With a `leaf_size` of 1, a recipient's leaf is its nearest donor."""
        starts = []
        ends = []
        predictions = []
        offset = 0
        for view, trees in groupby(self._trees, attrgetter("view")):
            predicted = view.regression.predict(inputs)
            features = view.features(inputs, predicted)
            for tree in trees:
                leaves = tree.nodes.apply(features)
                if self.leaf_size == 1:
                    starts.append(offset + tree.nearest(features, leaves, rng))
                    ends.append(starts[-1] + 1)
                else:
                    starts.append(offset + tree.edges[leaves])
                    ends.append(offset + tree.edges[leaves + 1])
                predictions.append(predicted[:, 0])
                offset += len(tree.donors)
        return Leaves(np.transpose(starts), np.transpose(ends), np.transpose(predictions))
