"""TIFF: new pixels in a copy of the original file.

tifffile encodes the pixels and changes the tags, but they are put back into the original's bytes.
A file that it wrote anew would lack the EXIF directory, and the tags in which microscopes point
into the file by position. So nothing moves here but compressed pixels.
"""

import struct
import zlib
from collections import Counter
from io import SEEK_END, BytesIO
from itertools import islice
from typing import Any

import numpy as np
from PIL import Image
from PIL.ExifTags import Base as Tag
from tifffile import COMPRESSION, DATATYPE, PHOTOMETRIC, PREDICTOR, TiffPage, TiffWriter

from mcr_image.inputs.tiff import Directory, contents, opened
from mcr_image.outputs.samples import FilledFrame, at_depth, nearest_entries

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


def encode_tiff(original: bytes, frames: list[FilledFrame]) -> bytes:
    """The original file, with these frames as its pages."""
    content = BytesIO(original)
    with opened(content) as tiff:
        directories = contents(tiff)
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


def _samples(directory: Directory, frames: list[FilledFrame]) -> np.ndarray:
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
    copy: Directory, original: Directory, filled: np.ndarray, frames: list[FilledFrame]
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
        has_gaps = any(frame.holes.any() for frame in frames)
        return np.zeros_like(samples) if has_gaps else samples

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
        content.write(stored.astype(stored.dtype.newbyteorder(ifd.parent.byteorder)).tobytes())
        return

    old_places = list(zip(ifd.dataoffsets, ifd.databytecounts, strict=True))
    is_compressed = ifd.compression != COMPRESSION.NONE
    is_packed = ifd.bitspersample != 8 * stored.itemsize
    usual_predictor = PREDICTOR.FLOATINGPOINT if stored.dtype.kind == "f" else PREDICTOR.HORIZONTAL
    keeps_predictor = is_compressed and not is_packed and ifd.predictor == usual_predictor
    if is_compressed and not is_packed:
        predictor = usual_predictor if keeps_predictor else None
        segments = _segments(ifd, stored[0], compression="zlib", predictor=predictor)
    else:
        segments = _segments(ifd, stored[0], bitspersample=ifd.bitspersample)
        if is_compressed:  # tifffile does not compress samples that it packs into parts of bytes.
            segments = [zlib.compress(segment) for segment in segments]

    if is_compressed:
        ifd.tags["Compression"].overwrite(COMPRESSION.ADOBE_DEFLATE)
    if "Predictor" in ifd.tags and not keeps_predictor:
        ifd.tags["Predictor"].overwrite(PREDICTOR.NONE)
    if ifd.photometric == PHOTOMETRIC.YCBCR:  # JPEG's decoder gave RGB.
        ifd.tags["PhotometricInterpretation"].overwrite(PHOTOMETRIC.RGB)

    offsets = _place(content, segments, old_places, uses)
    lengths = [len(segment) for segment in segments]
    if list(zip(offsets, lengths, strict=True)) != old_places:
        kind = "Tile" if "TileOffsets" in ifd.tags else "Strip"
        dtype = DATATYPE.LONG8 if ifd.parent.is_bigtiff else DATATYPE.LONG
        ifd.tags[f"{kind}Offsets"].overwrite(offsets, dtype=dtype)
        ifd.tags[f"{kind}ByteCounts"].overwrite(lengths, dtype=dtype)


def _segments(ifd: TiffPage, stored: np.ndarray, **encoding: Any) -> list[bytes]:
    """The strips or tiles of (planes, depth, height, width, channels), as tifffile encodes them.

    They are taken from a scratch file. Tiles go into it as strips of one tall image, since tifffile
    writes only tiles whose sides are multiples of 16, and some files have others.
    """
    images = stored.reshape(-1, *stored.shape[2:])
    n_rows = ifd.rowsperstrip
    if ifd.is_tiled:
        images = _stacked_tiles(stored, ifd.tiledepth, ifd.tilelength, ifd.tilewidth)[None]
        n_rows = ifd.tiledepth * ifd.tilelength
    # Packed bits have one order, whatever that of the file's bytes.
    is_packed = ifd.bitspersample != 8 * stored.itemsize
    byteorder = None if is_packed else ifd.parent.byteorder

    scratch = BytesIO()
    with TiffWriter(scratch, bigtiff=True, byteorder=byteorder) as writer:
        for image in images:
            has_channels = image.shape[2] > 1
            writer.write(
                image if has_channels else image[:, :, 0],
                photometric="minisblack",
                planarconfig="contig" if has_channels else None,
                rowsperstrip=n_rows,
                metadata=None,
                maxworkers=1,
                **encoding,
            )
    scratch.seek(0)
    with opened(scratch) as tiff:
        return [
            scratch.getbuffer()[offset : offset + length].tobytes()
            for page in tiff.pages
            for offset, length in zip(page.dataoffsets, page.databytecounts, strict=True)
        ]


def _stacked_tiles(stored: np.ndarray, depth: int, height: int, width: int) -> np.ndarray:
    """All the tiles in the file's order, one below the other, as (rows, width, channels)."""
    lacking = -np.array(stored.shape[1:4]) % (depth, height, width)
    padded = np.pad(stored, [(0, 0), *((0, count) for count in lacking), (0, 0)])
    _, _, full_height, full_width, channels = padded.shape
    n_down = full_height // height
    n_across = full_width // width
    tiles = padded.reshape(-1, depth, n_down, height, n_across, width, channels)
    return tiles.transpose(0, 2, 4, 1, 3, 5, 6).reshape(-1, width, channels)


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
