"""PNG: new pixel data between the original's own chunks, or a JPEG's metadata as chunks."""

import struct
import zlib
from itertools import count

import numpy as np
from PIL import Image
from PIL.ImageFile import ImageFile
from PIL.PngImagePlugin import Blend, Disposal

from mcr_image.inputs.png import CONTROL, SEQUENCE_NUMBER, PngChunk, frame_data, joined, read_chunks
from mcr_image.outputs.exif import PREFIX, without_thumbnail
from mcr_image.outputs.samples import FilledFrame, at_depth, keyed, palette_indices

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
SAFE_TO_COPY = b"PLTE tRNS gAMA cHRM sRGB iCCP cICP mDCV cLLI sBIT bKGD sPLT sCAL pCAL tIME".split()
#: These hold colours in the file's own depth and colour type.
OF_COLOUR_TYPE = (b"PLTE", b"tRNS", b"sBIT", b"bKGD")
METRES_PER_INCH = 0.0254


def encode_png(original: ImageFile, frame: FilledFrame) -> bytes:
    planes = frame.planes
    if original.format == "PNG":
        assert original.fp is not None
        original.fp.seek(0)
        (_, header), *chunks = read_chunks(original.fp.read())
        depth, kind = HEADER.unpack(header)[2:4]
    else:
        chunks = _metadata_chunks(original)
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


def encode_apng(original: bytes, frames: list[FilledFrame]) -> bytes:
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


def _kept(chunks: list[PngChunk]) -> list[PngChunk]:
    return [
        (name, without_thumbnail(data) if name == b"eXIf" else data)
        for name, data in chunks
        if name[3:].islower() or name in SAFE_TO_COPY
    ]


def _deflated(planes: np.ndarray, depth: int) -> bytes:
    """The compressed pixel data, in which each row is its difference from the row above."""
    rows = np.diff(_packed(planes, depth), axis=0, prepend=np.uint8(0))
    # For photos, this strategy gives files as small as the default does, and is faster.
    deflate = zlib.compressobj(strategy=zlib.Z_RLE)
    return deflate.compress(np.insert(rows, 0, UP_FILTER, axis=1).data) + deflate.flush()


def _packed(samples: np.ndarray, depth: int) -> np.ndarray:
    """The bytes of each row, with each sample's highest bit first."""
    rows = samples.reshape(len(samples), -1)
    if depth >= 8:
        return np.ascontiguousarray(rows, rows.dtype.newbyteorder(">")).view(np.uint8)
    bits = np.unpackbits(rows.astype(np.uint8)[..., None], axis=2)[..., -depth:]
    return np.packbits(bits.reshape(len(rows), -1), axis=1)


def _metadata_chunks(jpeg: Image.Image) -> list[PngChunk]:
    info = jpeg.info
    chunks = []
    if profile := info.get("icc_profile"):
        chunks.append((b"iCCP", b"ICC Profile\0\0" + zlib.compress(profile)))
    if exif := info.get("exif"):
        chunks.append((b"eXIf", exif.removeprefix(PREFIX)))
    if dpi := info.get("dpi"):
        per_metre = [round(dots / METRES_PER_INCH) for dots in dpi]
        chunks.append((b"pHYs", struct.pack(">2IB", *per_metre, 1)))
    if xmp := info.get("xmp"):
        chunks.append((b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0" + xmp))
    if comment := info.get("comment"):
        chunks.append((b"tEXt", b"Comment\0" + comment.replace(b"\0", b"")))
    return chunks
