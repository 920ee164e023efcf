"""A file's EXIF, byte for byte but for its thumbnail, which would still show what was removed."""

import struct
from contextlib import suppress

from PIL import Image
from PIL.ExifTags import IFD, Base as Tag

PREFIX = b"Exif\0\0"
ENTRY_BYTES = 12


def without_thumbnail(content: bytes) -> bytes:
    """Nothing moves, since a camera maker's notes point into the block by position."""
    block = bytearray(content.removeprefix(PREFIX))
    order = "<" if block.startswith(b"II") else ">"
    with suppress(struct.error, SyntaxError, TypeError):  # a damaged block is passed on as it is
        exif = Image.Exif()
        exif.load(bytes(block))
        thumbnail = exif.get_ifd(IFD.IFD1)
        start = thumbnail.get(Tag.JpegIFOffset, 0)
        size = thumbnail.get(Tag.JpegIFByteCount, 0)
        block[start : start + size] = bytes(len(block[start : start + size]))

        # The link to the thumbnail's directory follows the entries of the first directory.
        [first] = struct.unpack_from(f"{order}I", block, 4)
        [count] = struct.unpack_from(f"{order}H", block, first)
        struct.pack_into("I", block, first + 2 + ENTRY_BYTES * count, 0)
    return content[: len(content) - len(block)] + block
