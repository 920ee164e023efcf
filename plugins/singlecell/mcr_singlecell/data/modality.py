"""One modality's counts, read a chunk of cells at a time from memory or from disk."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from anndata.abc import CSCDataset
from scipy import sparse

from mcr_core import MCRError

KINDS = ("rna", "atac", "protein")
CHUNK_CELLS, CHUNK_VALUES = 4096, 20_000_000
SAMPLED_COUNTS = 40_000_000  # the non-zero counts that a fit holds in memory, for each modality


class QCMetrics(NamedTuple):
    totals: np.ndarray  #: for each cell
    sums: np.ndarray  #: for each feature
    detections: np.ndarray  #: the cells in which each feature was seen


@dataclass(eq=False)
class Modality:
    name: str
    kind: str
    owner: AnnData  #: gives the cells' names and annotations
    var: pd.DataFrame
    matrix: Any
    place: str  #: what messages call the matrix
    columns: np.ndarray | None = None  #: this modality's part of a matrix that holds several
    #: Other matrices of the same shape, by the advice that would select them.
    others: Mapping[str, Any] = field(default_factory=dict)

    @property
    def cells(self) -> pd.Index:
        return self.owner.obs_names

    @property
    def measured(self) -> np.ndarray:
        """A cell with no count at all is taken as not measured, as scvi-tools takes it."""
        return self.qc.totals > 0

    def check(self) -> None:
        """Refuse repeated names, and anything but counts."""
        if not self.measured.any():
            raise MCRError(f"{self.place} holds no count at all. {self._advice()}")

    @cached_property
    def qc(self) -> QCMetrics:
        self._check_names()
        totals, (sums, detections) = [], np.zeros((2, len(self.var)))
        for start, chunk in self.chunks():
            if not _are_counts(chunk.data):
                raise MCRError(self._fault(start, chunk))
            totals.append(chunk.sum(axis=1, dtype=float))
            sums += np.bincount(chunk.indices, chunk.data, len(self.var))
            detections += np.bincount(chunk.indices, minlength=len(self.var))
        return QCMetrics(np.concatenate([np.zeros(0), *totals]), sums, detections)

    def chunks(self) -> Iterator[tuple[int, sparse.csr_array]]:
        size = int(np.clip(CHUNK_VALUES // max(self._by_cell.shape[1], 1), 1, CHUNK_CELLS))
        for start in range(0, len(self.cells), size):
            yield start, self._tidy(self._by_cell[start : start + size])

    def take(self, rows: np.ndarray) -> sparse.csr_array:
        """These cells' counts, in this order; -1 gives a row of zeros."""
        wanted = np.unique(rows[rows >= 0])
        parts = [
            chunk[wanted[(start <= wanted) & (wanted < start + chunk.shape[0])] - start]
            for start, chunk in self.chunks()
        ]
        padding = sparse.csr_array((1, len(self.var)), dtype=np.float32)
        stacked = sparse.vstack([*parts, padding], format="csr")
        return stacked[np.where(rows >= 0, np.searchsorted(wanted, rows), len(wanted))]

    def to_anndata(self) -> AnnData:
        counts = sparse.csr_matrix(self.take(np.arange(len(self.cells))))
        return AnnData(counts, self.owner.obs.copy(), self.var.copy())

    def max_cells(self, limit: int) -> int:
        """How many cells a fit may load, up to `limit`."""
        per_cell = self.qc.detections.sum() / self.measured.sum()
        return int(min(limit, SAMPLED_COUNTS / per_cell))

    @cached_property
    def _by_cell(self) -> Any:
        if self.matrix is None:
            raise MCRError(f"{self.place} is empty. {self._advice()}")
        matrix = self.matrix.to_memory() if isinstance(self.matrix, CSCDataset) else self.matrix
        return matrix.tocsr() if sparse.issparse(matrix) else matrix

    def _tidy(self, rows: Any) -> sparse.csr_array:
        if not sparse.issparse(rows):
            rows = np.array(rows, dtype=np.float32)
        chunk = sparse.csr_array(rows, dtype=np.float32, copy=True)
        if self.columns is not None:
            chunk = chunk[:, self.columns]
        chunk.sum_duplicates()
        if (unknown := np.isnan(chunk.data)).any():
            # An outer join leaves whole rows of NaN for the cells that were not measured.
            owners = np.repeat(np.arange(chunk.shape[0]), np.diff(chunk.indptr))
            blank = np.bincount(owners, unknown, chunk.shape[0]) == chunk.shape[1]
            chunk.data[blank[owners]] = 0
        chunk.eliminate_zeros()
        return chunk

    def _check_names(self) -> None:
        if len(repeated := self.cells[self.cells.duplicated()]):
            raise MCRError(
                f"Cells are matched by name, but {self.name} repeats {len(repeated):,} of its "
                f"barcodes, such as {repeated[0]!r}. {UNIQUE_BARCODES}"
            )
        if len(repeated := self.var.index[self.var.index.duplicated()]):
            raise MCRError(
                f"Features are matched by name, but {self.name} repeats {len(repeated):,} of its "
                f"names, such as {repeated[0]!r}. Call var_names_make_unique() on it."
            )

    def _fault(self, start: int, chunk: sparse.csr_array) -> str:
        finite = np.isfinite(chunk.data)
        if not finite.all():
            at, cause = finite.argmin(), "is not a count; use 0, or drop the cell"
        elif chunk.data.min() < 0:
            at, cause = chunk.data.argmin(), "suggests scaled data"
        else:
            at, cause = (chunk.data % 1 > 0).argmax(), "suggests normalised data"
        cell = self.cells[start + np.searchsorted(chunk.indptr, at, "right") - 1]
        value = str(chunk.data[at]).replace("nan", "NaN")
        return (
            f"{self.place} must hold raw counts, but has {value} for cell {cell!r} and feature "
            f"{self.var.index[chunk.indices[at]]!r}, which {cause}. {self._advice()}"
        )

    def _advice(self) -> str:
        found = [advice for advice, matrix in self.others.items() if _starts_with_counts(matrix)]
        return " ".join(found) or "No layer holds counts: load the raw ones (round estimated ones)."


UNIQUE_BARCODES = (
    "Add the sample to the barcodes in every modality, as in adata.obs_names = "
    "adata.obs_names + '-' + adata.obs['sample'].astype(str).to_numpy(). Do not use "
    "obs_names_make_unique(), which can pair the wrong cells."
)


def scored(counts: sparse.csr_array, kind: str) -> sparse.csr_array:
    """The scale on which a target is predicted: peaks as open or closed, the rest as log1p."""
    return counts.sign() if kind == "atac" else counts.log1p()


def _are_counts(values: np.ndarray) -> bool:
    return bool(np.isfinite(values).all() and (values >= 0).all() and (values % 1 == 0).all())


def _starts_with_counts(matrix: Any) -> bool:
    if matrix is None:
        return False
    values = sparse.csr_array((matrix.tocsr() if sparse.issparse(matrix) else matrix)[:200]).data
    return bool(values.any()) and _are_counts(values)
