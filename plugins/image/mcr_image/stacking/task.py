"""The engine's task for images: one fold, one set of weights, and an image as the unit."""

from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import torch

from mcr_core import Candidate, HeldOut, Intervals, Task, Trainer
from mcr_image.fillers.adapter import ImputerAdapter
from mcr_image.fillers.network import Network, NetworkTraining
from mcr_image.fillers.photo import PhotoFiller
from mcr_image.inputs.dataset import ImageDataset
from mcr_image.stacking.holdout import Holdout
from mcr_image.tiling.batches import TileSource
from mcr_image.tiling.inference import Filler, fill_tiled
from mcr_image.tiling.pyramid import interpolate
from mcr_image.tiling.tiles import Tiles
from mcr_image.uncertainty.features import cell_features, with_fills

MAX_CELLS = 400_000
PATCH = 4  # neighbours err together, so a patch of this side counts as one observation


class ImageTask(Task):
    def __init__(
        self, data: ImageDataset, holdout: Holdout, tiles: Tiles, warm_up: float, seed: int
    ) -> None:
        self.data, self.tiles, self.seed = data, tiles, seed
        held = np.isin(tiles.owners, holdout.images)
        self.training = tiles.take(~held)
        self.networks = NetworkTraining(TileSource(self.training, tiles.take(held)), warm_up)
        self._batches = [
            [*map(torch.stack, zip(*((g.values, g.shown, g.scored) for g in run), strict=True))]
            for _, run in groupby(holdout.gaps, lambda gap: gap.values.shape)
        ]
        places = [gap.scored.nonzero().numpy() for gap in holdout.gaps]
        gap = np.repeat(np.arange(len(places)), list(map(len, places)))
        self._kept = np.sort(np.random.default_rng(seed).permutation(len(gap))[:MAX_CELLS])
        gap, (_, y, x) = gap[self._kept], np.concatenate(places)[self._kept].T // PATCH
        truth = torch.cat([values[scored] for values, _, scored in self._batches])[self._kept]
        self.scale = np.array([truth.numpy().std(dtype=float) or 1.0])
        self.held_out = HeldOut(
            truth=truth.numpy() / self.scale,
            baseline=self._fills(interpolate),
            unit=np.array(holdout.units)[gap],
            row=np.unique((gap << 40) + (y << 20) + x, return_inverse=True)[1],
        )

    def fit(self, candidate: Candidate, fold: int | None) -> Any:
        estimator, tiles = candidate.estimator, self.tiles if fold is None else self.training
        if isinstance(estimator, Trainer):
            return self.networks.fit(estimator, self.seed)
        if isinstance(estimator, type | PhotoFiller):
            return estimator.fit(tiles, np.random.default_rng(self.seed))  # type: ignore[union-attr]
        return ImputerAdapter.fit(estimator, tiles, self.seed)

    def refit(self, candidate: Candidate, model: Any, weights: np.ndarray) -> Any:
        """A network needs the held-out images to stop on."""
        final = isinstance(model, Network) or len(self.training.owners) == len(self.tiles.owners)
        return model if final else self.fit(candidate, None)

    def predict(self, models: list[Any], fold: int) -> np.ndarray:
        return np.column_stack([self._fills(model) for model in models])

    def loss(self, fills: np.ndarray) -> np.ndarray:
        return (self._residuals(fills) / self.scale) ** 2

    def intervals(self, fills: np.ndarray) -> Intervals:
        """From the blend's out-of-fold fills, for values from 0 to 1."""
        parts = [cell_features(*batch, aligned=self.data.aligned) for batch in self._batches]
        features = with_fills(np.concatenate(parts)[self._kept], fills * self.scale)
        return Intervals.fit(self.held_out, self._residuals(fills), features)

    def _residuals(self, fills: np.ndarray) -> np.ndarray:
        """Of the fills as the user gets them, which for whole numbers is rounded."""
        return self.held_out.truth * self.scale - self.data.scale.rounded(fills * self.scale)

    def _fills(self, filler: Filler) -> np.ndarray:
        if not isinstance(filler, PhotoFiller):
            filler = partial(fill_tiled, filler, tile=self.data.tile)
        parts = [filler(values * shown, shown)[scored] for values, shown, scored in self._batches]
        return torch.cat(parts).clamp(0, 1).numpy()[self._kept] / self.scale
