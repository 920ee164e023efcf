"""Random fields that are smooth in space, and that do not depend on how a grid is cut.

A field is a sum of independent noises of several scales. Each of those has a random number at knots
that are its scale apart, and is interpolated between them with weights whose squares sum to 1.
"""

import numpy as np
from scipy.optimize import nnls
from scipy.special import ndtri

SCALES = np.array([1, 2, 4, 8, 16, 32, 64, 256])


def smooth_noise(cells: np.ndarray, shares: np.ndarray, seed: int) -> np.ndarray:
    """Standard normal at the `cells` (4, cells), with `shares` (..., scales) of its variance."""
    layer, date, y, x = cells.astype(np.uint64)
    maps = _mixed(_mixed(_mixed(np.full(1, seed, np.uint64)) + layer) + date)
    noise = np.zeros(len(maps))
    for scale, share in zip(SCALES.tolist(), shares.T, strict=True):
        if not share.any():
            continue
        keys = _mixed(maps + scale)
        for row, row_weights in _knots(y, scale):
            row_keys = _mixed(keys + row)
            for column, column_weights in _knots(x, scale):
                uniform = ((_mixed(row_keys + column) >> 12) + 0.5) / 2**52
                noise += np.sqrt(share) * row_weights * column_weights * ndtri(uniform)
    return noise


def variance_shares(maps: np.ndarray, places: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The shares whose correlations are nearest to those of some normal scores, at every distance.

    The scores of one of the `maps` are together, row by row. `places` (2, scores) has y and x.
    """
    sums = np.zeros((12, 2 + len(SCALES)))  # by the octave of the distance
    for lag in np.unique(np.geomspace(1, max(len(scores) // 10, 1), 30).astype(int)):
        first = np.flatnonzero(maps[:-lag] == maps[lag:])
        second = first + lag
        offsets = np.abs(places[:, first] - places[:, second])
        correlations = _correlation(offsets[:, :, None] / SCALES).prod(axis=0)
        terms = np.c_[np.ones(len(first)), scores[first] * scores[second], correlations]
        np.add.at(sums, np.log2(np.hypot(*offsets)).astype(int).clip(max=len(sums) - 1), terms)
    # The first row says that the shares sum to 1.
    sums = np.vstack([np.full(sums.shape[1], 100 * sums[:, 0].sum() + 1), sums[sums[:, 0] > 0]])
    scaled = sums[:, 1:] / np.sqrt(sums[:, :1])
    shares = nnls(scaled[:, 1:], scaled[:, 0])[0]
    return shares / shares.sum()


def _knots(places: np.ndarray, scale: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """The knots before and after each place, with their weights."""
    knot, rest = np.divmod(places, scale)
    angle = rest * (np.pi / 2 / scale)
    return [(knot, np.cos(angle)), (knot + 1, np.sin(angle))][:scale]


def _correlation(offsets: np.ndarray) -> np.ndarray:
    """Along one axis, on average over the places. `offsets` (..., scales) are in those scales."""
    angle = np.pi / 2 * offsets.clip(max=2)
    correlations = (1 - angle / np.pi) * np.cos(angle) + np.sin(angle) / np.pi
    correlations[..., 0] = offsets[..., 0] == 0  # Each cell is a knot.
    return correlations


def _mixed(keys: np.ndarray) -> np.ndarray:
    """The hash of SplitMix64 (Steele, Lea and Flood, 2014)."""
    keys = keys + 0x9E3779B97F4A7C15
    keys = (keys ^ keys >> 30) * 0xBF58476D1CE4E5B9
    keys = (keys ^ keys >> 27) * 0x94D049BB133111EB
    return keys ^ keys >> 31
