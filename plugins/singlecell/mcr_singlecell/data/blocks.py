"""Rows of a Dask array, in blocks that do not depend on its chunks."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy import sparse

BLOCK_CELLS = 2048


def is_dask(matrix: Any) -> bool:
    return hasattr(matrix, "__dask_graph__")


def split(rows: np.ndarray, size: int = BLOCK_CELLS) -> list[np.ndarray]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def gather(matrix: Any, parts: Sequence[np.ndarray]) -> Iterator[Any]:
    """For each list of rows, a delayed CSR array of them. -1 gives a row of zeros.

    Dask's own indexing and rechunking would join sparse chunks as if they were dense.
    """
    from dask import delayed

    chunks, starts = matrix.to_delayed(), np.cumsum([0, *matrix.chunks[0]])
    for rows in parts:
        owners = np.searchsorted(starts, rows, "right") - 1
        pieces = [
            [
                delayed(_rows)(chunk, rows[owners == index] - starts[index])
                for chunk in chunks[index]
            ]
            for index in np.unique(owners[owners >= 0])
        ]
        yield delayed(_joined)(pieces, owners, matrix.shape[1])


def _rows(chunk: Any, rows: np.ndarray) -> sparse.csr_array:
    chunk = chunk.tocsr()[rows] if sparse.issparse(chunk) else np.asarray(chunk[rows], np.float32)
    return sparse.csr_array(chunk, dtype=np.float32)


def _joined(pieces: list[list[Any]], owners: np.ndarray, width: int) -> sparse.csr_array:
    zeros = sparse.csr_array((np.count_nonzero(owners < 0), width), dtype=np.float32)
    stacked = sparse.vstack([zeros, *(sparse.hstack(own, "csr") for own in pieces)], "csr")
    return stacked[np.argsort(np.argsort(owners, kind="stable"))]
