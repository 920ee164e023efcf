"""The fillers that earned a weight, and how they go through a collection."""

import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mcr_core import Intervals, MCRError, MCRWarning, ReferenceRange, progress_bar, stored
from mcr_image.completed import Completed
from mcr_image.fillers.photo import PhotoFiller
from mcr_image.inputs.collection import Collection, Picture
from mcr_image.inputs.scale import Scale
from mcr_image.tiling.inference import CHUNK_CELLS, fill_tiled
from mcr_image.uncertainty.features import cell_features, with_fills
from mcr_image.uncertainty.hot_deck import HotDeck
from mcr_image.uncertainty.reference import image_statistics


@stored("image-blend", renamed={"donors": "hot_deck"})
@dataclass(frozen=True)
class StackedModel:
    scale: Scale
    tile: tuple[int, int]
    aligned: bool
    fillers: list[Any]
    weights: list[float]
    hot_deck: HotDeck
    intervals: Intervals | None = None  #: format 1 has neither
    reference: ReferenceRange | None = None

    def complete(
        self,
        collection: Collection,
        progress: bool,
        draws: Sequence[np.random.Generator] = (),
        coverage: float | None = None,
        errors: bool = False,
    ) -> Iterator[Completed]:
        done, statistics, count = 0, [], 1 + len(draws) + 2 * bool(coverage)
        with progress_bar(len(collection), progress) as show:
            for chunk in _chunks(collection):
                show(done := done + len(chunk), "Filling")
                if gapped := [picture for picture in chunk if picture.missing.any()]:
                    self._warn(gapped)
                    encoded = zip(*map(self._encode, gapped), strict=True)
                    values, given = map(torch.stack, encoded)
                    statistics.append(image_statistics(values, given, self.aligned))
                    filled = self._versions(gapped, values, given, draws, coverage, errors)
                for each in chunk:
                    yield (
                        next(filled)
                        if each.missing.any()
                        else Completed(each, [each.pixels] * count, 0.0)
                    )
        if self.reference and statistics:
            self.reference.check(np.concatenate(statistics))

    def check(self, picture: Picture) -> None:
        """Refuse a picture that `complete` would stop at."""
        self._encode(picture)

    def _encode(self, picture: Picture) -> tuple[Tensor, Tensor]:
        if picture.missing.all():
            raise MCRError(
                f"Every pixel of {picture.name} is missing, so nothing shows what it held. Mark "
                "fewer, or leave it out."
            )
        return self.scale.encode(picture)

    def _versions(
        self,
        pictures: list[Picture],
        values: Tensor,
        given: Tensor,
        draws: Sequence[np.random.Generator],
        coverage: float | None,
        errors: bool,
    ) -> Iterator[Completed]:
        guess, decode = self._guess(values, given), self.scale.decode
        versions = [list(map(decode, pictures, guess))]
        for rng in draws:
            extra = fill_tiled(partial(self.hot_deck.residuals, rng=rng), values, given, self.tile)
            versions.append(list(map(decode, pictures, guess + extra)))
        if coverage:
            widths = self._half_widths(values, given, guess, coverage)
            versions += [list(map(decode, pictures, guess, side * widths)) for side in (-1, 1)]
        stated = self._errors(values, given, guess) if errors else [math.nan] * len(pictures)
        return map(Completed, pictures, zip(*versions, strict=True), stated)

    def _guess(self, values: Tensor, given: Tensor) -> Tensor:
        def total(whole: bool, values: Tensor, given: Tensor) -> Tensor:
            guess = torch.zeros_like(values)
            for filler, weight in zip(self.fillers, self.weights, strict=True):
                if isinstance(filler, PhotoFiller) == whole:
                    guess += weight * filler(values, given).clamp(0, 1)
            return guess

        tiled = fill_tiled(partial(total, False), values, given, self.tile)
        return tiled + total(True, values, given)

    def _half_widths(self, values: Tensor, given: Tensor, guess: Tensor, coverage: float) -> Tensor:
        widths = self._intervals.half_widths(self._features(values, given, guess), coverage)
        return torch.zeros_like(guess).masked_scatter(~given, torch.from_numpy(widths).float())

    def _errors(self, values: Tensor, given: Tensor, guess: Tensor) -> list[float]:
        """Each image's RMSE: the held-out one, scaled by the spreads that its gaps imply."""
        intervals, features = self._intervals, self._features(values, given, guess)
        owners = np.repeat(np.arange(len(given)), (~given).flatten(1).sum(dim=1).numpy())
        scale = np.mean(intervals.residuals**2) / np.mean(intervals.held_out_spreads**2)
        squares = np.bincount(owners, intervals.spreads(features) ** 2) / np.bincount(owners)
        return np.sqrt(scale * squares).tolist()

    def _features(self, values: Tensor, given: Tensor, guess: Tensor) -> np.ndarray:
        features = cell_features(values, given, ~given, aligned=self.aligned)
        return with_fills(features, guess[~given].numpy())

    @property
    def _intervals(self) -> Intervals:
        if not self.intervals:
            raise MCRError("This model was saved before images had intervals. Refit it.")
        return self.intervals

    def _warn(self, pictures: list[Picture]) -> None:
        if self.aligned and pictures[0].pixels.shape[:2] != self.tile:
            warnings.warn(
                f"The model learned from images of {self.tile[1]} x {self.tile[0]} pixels. Other "
                "sizes are filled in pieces, and its error estimate does not hold for them.",
                MCRWarning,
                stacklevel=5,
            )


def _chunks(collection: Collection) -> Iterator[list[Picture]]:
    """Runs of pictures of one size: many small ones, or a single large one."""
    for _, run in groupby(collection, lambda picture: picture.pixels.shape):
        for first in run:
            yield [first, *islice(run, max(CHUNK_CELLS // first.pixels.size - 1, 0))]  # noqa: B031
