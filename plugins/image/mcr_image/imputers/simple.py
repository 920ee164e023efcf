"""The two fills that anyone would try first."""

import numpy as np
import torch
from torch import Tensor

from mcr_image.imputers.base import TileImputer
from mcr_image.tiling.pyramid import interpolate
from mcr_image.tiling.tiles import Tiles


class MeanImageImputer(TileImputer):
    """Fills with the mean image. Where tiles are crops from anywhere, with the mean colour."""

    def learn(self, tiles: Tiles, rng: np.random.Generator) -> None:
        axes = (0,) if tiles.aligned else (0, 2, 3)
        counts = torch.from_numpy(tiles.known.numpy().sum(axes, keepdims=True))
        means = tiles.values.sum(axes, keepdim=True) / counts.clamp(min=1)
        self.mean_ = interpolate(means, counts > 0)

    def fill(self, values: Tensor, given: Tensor) -> Tensor:
        return self.mean_.expand_as(values)


class PyramidImputer(TileImputer):
    """Spreads each image's visible pixels smoothly into its gaps."""

    def learn(self, tiles: Tiles, rng: np.random.Generator) -> None:
        """There is nothing to learn."""

    def fill(self, values: Tensor, given: Tensor) -> Tensor:
        return interpolate(values, given)
