"""Find and read image files, keeping every value."""

import os
import sys
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np
from PIL import Image, UnidentifiedImageError
from PIL.ExifTags import Base as Tag

from mcr_core import MCRError, MCRWarning, location

FORMATS = {
    "PNG": (".png",),
    "JPEG": (".jpg", ".jpeg"),
    "TIFF": (".tif", ".tiff"),
    "WEBP": (".webp",),
    "BMP": (".bmp",),
    "GIF": (".gif",),
}
SUFFIXES = sum(FORMATS.values(), ())
KINDS = "PNG, JPEG, TIFF, WebP, BMP or GIF"
MAX_PIXELS = 120_000_000
MASK_ENDING = "_mask"
# Pillow keeps only the high byte of 16-bit colour. The opposite byte order decodes the low one.
OPPOSITE = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
LOW_BYTES = {"LA;16B": "RGBA"} | {
    f"{mode};16{order}": f"{mode};16{opposite}"
    for mode in ("RGB", "RGBA", "CMYK")
    for order, opposite in OPPOSITE.items()
}


@dataclass(frozen=True)
class Decoded:
    pixels: np.ndarray  #: (height, width, channels) of grey, RGB or CMYK, upright
    alpha: np.ndarray | None = None  #: (height, width, 1)
    profile: bytes | None = None  #: the ICC colour profile
    format: str = ""
    orientation: Any = None  #: EXIF's, by which the file's pixels were turned
    path: Path | None = None


def is_path(item: Any) -> TypeGuard[Path]:
    """Or a URL from `location`."""
    return isinstance(item, os.PathLike) or hasattr(item, "fs")


def plain(path: Any) -> Path:
    """An absolute path, also for a URL, to compare names by."""
    return path.absolute() if isinstance(path, Path) else Path("/", path.path)


def relative(path: Path, folder: Path) -> Path:
    return plain(path).relative_to(plain(folder))


def image_files(folder: Path, without: Collection[Path] = ()) -> list[Path]:
    """The images in a folder and below it, apart from hidden ones and those in `without`."""
    if not folder.exists():
        raise MCRError(f"There is no file or folder {folder}. Check the path.")
    if folder.is_file():
        return [folder]
    skipped = {path.resolve() for path in without} - {folder.resolve()}
    found = []
    walk: Any = os.walk if isinstance(folder, Path) else type(folder).walk
    for top, folders, names in walk(folder):
        parent = location(top)
        folders[:] = [name for name in folders if _wanted(parent / name, skipped)]
        images = (parent / name for name in names if name.lower().endswith(SUFFIXES))
        found += [path for path in images if _wanted(path, skipped)]
    if not found:
        raise MCRError(f"{folder} holds no {KINDS} file. Convert other formats to PNG.")
    return sorted(found)


def _wanted(path: Path, skipped: set[Path]) -> bool:
    return not path.name.startswith((".", "__MACOSX")) and path.resolve() not in skipped


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    """As a stream: given a name, Pillow maps a turned TIFF into memory with its sides swapped."""
    with path.open("rb") as file, Image.open(file, formats=list(FORMATS)) as image:
        yield image


def damaged(path: Path, error: Exception) -> MCRError:
    cause = "" if isinstance(error, UnidentifiedImageError) else f" ({error})"
    return MCRError(f"{path} is damaged, or is no {KINDS} file{cause}. Remove or replace it.")


def read(path: Path) -> Decoded:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            with opened(path) as image:
                if image.width * image.height > MAX_PIXELS:
                    raise Image.DecompressionBombError
                return replace(_read(image, path), path=path.absolute())
    except MCRError:
        raise
    except Image.DecompressionBombError:
        raise MCRError(
            f"{path} is over the limit of {MAX_PIXELS:,} pixels. Crop it or scale it down."
        ) from None
    except FileNotFoundError:
        raise MCRError(f"There is no file {path}. Check the path.") from None
    except (OSError, SyntaxError, ValueError, TypeError, IndexError, EOFError) as error:
        raise damaged(path, error) from error


def _read(image: Any, path: Path) -> Decoded:
    kind = "JPEG" if image.format == "MPO" else image.format  # a camera's JPEG, with a preview
    if kind != "JPEG" and getattr(image, "is_animated", False):
        message = f"{path} has several frames or pages. Only the first is filled and written."
        warnings.warn(message, MCRWarning, stacklevel=2)
    raw = _raw_mode(image.tile[0].args) if kind in ("PNG", "TIFF") else ""
    if kind == "PNG" and raw in ("L;2", "L;4") and "transparency" in image.info:
        # Pillow scales such pixels to 8 bits, but not the one that it calls transparent.
        image.info["transparency"] *= 255 // (2 ** int(raw[-1]) - 1)
    # Pillow turns a TIFF upright as it loads it, and forgets the tag. A PNG's may come last.
    turn = image.getexif().get(Tag.Orientation) if kind == "TIFF" else None
    decoded = _deep(image, path, raw) if raw in LOW_BYTES else decode(image)
    if kind == "TIFF":
        _check_samples(image, decoded, path)
        return replace(decoded, format=kind, orientation=turn)
    turn = image.getexif().get(Tag.Orientation)
    alpha = None if decoded.alpha is None else upright(decoded.alpha, turn)
    return Decoded(upright(decoded.pixels, turn), alpha, decoded.profile, kind, turn)


def decode(image: Image.Image) -> Decoded:
    """Palettes become colour or grey, and any kind of transparency becomes alpha."""
    if image.mode.startswith(("I", "F")):
        values = np.array(image)
        return _keyed(values.astype(values.dtype.newbyteorder("="))[:, :, None], image)
    mode = {"1": "L", "L": "L", "LA": "L", "CMYK": "CMYK"}.get(image.mode, "RGB")
    mode += "A" * image.has_transparency_data
    planes = np.atleast_3d(np.array(image if image.mode == mode else image.convert(mode)))
    profile = image.info.get("icc_profile")
    if image.has_transparency_data:
        return Decoded(planes[:, :, :-1], planes[:, :, -1:], profile)
    return Decoded(planes, None, profile)


def upright(planes: np.ndarray, orientation: Any) -> np.ndarray:
    if orientation in (5, 6, 7, 8):
        planes = planes.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        planes = planes[:, ::-1]
    return planes[::-1] if orientation in (3, 4, 7, 8) else planes


def as_stored(planes: np.ndarray, orientation: Any) -> np.ndarray:
    """The inverse of `upright`. Only the two quarter turns do not undo themselves."""
    return upright(planes, {6: 8, 8: 6}.get(orientation, orientation))


def _raw_mode(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else arguments[0]


def _low_bytes(arguments: Any) -> Any:
    mode = LOW_BYTES[_raw_mode(arguments)]
    return mode if isinstance(arguments, str) else (mode, *arguments[1:])


def _deep(image: Any, path: Path, raw: str) -> Decoded:
    with opened(path) as again:
        again.tile = [tile._replace(args=_low_bytes(tile.args)) for tile in again.tile]
        high, low = np.array(image), np.array(again)
    planes = low.view(">u2").astype(np.uint16) if raw == "LA;16B" else high * np.uint16(256) + low
    if "A" not in raw:
        return _keyed(planes, image)
    return Decoded(planes[:, :, :-1], planes[:, :, -1:], image.info.get("icc_profile"))


def _keyed(pixels: np.ndarray, image: Image.Image) -> Decoded:
    """A PNG without alpha may name one colour as transparent."""
    alpha = None
    if "transparency" in image.info:
        alpha = (pixels != image.info["transparency"]).any(axis=2, keepdims=True) * np.uint16(65535)
    return Decoded(pixels, alpha, image.info.get("icc_profile"))


def _check_samples(image: Any, decoded: Decoded, path: Path) -> None:
    """Refuse a TIFF of which Pillow gives fewer or other values than it holds."""
    tags, depth = image.tag_v2, max(image.tag_v2.get(Tag.BitsPerSample, [1]))
    if (
        image.mode in ("LAB", "PA")
        or depth not in (1, 2, 4, 8, 16)
        or depth > 8 * decoded.pixels.itemsize
        or (depth > 8 and tags.get(Tag.PlanarConfiguration) == 2 and len(image.getbands()) > 1)
        or max(tags.get(Tag.SampleFormat, [1])) != 1  # signed
        or tags.get(Tag.ExtraSamples, (2,)) != (2,)  # anything but straight alpha
    ):
        raise MCRError(
            f"{path} is a kind of TIFF whose values cannot be kept exactly. Save it as interleaved "
            "grey, RGB or CMYK of up to 16 bits, with no other channel but straight alpha."
        )
