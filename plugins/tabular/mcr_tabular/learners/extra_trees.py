"""Extremely randomised trees, one forest for each block, kept as plain node arrays."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array
from sklearn import config_context
from sklearn.tree import ExtraTreeRegressor

from mcr_core import BlockImputer, BlockTask, Dataset, create, require, stored

DRAFT_TREES, MIN_TREES, MAX_LEAVES, MAX_ROWS, CHUNK_ROWS = 24, 30, 600, 5000, 2000
FEATURE_SHARE, AXES = 0.33, 12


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
        cells, trees = inputs.astype(np.float32).ravel(), len(self.roots)
        nodes, children = np.tile(self.roots, len(inputs)).astype(np.intp), self.children.ravel()
        moving = np.flatnonzero(nodes >= 0)
        at, row = nodes[moving], moving // trees * inputs.shape[1]
        while len(moving):
            right = cells.take(row + self.features.take(at)) > self.thresholds.take(at)
            at = children.take(2 * at + right).astype(np.intp)
            if (at < 0).any():
                nodes[moving] = at
                going = np.flatnonzero(at >= 0)
                moving, at, row = moving.take(going), at.take(going), row.take(going)
        return ~nodes.reshape(-1, trees)

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        return self._members(inputs) @ self.leaves / len(self.roots)

    def with_means(self, inputs: np.ndarray, targets: np.ndarray) -> "Forest":
        """The same splits for other targets of the rows that it was grown on."""
        members = self._members(inputs).T
        means = members @ targets / members.sum(axis=1)[:, None]
        return replace(self, leaves=means.astype(np.float32))

    def _members(self, inputs: np.ndarray) -> csr_array:
        leaves, trees = self.reached(inputs).ravel(), len(self.roots)
        ones = np.ones(len(leaves)), leaves, np.arange(0, len(leaves) + 1, trees)
        return csr_array(ones, shape=(len(inputs), len(self.leaves)))


def grow(
    inputs: np.ndarray, targets: np.ndarray, count: int, rng: np.random.Generator, **settings: Any
) -> list[Any]:
    """scikit-learn's trees, without its ensemble's checks, which take longer than a small tree."""
    inputs, targets = np.asarray(inputs, np.float32), np.ascontiguousarray(targets, float)
    tree = ExtraTreeRegressor(random_state=np.random.RandomState(rng.bit_generator), **settings)
    with config_context(skip_parameter_validation=True):
        return [tree.fit(inputs, targets, check_input=False).tree_ for _ in range(count)]


class ExtraTreesImputer(BlockImputer):
    """All of a block's columns share their trees, which suits wide blocks and few rows.

    Parameters
    ----------
    random_state : int, optional
    max_trees : int
        A forest has fewer if the time is short, or the table small.
    """

    def __init__(self, random_state: int | None = None, max_trees: int = 60) -> None:
        self.random_state = random_state
        self.max_trees = max_trees

    def draft(self, data: Dataset) -> Self:
        return create("imputer", self, max_trees=min(self.max_trees, DRAFT_TREES))

    def affords(self, task: BlockTask) -> bool:
        return _affordable_trees(task) >= MIN_TREES

    def learn_block(self, task: BlockTask, rng: np.random.Generator) -> Forest:
        require(self.max_trees >= 1, "max_trees", self.max_trees, "1 or more")
        inputs, targets = task.examples(MAX_ROWS, rng)
        # A small table's noise dwarfs what more trees would average away.
        trees = min(_affordable_trees(task), len(task.data.values) / 2)
        grown = grow(
            inputs,
            _main_axes(targets),
            int(min(max(trees, MIN_TREES), self.max_trees)),
            rng,
            max_features=FEATURE_SHARE if task.n_inputs > 9 else min(task.n_inputs, 3),
            min_samples_leaf=1 + len(inputs) // (2 * MAX_LEAVES),
        )
        forest = Forest.of(grown)
        return forest.with_means(inputs, targets) if len(task.block) > AXES else forest

    def predict_block(self, model: Forest, filled: np.ndarray, raw: np.ndarray) -> np.ndarray:
        chunks = np.split(filled, range(CHUNK_ROWS, len(filled), CHUNK_ROWS))
        return np.vstack([model.predict(chunk) for chunk in chunks])


def _main_axes(targets: np.ndarray) -> np.ndarray:
    """A split's cost grows with the outputs, and a few axes hold most of what it could explain."""
    if targets.shape[1] <= AXES:
        return targets
    return targets @ np.linalg.eigh(np.cov(targets.T))[1][:, -AXES:]


def _affordable_trees(task: BlockTask) -> float:
    visits = min(len(task.rows), MAX_ROWS) * max(task.n_inputs * FEATURE_SHARE, 3)
    return task.seconds / (1.5e-3 + visits * (3e-7 + 4e-9 * len(task.block)))
