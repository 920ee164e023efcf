"""Fill images of any size with a function that takes tiles of one size."""

import math
from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from scipy.ndimage import distance_transform_cdt
from torch import Tensor
from torch.nn import functional

from mcr_image.tiling.pyramid import double, halve

#: From tiles' values and the mask of those that are given, to a guess at the others.
TileFill = Callable[[Tensor, Tensor], Tensor]
#: About this many values are filled at once, which bounds the memory that a network needs.
CHUNK_CELLS = 200_000


class ImageBatch(NamedTuple):
    """Images of one size. Tensors are (images, channels, height, width)."""

    values: Tensor  #: from 0 to 1, and 0 where not given
    given: Tensor
    tile: tuple[int, int]  #: the height and width of the tiles to fill them in


def fill_tiled(fill: TileFill, values: Tensor, given: Tensor, tile: tuple[int, int]) -> Tensor:
    """A guess at the gaps of (images, channels, height, width). Other cells hold anything."""
    height, width = values.shape[2:]
    if height <= tile[0] and width <= tile[1]:
        size = tiles_per_chunk(values.shape[1], tile)
        chunks = zip(padded(values, tile).split(size), padded(given, tile).split(size), strict=True)
        return torch.cat([fill(*chunk) for chunk in chunks])[:, :, :height, :width]
    guesses = torch.zeros_like(values)
    for image, known, guess in zip(values, given, guesses, strict=True):
        if not known.all():
            window = _surroundings(~known, max(tile))
            guess[window] = _coarse_to_fine(fill, image[window], known[window], tile)
    return guesses


def depths(given: Tensor) -> np.ndarray:
    """How far each pixel of one image is from the nearest that has any channel given."""
    blank = ~given.numpy().any(axis=0)
    return np.full(blank.shape, max(blank.shape)) if blank.all() else distance_transform_cdt(blank)


def padded(planes: Tensor, tile: Sequence[int]) -> Tensor:
    """At least a tile in size. The new cells are 0, and so not given."""
    n_rows = max(tile[0] - planes.shape[-2], 0)
    n_columns = max(tile[1] - planes.shape[-1], 0)
    return functional.pad(planes, (0, n_columns, 0, n_rows)) if n_rows or n_columns else planes


def tiles_per_chunk(channels: int, tile: tuple[int, int]) -> int:
    """How many tiles hold about `CHUNK_CELLS` values."""
    return max(CHUNK_CELLS // (channels * tile[0] * tile[1]), 1)


def _surroundings(missing: Tensor, margin: int) -> tuple[slice, ...]:
    """The box around all the gaps of one image, widened by its shorter side and the `margin`."""
    plane = missing.any(dim=0).numpy()
    top, bottom = np.flatnonzero(plane.any(axis=1))[[0, -1]]
    left, right = np.flatnonzero(plane.any(axis=0))[[0, -1]]
    margin += min(bottom - top, right - left)
    rows = slice(max(top - margin, 0), bottom + 1 + margin)
    columns = slice(max(left - margin, 0), right + 1 + margin)
    return slice(None), rows, columns


def _coarse_to_fine(fill: TileFill, values: Tensor, given: Tensor, tile: tuple[int, int]) -> Tensor:
    """A tile sees too little to fill deep inside a gap. There the image at half size is used."""
    if (np.array(values.shape[1:]) <= tile).all():
        return fill_tiled(fill, values[None], given[None], tile)[0]
    reach = max(max(tile) // 4, 2)
    # It rises from 0, at half the reach from a given pixel, to 1 at the whole reach.
    coarse_share = torch.from_numpy(depths(given)).mul(2 / reach).sub(1).clamp(0, 1)
    fine = _overlapping(fill, values, given, (~given).any(dim=0) & (coarse_share < 1), tile)
    if not coarse_share.any():
        return fine
    small, given_shares = halve(values[None], given[None])
    coarse = fill_tiled(fill, small, given_shares > 0, tile)
    return torch.lerp(fine, double(coarse, values.shape[1:])[0], coarse_share)


def _overlapping(
    fill: TileFill, values: Tensor, given: Tensor, wanted: Tensor, tile: tuple[int, int]
) -> Tensor:
    """Average the tiles that cover the `wanted` pixels of one image.

    A tile counts most at its centre, and in proportion to the share of it that is given.
    """
    height, width = wanted.shape
    values = padded(values, tile)
    given = padded(given, tile)
    boxes = product(_spans(values.shape[1], tile[0]), _spans(values.shape[2], tile[1]))
    windows = [(slice(None), *box) for box in boxes if wanted.numpy()[box].any()]
    taper = torch.outer(_taper(tile[0]), _taper(tile[1]))

    total = torch.zeros_like(values)
    total_weights = torch.zeros_like(values[:1])
    size = tiles_per_chunk(len(values), tile)
    for start in range(0, len(windows), size):
        chunk = windows[start : start + size]
        tiles = torch.stack([values[window] for window in chunk])
        shown = torch.stack([given[window] for window in chunk])
        weights = taper * (shown.float().mean(dim=(1, 2, 3), keepdim=True) + 1e-9)
        for window, guess, weight in zip(chunk, fill(tiles, shown), weights, strict=True):
            total[window] += weight * guess
            total_weights[window] += weight
    return total.div_(total_weights.clamp_(min=1e-30))[:, :height, :width]


def _spans(length: int, side: int) -> list[slice]:
    """Spans of this side that overlap by half, of which the last ends at `length`."""
    starts = [*range(0, length - side, math.ceil(side / 2)), length - side]
    return [slice(start, start + side) for start in starts]


def _taper(side: int) -> Tensor:
    """A squared Hann window, without its two zeros."""
    return torch.hann_window(side + 2, periodic=False)[1:-1] ** 2
