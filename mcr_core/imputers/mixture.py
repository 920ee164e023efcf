"""Mixtures of Gaussians: a linear model for each neighbourhood, for any pattern of gaps."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from mcr_core.data.dataset import Dataset
from mcr_core.data.gaussian import Gaussian, conditioning_seconds, moments
from mcr_core.imputers.base import ArrayImputer
from mcr_core.runtime.randomness import Seed
from mcr_core.storage.state import stored

SIZES = (16, 8, 24, 12)  # components, for 2,000 rows
NEAREST, EM_STEPS, PRIOR_ROWS = 3, 2, 8
TEMPERATURE = 1.5  # densities in many dimensions are too sure of one component
MAX_COLUMNS = 400


@stored("mixture")
@dataclass(frozen=True)
class Mixture:
    sizes: np.ndarray
    components: list[Gaussian]

    def nearest(self, values: np.ndarray) -> list[np.ndarray]:
        """For each component, the rows that have it among their nearest few: only those are
        conditioned on it, so the cost does not grow with the number of components.
        """
        means = np.array([component.mean for component in self.components])
        terms = np.hstack([~np.isnan(values), np.nan_to_num(values)])
        distances, rows = terms @ np.hstack([means**2, -2 * means]).T, np.arange(len(values))
        listed = np.zeros(distances.shape[::-1], bool)
        for _ in range(min(NEAREST, len(means))):
            best = distances.argmin(axis=1)
            listed[best, rows], distances[rows, best] = True, np.inf
        return list(map(np.flatnonzero, listed))

    def fill(self, values: np.ndarray) -> np.ndarray:
        members = self.nearest(values)
        posteriors = [
            c.condition(values[rows]) for c, rows in zip(self.components, members, strict=True)
        ]
        shares = self.shares(len(values), members, [p.log_density for p in posteriors], TEMPERATURE)
        filled = np.zeros(values.shape)
        for share, rows, posterior in zip(shares, members, posteriors, strict=True):
            filled[rows] += share[rows, None] * posterior.filled
        return filled

    def shares(
        self, n: int, members: list[np.ndarray], densities: list[np.ndarray], temperature: float
    ) -> np.ndarray:
        scores = np.full((len(members), n), -np.inf)
        for score, size, rows, density in zip(scores, self.sizes, members, densities, strict=True):
            score[rows] = density + np.log(size)
        return softmax(scores / temperature, axis=0)


class MixtureImputer(ArrayImputer):
    """The average of a few mixtures of different sizes, each fitted by a few steps of EM."""

    costly = True
    reach_ = np.inf  # in format 1

    def __init__(self, random_state: Seed = None) -> None:
        self.random_state = random_state

    def suits(self, data: Dataset) -> bool:
        # A scarce block leaves a neighbourhood too few rows to learn it from.
        known = data.gaps.shares @ [data.gaps.pairs(data.values, b).sum() for b in data.gaps.blocks]
        rows, width = data.values.shape
        return known >= max(min(rows / 3, 1000), 50) and width <= MAX_COLUMNS and _seconds(data) < 8

    def learn(self, data: Dataset, rng: np.random.Generator) -> None:
        self.linear_, self.reach_ = data.linear, np.fmax.reduce(np.abs(data.scaled), initial=1)
        count = int(np.clip(data.effort / _seconds(data), 1, len(SIZES)))
        scale = np.sqrt(len(data.values) / 2000)
        self.mixtures_ = [_fit(data, max(round(size * scale), 1), rng) for size in SIZES[:count]]

    def fill(self, values: np.ndarray) -> np.ndarray:
        scaled = self.linear_.standardise(values)
        near = scaled.clip(-self.reach_, self.reach_)
        filled = np.mean([mixture.fill(near) for mixture in self.mixtures_], axis=0)
        # A neighbourhood's slopes are too noisy to follow beyond the data; the table's are not.
        far, linear = (np.abs(scaled) > self.reach_).any(axis=1), self.linear_.gaussian
        filled[far] += linear.fill(scaled[far]) - linear.fill(near[far])
        return self.linear_.scaler.restore(filled)


def _seconds(data: Dataset) -> float:
    return NEAREST * (EM_STEPS + 1) * conditioning_seconds(np.isnan(data.values))


def _fit(data: Dataset, count: int, rng: np.random.Generator) -> Mixture:
    values, filled = data.scaled, data.filled
    labels = _clusters(filled, count, rng)
    parts = [
        moments(filled[labels == k], np.ones((labels == k).sum()), 0) for k in np.unique(labels)
    ]
    mixture = _shrunk(np.unique(labels, return_counts=True)[1].astype(float), parts, data)
    shares = (labels == np.unique(labels)[:, None]).astype(float)
    for _ in range(EM_STEPS):
        members = mixture.nearest(values)
        posteriors = [
            component.condition(values[rows], share[rows])
            for component, rows, share in zip(mixture.components, members, shares, strict=True)
        ]
        # The spreads were summed with the last step's shares, which saves a second pass.
        spreads = [
            p.spread / max(s[rows].sum(), 1e-9)
            for p, s, rows in zip(posteriors, shares, members, strict=True)
        ]
        shares = mixture.shares(len(values), members, [p.log_density for p in posteriors], 1)
        sizes = shares.sum(axis=1)
        alive = np.flatnonzero(sizes > 0.5)
        parts = [
            moments(posteriors[k].filled, shares[k, members[k]], spreads[k] * sizes[k])
            for k in alive
        ]
        mixture, shares = _shrunk(sizes[alive], parts, data), shares[alive]
    return mixture


def _shrunk(sizes: np.ndarray, parts: list[Gaussian], data: Dataset) -> Mixture:
    """Pull each covariance towards their average, as if by a few more rows."""
    pooled = np.average([part.covariance for part in parts], axis=0, weights=sizes)
    prior = PRIOR_ROWS * (0.8 * pooled + 0.2 * np.diag(pooled.diagonal()))
    floor = np.diag(np.where(data.scaler.is_level, 0.05, 1e-3))
    components = [
        Gaussian(part.mean, (size * part.covariance + prior) / (size + PRIOR_ROWS) + floor)
        for size, part in zip(sizes, parts, strict=True)
    ]
    return Mixture(sizes, components)


def _clusters(rows: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """A few steps of k-means from random rows: rough, and different each time, which is wanted."""
    centres = rows[rng.choice(len(rows), min(count, len(rows)), replace=False)]
    for _ in range(5):
        labels = ((centres**2).sum(axis=1) - 2 * rows @ centres.T).argmin(axis=1)
        centres = np.array([rows[labels == k].mean(axis=0) for k in np.unique(labels)])
    return labels
