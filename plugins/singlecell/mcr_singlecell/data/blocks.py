"""Rows of a Dask array, in blocks that do not depend on its chunks."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from scipy import sparse

if TYPE_CHECKING:
    from dask.array import Array
    from dask.delayed import Delayed

BLOCK_CELLS = 2048

#: A chunk of a Dask array, or some rows of any other matrix.
Chunk: TypeAlias = np.ndarray | sparse.sparray | sparse.spmatrix


def is_dask(matrix: object) -> bool:
    """Without importing Dask, which is optional."""
    return hasattr(matrix, "__dask_graph__")


def split(rows: np.ndarray, size: int = BLOCK_CELLS) -> list[np.ndarray]:
    """Consecutive runs of `size` rows. The last may be shorter."""
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def gather(matrix: "Array", parts: Sequence[np.ndarray]) -> "Iterator[Delayed]":
    """For each list of rows, a delayed CSR array of them. -1 gives a row of zeros.

    Dask's own indexing and rechunking would join sparse chunks as if they were dense.
    """
    from dask import delayed

    chunk_grid = matrix.to_delayed()
    starts = np.cumsum([0, *matrix.chunks[0]])
    for rows in parts:
        chunk_of_row = np.searchsorted(starts, rows, "right") - 1
        pieces = []
        for index in np.unique(chunk_of_row[chunk_of_row >= 0]):
            within = rows[chunk_of_row == index] - starts[index]
            pieces.append([delayed(_rows)(chunk, within) for chunk in chunk_grid[index]])
        yield delayed(_joined)(pieces, chunk_of_row, matrix.shape[1])


def _rows(chunk: Chunk, rows: np.ndarray) -> sparse.csr_array:
    if sparse.issparse(chunk):
        return sparse.csr_array(sparse.csr_array(chunk)[rows], dtype=np.float32)
    return sparse.csr_array(np.asarray(chunk[rows], np.float32))


def _joined(
    pieces: list[list[sparse.csr_array]], chunk_of_row: np.ndarray, width: int
) -> sparse.csr_array:
    """Stack the pieces, which come in the order of their chunks, and restore the rows' order."""
    zeros = sparse.csr_array((np.count_nonzero(chunk_of_row < 0), width), dtype=np.float32)
    bands = [sparse.hstack(side_by_side, "csr") for side_by_side in pieces]
    stacked = sparse.vstack([zeros, *bands], "csr")
    return stacked[np.argsort(np.argsort(chunk_of_row, kind="stable"))]
