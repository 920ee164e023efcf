"""Animated WebP, a frame at a time. Pillow's writer merges equal frames.

The layout is that of Google's WebP Container Specification.
"""

import struct
from collections.abc import Iterator

from mcr_image.inputs.files import WEBP_ALPHA
from mcr_image.outputs.exif import without_thumbnail

CHUNK_HEADER = struct.Struct("<4sI")
FILE_HEADER_BYTES = 12
# Where the canvas's size lies in the VP8X chunk, and a frame's duration in an ANMF chunk.
CANVAS_SIZE = slice(4, 10)
DURATION = slice(12, 15)
TOP_LEFT = bytes(6)
NO_BLENDING = b"\x02"


def with_frames(original: bytes, stills: list[bytes], has_alpha: bool) -> bytes:
    """The animation, with each frame replaced by a lossless file that covers the whole canvas."""
    chunks = list(_chunks(original))
    size = dict(chunks)[b"VP8X"][CANVAS_SIZE]
    if len(stills) != sum(name == b"ANMF" for name, _ in chunks):
        raise ValueError("one of its frames has no pixels")
    remaining = iter(stills)
    body = [b"WEBP"]
    for name, data in chunks:
        if name == b"ANMF":
            pixels = _chunk(b"VP8L", dict(_chunks(next(remaining)))[b"VP8L"])
            data = TOP_LEFT + size + data[DURATION] + NO_BLENDING + pixels
        elif name == b"VP8X" and has_alpha:
            data = bytes([data[0] | WEBP_ALPHA]) + data[1:]
        elif name == b"EXIF":
            data = without_thumbnail(data)
        body.append(_chunk(name, data))
    return _chunk(b"RIFF", b"".join(body))


def _chunks(content: bytes) -> Iterator[tuple[bytes, bytes]]:
    position = FILE_HEADER_BYTES
    _, length = CHUNK_HEADER.unpack_from(content)
    end = CHUNK_HEADER.size + length
    while position < end:
        name, length = CHUNK_HEADER.unpack_from(content, position)
        position += CHUNK_HEADER.size
        yield name, content[position : position + length]
        position += length + length % 2


def _chunk(name: bytes, data: bytes) -> bytes:
    return CHUNK_HEADER.pack(name, len(data)) + data + bytes(len(data) % 2)
