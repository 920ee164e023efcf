"""Write filled pixels into a copy of their file, with its format, depth and metadata."""

import struct
from collections.abc import Callable
from contextlib import nullcontext
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import png
from PIL import Image, JpegImagePlugin

from mcr_core import atomic_path
from mcr_image.inputs.collection import Picture
from mcr_image.inputs.files import FORMATS, as_stored, damaged, opened
from mcr_image.outputs.exif import without_thumbnail
from mcr_image.outputs.png import encode_png
from mcr_image.outputs.samples import keyed, palette_indices
from mcr_image.outputs.tiff import encode_tiff
from mcr_image.photos.repair import DIFFUSION, fill_in

#: From the original, the new planes as they are stored, and where those have changed.
Encoder = Callable[[Any, np.ndarray, np.ndarray], bytes]


def output_format(original: str, channels: int, keep_jpeg: bool) -> str:
    """JPEG would change the visible pixels, so it gives way to a lossless format."""
    if original != "JPEG" or keep_jpeg:
        return original
    return "TIFF" if channels == 4 else "PNG"


def suffix(source: Path, kind: str) -> str:
    return source.suffix.lower() if source.suffix.lower() in FORMATS[kind] else FORMATS[kind][0]


def write(picture: Picture, pixels: np.ndarray, kind: str, path: Path, atomic: bool = True) -> None:
    image = picture.source
    if image.alpha is not None:
        pixels = np.dstack([pixels, _filled_alpha(picture)])
    planes, holes = (as_stored(each, image.orientation) for each in (pixels, picture.holes))
    try:
        with opened(image.path) as original:
            content = ENCODERS[kind](original, planes, holes)
    except (png.Error, struct.error, SyntaxError, TypeError, ValueError) as error:  # bad metadata
        raise damaged(image.path, error) from error
    write_bytes(content, path, atomic)


def write_bytes(content: bytes, path: Path, atomic: bool = True) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_path(path) if atomic else nullcontext(path) as scratch:
        scratch.write_bytes(content)


def encoded(image: Image.Image, kind: str, **options: Any) -> bytes:
    image.save(content := BytesIO(), kind, **options)
    return content.getvalue()


def _filled_alpha(picture: Picture) -> np.ndarray:
    """Opaque where transparency only marked the gaps. Otherwise it is missing too, and filled."""
    alpha, gaps = picture.source.alpha.copy(), picture.holes
    opaque, clear = np.iinfo(alpha.dtype).max, alpha[:, :, 0] == 0
    if picture.has_channel_gaps:
        return alpha
    if gaps.all() or (clear.any() and gaps[clear].all()):
        alpha[gaps] = opaque
    else:
        fill_in(alpha, (0, opaque), gaps, DIFFUSION, seed=0)
    return alpha


def _metadata(original: Image.Image) -> dict[str, Any]:
    kept = {key: original.info.get(key) for key in ("icc_profile", "dpi", "xmp", "comment")}
    kept["exif"] = without_thumbnail(original.info.get("exif", b""))
    return {key: value for key, value in kept.items() if value}


def _image(original: Image.Image, planes: np.ndarray, holes: np.ndarray) -> Image.Image:
    if original.mode == "P":
        image = Image.fromarray(palette_indices(original, planes, holes))
        image.putpalette(original.getpalette() or [])
        return image
    mode = "CMYK" if original.mode == "CMYK" else ("L", "LA", "RGB", "RGBA")[planes.shape[2] - 1]
    return Image.frombytes(mode, holes.shape[::-1], planes.tobytes())


def _jpeg(original: Any, planes: np.ndarray, holes: np.ndarray) -> bytes:
    """With the original's quantisation and blocks, which is the re-encoding that changes least."""
    return encoded(
        _image(original, planes, holes),
        "JPEG",
        qtables=original.quantization,
        subsampling=JpegImagePlugin.get_sampling(original),
        progressive="progressive" in original.info,
        **_metadata(original),
    )


def _webp(original: Image.Image, planes: np.ndarray, holes: np.ndarray) -> bytes:
    options = {"lossless": True, "exact": True, "quality": 25}  # here, quality is effort
    return encoded(_image(original, planes, holes), "WEBP", **options, **_metadata(original))


def _bmp(original: Image.Image, planes: np.ndarray, holes: np.ndarray) -> bytes:
    image = _image(original, planes, holes).convert(original.mode, dither=Image.Dither.NONE)
    return encoded(image, "BMP", **_metadata(original))


def _gif(original: Image.Image, planes: np.ndarray, holes: np.ndarray) -> bytes:
    clear = {key: value for key, value in original.info.items() if key == "transparency"}
    image = _image(original, planes, holes)
    if image.mode == "LA":  # a palette of all greys, in order
        key = np.array(clear["transparency"])
        image = Image.fromarray(keyed(planes[..., :1], planes[..., 1:], key)[..., 0])
    return encoded(image, "GIF", optimize=False, **clear, **_metadata(original))


ENCODERS: dict[str, Encoder] = {
    "PNG": encode_png,
    "TIFF": encode_tiff,
    "JPEG": _jpeg,
    "WEBP": _webp,
    "BMP": _bmp,
    "GIF": _gif,
}
