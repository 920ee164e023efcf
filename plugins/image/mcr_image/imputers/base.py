"""What the candidates for a set of images have in common."""

from abc import abstractmethod
from typing import ClassVar, Self

import numpy as np
from torch import Tensor

from mcr_core import Imputer, generator
from mcr_image.tiling.inference import ImageBatch, fill_tiled
from mcr_image.tiling.tiles import Tiles


class TileImputer(Imputer, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """An imputer that is fitted on `Tiles`, and fills an `ImageBatch`. Write `learn` and `fill`.

    Attributes
    ----------
    serves_hot_deck : bool
        Whether its errors on the tiles that it learned from are like those on new ones, so that
        draws can be made of them. That is not so if it may memorise its examples.
    """

    domains = ("image",)
    example_shape = None
    serves_hot_deck: ClassVar[bool] = True

    def __init__(self, *, random_state: int | None = None) -> None:
        self.random_state = random_state

    @abstractmethod
    def learn(self, tiles: Tiles, rng: np.random.Generator) -> None:
        """Fit to the tiles, taking all randomness from `rng`."""

    @abstractmethod
    def fill(self, values: Tensor, given: Tensor) -> Tensor:
        """A guess at each cell that is not `given`. All three are (tiles, channels, height, width).

        `values` run from 0 to 1, and are 0 where they are not given.
        """

    def suits(self, tiles: Tiles) -> bool:
        """Whether it can learn from these tiles."""
        return True

    def fit(self, X: Tiles, y: object = None) -> Self:
        self.learn(X, generator(self.random_state))
        return self

    def transform(self, X: ImageBatch) -> Tensor:
        """The images' values, with a guess from 0 to 1 in each gap."""
        return X.values.where(X.given, fill_tiled(self.fill_in_range, *X))

    def fill_in_range(self, values: Tensor, given: Tensor) -> Tensor:
        return self.fill(values, given).clamp(0, 1)
