"""What is measured of a window's fills, besides their squared error."""

import numpy as np

from mcr_image.planes import dilate, places
from mcr_image.photos.windows import BLOCK, Window

DIRECTIONS = np.array([[0, 1], [1, 0], [1, 1], [1, -1]])
FLAT = (1 / 255) ** 2  # squared differences well below this count as none
DEPTHS = 2 ** np.arange(8)


def gradients(image: np.ndarray, scored: np.ndarray, known: np.ndarray) -> np.ndarray:
    """At each scored pixel, the root mean square over its block of the step in four directions."""
    here = places(scored)
    y, x = (here + DIRECTIONS[:, :, None]).swapaxes(0, 1)
    y, x = y.clip(0, scored.shape[0] - 1), x.clip(0, scored.shape[1] - 1)
    steps = np.square(image[y, x] - image[*here]).mean(axis=2) * known[y, x]
    block = here[0] // BLOCK * (scored.shape[1] // BLOCK + 1) + here[1] // BLOCK
    sums = np.array([np.bincount(block, step)[block] for step in steps])
    return np.sqrt(sums / np.bincount(block)[block]).T


def gradient_similarity(first: np.ndarray, second: np.ndarray) -> float:
    """1 if a fill has the strength and direction of the true texture, and near 0 for a blur.

    It is SSIM's contrast term on `gradients`. SSIM itself scores a blur above a right texture that
    is out of phase, as squared error does.
    """
    return float(np.mean((2 * first * second + FLAT) / (first**2 + second**2 + FLAT)))


def cell_features(window: Window, fills: np.ndarray) -> np.ndarray:
    """What the error of each filled value depends on: depth, grain, level and departure."""
    (y, x), channels = places(window.own), fills.shape[1]
    depth = sum(~dilate(~window.missing, reach)[y, x] for reach in DEPTHS.tolist())
    around = np.column_stack([depth, window.grain[y // 2, x // 2]]).repeat(channels, axis=0)
    departure = np.abs(fills - window.interpolated[y, x])
    return np.column_stack([around, fills.ravel(), departure.ravel()]).astype(np.float32)
