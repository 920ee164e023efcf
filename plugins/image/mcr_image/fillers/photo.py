"""The candidates for photos, in a blend with learned ones. They take whole images, not tiles."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from mcr_core import stored
from mcr_image.photos.repair import fill_in
from mcr_image.tiling.pyramid import interpolate
from mcr_image.tiling.tiles import Tiles


@stored("image-photo-filler")
@dataclass(frozen=True)
class PhotoFiller:
    method: str
    seed: int = 0

    def fit(self, tiles: Tiles, rng: np.random.Generator) -> "PhotoFiller | None":
        """Images that are learned whole are too small to be filled from their own pixels."""
        return None if tiles.aligned else replace(self, seed=int(rng.integers(2**31)))

    def __call__(self, values: Tensor, given: Tensor) -> Tensor:
        guess = interpolate(values, given).movedim(1, 3).contiguous().numpy()
        for pixels, holes in zip(guess, ~given.any(dim=1).numpy(), strict=True):
            if not holes.all():
                fill_in(pixels, (0, 1), holes, self.method, self.seed)
        return torch.from_numpy(guess).movedim(3, 1)
