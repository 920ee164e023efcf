"""Extremely randomised trees (Geurts, Ernst and Wehenkel, 2006), kept as plain arrays of nodes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
from scipy.sparse import csr_array
from sklearn import config_context
from sklearn.tree import ExtraTreeRegressor

from mcr_core import BlockImputer, BlockTask, Dataset, create, require, stored

if TYPE_CHECKING:
    from sklearn.tree._tree import Tree

#: A forest is validated with this many trees, which is quicker than with all of them.
DRAFT_TREES = 24
#: A trial of many forests has this many trees in each.
TRIAL_TREES = 6
#: With time for fewer trees, a block is not worth a forest.
MIN_TREES = 30
#: A forest is grown on at most this many rows. If the time is short it takes fewer, down to these.
MAX_ROWS = 5000
MIN_ROWS = 1000
#: Leaves grow with the rows, so that a tree keeps about this many, which bounds a model's size.
MAX_LEAVES = 600
#: The splits for a wider block are chosen on this many of its principal components.
MAX_TARGETS = 12


@stored("forest")
@dataclass(frozen=True)
class Forest:
    """All the trees' nodes in one list, which can be saved without pickle.

    A link of 0 or more is the number of a split. A negative link `c` is the leaf `~c`.
    """

    roots: np.ndarray  #: (trees,), a link for each
    children: np.ndarray  #: (splits, 2), the links to the left and to the right
    features: np.ndarray  #: (splits,)
    thresholds: np.ndarray  #: (splits,)
    leaves: np.ndarray  #: (leaves, outputs)

    def __post_init__(self) -> None:
        n_splits = len(self.children)
        links = np.concatenate([self.roots, self.children.ravel()])
        # Links that only point onwards cannot loop, whatever file they came from.
        onwards = (self.children < 0) | (self.children > np.arange(n_splits)[:, None])
        inside = (-len(self.leaves) <= links) & (links < n_splits)
        matched = len(self.features) == len(self.thresholds) == n_splits
        if not (onwards.all() and inside.all() and matched and (self.features >= 0).all()):
            raise ValueError("its trees are malformed")

    @classmethod
    def of(cls, trees: list[Tree]) -> Forest:
        """Convert scikit-learn's trees."""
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
        """The leaf that each row ends in, as an array (rows, trees).

        Every pair of a row and a tree descends at once, one level in each pass.
        """
        n_trees = len(self.roots)
        cells = inputs.astype(np.float32).ravel()
        children = self.children.ravel()
        links = np.tile(self.roots, len(inputs)).astype(np.intp)
        pairs = np.flatnonzero(links >= 0)  # those that have not reached a leaf
        splits = links[pairs]
        row_starts = pairs // n_trees * inputs.shape[1]
        while len(pairs):
            values = cells.take(row_starts + self.features.take(splits))
            goes_right = values > self.thresholds.take(splits)
            splits = children.take(2 * splits + goes_right).astype(np.intp)
            if (splits < 0).any():
                links[pairs] = splits
                unfinished = np.flatnonzero(splits >= 0)
                pairs = pairs.take(unfinished)
                splits = splits.take(unfinished)
                row_starts = row_starts.take(unfinished)
        return ~links.reshape(-1, n_trees)

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        return self._membership(inputs) @ self.leaves / len(self.roots)

    def with_means(self, inputs: np.ndarray, targets: np.ndarray) -> Forest:
        """The same splits, with leaves that hold the means of other targets of the same rows."""
        members = self._membership(inputs).T
        means = members @ targets / members.sum(axis=1)[:, None]
        return replace(self, leaves=means.astype(np.float32))

    def _membership(self, inputs: np.ndarray) -> csr_array:
        """(rows, leaves), with 1 where the row ends in the leaf."""
        leaves = self.reached(inputs).ravel()
        row_starts = np.arange(0, len(leaves) + 1, len(self.roots))
        shape = (len(inputs), len(self.leaves))
        return csr_array((np.ones(len(leaves)), leaves, row_starts), shape=shape)


def grow(
    inputs: np.ndarray, targets: np.ndarray, count: int, rng: np.random.Generator, **settings: float
) -> list[Tree]:
    """scikit-learn's trees, without its ensemble's checks, which take longer than a small tree."""
    inputs = np.asarray(inputs, np.float32)
    targets = np.ascontiguousarray(targets, float)
    tree = ExtraTreeRegressor(random_state=np.random.RandomState(rng.bit_generator), **settings)
    with config_context(skip_parameter_validation=True):
        return [tree.fit(inputs, targets, check_input=False).tree_ for _ in range(count)]


def in_chunks(rows: np.ndarray, size: int = 2000) -> list[np.ndarray]:
    """Consecutive parts of an array, to bound the memory of the work on each."""
    return np.split(rows, range(size, len(rows), size))


class ExtraTreesImputer(BlockImputer):
    """A forest of extremely randomised trees for each block of columns that go missing together.

    All of a block's columns share their trees, which suits wide blocks and few rows.

    Parameters
    ----------
    random_state : int, optional
    max_trees : int
        A forest has fewer if the time is short, or the table small.
    """

    def __init__(self, random_state: int | None = None, max_trees: int = 48) -> None:
        self.random_state = random_state
        self.max_trees = max_trees

    def draft(self, data: Dataset) -> Self:
        return create("imputer", self, max_trees=min(self.max_trees, DRAFT_TREES))

    def trial(self, data: Dataset) -> Self | None:
        """The draft of a single forest is quick enough."""
        if len(data.gaps.blocks) == 1:
            return None
        return create("imputer", self, max_trees=min(self.max_trees, TRIAL_TREES))

    def affords(self, task: BlockTask) -> bool:
        return _affordable_trees(task) >= MIN_TREES

    def learn_block(self, task: BlockTask, rng: np.random.Generator) -> Forest:
        require(self.max_trees >= 1, "max_trees", self.max_trees, "1 or more")
        shortfall = min(_affordable_trees(task) / MIN_TREES, 1)
        n_rows = max(int(shortfall * min(len(task.rows), MAX_ROWS)), MIN_ROWS)
        inputs, targets = task.examples(n_rows, rng)
        # A small table's noise dwarfs what more trees would average away.
        n_useful = min(_affordable_trees(task), len(task.data.values) / 2)
        trees = grow(
            inputs,
            _principal_components(targets),
            int(min(max(n_useful, MIN_TREES), self.max_trees)),
            rng,
            max_features=_tried_inputs(task),
            min_samples_leaf=1 + len(inputs) // (2 * MAX_LEAVES),
        )
        forest = Forest.of(trees)
        return forest.with_means(inputs, targets) if len(task.block) > MAX_TARGETS else forest

    def predict_block(self, model: Forest, filled: np.ndarray, raw: np.ndarray) -> np.ndarray:
        return np.vstack([model.predict(chunk) for chunk in in_chunks(filled)])


def _principal_components(targets: np.ndarray) -> np.ndarray:
    """A split's cost grows with the outputs, and a few axes hold most of what it could explain."""
    if targets.shape[1] <= MAX_TARGETS:
        return targets
    _, axes = np.linalg.eigh(np.cov(targets.T))
    return targets @ axes[:, -MAX_TARGETS:]


def _tried_inputs(task: BlockTask) -> int:
    """For each split: a third, as is usual for regression forests, but fewer of very many."""
    count = task.n_inputs
    return min(max(min(count // 3, int(2 * count**0.5)), 3), count)


def _affordable_trees(task: BlockTask) -> float:
    """The block's time, over a model of the seconds that one tree takes."""
    n_cells = min(len(task.rows), MAX_ROWS) * max(task.n_inputs / 3, 3)
    seconds_per_tree = 1.5e-3 + n_cells * (3e-7 + 4e-9 * len(task.block))
    return task.seconds / seconds_per_tree
