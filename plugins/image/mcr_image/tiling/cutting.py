"""Cut a collection into a bounded number of tiles, holding one image in memory at a time."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from mcr_core import progress_bar
from mcr_image.inputs.collection import balanced
from mcr_image.inputs.dataset import ImageDataset
from mcr_image.tiling.inference import depths, padded
from mcr_image.tiling.pyramid import halve
from mcr_image.tiling.tiles import Tiles

MAX_CELLS, MAX_CROPPED_IMAGES = 40_000_000, 1000
OVERLAP = 8  # how many crops hold a pixel, at most
MIN_GAPS = 500


def cut(
    data: ImageDataset,
    usable: Callable[[int, Tensor], Tensor],
    augment: bool,
    effort: float,
    progress: bool,
    rng: np.random.Generator,
) -> Tiles:
    """`usable` says which of an image's known cells may be learned from."""
    tile, aligned = data.tile, data.aligned
    cells = data.scale.channels * tile[0] * tile[1]
    room = MAX_CELLS // cells
    chosen = balanced(data.shares, room if aligned else min(room, MAX_CROPPED_IMAGES), rng)
    pieces: list[tuple[Tensor, Tensor, int]] = []
    gaps: list[Tensor] = []
    with progress_bar(len(chosen), progress) as show:
        for done, index in enumerate(chosen):
            show(done, "Preparing")
            values, known = data.scale.encode(data.collection[index])
            own = data.has_own_gaps
            gap = ~known if own else torch.from_numpy(data.sample_gap(known.shape[1:], rng))
            known = usable(index, known)
            if aligned:
                pieces.append((values * known, known, index))
                gaps.append(gap)
                continue
            count = max(min(room // len(chosen), OVERLAP * known.numel() // cells), 2)
            for level in _levels(values * known, known, gap, count, tile):
                crops, patterns = _crops(*level, tile, rng)
                pieces += [(*crop, index) for crop in crops if crop[1].any()]
                gaps += patterns
    if aligned and not data.has_own_gaps:
        gaps += [torch.from_numpy(data.sample_gap(tile, rng)) for _ in range(MIN_GAPS - len(gaps))]
    all_values, all_known, owners = zip(*pieces, strict=True)
    masks = torch.stack([gap for gap in gaps if gap.any()])
    stacks = torch.stack(all_values), torch.stack(all_known)
    return Tiles(*stacks, np.array(owners), masks, aligned, augment, effort)


def _levels(
    values: Tensor, known: Tensor, gap: Tensor, count: int, tile: tuple[int, int]
) -> Iterator[tuple[Tensor, Tensor, Tensor, int]]:
    """The image at each scale at which `fill_tiled` fills its gap, and how many crops it gets."""
    while True:
        count = max(count // 2, 1)
        yield values, known, gap, count
        if count == 1 or (np.array(values.shape[1:]) <= tile).all():
            return
        gap = halve(values[None], ~gap[None])[1][0] == 0
        (values,), (shares,) = halve(values[None], known[None])
        known = shares > 0


def _crops(
    values: Tensor,
    known: Tensor,
    gap: Tensor,
    count: int,
    tile: tuple[int, int],
    rng: np.random.Generator,
) -> tuple[list[tuple[Tensor, Tensor]], list[Tensor]]:
    """Crops from anywhere, and a quarter from around the gap's edge, whose masks are returned."""
    edge = np.argwhere((depths(~gap) <= 1) & gap.any(dim=0).numpy())
    values, known, gap = (padded(part, tile) for part in (values, known, gap))
    last = np.array(values.shape[1:]) - tile
    corners = rng.integers(last + 1, size=(count, 2))
    if near := (count // 4 + 1) * (len(edge) > 0):
        inside = rng.uniform(0.2, 0.8, (near, 2)) * tile
        around = (rng.choice(edge, near) - inside.astype(int)).clip(0, last)
        corners = np.concatenate([around, corners[: max(count - near, 1)]])
    windows = [np.s_[:, top : top + tile[0], left : left + tile[1]] for top, left in corners]
    crops = [(values[window].clone(), known[window].clone()) for window in windows]
    return crops, [gap[window].clone() for window in windows[:near]]
