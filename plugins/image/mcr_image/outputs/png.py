"""PNG: new pixel data between the original's own chunks, or a JPEG's metadata as chunks."""

import struct
import zlib
from itertools import count
from typing import Any

import numpy as np
from PIL.PngImagePlugin import Blend, Disposal

from mcr_image.inputs.png import CONTROL, SEQUENCE_NUMBER, Chunk, frame_data, joined, read_chunks
from mcr_image.outputs.exif import PREFIX, without_thumbnail
from mcr_image.outputs.samples import Frame, at_depth, keyed, packed, palette_indices

HEADER = struct.Struct(">2I5B")
# The colour types of the PNG specification's header chunk.
GREY = 0
RGB = 2
PALETTE = 3
GREY_ALPHA = 4
RGB_ALPHA = 6

COLOUR_TYPES = {1: GREY, 2: GREY_ALPHA, 3: RGB, 4: RGB_ALPHA}  # by the number of planes
UP_FILTER = 2
# A chunk whose name ends in a capital depends on the pixels, and only known ones may be copied.
STILL_TRUE = b"PLTE tRNS gAMA cHRM sRGB iCCP cICP mDCV cLLI sBIT bKGD sPLT sCAL pCAL tIME".split()
OF_COLOUR_TYPE = (b"PLTE", b"tRNS", b"sBIT", b"bKGD")
INCH = 0.0254


def encode_png(original: Any, frame: Frame) -> bytes:
    planes = frame.planes
    if original.format == "PNG":
        original.fp.seek(0)
        (_, header), *chunks = read_chunks(original.fp.read())
        depth, kind = HEADER.unpack(header)[2:4]
    else:
        chunks = _chunks(original.info)
        depth = 8
        kind = COLOUR_TYPES[planes.shape[2]]

    if kind == PALETTE:
        planes = palette_indices(original, frame)
    elif kind in (GREY, RGB) and planes.shape[2] % 2 == 0:
        key = np.frombuffer(dict(chunks)[b"tRNS"], ">u2")
        planes = keyed(at_depth(planes[..., :-1], depth), planes[..., -1:], key)
    else:
        planes = at_depth(planes, depth)
    header = HEADER.pack(*frame.holes.shape[::-1], depth, kind, 0, 0, 0)
    return joined([(b"IHDR", header), *_kept(chunks), (b"IDAT", _deflated(planes, depth))])


def encode_apng(original: bytes, frames: list[Frame]) -> bytes:
    """Each frame whole, and without a palette, since blending may have made other colours."""
    (_, old_header), *old_chunks = read_chunks(original)
    height, width, channels = frames[0].planes.shape
    depth = 8 * frames[0].planes.itemsize
    kind = COLOUR_TYPES[channels]
    kept = _kept(old_chunks)
    if HEADER.unpack(old_header)[2:4] != (depth, kind):
        kept = [chunk for chunk in kept if chunk[0] not in OF_COLOUR_TYPE]
    header = HEADER.pack(width, height, depth, kind, 0, 0, 0)
    chunks = [(b"IHDR", header), (b"acTL", dict(old_chunks)[b"acTL"]), *kept]

    numbers = count()
    for frame, (control, _) in zip(frames, frame_data(old_chunks), strict=True):
        if control:
            delay = control.delay_numerator, control.delay_denominator
            whole = width, height, 0, 0
            fields = CONTROL.pack(next(numbers), *whole, *delay, Disposal.OP_NONE, Blend.OP_SOURCE)
            chunks.append((b"fcTL", fields))
        pixels = _deflated(frame.planes, depth)
        if frame is frames[0]:
            chunks.append((b"IDAT", pixels))
        else:
            chunks.append((b"fdAT", SEQUENCE_NUMBER.pack(next(numbers)) + pixels))
    return joined(chunks)


def _kept(chunks: list[Chunk]) -> list[Chunk]:
    return [
        (name, without_thumbnail(data) if name == b"eXIf" else data)
        for name, data in chunks
        if name[3:].islower() or name in STILL_TRUE
    ]


def _deflated(planes: np.ndarray, depth: int) -> bytes:
    rows = np.diff(packed(planes, depth), axis=0, prepend=np.uint8(0))
    deflate = zlib.compressobj(
        strategy=zlib.Z_RLE
    )  # for photos, as small as the default and faster
    return deflate.compress(np.insert(rows, 0, UP_FILTER, axis=1).data) + deflate.flush()


def _chunks(info: dict[str, Any]) -> list[Chunk]:
    chunks = []
    if profile := info.get("icc_profile"):
        chunks.append((b"iCCP", b"ICC Profile\0\0" + zlib.compress(profile)))
    if exif := info.get("exif"):
        chunks.append((b"eXIf", exif.removeprefix(PREFIX)))
    if dpi := info.get("dpi"):
        chunks.append((b"pHYs", struct.pack(">2IB", *(round(each / INCH) for each in dpi), 1)))
    if xmp := info.get("xmp"):
        chunks.append((b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0" + xmp))
    if comment := info.get("comment"):
        chunks.append((b"tEXt", b"Comment\0" + comment.replace(b"\0", b"")))
    return chunks
