"""Write filled pixels into a copy of their file, with its format, depth and metadata."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image, JpegImagePlugin
from PIL.ExifTags import Base as Tag
from PIL.ImageFile import ImageFile

from mcr_core import MCRError, atomic_path
from mcr_image.inputs.collection import Picture
from mcr_image.inputs.decoded import as_stored
from mcr_image.inputs.files import DAMAGE, FORMATS, damaged, opened
from mcr_image.outputs.exif import without_thumbnail
from mcr_image.outputs.gif import drawings, encode_gif
from mcr_image.outputs.png import encode_apng, encode_png
from mcr_image.outputs.samples import FilledFrame, keyed, palette_indices
from mcr_image.outputs.tiff import encode_tiff
from mcr_image.outputs.webp import with_frames
from mcr_image.photos.imputers import DiffusionImputer
from mcr_image.photos.windows import ValueRange

#: In a lossless file, the quality only says how hard the encoder tries to make it small.
LOSSLESS_WEBP = {"lossless": True, "exact": True, "quality": 25}


def output_format(original: str, channels: int, keep_jpeg: bool) -> str:
    """JPEG would change the visible pixels, so it gives way to a lossless format."""
    if original != "JPEG" or keep_jpeg:
        return original
    return "TIFF" if channels == 4 else "PNG"


def suffix(source: Path, kind: str) -> str:
    """The source's suffix if that suits this format, and otherwise the format's usual one."""
    return source.suffix.lower() if source.suffix.lower() in FORMATS[kind] else FORMATS[kind][0]


def check_writable(pages: list[Picture]) -> None:
    """Refuse, before the work, an animation whose format could not keep its pixels."""
    is_animated_gif = len(pages) > 1 and pages[0].source.format == "GIF"
    if is_animated_gif and any(page.has_gaps for page in pages):
        list(drawings([_frame(page, page.pixels) for page in pages]))


def write(
    pages: list[Picture], filled: Sequence[np.ndarray], kind: str, path: Path, atomic: bool = True
) -> None:
    """Write the file of these pages to `path` in the format `kind`, with their filled pixels."""
    source = pages[0].source
    content = source.path.read_bytes()
    if kind != source.format or any(page.has_gaps for page in pages):
        frames = [_frame(page, pixels) for page, pixels in zip(pages, filled, strict=True)]
        try:
            content = _encode(content, frames, source.format, kind)
        except MCRError:
            raise
        except DAMAGE as error:  # bad metadata
            raise damaged(source.path, error) from error
    write_bytes(content, path, atomic)


def write_bytes(content: bytes, path: Path, atomic: bool = True) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_path(path) if atomic else nullcontext(path) as scratch:
        scratch.write_bytes(content)


def encoded(image: Image.Image, kind: str, **options: object) -> bytes:
    """The bytes of a file, from Pillow's writer for this format."""
    content = BytesIO()
    image.save(content, kind, **options)
    return content.getvalue()


def _encode(original: bytes, frames: list[FilledFrame], original_kind: str, kind: str) -> bytes:
    if original_kind == "TIFF":
        return encode_tiff(original, frames)
    image = opened(BytesIO(original))
    if len(frames) == 1:
        return STILL_ENCODERS[kind](image, frames[0])
    if kind == "PNG":
        return encode_apng(original, frames)
    if kind == "GIF":
        return encode_gif(image, frames)
    stills = [encoded(_image(image, frame), kind, **LOSSLESS_WEBP) for frame in frames]
    has_alpha = any((frame.planes[:, :, 3] < 255).any() for frame in frames)
    return with_frames(original, stills, has_alpha)


def _frame(page: Picture, pixels: np.ndarray) -> FilledFrame:
    pixels = page.restored(pixels)
    if page.source.alpha is not None:
        pixels = np.dstack([pixels, _filled_alpha(page)])
    orientation = page.source.orientation
    return FilledFrame(as_stored(pixels, orientation), as_stored(page.holes, orientation))


def _filled_alpha(picture: Picture) -> np.ndarray:
    """Opaque where transparency only marked the gaps. Otherwise it is missing too, and filled."""
    alpha = picture.source.alpha.copy()
    gaps = picture.holes
    opaque = np.iinfo(alpha.dtype).max
    clear = alpha[:, :, 0] == 0
    if picture.has_channel_gaps:
        return alpha
    if gaps.all() or (clear.any() and gaps[clear].all()):
        alpha[gaps] = opaque
    elif not (alpha == opaque).all():
        DiffusionImputer().fill_in_place(alpha, ValueRange(0, opaque), gaps, seed=0)
    return alpha


def _metadata(original: Image.Image) -> dict[str, object]:
    kept = {key: original.info.get(key) for key in ("icc_profile", "dpi", "xmp", "comment")}
    kept["exif"] = without_thumbnail(original.info.get("exif", b""))
    return {key: value for key, value in kept.items() if value}


def _image(original: Image.Image, frame: FilledFrame) -> Image.Image:
    """The frame as an image with the original's palette, or in its colour space."""
    if original.mode == "P":
        image = Image.fromarray(palette_indices(original, frame))
        image.putpalette(original.getpalette() or [])
        return image
    planes, holes = frame
    mode = "CMYK" if original.mode == "CMYK" else ("L", "LA", "RGB", "RGBA")[planes.shape[2] - 1]
    return Image.frombytes(mode, holes.shape[::-1], planes.tobytes())


def _jpeg(original: Image.Image, frame: FilledFrame) -> bytes:
    """With the original's quantisation and blocks, which is the re-encoding that changes least."""
    assert isinstance(original, JpegImagePlugin.JpegImageFile)
    return encoded(
        _image(original, frame),
        "JPEG",
        qtables=original.quantization,
        subsampling=JpegImagePlugin.get_sampling(original),
        progressive="progressive" in original.info,
        **_metadata(original),
    )


def _jpeg_as_tiff(original: Image.Image, frame: FilledFrame) -> bytes:
    """Uncompressed, since only then does Pillow write EXIF's own directory."""
    tags = original.getexif()
    if xmp := original.info.get("xmp"):
        tags[Tag.XMLPacket] = xmp
    kept = {key: original.info[key] for key in ("icc_profile", "dpi") if key in original.info}
    return encoded(_image(original, frame), "TIFF", exif=tags, **kept)


def _webp(original: Image.Image, frame: FilledFrame) -> bytes:
    return encoded(_image(original, frame), "WEBP", **LOSSLESS_WEBP, **_metadata(original))


def _bmp(original: Image.Image, frame: FilledFrame) -> bytes:
    image = _image(original, frame).convert(original.mode, dither=Image.Dither.NONE)
    return encoded(image, "BMP", **_metadata(original))


def _gif(original: Image.Image, frame: FilledFrame) -> bytes:
    clear = {key: value for key, value in original.info.items() if key == "transparency"}
    image = _image(original, frame)
    if image.mode == "LA":  # a palette of all greys, in order
        key = np.array(clear["transparency"])
        image = Image.fromarray(keyed(frame.planes[..., :1], frame.planes[..., 1:], key)[..., 0])
    return encoded(image, "GIF", optimize=False, **clear, **_metadata(original))


STILL_ENCODERS: dict[str, Callable[[ImageFile, FilledFrame], bytes]] = {
    "PNG": encode_png,
    "TIFF": _jpeg_as_tiff,
    "JPEG": _jpeg,
    "WEBP": _webp,
    "BMP": _bmp,
    "GIF": _gif,
}
