"""Cut a photo down to windows around its holes, so that work grows with the holes."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.ndimage import distance_transform_cdt

from mcr_image.photos.diffusion import Diffusion, structure_tensor
from mcr_image.planes import dilate, interpolate, places

BLOCK = 8  # holes are grouped by blocks of this side
MAX_SIDE, MARGIN = 768, 32
MIN_SIDE, SPARSE = 160, 0.03  # a larger box is split if it has holes in fewer of its blocks

Box = tuple[slice, slice]


@dataclass(frozen=True)
class Window:
    """A part of a photo. It keeps what the candidates share."""

    box: Box
    depth: int  #: about how far its deepest pixel is from a visible one
    values: np.ndarray  #: from 0 to 1, and 0 where missing
    missing: np.ndarray
    own: np.ndarray  #: the missing pixels that this window is for
    holes: np.ndarray  #: those and the missing ones next to them, which are solved together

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
        return Diffusion(self.tensor, self.holes)

    @cached_property
    def diffused(self) -> np.ndarray:
        others = (self.missing != self.holes).any()
        return self.diffusion(self.interpolated if others else self.values)


def windows(
    pixels: np.ndarray, limits: tuple[float, float], missing: np.ndarray, wanted: np.ndarray
) -> Iterator[Window]:
    """Windows that own each `wanted` pixel once. Each is read only when its turn comes."""
    (low, high), exact = limits, np.result_type(pixels, np.float32)
    for core, depth in groups(wanted, MAX_SIDE):
        margin = MARGIN + 3 * depth
        rows, columns = (slice(max(span.start - margin, 0), span.stop + margin) for span in core)
        box = rows, columns
        gaps, values = missing[box].copy(), pixels[box].astype(exact, order="C")
        values[gaps] = low
        values -= low
        values /= high - low
        own = np.zeros_like(gaps)
        own[
            *places(wanted[core]) + [[c.start - b.start] for c, b in zip(core, box, strict=True)]
        ] = True
        yield Window(
            box, depth, values.astype(np.float32, copy=False), gaps, own, gaps & dilate(own, depth)
        )


def groups(holes: np.ndarray, side: int) -> Iterator[tuple[Box, int]]:
    """Boxes that share out the holes, each with about their greatest depth.

    A box is at most `side` long, unless a deep hole needs more.
    """
    touched, full = (_blocks(holes, join) for join in (np.logical_or, np.logical_and))
    depths = np.full(full.shape, max(full.shape)) if full.all() else distance_transform_cdt(full)
    pending = [places(touched)] if touched.any() else []
    while pending:
        blocks = pending.pop()
        first, depth = blocks.min(axis=1), BLOCK * int(depths[*blocks].max()) + BLOCK // 2
        extent = blocks.max(axis=1) + 1 - first
        longest = min(side, MIN_SIDE) if blocks.shape[1] < SPARSE * extent.prod() else side
        if BLOCK * extent.max() <= max(longest, 4 * depth):
            (top, left), (bottom, right) = BLOCK * first, BLOCK * (first + extent)
            yield np.s_[top:bottom, left:right], depth
        else:
            along = blocks[extent.argmax()] - first[extent.argmax()]
            before = along < _cut(np.bincount(along))
            pending += [blocks[:, ~before], blocks[:, before]]


def _blocks(mask: np.ndarray, join: np.ufunc) -> np.ndarray:
    for _ in range(2):
        lines = mask[::BLOCK].copy()
        for later in (mask[start::BLOCK] for start in range(1, BLOCK)):
            join(lines[: len(later)], later, out=lines[: len(later)])
        mask = lines.T
    return mask


def _cut(counts: np.ndarray) -> int:
    """The empty line that is nearest the middle, or else the emptiest line of the middle half."""
    off_centre = np.abs(np.arange(len(counts)) / len(counts) - 0.5)
    costs = np.where((counts == 0) | (off_centre <= 0.25), counts + off_centre, np.inf)
    return int(costs.argmin())
