"""What the size of a fill's error depends on."""

import numpy as np
from torch import Tensor
from torch.nn import functional

from mcr_image.tiling.inference import depths
from mcr_image.tiling.pyramid import interpolate


def cell_features(values: Tensor, given: Tensor, cells: Tensor, *, aligned: bool) -> np.ndarray:
    """For each of the `cells`: the level, contrast and grain around it, its depth and its place."""
    smooth = interpolate(values, given)
    contrast = (interpolate(values.square(), given) - smooth.square()).abs().sqrt()
    blurred = functional.avg_pool2d(smooth, 3, 1, 1, count_include_pad=False)
    grain = interpolate((smooth - blurred).abs(), given)
    image, channel, y, x = cells.nonzero().numpy().T
    depth = np.array([depths(one) for one in given])[image, y, x]
    local = (plane[cells].numpy() for plane in (smooth, contrast, grain))
    return np.array([*local, depth, channel, y * aligned, x * aligned], np.float32).T


def with_fills(features: np.ndarray, fills: np.ndarray) -> np.ndarray:
    """Add each fill, and how far it is from the level around it."""
    return np.column_stack([features, fills, np.abs(fills - features[:, 0])])
