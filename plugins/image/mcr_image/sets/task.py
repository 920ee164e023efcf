"""The engine's task for a set of images: one fold, one set of weights, and an image as the unit."""

from dataclasses import replace
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from mcr_core import Candidate, GapDescription, HeldOut, Task, create
from mcr_image.imputers.base import TileImputer
from mcr_image.imputers.simple import PyramidImputer
from mcr_image.inputs.dataset import ImageDataset
from mcr_image.planes import square_labels
from mcr_image.sets.holdout import ImageHoldout
from mcr_image.sets.view import ImageView, cell_features, describe_cells
from mcr_image.tiling.inference import ImageBatch
from mcr_image.tiling.tiles import Tiles

#: At most this many of the hidden values are scored.
MAX_CELLS = 400_000


class ImageTask(Task):
    """It scores the candidates on the test gaps of a holdout.

    Attributes
    ----------
    tiles : Tiles
        Of all the images.
    training : Tiles
        Without those of the held-out images.
    """

    def __init__(self, data: ImageDataset, holdout: ImageHoldout, tiles: Tiles, seed: int) -> None:
        self.data = data
        self.tiles = tiles
        self.seed = seed
        is_held_out = np.isin(tiles.owners, holdout.images)
        self.training = replace(tiles.take(~is_held_out), validation=tiles.take(is_held_out))

        #: Runs of test gaps of one size: what a candidate is shown, and the cells that are scored.
        self._batches: list[tuple[ImageBatch, Tensor]] = []
        truths = []
        for _, run in groupby(holdout.gaps, lambda gap: gap.values.shape):
            gaps = list(run)
            values = torch.stack([gap.values for gap in gaps])
            shown = torch.stack([gap.shown for gap in gaps])
            scored = torch.stack([gap.scored for gap in gaps])
            self._batches.append((ImageBatch(values * shown, shown, data.tile), scored))
            truths.append(values[scored])

        places = [gap.scored.nonzero().numpy() for gap in holdout.gaps]
        gap_of_cell = np.repeat(np.arange(len(places)), [len(cells) for cells in places])
        self._kept = np.sort(np.random.default_rng(seed).permutation(len(gap_of_cell))[:MAX_CELLS])
        gap_of_cell = gap_of_cell[self._kept]
        _, y, x = np.concatenate(places)[self._kept].T
        truth = torch.cat(truths).numpy()[self._kept]
        self.scale = np.array([truth.std(dtype=float) or 1.0])
        self.held_out = HeldOut(
            truth=truth / self.scale,
            baseline=self._fills(PyramidImputer()),
            unit=np.array(holdout.units)[gap_of_cell],
            row=np.unique(square_labels(gap_of_cell, y, x), return_inverse=True)[1],
        )

    def join_copies(self, labels: np.ndarray) -> None:
        """Images that share a label are copies. They err together, and so count as one unit."""
        self.held_out = replace(self.held_out, unit=labels[self.held_out.unit])
        self.ways = ["copies and neighbours"]

    def fit(self, candidate: Candidate, fold: int | None) -> TileImputer | None:
        tiles = self.tiles if fold is None else self.training
        imputer = create("imputer", candidate.estimator, random_state=self.seed)
        return imputer.fit(tiles) if imputer.suits(tiles) else None

    def refit(
        self, candidate: Candidate, model: TileImputer, weights: np.ndarray
    ) -> TileImputer | None:
        """A network is kept as it is, since it needs the held-out images to stop on."""
        has_seen_all = len(self.training.owners) == len(self.tiles.owners)
        return model if candidate.trains_network or has_seen_all else self.fit(candidate, None)

    def predict(self, models: list[TileImputer], fold: int) -> np.ndarray:
        return np.column_stack([self._fills(model) for model in models])

    def residuals(self, fills: np.ndarray) -> np.ndarray:
        """The user gets whole numbers rounded, so that counts in the error."""
        rounded = self.data.scale.rounded(fills * self.scale)
        return (self.held_out.truth * self.scale - rounded) / self.scale

    def view(self, fills: np.ndarray) -> ImageView:
        return ImageView(self.data.scale, self.data.tile, self.data.aligned)

    def describe(self, fills: np.ndarray, disagreement: np.ndarray) -> GapDescription:
        parts = [cell_features(*batch, aligned=self.data.aligned) for batch in self._batches]
        description = describe_cells(np.concatenate(parts)[self._kept], fills * self.scale)
        # The view's fills run from 0 to 1, and those here are standardised.
        return replace(description, scale=1 / self.scale.item())

    def _fills(self, imputer: TileImputer) -> np.ndarray:
        parts = [imputer.transform(images)[scored] for images, scored in self._batches]
        return torch.cat(parts).numpy()[self._kept] / self.scale
