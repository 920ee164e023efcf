"""Any Imputer whose `domains` include "image", as a filler."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from mcr_core import Dataset, fill_matrix, fit_matrix, stored
from mcr_image.tiling.pyramid import interpolate
from mcr_image.tiling.tiles import Tiles


@stored("image-imputer")
@dataclass(frozen=True)
class ImputerAdapter:
    """The imputer gets a tile a row: (height, width, channels) flattened, with NaN in the gaps."""

    imputer: Any
    learned: Tensor  #: the cells that some tile showed; the others are interpolated

    @classmethod
    def fit(cls, imputer: Any, tiles: Tiles, seed: int) -> Self:
        rng, known = np.random.default_rng(seed), tiles.known.clone()
        if tiles.whole.all():  # show it which gaps to expect
            known[1::8] = ~tiles.gaps[rng.integers(len(tiles.gaps), size=len(known[1::8]))]
        data = Dataset.prepare(_rows(tiles.values, known), (), None, rng)
        # Pixels are bounded, so none is an outlier.
        data = replace(
            data, values=data.untrimmed, kept=None, effort=min(data.effort, tiles.effort)
        )
        return cls(fit_matrix(imputer, data, seed), known.any(dim=0))

    def __call__(self, values: Tensor, given: Tensor) -> Tensor:
        rows = torch.tensor(fill_matrix(self.imputer, _rows(values, given)).astype(np.float32))
        guess = rows.reshape(values.movedim(1, 3).shape).movedim(3, 1)
        return guess.where(self.learned & guess.isfinite(), interpolate(values, given))


def _rows(values: Tensor, given: Tensor) -> np.ndarray:
    return values.where(given, torch.nan).movedim(1, 3).flatten(1).double().numpy()
