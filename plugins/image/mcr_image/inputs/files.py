"""Read and write image files, keeping every visible value."""

import os
import warnings
import zlib
from collections.abc import Collection
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

import numpy as np
import png
from PIL import ExifTags, Image

from mcr_core import MCRError, atomic_path

SUFFIXES, FORMATS = (".png", ".jpg", ".jpeg"), ("PNG", "JPEG", "WEBP", "BMP", "GIF")
MAX_PIXELS = 120_000_000
MASK_ENDING = "_mask"
# Pillow keeps only the high byte of 16-bit colour. These raw modes decode the rest of the file.
LOW_BYTES = {"RGB;16B": "RGB;16L", "RGBA;16B": "RGBA;16L", "LA;16B": "RGBA"}


@dataclass(frozen=True)
class Decoded:
    pixels: np.ndarray  #: (height, width, 1 or 3), upright
    alpha: np.ndarray | None = None  #: (height, width, 1)
    profile: bytes | None = None  #: the ICC colour profile
    format: str | None = None


def image_files(folder: Path, without: Collection[Path] = ()) -> list[Path]:
    """The images in a folder and below it, apart from hidden ones and those in `without`."""
    if not folder.exists():
        raise MCRError(f"There is no file or folder {folder}. Check the path.")
    if folder.is_file():
        return [folder]
    skipped = {path.resolve() for path in without} - {folder.resolve()}
    found = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if _wanted(Path(parent, name), skipped)]
        images = (Path(parent, name) for name in names if name.lower().endswith(SUFFIXES))
        found += [path for path in images if _wanted(path, skipped)]
    if not found:
        raise MCRError(f"{folder} holds no PNG or JPEG file. Convert other formats to PNG.")
    return sorted(found)


def _wanted(path: Path, skipped: set[Path]) -> bool:
    return not path.name.startswith((".", "__MACOSX")) and path.resolve() not in skipped


def read(path: Path) -> Decoded:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            with Image.open(path, formats=FORMATS) as image:
                if image.width * image.height > MAX_PIXELS:
                    raise Image.DecompressionBombError
                deep = image.format == "PNG" and image.tile[0].args in LOW_BYTES
                decoded = _deep(image, path) if deep else decode(image)
                turn = image.getexif().get(ExifTags.Base.Orientation)
    except Image.DecompressionBombError:
        raise MCRError(
            f"{path} is over the limit of {MAX_PIXELS:,} pixels. Crop it or scale it down."
        ) from None
    except FileNotFoundError:
        raise MCRError(f"There is no file {path}. Check the path.") from None
    except (OSError, SyntaxError, ValueError, IndexError) as error:
        raise MCRError(
            f"{path} is damaged, or is no PNG or JPEG file ({error}). Remove or replace it."
        ) from error
    alpha = None if decoded.alpha is None else _upright(decoded.alpha, turn)
    return Decoded(_upright(decoded.pixels, turn), alpha, decoded.profile)


def decode(image: Image.Image) -> Decoded:
    """Palettes become colour or grey, and any kind of transparency becomes alpha."""
    profile = image.info.get("icc_profile") if image.mode != "CMYK" else None
    if image.mode.startswith(("I", "F")):
        return _keyed(np.array(image)[:, :, None], image)
    grey = image.mode in ("1", "L", "LA")
    mode = ("L" if grey else "RGB") + "A" * image.has_transparency_data
    planes = np.atleast_3d(np.array(image.convert(mode)))
    if image.has_transparency_data:
        return Decoded(planes[:, :, :-1], planes[:, :, -1:], profile)
    return Decoded(planes, None, profile)


def _deep(image: Image.Image, path: Path) -> Decoded:
    mode = str(image.tile[0].args)  # type: ignore[attr-defined]
    with Image.open(path) as again:
        again.tile = [tile._replace(args=LOW_BYTES[mode]) for tile in again.tile]
        high, low = np.array(image), np.array(again)
    planes = low.view(">u2").astype(np.uint16) if mode == "LA;16B" else high * np.uint16(256) + low
    if mode == "RGB;16B":
        return _keyed(planes, image)
    return Decoded(planes[:, :, :-1], planes[:, :, -1:], image.info.get("icc_profile"))


def _keyed(pixels: np.ndarray, image: Image.Image) -> Decoded:
    """A PNG without alpha may name one colour as transparent."""
    alpha = None
    if "transparency" in image.info:
        alpha = (pixels != image.info["transparency"]).any(axis=2, keepdims=True) * np.uint16(65535)
    return Decoded(pixels, alpha, image.info.get("icc_profile"))


def _upright(planes: np.ndarray, orientation: object) -> np.ndarray:
    if orientation in (5, 6, 7, 8):
        planes = planes.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        planes = planes[:, ::-1]
    return planes[::-1] if orientation in (3, 4, 7, 8) else planes


def write(image: Decoded, path: Path) -> None:
    """Write a PNG file, since JPEG would change the visible pixels."""
    planes = image.pixels if image.alpha is None else np.dstack([image.pixels, image.alpha])
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_path(path) as scratch:
        if planes.dtype == np.uint8:
            flat = planes[:, :, 0] if planes.shape[2] == 1 else planes
            Image.fromarray(flat).save(scratch, "PNG", icc_profile=image.profile, compress_level=3)
        else:
            with scratch.open("wb") as file:
                png.write_chunks(file, _deep_chunks(planes, image.profile))


def _deep_chunks(planes: np.ndarray, profile: bytes | None) -> list[tuple[bytes, bytes]]:
    height, width, count = planes.shape
    writer = png.Writer(width, height, greyscale=count < 3, alpha=count % 2 == 0, bitdepth=16)
    writer.write_packed(plain := BytesIO(), (row.astype(">u2").tobytes() for row in planes))
    header, *rest = png.Reader(bytes=plain.getvalue()).chunks()
    colours = [(b"iCCP", b"ICC Profile\0\0" + zlib.compress(profile))] if profile else []
    return [header, *colours, *rest]
