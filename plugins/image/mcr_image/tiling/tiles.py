"""The equally sized pieces of a collection that the candidates learn from."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mcr_image.tiling.pyramid import interpolate

TURN, STRETCH, SHIFT = 0.15, 0.1, 0.04  # radians, and shares of the side
COMPARED_TILES, MIRROR_TOLERANCE = 600, 1.03


@dataclass(frozen=True)
class Tiles:
    """Tensors are (tiles, channels, height, width), with values from 0 to 1, and 0 if unknown."""

    values: Tensor
    known: Tensor
    owners: np.ndarray  #: the image that each tile is from
    gaps: Tensor  #: the masks to learn to fill, which belong to no tile
    aligned: bool  #: each tile is a whole image, so a place means the same in all
    augment: bool
    effort: float  #: the seconds that one fit may take; it sizes itself by formula, not by a clock

    def take(self, chosen: np.ndarray) -> "Tiles":
        parts = {name: getattr(self, name)[chosen] for name in ("values", "known", "owners")}
        return replace(self, **parts)

    def sample(self, count: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """The values and known cells of random tiles, whole ones first."""
        order = rng.permutation(len(self.values))
        chosen = order[np.argsort(~self.whole[order], kind="stable")][:count]
        return self.values[chosen], self.known[chosen]

    @cached_property
    def whole(self) -> np.ndarray:
        return self.known.flatten(1).all(dim=1).numpy()

    @cached_property
    def mirrors(self) -> bool:
        """Whether mirrored tiles lie as near the others as before: scenes do, digits do not."""
        chosen = np.argsort(~self.whole, kind="stable")[: max(self.whole.sum(), 50)]
        chosen = chosen[:: 1 + len(chosen) // COMPARED_TILES]
        tiles = interpolate(self.values[chosen], self.known[chosen])
        plain, mirrored = (
            torch.cdist(version.flatten(1), tiles.flatten(1)).fill_diagonal_(torch.inf).amin(dim=1)
            for version in (tiles, tiles.flip(3))
        )
        return bool(mirrored.mean() <= MIRROR_TOLERANCE * plain.mean())

    def varied(
        self, chosen: np.ndarray, warped: float, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        """Values and known cells, mirrored if that suits, with a share slightly warped."""
        values, known = self.values[chosen], self.known[chosen]
        if self.augment and self.mirrors:
            flipped = np.flatnonzero(rng.random(len(chosen)) < 0.5)
            values[flipped], known[flipped] = values[flipped].flip(3), known[flipped].flip(3)
        # Crops vary enough as they are, and warping would blur their finest detail.
        some = np.flatnonzero(rng.random(len(chosen)) < warped)
        if self.augment and self.aligned and len(some):
            values[some], known[some] = _warp(values[some], known[some], rng)
        return values, known


def _warp(values: Tensor, known: Tensor, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    limits = np.array([[STRETCH, TURN, 2 * SHIFT], [TURN, STRETCH, 2 * SHIFT]])
    maps = np.eye(2, 3) + limits * rng.uniform(-1, 1, (len(values), 2, 3))
    grid = functional.affine_grid(torch.from_numpy(maps).float(), list(values.shape), False)
    both = torch.cat([values, known.float()], dim=1)
    values, shares = functional.grid_sample(both, grid, "bilinear", "border", False).chunk(2, dim=1)
    known = shares > 0.999
    return values * known, known
