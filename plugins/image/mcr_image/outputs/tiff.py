"""TIFF: the original's tags over one strip. Pillow cannot write 16-bit colour itself."""

import zlib
from typing import Any

import numpy as np
from PIL.ExifTags import Base as Tag

from mcr_image.outputs.exif import PREFIX
from mcr_image.outputs.samples import at_depth, packed, palette_indices

NEGATIVE, GREY, RGB, PALETTE, CMYK = 0, 1, 2, 3, 5
RAW, DEFLATE, INCHES = 1, 8, 2
# These describe how the old pixels were laid out, or hold other copies of them.
OUTDATED = {
    *(Tag.FillOrder, Tag.PlanarConfiguration, Tag.Predictor, Tag.T4Options, Tag.T6Options),
    *(Tag.TileWidth, Tag.TileLength, Tag.TileOffsets, Tag.TileByteCounts, Tag.SubIFDs),
    *(Tag.JPEGTables, *range(Tag.JPEGProc, Tag.ReferenceBlackWhite + 1)),
    *(Tag.ImageResources, 37724),  # Photoshop's thumbnail and layers
}


def encode_tiff(original: Any, planes: np.ndarray, holes: np.ndarray) -> bytes:
    tags, (height, width, count), depth = original.getexif(), planes.shape, 8 * planes.itemsize
    changes = {tag: tags[tag] for tag in tags.keys() & {Tag.Orientation}}  # loading removes it
    if original.format == "TIFF":
        stored = original.tag_v2.get(Tag.BitsPerSample, [1])[0]
        depth = stored if stored < 8 else depth
    else:
        changes |= _tags(original.info)
    kind = CMYK if original.mode == "CMYK" else RGB if count > 2 else GREY
    if original.mode == "P":
        planes, count, kind = palette_indices(original, planes, holes), 1, PALETTE
    elif original.format == "TIFF" and tags.get(Tag.PhotometricInterpretation) == NEGATIVE:
        # Pillow inverts such grey as it reads it, unless it has 16 bits.
        planes, kind = planes if depth > 8 else at_depth(~planes, depth), NEGATIVE
    else:
        planes = at_depth(planes, depth)
    compression = RAW if tags.get(Tag.Compression) == RAW else DEFLATE
    strip = packed(planes, depth, tags.endian or ">").tobytes()
    strip = strip if compression == RAW else zlib.compress(strip, level=3)
    for tag in OUTDATED & tags.keys():
        del tags[tag]
    tags.update(changes)
    tags.update(
        {
            Tag.ImageWidth: width,
            Tag.ImageLength: height,
            Tag.BitsPerSample: (depth,) * count,
            Tag.SamplesPerPixel: count,
            Tag.PhotometricInterpretation: kind,
            Tag.Compression: compression,
            Tag.RowsPerStrip: height,
            Tag.StripByteCounts: len(strip),
            Tag.StripOffsets: 0,  # counted from the end of the tags
        }
    )
    tags.bigtiff = False
    return tags.tobytes().removeprefix(PREFIX) + strip


def _tags(info: dict[str, Any]) -> dict[int, Any]:
    """A JPEG's metadata."""
    tags = {Tag.InterColorProfile: info.get("icc_profile"), Tag.XMLPacket: info.get("xmp")}
    if dpi := info.get("dpi"):
        tags |= {Tag.XResolution: dpi[0], Tag.YResolution: dpi[1], Tag.ResolutionUnit: INCHES}
    return {tag: value for tag, value in tags.items() if value}
