"""One modality's values, read a chunk of cells at a time from memory, from disk or through Dask."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from anndata.abc import CSCDataset
from scipy import sparse

from mcr_core import MCRError, MCRWarning, map_parts
from mcr_singlecell.data.blocks import gather, is_dask, split
from mcr_singlecell.data.scales import CONTINUOUS

KINDS = ("rna", "atac", "protein")
CHUNK_CELLS, CHUNK_VALUES, MAX_PANEL = 4096, 20_000_000, 2000
SAMPLED_COUNTS = 40_000_000  # the non-zero counts that a fit holds in memory, for each modality
LOAD_COUNTS = "No layer holds counts: load the raw ones (round estimated ones)."


class QCMetrics(NamedTuple):
    totals: np.ndarray  #: for each cell
    sums: np.ndarray  #: for each feature
    detections: np.ndarray  #: the cells in which each feature was seen
    n_unknown: int  #: the NaNs in measured cells
    fault: str  #: the first value that is no count, in words; empty if all are


class Panel(NamedTuple):
    """What a modality was before the features that some of its cells lack were filled."""

    original: "Modality"
    gaps: np.ndarray
    guesses: np.ndarray | None  #: on the scored scale; None if the gaps are only marked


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
    continuous: bool = False  #: even if its values are whole numbers
    panel: Panel | None = None

    @property
    def cells(self) -> pd.Index:
        return self.owner.obs_names

    @property
    def is_lazy(self) -> bool:
        return is_dask(self.matrix)

    @property
    def measured(self) -> np.ndarray:
        """A cell with no count at all is taken as not measured, as scvi-tools takes it."""
        return self.qc.totals > 0

    @property
    def scale(self) -> str:
        return CONTINUOUS if self.continuous or self.qc.fault else self.kind

    def check(self) -> None:
        """Refuse repeated names, and gaps that are no part of a panel."""
        if not self.measured.any():
            raise MCRError(f"{self.place} holds no count at all. {self._advice()}")
        small = self.scale in ("protein", CONTINUOUS) and len(self.var) <= MAX_PANEL
        if self.qc.n_unknown and not small:
            raise MCRError(
                f"{self._first(np.isnan)}. NaN can mark what was not measured in up to "
                f"{MAX_PANEL:,} proteins or continuous features. Keep the features that every "
                f"cell has, or drop the cell. {self._advice('')}"
            )

    def check_counts(self) -> None:
        """For a model of counts."""
        if self.scale == CONTINUOUS or self.qc.n_unknown:
            fault = self.qc.fault or self._first(np.isnan) or f"{self.name} is declared continuous"
            raise MCRError(f"This model needs raw counts, but {fault}. {self._advice()}")

    def suggest_counts(self) -> None:
        if self.qc.fault and not self.continuous and (advice := self._advice("")):
            message = f"{self.qc.fault}, so it is modelled as continuous. {advice}"
            warnings.warn(message, MCRWarning, stacklevel=5)

    @cached_property
    def qc(self) -> QCMetrics:
        self._check_names()
        totals, by_feature, faults = [np.zeros(0)], np.zeros((2, len(self.var))), np.zeros(4, int)
        if self.is_lazy:
            parts = self.map(_metrics, np.arange(len(self.cells)), f"Checking {self.name}")
        else:
            parts = (_metrics(chunk) for _, chunk in self.chunks())
        for own, features, found in parts:
            totals.append(own)
            by_feature += features
            faults += found
        (infinite, unknown, negative, fractional), fault = faults.tolist(), ""
        if infinite:
            raise MCRError(f"{self._first(np.isinf)}. Replace it, or drop the cell.")
        if negative:
            fault = f"{self._first(lambda v: v < 0)}, which suggests scaled data"
        elif fractional:
            fault = f"{self._first(lambda v: v % 1 > 0)}, which suggests normalised data"
        return QCMetrics(np.concatenate(totals), by_feature[0], by_feature[1], unknown, fault)

    def chunks(self) -> Iterator[tuple[int, sparse.csr_array]]:
        if self.is_lazy:
            parts = split(np.arange(len(self.cells)))
            for rows, block in zip(parts, self.blocks(parts), strict=True):
                yield rows[0], block.compute()
            return
        size = int(np.clip(CHUNK_VALUES // max(self._by_cell.shape[1], 1), 1, CHUNK_CELLS))
        for start in range(0, len(self.cells), size):
            yield start, _tidy(self._by_cell[start : start + size], self.columns)

    def blocks(self, parts: Sequence[np.ndarray]) -> Iterator[Any]:
        """What `take` gives for each list of rows: delayed, if the matrix is Dask's."""
        if not self.is_lazy:
            values, ends = self.take(np.concatenate(parts)), np.cumsum([0, *map(len, parts)])
            return (values[start:end] for start, end in pairwise(ends))
        from dask import delayed

        return (delayed(_tidy)(block, self.columns) for block in gather(self.matrix, parts))

    def map(
        self, function: Callable[[Any], Any], rows: np.ndarray, description: str | None = None
    ) -> Iterator[Any]:
        """The function of each block of these rows, on the workers if there are any."""
        return map_parts(function, self.blocks(split(rows)), description)

    def take(self, rows: np.ndarray) -> sparse.csr_array:
        """These cells' counts, in this order; -1 gives a row of zeros."""
        wanted = np.unique(rows[rows >= 0])
        if self.is_lazy:
            parts = list(self.map(sparse.csr_array, wanted))
        else:
            parts = [
                chunk[wanted[(start <= wanted) & (wanted < start + chunk.shape[0])] - start]
                for start, chunk in self.chunks()
            ]
        padding = sparse.csr_array((1, len(self.var)), dtype=np.float32)
        stacked = sparse.vstack([*parts, padding], format="csr")
        return stacked[np.where(rows >= 0, np.searchsorted(wanted, rows), len(wanted))]

    def with_values(self, values: sparse.csr_array | None, obs: pd.DataFrame) -> "Modality":
        """The same modality for some cells, which holds nothing of the others."""
        own: dict[str, Any] = {"owner": AnnData(obs=obs), "matrix": values, "var": self.var[[]]}
        continuous = self.continuous or (self.matrix is not None and self.scale == CONTINUOUS)
        return replace(self, **own, columns=None, others={}, continuous=continuous)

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

    def _first(self, test: Callable[[np.ndarray], np.ndarray]) -> str:
        """The first value that passes a test, and its place."""
        for start, chunk in self.chunks():
            for at in np.flatnonzero(test(chunk.data))[:1]:
                cell = self.cells[start + np.searchsorted(chunk.indptr, at, "right") - 1]
                value, feature = str(chunk.data[at]), self.var.index[chunk.indices[at]]
                where = f"for cell {cell!r} and feature {feature!r}"
                return f"{self.place} has {value.replace('nan', 'NaN')} {where}"
        return ""

    def _advice(self, otherwise: str = LOAD_COUNTS) -> str:
        found = [advice for advice, matrix in self.others.items() if _starts_with_counts(matrix)]
        return " ".join(found) or otherwise


UNIQUE_BARCODES = (
    "Add the sample to the barcodes in every modality, as in adata.obs_names = "
    "adata.obs_names + '-' + adata.obs['sample'].astype(str).to_numpy(). Do not use "
    "obs_names_make_unique(), which can pair the wrong cells."
)


def _tidy(rows: Any, columns: np.ndarray | None) -> sparse.csr_array:
    if not sparse.issparse(rows):
        rows = np.array(rows, dtype=np.float32)
    chunk = sparse.csr_array(rows, dtype=np.float32, copy=True)
    if columns is not None:
        chunk = chunk[:, columns]
    chunk.sum_duplicates()
    if (unknown := np.isnan(chunk.data)).any():
        # An outer join leaves whole rows of NaN for the cells that were not measured.
        owners = np.repeat(np.arange(chunk.shape[0]), np.diff(chunk.indptr))
        blank = np.bincount(owners, unknown, chunk.shape[0]) == chunk.shape[1]
        chunk.data[blank[owners]] = 0
    chunk.eliminate_zeros()
    return chunk


def _metrics(chunk: sparse.csr_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cells' totals; features' sums and detections; infinite, NaN, negative, fractional values."""
    values, sizes = chunk.data, abs(chunk)
    faults = np.isinf(values), np.isnan(values), values < 0, values > np.floor(values)
    sizes.data[faults[0] | faults[1]] = 0
    by_feature = [np.bincount(chunk.indices, each, chunk.shape[1]) for each in (sizes.data, None)]
    counts = np.array([np.count_nonzero(fault) for fault in faults])
    return sizes.sum(axis=1, dtype=float), np.array(by_feature), counts


def _are_counts(values: np.ndarray) -> bool:
    return bool(np.isfinite(values).all() and (values >= 0).all() and (values % 1 == 0).all())


def _starts_with_counts(matrix: Any) -> bool:
    if matrix is None:
        return False
    if is_dask(matrix):
        matrix = next(gather(matrix, [np.arange(min(matrix.shape[0], 200))])).compute()
    values = sparse.csr_array((matrix.tocsr() if sparse.issparse(matrix) else matrix)[:200]).data
    return bool(values.any()) and _are_counts(values)
