"""Find and read image files, keeping every value of every page."""

import os
import struct
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import IO, TypeGuard

import png
from PIL import Image, ImageSequence, UnidentifiedImageError
from PIL.ExifTags import Base as Tag
from PIL.ImageFile import ImageFile
from PIL.MpoImagePlugin import MpoImageFile

from mcr_core import MCRError, is_url, location
from mcr_image.inputs import tiff
from mcr_image.inputs.decoded import MAX_PIXELS, Decoded, check_size, decode, upright
from mcr_image.inputs.png import read_animation, read_still

FORMATS = {
    "PNG": (".png", ".apng"),
    "JPEG": (".jpg", ".jpeg"),
    "TIFF": (".tif", ".tiff"),
    "WEBP": (".webp",),
    "BMP": (".bmp",),
    "GIF": (".gif",),
}
SUFFIXES = tuple(suffix for suffixes in FORMATS.values() for suffix in suffixes)
KINDS = "PNG, JPEG, TIFF, WebP, BMP or GIF"
MASK_ENDING = "_mask"
#: What the libraries raise for a damaged file. The codecs of TIFF raise RuntimeError.
DAMAGE = (
    png.Error,
    struct.error,
    SyntaxError,
    EOFError,
    RuntimeError,
    ValueError,
    TypeError,
    LookupError,
    ZeroDivisionError,
)
#: The place of the byte of flags in an animated WebP, and its flag for alpha.
WEBP_FLAGS = 20
WEBP_ALPHA = 0x10
#: The tag that lists the pictures within a JPEG.
MP_ENTRIES = 0xB002


def is_path(item: object) -> TypeGuard[Path]:
    """Whether it is a path, or a URL from `location`."""
    return isinstance(item, os.PathLike) or is_url(item)


def plain(path: Path) -> Path:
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
    tree = os.walk(folder) if isinstance(folder, Path) else folder.walk()  # The latter is a URL.
    for top, folders, names in tree:
        parent = location(top)
        folders[:] = [name for name in folders if _wanted(parent / name, skipped)]
        images = (parent / name for name in names if name.lower().endswith(SUFFIXES))
        found += [path for path in images if _wanted(path, skipped)]
    if not found:
        raise MCRError(f"{folder} holds no {KINDS} file. Convert other formats to PNG.")
    return sorted(found)


def _wanted(path: Path, skipped: set[Path]) -> bool:
    return not path.name.startswith((".", "__MACOSX")) and path.resolve() not in skipped


def damaged(path: Path, error: Exception) -> MCRError:
    cause = "" if isinstance(error, UnidentifiedImageError) else f" ({error})"
    return MCRError(f"{path} is damaged, or is no {KINDS} file{cause}. Remove or replace it.")


def opened(file: IO[bytes]) -> ImageFile:
    """Any format but TIFF, of which Pillow knows too few kinds."""
    return Image.open(file, formats=[kind for kind in FORMATS if kind != "TIFF"])


def read_pages(path: Path) -> list[Decoded]:
    """The pages of a stack, the frames of an animation as they are shown, or the one image."""
    with _reading(path) as file:
        pages = tiff.read_tiff(file, path) if _is_tiff(file) else _read_frames(file, path)
    return [replace(page, path=path.absolute()) for page in pages]


def page_sizes(path: Path) -> list[tuple[int, int]]:
    """The height and width of each page as it is stored, without decoding any."""
    with _reading(path) as file:
        if _is_tiff(file):
            return tiff.page_sizes(file)
        image = opened(file)
        return [(image.height, image.width)] * frame_count(image)


def frame_count(image: Image.Image) -> int:
    """The further pictures within a camera's JPEG are previews and maps of depth or gain."""
    return 1 if image.format == "MPO" else getattr(image, "n_frames", 1)


@contextmanager
def _reading(path: Path) -> Iterator[IO[bytes]]:
    """The open file. Whatever a library raises of it becomes a message that names it."""
    try:
        quiet = warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning)
        with quiet, path.open("rb") as file:
            yield file
    except MCRError:
        raise
    except Image.DecompressionBombError:
        raise MCRError(
            f"{path} is over the limit of {MAX_PIXELS:,} pixels. Crop it or scale it down."
        ) from None
    except FileNotFoundError:
        raise MCRError(f"There is no file {path}. Check the path.") from None
    except (OSError, *DAMAGE) as error:
        raise damaged(path, error) from error


def _is_tiff(file: IO[bytes]) -> bool:
    start = file.read(4)
    file.seek(0)
    return start in tiff.SIGNATURES


def _read_frames(file: IO[bytes], path: Path) -> list[Decoded]:
    image = opened(file)
    count = frame_count(image)
    area = image.width * image.height
    check_size(path, area, count * area * 4)  # a frame may have up to four channels
    kind = str(image.format)
    if isinstance(image, MpoImageFile):
        _check_one_view(image, path)
        kind = "JPEG"

    if kind == "PNG" and count > 1:
        file.seek(0)
        frames = list(read_animation(file.read()))
    elif kind == "PNG":
        frames = [read_still(image)]
    elif kind == "GIF" and count > 1:  # Pillow's mode changes from frame to frame
        frames = [decode(frame.convert("RGBA")) for frame in ImageSequence.Iterator(image)]
    elif count > 1:
        # WebP's flag may be off though the frames leave the canvas bare, and Pillow goes by it.
        file.seek(0)
        content = bytearray(file.read())
        content[WEBP_FLAGS] |= WEBP_ALPHA
        frames = [decode(frame) for frame in ImageSequence.Iterator(opened(BytesIO(content)))]
    else:
        frames = [decode(image)]
    orientation = image.getexif().get(Tag.Orientation)
    return [_turned(replace(frame, format=kind), orientation) for frame in frames]


def _turned(frame: Decoded, orientation: int | None) -> Decoded:
    pixels = upright(frame.pixels, orientation)
    alpha = None if frame.alpha is None else upright(frame.alpha, orientation)
    return replace(frame, pixels=pixels, alpha=alpha, orientation=orientation)


def _check_one_view(image: MpoImageFile, path: Path) -> None:
    """Refuse a stereo pair or a panorama, since the output could hold only its first view."""
    assert image.mpinfo is not None
    for entry in image.mpinfo[MP_ENTRIES][1:]:
        if entry["Attribute"]["MPType"].startswith("Multi-Frame"):
            raise MCRError(
                f"{path} holds several views, and its output could hold only one. Save each view "
                "as a file, or all as one TIFF."
            )
