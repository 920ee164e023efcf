"""TIFF: new pixels in a copy of the original file.

A file that tifffile wrote anew would lack the EXIF directory, and the tags in which microscopes
point into the file by position. So nothing moves here but compressed pixels.
"""

import struct
import zlib
from collections import Counter
from collections.abc import Iterator
from io import SEEK_END, BytesIO
from itertools import islice, product
from typing import Any

import numpy as np
from PIL import Image
from PIL.ExifTags import Base as Tag
from tifffile import COMPRESSION, DATATYPE, PHOTOMETRIC, TIFF, TiffPage

from mcr_image.inputs.tiff import Directory, layout, opened
from mcr_image.outputs.samples import Frame, at_depth, nearest_entries, packed

PHOTOSHOP_LAYERS = 37724
#: These describe how the old pixels were encoded, or hold Photoshop's copies of them.
OUTDATED = {
    Tag.FillOrder,
    Tag.T4Options,
    Tag.T6Options,
    Tag.JPEGTables,
    *range(Tag.JPEGProc, Tag.ReferenceBlackWhite + 1),
    Tag.ImageResources,
    PHOTOSHOP_LAYERS,
}


def encode_tiff(original: bytes, frames: list[Frame]) -> bytes:
    content = BytesIO(original)
    with opened(content) as tiff:
        directories = layout(tiff)
        remaining = iter(frames)
        filled = [list(islice(remaining, directory.count)) for directory in directories.full]
        # tifffile may decode a page by the tags of another, so all are read before any is changed.
        changes = [
            (directory, _samples(directory, pages))
            for directory, pages in zip(directories.full, filled, strict=True)
        ]
        for copy, place in directories.reduced:
            changes.append((copy, _reduced(copy, *changes[place], filled[place])))
        uses = Counter(offset for directory, _ in changes for offset in directory.ifd.dataoffsets)
        for directory, samples in changes:
            _replace_pixels(content, directory.ifd, directory.stored(samples), uses)
            _remove_outdated_tags(content, directory.ifd)
    return content.getvalue()


def _samples(directory: Directory, frames: list[Frame]) -> np.ndarray:
    """The directory's stored numbers, changed in the holes alone."""
    samples = directory.samples()
    palette = directory.palette
    for page, (planes, holes) in zip(samples, frames, strict=True):
        fills = planes[holes]
        if palette is not None:
            page[holes] = np.column_stack([nearest_entries(palette, fills[:, :3]), fills[:, 3:]])
            continue
        if directory.inverted:
            fills[:, 0] = ~fills[:, 0]
        page[holes] = at_depth(fills, directory.ifd.bitspersample)
    return samples


def _reduced(
    copy: Directory, original: Directory, filled: np.ndarray, frames: list[Frame]
) -> np.ndarray:
    """A thumbnail or a level, which must not go on showing what the gaps held.

    It is averaged anew where it shows a gap. If it is no plain reduction, it is blanked.
    """
    samples = copy.samples()
    count, height, width, channels = samples.shape
    full_height, full_width = filled.shape[1:3]
    same_kind = (count, channels, samples.dtype) == (len(filled), filled.shape[3], filled.dtype)
    same_shape = abs(height * full_width - width * full_height) < full_height + full_width
    if not (same_kind and same_shape and copy.palette is None and original.palette is None):
        return samples * (not any(frame.holes.any() for frame in frames))

    def shrunk(plane: np.ndarray) -> np.ndarray:
        image = Image.fromarray(plane.astype(np.float32))
        return np.asarray(image.resize((width, height), Image.Resampling.BOX))

    for small, large, frame in zip(samples, filled, frames, strict=True):
        holes = shrunk(frame.holes) > 0
        means = np.column_stack([shrunk(plane)[holes] for plane in np.moveaxis(large, 2, 0)])
        small[holes] = means if samples.dtype.kind == "f" else means.round()
    return samples


def _replace_pixels(
    content: BytesIO, ifd: TiffPage, stored: np.ndarray, uses: Counter[int]
) -> None:
    """Uncompressed pixels stay in their places. Any others are deflated, which loses nothing."""
    if len(stored) > 1:  # a run of pages, which is never compressed
        content.seek(ifd.dataoffsets[0])
        content.write(packed(stored, ifd.bitspersample, ifd.parent.byteorder).data)
        return

    segments = list(_segments(ifd, stored[0]))
    old_places = list(zip(ifd.dataoffsets, ifd.databytecounts, strict=True))
    if ifd.compression != COMPRESSION.NONE:
        segments = [zlib.compress(segment) for segment in segments]
        ifd.tags["Compression"].overwrite(COMPRESSION.ADOBE_DEFLATE)
    if ifd.photometric == PHOTOMETRIC.YCBCR:  # JPEG's decoder gave RGB
        ifd.tags["PhotometricInterpretation"].overwrite(PHOTOMETRIC.RGB)

    offsets = _place(content, segments, old_places, uses)
    kind = "Tile" if "TileOffsets" in ifd.tags else "Strip"
    dtype = DATATYPE.LONG8 if ifd.parent.is_bigtiff else DATATYPE.LONG
    if list(zip(offsets, map(len, segments), strict=True)) != old_places:
        ifd.tags[f"{kind}Offsets"].overwrite(offsets, dtype=dtype)
        ifd.tags[f"{kind}ByteCounts"].overwrite(list(map(len, segments)), dtype=dtype)


def _segments(ifd: TiffPage, stored: np.ndarray) -> Iterator[bytes]:
    """The strips or tiles of (planes, depth, height, width, channels), in the file's order."""
    size = (1, ifd.rowsperstrip, ifd.imagewidth)
    if ifd.is_tiled:
        size = (ifd.tiledepth, ifd.tilelength, ifd.tilewidth)
    starts = [range(0, side, step) for side, step in zip(stored.shape[1:4], size, strict=True)]
    for plane, z, y, x in product(stored, *starts):
        segment = plane[z : z + size[0], y : y + size[1], x : x + size[2]]
        if ifd.is_tiled:
            lacking = np.subtract((*size, segment.shape[3]), segment.shape)
            segment = np.pad(segment, [(0, count) for count in lacking])
        rows = segment.reshape(-1, *segment.shape[2:])
        order: Any = ifd.parent.byteorder
        if ifd.predictor > 1:
            rows = TIFF.PREDICTORS[ifd.predictor](np.ascontiguousarray(rows), axis=-2)
            order = order if ifd.predictor == 2 else "="  # that for floats orders the bytes itself
        yield packed(rows, ifd.bitspersample, order).tobytes()


def _place(
    content: BytesIO, segments: list[bytes], old_places: list[tuple[int, int]], uses: Counter[int]
) -> list[int]:
    """Erase the old segments, and put the new ones in their room or else at the file's end.

    Equal tiles may share an offset, as its `uses` show. That room is not free for any one of them.
    """
    rooms: list[range] = []
    for offset, length in old_places:
        content.seek(offset)
        content.write(bytes(length))
        if uses[offset] > 1:
            continue
        start = rooms.pop().start if rooms and rooms[-1].stop == offset else offset
        rooms.append(range(start, offset + length))

    offsets = []
    rooms.reverse()
    for segment in segments:
        while rooms and len(rooms[-1]) < len(segment):
            rooms.pop()
        if rooms:
            offsets.append(content.seek(rooms[-1].start))
            rooms[-1] = rooms[-1][len(segment) :]
        else:
            offsets.append(content.seek(0, SEEK_END))
        content.write(segment)
    return offsets


def _remove_outdated_tags(content: BytesIO, ifd: TiffPage) -> None:
    """tifffile changes a tag's value, but cannot take one out of its directory."""
    outdated = [tag for tag in ifd.tags if tag.code in OUTDATED]
    if not outdated:
        return
    form = ifd.parent.tiff
    for tag in outdated:
        tag.overwrite(bytes(tag.valuebytecount), dtype=DATATYPE.UNDEFINED)
    content.seek(ifd.offset)
    [count] = struct.unpack(form.tagnoformat, content.read(form.tagnosize))
    entries = {content.tell(): content.read(form.tagsize) for _ in range(count)}
    link = content.read(form.offsetsize)
    for tag in outdated:
        del entries[tag.offset]
    content.seek(ifd.offset)
    content.write(struct.pack(form.tagnoformat, len(entries)) + b"".join(entries.values()) + link)
