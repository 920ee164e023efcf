"""PNG: new pixel data between the original's own chunks, or a JPEG's metadata as chunks."""

import struct
import zlib
from io import BytesIO
from typing import Any

import numpy as np
import png

from mcr_image.outputs.exif import PREFIX, without_thumbnail
from mcr_image.outputs.samples import at_depth, keyed, packed, palette_indices

Chunk = tuple[bytes, bytes]
HEADER = struct.Struct(">2I5B")
GREY, RGB, PALETTE, UP_FILTER = 0, 2, 3, 2
# A chunk whose name ends in a capital depends on the pixels, and only known ones may be copied.
STILL_TRUE = b"PLTE tRNS gAMA cHRM sRGB iCCP cICP mDCV cLLI sBIT bKGD sPLT sCAL pCAL tIME".split()
INCH = 0.0254


def encode_png(original: Any, planes: np.ndarray, holes: np.ndarray) -> bytes:
    if original.format == "PNG":
        original.fp.seek(0)
        (_, header), *chunks = png.Reader(file=original.fp).chunks()
        depth, kind = HEADER.unpack(header)[2:4]
        chunks = [(name, data) for name, data in chunks if name[3:].islower() or name in STILL_TRUE]
    else:
        depth, kind, chunks = 8, RGB if planes.shape[2] == 3 else GREY, _chunks(original.info)
    chunks = [(name, without_thumbnail(data) if name == b"eXIf" else data) for name, data in chunks]

    if kind == PALETTE:
        planes = palette_indices(original, planes, holes)
    elif kind in (GREY, RGB) and planes.shape[2] % 2 == 0:
        key = np.frombuffer(dict(chunks)[b"tRNS"], ">u2")
        planes = keyed(at_depth(planes[..., :-1], depth), planes[..., -1:], key)
    else:
        planes = at_depth(planes, depth)
    rows = np.diff(packed(planes, depth), axis=0, prepend=np.uint8(0))
    deflate = zlib.compressobj(
        strategy=zlib.Z_RLE
    )  # for photos, as small as the default and faster
    pixels = deflate.compress(np.insert(rows, 0, UP_FILTER, axis=1).data) + deflate.flush()
    header = HEADER.pack(*holes.shape[::-1], depth, kind, 0, 0, 0)
    content = BytesIO()
    png.write_chunks(content, [(b"IHDR", header), *chunks, (b"IDAT", pixels), (b"IEND", b"")])
    return content.getvalue()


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
