"""Solve and invert thousands of small positive definite matrices at once.

LAPACK spends microseconds on each matrix, however small. Here the matrices lie along the last axis,
as (size, size, count), and each step of an elimination is one operation on them all. Positive
definite matrices need no pivoting (Golub and Van Loan, 2013, section 4.2).
"""

import numpy as np


def solve_each(matrices: np.ndarray, right_sides: np.ndarray) -> np.ndarray:
    """The solutions, which like `right_sides` are (size, systems of one matrix, count).

    Both arguments may be overwritten.

    >>> solve_each(np.full((1, 1, 2), 4.0), np.array([[[2.0, 8.0]]])).ravel().tolist()
    [0.5, 2.0]
    """
    if right_sides.shape[1] > len(matrices):
        return multiply_each(np.linalg.inv(matrices.T).T, right_sides)
    if right_sides.shape[1] > 1 or _suits_lapack(matrices):
        return np.linalg.solve(matrices.T, right_sides.transpose(2, 0, 1)).transpose(1, 2, 0)
    return _eliminate(matrices, right_sides)


def solve_with_determinants(
    matrices: np.ndarray, right_sides: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """As `solve_each`, and each matrix's log determinant."""
    if right_sides.shape[1] > 1 or _suits_lapack(matrices):
        return solve_each(matrices, right_sides), np.linalg.slogdet(matrices.T).logabsdet
    return _eliminate(matrices, right_sides), np.log(matrices.diagonal()).sum(axis=1)


def invert_each(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The inverses, by bordering (Faddeeva, 1959), and the log determinants.

    The matrices may be overwritten.
    """
    if _suits_lapack(matrices):
        return np.linalg.inv(matrices.T).T, np.linalg.slogdet(matrices.T).logabsdet

    pivots = np.empty(matrices.shape[1:])
    for step in range(len(matrices)):
        # The leading block is already inverted, and gains one row and one column.
        inverse = matrices[:step, :step]
        border = matrices[step, :step]
        slopes = np.einsum("ijc,jc->ic", inverse, border)
        pivots[step] = matrices[step, step] - np.einsum("ic,ic->c", slopes, border)
        border[:] = slopes / -pivots[step]
        inverse -= slopes[:, None] * border
        matrices[:step, step] = border
        matrices[step, step] = 1 / pivots[step]
    return matrices, np.log(pivots).sum(axis=0)


def multiply_each(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Each symmetric matrix times its vectors, which are (size, vectors of one matrix, count)."""
    if vectors.shape[1] == 1:
        return np.einsum("ijc,jvc->ivc", matrices, vectors)
    return (np.ascontiguousarray(vectors.T) @ np.ascontiguousarray(matrices.T)).T


def _eliminate(matrices: np.ndarray, right_sides: np.ndarray) -> np.ndarray:
    """Gaussian elimination in place, which leaves the pivots on the diagonals."""
    size = len(matrices)
    solutions = right_sides[:, 0]
    for step in range(size - 1):
        rest = slice(step + 1, size)
        factors = matrices[step, rest] / matrices[step, step]
        matrices[rest, rest] -= factors[:, None] * matrices[step, rest]
        solutions[rest] -= factors * solutions[step]
    for step in reversed(range(size)):
        solutions[step] /= matrices[step, step]
        solutions[:step] -= matrices[:step, step] * solutions[step]
    return right_sides


def _suits_lapack(matrices: np.ndarray, *, min_count: int = 16, max_size: int = 32) -> bool:
    """It is the quicker for a few matrices, and for large ones."""
    size, _, count = matrices.shape
    return count < min_count or size > max_size
