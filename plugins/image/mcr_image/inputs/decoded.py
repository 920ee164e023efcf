"""One page of an image file as arrays, whatever the file's format."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from mcr_core import MCRError

#: Of one page. A file is held in memory several times over: as read, as filled and as written.
MAX_PIXELS = 120_000_000
#: Of all the pages of a file: as many as the largest photo with alpha has.
MAX_VALUES = 4 * MAX_PIXELS


@dataclass(frozen=True)
class Decoded:
    """A page's pixels, with what is needed to write them back."""

    pixels: np.ndarray  #: (height, width, channels), upright
    alpha: np.ndarray | None = None  #: (height, width, 1)
    profile: bytes | None = None  #: the ICC colour profile
    format: str = ""
    orientation: int | None = None  #: EXIF's, by which the file's pixels were turned
    path: Path | None = None
    no_data: float | None = None  #: the value that the file declares to mean a gap
    negative: bool = False  #: ImageJ shows its high values as black


def check_size(path: Path, pixels: int, values: int) -> None:
    """Refuse a file unread, by the `pixels` of its largest page and the `values` of all."""
    if pixels > MAX_PIXELS:
        raise MCRError(
            f"{path} is over the limit of {MAX_PIXELS:,} pixels. Crop it or scale it down."
        )
    if values > MAX_VALUES:
        raise MCRError(
            f"{path} is over the limit of {MAX_VALUES:,} values in all its pages. "
            "Split it into shorter files."
        )


def decode(image: Image.Image) -> Decoded:
    """Palettes become colour or grey, and any kind of transparency becomes alpha."""
    if image.mode.startswith(("I", "F")):
        values = np.array(image)
        return with_colour_key(values.astype(values.dtype.newbyteorder("="))[:, :, None], image)
    mode = {"1": "L", "L": "L", "LA": "L", "CMYK": "CMYK"}.get(image.mode, "RGB")
    if image.has_transparency_data:
        mode += "A"
    planes = np.atleast_3d(np.array(image if image.mode == mode else image.convert(mode)))
    profile = image.info.get("icc_profile")
    if image.has_transparency_data:
        return Decoded(planes[:, :, :-1], planes[:, :, -1:], profile)
    return Decoded(planes, None, profile)


def with_colour_key(pixels: np.ndarray, image: Image.Image) -> Decoded:
    """A 16-bit PNG without alpha may name one colour as transparent."""
    alpha = None
    if "transparency" in image.info:
        alpha = (pixels != image.info["transparency"]).any(axis=2, keepdims=True) * np.uint16(65535)
    return Decoded(pixels, alpha, image.info.get("icc_profile"))


def upright(planes: np.ndarray, orientation: int | None) -> np.ndarray:
    """Stored pixels as a viewer shows them, given EXIF's orientation from 1 to 8."""
    if orientation in (5, 6, 7, 8):
        planes = planes.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        planes = planes[:, ::-1]
    return planes[::-1] if orientation in (3, 4, 7, 8) else planes


def as_stored(planes: np.ndarray, orientation: int | None) -> np.ndarray:
    """The inverse of `upright`. Only the two quarter turns do not undo themselves."""
    inverses: dict[int | None, int] = {6: 8, 8: 6}
    return upright(planes, inverses.get(orientation, orientation))
