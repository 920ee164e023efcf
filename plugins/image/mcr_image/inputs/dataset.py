"""A first pass over a collection, which also finds any bad file before training starts."""

import zlib

import numpy as np
from PIL import Image

from mcr_core import MCRError, progress_bar
from mcr_image.inputs.collection import ALIGNED_PIXELS, Collection, Picture
from mcr_image.inputs.regions import practice_gap, scribble
from mcr_image.inputs.scale import PixelScale, type_of

#: Images that are not learned whole are learned from crops of at most this side.
CROP_SIDE = 48
#: A sketch has this many pixels down and across.
SKETCH_SIDE = 12


class ImageDataset:
    """The images to learn from, with their sizes, range of values and gaps.

    Attributes
    ----------
    sizes : array of shape (images, 2)
        Heights and widths.
    missing_shares : array of shape (images,)
    sketches : array of shape (images, pixels)
        The grey level at the points of a grid, with NaN in a gap. They show which are alike.
    checksums : array of int, of shape (images,)
        Of each image's visible values.
    scale : PixelScale
    gapped : array of int
        The images that are partly missing.
    uses_real_gaps : bool
        Whether the gaps to learn are those of the images. Otherwise they are made up.
    aligned : bool
        Whether the images are small and of one size, and so are learned whole.
    tile : tuple of int
        The height and width of what is learned: the images, or their crops.
    """

    def __init__(self, collection: Collection, practice: str | None, progress: bool) -> None:
        self.collection = collection
        self.practice = practice
        self._practice_gap = np.zeros(0, bool)  # for the last size that was asked for
        self.sizes = np.zeros((len(collection), 2), int)
        self.missing_shares = np.zeros(len(collection))
        self.sketches = np.zeros((len(collection), SKETCH_SIDE**2), np.float32)
        self.checksums = np.zeros(len(collection), np.uint32)
        self.scale = self._scan(progress)
        self.gapped = np.flatnonzero((self.missing_shares > 0) & (self.missing_shares < 1))
        self.uses_real_gaps = practice is None and len(self.gapped) > 0
        first = self.sizes[0]
        self.aligned = bool((self.sizes == first).all() and first.prod() <= ALIGNED_PIXELS)
        height, width = first if self.aligned else self.sizes.max(axis=0).clip(max=CROP_SIDE)
        self.tile = int(height), int(width)

    @property
    def n_visible_pixels(self) -> float:
        return float((self.sizes.prod(axis=1) * (1 - self.missing_shares)).sum())

    def sample_gap(self, size: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        """A gap of the kind to expect in an image of this size, as (channels, height, width)."""
        height, width = size
        channels = self.scale.channels
        if self.uses_real_gaps:
            planes = np.moveaxis(self.collection[rng.choice(self.gapped)].missing, 2, 0)
            if planes.shape[1:] != size:
                planes = np.array(
                    [Image.fromarray(plane).resize((width, height)) for plane in planes]
                )
            return np.broadcast_to(planes, (channels, height, width)).copy()
        shape = height, width, channels
        if self.practice:
            if self._practice_gap.shape != shape:
                self._practice_gap = practice_gap(self.practice, shape)
            gap = self._practice_gap
        else:
            gap = scribble(shape, rng)
        return np.moveaxis(gap, 2, 0).copy()

    def _scan(self, progress: bool) -> PixelScale:
        """Read each image once, to set the attributes that describe each, and find the scale."""
        extremes: dict[str, list[float]] = {}
        # For each number of channels that an image has, the channels that were ever visible.
        ever_visible: dict[int, np.ndarray] = {}
        with progress_bar(len(self.collection), progress) as show:
            for index, picture in enumerate(self.collection):
                show(index, "Reading")
                height, width, channels = picture.pixels.shape
                known = ~picture.missing
                self.sizes[index] = height, width
                self.missing_shares[index] = 1 - np.count_nonzero(known) / known.size
                self.sketches[index] = _sketch(picture)
                visible = np.array([plane.any() for plane in np.moveaxis(known, 2, 0)])
                ever_visible[channels] = ever_visible.get(channels, False) | visible
                if len(ever_visible.keys() - {1}) > 1:
                    raise MCRError(
                        f"{picture.name} has {channels} channels, unlike the images before it. "
                        "Give them all the same channels."
                    )
                values = picture.pixels[known]
                self.checksums[index] = zlib.crc32(values.tobytes())
                if len(values):
                    extremes.setdefault(type_of(values), []).extend([values.min(), values.max()])

        if not extremes:
            raise MCRError("Every pixel is missing. True, or white in a mask file, marks a gap.")
        channels = max(ever_visible)
        if not ever_visible[channels].all():
            raise MCRError(
                f"Channel {ever_visible[channels].argmin()} is missing from every image, so "
                "nothing shows what it looks like. Add some images that have it."
            )
        return PixelScale.fit(channels, extremes)


def _sketch(picture: Picture) -> np.ndarray:
    centres = (np.arange(SKETCH_SIDE) + 0.5) / SKETCH_SIDE
    grid = np.ix_(*((centres * side).astype(int) for side in picture.pixels.shape[:2]))
    return np.where(picture.missing[grid], np.nan, picture.pixels[grid]).mean(axis=2).ravel()
