"""One modality's values, read a chunk of cells at a time from memory, from disk or through Dask."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np
import pandas as pd
from anndata import AnnData
from anndata.abc import CSCDataset
from scipy import sparse

from mcr_core import MCRError, MCRWarning, map_parts
from mcr_singlecell.data.blocks import Chunk, gather, is_dask, split
from mcr_singlecell.data.chunks import Matrix, as_csr, blank_rows, metrics, starts_with_counts
from mcr_singlecell.data.features import as_var, ids_of
from mcr_singlecell.data.scales import CONTINUOUS

if TYPE_CHECKING:
    from dask.delayed import Delayed

KINDS = ("rna", "atac", "protein")
#: A chunk has at most this many cells,
CHUNK_CELLS = 4096
#: and this many values, so that it takes 80 MB if it is made dense.
CHUNK_VALUES = 20_000_000
#: The most features of a modality in which single values may be missing.
MAX_PANEL = 2000
#: The non-zero counts that a fit holds in memory, for each modality.
SAMPLED_COUNTS = 40_000_000

LOAD_COUNTS = "No layer holds counts. Load the raw counts, or round them if they are estimates."
UNIQUE_BARCODES = (
    "Add the sample to the barcodes in every modality, as in adata.obs_names = "
    "adata.obs_names + '-' + adata.obs['sample'].astype(str).to_numpy(). Do not use "
    "obs_names_make_unique(), which can pair the wrong cells."
)

Result = TypeVar("Result")


class QCMetrics(NamedTuple):
    """What one pass over a modality finds."""

    totals: np.ndarray  #: of the absolute values, for each cell
    sums: np.ndarray  #: the same for each feature
    detections: np.ndarray  #: the number of cells in which each feature was seen
    n_unknown: int  #: the NaNs in measured cells
    fault: str  #: the first value that is no count, in words; empty if all are


class Panel(NamedTuple):
    """What a modality was before the features that some of its cells lack were filled."""

    original: "Modality"
    gaps: np.ndarray  #: (cells, features)
    guesses: np.ndarray | None  #: on the scored scale; None if the gaps are only marked


@dataclass(eq=False)
class Modality:
    """A matrix of cells by features, with their names. It is never changed or loaded whole."""

    name: str
    kind: str  #: one of KINDS
    owner: AnnData  #: gives the cells' names and annotations
    var: pd.DataFrame
    matrix: Matrix
    place: str  #: what messages call the matrix
    columns: np.ndarray | None = None  #: this modality's part of a matrix that holds several
    #: Other matrices of the same shape, such as layers, by the advice that would select them.
    alternatives: Mapping[str, Matrix] = field(default_factory=dict)
    continuous: bool = False  #: even if its values are whole numbers
    panel: Panel | None = None
    #: For a part of a modality, which cells were measured. A part is too small to tell by itself.
    known_measured: np.ndarray | None = None

    @property
    def cells(self) -> pd.Index:
        return self.owner.obs_names

    @property
    def is_lazy(self) -> bool:
        return is_dask(self.matrix)

    @cached_property
    def measured(self) -> np.ndarray:
        """A row of NaN is not measured. Nor is a row of zeros, as scvi-tools takes it, unless a
        measured cell could well give one.
        """
        if self.known_measured is not None:
            return self.known_measured
        has_values = self.qc.totals > 0
        if has_values.all() or not self._gives_zero_rows():
            return has_values
        return ~np.concatenate([blank_rows(rows, self.columns) for _, rows in self._raw_chunks()])

    def measured_at(self, rows: np.ndarray) -> np.ndarray:
        """As `measured`, where a row of -1 is a cell that the modality does not list."""
        return np.append(self.measured, False)[rows]

    @property
    def measured_cells(self) -> pd.Index:
        return self.cells[self.measured]

    @property
    def scale(self) -> str:
        return CONTINUOUS if self.continuous or self.qc.fault else self.kind

    def check(self) -> None:
        """Refuse an empty matrix, and NaN where it cannot mark a gap in a panel."""
        if not self.measured.any():
            raise MCRError(f"{self.place} holds no count at all. {self._advice()}")
        is_panel = self.scale in ("protein", CONTINUOUS) and len(self.var) <= MAX_PANEL
        if self.qc.n_unknown and not is_panel:
            raise MCRError(
                f"{self._first(np.isnan)}. Single values may be missing only in a modality of up "
                f"to {MAX_PANEL:,} proteins or continuous features. Keep the features that every "
                f"cell has, or drop the cell. {self._advice('')}"
            )

    def check_counts(self) -> None:
        """Refuse anything but raw counts."""
        if self.scale == CONTINUOUS or self.qc.n_unknown:
            fault = self.qc.fault or self._first(np.isnan) or f"{self.name} is declared continuous"
            raise MCRError(f"This model needs raw counts, but {fault}. {self._advice()}")

    def suggest_counts(self) -> None:
        """Warn if the values are not counts, although a layer holds some."""
        if not self.qc.fault or self.continuous:
            return
        advice = self._advice("")
        if advice:
            message = f"{self.qc.fault}, so it is modelled as continuous. {advice}"
            warnings.warn(message, MCRWarning, stacklevel=5)

    @cached_property
    def qc(self) -> QCMetrics:
        """It refuses repeated barcodes and infinite values."""
        self._check_names()
        if self.is_lazy:
            parts = self.map(metrics, np.arange(len(self.cells)), f"Checking {self.name}")
        else:
            parts = (metrics(chunk) for _, chunk in self.chunks())
        totals = [np.zeros(0)]
        by_feature = np.zeros((2, len(self.var)))
        n_faults = np.zeros(4, int)
        for chunk_totals, chunk_by_feature, chunk_faults in parts:
            totals.append(chunk_totals)
            by_feature += chunk_by_feature
            n_faults += chunk_faults

        n_infinite, n_unknown, n_negative, n_fractional = n_faults.tolist()
        if n_infinite:
            raise MCRError(f"{self._first(np.isinf)}. Replace it, or drop the cell.")
        fault = ""
        if n_negative:
            fault = f"{self._first(lambda values: values < 0)}, which suggests scaled data"
        elif n_fractional:
            fault = f"{self._first(lambda values: values % 1 > 0)}, which suggests normalised data"
        sums, detections = by_feature
        return QCMetrics(np.concatenate(totals), sums, detections, n_unknown, fault)

    def chunks(self) -> Iterator[tuple[int, sparse.csr_array]]:
        """All the cells in order: each chunk's first row, and its values."""
        for start, rows in self._raw_chunks():
            yield start, as_csr(rows, self.columns)

    def blocks(self, parts: Sequence[np.ndarray]) -> "Iterator[sparse.csr_array | Delayed]":
        """What `take` gives for each list of rows: delayed, if the matrix is Dask's."""
        if not self.is_lazy:
            values = self.take(np.concatenate(parts))
            ends = np.cumsum([0, *map(len, parts)])
            return (values[start:end] for start, end in pairwise(ends))
        from dask import delayed

        return (delayed(as_csr)(block, self.columns) for block in gather(self.matrix, parts))

    def map(
        self,
        function: Callable[[sparse.csr_array], Result],
        rows: np.ndarray,
        description: str | None = None,
    ) -> Iterator[Result]:
        """The function of each block of these rows, on the workers if there are any."""
        return map_parts(function, self.blocks(split(rows)), description)

    def take(self, rows: np.ndarray) -> sparse.csr_array:
        """These cells' counts, in this order; -1 gives a row of zeros."""
        wanted = np.unique(rows[rows >= 0])
        if self.is_lazy:
            parts = list(self.map(sparse.csr_array, wanted))
        else:
            parts = []
            for start, chunk in self.chunks():
                in_chunk = (start <= wanted) & (wanted < start + chunk.shape[0])
                parts.append(chunk[wanted[in_chunk] - start])
        zeros = sparse.csr_array((1, len(self.var)), dtype=np.float32)
        stacked = sparse.vstack([*parts, zeros], format="csr")
        return stacked[np.where(rows >= 0, np.searchsorted(wanted, rows), len(wanted))]

    def take_all(self) -> sparse.csr_array:
        return self.take(np.arange(len(self.cells)))

    def subset(self, rows: np.ndarray, obs: pd.DataFrame) -> "Modality":
        """These cells in memory, as in `take`, with a new `obs`."""
        return self.with_values(self.take(rows), obs, self.measured_at(rows))

    def with_values(
        self, values: sparse.csr_array | None, obs: pd.DataFrame, measured: np.ndarray
    ) -> "Modality":
        """The same modality for some cells, which holds nothing of the others."""
        continuous = self.continuous or (self.matrix is not None and self.scale == CONTINUOUS)
        return replace(
            self,
            owner=AnnData(obs=obs),
            var=as_var(self.var.index, ids_of(self.var)),
            matrix=values,
            columns=None,
            alternatives={},
            continuous=continuous,
            known_measured=measured,
        )

    def to_anndata(self) -> AnnData:
        return AnnData(sparse.csr_matrix(self.take_all()), self.owner.obs.copy(), self.var.copy())

    def max_cells(self, limit: int) -> int:
        """How many cells a fit may load, up to `limit`."""
        counts_per_cell = self.qc.detections.sum() / self.measured.sum()
        return int(min(limit, SAMPLED_COUNTS / counts_per_cell))

    @cached_property
    def _by_cell(self) -> Matrix:
        """The matrix in a form that gives rows quickly."""
        if self.matrix is None:
            raise MCRError(f"{self.place} is empty. {self._advice()}")
        matrix = self.matrix.to_memory() if isinstance(self.matrix, CSCDataset) else self.matrix
        return matrix.tocsr() if sparse.issparse(matrix) else matrix

    def _raw_chunks(self) -> Iterator[tuple[int, Chunk]]:
        if self.is_lazy:
            parts = split(np.arange(len(self.cells)))
            for rows, block in zip(parts, gather(self.matrix, parts), strict=True):
                yield rows[0], block.compute()
            return
        size = int(np.clip(CHUNK_VALUES // max(self._by_cell.shape[1], 1), 1, CHUNK_CELLS))
        for start in range(0, len(self.cells), size):
            yield start, self._by_cell[start : start + size]

    def _gives_zero_rows(
        self, *, max_features: int = 32, min_share: float = 0.1, max_background: float = 10
    ) -> bool:
        """Whether `min_share` of the cells with a value are only one detection from having none.

        A stained cell always shows some background, so for proteins that detection must be faint.
        """
        totals = self.qc.totals
        if len(self.var) > max_features or not totals.any():
            return False
        is_nearly_zero = np.concatenate([np.diff(chunk.indptr) == 1 for _, chunk in self.chunks()])
        if self.scale == "protein":
            is_nearly_zero &= totals <= max_background
        return bool(is_nearly_zero[totals > 0].mean() >= min_share)

    def _check_names(self) -> None:
        repeated = self.cells[self.cells.duplicated()]
        if len(repeated):
            raise MCRError(
                f"Cells are matched by name, but {self.name} repeats {len(repeated):,} of its "
                f"barcodes, such as {repeated[0]!r}. {UNIQUE_BARCODES}"
            )

    def _first(self, test: Callable[[np.ndarray], np.ndarray]) -> str:
        """The first value that passes a test and its place, in words. Empty if there is none."""
        for start, chunk in self.chunks():
            positions = np.flatnonzero(test(chunk.data))
            if len(positions):
                position = positions[0]
                cell = self.cells[start + np.searchsorted(chunk.indptr, position, "right") - 1]
                feature = self.var.index[chunk.indices[position]]
                value = str(chunk.data[position]).replace("nan", "NaN")
                return f"{self.place} has {value} for cell {cell!r} and feature {feature!r}"
        return ""

    def _advice(self, otherwise: str = LOAD_COUNTS) -> str:
        """How to select each alternative matrix that holds counts."""
        found = [text for text, matrix in self.alternatives.items() if starts_with_counts(matrix)]
        return " ".join(found) or otherwise


def all_cells(modalities: Sequence[Modality]) -> pd.Index:
    """The names of the cells that any of these modalities lists, in order of appearance."""
    first, *others = modalities
    return first.cells.append([modality.cells for modality in others]).unique()


def count_measured(modalities: Sequence[Modality]) -> int:
    """How many cells were measured in any of these modalities."""
    return len({cell for modality in modalities for cell in modality.measured_cells})


def count_shared(first: Modality, second: Modality) -> int:
    """How many cells were measured in both."""
    return int(first.measured_cells.isin(second.measured_cells).sum())
