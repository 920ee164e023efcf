"""Gene activities that borrow strength from all of a cell's peaks."""

from dataclasses import dataclass, fields

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize

from mcr_core import stored
from mcr_singlecell.alignment.counter import GeneCounter, depths_in
from mcr_singlecell.auto.embedding import Embedding
from mcr_singlecell.data.modality import Modality


@stored("singlecell-activity-counter")
@dataclass(frozen=True)
class ActivityCounter(GeneCounter):
    """It gives the activities to expect from a cell's principal components of all peaks.

    A cell has two copies of each gene, so its own counts there are mostly noise. Seurat smooths its
    transfer in the same space (Stuart et al., 2019).
    """

    embedding: Embedding
    slopes: np.ndarray  #: (1 + components, genes + 1): of each column's share of a cell's depth

    @classmethod
    def fit(
        cls,
        counter: GeneCounter,
        peaks: Modality,
        rng: np.random.Generator,
        *,
        n_components: int = 30,
        max_cells: int = 10_000,
    ) -> "ActivityCounter":
        embedding = Embedding.fit(peaks, rng, max_components=n_components, max_cells=max_cells)
        rows = rng.permutation(np.flatnonzero(peaks.measured))[: peaks.max_cells(max_cells)]
        counts = peaks.take(rows)
        shares = normalize(counter.count(counts), "l1")
        slopes = np.linalg.lstsq(_predictors(embedding, counts, None), shares)[0]
        links = {field.name: getattr(counter, field.name) for field in fields(counter)}
        return cls(**links, embedding=embedding, slopes=slopes)

    def count(self, counts: sparse.csr_array, present: np.ndarray | None = None) -> np.ndarray:
        shares = (_predictors(self.embedding, counts, present) @ self.slopes).clip(0)
        return normalize(shares, "l1") * depths_in(super().count(counts, present))[:, None]


def _predictors(
    embedding: Embedding, counts: sparse.csr_array, present: np.ndarray | None
) -> np.ndarray:
    components, _ = embedding.transform([counts], present)
    return np.c_[np.ones(len(components)), components].astype(np.float32)
