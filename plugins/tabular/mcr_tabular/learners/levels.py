"""Best guesses for a category with too many levels to give each a one-hot column."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from mcr_core import stored
from mcr_tabular.learners.extra_trees import CHUNK_ROWS, Forest, grow

TREES, CODE_SIZE, MAX_ROWS = 40, 16, 15_000


@stored("level-forest")
@dataclass(frozen=True)
class LevelForest:
    """Trees split on random codes of the levels, whose variance is Gini's impurity on average. So
    their cost does not grow with the number of levels. Each leaf holds one of its rows' levels.
    """

    forest: Forest
    count: int

    @classmethod
    def fit(
        cls, inputs: np.ndarray, levels: np.ndarray, count: int, rng: np.random.Generator
    ) -> "LevelForest":
        rows = rng.permutation(len(inputs))[:MAX_ROWS]
        inputs, levels = inputs[rows], levels[rows]
        codes = rng.normal(size=(count, CODE_SIZE))
        trees = grow(inputs, codes[levels], TREES, rng, max_features=0.5)
        forest = Forest.of(trees)
        leaves, reached = np.zeros((len(forest.leaves), 1), np.int32), forest.reached(inputs)
        for own in reached.T:
            order = rng.permutation(len(own))
            leaves[own[order], 0] = levels[order]
        return cls(replace(forest, leaves=leaves), count)

    def votes(self, inputs: np.ndarray) -> csr_array:
        """(rows, levels): the share of the trees that give each level."""
        chunks = np.split(inputs, range(CHUNK_ROWS, len(inputs), CHUNK_ROWS))
        levels = self.forest.leaves[np.vstack([self.forest.reached(own) for own in chunks]), 0]
        rows = np.repeat(np.arange(len(inputs)), levels.shape[1])
        shares = np.full(levels.size, 1 / levels.shape[1])
        return csr_array((shares, (rows, levels.ravel())), (len(inputs), self.count))
