"""Read TIFF: tell its pages from their reduced copies, and decode them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO

import numpy as np
from tifffile import (
    COMPRESSION,
    EXTRASAMPLE,
    PHOTOMETRIC,
    TiffFile,
    TiffPage,
    TiffPageSeries,
)

from mcr_core import MCRError
from mcr_image.inputs.decoded import Decoded, check_size, upright

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
GREY = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
COLOUR = (PHOTOMETRIC.RGB, PHOTOMETRIC.SEPARATED, PHOTOMETRIC.PALETTE)
JPEG = (COMPRESSION.JPEG, COMPRESSION.OJPEG)
#: A smooth lookup table climbs by far less than this between two entries: an eighth of its range.
MAX_LOOKUP_STEP = 32


@dataclass(frozen=True)
class Directory:
    """One image file directory (IFD), which holds one page or several of a size."""

    ifd: TiffPage
    holds_array: bool  #: a scientific program wrote it, so its numbers count and not their colours
    planes_are_pages: bool
    run: TiffPageSeries | None  #: further pages that follow its pixels, and have no IFD

    @property
    def count(self) -> int:
        """Of its pages."""
        return (self.run or self.ifd).size // (self.area * self.channels)

    @property
    def area(self) -> int:
        return self.ifd.imagelength * self.ifd.imagewidth

    @property
    def channels(self) -> int:
        return 1 if self.planes_are_pages else self.ifd.samplesperpixel

    @cached_property
    def palette(self) -> np.ndarray | None:
        """(entries, 3), of 8 bits. A smooth lookup table only tints intensities, and is none."""
        if self.ifd.photometric != PHOTOMETRIC.PALETTE:
            return None
        entries = np.transpose(self.ifd.tags["ColorMap"].value).astype(int)
        entries = entries >> 8 if entries.max() > 255 else entries
        steps = np.abs(np.diff(entries[1:-1], axis=0))  # its ends may mark saturation
        if self.holds_array and steps.size and steps.max() <= MAX_LOOKUP_STEP:
            return None
        return entries.astype(np.uint8)

    @property
    def inverted(self) -> bool:
        """Whether its numbers are turned round, so that white is high as in other formats."""
        white_is_zero = self.ifd.photometric == PHOTOMETRIC.MINISWHITE
        return white_is_zero and self.ifd.bitspersample <= 8 and not self.holds_array

    def samples(self) -> np.ndarray:
        """The stored numbers, as (pages, height, width, channels)."""
        stored = (self.run or self.ifd).asarray(maxworkers=1).reshape(-1, *self.ifd.shaped)
        if not self.planes_are_pages:
            stored = np.moveaxis(stored, 1, -1)
        samples = stored.reshape(-1, self.ifd.imagelength, self.ifd.imagewidth, self.channels)
        return samples.view(np.uint8) if samples.dtype == bool else samples

    def stored(self, samples: np.ndarray) -> np.ndarray:
        """The inverse of `samples`, with the axes of tifffile's `shaped` after one for a run."""
        planes, *others = self.ifd.shaped
        if self.planes_are_pages:
            return samples.reshape(-1, planes, *others)
        return np.moveaxis(samples.reshape(-1, *others, planes), -1, 1)


@dataclass(frozen=True)
class TiffContents:
    """A file's directories, sorted into its pages and their reduced copies."""

    full: list[Directory]
    reduced: list[tuple[Directory, int]]  #: thumbnails and levels, with their places in `full`


@contextmanager
def opened(file: IO[bytes]) -> Iterator[TiffFile]:
    """Without the conventions under which tifffile would open other files, to join them."""
    with TiffFile(file, is_ome=False, is_mmstack=False, is_ndtiff=False) as tiff:
        yield tiff


def contents(tiff: TiffFile) -> TiffContents:
    ifds = [ifd for top in tiff.pages for ifd in _with_children(top.aspage())]
    _check_whole(tiff, ifds)
    first = ifds[0]
    holds_array = first.is_imagej or first.is_ome or first.is_shaped
    runs = {series.keyframe.offset: series for series in tiff.series if series.is_truncated}
    # Slide scanners do not flag the tiled levels of their pyramids.
    levels = [level for series in tiff.series for level in series.levels[1:]]
    unflagged = {ifd.offset for level in levels if level.keyframe.is_tiled for ifd in level if ifd}

    full: list[Directory] = []
    reduced: dict[tuple[int, ...], list[tuple[Directory, int]]] = {}
    for ifd in ifds:
        if ifd.is_mask:
            continue
        # Given an array of three or four grey pages, tifffile calls them planes of colour.
        grey_planes = ifd.photometric in GREY or (first.is_shaped and len(ifds) == 1)
        planes_are_pages = ifd.shaped[0] > 1 and grey_planes
        directory = Directory(ifd, holds_array, planes_are_pages, runs.get(ifd.offset))
        smaller_child = ifd.is_subifd and bool(full) and directory.area < full[-1].area
        if ifd.is_reduced or smaller_child or (ifd.offset in unflagged and not holds_array):
            reduced.setdefault(ifd.shape, []).append((directory, max(len(full) - 1, 0)))
        else:
            full.append(directory)
    if not full:  # a level that was saved alone
        return TiffContents(
            [directory for copies in reduced.values() for directory, _ in copies], []
        )

    # Copies of one size follow their pages one by one, or come all together in the same order.
    pairs = [
        (directory, number if len(copies) == len(full) else preceding)
        for copies in reduced.values()
        for number, (directory, preceding) in enumerate(copies)
    ]
    return TiffContents(full, pairs)


def page_sizes(file: IO[bytes]) -> list[tuple[int, int]]:
    """The height and width of each page, without decoding any."""
    with opened(file) as tiff:
        sizes = []
        for directory in contents(tiff).full:
            sizes += [(directory.ifd.imagelength, directory.ifd.imagewidth)] * directory.count
        return sizes


def read_tiff(file: IO[bytes], path: Path) -> list[Decoded]:
    with opened(file) as tiff:
        full = contents(tiff).full
        n_values = sum(directory.count * directory.area * directory.channels for directory in full)
        check_size(path, max(directory.area for directory in full), n_values)
        for directory in full:
            _check_kind(directory, path)
        return [_decoded(directory, page) for directory in full for page in directory.samples()]


def _with_children(ifd: TiffPage) -> list[TiffPage]:
    return [ifd, *(child.aspage() for child in ifd.pages or ())]


def _check_whole(tiff: TiffFile, ifds: list[TiffPage]) -> None:
    """tifffile only logs that a file is cut short, and gives the pages before the cut."""
    if not ifds:
        raise ValueError("it has no page")
    handle = tiff.filehandle
    handle.seek(tiff.pages.next_page_offset or 0)
    links_on = any(handle.read(tiff.tiff.offsetsize))
    ends = [np.add(ifd.dataoffsets, ifd.databytecounts).max() for ifd in ifds]
    if links_on or max(ends) > handle.size:
        raise ValueError("some of its pages are cut off")


def _check_kind(directory: Directory, path: Path) -> None:
    ifd = directory.ifd
    decoded_to_rgb = ifd.photometric == PHOTOMETRIC.YCBCR and ifd.compression in JPEG
    known_colours = ifd.photometric in GREY + COLOUR or decoded_to_rgb
    dtype = ifd.dtype
    plain_numbers = dtype is not None and dtype.kind in "biuf" and _has_plain_depth(ifd, dtype)
    if not (known_colours and plain_numbers):
        raise MCRError(
            f"{path} is a kind of TIFF whose values cannot be kept exactly. Save it as grey, RGB "
            "or CMYK, in whole numbers or floats."
        )


def _has_plain_depth(ifd: TiffPage, dtype: np.dtype) -> bool:
    """Only unsigned numbers, of one depth, are packed into parts of bytes."""
    if not isinstance(ifd.bitspersample, int):
        return False
    packed = dtype.kind in "bu" and ifd.bitspersample < 16
    return packed or ifd.bitspersample == 8 * dtype.itemsize


def _decoded(directory: Directory, samples: np.ndarray) -> Decoded:
    ifd = directory.ifd
    orientation = ifd.tags.valueof("Orientation")
    pixels = upright(samples, orientation)
    palette = directory.palette
    if palette is None and ifd.bitspersample < 8:
        pixels = pixels * np.uint8(255 // (2**ifd.bitspersample - 1))

    alpha = None
    extra = ifd.extrasamples[-1] if ifd.extrasamples else EXTRASAMPLE.UNSPECIFIED
    if extra != EXTRASAMPLE.UNSPECIFIED and directory.channels > 1 and pixels.dtype.kind == "u":
        alpha = pixels[:, :, -1:]
        pixels = pixels[:, :, :-1]
    if palette is not None:
        pixels = palette[pixels[:, :, 0]]
    if directory.inverted:
        pixels = ~pixels

    # In a photo, GDAL's code is mostly 0, which real pixels have too.
    has_code = "GDAL_NODATA" in ifd.tags and pixels.dtype.kind in "if"
    return Decoded(
        pixels,
        alpha,
        ifd.iccprofile,
        "TIFF",
        orientation,
        no_data=ifd.nodata if has_code else None,
        negative=ifd.is_imagej and ifd.photometric == PHOTOMETRIC.MINISWHITE,
    )
