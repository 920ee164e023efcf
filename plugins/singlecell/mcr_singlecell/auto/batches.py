"""Remove batch effects from an embedding, without mistaking a change of cell types for one."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from sklearn.cluster import kmeans_plusplus
from sklearn.metrics import pairwise_distances_argmin

from mcr_core import stored

CLUSTERS, CELLS_A_CLUSTER, ROUNDS, SAMPLED_CELLS = 20, 40, 20, 20_000
PRIOR_CELLS = 5  # a batch's shift is shrunk as if this many more cells had shown none


@stored("singlecell-shifts")
@dataclass(frozen=True)
class BatchShifts:
    """k-means, in which a cell is its cluster's centre plus its batch's shift plus noise."""

    centres: np.ndarray
    shifts: dict[str, np.ndarray]

    @classmethod
    def fit(
        cls, scores: np.ndarray, batches: np.ndarray, rng: np.random.Generator
    ) -> "BatchShifts":
        rows = rng.permutation(len(scores))[:SAMPLED_CELLS]
        scores, (names, batch) = scores[rows], np.unique(batches[rows], return_inverse=True)
        count = int(np.clip(len(scores) // CELLS_A_CLUSTER, 1, CLUSTERS))
        fits = []
        # The first start suits a mild effect, and the second batches of like cells.
        for shifts in (np.zeros((len(names), scores.shape[1])), _means(scores, batch, len(names))):
            seed = int(rng.integers(2**31))
            centres = kmeans_plusplus(scores - shifts[batch], count, random_state=seed)[0]
            for _ in range(ROUNDS):
                cluster = pairwise_distances_argmin(scores - shifts[batch], centres)
                centres = _means(scores - shifts[batch], cluster, count)
                shifts = _means(scores - centres[cluster], batch, len(names), PRIOR_CELLS)
            fits.append((np.var(scores - centres[cluster] - shifts[batch]), centres, shifts))
        _, centres, shifts = min(fits, key=lambda fit: fit[0])
        return cls(centres, dict(zip(names, shifts, strict=True)))

    def remove(self, scores: np.ndarray, batches: np.ndarray, usable: np.ndarray) -> np.ndarray:
        """A batch that the fit has not met is aligned to the clusters, by its `usable` cells."""
        corrected = scores.copy()
        for name in set(batches[usable]):
            rows = batches == name
            known = name in self.shifts
            corrected[rows] -= self.shifts[name] if known else self._align(scores[rows & usable])
        return corrected

    def _align(self, scores: np.ndarray) -> np.ndarray:
        fits = []
        for shift in (np.zeros(scores.shape[1]), scores.mean(axis=0)):
            for _ in range(ROUNDS):
                nearest = pairwise_distances_argmin(scores - shift, self.centres)
                away = scores - self.centres[nearest]
                shift = away.sum(axis=0) / (len(scores) + PRIOR_CELLS)
            fits.append((np.square(away - shift).sum(), shift))
        return min(fits, key=lambda fit: fit[0])[1]


def _means(values: np.ndarray, group: np.ndarray, count: int, prior: float = 1e-9) -> np.ndarray:
    member = sparse.csr_array(
        (np.ones(len(group)), (group, range(len(group)))), (count, len(group))
    )
    return member @ values / (member.sum(axis=1)[:, None] + prior)
