"""A multivariate normal that is conditioned on, and fitted to, rows with any pattern of gaps.

With precision P, a row's missing cells m given its observed cells o have the covariance inv(P_mm)
and the mean mu_m - inv(P_mm) P_mo (x_o - mu_o).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mcr_core.storage.state import stored


class ConditionedRows(NamedTuple):
    """What EM's expectation step finds."""

    filled: np.ndarray  #: the rows, with each gap at its conditional mean
    log_density: np.ndarray  #: of each row's known cells, up to a constant for its pattern
    covariance_sum: np.ndarray  #: the weighted sum of the rows' conditional covariances


@stored("gaussian")
@dataclass(frozen=True)
class Gaussian:
    """Its methods take values of shape (rows, columns), in which NaN marks a gap."""

    mean: np.ndarray
    covariance: np.ndarray

    @classmethod
    def from_moments(
        cls, filled: np.ndarray, weights: np.ndarray, covariance_sum: np.ndarray | float = 0
    ) -> "Gaussian":
        """EM's maximisation step, before any regularisation."""
        total = weights.sum()
        mean = weights @ filled / total
        centred = (filled - mean) * np.sqrt(weights)[:, None]
        return cls(mean, (centred.T @ centred + covariance_sum) / total)

    @cached_property
    def precision(self) -> np.ndarray:
        return np.linalg.inv(self.covariance)

    @cached_property
    def log_determinant(self) -> float:
        return np.linalg.slogdet(self.covariance).logabsdet

    def fill(self, values: np.ndarray) -> np.ndarray:
        """A copy of the values with each gap at its conditional mean."""
        missing = np.isnan(values)
        filled = np.where(missing, self.mean, values)
        gradient = (filled - self.mean) @ self.precision
        for rows, columns in _pattern_batches(missing):
            cells = rows[:, :, None], columns[:, None, :]
            precision = self.precision.take(self._submatrices(columns))
            filled[cells] -= np.linalg.solve(precision, gradient[cells].mT).mT
        return filled

    def condition(self, values: np.ndarray, weights: np.ndarray | None = None) -> ConditionedRows:
        """`fill`, with what EM needs besides. Covariances are summed only if there are weights."""
        missing = np.isnan(values)
        width = len(self.mean)
        centred = np.where(missing, 0, values - self.mean)
        gradient = centred @ self.precision
        log_determinants = np.full(len(values), self.log_determinant)
        covariance_sum = np.zeros(0 if weights is None else width**2)
        for rows, columns in _pattern_batches(missing):
            cells = rows[:, :, None], columns[:, None, :]
            submatrices = self._submatrices(columns)
            precision = self.precision.take(submatrices)
            diagonal = np.linalg.cholesky(precision).diagonal(axis1=1, axis2=2)
            log_determinants[rows] += 2 * np.log(diagonal).sum(axis=1, keepdims=True)
            if weights is None:
                centred[cells] = -np.linalg.solve(precision, gradient[cells].mT).mT
            else:
                covariance = np.linalg.inv(precision)
                centred[cells] = -gradient[cells] @ covariance
                covariance *= weights[rows].sum(axis=1)[:, None, None]
                np.add.at(covariance_sum, submatrices.ravel(), covariance.ravel())
        log_density = -0.5 * (np.vecdot(gradient, centred) + log_determinants)
        filled = np.where(missing, centred + self.mean, values)
        return ConditionedRows(filled, log_density, covariance_sum.reshape(-1, width))

    def deviations(self, values: np.ndarray) -> np.ndarray:
        """Each gap's conditional standard deviation, and 0 for each known cell."""
        deviations = np.zeros(values.shape)
        for rows, columns in _pattern_batches(np.isnan(values)):
            covariance = np.linalg.inv(self.precision.take(self._submatrices(columns)))
            variances = covariance.diagonal(axis1=1, axis2=2)[:, None]
            deviations[rows[:, :, None], columns[:, None, :]] = np.sqrt(variances)
        return deviations

    def draw_errors(self, missing: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draws of the gaps less their conditional means, of shape (count, rows, columns)."""
        errors = np.zeros((count, *missing.shape))
        for rows, columns in _pattern_batches(missing):
            # With P_mm = L L' and standard normal noise e, inv(L') e has the covariance inv(P_mm).
            upper = np.linalg.cholesky(self.precision.take(self._submatrices(columns))).mT
            noise = rng.normal(size=(*columns.shape, count * rows.shape[1]))
            drawn = np.linalg.solve(upper, noise).reshape(*columns.shape, count, -1)
            errors[:, rows[:, :, None], columns[:, None, :]] = drawn.transpose(2, 0, 3, 1)
        return errors

    def _submatrices(self, columns: np.ndarray) -> np.ndarray:
        """The flat indices of each pattern's P_mm."""
        return columns[:, :, None] * len(self.mean) + columns[:, None, :]


def conditioning_seconds(missing: np.ndarray) -> float:
    """Roughly what one `condition` of these rows takes, by a formula and not by the clock."""
    pattern, counts = _patterns(missing)
    sizes = np.bincount(pattern, missing.sum(axis=1)) / counts
    overhead = 4e-6 * (1 + np.count_nonzero(sizes))
    solves = overhead + 5e-8 * (sizes**2).sum() + 1e-10 * (sizes**3).sum()
    return float(solves + missing.size * (3e-8 + 5e-11 * missing.shape[1]))


def _pattern_batches(
    missing: np.ndarray, *, min_saved_work: int = 1000, max_cells: int = 2**21
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the rows (patterns, count) and the missing columns (patterns, size) of each batch.

    The patterns of a batch have as many rows and as many gaps, so they are solved in one call,
    whose matrices have about `max_cells` at most. A pattern is factorised once for all its rows
    only if that saves `min_saved_work`, since it may then need a batch of its own.
    """
    pattern, pattern_counts = _patterns(missing)
    sizes = missing.sum(axis=1)
    counts = pattern_counts[pattern]
    counts[(counts - 1) * (sizes + 4) ** 2 < min_saved_work] = 1
    order = np.lexsort([pattern, counts, sizes])
    changes = np.flatnonzero(np.diff(sizes[order]) | np.diff(counts[order])) + 1
    for alike in np.split(order, changes):
        if len(alike) == 0 or sizes[alike[0]] == 0:
            continue
        size = sizes[alike[0]]
        rows = alike.reshape(-1, counts[alike[0]])
        batch_size = max(max_cells // size**2, 1)
        for start in range(0, len(rows), batch_size):
            batch = rows[start : start + batch_size]
            yield batch, np.nonzero(missing[batch[:, 0]])[1].reshape(-1, size)


def _patterns(missing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The number of each row's pattern, and how many rows have each."""
    packed = np.packbits(missing, axis=1)
    keys = np.zeros((len(packed), max(packed.shape[1], 8)), np.uint8)
    keys[:, : packed.shape[1]] = packed
    kind = np.uint64 if keys.shape[1] == 8 else f"V{keys.shape[1]}"  # numbers sort far faster
    return np.unique(keys.view(kind).ravel(), return_inverse=True, return_counts=True)[1:]
