"""Where a data set's cells lie in the space that it shares with others.

A cell is a direction: a vector of length 1. Its length would mostly tell its depth and its noise,
which differ between platforms.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from mcr_core import stored

#: A z-score is cut at this size.
CLIP = 6
#: Added to each gene's standard deviation, so that a rare gene's noise does not count in full.
ADDED_SCALE = 0.2


@stored("singlecell-shift-field")
@dataclass(frozen=True)
class ShiftField:
    """It moves a cell as the anchors near it were moved, so it applies to new cells too."""

    anchors: np.ndarray
    shifts: np.ndarray
    sharpness: float = 10.0  #: an anchor's weight is exp(sharpness * cosine)

    def __call__(self, directions: np.ndarray) -> np.ndarray:
        weights = softmax(self.sharpness * directions @ self.anchors.T, axis=1)
        return normalize(directions + weights @ self.shifts)


@stored("singlecell-placement")
@dataclass(frozen=True)
class Placement:
    """Z-scores of a data set's genes, their projection on shared axes, and then any shift."""

    means: np.ndarray
    scales: np.ndarray
    axes: np.ndarray  #: (genes, components)
    field: ShiftField | None = None

    @classmethod
    def of(
        cls, logs: np.ndarray, axes: np.ndarray, added_scale: float = ADDED_SCALE
    ) -> "Placement":
        """From a data set's own means and spreads, which removes each gene's platform factor."""
        known = np.nan_to_num(logs)
        return cls(known.mean(axis=0), known.std(axis=0) + added_scale, axes)

    def z_scores(self, logs: np.ndarray) -> np.ndarray:
        """An absent gene gets 0."""
        return np.nan_to_num((logs - self.means) / self.scales).clip(-CLIP, CLIP)

    def components(self, logs: np.ndarray) -> np.ndarray:
        return self.z_scores(logs) @ self.axes

    def directions(self, logs: np.ndarray) -> np.ndarray:
        directions = normalize(self.components(logs))
        return self.field(directions) if self.field else directions


def principal_axes(
    z_scores: np.ndarray, *, n_components: int = 30
) -> tuple[np.ndarray, np.ndarray]:
    """The axes as (genes, components), and the variance along each."""
    centred = z_scores - z_scores.mean(axis=0)
    _, sizes, axes = randomized_svd(centred, min(n_components, *centred.shape), random_state=0)
    return np.ascontiguousarray(axes.T), sizes**2 / len(centred)
