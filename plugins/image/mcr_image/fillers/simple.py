"""The two fills that anyone would try first. They are the baselines, and candidates too."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mcr_core import stored
from mcr_image.tiling.pyramid import interpolate
from mcr_image.tiling.tiles import Tiles


@stored("image-mean")
@dataclass(frozen=True)
class Mean:
    """The mean image; for crops, the mean colour."""

    mean: Tensor

    @classmethod
    def fit(cls, tiles: Tiles, rng: np.random.Generator) -> "Mean":
        axes = (0,) if tiles.aligned else (0, 2, 3)
        counts = torch.from_numpy(tiles.known.numpy().sum(axes, keepdims=True))
        means = tiles.values.sum(axes, keepdim=True) / counts.clamp(min=1)
        return cls(interpolate(means, counts > 0))

    def __call__(self, values: Tensor, given: Tensor) -> Tensor:
        return self.mean.expand_as(values)


@stored("image-interpolation")
@dataclass(frozen=True)
class Interpolation:
    @classmethod
    def fit(cls, tiles: Tiles, rng: np.random.Generator) -> "Interpolation":
        return cls()

    def __call__(self, values: Tensor, given: Tensor) -> Tensor:
        return interpolate(values, given)
