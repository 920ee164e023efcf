"""Remove batch effects from an embedding, without mistaking a change of cell types for one."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from sklearn.cluster import kmeans_plusplus
from sklearn.covariance import ledoit_wolf
from sklearn.metrics import pairwise_distances_argmin

from mcr_core import stored
from mcr_singlecell.data.pseudonyms import pseudonym

CLUSTERS, CELLS_A_CLUSTER, ROUNDS, SAMPLED_CELLS = 20, 40, 20, 20_000
PRIOR_CELLS = 5  # a batch's shift is shrunk as if this many more cells had shown none
#: Another mix of cell states moves a batch within its clusters too. In squared Mahalanobis length,
#: it may do so by the first, and for wholly other types by the second for each component.
OTHER_STATES, OTHER_TYPES = 2.0, 0.25
#: A batch of one type could be moved onto any other, so means are aligned only from this overlap.
ALIKE = 0.5


@stored("singlecell-shifts")
@dataclass(frozen=True)
class BatchShifts:
    """k-means, in which a cell is its cluster's centre plus its batch's shift plus noise."""

    centres: np.ndarray
    shifts: dict[str, np.ndarray]  #: by the pseudonym of each batch
    precision: np.ndarray | None = None  #: within clusters; format 1 has none, and shrinks nothing

    def __post_init__(self) -> None:
        shifts = {pseudonym(str(name)): shift for name, shift in self.shifts.items()}
        object.__setattr__(self, "shifts", shifts)

    @classmethod
    def fit(
        cls, scores: np.ndarray, batches: np.ndarray, rng: np.random.Generator
    ) -> "BatchShifts":
        rows = rng.permutation(len(scores))[:SAMPLED_CELLS]
        scores, (names, batch) = scores[rows], np.unique(batches[rows], return_inverse=True)
        count = int(np.clip(len(scores) // CELLS_A_CLUSTER, 1, CLUSTERS))
        fits: list[tuple[np.ndarray, ...]] = []
        # The first start suits a mild effect, and the second batches of like cells.
        for shifts in (np.zeros((len(names), scores.shape[1])), _means(scores, batch, len(names))):
            seed = int(rng.integers(2**31))
            centres = kmeans_plusplus(scores - shifts[batch], count, random_state=seed)[0]
            for _ in range(ROUNDS):
                cluster = pairwise_distances_argmin(scores - shifts[batch], centres)
                centres = _means(scores - shifts[batch], cluster, count)
                shifts = _means(scores - centres[cluster], batch, len(names), PRIOR_CELLS)
            sizes = np.bincount(batch * count + cluster, None, len(names) * count).reshape(
                -1, count
            )
            if not fits or min(_overlap(own, sizes.sum(axis=0) - own) for own in sizes) > ALIKE:
                fits.append((scores - centres[cluster] - shifts[batch], centres, shifts, sizes))
        noise, centres, shifts, sizes = min(fits, key=lambda fit: fit[0].var())
        precision = np.linalg.pinv(ledoit_wolf(noise, assume_centered=True)[0], hermitian=True)
        mean, totals = shifts[batch].mean(axis=0), sizes.sum(axis=0)
        fitted = cls(centres + mean, {}, precision)
        credible = {}
        for name, shift, own in zip(names, shifts - mean, sizes, strict=True):
            # Only clusters that other batches share tell how far this one is from them.
            apart, cells = (
                shift * len(batch) / max(len(batch) - own.sum(), 1),
                own @ (1 - own / totals.clip(1)),
            )
            credible[name] = shift * fitted._credence(apart, cells, _overlap(own, totals - own))
        return replace(fitted, shifts=credible)

    def remove(self, scores: np.ndarray, batches: np.ndarray, usable: np.ndarray) -> np.ndarray:
        """A batch that the fit has not met is aligned to the clusters, by its `usable` cells."""
        corrected = scores.copy()
        for name in set(batches[usable]):
            rows = batches == name
            shift = self.shifts.get(pseudonym(str(name)))
            corrected[rows] -= self._align(scores[rows & usable]) if shift is None else shift
        return corrected

    def including(self, scores: np.ndarray, batches: np.ndarray) -> "BatchShifts":
        """With a shift for each of these new batches."""
        new = {name: self._align(scores[batches == name]) for name in set(batches)}
        return replace(self, shifts=self.shifts | new)

    def _align(self, scores: np.ndarray) -> np.ndarray:
        fits: list[tuple[float, np.ndarray, float]] = []
        for shift in (np.zeros(scores.shape[1]), scores.mean(axis=0)):
            for _ in range(ROUNDS):
                nearest = pairwise_distances_argmin(scores - shift, self.centres)
                away = scores - self.centres[nearest]
                shift = away.sum(axis=0) / (len(scores) + PRIOR_CELLS)
            sizes = np.bincount(nearest, minlength=len(self.centres))
            overlap = _overlap(sizes, np.ones(len(sizes)))
            if not fits or overlap > ALIKE or self.precision is None:
                fits.append((np.square(away - shift).sum(), shift, overlap))
        _, shift, overlap = min(fits, key=lambda fit: fit[0])
        return shift * self._credence(shift, len(scores), overlap)

    def _credence(self, shift: np.ndarray, cells: float, overlap: float) -> float:
        """The share to remove: none of what composition and chance explain, all of twice that."""
        if self.precision is None:
            return 1.0
        each = OTHER_TYPES * (1 - overlap) ** 2 + 2 / max(cells, 1e-9)
        ratio = shift @ self.precision @ shift / (OTHER_STATES + len(shift) * each)
        return float(np.clip(ratio - 1, 0, 1))


def _overlap(first: np.ndarray, second: np.ndarray) -> float:
    """Of two histograms: 1 if they have the same shape, and 0 if they share no bin."""
    return np.minimum(first / max(first.sum(), 1), second / max(second.sum(), 1)).sum()


def _means(values: np.ndarray, group: np.ndarray, count: int, prior: float = 1e-9) -> np.ndarray:
    member = sparse.csr_array(
        (np.ones(len(group)), (group, range(len(group)))), (count, len(group))
    )
    return member @ values / (member.sum(axis=1)[:, None] + prior)
