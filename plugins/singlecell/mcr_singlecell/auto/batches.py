"""Remove batch effects from an embedding, without mistaking a change of cell types for one."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.cluster import kmeans_plusplus
from sklearn.covariance import ledoit_wolf
from sklearn.metrics import pairwise_distances_argmin

from mcr_core import stored
from mcr_singlecell.data.pseudonyms import pseudonym

#: The most cells that shifts are estimated from.
SAMPLED_CELLS = 20_000
N_ITERATIONS = 20
#: A batch's shift is shrunk as if this many more cells had shown none.
PRIOR_CELLS = 5
#: Another mix of cell states moves a batch within its clusters too, by up to this squared
#: Mahalanobis length.
OTHER_STATES = 2.0
#: Wholly other cell types add up to this much to it, for each component.
OTHER_TYPES = 0.25
#: A batch of one type could be moved onto any other, so means are aligned only from this overlap.
MIN_OVERLAP = 0.5


class _Clustering(NamedTuple):
    centres: np.ndarray  #: (clusters, components)
    shifts: np.ndarray  #: (batches, components)
    residuals: np.ndarray  #: (cells, components)
    sizes: np.ndarray  #: (batches, clusters): the numbers of cells

    @property
    def overlaps(self) -> list[float]:
        """How alike each batch and the other batches are, in their shares of the clusters."""
        totals = self.sizes.sum(axis=0)
        return [_overlap(sizes, totals - sizes) for sizes in self.sizes]


class _Alignment(NamedTuple):
    shift: np.ndarray
    squared_error: float
    overlap: float  #: of the batch's shares of the clusters with equal shares


@stored("singlecell-shifts")
@dataclass(frozen=True)
class BatchShifts:
    """k-means, in which a cell is its cluster's centre plus its batch's shift plus noise."""

    centres: np.ndarray  #: (clusters, components)
    shifts: dict[str, np.ndarray]  #: by the pseudonym of each batch
    #: Of the noise within clusters. Without it, a new batch's whole shift is removed.
    precision: np.ndarray | None

    def __post_init__(self) -> None:
        shifts = {pseudonym(str(name)): shift for name, shift in self.shifts.items()}
        object.__setattr__(self, "shifts", shifts)

    @classmethod
    def fit(
        cls,
        scores: np.ndarray,
        batches: np.ndarray,
        rng: np.random.Generator,
        *,
        max_clusters: int = 20,
        cells_per_cluster: int = 40,
    ) -> "BatchShifts":
        """From each cell's components, and the label of its batch."""
        rows = rng.permutation(len(scores))[:SAMPLED_CELLS]
        scores = scores[rows]
        names, batch = np.unique(batches[rows], return_inverse=True)
        n_clusters = int(np.clip(len(scores) // cells_per_cluster, 1, max_clusters))

        # Starting with no shifts suits a mild effect, and from the means, batches of like cells.
        best = _cluster(scores, batch, np.zeros((len(names), scores.shape[1])), n_clusters, rng)
        rival = _cluster(scores, batch, _means(scores, batch, len(names)), n_clusters, rng)
        if min(rival.overlaps) > MIN_OVERLAP and rival.residuals.var() < best.residuals.var():
            best = rival

        covariance, _ = ledoit_wolf(best.residuals, assume_centered=True)
        mean_shift = best.shifts[batch].mean(axis=0)
        fitted = cls(best.centres + mean_shift, {}, np.linalg.pinv(covariance, hermitian=True))
        totals = best.sizes.sum(axis=0)
        shifts = {}
        for name, shift, sizes, overlap in zip(
            names, best.shifts - mean_shift, best.sizes, best.overlaps, strict=True
        ):
            from_others = shift * len(batch) / max(len(batch) - sizes.sum(), 1)
            # Only clusters that other batches share tell how far this one is from them.
            effective_cells = sizes @ (1 - sizes / totals.clip(1))
            shifts[name] = shift * fitted._share_to_remove(from_others, effective_cells, overlap)
        return replace(fitted, shifts=shifts)

    def remove(self, scores: np.ndarray, batches: np.ndarray, usable: np.ndarray) -> np.ndarray:
        """Corrected scores. A new batch is aligned to the clusters, by its `usable` cells."""
        corrected = scores.copy()
        for name in set(batches[usable]):
            rows = batches == name
            shift = self.shifts.get(pseudonym(str(name)))
            if shift is None:
                shift = self._new_shift(scores[rows & usable])
            corrected[rows] -= shift
        return corrected

    def including(self, scores: np.ndarray, batches: np.ndarray) -> "BatchShifts":
        """A copy with a shift for each of these new batches."""
        new = {name: self._new_shift(scores[batches == name]) for name in set(batches)}
        return replace(self, shifts=self.shifts | new)

    def _new_shift(self, scores: np.ndarray) -> np.ndarray:
        """From the same two starts as in `fit`."""
        best = self._align(scores, np.zeros(scores.shape[1]))
        rival = self._align(scores, scores.mean(axis=0))
        is_plausible = rival.overlap > MIN_OVERLAP or self.precision is None
        if is_plausible and rival.squared_error < best.squared_error:
            best = rival
        return best.shift * self._share_to_remove(best.shift, len(scores), best.overlap)

    def _align(self, scores: np.ndarray, shift: np.ndarray) -> _Alignment:
        """Improve one batch's shift, with the centres held fixed."""
        for _ in range(N_ITERATIONS):
            nearest = pairwise_distances_argmin(scores - shift, self.centres)
            offsets = scores - self.centres[nearest]
            shift = offsets.sum(axis=0) / (len(scores) + PRIOR_CELLS)
        sizes = np.bincount(nearest, minlength=len(self.centres))
        overlap = _overlap(sizes, np.ones(len(sizes)))
        return _Alignment(shift, np.square(offsets - shift).sum(), overlap)

    def _share_to_remove(self, shift: np.ndarray, n_cells: float, overlap: float) -> float:
        """None of a shift that composition and chance can explain, and all of one twice that."""
        if self.precision is None:
            return 1.0
        per_component = OTHER_TYPES * (1 - overlap) ** 2 + 2 / max(n_cells, 1e-9)
        explicable = OTHER_STATES + len(shift) * per_component
        return float(np.clip(shift @ self.precision @ shift / explicable - 1, 0, 1))


def _cluster(
    scores: np.ndarray,
    batch: np.ndarray,
    shifts: np.ndarray,
    n_clusters: int,
    rng: np.random.Generator,
) -> _Clustering:
    """Lloyd's algorithm from a k-means++ start, with the batches' shifts updated in each round."""
    n_batches = len(shifts)
    seed = int(rng.integers(2**31))
    centres, _ = kmeans_plusplus(scores - shifts[batch], n_clusters, random_state=seed)
    for _ in range(N_ITERATIONS):
        corrected = scores - shifts[batch]
        cluster = pairwise_distances_argmin(corrected, centres)
        centres = _means(corrected, cluster, n_clusters)
        shifts = _means(scores - centres[cluster], batch, n_batches, PRIOR_CELLS)
    sizes = np.bincount(batch * n_clusters + cluster, minlength=n_batches * n_clusters)
    residuals = scores - centres[cluster] - shifts[batch]
    return _Clustering(centres, shifts, residuals, sizes.reshape(n_batches, n_clusters))


def _overlap(first: np.ndarray, second: np.ndarray) -> float:
    """Of two histograms: 1 if they have the same shape, and 0 if they share no bin."""
    return np.minimum(first / max(first.sum(), 1), second / max(second.sum(), 1)).sum()


def _means(
    values: np.ndarray, group: np.ndarray, n_groups: int, prior_rows: float = 1e-9
) -> np.ndarray:
    """Each group's mean row, as if it had `prior_rows` more rows of zeros."""
    n_rows = len(group)
    membership = sparse.csr_array((np.ones(n_rows), (group, range(n_rows))), (n_groups, n_rows))
    return membership @ values / (membership.sum(axis=1)[:, None] + prior_rows)
