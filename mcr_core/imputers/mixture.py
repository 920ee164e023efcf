"""Mixtures of Gaussians: a linear model for each neighbourhood, for any pattern of gaps."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from mcr_core.data.dataset import Dataset
from mcr_core.data.gaussian import ConditionedRows, Gaussian, conditioning_seconds
from mcr_core.imputers.base import ArrayImputer
from mcr_core.runtime.randomness import Seed
from mcr_core.storage.state import stored

# The components of each mixture for 2,000 rows. They grow as the root of the rows.
MIXTURE_SIZES = (16, 8, 24, 12)
# A row is conditioned on its nearest few components alone, so more components cost no more.
N_NEAREST = 3
EM_STEPS = 2
# Fills flatten the responsibilities, as densities in many dimensions are too sure of one component.
TEMPERATURE = 1.5


@stored("mixture")
@dataclass(frozen=True)
class Mixture:
    """A mixture of Gaussians."""

    sizes: np.ndarray  #: the rows that each component stands for
    components: list[Gaussian]

    def members(self, values: np.ndarray) -> list[np.ndarray]:
        """For each component, the rows that have it among their nearest few."""
        means = np.array([component.mean for component in self.components])
        # The squared distance over a row's known cells, less the row's own squared length.
        terms = np.hstack([~np.isnan(values), np.nan_to_num(values)])
        distances = terms @ np.hstack([means**2, -2 * means]).T
        rows = np.arange(len(values))
        is_member = np.zeros((len(means), len(values)), bool)
        for _ in range(min(N_NEAREST, len(means))):
            nearest = distances.argmin(axis=1)
            is_member[nearest, rows] = True
            distances[rows, nearest] = np.inf
        return [np.flatnonzero(mask) for mask in is_member]

    def responsibilities(
        self,
        n_rows: int,
        members: list[np.ndarray],
        conditioned: list[ConditionedRows],
        temperature: float = 1,
    ) -> np.ndarray:
        """Each component's probability for each row, of shape (components, rows)."""
        scores = np.full((len(members), n_rows), -np.inf)
        for k, rows in enumerate(members):
            scores[k, rows] = conditioned[k].log_density + np.log(self.sizes[k])
        return softmax(scores / temperature, axis=0)

    def fill(self, values: np.ndarray) -> np.ndarray:
        members = self.members(values)
        conditioned = [self.components[k].condition(values[rows]) for k, rows in enumerate(members)]
        shares = self.responsibilities(len(values), members, conditioned, TEMPERATURE)
        filled = np.zeros(values.shape)
        for k, rows in enumerate(members):
            filled[rows] += shares[k, rows, None] * conditioned[k].filled
        return filled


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
        growth = np.sqrt(len(data.values) / 2000)
        sizes = [max(round(size * growth), 1) for size in MIXTURE_SIZES[:count]]
        self.mixtures_ = [_fit_mixture(data, size, rng) for size in sizes]

    def fill(self, values: np.ndarray) -> np.ndarray:
        scaled = self.linear_.standardise(values)
        clipped = scaled.clip(-self.reach_, self.reach_)
        filled = np.mean([mixture.fill(clipped) for mixture in self.mixtures_], axis=0)
        # A neighbourhood's slopes are too noisy to follow beyond the data; the table's are not.
        is_far = (np.abs(scaled) > self.reach_).any(axis=1)
        linear = self.linear_.gaussian
        filled[is_far] += linear.fill(scaled[is_far]) - linear.fill(clipped[is_far])
        return self.linear_.scaler.restore(filled)


def _seconds_per_mixture(data: Dataset) -> float:
    return N_NEAREST * (EM_STEPS + 1) * conditioning_seconds(np.isnan(data.values))


def _fit_mixture(data: Dataset, n_components: int, rng: np.random.Generator) -> Mixture:
    values = data.scaled
    labels = _rough_clusters(data.filled, n_components, rng)
    in_cluster = labels == np.unique(labels)[:, None]
    gaussians = [
        Gaussian.from_moments(data.filled[rows], np.ones(rows.sum())) for rows in in_cluster
    ]
    shares = in_cluster.astype(float)
    mixture = _shrunk_mixture(shares.sum(axis=1), gaussians, data)

    for _ in range(EM_STEPS):
        members = mixture.members(values)
        conditioned = []
        covariances = []
        for component, rows, share in zip(mixture.components, members, shares, strict=True):
            # Covariances are averaged with the last step's shares, which saves a second pass.
            conditioned.append(component.condition(values[rows], share[rows]))
            covariances.append(conditioned[-1].covariance_sum / max(share[rows].sum(), 1e-9))
        shares = mixture.responsibilities(len(values), members, conditioned)
        sizes = shares.sum(axis=1)
        kept = np.flatnonzero(sizes > 0.5)
        gaussians = [
            Gaussian.from_moments(
                conditioned[k].filled, shares[k, members[k]], covariances[k] * sizes[k]
            )
            for k in kept
        ]
        mixture = _shrunk_mixture(sizes[kept], gaussians, data)
        shares = shares[kept]
    return mixture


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
    for _ in range(5):
        labels = ((centres**2).sum(axis=1) - 2 * rows @ centres.T).argmin(axis=1)
        centres = np.array([rows[labels == k].mean(axis=0) for k in np.unique(labels)])
    return labels
