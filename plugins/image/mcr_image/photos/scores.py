"""What is measured of a window's fills, besides their squared error."""

import numpy as np

from mcr_image.photos.windows import BLOCK, Window
from mcr_image.planes import dilate, doubled_at, halve, interpolate, places

DIRECTIONS = np.array([[0, 1], [1, 0], [1, 1], [1, -1]])
FLAT = (1 / 255) ** 2  # squared differences well below this count as none
FLOOR, REACHES = 1e-3, [2**power for power in range(10)]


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


def spreads(window: Window) -> np.ndarray:
    """The size of each own pixel's error, up to a factor that the test holes give.

    It grows with the grain and the contrast of the nearest visible pixels, and slowly with depth.
    """
    (y, x), values, known = places(window.own), window.values, ~window.missing
    powers = np.einsum("yxc,yxc->yx", values, values)[..., None]
    squares = doubled_at(interpolate(halve(powers), halve(known)), window.own)[:, 0]
    variance = np.abs(squares - np.square(window.interpolated[y, x]).sum(axis=1)) / values.shape[2]
    depth, near = np.ones(len(y)), known
    for reach in REACHES:
        if (near := dilate(near, reach))[y, x].all():
            break
        depth[~near[y, x]] += reach
    return np.sqrt((window.grain[y // 2, x // 2] + FLOOR) * (variance**0.5 + FLOOR) * depth**0.5)
