"""Place one data set's cells among another's, by the cells that resemble each other."""

from dataclasses import replace

import numpy as np
from sklearn.preprocessing import normalize

from mcr_singlecell.alignment.placement import ADDED_SCALE, Placement, ShiftField

#: So many cells of each data set are matched.
MATCHED_CELLS = 2000


def matched_scale(
    logs: np.ndarray,
    other_logs: np.ndarray,
    other: Placement,
    start: Placement | None = None,
    *,
    added_scale: float = ADDED_SCALE,
    n_steps: int = 3,
    n_neighbours: int = 10,
) -> Placement:
    """Give each gene the mean and the spread that it has in the other's cells that these resemble.

    Plain z-scores would assume equal shares of the cell types on both sides. Here matching and
    rescaling take turns, from the placement `start`. By default that is the other's own, since
    only the genes' levels can tell which types a sorted sample holds.
    """
    own = Placement.of(logs, other.axes, added_scale)
    components = other.components(other_logs)
    directions = normalize(components)
    placement = start or other
    for _ in range(n_steps):
        matches = nearest(placement.directions(logs), directions, n_neighbours).ravel()
        shares = (np.bincount(matches, minlength=len(directions)) / len(matches)).astype(np.float32)
        means = shares @ other_logs
        spreads = np.sqrt(shares @ (other_logs - means) ** 2) + ADDED_SCALE
        scales = own.scales * (other_logs.std(axis=0) + ADDED_SCALE) / spreads
        # Rare or smoothed counts have small z-scores, which the offsets would swamp.
        size = size_of(replace(own, scales=scales).components(logs))
        scales *= min(size / size_of(components[matches]), 1)
        offsets = (means - other.means) / other.scales
        placement = replace(own, means=own.means - offsets * scales, scales=scales)
    return placement


def moved_onto(
    placement: Placement,
    logs: np.ndarray,
    others: np.ndarray,
    *,
    n_neighbours: int = 20,
    sharpness: float = ShiftField.sharpness,
) -> Placement:
    """Move cells to their mutual nearest neighbours among the directions `others`.

    The method is that of Haghverdi et al. (2018). A cell type that the others lack has few such
    pairs. A second round would mix a little more, but would merge it with another type.
    """
    directions = placement.directions(logs)
    forward = np.zeros((len(directions), len(others)), bool)
    np.put_along_axis(forward, nearest(directions, others, n_neighbours), True, axis=1)
    backward = np.zeros_like(forward.T)
    np.put_along_axis(backward, nearest(others, directions, n_neighbours), True, axis=1)
    is_pair = forward & backward.T
    is_anchor = is_pair.any(axis=1)
    anchors = directions[is_anchor]
    partners = normalize(is_pair[is_anchor].astype(np.float32), "l1") @ others
    return replace(placement, field=ShiftField(anchors, partners - anchors, sharpness))


def nearest(directions: np.ndarray, others: np.ndarray, count: int) -> np.ndarray:
    """(cells, count): the rows of `others` that are most like each cell, in no order."""
    count = min(count, len(others))
    return np.argpartition(-directions @ others.T, count - 1, axis=1)[:, :count]


def size_of(components: np.ndarray) -> float:
    """The root mean square distance of cells from their centre. It is never quite 0."""
    return float(np.sqrt(components.var(axis=0).sum())) + 1e-6
