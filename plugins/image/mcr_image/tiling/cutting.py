"""Cut a collection into a bounded number of tiles, holding one image in memory at a time."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mcr_core import progress_bar
from mcr_image.inputs.collection import balanced_sample
from mcr_image.inputs.dataset import ImageDataset
from mcr_image.tiling.inference import depths, padded
from mcr_image.tiling.pyramid import halve
from mcr_image.tiling.tiles import Tiles

#: All the tiles together hold about this many values at most.
MAX_CELLS = 40_000_000
#: Crops are taken from at most this many images.
MAX_CROPPED_IMAGES = 1000
#: On average, a pixel is in at most this many crops.
MAX_OVERLAP = 8
#: Where gaps are made up for whole images, there are at least this many to learn from.
MIN_GAPS = 500


class _Planes(NamedTuple):
    """An image or a part of one. Tensors are (channels, height, width)."""

    values: Tensor
    known: Tensor
    gap: Tensor  #: a gap to learn to fill


def cut(
    data: ImageDataset,
    usable: Callable[[int, Tensor], Tensor],
    augment: bool,
    seconds: float,
    progress: bool,
    rng: np.random.Generator,
) -> Tiles:
    """The images themselves if they are aligned, and otherwise crops of them at several scales.

    Given an image's index and its known cells, `usable` says which of those may be learned from.
    """
    tile = data.tile
    cells_per_tile = data.scale.channels * tile[0] * tile[1]
    max_tiles = MAX_CELLS // cells_per_tile
    max_images = max_tiles if data.aligned else min(max_tiles, MAX_CROPPED_IMAGES)
    chosen = balanced_sample(data.missing_shares, max_images, rng)

    pieces: list[_Planes] = []
    owners: list[int] = []
    gaps: list[Tensor] = []
    with progress_bar(len(chosen), progress) as show:
        for n_done, index in enumerate(chosen):
            show(n_done, "Preparing")
            values, known = data.scale.encode(data.collection[index])
            gap = ~known
            if not data.uses_real_gaps:
                gap = torch.from_numpy(data.sample_gap(known.shape[1:], rng))
            known = usable(index, known)
            image = _Planes(values * known, known, gap)
            if data.aligned:
                pieces.append(image)
                gaps.append(gap)
            else:
                n_crops = min(
                    max_tiles // len(chosen), MAX_OVERLAP * known.numel() // cells_per_tile
                )
                for level, count in _levels(image, max(n_crops, 2), tile):
                    crops, n_at_gap = _crops(level, count, tile, rng)
                    pieces += [crop for crop in crops if crop.known.any()]
                    gaps += [crop.gap for crop in crops[:n_at_gap]]
            owners += [index] * (len(pieces) - len(owners))

    if data.aligned and not data.uses_real_gaps:
        gaps += [torch.from_numpy(data.sample_gap(tile, rng)) for _ in range(MIN_GAPS - len(gaps))]
    return Tiles(
        values=torch.stack([piece.values for piece in pieces]),
        known=torch.stack([piece.known for piece in pieces]),
        owners=np.array(owners),
        gaps=torch.stack([gap for gap in gaps if gap.any()]),
        aligned=data.aligned,
        augment=augment,
        seconds=seconds,
    )


def _levels(image: _Planes, count: int, tile: tuple[int, int]) -> Iterator[tuple[_Planes, int]]:
    """The image at each scale at which `fill_tiled` works, with its share of `count` crops."""
    while True:
        count = max(count // 2, 1)
        yield image, count
        if count == 1 or (np.array(image.values.shape[1:]) <= tile).all():
            return
        _, outside_gap = halve(image.values[None], ~image.gap[None])
        values, known_shares = halve(image.values[None], image.known[None])
        image = _Planes(values[0], known_shares[0] > 0, outside_gap[0] == 0)


def _crops(
    image: _Planes, count: int, tile: tuple[int, int], rng: np.random.Generator
) -> tuple[list[_Planes], int]:
    """About `count` crops, and how many of the first lie across the gap's edge: about a quarter."""
    edge = np.argwhere((depths(~image.gap) <= 1) & image.gap.any(dim=0).numpy())
    planes = [padded(part, tile) for part in image]
    last_corner = np.array(planes[0].shape[1:]) - tile
    corners = rng.integers(last_corner + 1, size=(count, 2))
    n_at_gap = count // 4 + 1 if len(edge) else 0
    if n_at_gap:
        within_crop = rng.uniform(0.2, 0.8, (n_at_gap, 2)) * tile
        at_gap = (rng.choice(edge, n_at_gap) - within_crop.astype(int)).clip(0, last_corner)
        corners = np.concatenate([at_gap, corners[: max(count - n_at_gap, 1)]])

    crops = []
    for top, left in corners:
        window = np.s_[:, top : top + tile[0], left : left + tile[1]]
        crops.append(_Planes(*(part[window].clone() for part in planes)))
    return crops, n_at_gap
