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

COMPONENTS, SAMPLED_CELLS, CHUNK_CELLS = 50, 20_000, 2000
MAX_FEATURES = {"rna": 4000, "atac": 50_000, "protein": 4000, CONTINUOUS: 4000}
PANEL = 400  # up to so many continuous features may each have a unit of its own
THETA, CLIP = 100, 10  # of the Pearson residuals


@stored("singlecell-embedding")
@dataclass(frozen=True)
class Embedding:
    """RNA as Pearson residuals of variable genes, ATAC as TF-IDF, and protein as log1p.

    Continuous values are taken as they are, or standardised if they are few.
    """

    kind: str
    #: Each feature's part of all counts, and of all detections.
    shares: np.ndarray
    selected: np.ndarray
    centre: np.ndarray
    axes: np.ndarray  #: (selected, components)
    units: np.ndarray | float = 1.0  #: what each row of the axes was divided by

    @classmethod
    def fit(cls, modality: Modality, rng: np.random.Generator) -> "Embedding":
        rows = rng.permutation(np.flatnonzero(modality.measured))
        counts = modality.take(rows[: modality.max_cells(SAMPLED_CELLS)])
        sums, detections, scale = modality.qc.sums, modality.qc.detections, modality.scale
        shares = np.array([sums / sums.sum(), detections / detections.sum()], np.float32)
        unfitted = cls(scale, shares, _select(counts, scale), np.zeros(0), np.zeros(0))
        depths = unfitted._depths(counts, np.ones(len(sums), bool))
        slices = gen_batches(len(depths), CHUNK_CELLS)
        parts = [unfitted._normalise(counts[at], depths[at]) for at in slices]
        values = sparse.vstack(parts, "csr") if scale == "atac" else np.vstack(parts)
        del parts
        centre, units = values.mean(axis=0), np.ones((values.shape[1], 1), np.float32)
        if scale == CONTINUOUS and values.shape[1] <= PANEL:
            units[:, 0] = np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), 1)
            values = (values - centre) / units.T
        if values.shape[1] <= 2:
            return replace(unfitted, centre=centre, axes=np.diag(1 / units[:, 0]), units=units)
        pca = PCA(
            min(COMPONENTS, min(values.shape) - 1),
            svd_solver="arpack" if sparse.issparse(values) else "randomized",
            random_state=int(rng.integers(2**31)),
        ).fit(values)
        return replace(
            unfitted, centre=centre, axes=pca.components_.T.astype(np.float32) / units, units=units
        )

    def transform(
        self, chunks: Iterable[sparse.csr_array], present: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The components, and the logs of each cell's counts and of its detected features.

        With features absent, the components are fitted to the others by least squares.
        """
        present = np.ones(self.shares.shape[1], bool) if present is None else present
        axes = self.axes * present[self.selected, None]
        if not present[self.selected].all():
            if not axes.any():
                raise MCRError("None of the features that the model uses is in the data.")
            shown = axes * self.units
            gram = shown.T @ shown
            axes = axes @ np.linalg.inv(0.95 * gram + 0.05 * np.eye(len(gram)))
        scores, depths = [], []
        for counts in chunks:
            depths.append(self._depths(counts, present))
            scores.append(self._normalise(counts, depths[-1]) @ axes - self.centre @ axes)
        return np.vstack(scores).astype(float), np.log(np.vstack(depths)).astype(float)

    def _depths(self, counts: sparse.csr_array, present: np.ndarray) -> np.ndarray:
        """Counts and detections, scaled up to what all the features would have had."""
        if self.kind == CONTINUOUS:
            return np.ones((counts.shape[0], 2), np.float32)
        seen = np.c_[counts.sum(axis=1), np.diff(counts.indptr)].clip(1)
        return (seen / self.shares[:, present].sum(axis=1).clip(1e-6)).astype(np.float32)

    def _normalise(
        self, counts: sparse.csr_array, depths: np.ndarray
    ) -> np.ndarray | sparse.csr_array:
        counts = counts[:, self.selected]
        if self.kind == CONTINUOUS:
            return counts.toarray()
        if self.kind == "protein":
            return np.log1p(counts.toarray())
        if self.kind == "atac":
            opened = counts.sign() * (1 / depths[:, 1:]) * (1 / self.shares[1, self.selected])
            return sparse.csr_array(opened).log1p()
        return pearson_residuals(counts.toarray(), depths[:, :1] * self.shares[0, self.selected])


def pearson_residuals(counts: np.ndarray, expected: np.ndarray) -> np.ndarray:
    return ((counts - expected) / np.sqrt(expected + expected**2 / THETA)).clip(-CLIP, CLIP)


def _select(counts: sparse.csr_array, kind: str) -> np.ndarray:
    """The most variable genes or values, or the peaks that are open most often."""
    detections = np.bincount(counts.indices, minlength=counts.shape[1])
    limit, seen = MAX_FEATURES[kind], np.flatnonzero(detections)
    if kind == CONTINUOUS:
        variances = counts.power(2).mean(axis=0) - counts.mean(axis=0) ** 2
        return np.sort(np.argsort(-variances, kind="stable")[:limit])
    if len(seen) <= limit or kind != "rna":
        return np.sort(np.argsort(-detections, kind="stable")[: min(limit, len(seen))])
    import scanpy

    # A gene seen in a cell or two looks variable by chance.
    seen = np.flatnonzero(
        detections >= min(counts.shape[0] // 200 + 3, np.sort(detections)[-limit])
    )
    adata = AnnData(sparse.csr_matrix(counts * (1e4 / counts.sum(axis=1))[:, None])[:, seen])
    scanpy.pp.log1p(adata)
    scanpy.pp.highly_variable_genes(adata, n_top_genes=limit)
    return seen[adata.var["highly_variable"].to_numpy()]
