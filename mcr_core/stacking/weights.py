"""Stacking weights from out-of-fold fills, shrunk from each group towards the level above it."""

from collections.abc import Iterator

import numpy as np

from mcr_core.stacking.simplex import shrunk_weights
from mcr_core.stacking.task import Task

# Errors below this many standard deviations tie, and a tie goes to the first candidate: where
# a line and a tree both fit exactly, only the line holds beyond the data.
EXACT = 3e-3
STRONG_WEIGHT = 0.3
NO_WEIGHT_ROWS = 50  # the prior, of no weight, for a candidate that was validated on one fold
BOTH = (0, 1)


class Stacker:
    """The sums of products of the candidates' errors, from which any weights follow.

    They are kept for each group, each half of the units, and for the cells that some candidates
    filled apart from those that all did.
    """

    def __init__(self, task: Task, fills: np.ndarray) -> None:
        self.task, self.fills, cells = task, fills, task.held_out
        self.count, self.filled = fills.shape[1], np.isfinite(fills)
        #: For each level, each group's node there.
        self.nodes = [
            np.unique(task.groups[:, : level + 1], axis=0, return_inverse=True)[1].ravel()
            for level in range(task.groups.shape[1])
        ]
        self.half = np.unique(cells.unit, return_inverse=True)[1] % 2
        self.importance = np.bincount(cells.group, cells.importance, len(task.groups))
        top, roots = self.nodes[0][cells.group], self.nodes[0].max() + 1
        shares = np.array([np.bincount(top, each, roots) for each in self.filled.T]).T
        self.somewhere = shares > 0
        self.everywhere = self.somewhere & (shares == np.bincount(top, None, roots)[:, None])
        part = 2 * self.half + (self.filled | ~self.somewhere[top]).all(axis=1)
        used = np.flatnonzero(~cells.outlier)
        group, part, row = cells.group[used], part[used], cells.row[used]
        self.sizes = _counts(4 * group + part, len(task.groups))
        span = row.max(initial=0) + 1
        self.rows = [
            _counts(np.unique((4 * node[group] + part) * span + row) // span, node.max() + 1)
            for node in self.nodes
        ]
        self.sums = np.zeros((self.sizes.size, self.count, self.count))
        factors = np.sqrt(task.influence(fills))[:, None]
        for key, members in _split(4 * group + part, used):
            errors = np.where(self.filled[members], fills[members] - cells.truth[members, None], 0)
            errors = errors * factors[members]
            self.sums[key] = errors.T @ errors
        self.sums = self.sums.reshape(-1, 2, 2, self.count, self.count)

    def weights(self, active: np.ndarray, halves: tuple[int, ...] = BOTH) -> np.ndarray:
        """(groups, candidates). Without held-out cells, the first candidate has all the weight.

        Candidates that filled every cell are weighted first. The others then have to earn their
        weight against that blend, on their fewer cells.
        """
        active, identity = active & self.somewhere, np.eye(self.count)
        weights = np.tile(identity[0], (len(self.task.groups), 1))
        for root, groups in _split(self.nodes[0], np.arange(len(weights))):
            early = identity[active[root] & self.everywhere[root]]
            late = identity[active[root] & ~self.everywhere[root]]
            if len(early):
                basis = np.tile(early, (len(groups), 1, 1))
                start = np.ones(len(early)) if self.task.starts_equal else np.eye(len(early))[0]
                prior = start / start.sum(), self.task.prior_rows[0]
                weights[groups] = self._shrunk(groups, basis, *prior, np.ix_(halves, BOTH))
            if len(late):
                basis = np.hstack([weights[groups, None], np.tile(late, (len(groups), 1, 1))])
                prior = np.eye(len(late) + 1)[0], NO_WEIGHT_ROWS
                weights[groups] = self._shrunk(groups, basis, *prior, np.ix_(halves, [1]))
        return weights

    def pruned_weights(self) -> np.ndarray:
        """Without the candidates that hardly count: overall, or in one of the coarsest groups."""
        weights = self.weights(np.ones(self.count, bool))

        def counts(importance: np.ndarray) -> np.ndarray:
            strong = weights[importance > 0].max(axis=0, initial=0) > STRONG_WEIGHT
            return strong | (importance @ weights >= self.task.min_share * importance.sum())

        roots = np.arange(len(self.somewhere))[:, None] == self.nodes[0]
        active = counts(self.importance) & np.array(
            [counts(self.importance * root) for root in roots]
        )
        active[:, 0] = True
        return self.weights(active)

    def shares(self, weights: np.ndarray) -> np.ndarray:
        """Each candidate's mean weight over the real gaps."""
        return np.average(
            weights, axis=0, weights=self.importance if self.importance.any() else None
        )

    def cross_fitted(self, active: np.ndarray) -> np.ndarray:
        """The blend's fills in each half of the units, with weights chosen on the other half."""
        cells = self.task.held_out
        others = [(1,), (0,)] if self.half.any() else [BOTH]  # a lone unit has no other half
        weights = np.array([self.weights(active, halves) for halves in others])
        own = (weights[self.half, cells.group] + 1e-12 * active) * self.filled
        total = (own * np.where(self.filled, self.fills, 0)).sum(axis=1)
        return np.divide(
            total, own.sum(axis=1), cells.baseline.astype(float), where=own.any(axis=1)
        )

    def _shrunk(
        self,
        groups: np.ndarray,
        basis: np.ndarray,
        prior: np.ndarray,
        strength: float,
        parts: tuple,
    ) -> np.ndarray:
        """The best mixture, for each group, of the blends in its `basis`."""
        sums = basis @ self.sums[groups][:, *parts].sum(axis=(1, 2)) @ basis.mT
        sizes = self.sizes[groups][:, *parts].sum(axis=(1, 2))
        handicap = np.diag([0, *[EXACT**2] * (len(prior) - 1)])
        mixtures, above = np.tile(prior, (len(groups), 1)), np.full(len(groups), np.inf)
        for level, node in enumerate(self.nodes):
            labels, first, which = np.unique(node[groups], return_index=True, return_inverse=True)
            rows, size = (
                self.rows[level][labels][:, *parts].sum(axis=(1, 2)),
                np.bincount(which, sizes),
            )
            # The same cells must not move the weights twice.
            moving = (size > 0) & (size < above[first])
            moving &= (np.bincount(which) > 1) | (level in (0, len(self.nodes) - 1))
            moving &= rows >= (self.task.min_rows[level] if self.task.min_rows else 0)
            np.add.at(totals := np.zeros((len(labels), *handicap.shape)), which, sums)
            grams = totals[moving] / size[moving, None, None] + handicap
            worth, moved = self.task.prior_rows[level] if level else strength, mixtures[first]
            moved[moving] = shrunk_weights(grams, rows[moving], moved[moving], worth)
            own = moving[which]
            mixtures[own], above[own] = moved[which[own]], size[which[own]]
        return (mixtures[:, None] @ basis)[:, 0]


def _counts(keys: np.ndarray, count: int) -> np.ndarray:
    return np.bincount(keys, minlength=4 * count).reshape(count, 2, 2)


def _split(labels: np.ndarray, items: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    order = np.argsort(labels, kind="stable")
    names, starts = np.unique(labels[order], return_index=True)
    return zip(names, np.split(items[order], starts[1:]), strict=False)
