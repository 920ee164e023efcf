"""Gaps that are described in words, or made up. Masks are (height, width, channels or 1)."""

import re

import numpy as np
from PIL import Image, ImageColor, ImageDraw

from mcr_core import MCRError, counted, require
from mcr_image.inputs.decoded import Decoded
from mcr_image.planes import dilate

#: Top, bottom, left and right, in quarters of the image.
REGIONS = {
    "upper-half": (0, 2, 0, 4),
    "lower-half": (2, 4, 0, 4),
    "left-half": (0, 4, 0, 2),
    "right-half": (0, 4, 2, 4),
    "centre": (1, 3, 1, 3),
    "center": (1, 3, 1, 3),
}
CHANNELS = {"red": 0, "green": 1, "blue": 2}
FORMS = (
    f"{', '.join(REGIONS)}, box:LEFT,TOP,WIDTH,HEIGHT, colour:NAME[,TOLERANCE], transparent, "
    "channel:red (or its number from 0)"
)
#: JPEG may change a colour by this much, in levels of 255.
JPEG_NOISE = 40


def region(text: str, image: Decoded, name: str) -> np.ndarray:
    """The mask that `text` describes in the image `name`. A plus sign joins several parts."""
    height, width, channels = image.pixels.shape
    parts = _parts(text)
    by_channel = any(part.startswith("channel:") for part in parts)
    mask = np.zeros((height, width, channels if by_channel else 1), bool)
    margin = 0
    for part in parts:
        if part == "transparent":
            mask |= image.alpha is not None and image.alpha == 0
        elif found := re.fullmatch(r"margin:(\d+)", part):
            margin = int(found[1])
        elif found := re.fullmatch(r"colou?r:(#?\w+)(?:,(\d+))?", part):
            tolerance = int(found[2]) if found[2] else None
            mask |= ~far_from(image, _swatch(found[1], image, name), tolerance)
        else:
            cells = mask[_cells(part, mask.shape, text)]
            if cells.size == 0 and part not in REGIONS:
                raise MCRError(
                    f"The gap {part} is empty or lies outside {name}, which is {width} x {height} "
                    f"pixels with {counted(channels, 'channel')}. Correct it, or give "
                    "that image a mask of its own."
                )
            cells[:] = True
    return widened(mask, margin)


def check_description(text: str) -> None:
    """Refuse a description that no image could fit, before any is read."""
    for part in _parts(text):
        if part.startswith(("box:", "channel:")):
            _cells(part, (1, 1), text)
        else:
            region(part, Decoded(np.zeros((1, 1, 1), np.uint8)), "an image")


def practice_gap(text: str, shape: tuple[int, ...]) -> np.ndarray:
    """The mask that `text` describes in any image of this shape."""
    mask = region(text, Decoded(np.zeros(shape, np.uint8)), "an image")
    valid = bool(mask.any()) and not re.search("colou?r:", text.lower())
    require(valid, "practice", text, "a place, such as 'lower-half'")
    return np.broadcast_to(mask, shape)


def widened(mask: np.ndarray, margin: int) -> np.ndarray:
    """The mask, with `margin` more pixels on each side of its gaps."""
    return dilate(mask, min(margin, max(mask.shape))) if margin else mask


def far_from(image: Decoded, other: Decoded, tolerance: int | None = None) -> np.ndarray:
    """Where any channel differs by more than the tolerance, in levels of 255."""
    if tolerance is None:
        tolerance = JPEG_NOISE if "JPEG" in (image.format, other.format) else 0
    # An editor rounds a deep image to 8 bits. A named colour is exact: in 16 bits, 200 is no black.
    rounded = other.path is not None and other.pixels.dtype != image.pixels.dtype
    allowed = tolerance + 0.999 if rounded else tolerance
    far = np.zeros((*image.pixels.shape[:2], 1), bool)
    for channel in range(max(image.pixels.shape[2], other.pixels.shape[2])):
        first = _levels(image.pixels, channel)
        second = _levels(other.pixels, channel)
        far[..., 0] |= ~np.isclose(first, second, rtol=1e-6, atol=allowed)
    return far


def _parts(text: str) -> list[str]:
    return text.replace(" ", "").lower().split("+")


def _levels(pixels: np.ndarray, channel: int) -> np.ndarray:
    """One channel, from 0 to 255. Grey serves as any."""
    white = 255
    if pixels.dtype.kind in "bf":
        white = 1
    elif pixels.dtype == np.uint16:
        white = 65535
    return pixels[:, :, channel % pixels.shape[2]] * np.float32(255 / white)


def _swatch(colour: str, image: Decoded, name: str) -> Decoded:
    """One pixel of a named colour, to compare the image with."""
    if image.pixels.shape[2] not in (1, 3):
        raise MCRError(f"{name} is neither grey nor RGB, so no colour marks its gaps. Give a mask.")
    try:
        return Decoded(np.array([[ImageColor.getrgb(colour)[:3]]], np.uint8))
    except ValueError:
        raise MCRError(f"{colour!r} is no colour. Write one like magenta or #ff00ff.") from None


def _cells(part: str, shape: tuple[int, ...], text: str) -> tuple[slice, ...]:
    """The index of a region, a box or a channel. `text` is the whole description."""
    if part in REGIONS:
        sides = np.repeat(shape[:2], 2)
        top, bottom, left, right = sides * REGIONS[part] // 4
        return np.s_[top:bottom, left:right]
    if box := re.fullmatch(r"box:(\d+),(\d+),(\d+),(\d+)", part):
        left, top, width, height = map(int, box.groups())
        return np.s_[top : top + height, left : left + width]
    if channel := re.fullmatch(r"channel:(red|green|blue|\d+)", part):
        index = CHANNELS[channel[1]] if channel[1] in CHANNELS else int(channel[1])
        return np.s_[:, :, index : index + 1]
    raise MCRError(f"{text!r} describes no gap. Write one of {FORMS}, or give a mask file.")


def scribble(shape: tuple[int, ...], rng: np.random.Generator, *, longest: int = 96) -> np.ndarray:
    """Boxes and strokes, to practise on when no image shows what gaps will look like.

    Each fits in a square whose side is `longest`, and there is one for every four such squares.
    """
    size = np.array([shape[1], shape[0]])
    reach = np.minimum(size, longest)
    canvas = Image.new("1", (shape[1], shape[0]))
    pen = ImageDraw.Draw(canvas)
    for _ in range(1 + size.prod() // (4 * longest**2)):
        if rng.random() < 0.5:
            sides = reach * rng.uniform(0.15, 0.55, 2)
            corner = rng.uniform(0, size - sides)
            pen.rectangle([*corner, *(corner + sides)], fill=1)
        else:
            points = rng.uniform(0, size - reach) + rng.uniform(0, reach, (3, 2))
            thickness = 1 + int(reach.min() * rng.uniform(0, 0.15))
            pen.line(points.ravel().tolist(), fill=1, width=thickness)
    return np.repeat(np.array(canvas)[:, :, None] != 0, shape[2], axis=2)
