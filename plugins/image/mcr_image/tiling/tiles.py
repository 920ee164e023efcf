"""The equally sized pieces of a collection that the candidates learn from."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from threading import Lock
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mcr_image.tiling.pyramid import interpolate

Result = TypeVar("Result")


@dataclass(frozen=True)
class Tiles:
    """Tensors are (tiles, channels, height, width), with values from 0 to 1, and 0 if unknown."""

    values: Tensor
    known: Tensor
    owners: np.ndarray  #: the image that each tile is from
    gaps: Tensor  #: the masks to learn to fill, which belong to no tile
    aligned: bool  #: each tile is a whole image, so a place means the same in all
    augment: bool  #: whether warped and mirrored copies may be learned from
    seconds: float  #: that one fit may take; it sizes itself by a formula, and reads no clock
    validation: "Tiles | None" = None  #: other tiles, on which a network may choose when to stop
    _results: dict[str, Any] = field(default_factory=dict, init=False)
    _lock: Lock = field(default_factory=Lock, init=False)

    @property
    def cells_per_tile(self) -> int:
        return self.values.shape[1:].numel()

    @cached_property
    def whole(self) -> np.ndarray:
        """True for each tile that has no gap."""
        return self.known.flatten(1).all(dim=1).numpy()

    @cached_property
    def mirrors(self) -> bool:
        """Whether a mirrored tile looks like the others: that of a scene does, of a digit not."""
        return _mirrored_tiles_are_as_near(self)

    def take(self, chosen: np.ndarray) -> "Tiles":
        return replace(
            self, values=self.values[chosen], known=self.known[chosen], owners=self.owners[chosen]
        )

    def sample(self, count: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """The values and known cells of random tiles, whole ones first."""
        order = rng.permutation(len(self.values))
        chosen = order[np.argsort(~self.whole[order], kind="stable")][:count]
        return self.values[chosen], self.known[chosen]

    def augmented(
        self, chosen: np.ndarray, warped_share: float, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        """The values and known cells of some tiles, of which some are warped or mirrored."""
        values = self.values[chosen]
        known = self.known[chosen]
        if self.augment and self.mirrors:
            flipped = np.flatnonzero(rng.random(len(chosen)) < 0.5)
            values[flipped] = values[flipped].flip(3)
            known[flipped] = known[flipped].flip(3)
        warped = np.flatnonzero(rng.random(len(chosen)) < warped_share)
        # Crops vary enough as they are, and warping would blur their finest detail.
        if self.augment and self.aligned and len(warped):
            values[warped], known[warped] = _warp(values[warped], known[warped], rng)
        return values, known

    def once(self, key: str, compute: Callable[[], Result]) -> Result:
        """A result that the candidates on these tiles share. The first to ask computes it."""
        with self._lock:
            if key not in self._results:
                self._results[key] = compute()
            return self._results[key]


def _mirrored_tiles_are_as_near(
    tiles: Tiles, *, min_tiles: int = 50, max_tiles: int = 600, tolerance: float = 1.03
) -> bool:
    """Whether mirroring a tile raises its distance to the nearest other by at most `tolerance`.

    The whole tiles are compared, made up to `min_tiles` with others, and thinned to `max_tiles`.
    """
    chosen = np.argsort(~tiles.whole, kind="stable")[: max(tiles.whole.sum(), min_tiles)]
    chosen = chosen[:: 1 + len(chosen) // max_tiles]
    plain = interpolate(tiles.values[chosen], tiles.known[chosen])

    def mean_distance(version: Tensor) -> Tensor:
        distances = torch.cdist(version.flatten(1), plain.flatten(1))
        return distances.fill_diagonal_(torch.inf).amin(dim=1).mean()

    return bool(mean_distance(plain.flip(3)) <= tolerance * mean_distance(plain))


def _warp(
    values: Tensor,
    known: Tensor,
    rng: np.random.Generator,
    *,
    turn: float = 0.15,
    stretch: float = 0.1,
    shift: float = 0.04,
) -> tuple[Tensor, Tensor]:
    """Random affine maps, by at most `turn` in radians, and `stretch` and `shift` of the side."""
    # The grid runs from -1 to 1, so a side is 2 long.
    limits = np.array([[stretch, turn, 2 * shift], [turn, stretch, 2 * shift]])
    maps = np.eye(2, 3) + limits * rng.uniform(-1, 1, (len(values), 2, 3))
    grid = functional.affine_grid(torch.from_numpy(maps).float(), list(values.shape), False)
    both = torch.cat([values, known.float()], dim=1)
    warped = functional.grid_sample(both, grid, "bilinear", "border", align_corners=False)
    values, known_shares = warped.chunk(2, dim=1)
    known = known_shares > 0.999
    return values * known, known
