"""From planes of colour and alpha, back to the numbers that a file stores."""

from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy.spatial import KDTree

#: Alpha counts this much in a distance, so a fill takes any colour before another opacity.
ALPHA_WEIGHT = 4


class FilledFrame(NamedTuple):
    """A filled page, turned as its file stores it."""

    planes: np.ndarray  #: (height, width, channels), with any alpha last
    holes: np.ndarray  #: (height, width): where it has changed


def palette_indices(original: Image.Image, frame: FilledFrame) -> np.ndarray:
    """A fill takes the nearest entry. Other pixels keep theirs, since two may be equal."""
    indices = np.array(original)
    count = len(original.getpalette() or []) // 3
    entries = original.crop((0, 0, count, 1))
    entries.frombytes(bytes(range(count)))
    palette = np.array(entries.convert("RGBA"))[0, :, : frame.planes.shape[2]]
    indices[frame.holes] = nearest_entries(palette, frame.planes[frame.holes])
    return indices


def nearest_entries(palette: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """For each colour, the index of the nearest entry. Both have the shape (count, channels)."""
    weights = np.array([1, 1, 1, ALPHA_WEIGHT])[: palette.shape[1]]
    return KDTree(palette * weights).query(colours * weights)[1]


def at_depth(planes: np.ndarray, depth: int) -> np.ndarray:
    """Grey of 1, 2 or 4 bits is spread over 0 to 255 as it is read."""
    if depth >= 8:
        return planes
    highest = 2**depth - 1
    return (planes / np.float32(255 // highest)).round().clip(max=highest).astype(np.uint8)


def keyed(colours: np.ndarray, alpha: np.ndarray, key: np.ndarray) -> np.ndarray:
    """The colours of a file in which one, the key, is transparent. An opaque fill avoids it."""
    clash = (colours == key).all(axis=2, keepdims=True)
    opaque = alpha > np.iinfo(alpha.dtype).max / 2
    return np.where(opaque, colours ^ clash, key.astype(colours.dtype))
