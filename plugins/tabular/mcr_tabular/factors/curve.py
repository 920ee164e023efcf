"""The detection curve: a value is the likelier to be missing, the lower it is."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from mcr_core import stored

#: It keeps a probability above 0, so that it can be divided by and has a logarithm.
TINY = 1e-300


@stored("detection-curve")
@dataclass(frozen=True)
class DetectionCurve:
    """P(gap | x) = floor + (1 - floor) Phi((limit - x) / width).

    Its methods are for values x that are normal, with a `mean` and a `variance` for each.

    Attributes
    ----------
    limit : float or array
        The value that is detected half of the time. An array has one for each value.
    width : float
        Near 0, the limit is a hard one.
    floor : float or array
        The rate of gaps that have nothing to do with the value.
    """

    limit: float | np.ndarray
    width: float
    floor: float | np.ndarray

    def at(self, cells: np.ndarray) -> "DetectionCurve":
        """The curve of the cells that a mask marks. The limit and the floor broadcast to it."""
        limit = np.broadcast_to(self.limit, cells.shape)[cells]
        floor = np.broadcast_to(self.floor, cells.shape)[cells]
        return DetectionCurve(limit, self.width, floor)

    def chance(self, mean: np.ndarray, variance: float | np.ndarray = 0.0) -> np.ndarray:
        """The probability that each value is missing."""
        below = ndtr((self.limit - mean) / np.sqrt(variance + self.width**2))
        return self.floor + (1 - self.floor) * below

    def given_gap(self, mean: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How far each value's mean moves once it is known to be missing, and its variance then.

        By Stein's lemma, both follow from the derivatives of log `chance` in the mean.
        """
        total_variance = variance + self.width**2
        depth = (self.limit - mean) / np.sqrt(total_variance)
        hazard = (1 - self.floor) * np.exp(-(depth**2) / 2) / np.sqrt(2 * np.pi)
        hazard /= self.chance(mean, variance) + TINY
        shift = -variance * hazard / np.sqrt(total_variance)
        variance_ratio = 1 - variance / total_variance * hazard * (depth + hazard)
        return shift, variance * variance_ratio.clip(1e-6)

    def quantiles(
        self, mean: np.ndarray, variance: np.ndarray, levels: np.ndarray, *, n_bins: int = 80
    ) -> np.ndarray:
        """Each value's quantiles given that it is missing, at `levels` of shape (levels, values).

        The density is summed over `n_bins`, which span 12 standard deviations.
        """
        shift, gap_variance = self.given_gap(mean, variance)
        step = 12 * np.sqrt(gap_variance) / n_bins
        # One bin ends at the limit, where the density may fall at once.
        start = self.limit + step * (np.round((mean + shift - self.limit) / step) - n_bins // 2)
        middles = start + step * (np.arange(n_bins)[:, None] + 0.5)
        log_density = np.log(self.chance(middles) + TINY) - (middles - mean) ** 2 / (2 * variance)
        masses = np.exp(log_density - log_density.max(axis=0))
        masses /= masses.sum(axis=0)
        mass_below = masses.cumsum(axis=0) - masses

        quantiles = np.empty(levels.shape)
        cells = np.arange(len(mean))
        for index, level in enumerate(levels):
            bins = (mass_below < level).sum(axis=0).clip(1) - 1
            within_bin = (level - mass_below[bins, cells]) / masses[bins, cells].clip(TINY)
            quantiles[index] = start + step * (bins + within_bin.clip(0, 1))
        return quantiles
