"""A first pass over a collection, which also finds any bad file before training starts."""

import numpy as np
from PIL import Image

from mcr_core import MCRError, progress_bar
from mcr_image.inputs.collection import ALIGNED_PIXELS, Collection
from mcr_image.inputs.regions import practice_gap, scribble
from mcr_image.inputs.scale import Scale, type_of

CROP_SIDE = 48


class ImageDataset:
    """The images to learn from, with their sizes, range of values and gaps."""

    def __init__(self, collection: Collection, practice: str | None, progress: bool) -> None:
        self.collection, self.practice = collection, practice
        self.sizes = np.zeros((len(collection), 2), int)  #: heights and widths
        self.shares = np.zeros(len(collection))  #: of each image that is missing
        self.scale = self._scan(progress)
        self.gapped = np.flatnonzero((self.shares > 0) & (self.shares < 1))
        self.has_own_gaps = practice is None and len(self.gapped) > 0
        # Small images of one size are learned whole. Any others are learned from crops.
        first = self.sizes[0]
        self.aligned = bool((self.sizes == first).all() and first.prod() <= ALIGNED_PIXELS)
        sides = first if self.aligned else self.sizes.max(axis=0).clip(max=CROP_SIDE)
        self.tile = int(sides[0]), int(sides[1])

    def sample_gap(self, size: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        """A gap of the kind to expect in an image of this size, as (channels, height, width)."""
        shape = (*size, self.scale.channels)
        if self.has_own_gaps:
            planes = np.moveaxis(self.collection[rng.choice(self.gapped)].missing, 2, 0)
            if planes.shape[1:] != size:
                planes = np.array([Image.fromarray(p).resize((size[1], size[0])) for p in planes])
            return np.broadcast_to(planes, (shape[2], *size)).copy()
        gap = practice_gap(self.practice, shape) if self.practice else scribble(shape, rng)
        return np.moveaxis(gap, 2, 0).copy()

    def _scan(self, progress: bool) -> Scale:
        extremes: dict[str, list[float]] = {}
        seen: dict[int, np.ndarray] = {}  # for each number of channels, those ever visible
        with progress_bar(len(self.collection), progress) as show:
            for index, picture in enumerate(self.collection):
                show(index, "Reading")
                pixels, known = picture.pixels, ~picture.missing
                self.sizes[index] = pixels.shape[:2]
                self.shares[index] = 1 - np.count_nonzero(known) / known.size
                visible = np.array([plane.any() for plane in np.moveaxis(known, 2, 0)])
                seen[len(visible)] = seen.get(len(visible), False) | visible
                if len(seen.keys() - {1}) > 1:
                    raise MCRError(
                        f"{picture.name} has {len(visible)} channels, unlike the images before "
                        "it. Give them all the same channels."
                    )
                if len(values := pixels[known]):
                    extremes.setdefault(type_of(pixels), []).extend([values.min(), values.max()])
        if not extremes:
            raise MCRError("Every pixel is missing. True, or white in a mask file, marks a gap.")
        for channel in np.flatnonzero(~seen[max(seen)]):
            raise MCRError(
                f"Channel {channel} is missing from every image, so nothing shows what it looks "
                "like. Add some images that have it."
            )
        return Scale.fit(max(seen), extremes)
