"""Mixtures of Gaussians: a linear model for each neighbourhood, for any pattern of gaps."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array

from mcr_core.data.dataset import Dataset
from mcr_core.data.gaussian import ConditionedRows, Gaussian, condition_each, conditioning_seconds
from mcr_core.imputers.base import ArrayImputer
from mcr_core.runtime.randomness import Seed
from mcr_core.storage.state import stored

# The components of each mixture for 2,000 rows. They grow as this power of the rows,
MIXTURE_SIZES = (32, 10, 48)
GROWTH = 0.7
# until the covariances of one mixture have this many cells.
MAX_CELLS = 4_000_000
# A row is conditioned on its nearest few components alone, so more components cost no more.
N_NEAREST = 3
EM_STEPS = 2
# Fills flatten the responsibilities, as densities in many dimensions are too sure of one component.
TEMPERATURE = 1.5


class Shares(NamedTuple):
    """A few components for each row, and its probability of each. Both are (few, rows)."""

    components: np.ndarray
    probabilities: np.ndarray

    def of(self, components: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """For some pairs of a component and a row."""
        return (self.probabilities[:, rows] * (self.components[:, rows] == components)).sum(axis=0)


class Memberships(NamedTuple):
    """Pairs of a row and one of its nearest components, in the order of the components."""

    rows: np.ndarray
    components: np.ndarray
    of_row: np.ndarray  #: (nearest, rows), the places of each row's pairs
    conditioned: ConditionedRows  #: for each pair


@stored("mixture")
@dataclass(frozen=True)
class Mixture:
    """A mixture of Gaussians."""

    sizes: np.ndarray  #: the rows that each component stands for
    components: list[Gaussian]

    def condition(self, values: np.ndarray, shares: Shares | None = None) -> Memberships:
        """Condition each row on its nearest few components.

        Any `shares` weight the sums of the covariances.
        """
        nearest = self._nearest(values)
        order = np.argsort(nearest, axis=None, kind="stable")
        components = nearest.take(order)
        rows = order % len(values)
        of_row = np.empty_like(order)
        of_row[order] = np.arange(len(order))
        counts = np.bincount(components)
        used = np.flatnonzero(counts)
        weights = None if shares is None else shares.of(components, rows)
        gaussians = [self.components[k] for k in used]
        conditioned = condition_each(gaussians, counts[used], values[rows], weights)
        return Memberships(rows, components, of_row.reshape(nearest.shape), conditioned)

    def responsibilities(self, pairs: Memberships, temperature: float = 1) -> np.ndarray:
        """Each row's probabilities of its nearest components, of shape (nearest, rows)."""
        scores = pairs.conditioned.log_density + np.log(self.sizes)[pairs.components]
        scores = scores[pairs.of_row] / temperature
        odds = np.exp(scores - scores.max(axis=0))
        return odds / odds.sum(axis=0)

    def fill(self, values: np.ndarray) -> np.ndarray:
        """The guesses at the gaps alone, row by row."""
        pairs = self.condition(values)
        row, column = np.divmod(np.flatnonzero(np.isnan(values)), values.shape[1])
        guesses = pairs.conditioned.filled.take(pairs.of_row[:, row] * values.shape[1] + column)
        return (self.responsibilities(pairs, TEMPERATURE)[:, row] * guesses).sum(axis=0)

    def _nearest(self, values: np.ndarray) -> np.ndarray:
        """The numbers of each row's nearest components, as (nearest, rows)."""
        # The squared distance over a row's known cells, less the row's own squared length.
        known = ~np.isnan(values)
        terms = np.hstack([known, np.where(known, values, 0)])
        return _least_products(terms, self._mean_terms, N_NEAREST)

    @cached_property
    def _mean_terms(self) -> np.ndarray:
        means = np.array([component.mean for component in self.components])
        return np.hstack([means**2, -2 * means]).T


class MixtureImputer(ArrayImputer):
    """The average of a few Gaussian mixtures of different sizes.

    Each is fitted to the incomplete rows by a few steps of EM (Ghahramani and Jordan, 1994).
    """

    costly = True

    def __init__(self, random_state: Seed = None) -> None:
        self.random_state = random_state

    def suits(self, data: Dataset) -> bool:
        n_rows, width = data.values.shape
        n_pairs = [data.gaps.pairs(data.values, block).sum() for block in data.gaps.blocks]
        # A scarce block leaves a neighbourhood too few rows to learn it from.
        has_enough_pairs = data.gaps.shares @ n_pairs >= max(min(n_rows / 3, 1000), 50)
        return has_enough_pairs and width <= 400 and _seconds_per_mixture(data) < 8

    def learn(self, data: Dataset, rng: np.random.Generator) -> None:
        self.linear_ = data.linear
        self.reach_ = np.fmax.reduce(np.abs(data.scaled), initial=1)
        count = int(np.clip(data.effort / _seconds_per_mixture(data), 1, len(MIXTURE_SIZES)))
        n_rows, width = data.values.shape
        growth = (n_rows / 2000) ** GROWTH
        most = MAX_CELLS // width**2
        sizes = [max(min(round(size * growth), most), 1) for size in MIXTURE_SIZES[:count]]
        self.mixtures_ = [_fit_mixture(data, size, rng) for size in sizes]

    def fill(self, values: np.ndarray) -> np.ndarray:
        scaled = self.linear_.standardise(values)
        clipped = scaled.clip(-self.reach_, self.reach_)
        gaps = np.isnan(scaled)
        filled = scaled.copy()
        filled[gaps] = np.mean([mixture.fill(clipped) for mixture in self.mixtures_], axis=0)
        # A neighbourhood's slopes are too noisy to follow beyond the data; the table's are not.
        is_far = (np.abs(scaled) > self.reach_).any(axis=1)
        if is_far.any():
            linear = self.linear_.gaussian
            filled[is_far] += linear.fill(scaled[is_far]) - linear.fill(clipped[is_far])
        return self.linear_.scaler.restore(filled)


def _seconds_per_mixture(data: Dataset) -> float:
    return N_NEAREST * (EM_STEPS + 1) * conditioning_seconds(np.isnan(data.values))


def _fit_mixture(data: Dataset, n_components: int, rng: np.random.Generator) -> Mixture:
    labels = _rough_clusters(data.filled, n_components, rng)
    sizes = np.bincount(labels)
    clusters = np.split(data.filled[np.argsort(labels, kind="stable")], sizes.cumsum()[:-1])
    gaussians = [Gaussian.from_moments(rows, np.ones(len(rows))) for rows in clusters]
    mixture = _shrunk_mixture(sizes.astype(float), gaussians, data)
    shares = Shares(labels[None], np.ones((1, len(labels))))
    for _ in range(EM_STEPS):
        mixture, shares = _improved(mixture, shares, data)
    return mixture


def _improved(mixture: Mixture, shares: Shares, data: Dataset) -> tuple[Mixture, Shares]:
    """One step of EM. A component that is left with under half a row is dropped."""
    pairs = mixture.condition(data.scaled, shares)
    probabilities = mixture.responsibilities(pairs)
    weights = np.empty(len(pairs.rows))
    weights[pairs.of_row] = probabilities
    used, starts = np.unique(pairs.components, return_index=True)
    sizes = np.add.reduceat(weights, starts)

    # Covariances are averaged with the last step's shares, which saves a second pass.
    earlier_sizes = np.add.reduceat(shares.of(pairs.components, pairs.rows), starts)
    sums = pairs.conditioned.covariance_sums * (sizes / earlier_sizes.clip(1e-9))[:, None, None]
    filled = np.split(pairs.conditioned.filled, starts[1:])
    by_component = np.split(weights, starts[1:])
    kept = np.flatnonzero(sizes > 0.5)
    gaussians = [Gaussian.from_moments(filled[k], by_component[k], sums[k]) for k in kept]

    new_number = np.full(len(mixture.components), -1)
    new_number[used[kept]] = np.arange(len(kept))
    new_shares = Shares(new_number[pairs.components[pairs.of_row]], probabilities)
    return _shrunk_mixture(sizes[kept], gaussians, data), new_shares


def _shrunk_mixture(
    sizes: np.ndarray, gaussians: list[Gaussian], data: Dataset, *, prior_rows: int = 8
) -> Mixture:
    """Pull each covariance towards their average, as if by `prior_rows` more rows."""
    pooled = np.average([gaussian.covariance for gaussian in gaussians], axis=0, weights=sizes)
    prior = prior_rows * (0.8 * pooled + 0.2 * np.diag(pooled.diagonal()))
    floor = np.diag(np.where(data.scaler.is_level, 0.05, 1e-3))
    components = []
    for size, gaussian in zip(sizes, gaussians, strict=True):
        covariance = (size * gaussian.covariance + prior) / (size + prior_rows) + floor
        components.append(Gaussian(gaussian.mean, covariance))
    return Mixture(sizes, components)


def _rough_clusters(rows: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Labels from a few steps of k-means. They differ each time, as an average needs."""
    centres = rows[rng.choice(len(rows), min(count, len(rows)), replace=False)]
    terms = np.column_stack([rows, np.ones(len(rows))])
    for _ in range(5):
        [nearest] = _least_products(terms, np.vstack([-2 * centres.T, (centres**2).sum(axis=1)]), 1)
        labels = np.unique(nearest, return_inverse=True)[1]
        in_cluster = csc_array((np.ones(len(rows)), labels, np.arange(len(rows) + 1)))
        centres = in_cluster @ rows / np.bincount(labels)[:, None]
    return labels


def _least_products(
    rows: np.ndarray, columns: np.ndarray, count: int, *, chunk_cells: int = 80_000
) -> np.ndarray:
    """The columns with which each row has its least products, as (at most `count`, rows).

    Rows are taken in chunks, so that their products stay in the cache.
    """
    least = np.empty((min(count, columns.shape[1]), len(rows)), np.int16)
    size = chunk_cells // columns.shape[1] + 1
    for start in range(0, len(rows), size):
        products = rows[start : start + size] @ columns
        for found in least[:, start : start + size]:
            found[:] = products.argmin(axis=1)
            products[np.arange(len(products)), found] = np.inf
    return least
