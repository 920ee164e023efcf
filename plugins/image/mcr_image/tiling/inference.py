"""Fill images of any size with a filler that knows tiles of one size."""

from collections.abc import Callable, Sequence
from itertools import product

import numpy as np
import torch
from scipy.ndimage import distance_transform_cdt
from torch import Tensor
from torch.nn import functional

from mcr_image.tiling.pyramid import double, halve

Filler = Callable[[Tensor, Tensor], Tensor]
CHUNK_CELLS = 200_000


def fill_tiled(filler: Filler, values: Tensor, given: Tensor, tile: tuple[int, int]) -> Tensor:
    """A guess at the gaps of (images, channels, height, width); other cells hold anything."""
    height, width = values.shape[2:]
    if height <= tile[0] and width <= tile[1]:
        size = max(CHUNK_CELLS // (values.shape[1] * tile[0] * tile[1]), 1)
        pairs = zip(*(padded(part, tile).split(size) for part in (values, given)), strict=True)
        return torch.cat([filler(*pair) for pair in pairs])[:, :, :height, :width]
    guess = torch.zeros_like(values)
    for image, known, filled in zip(values, given, guess, strict=True):
        if not known.all():
            window = _surroundings(~known, max(tile))
            filled[window] = _coarse_to_fine(filler, image[window], known[window], tile)
    return guess


def depths(given: Tensor) -> np.ndarray:
    """How far each pixel of one image is from the nearest with any channel given."""
    blank = ~given.numpy().any(axis=0)
    return np.full(blank.shape, max(blank.shape)) if blank.all() else distance_transform_cdt(blank)


def padded(planes: Tensor, tile: Sequence[int]) -> Tensor:
    """At least a tile in size. The new cells are 0, and so not given."""
    rows, columns = (max(want - has, 0) for want, has in zip(tile, planes.shape[-2:], strict=True))
    return functional.pad(planes, (0, columns, 0, rows)) if rows or columns else planes


def _surroundings(missing: Tensor, margin: int) -> tuple[slice, ...]:
    plane = missing.any(dim=0).numpy()
    spans = [np.flatnonzero(plane.any(axis=axis))[[0, -1]] for axis in (1, 0)]
    margin += min(last - first for first, last in spans)
    return slice(None), *(slice(max(first - margin, 0), last + 1 + margin) for first, last in spans)


def _coarse_to_fine(filler: Filler, values: Tensor, given: Tensor, tile: tuple[int, int]) -> Tensor:
    """A tile sees too little to fill deep inside a gap. There the image at half size is used."""
    if (np.array(values.shape[1:]) <= tile).all():
        return fill_tiled(filler, values[None], given[None], tile)[0]
    reach = max(max(tile) // 4, 2)
    deep = torch.from_numpy(depths(given)).mul(2 / reach).sub(1).clamp(0, 1)
    fine = _tiled(filler, values, given, (~given).any(dim=0) & (deep < 1), tile)
    if not deep.any():
        return fine
    small, shares = halve(values[None], given[None])
    coarse = fill_tiled(filler, small, shares > 0, tile)
    return torch.lerp(fine, double(coarse, values.shape[1:])[0], deep)


def _tiled(
    filler: Filler, values: Tensor, given: Tensor, wanted: Tensor, tile: tuple[int, int]
) -> Tensor:
    """Average overlapping tiles, each trusted most at its centre, and as far as it sees."""
    height, width = wanted.shape
    values, given = padded(values, tile), padded(given, tile)
    spans = (
        [slice(at, at + side) for at in (*range(0, full - side, -(-side // 2)), full - side)]
        for full, side in zip(values.shape[1:], tile, strict=True)
    )
    windows = [(slice(None), *pair) for pair in product(*spans) if wanted.numpy()[pair].any()]
    trust = torch.outer(*(torch.hann_window(side + 2, False)[1:-1] ** 2 for side in tile))
    total, weights = torch.zeros_like(values), torch.zeros_like(values[:1])
    size = max(CHUNK_CELLS // (len(values) * trust.numel()), 1)
    for start in range(0, len(windows), size):
        chunk = windows[start : start + size]
        tiles, shown = (torch.stack([part[w] for w in chunk]) for part in (values, given))
        trusts = trust * (shown.float().mean(dim=(1, 2, 3), keepdim=True) + 1e-9)
        for window, guess, weight in zip(chunk, filler(tiles, shown), trusts, strict=True):
            total[window] += weight * guess
            weights[window] += weight
    return total.div_(weights.clamp_(min=1e-30))[:, :height, :width]
