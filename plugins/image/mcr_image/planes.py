"""Resample and dilate arrays of shape (height, width[, channels])."""

import numpy as np


def halve(planes: np.ndarray) -> np.ndarray:
    """The mean of each 2 x 2 block. An odd last row or column is repeated."""
    for axis in (0, 1):
        if planes.shape[axis] % 2:
            planes = np.concatenate([planes, planes.take([-1], axis)], axis)
    rows = np.add(planes[::2], planes[1::2], dtype=np.float32)
    return (rows[:, ::2] + rows[:, 1::2]) / 4


def doubled_at(coarse: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """The bilinear enlargement of a halved image at the True `pixels`, as (pixels, channels)."""
    height, width, channels = coarse.shape
    y, x = places(pixels)
    # Each pixel lies in one coarse pixel, and next to another in each direction.
    near_y = y // 2 * width
    near_x = x // 2
    far_y = (y // 2 + y % 2 * 2 - 1).clip(0, height - 1) * width
    far_x = (x // 2 + x % 2 * 2 - 1).clip(0, width - 1)
    corners = np.array([near_y + near_x, near_y + far_x, far_y + near_x, far_y + far_x])
    shares = np.array([9, 3, 3, 1], np.float32) / 16
    return np.tensordot(shares, coarse.reshape(-1, channels).take(corners, axis=0), 1)


def interpolate(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Fill the pixels of no weight from the next coarser scale (Gortler et al., 1996).

    `values` has the shape (height, width, channels), and is already multiplied by the `weights`.
    """
    if not weights.any():
        return np.zeros_like(values)
    result = values / np.maximum(weights, np.float32(1e-20))[..., None]
    if not weights.all():
        empty = weights == 0
        result[empty] = doubled_at(interpolate(halve(values), halve(weights)), empty)
    return result


def dilate(mask: np.ndarray, reach: int) -> np.ndarray:
    """Widen a mask by a square of `reach` pixels on each side.

    Shifts that double in length are many times faster than SciPy's filters.
    """
    mask = mask.copy()
    done = 0
    while done < reach:
        step = min(done + 1, reach - done)
        for lines in (mask, mask.swapaxes(0, 1)):
            lines[step:] |= lines[:-step]
            lines[:-step] |= lines[step:]
        done += step
    return mask


def places(mask: np.ndarray) -> np.ndarray:
    """The rows and the columns of the True pixels, as (2, pixels)."""
    return np.array(np.divmod(np.flatnonzero(mask), mask.shape[1]))


def square_labels(image: np.ndarray, y: np.ndarray, x: np.ndarray, side: int = 4) -> np.ndarray:
    """A label for each pixel, which those in one square of this `side` in one image share.

    Neighbouring pixels err together, so validation counts such a square as one observation.
    """
    return (image << 40) + (y // side << 20) + x // side
