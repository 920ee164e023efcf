"""The gaps and images that a model's stated errors hold for."""

import numpy as np
import torch
from torch import Tensor

from mcr_core import ReferenceRange
from mcr_image.inputs.dataset import ImageDataset

MIN_IMAGES, MAX_IMAGES, MAX_PIXELS = 20, 500, 50_000_000
NAMES = ["brightness", "contrast", "grain", "the shape of gaps", *["the place of gaps"] * 2]


def reference_range(
    data: ImageDataset, scorable: np.ndarray, rng: np.random.Generator
) -> ReferenceRange:
    """From the images that the held-out ones are a sample of, each with a gap to expect."""
    count = int(np.clip(MAX_PIXELS / data.sizes.prod(axis=1).mean(), MIN_IMAGES, MAX_IMAGES))
    rows = []
    for index in rng.permutation(np.flatnonzero(scorable))[:count]:
        values, given = data.scale.encode(data.collection[index])
        if given.all() or not data.has_own_gaps:
            given = given & ~torch.from_numpy(data.sample_gap(given.shape[1:], rng))
        rows.append(image_statistics(values[None], given[None], data.aligned))
    names = NAMES + ["the size of gaps"] * data.scale.channels
    return ReferenceRange.fit(np.concatenate(rows), names)


def image_statistics(values: Tensor, given: Tensor, aligned: bool) -> np.ndarray:
    """A row an image: those of `NAMES`, then the share of each channel that is missing."""

    def mean(terms: Tensor, cells: Tensor) -> Tensor:
        return (terms * cells).flatten(1).sum(dim=1) / cells.flatten(1).sum(dim=1)

    gaps, pairs = ~given, given[..., 1:] & given[..., :-1]
    level = mean(values, given)
    contrast = mean((values - level.view(-1, 1, 1, 1)).abs(), given)
    edge = mean(given.roll(1, 2) | given.roll(1, 3), gaps)
    y, x = (aligned * torch.arange(side) for side in values.shape[2:])
    columns = level, contrast, mean(values.diff().abs(), pairs), edge, mean(y[:, None], gaps)
    statistics = torch.column_stack([*columns, mean(x, gaps), gaps.float().mean(dim=(2, 3))])
    return statistics.numpy().round(4)  # so that equal images tie, whatever their batch
