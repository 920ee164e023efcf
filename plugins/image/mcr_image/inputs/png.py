"""Read PNG, still or animated, at its full depth."""

import struct
from collections.abc import Iterator
from dataclasses import replace
from io import BytesIO
from typing import NamedTuple

import numpy as np
import png
from PIL import Image
from PIL.ImageFile import ImageFile
from PIL.PngImagePlugin import Blend, Disposal

from mcr_image.inputs.decoded import Decoded, decode, with_colour_key

#: A name and its data.
PngChunk = tuple[bytes, bytes]
SIZE = struct.Struct(">2I")  # the start of the header
CONTROL = struct.Struct(">5I2H2B")
SEQUENCE_NUMBER = struct.Struct(">I")
# Pillow keeps only the high byte of 16-bit colour. The opposite byte order decodes the low one.
LOW_BYTES = {"LA;16B": "RGBA", "RGB;16B": "RGB;16L", "RGBA;16B": "RGBA;16L"}


class FrameControl(NamedTuple):
    """The fcTL chunk, which comes before each frame of an animation."""

    sequence_number: int
    width: int
    height: int
    left: int
    top: int
    delay_numerator: int
    delay_denominator: int
    disposal: int
    blend: int


def read_chunks(content: bytes) -> list[PngChunk]:
    return list(png.Reader(bytes=content).chunks())


def joined(chunks: list[PngChunk]) -> bytes:
    """The file that has these chunks."""
    content = BytesIO()
    png.write_chunks(content, [*chunks, (b"IEND", b"")])
    return content.getvalue()


def frame_data(chunks: list[PngChunk]) -> list[tuple[FrameControl | None, list[bytes]]]:
    """Each frame's compressed pixels. One without a control is shown only where nothing moves."""
    frames: list[tuple[FrameControl | None, list[bytes]]] = [(None, [])]
    for name, data in chunks:
        if name == b"fcTL":
            frames.append((FrameControl(*CONTROL.unpack(data)), []))
        elif name == b"IDAT":
            frames[-1][1].append(data)
        elif name == b"fdAT":
            frames[-1][1].append(data[SEQUENCE_NUMBER.size :])
    return [(control, data) for control, data in frames if data]


def read_still(image: ImageFile) -> Decoded:
    """From a file that Pillow has opened, and not yet loaded."""
    raw_mode = str(image.tile[0].args)
    if raw_mode in ("L;2", "L;4") and "transparency" in image.info:
        # Pillow scales such pixels to 8 bits, but not the one that it calls transparent.
        image.info["transparency"] *= 255 // (2 ** int(raw_mode[-1]) - 1)
    if raw_mode not in LOW_BYTES:
        return decode(image)

    assert image.fp is not None
    again = Image.open(image.fp, formats=["PNG"])
    again.tile = [tile._replace(args=LOW_BYTES[raw_mode]) for tile in again.tile]
    if raw_mode == "LA;16B":
        planes = np.array(again).view(">u2").astype(np.uint16)
    else:
        planes = np.array(image) * np.uint16(256) + np.array(again)
    if "A" not in raw_mode:
        return with_colour_key(planes, image)
    return Decoded(planes[:, :, :-1], planes[:, :, -1:], image.info.get("icc_profile"))


def read_animation(content: bytes) -> Iterator[Decoded]:
    """Each frame as it is shown, by the rules of APNG in the PNG Specification, third edition.

    Pillow's own frames have at most 8 bits, and it blends their alpha as if it were a colour.
    """
    (_, header), *chunks = read_chunks(content)
    colour_chunks = [chunk for chunk in chunks if chunk[0] in (b"PLTE", b"tRNS", b"iCCP")]
    width, height = SIZE.unpack_from(header)
    canvas = None
    for control, data in frame_data(chunks):
        size = SIZE.pack(control.width, control.height) if control else header[: SIZE.size]
        frame_header = (b"IHDR", size + header[SIZE.size :])
        still = joined([frame_header, *colour_chunks, (b"IDAT", b"".join(data))])
        frame = read_still(Image.open(BytesIO(still), formats=["PNG"]))
        if control is None:
            yield frame
            continue

        planes = frame.pixels if frame.alpha is None else np.dstack([frame.pixels, frame.alpha])
        if canvas is None:
            canvas = np.zeros((height, width, planes.shape[2]), planes.dtype)
        area = canvas[control.top :, control.left :][: control.height, : control.width]
        before = area.copy()
        blends = control.blend == Blend.OP_OVER and frame.alpha is not None
        area[:] = _over(planes, before) if blends else planes

        shown = canvas.copy()
        if frame.alpha is None:
            yield replace(frame, pixels=shown)
        else:
            yield replace(frame, pixels=shown[:, :, :-1], alpha=shown[:, :, -1:])
        if control.disposal != Disposal.OP_NONE:
            area[:] = before if control.disposal == Disposal.OP_PREVIOUS else 0


def _over(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """Porter and Duff's operator, for planes that end in straight alpha."""
    opaque = np.iinfo(top.dtype).max
    top_share = top[:, :, -1:] / opaque
    bottom_share = bottom[:, :, -1:] / opaque * (1 - top_share)
    cover = top_share + bottom_share
    colours = (top * top_share + bottom * bottom_share) / np.where(cover > 0, cover, 1)
    blended = np.dstack([colours[:, :, :-1], cover * opaque]).round().astype(top.dtype)
    return np.where(top_share > 0, blended, bottom)
