"""Where a data set's cells lie in the space that it shares with others.

A cell is a direction: a vector of length 1. Its length would mostly tell its depth and its noise,
which differ between platforms.
"""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import softmax
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from mcr_core import stored

#: A z-score is cut at this size.
CLIP = 6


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
    """Z-scores of a data set's genes, their projection on shared axes, and then any shifts."""

    means: np.ndarray
    scales: np.ndarray
    axes: np.ndarray  #: (genes, components)
    fields: list[ShiftField] = field(default_factory=list)

    @classmethod
    def of(cls, logs: np.ndarray, axes: np.ndarray, added_scale: float) -> "Placement":
        """From a data set's own means and spreads, which removes each gene's platform factor.

        `added_scale` keeps a gene that hardly varies from being blown up.
        """
        known = np.nan_to_num(logs)
        return cls(known.mean(axis=0), known.std(axis=0) + added_scale, axes)

    def z_scores(self, logs: np.ndarray) -> np.ndarray:
        """An absent gene gets 0."""
        return np.nan_to_num((logs - self.means) / self.scales).clip(-CLIP, CLIP)

    def components(self, logs: np.ndarray) -> np.ndarray:
        return self.z_scores(logs) @ self.axes

    def directions(self, logs: np.ndarray) -> np.ndarray:
        directions = normalize(self.components(logs))
        for shift in self.fields:
            directions = shift(directions)
        return directions

    def moved_onto(self, logs: np.ndarray, others: np.ndarray, *, n_rounds: int = 2) -> "Placement":
        """A copy that moves these cells onto the directions `others`, by mutual neighbours."""
        directions = self.directions(logs)
        fields = list(self.fields)
        for _ in range(n_rounds):
            fields.append(mutual_neighbours(directions, others))
            directions = fields[-1](directions)
        return replace(self, fields=fields)


def principal_axes(
    z_scores: np.ndarray, *, n_components: int = 30
) -> tuple[np.ndarray, np.ndarray]:
    """The axes as (genes, components), and the variance along each."""
    centred = z_scores - z_scores.mean(axis=0)
    _, sizes, axes = randomized_svd(centred, min(n_components, *centred.shape), random_state=0)
    return np.ascontiguousarray(axes.T), sizes**2 / len(centred)


def nearest(directions: np.ndarray, others: np.ndarray, count: int) -> np.ndarray:
    """(cells, count): the rows of `others` that are most like each cell, in no order."""
    count = min(count, len(others))
    return np.argpartition(-directions @ others.T, count - 1, axis=1)[:, :count]


def mutual_neighbours(
    directions: np.ndarray, others: np.ndarray, *, n_neighbours: int = 20
) -> ShiftField:
    """Move cells to the `others` that are their mutual nearest neighbours (Haghverdi et al., 2018).

    A cell type that the others lack has no such pairs, and so is not merged with another.
    """
    forward = np.zeros((len(directions), len(others)), bool)
    np.put_along_axis(forward, nearest(directions, others, n_neighbours), True, axis=1)
    backward = np.zeros_like(forward.T)
    np.put_along_axis(backward, nearest(others, directions, n_neighbours), True, axis=1)
    is_pair = forward & backward.T
    is_anchor = is_pair.any(axis=1)
    partners = normalize(is_pair[is_anchor].astype(np.float32), "l1") @ others
    return ShiftField(directions[is_anchor], partners - directions[is_anchor])
