"""Extremely randomised trees, one forest for each block, kept as plain node arrays."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from sklearn import config_context
from sklearn.tree import ExtraTreeRegressor

from mcr_core import BlockImputer, BlockTask, stored

TREES, MIN_TREES, MAX_LEAVES, MAX_ROWS, CHUNK_ROWS = 60, 30, 600, 5000, 2000
FEATURE_SHARE = 0.33


@stored("forest")
@dataclass(frozen=True)
class Forest:
    """All the trees' nodes in one list. A child c below 0 is the leaf ~c."""

    roots: np.ndarray
    children: np.ndarray  #: (splits, 2)
    features: np.ndarray
    thresholds: np.ndarray
    leaves: np.ndarray  #: (leaves, outputs)

    def __post_init__(self) -> None:
        splits, links = len(self.children), np.concatenate([self.roots, self.children.ravel()])
        # Links that only point onwards cannot loop, whatever file they came from.
        onwards = (self.children < 0) | (self.children > np.arange(splits)[:, None])
        inside = (-len(self.leaves) <= links) & (links < splits)
        matched = len(self.features) == len(self.thresholds) == splits
        if not (onwards.all() and inside.all() and matched and (self.features >= 0).all()):
            raise ValueError("its trees are malformed")

    @classmethod
    def of(cls, trees: list[Any]) -> "Forest":
        starts = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])
        is_split = np.concatenate([tree.children_left >= 0 for tree in trees])
        link = np.where(is_split, np.cumsum(is_split) - 1, -np.cumsum(~is_split)).astype(np.int32)
        children = [
            np.column_stack([tree.children_left, tree.children_right]) + start
            for tree, start in zip(trees, starts, strict=True)
        ]
        return cls(
            roots=link[starts],
            children=link[np.vstack(children)[is_split]],
            features=np.concatenate([tree.feature for tree in trees])[is_split].astype(np.int32),
            thresholds=np.concatenate([tree.threshold for tree in trees])[is_split],
            leaves=np.vstack([tree.value[:, :, 0] for tree in trees])[~is_split].astype(np.float32),
        )

    def reached(self, inputs: np.ndarray) -> np.ndarray:
        """(rows, trees): the leaf that each row ends in."""
        inputs, trees = inputs.astype(np.float32), len(self.roots)
        nodes = np.tile(self.roots, len(inputs))
        moving = np.flatnonzero(nodes >= 0)
        while len(moving):
            at = nodes[moving]
            right = inputs[moving // trees, self.features[at]] > self.thresholds[at]
            nodes[moving] = self.children[at, right.astype(int)]
            moving = moving[nodes[moving] >= 0]
        return ~nodes.reshape(-1, trees)

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        leaves, trees = self.reached(inputs).ravel(), len(self.roots)
        votes = np.full(len(leaves), 1 / trees), leaves, np.arange(0, len(leaves) + 1, trees)
        return csr_array(votes, shape=(len(inputs), len(self.leaves))) @ self.leaves


def grow(
    inputs: np.ndarray, targets: np.ndarray, count: int, rng: np.random.Generator, **settings: Any
) -> list[Any]:
    """scikit-learn's trees, without its ensemble's checks, which take longer than a small tree."""
    inputs, targets = np.asarray(inputs, np.float32), np.ascontiguousarray(targets, float)
    tree = ExtraTreeRegressor(random_state=np.random.RandomState(rng.bit_generator), **settings)
    with config_context(skip_parameter_validation=True):
        return [tree.fit(inputs, targets, check_input=False).tree_ for _ in range(count)]


class ExtraTreesImputer(BlockImputer):
    """All of a block's columns share their trees, which suits wide blocks and few rows."""

    def affords(self, task: BlockTask) -> bool:
        return _affordable_trees(task) >= MIN_TREES

    def learn_block(self, task: BlockTask, rng: np.random.Generator) -> Forest:
        inputs, targets = task.examples(MAX_ROWS, rng)
        # A small table's noise dwarfs what more trees would average away.
        trees = min(_affordable_trees(task), len(task.data.values) / 2)
        grown = grow(
            inputs,
            targets,
            int(np.clip(trees, MIN_TREES, TREES)),
            rng,
            max_features=FEATURE_SHARE if task.n_inputs > 9 else min(task.n_inputs, 3),
            min_samples_leaf=1 + len(inputs) // (2 * MAX_LEAVES),
        )
        return Forest.of(grown)

    def predict_block(self, model: Forest, filled: np.ndarray, raw: np.ndarray) -> np.ndarray:
        chunks = np.split(filled, range(CHUNK_ROWS, len(filled), CHUNK_ROWS))
        return np.vstack([model.predict(chunk) for chunk in chunks])


def _affordable_trees(task: BlockTask) -> float:
    visits = min(len(task.rows), MAX_ROWS) * max(task.n_inputs * FEATURE_SHARE, 3)
    return task.seconds / (1.5e-3 + visits * (3e-7 + 4e-9 * len(task.block)))
