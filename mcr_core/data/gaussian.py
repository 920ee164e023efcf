"""A multivariate normal that is conditioned on, and fitted to, rows with any pattern of gaps."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mcr_core.storage.state import stored

CHUNK_CELLS = 2**21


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
        filled, pull = np.where(np.isnan(values), self.mean, values), self._pull(values)
        for rows, columns in pattern_groups(np.isnan(values)):
            cells = rows[:, :, None], columns[:, None, :]
            precision = self.precision.take(self._corner(columns))
            filled[cells] -= np.linalg.solve(precision, pull[cells].mT).mT
        return filled

    def condition(self, values: np.ndarray, weights: np.ndarray | None = None) -> Posterior:
        """`fill`, with what EM needs besides. The spread is summed only if `weights` are given."""
        missing, width = np.isnan(values), len(self.mean)
        centred, pull = np.where(missing, 0, values - self.mean), self._pull(values)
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
        log_density = -0.5 * ((pull * centred).sum(axis=1) + log_determinants)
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

    def _pull(self, values: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(values), 0, values - self.mean) @ self.precision

    def _corner(self, columns: np.ndarray) -> np.ndarray:
        """The flat indices of each pattern's P_mm."""
        return columns[:, :, None] * len(self.mean) + columns[:, None, :]


def pattern_groups(missing: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the rows (patterns, count) and missing columns (patterns, size) of patterns that can
    be solved in one batch: each is factorised once, however many rows have it.
    """
    packed = np.ascontiguousarray(np.packbits(missing, axis=1))
    keys = packed.view(f"V{packed.shape[1]}").ravel()
    _, pattern, counts = np.unique(keys, return_inverse=True, return_counts=True)
    by_pattern, starts = np.argsort(pattern, kind="stable"), np.cumsum(counts) - counts
    masks = missing[by_pattern[starts]]
    sizes = masks.sum(axis=1)
    for size, count in sorted(set(zip(sizes.tolist(), counts.tolist(), strict=True))):
        if size:
            alike = np.flatnonzero((sizes == size) & (counts == count))
            batch = max(CHUNK_CELLS // size**2, 1)
            for chunk in (alike[start : start + batch] for start in range(0, len(alike), batch)):
                rows = by_pattern[starts[chunk, None] + np.arange(count)]
                yield rows, np.nonzero(masks[chunk])[1].reshape(-1, size)


def conditioning_seconds(missing: np.ndarray) -> float:
    """Roughly what one `condition` of these rows takes, for planning."""
    sizes = np.concatenate([[0], *([c.shape[1]] * len(c) for _, c in pattern_groups(missing))])
    solves = 4e-6 * len(sizes) + 5e-8 * (sizes**2).sum() + 1e-10 * (sizes**3).sum()
    return float(solves + missing.size * (3e-8 + 5e-11 * missing.shape[1]))


def moments(filled: np.ndarray, weights: np.ndarray, spread: np.ndarray | float) -> Gaussian:
    """EM's maximisation step, before any regularisation."""
    total = weights.sum()
    mean = weights @ filled / total
    centred = (filled - mean) * np.sqrt(weights)[:, None]
    return Gaussian(mean, (centred.T @ centred + spread) / total)
