"""Fills and distances within each map. Arrays are (..., y, x), and NaN marks a gap."""

import numpy as np
from scipy.ndimage import distance_transform_edt, uniform_filter


def membrane(values: np.ndarray, *, n_sweeps: int = 6) -> np.ndarray:
    """Each gap becomes the mean of its neighbours, so the fill solves Laplace's equation.

    It is solved from coarse to fine, by cascadic multigrid (Bornemann and Deuflhard, 1996). An
    empty map stays empty.
    """
    height, width = values.shape[-2:]
    gaps = np.isnan(values)
    if height * width == 1 or not gaps.any():
        return values
    coarse = membrane(_halved(values), n_sweeps=n_sweeps)
    start = coarse.repeat(2, axis=-2).repeat(2, axis=-1)[..., :height, :width]
    filled = np.where(gaps, start, values)
    for _ in range(n_sweeps):
        np.copyto(filled, uniform_filter(filled, 3, axes=(-2, -1)), where=gaps)
    return filled


def local_mean(values: np.ndarray, size: int, *, prior_share: float = 0.02) -> np.ndarray:
    """Of the values within about `size` cells. Where there are few, it is shrunk towards 0."""
    totals = np.array([np.nan_to_num(values), ~np.isnan(values)], values.dtype)
    for _ in range(2):  # Two boxes make a tent, at a cost that does not grow with the size.
        totals = uniform_filter(totals, size, mode="constant", axes=(-2, -1))
    return totals[0] / (totals[1] + prior_share)


def edge_distances(gaps: np.ndarray, farthest: float) -> np.ndarray:
    """From each cell of (dates, y, x) to the nearest value in its map."""
    distances = np.full(gaps.shape, farthest, np.float32)
    for date in np.flatnonzero(~gaps.all(axis=(1, 2))):
        distances[date] = distance_transform_edt(gaps[date]).clip(max=farthest)
    return distances


def _halved(values: np.ndarray) -> np.ndarray:
    """The mean of the values in each square of two by two cells."""
    padding = [(0, 0)] * (values.ndim - 2) + [(0, side % 2) for side in values.shape[-2:]]
    padded = np.pad(values, padding, constant_values=np.nan)
    corners = [padded[..., y::2, x::2] for y in (0, 1) for x in (0, 1)]
    counts = np.sum(~np.isnan(corners), axis=0, dtype=values.dtype)
    return np.nansum(corners, axis=0) / np.where(counts > 0, counts, np.nan)
