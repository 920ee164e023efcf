"""How a stack sees a set of images: many small ones at a time, as tensors from 0 to 1."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, islice

import numpy as np
import torch
from scipy.special import stdtrit
from torch import Tensor
from torch.nn import functional

from mcr_core import Filled, GapDescription, MCRError, ReferenceRange, Stack, stored
from mcr_image.completion import Chunk, PictureView, Probed, Version
from mcr_image.imputers.base import TileImputer
from mcr_image.inputs.collection import Collection, Picture
from mcr_image.inputs.scale import PixelScale
from mcr_image.sets.hot_deck import ResidualHotDeck
from mcr_image.sets.probes import ProbeBias, gap_owners, probed_errors
from mcr_image.sets.reference import GAP_SHAPE, GAP_SIZE, Appearance, departures, image_statistics
from mcr_image.tiling.inference import CHUNK_CELLS, ImageBatch, depths
from mcr_image.tiling.pyramid import interpolate

#: An error that probes found rests on a few patches of pixels, which err together. So its limits
#: are those of Student's t with this many degrees of freedom.
PROBE_DEGREES = 6


@stored("image-view")
@dataclass(frozen=True)
class ImageView(PictureView):
    """The gaps of an `ImageBatch` are the cells that are not given, in the tensor's order."""

    scale: PixelScale
    tile: tuple[int, int]
    aligned: bool  #: the images were learned whole, so a place means the same in all
    hot_deck: ResidualHotDeck | None = None  #: it depends on the weights, so it is added last
    reference: ReferenceRange | None = None
    appearance: Appearance | None = None
    probe_bias: ProbeBias | None = None  #: without it, no image is probed

    def chunks(self, collection: Collection) -> Iterator[Chunk]:
        for pictures in _runs(collection):
            gapped = [picture for picture in pictures if picture.has_gaps]
            if not gapped:
                yield Chunk(pictures, [])
                continue
            encoded = [self._encode(picture) for picture in gapped]
            values = torch.stack([values for values, _ in encoded])
            given = torch.stack([given for _, given in encoded])
            images = ImageBatch(values, given, self.tile)
            yield Chunk(pictures, [EncodedPictures(gapped, images, self.scale)])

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

    def statistics(self, images: ImageBatch) -> np.ndarray:
        """Those of the `reference`, which in a model of an early format has fewer."""
        assert self.reference
        hot_deck = self.hot_deck if self.aligned else None
        statistics = image_statistics(images.values, images.given, hot_deck)
        if self.appearance:
            statistics = self.appearance.appended_to(statistics)
        return statistics[:, : len(self.reference.names)]

    def has_other_size(self, images: ImageBatch) -> bool:
        return self.aligned and images.values.shape[2:] != self.tile

    def probed(self, stack: Stack, filled: Filled[ImageBatch]) -> Filled[ImageBatch]:
        """Only images that are unlike those of the fit are probed. For the others, the held-out
        images are the better evidence.
        """
        if self.reference is None or stack.errors is None:
            return filled
        images = filled.data
        sides = departures(self.reference, self.statistics(images))
        is_strange = (np.count_nonzero(sides, axis=1) > 0) | self.has_other_size(images)
        if not is_strange.any():
            return filled
        errors = np.full(len(filled.values), np.nan)
        if self.probe_bias:
            names = np.array(self.reference.names)
            # A wider gap has a smaller share of its pixels on its edge.
            signs = np.hstack([sides[:, names == GAP_SIZE], -sides[:, names == GAP_SHAPE]])
            is_wider = signs.max(axis=1) > 0
            errors = probed_errors(stack, filled, is_strange, is_wider, self.probe_bias)
        untested = is_strange[gap_owners(images)] & np.isnan(errors)
        return Probed(**vars(filled), errors=errors, untested=untested)

    def corrected(self, filled: Filled[ImageBatch], level: float, limits: np.ndarray) -> np.ndarray:
        if not isinstance(filled, Probed):
            return limits
        probed = filled.values + stdtrit(PROBE_DEGREES, level) * filled.errors
        return np.where(np.isnan(probed), limits, probed)

    def corrected_errors(self, filled: Filled[ImageBatch], errors: np.ndarray) -> np.ndarray:
        if not isinstance(filled, Probed):
            return errors
        return np.where(np.isnan(filled.errors), errors, filled.errors)

    def direct_sampler(self) -> ResidualHotDeck | None:
        return self.hot_deck

    def _encode(self, picture: Picture) -> tuple[Tensor, Tensor]:
        if picture.missing.all():
            raise MCRError(
                f"Every pixel of {picture.name} is missing, so nothing shows what it held. Mark "
                "fewer as missing, or leave it out."
            )
        return self.scale.encode(picture)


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
        return gap_owners(self.images)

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
