"""Tidy a chunk of a matrix, and count what it holds."""

from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from mcr_singlecell.data.blocks import Chunk, gather, is_dask

#: Whatever anndata may hold as X: dense or sparse, and in memory, in HDF5, in Zarr or in Dask.
Matrix: TypeAlias = Any


def as_csr(rows: Chunk, columns: np.ndarray | None) -> sparse.csr_array:
    """A copy in single precision, with no duplicate entry and no stored zero.

    A whole row of NaN, which an outer join leaves for a cell that was not measured, becomes zeros.
    """
    chunk = _selected(rows, columns)
    if np.isnan(chunk.data).any():
        chunk.data[blank_rows(chunk, None).repeat(np.diff(chunk.indptr))] = 0
    chunk.eliminate_zeros()
    return chunk


def blank_rows(rows: Chunk, columns: np.ndarray | None) -> np.ndarray:
    """Whether each row holds nothing but NaN."""
    chunk = _selected(rows, columns)
    row_of_entry = np.repeat(np.arange(chunk.shape[0]), np.diff(chunk.indptr))
    return np.bincount(row_of_entry, np.isnan(chunk.data), chunk.shape[0]) == chunk.shape[1]


def metrics(chunk: sparse.csr_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One chunk's part of `QCMetrics`.

    Returns
    -------
    totals : array of shape (cells,)
    by_feature : array of shape (2, features)
        The sums and the detections.
    n_faults : array of shape (4,)
        The numbers of infinite, NaN, negative and fractional values.
    """
    values = chunk.data
    sizes = abs(chunk)
    sizes.data[~np.isfinite(values)] = 0
    sums = np.bincount(chunk.indices, sizes.data, chunk.shape[1])
    detections = np.bincount(chunk.indices, minlength=chunk.shape[1])
    faults = [np.isinf(values), np.isnan(values), values < 0, values > np.floor(values)]
    n_faults = np.array([np.count_nonzero(fault) for fault in faults])
    return sizes.sum(axis=1, dtype=float), np.array([sums, detections]), n_faults


def starts_with_counts(matrix: Matrix, *, n_rows: int = 200) -> bool:
    """Whether the first rows hold whole numbers from 0 up, and not only zeros."""
    if matrix is None:
        return False
    if is_dask(matrix):
        [block] = gather(matrix, [np.arange(min(matrix.shape[0], n_rows))])
        matrix = block.compute()
    if sparse.issparse(matrix):
        matrix = matrix.tocsr()
    values = sparse.csr_array(matrix[:n_rows]).data
    if not values.any() or not np.isfinite(values).all():
        return False
    return bool((values >= 0).all() and (values % 1 == 0).all())


def _selected(rows: Chunk, columns: np.ndarray | None) -> sparse.csr_array:
    if not sparse.issparse(rows):
        rows = np.array(rows, dtype=np.float32)
    chunk = sparse.csr_array(rows, dtype=np.float32, copy=True)
    if columns is not None:
        chunk = chunk[:, columns]
    chunk.sum_duplicates()
    return chunk
