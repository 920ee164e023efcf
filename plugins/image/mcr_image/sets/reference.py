"""The range of gaps and images for which a model's stated errors hold."""

import numpy as np
import torch
from torch import Tensor

from mcr_core import ReferenceRange
from mcr_image.inputs.dataset import ImageDataset
from mcr_image.tiling.inference import tiles_per_chunk

#: What warnings call the first columns of `image_statistics`.
NAMES = [
    "brightness",
    "contrast",
    "grain",
    "the shape of gaps",
    "the place of gaps",
    "the place of gaps",
]


def reference_range(
    data: ImageDataset,
    scorable: np.ndarray,
    rng: np.random.Generator,
    *,
    max_pixels: int = 50_000_000,
    min_images: int = 20,
    max_images: int = 500,
) -> ReferenceRange:
    """From a sample of the `scorable` images, each with a gap of the kind to expect.

    The sample has about `max_pixels`, in `min_images` to `max_images`.
    """
    count = int(np.clip(max_pixels / data.sizes.prod(axis=1).mean(), min_images, max_images))
    chosen = rng.permutation(np.flatnonzero(scorable))[:count]
    batch_size = tiles_per_chunk(data.scale.channels, data.tile) if data.aligned else 1
    rows = []
    for start in range(0, len(chosen), batch_size):
        batch = [_with_gap(data, index, rng) for index in chosen[start : start + batch_size]]
        values = torch.stack([values for values, _ in batch])
        given = torch.stack([given for _, given in batch])
        rows.append(image_statistics(values, given, data.aligned))
    names = NAMES + ["the size of gaps"] * data.scale.channels
    return ReferenceRange.fit(np.concatenate(rows), names)


def image_statistics(values: Tensor, given: Tensor, aligned: bool) -> np.ndarray:
    """A row for each image: the statistics of `NAMES`, then each channel's missing share.

    The place of gaps counts only if the images are `aligned`, and is otherwise 0.
    """

    def mean(terms: Tensor, cells: Tensor) -> Tensor:
        return (terms * cells).flatten(1).sum(dim=1) / cells.flatten(1).sum(dim=1)

    gaps = ~given
    brightness = mean(values, given)
    contrast = mean((values - brightness.view(-1, 1, 1, 1)).abs(), given)
    grain = mean(values.diff().abs(), given[..., 1:] & given[..., :-1])
    share_on_edge = mean(given.roll(1, 2) | given.roll(1, 3), gaps)
    place = torch.zeros(len(values), 2)
    if aligned:
        height, width = values.shape[2:]
        place[:, 0] = mean(torch.arange(height)[:, None], gaps)
        place[:, 1] = mean(torch.arange(width), gaps)
    sizes = gaps.float().mean(dim=(2, 3))
    statistics = torch.column_stack([brightness, contrast, grain, share_on_edge, place, sizes])
    return statistics.numpy().round(4)  # so that equal images tie, whatever their batch


def _with_gap(data: ImageDataset, index: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """An image's values and given cells, with its real gap or else one of the kind to expect."""
    values, given = data.scale.encode(data.collection[index])
    if given.all() or not data.uses_real_gaps:
        given = given & ~torch.from_numpy(data.sample_gap(given.shape[1:], rng))
    return values, given
