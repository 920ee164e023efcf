"""From planes of colour and alpha, back to the numbers that a file stores."""

from typing import Literal

import numpy as np
from PIL import Image
from PIL.ExifTags import Base as Tag
from scipy.spatial import KDTree

from mcr_image.inputs.files import as_stored

ALPHA_WEIGHT = 4  # a fill takes any colour before it takes another opacity


def palette_indices(original: Image.Image, planes: np.ndarray, holes: np.ndarray) -> np.ndarray:
    """A fill takes the nearest entry. Other pixels keep theirs, since two may be equal."""
    # Pillow turns a TIFF upright as it loads it.
    turn = original.getexif().get(Tag.Orientation) if original.format == "TIFF" else None
    indices, count = as_stored(np.array(original), turn), len(original.getpalette() or []) // 3
    entries = original.crop((0, 0, count, 1))
    entries.frombytes(bytes(range(count)))
    weights = np.array([1, 1, 1, ALPHA_WEIGHT])[: planes.shape[2]]
    palette = np.array(entries.convert("RGBA"))[0, :, : len(weights)]
    indices[holes] = KDTree(palette * weights).query(planes[holes] * weights)[1]
    return indices


def at_depth(planes: np.ndarray, depth: int) -> np.ndarray:
    """Pillow spreads grey of 1, 2 or 4 bits over 0 to 255."""
    return (
        (planes / np.float32(255 / (2**depth - 1))).round().astype(np.uint8)
        if depth < 8
        else planes
    )


def keyed(colours: np.ndarray, alpha: np.ndarray, key: np.ndarray) -> np.ndarray:
    """The colours of a file in which one, the key, is transparent. An opaque fill avoids it."""
    clash = (colours == key).all(axis=2, keepdims=True)
    return np.where(
        alpha > np.iinfo(alpha.dtype).max / 2, colours ^ clash, key.astype(colours.dtype)
    )


def packed(samples: np.ndarray, depth: int, order: Literal["<", ">"] = ">") -> np.ndarray:
    """The bytes of each row."""
    rows = samples.reshape(len(samples), -1)
    if depth >= 8:
        return np.ascontiguousarray(rows, rows.dtype.newbyteorder(order)).view(np.uint8)
    bits = np.unpackbits(rows[..., None], axis=2)[..., -depth:]
    return np.packbits(bits.reshape(len(rows), -1), axis=1)
