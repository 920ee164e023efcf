"""Best guesses for a category with too many levels to give each a one-hot column."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from mcr_core import stored
from mcr_tabular.learners.extra_trees import Forest, grow, in_chunks


@stored("level-forest")
@dataclass(frozen=True)
class LevelForest:
    """A classification forest whose cost does not grow with the number of levels.

    Its trees split on random codes of the levels, whose variance is Gini's impurity on average.
    Each leaf holds the level of one of its rows.
    """

    forest: Forest
    count: int  #: of levels

    @classmethod
    def fit(
        cls,
        inputs: np.ndarray,
        levels: np.ndarray,
        count: int,
        rng: np.random.Generator,
        *,
        n_trees: int = 40,
        code_size: int = 16,
        max_rows: int = 15_000,
    ) -> "LevelForest":
        """Grow the trees on up to `max_rows` rows, with a code of `code_size` numbers a level."""
        rows = rng.permutation(len(inputs))[:max_rows]
        inputs = inputs[rows]
        levels = levels[rows]
        codes = rng.normal(size=(count, code_size))
        forest = Forest.of(grow(inputs, codes[levels], n_trees, rng, max_features=0.5))
        leaves = np.zeros((len(forest.leaves), 1), np.int32)
        for leaf_of_row in forest.reached(inputs).T:
            # Of a leaf's rows, the one that is written last sets its level.
            order = rng.permutation(len(inputs))
            leaves[leaf_of_row[order], 0] = levels[order]
        return cls(replace(forest, leaves=leaves), count)

    def votes(self, inputs: np.ndarray) -> csr_array:
        """The share of the trees that give each level, as an array (rows, levels)."""
        reached = np.vstack([self.forest.reached(chunk) for chunk in in_chunks(inputs)])
        levels = self.forest.leaves[reached, 0]
        n_trees = levels.shape[1]
        rows = np.repeat(np.arange(len(inputs)), n_trees)
        shares = np.full(levels.size, 1 / n_trees)
        return csr_array((shares, (rows, levels.ravel())), (len(inputs), self.count))
