"""A multivariate normal that is conditioned on, and fitted to, rows with any pattern of gaps.

With precision P, a row's missing cells m given its observed cells o have the covariance inv(P_mm)
and the mean mu_m - inv(P_mm) P_mo (x_o - mu_o).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mcr_core.data.elimination import (
    invert_each,
    multiply_each,
    solve_each,
    solve_with_determinants,
)
from mcr_core.storage.state import stored


class ConditionedRows(NamedTuple):
    """What EM's expectation step finds."""

    filled: np.ndarray  #: the rows, with each gap at its conditional mean
    log_density: np.ndarray  #: of each row's known cells, up to a constant for its pattern
    #: For each Gaussian, the weighted sum of its rows' conditional covariances.
    covariance_sums: np.ndarray


class _Batch(NamedTuple):
    """Patterns of gaps that have as many rows and as many gaps, and so are solved in one call."""

    rows: np.ndarray  #: (rows of a pattern, patterns)
    columns: np.ndarray  #: (gaps, patterns)

    def cells(self, width: int) -> np.ndarray:
        """The flat indices of the gaps, as (gaps, rows of a pattern, patterns)."""
        return self.rows * width + self.columns[:, None]

    def submatrices(self, width: int) -> np.ndarray:
        """The flat indices of each pattern's P_mm, as (gaps, gaps, patterns)."""
        return self.columns[:, None] * width + self.columns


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
        filled = np.ascontiguousarray(np.where(missing, self.mean, values))
        if not missing.any():
            return filled
        width = len(self.mean)
        gradient = (filled - self.mean) @ self.precision
        for batch in _pattern_batches(missing):
            cells = batch.cells(width)
            precisions = self.precision.take(batch.submatrices(width))
            filled.ravel()[cells] -= solve_each(precisions, gradient.take(cells))
        return filled

    def condition(self, values: np.ndarray, weights: np.ndarray | None = None) -> ConditionedRows:
        """`fill`, with what EM needs besides. Covariances are summed only if there are weights."""
        return condition_each([self], np.array([len(values)]), values, weights)

    def deviations(self, values: np.ndarray) -> np.ndarray:
        """Each gap's conditional standard deviation, and 0 for each known cell."""
        width = len(self.mean)
        deviations = np.zeros(values.size)
        for batch in _pattern_batches(np.isnan(values)):
            covariances, _ = invert_each(self.precision.take(batch.submatrices(width)))
            deviations[batch.cells(width)] = np.sqrt(covariances.diagonal().T)[:, None]
        return deviations.reshape(values.shape)

    def draw_errors(self, missing: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draws of the gaps less their conditional means, of shape (count, rows, columns)."""
        width = len(self.mean)
        errors = np.zeros((count, missing.size))
        for batch in _pattern_batches(missing):
            covariances, _ = invert_each(self.precision.take(batch.submatrices(width)))
            cells = batch.cells(width).T
            noise = rng.standard_normal((count, *cells.shape))
            errors[:, cells] = noise @ np.linalg.cholesky(covariances.T).mT
        return errors.reshape(count, *missing.shape)


def condition_each(
    gaussians: Sequence[Gaussian],
    counts: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray | None = None,
) -> ConditionedRows:
    """As `Gaussian.condition`, for the first `counts[0]` rows under the first Gaussian, and so on.

    One call for all the components of a mixture makes far fewer batches than a call for each.
    """
    missing = np.isnan(values)
    width = values.shape[1]
    owner = np.repeat(np.arange(len(gaussians)), counts)
    spans = [slice(end - count, end) for count, end in zip(counts, counts.cumsum(), strict=True)]
    centred = np.empty(values.shape)
    gradient = np.empty(values.shape)
    for gaussian, span in zip(gaussians, spans, strict=True):
        np.subtract(values[span], gaussian.mean, out=centred[span])
        np.putmask(centred[span], missing[span], 0)
        np.matmul(centred[span], gaussian.precision, out=gradient[span])

    precisions = np.array([gaussian.precision for gaussian in gaussians])
    means = np.array([gaussian.mean for gaussian in gaussians])
    log_determinants = np.array([gaussian.log_determinant for gaussian in gaussians])[owner]
    covariance_sums = np.zeros(0 if weights is None else precisions.size)
    filled = np.array(values, float, order="C")
    for batch in _pattern_batches(missing, owner):
        cells = batch.cells(width)
        of_pattern = owner[batch.rows[0]]
        submatrices = batch.submatrices(width) + of_pattern * width**2
        of_gaps = precisions.take(submatrices)
        if weights is None:
            shifts, determinants = solve_with_determinants(of_gaps, gradient.take(cells))
        else:
            covariances, determinants = invert_each(of_gaps)
            shifts = multiply_each(covariances, gradient.take(cells))
            covariances *= weights[batch.rows].sum(axis=0)
            np.add.at(covariance_sums, submatrices.ravel(), covariances.ravel())
        log_determinants[batch.rows] += determinants
        centred.ravel()[cells] = -shifts
        filled.ravel()[cells] = means[of_pattern, batch.columns][:, None] - shifts
    log_density = -0.5 * (np.vecdot(gradient, centred) + log_determinants)
    n_sums = 0 if weights is None else len(gaussians)
    return ConditionedRows(filled, log_density, covariance_sums.reshape(n_sums, width, width))


def conditioning_seconds(missing: np.ndarray) -> float:
    """Roughly what one `condition` of these rows takes, by a formula and not by the clock."""
    pattern, counts = _patterns(missing)
    sizes = np.bincount(pattern, missing.sum(axis=1)) / counts
    overhead = 4e-6 * (1 + np.count_nonzero(sizes))
    solves = overhead + 5e-8 * (sizes**2).sum() + 1e-10 * (sizes**3).sum()
    return float(solves + missing.size * (3e-8 + 5e-11 * missing.shape[1]))


def _pattern_batches(
    missing: np.ndarray,
    owner: np.ndarray | int = 0,
    *,
    min_saved_work: int = 100_000,
    max_cells: int = 2**16,
) -> Iterator[_Batch]:
    """Rows with different owners share no pattern. A batch's matrices have about `max_cells` at
    most, so that they stay in the cache.

    A pattern is factorised once for all its rows only if that saves `min_saved_work`, since it may
    then need a batch of its own.
    """
    sizes = missing.sum(axis=1)
    counts = np.ones(len(missing), int)
    pattern = np.zeros(len(missing), int)
    if (len(missing) - 1) * (sizes.max(initial=0) + 4) ** 3 >= min_saved_work:
        pattern, counts = _patterns(missing)
        if np.any(owner):
            keys = pattern + owner * len(counts)
            _, pattern, counts = np.unique(keys, return_inverse=True, return_counts=True)
        counts = counts[pattern]
        counts[(counts - 1) * (sizes + 4) ** 3 < min_saved_work] = 1
    # Lone rows keep their order, in which they are read fastest.
    order = np.lexsort([pattern * (counts > 1), counts, sizes])
    kinds = (sizes * (len(missing) + 1) + counts)[order]
    changes = np.flatnonzero(kinds[1:] != kinds[:-1]) + 1
    for start, stop in pairwise([0, *changes.tolist(), len(order)]):
        if start == stop or sizes[order[start]] == 0:
            continue
        size = sizes[order[start]]
        rows = order[start:stop].reshape(-1, counts[order[start]])
        batch_size = max(max_cells // size**2, 1)
        for first in range(0, len(rows), batch_size):
            batch = rows[first : first + batch_size]
            columns = np.flatnonzero(missing[batch[:, 0]]) % missing.shape[1]
            yield _Batch(batch.T, np.ascontiguousarray(columns.reshape(-1, size).T))


def _patterns(missing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The number of each row's pattern, and how many rows have each."""
    if (missing == missing[:1]).all():  # as for one block, and far quicker than a sort
        return np.zeros(len(missing), int), np.array([len(missing)])
    packed = np.packbits(missing, axis=1)
    keys = np.zeros((len(packed), max(packed.shape[1], 8)), np.uint8)
    keys[:, : packed.shape[1]] = packed
    kind = np.uint64 if keys.shape[1] == 8 else f"V{keys.shape[1]}"  # numbers sort far faster
    return np.unique(keys.view(kind).ravel(), return_inverse=True, return_counts=True)[1:]
