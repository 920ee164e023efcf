"""A network for images, trained by the core's trainer with the penalty or without it."""

import math

import numpy as np
import torch
from torch import Tensor

from mcr_core import (
    Discrepancy,
    PenalisedNetwork,
    Predictor,
    Stopper,
    Trainer,
    create,
    require,
    torch_seed,
)
from mcr_image.imputers.base import TileImputer
from mcr_image.tiling.batches import TileSource
from mcr_image.tiling.tiles import Tiles

#: The learning rate is divided by this after the warm-up.
SLOWDOWN = 4
#: A batch has about this many pixels, in 8 to 32 tiles.
BATCH_PIXELS = 32 * 32 * 32


class ImageNetworkImputer(TileImputer, PenalisedNetwork):
    """Trains a predictor to fill tiles: first without the penalty, and then with it.

    Parameters
    ----------
    predictor, discrepancy, stopper : str or instance
    weight : float
        Of the penalty of measure consistency.
    max_steps : int, optional
        By default, `default_steps` of the tiles' visible pixels.
    learning_rate : float
    warm_up : float
        The share of the steps that come before the penalty. Networks that differ in their weight
        alone share these steps, and get the same batches afterwards.
    device, progress, random_state
        As for `mcr_core.Trainer`.

    Attributes
    ----------
    predictor_ : Predictor
    history_, stop_reason_
        Of the training after the warm-up.
    """

    def __init__(
        self,
        predictor: str | Predictor = "image:unet",
        discrepancy: str | Discrepancy = "core:sinkhorn",
        stopper: str | Stopper = "core:validation",
        weight: float = 0.003,
        *,
        max_steps: int | None = None,
        learning_rate: float = 4e-3,
        warm_up: float = 0.85,
        device: str = "auto",
        progress: bool = True,
        random_state: int | None = None,
    ) -> None:
        self.predictor = predictor
        self.discrepancy = discrepancy
        self.stopper = stopper
        self.weight = weight
        self.max_steps = max_steps
        self.learning_rate = learning_rate
        self.warm_up = warm_up
        self.device = device
        self.progress = progress
        self.random_state = random_state

    def check_settings(self) -> None:
        """A misspelt name should fail at once, and not minutes into a fit."""
        for kind in ("predictor", "discrepancy", "stopper"):
            create(kind, getattr(self, kind))
        require(0 <= self.warm_up < 1, "warm_up", self.warm_up, "from 0 to below 1")
        require(0 <= self.weight < math.inf, "weight", self.weight, "a number from 0 up")
        is_valid = self.max_steps is None or self.max_steps > 0
        require(is_valid, "max_steps", self.max_steps, "above 0, or None")

    def learn(self, tiles: Tiles, rng: np.random.Generator) -> None:
        source = TileSource(tiles)
        n_steps = self.max_steps or default_steps(int(tiles.known.any(dim=1).sum()))
        n_warm_up = int(self.warm_up * n_steps)
        trainer = self._trainer(tiles, n_steps - n_warm_up)
        start = None
        if n_warm_up:
            warm_up = self._trainer(tiles, n_warm_up).set_params(weight=0)
            start = tiles.once(
                repr(warm_up.get_params()), lambda: warm_up.fit(source).predictor_.state_dict()
            )
            seed = int(rng.integers(2**31))
            trainer.set_params(learning_rate=self.learning_rate / SLOWDOWN, random_state=seed)
        trainer.fit(source, weights=start)
        self.predictor_ = trainer.predictor_.cpu()
        self.history_ = trainer.history_
        self.stop_reason_ = trainer.stop_reason_

    def fill(self, values: Tensor, given: Tensor) -> Tensor:
        with torch.no_grad(), torch_seed(0):
            return self.predictor_(values, given)

    def _trainer(self, tiles: Tiles, n_steps: int, *, n_checks: int = 12) -> Trainer:
        """For one of the two stages, which is validated about `n_checks` times."""
        height, width = tiles.values.shape[2:]
        return Trainer(
            self.predictor,
            self.discrepancy,
            self.stopper,
            weight=self.weight,
            max_steps=n_steps,
            batch_size=int(np.clip(BATCH_PIXELS // (height * width), 8, 32)),
            learning_rate=self.learning_rate,
            weight_decay=0.05,
            check_every=max(n_steps // n_checks, 10),
            averaging=0.98,
            device=self.device,
            progress=self.progress,
            random_state=self.random_state,
        )


def default_steps(n_pixels: float, *, fewest: int = 20, most: int = 2400) -> int:
    """The steps to train for. They grow with the root of the number of visible pixels."""
    return int(np.clip(1.5 * n_pixels**0.5, fewest, most))
