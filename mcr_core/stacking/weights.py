"""Stacking weights from out-of-fold fills, shrunk from each group towards the level above it."""

from collections.abc import Collection, Iterator

import numpy as np

from mcr_core.stacking.far_weights import far_weights
from mcr_core.stacking.simplex import shrunk_weights
from mcr_core.stacking.task import Task

#: Errors below this many standard deviations tie, and a tie goes to the first candidate: where
#: a line and a tree both fit exactly, only the line holds beyond the data.
EXACT = 3e-3
#: A candidate with this much more than the least share in any group is kept, however few gaps that
#: group has.
STRONG_WEIGHT = 0.28
#: A candidate that filled only some cells starts with no weight, which counts as this many rows.
NO_WEIGHT_ROWS = 50
BOTH_HALVES = (0, 1)
#: Indices of the cells that only some candidates filled (0), and of those that all filled (1).
ALL_CELLS = (0, 1)
SHARED_CELLS = (1,)


class WeightSolver:
    """The sums of products of the candidates' errors, from which any weights follow.

    Each group's cells fall into four parts: by the half of the units that they are in, and by
    whether every candidate filled them. Sums are kept for each part. Far cells are apart from all
    that, and have sums for each fold.

    `fills` has the shape (held-out cells, candidates), with NaN where a candidate was not tried.
    """

    def __init__(self, task: Task, names: list[str], fills: np.ndarray) -> None:
        self.task = task
        self.names = names
        self.fills = fills
        self.is_filled = np.isfinite(fills)
        cells = task.held_out
        n_groups, n_levels = task.groups.shape
        #: The groups are the leaves of a tree. For each level, each group's node there.
        self.nodes = [
            np.unique(task.groups[:, : level + 1], axis=0, return_inverse=True)[1].ravel()
            for level in range(n_levels)
        ]
        self.half = np.unique(cells.unit, return_inverse=True)[1] % 2
        self.importance = np.bincount(cells.group, cells.importance, n_groups)

        # For each node of the top level and each candidate: did it fill some cells there, or all?
        root = self.nodes[0][cells.group]
        n_roots = self.nodes[0].max() + 1
        near = ~cells.far
        n_filled = np.array([np.bincount(root, near & it, n_roots) for it in self.is_filled.T]).T
        self.filled_some = n_filled > 0
        self.filled_all = self.filled_some & (n_filled == np.bincount(root, near, n_roots)[:, None])

        is_shared = (self.is_filled | ~self.filled_some[root]).all(axis=1)
        used = np.flatnonzero(~cells.outlier & near)
        group = cells.group[used]
        part = (2 * self.half + is_shared)[used]
        self.n_cells = _count_by_part(4 * group + part, n_groups)
        self.n_rows = [
            _count_rows(4 * node[group] + part, cells.row[used], node.max() + 1)
            for node in self.nodes
        ]
        sums = self._sums_of_products(4 * group + part, used, 4 * n_groups)
        self.sums = sums.reshape(n_groups, 2, 2, len(names), len(names))

        far = np.flatnonzero(cells.far)
        self.extrapolated = self.is_filled[far].all(axis=0)
        self.far_groups, far_group = np.unique(cells.group[far], return_inverse=True)
        shape = (len(self.far_groups), task.n_folds)
        keys = np.ravel_multi_index((far_group, cells.fold[far]), shape) if len(far) else far
        self.n_far_cells = np.bincount(keys, minlength=np.prod(shape)).reshape(shape)
        sums = self._sums_of_products(keys, far, self.n_far_cells.size)
        self.far_sums = sums.reshape(*shape, len(names), len(names))

    def weights(
        self, active: np.ndarray | bool = True, halves: tuple[int, ...] = BOTH_HALVES
    ) -> np.ndarray:
        """(groups, candidates). Without held-out cells, the first candidate has all the weight.

        Candidates that filled every cell are weighted first. The others then have to earn their
        weight against that blend, on their fewer cells.
        """
        eligible = active & self.filled_some
        identity = np.eye(len(self.names))
        weights = np.tile(identity[0], (len(self.task.groups), 1))
        for root, groups in _split(self.nodes[0], np.arange(len(weights))):
            complete = identity[eligible[root] & self.filled_all[root]]
            partial = identity[eligible[root] & ~self.filled_all[root]]
            odds = complete @ [self.task.prior_odds.get(name, 1.0) for name in self.names]
            firmness = odds.mean() if len(odds) else 1.0
            prior_rows = firmness * np.array(self.task.prior_rows, float)
            if len(complete):
                basis = np.tile(complete, (len(groups), 1, 1))
                prior = odds / odds.sum() if self.task.starts_equal else np.eye(len(odds))[0]
                parts = np.ix_(halves, ALL_CELLS)
                weights[groups] = self._shrunk(groups, basis, prior, prior_rows, parts)
            if len(partial):
                basis = np.hstack([weights[groups, None], np.tile(partial, (len(groups), 1, 1))])
                prior = np.eye(len(partial) + 1)[0]
                parts = np.ix_(halves, SHARED_CELLS)
                prior_rows[0] = NO_WEIGHT_ROWS * firmness
                weights[groups] = self._shrunk(groups, basis, prior, prior_rows, parts)
        return self._moved_by_far_cells(weights, eligible)

    def pruned_weights(self) -> np.ndarray:
        """Without the candidates that hardly count: overall, or in one of the coarsest groups."""
        weights = self.weights()

        def counts(importance: np.ndarray) -> np.ndarray:
            largest = weights[importance > 0].max(axis=0, initial=0)
            strong = largest > self.task.min_share + STRONG_WEIGHT
            return strong | (importance @ weights >= self.task.min_share * importance.sum())

        in_root = np.arange(len(self.filled_some))[:, None] == self.nodes[0]
        counts_in_root = np.array([counts(self.importance * groups) for groups in in_root])
        active = counts(self.importance) & counts_in_root
        active[:, 0] = True
        return self.weights(active)

    def shares(self, weights: np.ndarray) -> np.ndarray:
        """Each candidate's mean weight over the real gaps."""
        importance = self.importance if self.importance.any() else None
        return np.average(weights, axis=0, weights=importance)

    def cross_fitted(self, without: Collection[str] = ()) -> np.ndarray:
        """The blend's fills in each half of the units, with weights chosen on the other half.

        Weights that had seen a cell would flatter its error. `without` names candidates to omit.
        """
        cells = self.task.held_out
        active = np.array([name not in without for name in self.names])
        # A lone unit has no other half.
        other_halves = [(1,), (0,)] if self.half.any() else [BOTH_HALVES]
        by_half = np.array([self.weights(active, halves) for halves in other_halves])
        weights = (by_half[self.half, cells.group] + 1e-12 * active) * self.is_filled
        totals = (weights * np.where(self.is_filled, self.fills, 0)).sum(axis=1)
        fallback = cells.baseline.astype(float)
        return np.divide(totals, weights.sum(axis=1), out=fallback, where=weights.any(axis=1))

    def _moved_by_far_cells(self, weights: np.ndarray, eligible: np.ndarray) -> np.ndarray:
        """A group's far gaps take the mean of its own far weights and those of the node above."""
        shares = np.broadcast_to(self.task.far_shares, len(weights))
        parents = self.nodes[max(len(self.nodes) - 2, 0)][self.far_groups]
        for _, siblings in _split(parents, np.arange(len(parents))):
            groups = self.far_groups[siblings]
            among = eligible[self.nodes[0][groups[0]]] & self.extrapolated
            if not among.any():
                continue
            shared = self._far_weights(siblings, among)
            for sibling, group in zip(siblings, groups, strict=True):
                far = (shared + self._far_weights(sibling[None], among)) / 2
                weights[group] += shares[group] * (far - weights[group])
        return weights

    def _far_weights(self, places: np.ndarray, among: np.ndarray) -> np.ndarray:
        """For some of `far_groups` together, and `among` some of the candidates."""
        n_cells = self.n_far_cells[places].sum(axis=0)
        folds = n_cells > 0
        sums = self.far_sums[places].sum(axis=0)[np.ix_(folds, among, among)]
        handicap = np.diag([0, *[EXACT**2] * (among.sum() - 1)])
        weights = np.zeros(len(among))
        weights[among] = far_weights(sums / n_cells[folds, None, None] + handicap, n_cells[folds])
        return weights

    def _sums_of_products(self, keys: np.ndarray, used: np.ndarray, n_keys: int) -> np.ndarray:
        """(keys, candidates, candidates)"""
        count = len(self.names)
        truth = self.task.held_out.truth
        factors = np.sqrt(self.task.influence(self.fills))[:, None]
        sums = np.zeros((n_keys, count, count))
        for key, members in _split(keys, used):
            errors = np.where(
                self.is_filled[members], self.fills[members] - truth[members, None], 0
            )
            errors = errors * factors[members]
            sums[key] = errors.T @ errors
        return sums

    def _shrunk(
        self,
        groups: np.ndarray,
        basis: np.ndarray,
        prior: np.ndarray,
        prior_rows: np.ndarray,
        parts: tuple[np.ndarray, ...],
    ) -> np.ndarray:
        """The best mixture, for each group, of the blends in its `basis`.

        It starts at `prior`, and at each level of the tree moves towards what is best in the node.
        """
        sums = basis @ self.sums[groups][:, *parts].sum(axis=(1, 2)) @ basis.mT
        n_cells = self.n_cells[groups][:, *parts].sum(axis=(1, 2))
        handicap = np.diag([0, *[EXACT**2] * (len(prior) - 1)])
        mixtures = np.tile(prior, (len(groups), 1))
        cells_above = np.full(len(groups), np.inf)
        for level, node in enumerate(self.nodes):
            labels, first, place = np.unique(node[groups], return_index=True, return_inverse=True)
            node_rows = self.n_rows[level][labels][:, *parts].sum(axis=(1, 2))
            node_cells = np.bincount(place, n_cells)
            node_sums = np.zeros((len(labels), *handicap.shape))
            np.add.at(node_sums, place, sums)

            # The same cells must not move the weights twice.
            moves = (node_cells > 0) & (node_cells < cells_above[first])
            moves &= (np.bincount(place) > 1) | (level in (0, len(self.nodes) - 1))
            if self.task.min_rows:
                moves &= node_rows >= self.task.min_rows[level]

            grams = node_sums[moves] / node_cells[moves, None, None] + handicap
            moved = mixtures[first]
            moved[moves] = shrunk_weights(grams, node_rows[moves], moved[moves], prior_rows[level])
            affected = moves[place]
            mixtures[affected] = moved[place[affected]]
            cells_above[affected] = node_cells[place[affected]]
        return (mixtures[:, None] @ basis)[:, 0]


def _count_by_part(keys: np.ndarray, n_nodes: int) -> np.ndarray:
    """(nodes, 2, 2), from keys that are 4 times the node plus the part."""
    return np.bincount(keys, minlength=4 * n_nodes).reshape(n_nodes, 2, 2)


def _count_rows(keys: np.ndarray, rows: np.ndarray, n_nodes: int) -> np.ndarray:
    """As `_count_by_part`, but the cells of one row count once."""
    span = rows.max(initial=0) + 1
    return _count_by_part(np.unique(keys * span + rows) // span, n_nodes)


def _split(labels: np.ndarray, items: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each label, with its items."""
    order = np.argsort(labels, kind="stable")
    distinct, starts = np.unique(labels[order], return_index=True)
    return zip(distinct, np.split(items[order], starts[1:]), strict=False)
