"""Hot-deck draws: a best guess, plus the residual of a similar real tile, its donor."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mcr_core import stored
from mcr_image.fillers.adapter import ImputerAdapter
from mcr_image.fillers.field import GaussianField
from mcr_image.fillers.kernel import KernelRidge
from mcr_image.fillers.photo import PhotoFiller
from mcr_image.tiling.pyramid import interpolate
from mcr_image.tiling.tiles import Tiles

MAX_CELLS, NEIGHBOURS, MIN_WEIGHT = 4_000_000, 10, 0.03
SIDES = (1, 2)  # the axes of one tile's height and width
FAR_WEIGHT = 0.05  # of a visible pixel far from the gap, in finding similar tiles


@stored("image-donors")
@dataclass(frozen=True)
class HotDeck:
    values: Tensor  #: in half precision, with gaps interpolated
    known: Tensor
    filler: Any

    @classmethod
    def fit(cls, tiles: Tiles, fillers: list, weights: list, rng: np.random.Generator) -> Self:
        # A filler that may memorise its examples would leave the donors no residual.
        # One for photos needs more than a tile.
        unfit = KernelRidge | ImputerAdapter | PhotoFiller
        shares = np.where([isinstance(filler, unfit) for filler in fillers], 0, weights)
        filler = fillers[shares.argmax()]
        if shares.max() < MIN_WEIGHT:
            filler = GaussianField.fit(tiles, rng)
        count = min(MAX_CELLS // tiles.values[0].numel(), max(tiles.whole.sum(), 1000))
        values, known = tiles.sample(count, rng)
        return cls(interpolate(values, known).half().contiguous(), known, filler)

    def residuals(self, values: Tensor, given: Tensor, rng: np.random.Generator) -> Tensor:
        """For each tile, what the filler misses when a similar donor has the same gap."""
        donors, squares, known = self._flat
        hidden = (~given).float()
        side = max(values.shape[2:]) // 8 * 2 + 1
        near = functional.avg_pool2d(hidden.amax(dim=1, keepdim=True), side, 1, side // 2)
        weights = (given * (near + FAR_WEIGHT)).flatten(1)
        distances = weights @ squares.T - 2 * (weights * values.flatten(1)) @ donors.T
        cover = hidden.flatten(1) @ known.T
        best = cover.amax(dim=1, keepdim=True)
        distances[cover < 0.95 * best] = torch.inf
        counts = distances.isfinite().sum(dim=1).clamp(max=NEIGHBOURS).numpy()
        nearest = distances.topk(int(counts.max()), largest=False).indices
        chosen = nearest[np.arange(len(values)), rng.integers(counts)]
        real = self.values[chosen].float()
        shown = self.known[chosen]
        residuals = self._missed(real, given) * shown

        # No donor shows a place that all images lack. There a residual from elsewhere stands in.
        unseen = ~given & ~self.known.any(dim=0)
        for index in unseen.flatten(1).any(dim=1).nonzero()[:, 0].tolist():
            moved = self._moved_residual(real[index], shown[index], given[index], rng)
            residuals[index] = torch.where(unseen[index], moved, residuals[index])
        return residuals

    def _missed(self, real: Tensor, given: Tensor) -> Tensor:
        return real - self.filler(real * given, given).clamp(0, 1)

    def _moved_residual(
        self, real: Tensor, shown: Tensor, given: Tensor, rng: np.random.Generator, tries: int = 20
    ) -> Tensor:
        """One donor's residual in a copy of the gap, moved to where the donor shows most of it."""
        shifts = rng.integers(given.shape[1:], size=(tries, 2)).tolist()
        down, across = max(shifts, key=lambda shift: int((~given.roll(shift, SIDES) & shown).sum()))
        missed = self._missed(real[None], (given.roll((down, across), SIDES) & shown)[None])[0]
        return (missed * shown).roll((-down, -across), SIDES)

    @cached_property
    def _flat(self) -> tuple[Tensor, Tensor, Tensor]:
        values = self.values.flatten(1).float()
        return values, values.square(), self.known.flatten(1).float()
