"""How a stack sees a set of images: many small ones at a time, as tensors from 0 to 1."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, islice

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mcr_core import Filled, GapDescription, MCRError, MCRWarning, ReferenceRange, stored
from mcr_image.completion import Chunk, PictureView, Version
from mcr_image.imputers.base import TileImputer
from mcr_image.inputs.collection import Collection, Picture
from mcr_image.inputs.scale import PixelScale
from mcr_image.sets.hot_deck import ResidualHotDeck
from mcr_image.sets.reference import image_statistics
from mcr_image.tiling.inference import CHUNK_CELLS, ImageBatch, depths
from mcr_image.tiling.pyramid import interpolate


@stored("image-view")
@dataclass(frozen=True)
class ImageView(PictureView):
    """The gaps of an `ImageBatch` are the cells that are not given, in the tensor's order."""

    scale: PixelScale
    tile: tuple[int, int]
    aligned: bool  #: the images were learned whole, so a place means the same in all
    hot_deck: ResidualHotDeck | None = None  #: it depends on the weights, so it is added last
    reference: ReferenceRange | None = None

    def chunks(self, collection: Collection) -> Iterator[Chunk]:
        """After the last, it warns if the images were unlike those of the fit."""
        statistics = []
        for pictures in _runs(collection):
            gapped = [picture for picture in pictures if picture.has_gaps]
            if not gapped:
                yield Chunk(pictures, [])
                continue
            self._warn_of_size(gapped[0])
            encoded = [self._encode(picture) for picture in gapped]
            values = torch.stack([values for values, _ in encoded])
            given = torch.stack([given for _, given in encoded])
            statistics.append(image_statistics(values, given, self.aligned))
            images = ImageBatch(values, given, self.tile)
            yield Chunk(pictures, [EncodedPictures(gapped, images, self.scale)])
        if self.reference and statistics:
            self.reference.check(np.concatenate(statistics))

    def check(self, picture: Picture) -> None:
        self._encode(picture)

    def guesses(
        self, models: list[TileImputer], data: ImageBatch, wanted: np.ndarray
    ) -> np.ndarray:
        gaps = ~data.given.numpy()
        return np.column_stack([model.transform(data).numpy()[gaps] for model in models])

    def describe(self, filled: Filled[ImageBatch]) -> GapDescription:
        features = cell_features(filled.data, ~filled.data.given, aligned=self.aligned)
        return describe_cells(features, filled.values)

    def direct_sampler(self) -> ResidualHotDeck | None:
        return self.hot_deck

    def _encode(self, picture: Picture) -> tuple[Tensor, Tensor]:
        if picture.missing.all():
            raise MCRError(
                f"Every pixel of {picture.name} is missing, so nothing shows what it held. Mark "
                "fewer as missing, or leave it out."
            )
        return self.scale.encode(picture)

    def _warn_of_size(self, picture: Picture) -> None:
        if self.aligned and picture.pixels.shape[:2] != self.tile:
            height, width = self.tile
            warnings.warn(
                f"The model learned from images of {width} x {height} pixels. Other sizes are "
                "filled in pieces, and its stated error does not hold for them.",
                MCRWarning,
                stacklevel=5,
            )


@dataclass(frozen=True)
class EncodedPictures:
    """Pictures of one size. They are the `Piece` that a set's stack fills at once."""

    pictures: list[Picture]
    images: ImageBatch
    scale: PixelScale

    def read(self, version: Version) -> ImageBatch:
        return self.images

    def write(self, version: Version, fills: np.ndarray, offsets: np.ndarray | None = None) -> None:
        guesses = self._as_images(fills)
        shifts = None if offsets is None else self._as_images(offsets)
        for index, (picture, pixels) in enumerate(zip(self.pictures, version, strict=True)):
            shift = None if shifts is None else shifts[index]
            pixels[picture.missing] = self.scale.decode(picture, guesses[index], shift)

    def owners(self, version: Version) -> np.ndarray:
        n_gaps = (~self.images.given).flatten(1).sum(dim=1).numpy()
        return np.repeat(np.arange(len(n_gaps)), n_gaps)

    def _as_images(self, in_gaps: np.ndarray) -> np.ndarray:
        images = np.zeros(self.images.given.shape, np.float32)
        images[~self.images.given.numpy()] = in_gaps
        return images


def cell_features(images: ImageBatch, cells: Tensor, *, aligned: bool) -> np.ndarray:
    """What the size of an error depends on, for each of the True `cells`, as (cells, features).

    That is the level, contrast and grain of the given pixels around it, its distance from them, and
    its channel. If the images are `aligned`, it is also its place.
    """
    values, given, _ = images
    level = interpolate(values, given)
    contrast = (interpolate(values.square(), given) - level.square()).abs().sqrt()
    blurred = functional.avg_pool2d(level, 3, 1, 1, count_include_pad=False)
    grain = interpolate((level - blurred).abs(), given)
    local = [plane[cells].numpy() for plane in (level, contrast, grain)]

    image, channel, y, x = cells.nonzero().numpy().T
    depth = np.array([depths(mask) for mask in given])[image, y, x]
    place = [y, x] if aligned else np.zeros((2, len(y)))
    return np.array([*local, depth, channel, *place], np.float32).T


def describe_cells(features: np.ndarray, fills: np.ndarray) -> GapDescription:
    """To the `cell_features` it adds each fill, and how far that is from the level around it."""
    return GapDescription(np.column_stack([features, fills, np.abs(fills - features[:, 0])]))


def _runs(collection: Collection) -> Iterator[list[Picture]]:
    """Consecutive pictures of one size: many small ones, or a single large one."""
    for _, same_size in groupby(collection, lambda picture: picture.pixels.shape):
        remaining = iter(same_size)
        for first in remaining:
            n_more = max(CHUNK_CELLS // first.pixels.size - 1, 0)
            yield [first, *islice(remaining, n_more)]
