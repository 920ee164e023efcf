"""Read the gaps from a mask, in the ways that editors save one, or from a painted copy."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from mcr_core import MCRError
from mcr_image.inputs.decoded import Decoded
from mcr_image.inputs.regions import JPEG_NOISE, far_from

#: Levels that differ by less than this share of white count as the same.
NOISE = JPEG_NOISE / 255
REDRAW = "save the mask without transparency, with its gaps white on black"
INVERT = "give --invert (in Python, an array with True in the gaps)"
OPAQUE_GAPS = "A mask has its shape in its alpha channel. Its opaque part was taken as the gap."
CLEAR_GAPS = "A mask has holes erased in it. Its transparent part was taken as the gap."


class MaskGaps(NamedTuple):
    """The gaps that a mask marks."""

    cells: np.ndarray  #: True where missing, as (height, width, channels or 1)
    remark: str = ""  #: how the mask was read, where that is not plain


def high_cells(levels: np.ndarray, title: str) -> np.ndarray:
    """True above half the highest value, which splits 0 from 1 and from 255, despite any noise.

    `title` is what messages call the mask.
    """
    if levels.dtype == bool:
        return levels.copy()
    lowest = float(levels.min())
    highest = float(levels.max())
    if np.isnan(highest):
        raise MCRError(f"{title} holds NaN. Make it 1 where it means a gap, and 0 where not.")
    high = levels > highest / 2
    faint = ~high & (levels > lowest + NOISE * (highest - lowest))
    # The soft edge of a brush falls steadily through many levels. A label is flat, or small.
    small_labels = levels.dtype.kind != "f" and highest * NOISE < 2
    if faint.any() and (small_labels or _has_plateau(levels, faint)):
        raise MCRError(
            f"{title} has flat grey areas, as labels have, so it is unclear which areas are gaps. "
            "Make those to be filled as bright as its brightest, and the others black."
        )
    return high


def drawn_gaps(mask: Decoded, title: str, image: Decoded, invert: bool) -> MaskGaps:
    """White is missing, or black with `invert`. Where colour shows no shape, alpha may."""
    if mask.negative:
        raise MCRError(
            f"{title} has an inverting LUT, so its white pixels are its zeros. In ImageJ, use "
            "Invert LUT if the black pixels are the gaps, or Invert LUT and then Invert if the "
            "white ones are."
        )
    brightness = _brightness(mask.pixels)
    if mask.alpha is None or mask.alpha.min() > mask.alpha.max() / 2:
        return MaskGaps(_flat_gaps(mask, brightness, title, invert))
    if not mask.alpha.any():
        if brightness.min() < brightness.max():
            raise MCRError(
                f"{title} is wholly transparent, with a shape hidden in its colours. If that is "
                f"the gap, {REDRAW}. If there is no gap, make the mask black."
            )
        return MaskGaps(np.full(brightness.shape, invert))

    opaque = mask.alpha > mask.alpha.max() / 2
    shown = brightness[opaque]
    if shown.max() <= NOISE * np.iinfo(shown.dtype).max:
        return _black_gaps(opaque, title, invert)
    if _is_background(opaque):
        plain = shown.min() > shown.max() / 2
        if not plain and not invert and _is_copy(mask, image, opaque):
            return MaskGaps(~opaque, CLEAR_GAPS)
        if not (plain and invert):
            remedy = INVERT if plain else "erase them in a mask that is all black"
            raise MCRError(
                f"{title} is opaque, with holes erased in it. If the holes are the gaps, {remedy}. "
                f"If its white part is, {REDRAW}."
            )
    return MaskGaps(high_cells(brightness * opaque, title) ^ invert)


def painted_gaps(copy: Decoded, image: Decoded, name: str) -> np.ndarray:
    """Where a copy of the image has been painted over."""
    height, width, channels = image.pixels.shape
    if copy.pixels.shape[:2] != (height, width) or {copy.pixels.shape[2], channels} == {3, 4}:
        raise MCRError(
            f"{copy.path} is no copy of {name}. Save it at {width} x {height}, in its colours."
        )
    changed = far_from(image, copy)
    if changed.mean() > 0.5 and far_from(image, copy, JPEG_NOISE).mean() < changed.mean() / 2:
        raise MCRError(
            f"{copy.path} differs slightly from {name} in most pixels, so the paint cannot be "
            "told from the rest. Save it losslessly and in the same colours, or give a mask."
        )
    if copy.alpha is not None:  # erasing is a way to paint
        changed |= (copy.alpha == 0) & (image.alpha is None or image.alpha > 0)
    return changed


def _brightness(pixels: np.ndarray) -> np.ndarray:
    """Of the brightest channel, so that any strong colour counts as white."""
    if pixels.shape[2] == 4 and pixels.dtype.kind == "u":  # CMYK holds inks, so white is 0
        pixels = np.minimum(~pixels[:, :, :3], ~pixels[:, :, 3:])
    return reduce(np.maximum, np.moveaxis(pixels, 2, 0))[:, :, None]


def _flat_gaps(
    mask: Decoded, brightness: np.ndarray, title: str, invert: bool, *, max_share: float = 0.8
) -> np.ndarray:
    """White that frames the image and covers over `max_share` of it may just be the paper."""
    white = high_cells(brightness, title)
    if white.all():
        if far_from(mask, Decoded(mask.pixels[:1, :1]), JPEG_NOISE).any():
            raise MCRError(
                f"{title} has several light colours and no black, and any could mark the gaps. "
                "Make the gaps white and the rest black, or the reverse and give --invert."
            )
    elif not invert and white.mean() > max_share and _border(white).all():
        raise MCRError(
            f"{title} is black on white, and white marks the gaps: {white.mean():.0%} of the image "
            f"would be replaced. If the black part is the gap, {INVERT}. If the white part is, "
            "swap the two colours and give --invert."
        )
    return white ^ invert


def _black_gaps(opaque: np.ndarray, title: str, invert: bool) -> MaskGaps:
    """The gap is what was drawn on an empty layer, or erased from a black one."""
    if invert or _is_background(~opaque):
        return MaskGaps(opaque, OPAQUE_GAPS)
    if _is_background(opaque):
        return MaskGaps(~opaque, CLEAR_GAPS)
    raise MCRError(
        f"{title} is partly black and partly transparent, and neither surrounds the other. If the "
        f"black part is the gap, {INVERT}. If the transparent part is, paint it white."
    )


def _is_background(cells: np.ndarray) -> bool:
    """Whether these make up most of the image, and most of its edge."""
    return bool(cells.mean() > 0.5 and _border(cells).mean() > 0.5)


def _is_copy(mask: Decoded, image: Decoded, opaque: np.ndarray) -> bool:
    """Whether the opaque part of the mask shows the image itself."""
    return not far_from(image, mask, JPEG_NOISE)[opaque].any()


def _border(cells: np.ndarray) -> np.ndarray:
    return np.concatenate([cells[0], cells[-1], cells[:, 0], cells[:, -1]])


def _has_plateau(levels: np.ndarray, among: np.ndarray) -> bool:
    """Whether any of these cells has the level of all eight around it."""
    across = (levels[:, 1:-1] == levels[:, :-2]) & (levels[:, 1:-1] == levels[:, 2:])
    down = (levels[1:-1] == levels[:-2]) & (levels[1:-1] == levels[2:])
    return bool((among[1:-1, 1:-1] & down[:, 1:-1] & across[:-2] & across[1:-1] & across[2:]).any())
