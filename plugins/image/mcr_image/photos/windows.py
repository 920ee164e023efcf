"""Cut a photo down to windows around its holes, so that the work grows with the holes alone.

A hole's depth is the distance from its innermost pixel to the nearest visible one.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.ndimage import distance_transform_cdt

from mcr_image.photos.diffusion import Diffusion, structure_tensor
from mcr_image.planes import dilate, interpolate, places

#: Holes are grouped by blocks of this side, which is far quicker than by pixels.
BLOCK = 8
#: The holes of one window span at most this many pixels, unless a deep hole needs more.
MAX_SIDE = 768
#: A window shows this many pixels around its holes, plus three times their depth.
MARGIN = 32

Box = tuple[slice, slice]


class ValueRange(NamedTuple):
    """The values that stand for black and for white."""

    low: float
    high: float

    @classmethod
    def of(cls, pixels: np.ndarray, holes: np.ndarray) -> "ValueRange":
        """Floats and deep integers seldom span their type, so their visible values decide."""
        if pixels.dtype == bool:
            return cls(0, 1)
        if pixels.dtype == np.uint8:
            return cls(0, 255)
        visible = pixels[~holes]
        low = float(visible.min())
        high = float(visible.max())
        return cls(low, high if high > low else low + (abs(low) or 1))


@dataclass(frozen=True)
class WindowPlace:
    """Where a window lies in its photo. It is the `Piece` that a photo's stack fills at once.

    Each mask has the shape of the box.
    """

    box: Box
    depth: int  #: roughly that of its deepest hole
    missing: np.ndarray  #: all that is not known yet
    targets: np.ndarray  #: the missing pixels that this window is to fill
    holes: np.ndarray  #: those and the missing ones next to them, which are solved together
    value_range: ValueRange
    rng: np.random.Generator  #: shared by the windows of a photo

    def read(self, version: list[np.ndarray]) -> "Window":
        [pixels] = version
        low, high = self.value_range
        values = pixels[self.box].astype(np.result_type(pixels, np.float32), order="C")
        values[self.missing] = low
        values -= low
        values /= high - low
        return Window(self, values.astype(np.float32, copy=False))

    def write(
        self, version: list[np.ndarray], fills: np.ndarray, offsets: np.ndarray | None = None
    ) -> None:
        """Set the targets to fills from 0 to 1, as near as the photo's type can hold them."""
        [pixels] = version
        low, high = self.value_range
        values = fills if offsets is None else fills + offsets
        values = values.clip(0, 1).astype(float) * (high - low) + low
        if pixels.dtype.kind != "f":
            values = values.round()
        pixels[self.box][self.targets] = values.reshape(-1, pixels.shape[2])

    def owners(self, version: list[np.ndarray]) -> np.ndarray:
        [pixels] = version
        return np.zeros(np.count_nonzero(self.targets) * pixels.shape[2], int)


@dataclass(frozen=True)
class Window:
    """A part of a photo. It keeps the intermediate results that the candidates share."""

    place: WindowPlace
    values: np.ndarray  #: (height, width, channels), from 0 to 1, and 0 where missing

    @property
    def missing(self) -> np.ndarray:
        return self.place.missing

    @property
    def targets(self) -> np.ndarray:
        return self.place.targets

    @cached_property
    def tensor(self) -> np.ndarray:
        return structure_tensor(self.values, self.missing)

    @cached_property
    def grain(self) -> np.ndarray:
        """The root mean square of the gradient, at half size."""
        return np.sqrt(self.tensor[..., 0] + self.tensor[..., 2])

    @cached_property
    def interpolated(self) -> np.ndarray:
        return interpolate(self.values, ~self.missing)

    @cached_property
    def diffusion(self) -> Diffusion:
        return Diffusion(self.tensor, self.place.holes)

    @cached_property
    def diffused(self) -> np.ndarray:
        has_other_holes = (self.missing != self.place.holes).any()
        return self.diffusion(self.interpolated if has_other_holes else self.values)


def window_places(
    wanted: np.ndarray,
    value_range: ValueRange,
    rng: np.random.Generator,
    missing: np.ndarray | None = None,
) -> Iterator[WindowPlace]:
    """Windows that have each `wanted` pixel as a target once.

    By default each window's targets count as visible in the later ones, which thus continue its
    fills. If `missing` is given, those pixels stay hidden from all.
    """
    unknown = wanted.copy() if missing is None else missing
    for (rows, columns), depth in hole_groups(wanted, MAX_SIDE):
        margin = MARGIN + 3 * depth
        top = max(rows.start - margin, 0)
        left = max(columns.start - margin, 0)
        box = np.s_[top : rows.stop + margin, left : columns.stop + margin]
        hidden = unknown[box].copy()
        y, x = places(wanted[rows, columns])
        targets = np.zeros_like(hidden)
        targets[y + rows.start - top, x + columns.start - left] = True
        holes = hidden & dilate(targets, depth)
        yield WindowPlace(box, depth, hidden, targets, holes, value_range, rng)
        if missing is None:
            unknown[box][targets] = False


def hole_groups(
    holes: np.ndarray, side: int, *, sparse_share: float = 0.03, sparse_side: int = 160
) -> Iterator[tuple[Box, int]]:
    """Boxes that share out the holes, each with roughly their greatest depth.

    A box is at most `side` long, unless a deep hole needs more. One that has holes in less than
    `sparse_share` of its blocks is at most `sparse_side` long.
    """
    touched = _reduce_blocks(holes, np.logical_or)
    full = _reduce_blocks(holes, np.logical_and)
    depths = np.full(full.shape, max(full.shape)) if full.all() else distance_transform_cdt(full)
    pending = [places(touched)] if touched.any() else []
    while pending:
        blocks = pending.pop()
        first = blocks.min(axis=1)
        extent = blocks.max(axis=1) + 1 - first
        depth = BLOCK * int(depths[*blocks].max()) + BLOCK // 2
        is_sparse = blocks.shape[1] < sparse_share * extent.prod()
        longest = min(side, sparse_side) if is_sparse else side
        if BLOCK * extent.max() <= max(longest, 4 * depth):
            top, left = BLOCK * first
            bottom, right = BLOCK * (first + extent)
            yield np.s_[top:bottom, left:right], depth
        else:
            axis = extent.argmax()
            along = blocks[axis] - first[axis]
            before = along < _best_cut(np.bincount(along))
            pending += [blocks[:, ~before], blocks[:, before]]


def _reduce_blocks(mask: np.ndarray, join: np.ufunc) -> np.ndarray:
    """One value for each block: its pixels, joined by a logical function."""
    for _ in range(2):  # the rows, and then the columns
        lines = mask[::BLOCK].copy()
        for start in range(1, BLOCK):
            later = mask[start::BLOCK]
            join(lines[: len(later)], later, out=lines[: len(later)])
        mask = lines.T
    return mask


def _best_cut(counts: np.ndarray) -> int:
    """The empty line that is nearest the middle, or else the emptiest line of the middle half."""
    off_centre = np.abs(np.arange(len(counts)) / len(counts) - 0.5)
    costs = np.where((counts == 0) | (off_centre <= 0.25), counts + off_centre, np.inf)
    return int(costs.argmin())
