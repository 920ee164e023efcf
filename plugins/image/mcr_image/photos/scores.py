"""What is measured of a window's fills, besides their squared error."""

import numpy as np

from mcr_image.photos.windows import BLOCK, Window
from mcr_image.planes import dilate, doubled_at, halve, interpolate, places

#: Across, down and along both diagonals.
DIRECTIONS = np.array([[0, 1], [1, 0], [1, 1], [1, -1]])


def gradients(image: np.ndarray, scored: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The texture at each scored pixel, as (pixels, directions).

    It is the root mean square, over the pixel's block, of the step to the next `known` pixel.
    """
    height, width = scored.shape
    here = places(scored)
    y, x = (here + DIRECTIONS[:, :, None]).swapaxes(0, 1)
    y = y.clip(0, height - 1)
    x = x.clip(0, width - 1)
    steps = np.square(image[y, x] - image[*here]).mean(axis=2) * known[y, x]
    block = here[0] // BLOCK * (width // BLOCK + 1) + here[1] // BLOCK
    sums = np.array([np.bincount(block, step)[block] for step in steps])
    return np.sqrt(sums / np.bincount(block)[block]).T


def gradient_similarity(first: np.ndarray, second: np.ndarray, *, flat: float = 1 / 255) -> float:
    """1 if a fill has the strength and direction of the true texture, and near 0 for a blur.

    It is the contrast term of SSIM (Wang et al., 2004), applied to `gradients`. SSIM itself scores
    a blur above a right texture that is out of phase, as squared error does. Gradients well below
    `flat` count as none.
    """
    return float(np.mean((2 * first * second + flat**2) / (first**2 + second**2 + flat**2)))


def error_scales(window: Window, *, floor: float = 1e-3) -> np.ndarray:
    """The size of each target's error, up to a factor that the test holes give.

    It grows with the grain and the contrast of the nearest visible pixels, and slowly with depth.
    The `floor` keeps it above 0 in flat areas.
    """
    y, x = places(window.targets)
    values = window.values
    known = ~window.missing
    squares = np.einsum("yxc,yxc->yx", values, values)[..., None]
    mean_square = doubled_at(interpolate(halve(squares), halve(known)), window.targets)[:, 0]
    square_of_mean = np.square(window.interpolated[y, x]).sum(axis=1)
    contrast = (np.abs(mean_square - square_of_mean) / values.shape[2]) ** 0.5
    grain = window.grain[y // 2, x // 2]
    return np.sqrt((grain + floor) * (contrast + floor) * _rough_depths(known, y, x) ** 0.5)


def _rough_depths(known: np.ndarray, y: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Each pixel's distance from a known one, rounded down to a power of 2, up to 1,024."""
    depths = np.ones(len(y))
    reached = known
    for power in range(10):
        reached = dilate(reached, 2**power)
        is_reached = reached[y, x]
        if is_reached.all():
            break
        depths[~is_reached] += 2**power
    return depths
