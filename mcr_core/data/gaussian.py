"""A multivariate normal that is conditioned on, and fitted to, rows with any pattern of gaps."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mcr_core.storage.state import stored

CHUNK_CELLS = 2**21
BATCH_WORK = 1000


class Posterior(NamedTuple):
    filled: np.ndarray  #: the rows, with each gap at its conditional mean
    log_density: np.ndarray  #: of each row's known cells, up to a constant for its pattern
    spread: np.ndarray  #: the weighted sum of the rows' conditional covariances


@stored("gaussian")
@dataclass(frozen=True)
class Gaussian:
    mean: np.ndarray
    covariance: np.ndarray

    @cached_property
    def precision(self) -> np.ndarray:
        return np.linalg.inv(self.covariance)

    @cached_property
    def log_determinant(self) -> float:
        return np.linalg.slogdet(self.covariance).logabsdet

    def fill(self, values: np.ndarray) -> np.ndarray:
        """Each gap at its conditional mean.

        With precision P, the gaps m given the known cells o have covariance inv(P_mm) and mean
        mu_m - inv(P_mm) P_mo (x_o - mu_o).
        """
        missing = np.isnan(values)
        filled = np.where(missing, self.mean, values)
        pull = (filled - self.mean) @ self.precision
        for rows, columns in pattern_groups(missing):
            cells = rows[:, :, None], columns[:, None, :]
            precision = self.precision.take(self._corner(columns))
            filled[cells] -= np.linalg.solve(precision, pull[cells].mT).mT
        return filled

    def condition(self, values: np.ndarray, weights: np.ndarray | None = None) -> Posterior:
        """`fill`, with what EM needs besides. The spread is summed only if `weights` are given."""
        missing, width = np.isnan(values), len(self.mean)
        centred = np.where(missing, 0, values - self.mean)
        pull = centred @ self.precision
        log_determinants = np.full(len(values), self.log_determinant)
        spread = np.zeros(width**2 if weights is not None else 0)
        for rows, columns in pattern_groups(missing):
            corner, cells = self._corner(columns), (rows[:, :, None], columns[:, None, :])
            precision = self.precision.take(corner)
            diagonal = np.linalg.cholesky(precision).diagonal(axis1=1, axis2=2)
            log_determinants[rows] += 2 * np.log(diagonal).sum(axis=1, keepdims=True)
            if weights is None:
                centred[cells] = -np.linalg.solve(precision, pull[cells].mT).mT
            else:
                covariance = np.linalg.inv(precision)
                centred[cells] = -pull[cells] @ covariance
                covariance *= weights[rows].sum(axis=1)[:, None, None]
                np.add.at(spread, corner.ravel(), covariance.ravel())
        log_density = -0.5 * (np.vecdot(pull, centred) + log_determinants)
        filled = np.where(missing, centred + self.mean, values)
        return Posterior(filled, log_density, spread.reshape(-1, width))

    def deviations(self, values: np.ndarray) -> np.ndarray:
        """Each gap's conditional standard deviation; 0 for known cells."""
        deviations = np.zeros(values.shape)
        for rows, columns in pattern_groups(np.isnan(values)):
            covariance = np.linalg.inv(self.precision.take(self._corner(columns)))
            variances = covariance.diagonal(axis1=1, axis2=2)[:, None]
            deviations[rows[:, :, None], columns[:, None, :]] = np.sqrt(variances)
        return deviations

    def draw_errors(self, missing: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draws of the gaps, less their conditional means. With P_mm = L L', inv(L') e will do."""
        errors = np.zeros((count, *missing.shape))
        for rows, columns in pattern_groups(missing):
            upper = np.linalg.cholesky(self.precision.take(self._corner(columns))).mT
            solved = np.linalg.solve(
                upper, rng.normal(size=(*columns.shape, count * rows.shape[1]))
            )
            drawn = solved.reshape(*columns.shape, count, -1).transpose(2, 0, 3, 1)
            errors[:, rows[:, :, None], columns[:, None, :]] = drawn
        return errors

    def _corner(self, columns: np.ndarray) -> np.ndarray:
        """The flat indices of each pattern's P_mm."""
        return columns[:, :, None] * len(self.mean) + columns[:, None, :]


def pattern_groups(missing: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the rows (patterns, count) and missing columns (patterns, size) of patterns that can
    be solved in one batch. A common one is factorised once, however many rows have it.
    """
    pattern, counts = _patterns(missing)
    sizes, counts = missing.sum(axis=1), counts[pattern]
    # A batch of their own would cost the others more than a factorisation for each row.
    counts[(counts - 1) * (sizes + 4) ** 2 < BATCH_WORK] = 1
    order = np.lexsort([pattern, counts, sizes])
    changes = np.flatnonzero(np.diff(sizes[order]) | np.diff(counts[order])) + 1
    for alike in np.split(order, changes):
        if len(alike) and (size := sizes[alike[0]]):
            rows, batch = alike.reshape(-1, counts[alike[0]]), max(CHUNK_CELLS // size**2, 1)
            for chunk in (rows[start : start + batch] for start in range(0, len(rows), batch)):
                yield chunk, np.nonzero(missing[chunk[:, 0]])[1].reshape(-1, size)


def _patterns(missing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The number of each row's pattern, and how many rows have each."""
    packed = np.packbits(missing, axis=1)
    keys = np.zeros((len(packed), max(packed.shape[1], 8)), np.uint8)
    keys[:, : packed.shape[1]] = packed
    kind = np.uint64 if keys.shape[1] == 8 else f"V{keys.shape[1]}"  # numbers sort far faster
    return np.unique(keys.view(kind).ravel(), return_inverse=True, return_counts=True)[1:]


def conditioning_seconds(missing: np.ndarray) -> float:
    """Roughly what one `condition` of these rows takes, for planning."""
    pattern, counts = _patterns(missing)
    sizes = np.bincount(pattern, missing.sum(axis=1)) / counts
    solves = (
        4e-6 * (1 + np.count_nonzero(sizes)) + 5e-8 * (sizes**2).sum() + 1e-10 * (sizes**3).sum()
    )
    return float(solves + missing.size * (3e-8 + 5e-11 * missing.shape[1]))


def moments(filled: np.ndarray, weights: np.ndarray, spread: np.ndarray | float) -> Gaussian:
    """EM's maximisation step, before any regularisation."""
    total = weights.sum()
    mean = weights @ filled / total
    centred = (filled - mean) * np.sqrt(weights)[:, None]
    return Gaussian(mean, (centred.T @ centred + spread) / total)
