"""Let imputers that were made for tables, or for photos, be candidates for a set of images."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from mcr_core import Dataset, Imputer, create, fill_matrix, fit_matrix
from mcr_image.imputers.base import TileImputer
from mcr_image.photos.imputers import PhotoImputer
from mcr_image.photos.windows import ValueRange
from mcr_image.tiling.inference import ImageBatch
from mcr_image.tiling.pyramid import interpolate
from mcr_image.tiling.tiles import Tiles


def for_tiles(imputer: Imputer) -> TileImputer:
    """Any imputer whose `domains` include "image", as one that takes tiles."""
    if isinstance(imputer, TileImputer):
        return imputer
    return PhotoAdapter(imputer) if isinstance(imputer, PhotoImputer) else RowAdapter(imputer)


class RowAdapter(TileImputer):
    """Gives an imputer one tile a row: (height, width, channels) flattened, with NaN in the gaps.

    Attributes
    ----------
    imputer_ : Imputer
    learned_ : tensor of bool, of shape (channels, height, width)
        The cells that some tile showed. The others are interpolated.
    """

    serves_hot_deck = False

    def __init__(
        self, imputer: str | Imputer = "core:regression", *, random_state: int | None = None
    ) -> None:
        self.imputer = imputer
        self.random_state = random_state

    def learn(self, tiles: Tiles, rng: np.random.Generator) -> None:
        known = tiles.known.clone()
        if tiles.whole.all():  # Every eighth tile gets a gap, to show which gaps to expect.
            n_gapped = len(known[1::8])
            known[1::8] = ~tiles.gaps[rng.integers(len(tiles.gaps), size=n_gapped)]
        data = Dataset.prepare(_rows(tiles.values, known), (), None, rng)
        # Pixels are bounded, so none is an outlier.
        seconds = min(data.effort, tiles.seconds)
        data = replace(data, values=data.untrimmed, kept=None, effort=seconds)
        self.imputer_ = fit_matrix(create("imputer", self.imputer), data, self.random_state or 0)
        self.learned_ = known.any(dim=0)

    def fill(self, values: Tensor, given: Tensor) -> Tensor:
        rows = fill_matrix(self.imputer_, _rows(values, given)).astype(np.float32)
        guess = torch.tensor(rows).reshape(values.movedim(1, 3).shape).movedim(3, 1)
        return guess.where(self.learned_ & guess.isfinite(), interpolate(values, given))


class PhotoAdapter(TileImputer, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Gives an imputer for photos each whole image, since a tile shows too little for it."""

    serves_hot_deck = False

    def __init__(
        self, imputer: str | Imputer = "image:diffusion", *, random_state: int | None = None
    ) -> None:
        self.imputer = imputer
        self.random_state = random_state

    def suits(self, tiles: Tiles) -> bool:
        """Images that are learned whole are too small to be filled from their own pixels."""
        return not tiles.aligned

    def learn(self, tiles: Tiles, rng: np.random.Generator) -> None:
        self.seed_ = int(rng.integers(2**31))

    def fill(self, values: Tensor, given: Tensor) -> Tensor:
        imputer = create("imputer", self.imputer)
        guess = interpolate(values, given).movedim(1, 3).contiguous().numpy()
        for pixels, holes in zip(guess, ~given.any(dim=1).numpy(), strict=True):
            if not holes.all():
                imputer.fill_in_place(pixels, ValueRange(0, 1), holes, self.seed_)
        return torch.from_numpy(guess).movedim(3, 1)

    def transform(self, X: ImageBatch) -> Tensor:
        return X.values.where(X.given, self.fill_in_range(X.values, X.given))


def _rows(values: Tensor, given: Tensor) -> np.ndarray:
    return values.where(given, torch.nan).movedim(1, 3).flatten(1).double().numpy()
