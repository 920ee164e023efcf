"""A modality's counts as principal components, in a form that can be applied to new cells."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from anndata import AnnData
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.utils import gen_batches

from mcr_core import MCRError, stored
from mcr_singlecell.data.modality import Modality
from mcr_singlecell.data.scales import CONTINUOUS

#: The most features that the components are computed from.
MAX_FEATURES = {"rna": 4000, "atac": 50_000, "protein": 4000, CONTINUOUS: 4000}
#: Up to this many continuous features are standardised, so that each may have its own unit.
MAX_STANDARDISED = 400
#: Pearson residuals are cut at this size.
CLIP = 10
#: So many cells are normalised at a time, since that makes them dense.
CHUNK_CELLS = 2000


@stored("singlecell-embedding")
@dataclass(frozen=True)
class Embedding:
    """PCA of a normalised modality: RNA as Pearson residuals, ATAC as TF-IDF, protein as log1p.

    Continuous values are taken as they are, or standardised if they are few.
    """

    kind: str  #: the modality's scale
    shares: np.ndarray  #: (2, features): each one's part of all counts, and of all detections
    selected: np.ndarray  #: the features that are used
    centre: np.ndarray  #: their means, once normalised
    axes: np.ndarray  #: (selected, components)
    units: np.ndarray | float  #: what each row of the axes was divided by

    @classmethod
    def fit(
        cls,
        modality: Modality,
        rng: np.random.Generator,
        *,
        max_components: int = 50,
        max_cells: int = 20_000,
    ) -> "Embedding":
        """From a random sample of the measured cells."""
        rows = rng.permutation(np.flatnonzero(modality.measured))
        counts = modality.take(rows[: modality.max_cells(max_cells)])
        qc = modality.qc
        scale = modality.scale
        shares = np.array([qc.sums / qc.sums.sum(), qc.detections / qc.detections.sum()], "f4")
        selected = select_features(counts, scale, MAX_FEATURES[scale])
        unfitted = cls(scale, shares, selected, centre=np.zeros(0), axes=np.zeros(0), units=1.0)
        values = unfitted._normalise_in_chunks(counts)

        centre = values.mean(axis=0)
        units = np.ones((values.shape[1], 1), np.float32)
        if scale == CONTINUOUS and values.shape[1] <= MAX_STANDARDISED:
            units[:, 0] = np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), 1)
            values = (values - centre) / units.T
        if values.shape[1] <= 2:  # There is nothing to reduce.
            return replace(unfitted, centre=centre, axes=np.diag(1 / units[:, 0]), units=units)
        pca = PCA(
            min(max_components, min(values.shape) - 1),
            svd_solver="arpack" if sparse.issparse(values) else "randomized",
            random_state=int(rng.integers(2**31)),
        ).fit(values)
        axes = pca.components_.T.astype(np.float32) / units
        return replace(unfitted, centre=centre, axes=axes, units=units)

    def transform(
        self, chunks: Iterable[sparse.csr_array], present: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Reduce cells. `present` marks the features that they have; by default all.

        Returns
        -------
        scores : array of shape (cells, components)
        log_depths : array of shape (cells, 2)
            The logarithms of each cell's total count and of its number of detected features.
        """
        if present is None:
            present = np.ones(self.shares.shape[1], bool)
        axes = self._axes_for(present)
        scores = []
        depths = []
        for counts in chunks:
            chunk_depths = self._depths(counts, present)
            scores.append(self._normalise(counts, chunk_depths) @ axes - self.centre @ axes)
            depths.append(chunk_depths)
        return np.vstack(scores).astype(float), np.log(np.vstack(depths)).astype(float)

    def _axes_for(self, present: np.ndarray) -> np.ndarray:
        """With features absent, the scores are fitted to the others by ridge regression."""
        axes = self.axes * present[self.selected, None]
        if present[self.selected].all():
            return axes
        if not axes.any():
            raise MCRError(
                "None of the features that the model relies on is in the data. Fit a model on the "
                "features that these cells have."
            )
        standardised_axes = axes * self.units
        gram = standardised_axes.T @ standardised_axes
        return axes @ np.linalg.inv(0.95 * gram + 0.05 * np.eye(len(gram)))

    def _depths(self, counts: sparse.csr_array, present: np.ndarray) -> np.ndarray:
        """Counts and detections, scaled up to what all the features would have had."""
        if self.kind == CONTINUOUS:
            return np.ones((counts.shape[0], 2), np.float32)
        present_shares = self.shares[:, present].sum(axis=1).clip(1e-6)
        return (cell_depths(counts) / present_shares).astype(np.float32)

    def _normalise_in_chunks(self, counts: sparse.csr_array) -> np.ndarray | sparse.csr_array:
        depths = self._depths(counts, np.ones(counts.shape[1], bool))
        chunks = gen_batches(len(depths), CHUNK_CELLS)
        parts = [self._normalise(counts[rows], depths[rows]) for rows in chunks]
        return sparse.vstack(parts, "csr") if self.kind == "atac" else np.vstack(parts)

    def _normalise(
        self, counts: sparse.csr_array, depths: np.ndarray
    ) -> np.ndarray | sparse.csr_array:
        """The selected features. Peaks stay sparse."""
        counts = counts[:, self.selected]
        if self.kind == CONTINUOUS:
            return counts.toarray()
        if self.kind == "protein":
            return np.log1p(counts.toarray())
        if self.kind == "atac":
            tf_idf = counts.sign() * (1 / depths[:, 1:]) * (1 / self.shares[1, self.selected])
            return sparse.csr_array(tf_idf).log1p()
        return pearson_residuals(counts.toarray(), depths[:, :1] * self.shares[0, self.selected])


def cell_depths(counts: sparse.csr_array) -> np.ndarray:
    """Each cell's total count and its number of detected features, as (cells, 2). At least 1."""
    return np.c_[counts.sum(axis=1), np.diff(counts.indptr)].clip(1)


def pearson_residuals(
    counts: np.ndarray, expected: np.ndarray, *, theta: float = 100
) -> np.ndarray:
    """Under a negative binomial model with the inverse dispersion `theta` (Lause et al., 2021)."""
    return ((counts - expected) / np.sqrt(expected + expected**2 / theta)).clip(-CLIP, CLIP)


def select_features(counts: sparse.csr_array, scale: str, limit: int) -> np.ndarray:
    """The most variable genes or continuous features; otherwise those detected most often."""
    if scale == CONTINUOUS:
        variances = counts.power(2).mean(axis=0) - counts.mean(axis=0) ** 2
        return np.sort(np.argsort(-variances, kind="stable")[:limit])
    detections = np.bincount(counts.indices, minlength=counts.shape[1])
    n_detected = np.count_nonzero(detections)
    if n_detected <= limit or scale != "rna":
        return np.sort(np.argsort(-detections, kind="stable")[: min(limit, n_detected)])
    import scanpy  # It is slow to import.

    # A gene seen in a cell or two looks variable by chance. But `limit` genes must be left.
    min_detections = min(counts.shape[0] // 200 + 3, np.sort(detections)[-limit])
    genes = np.flatnonzero(detections >= min_detections)
    normalised = sparse.csr_matrix(counts * (1e4 / counts.sum(axis=1))[:, None])
    adata = AnnData(normalised[:, genes])
    scanpy.pp.log1p(adata)
    scanpy.pp.highly_variable_genes(adata, n_top_genes=limit)
    return genes[adata.var["highly_variable"].to_numpy()]
