"""Images and masks in any of the accepted forms, read one at a time."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from PIL import Image

from mcr_core import MCRError, location
from mcr_image.inputs import files
from mcr_image.inputs.decoded import Decoded
from mcr_image.inputs.drawn import MaskGaps
from mcr_image.inputs.masks import (
    Masks,
    absolute,
    as_path,
    is_tensor,
    match_files,
    one_each,
    page_gaps,
    single_frame,
)
from mcr_image.inputs.regions import widened
from mcr_image.planes import interpolate

if TYPE_CHECKING:
    from torch import Tensor

#: With more, an array's axes are more likely to be in the wrong order.
MAX_CHANNELS = 32
#: Images of one size, with up to this many pixels, are learned whole.
ALIGNED_PIXELS = 96 * 96

#: An array, a tensor, a path, a list, or a dataset of any library: see `Inpainter.fit`.
Images: TypeAlias = Any
#: One entry of those.
ImageLike: TypeAlias = Any


@dataclass(frozen=True)
class Picture:
    """An image, or one page of a file that has several."""

    name: str
    pixels: np.ndarray  #: (height, width, channels), in the caller's own type
    missing: np.ndarray  #: of the same shape
    source: ImageLike  #: the array, tensor or `Decoded` file that it came from
    page_count: int = 1  #: of its file
    remark: str = ""  #: how its mask was read, where that is not plain

    @cached_property
    def holes(self) -> np.ndarray:
        """The pixels that lack any channel."""
        return reduce(np.logical_or, np.moveaxis(self.missing, 2, 0))

    @cached_property
    def has_gaps(self) -> bool:
        return bool(self.holes.any())

    @property
    def has_channel_gaps(self) -> bool:
        """Whether some pixel lacks only some of its channels."""
        return any((plane != self.holes).any() for plane in np.moveaxis(self.missing, 2, 0))

    def detached(self) -> "Picture":
        """A copy to learn from, which does not keep the other pages of its file in memory."""
        pixels = self.pixels.copy()
        return replace(self, pixels=pixels, missing=self.missing.copy(), source=pixels)

    def restored(self, pixels: np.ndarray) -> np.ndarray:
        """Filled pixels, with the file's own colours back under its transparent ones."""
        if isinstance(self.source, Decoded) and self.source.pixels is not self.pixels:
            return np.where(self.missing, pixels, self.source.pixels)
        return pixels

    def as_given(self, pixels: np.ndarray) -> "np.ndarray | Tensor":
        """Other pixels, in the form that these came in."""
        pixels = self.restored(pixels)
        if pixels is self.pixels:  # The result must not share memory with the caller's array.
            pixels = pixels.copy()
        if isinstance(self.source, Decoded):
            return pixels[:, :, 0] if pixels.shape[2] == 1 else pixels
        if _channels_first(self.source):
            pixels = np.moveaxis(pixels, 2, 0)
        pixels = np.ascontiguousarray(pixels).reshape(self.source.shape)
        return self.source.new_tensor(pixels) if is_tensor(self.source) else pixels


@dataclass(frozen=True)
class LoadedFile:
    """A file that has been read already."""

    pages: list[Picture]


class Collection:
    """Images with their masks. A file is read each time that it is asked for.

    NaN is always a gap. Transparency is one where an image has no mask. The length and the indices
    count a file once, while iterating gives each page of each file.

    Parameters
    ----------
    images, masks : as for `Inpainter.fit`
    invert : bool
        Whether black in a mask is missing, in place of white.
    margin : int
        The pixels by which to widen the gaps.
    """

    def __init__(
        self, images: Images, masks: Masks = None, invert: bool = False, margin: int = 0
    ) -> None:
        masks = as_path(masks)
        if _is_file(images):
            images = images_in(location(images), masks if files.is_path(masks) else None)
        _check_many(images)
        self.are_files = isinstance(images, list | tuple) and all(map(_is_file, images))
        if files.is_path(masks) and masks.is_dir():
            if not all(map(_is_file, images)):
                raise MCRError("A folder of masks is matched by name, so give the images as files.")
            masks = match_files([location(image) for image in images], masks)
        self._images = images
        self._invert = invert
        self._margin = margin

        # The first image is read only if its shape is needed to tell how the masks are meant.
        shape: tuple[int, ...] = (0, 0, 0)
        n_pages = 1
        if hasattr(masks, "shape") or (isinstance(masks, list) and len(masks) != len(images)):
            pages = _unmasked(images[0], 0)
            shape = pages[0].pixels.shape
            n_pages = len(pages)
        self._masks = one_each(masks, len(images), shape, n_pages)

    @classmethod
    def of(cls, images: Images, masks: Masks) -> "Collection":
        return images if isinstance(images, cls) else cls(images, masks)

    def __len__(self) -> int:
        return len(self._images)

    def __iter__(self) -> Iterator[Picture]:
        for index in range(len(self)):
            yield from self.pages(index)

    def __getitem__(self, index: int) -> Picture:
        """For a collection in which each image has one page, such as one to learn from."""
        [picture] = self.pages(index)
        return picture

    def pages(self, index: int) -> list[Picture]:
        """One picture for each page of this image."""
        item = self._images[int(index)]
        if isinstance(item, Picture):
            return [item]
        if isinstance(item, LoadedFile):
            return item.pages
        pages = _unmasked(item, index)
        names = [page.name for page in pages]
        images = [page.decoded for page in pages]
        gaps = page_gaps(self._masks[int(index)], images, names, self._invert)
        return [self._picture(*pair, len(pages)) for pair in zip(pages, gaps, strict=True)]

    def page_count(self, index: int) -> int:
        """Without decoding the image."""
        if not isinstance(self._images, list | tuple):
            return 1
        item = self._images[index]
        if isinstance(item, LoadedFile):
            return len(item.pages)
        return len(files.page_sizes(location(item))) if _is_file(item) else 1

    def with_pages(self, pages: Mapping[int, list[Picture]]) -> "Collection":
        """With these pages as images of their own, in place of the files at these indices."""
        images: list[ImageLike] = []
        masks = []
        for index in range(len(self)):
            replacements = pages.get(index, [self._images[index]])
            images += replacements
            masks += [self._masks[index]] * len(replacements)
        return Collection(images, masks, self._invert, self._margin)

    def _picture(self, page: "_Page", gaps: MaskGaps, page_count: int) -> Picture:
        pixels = np.asarray(page.pixels)
        missing = gaps.cells
        masked = np.ma.getmask(page.pixels)
        if masked is not np.ma.nomask:
            missing = missing | masked
        if page.decoded.no_data is not None:
            missing = missing | (pixels == page.decoded.no_data)
        if pixels.dtype.kind == "f":
            missing = missing | np.isnan(pixels)
            if (np.isinf(pixels) & ~missing).any():
                raise MCRError(
                    f"{page.name} holds an infinite value. Make it NaN to have it filled."
                )
        missing = np.broadcast_to(widened(missing, self._margin), pixels.shape)
        if page.decoded.alpha is not None and not page.decoded.alpha.all():
            pixels = _without_hidden_colours(pixels, page.decoded.alpha, missing)
        return Picture(page.name, pixels, missing, page.source, page_count, gaps.remark)

    def __getstate__(self) -> dict[str, object]:
        """Another process may have another working directory."""
        if not self.are_files:
            return vars(self)
        images = [location(image).absolute() for image in self._images]
        masks = [absolute(mask) for mask in self._masks]
        return vars(self) | {"_images": images, "_masks": masks}

    def subset(self, indices: Sequence[int] | np.ndarray) -> "Collection":
        """The images at these indices, which must be in rising order."""
        if len(indices) == len(self):
            return self
        images = [self._images[int(index)] for index in indices]
        masks = [self._masks[int(index)] for index in indices]
        return Collection(images, masks, self._invert, self._margin)

    def gather(self, images: Iterable[ImageLike]) -> Images:
        """An array or a tensor, if that is what was given; otherwise a list."""
        if is_tensor(self._images):
            return self._images.new_tensor(np.stack([_numbers(image) for image in images]))
        if isinstance(self._images, np.ndarray) and self._images.dtype != object:
            return np.stack(list(images))
        return list(images)


def balanced_sample(missing_shares: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """The sorted indices of at most `count` images, none of which is wholly missing.

    Whole and incomplete images are taken in turn, so that the rarer kind is never crowded out.
    """
    whole = rng.permutation(np.flatnonzero(missing_shares == 0))
    gapped = rng.permutation(np.flatnonzero((missing_shares > 0) & (missing_shares < 1)))
    turns = np.concatenate([np.arange(len(whole)), np.arange(len(gapped))])
    return np.sort(np.concatenate([whole, gapped])[np.argsort(turns, kind="stable")[:count]])


def _without_hidden_colours(
    pixels: np.ndarray, alpha: np.ndarray, missing: np.ndarray
) -> np.ndarray:
    """Continue the visible colours under transparent pixels, whose own would bleed into a fill."""
    holes = missing.any(axis=2)
    clear = alpha[:, :, 0] == 0
    hidden = clear & ~holes
    if not (hidden.any() and holes.any()):
        return pixels
    visible = ~clear & ~holes
    continued = interpolate(pixels * visible[:, :, None].astype(np.float32), visible)
    pixels = pixels.copy()
    pixels[hidden] = continued[hidden].round()
    return pixels


def _is_file(item: object) -> bool:
    return isinstance(item, str) or files.is_path(item)


class _Page(NamedTuple):
    """A picture before its mask is applied."""

    name: str
    pixels: np.ndarray
    source: ImageLike

    @property
    def decoded(self) -> Decoded:
        return self.source if isinstance(self.source, Decoded) else Decoded(np.asarray(self.pixels))


def _unmasked(item: ImageLike, index: int) -> list[_Page]:
    name = f"image {index}"
    if isinstance(item, tuple):  # a dataset's image and label
        item = item[0]
    if _is_file(item):
        pages = files.read_pages(location(item))
        if len(pages) == 1:
            return [_Page(str(item), pages[0].pixels, pages[0])]
        return [
            _Page(f"page {number} of {item}", page.pixels, page)
            for number, page in enumerate(pages, 1)
        ]
    if isinstance(item, Image.Image):
        decoded = single_frame(item, name)
        return [_Page(name, decoded.pixels, decoded)]
    if not is_tensor(item):
        item = np.asanyarray(item)
    pixels = _numbers(item) if is_tensor(item) else item
    if pixels.ndim not in (2, 3) or pixels.dtype.kind not in "biuf" or not pixels.size:
        raise MCRError(
            f"{name} has shape {pixels.shape} and type {pixels.dtype}, but must be numbers of "
            "shape (height, width) or (height, width, channels). Put a single image in a list."
        )
    pixels = np.moveaxis(pixels, 0, 2) if _channels_first(item) else np.atleast_3d(pixels)
    if pixels.shape[2] > MAX_CHANNELS:
        raise MCRError(
            f"{name} has {pixels.shape[2]} channels, and the limit is {MAX_CHANNELS}. Channels "
            "come last in an array and first in a tensor."
        )
    return [_Page(name, pixels, item)]


def _numbers(tensor: "Tensor") -> np.ndarray:
    if str(tensor.dtype) == "torch.bfloat16":  # NumPy has no such type.
        tensor = tensor.float()
    return tensor.numpy(force=True)


def images_in(folder: Path, masks: Path | None, without: Iterable[Path] = ()) -> list[Path]:
    """A folder's images, apart from any masks that lie among them."""
    paths = files.image_files(folder, [*without, masks] if masks else list(without))
    if masks and masks.resolve() == folder.resolve():
        paths = [path for path in paths if not _is_named_as_mask(path)]
    if not paths:
        raise MCRError(f"{folder} holds only masks. Give the folder of the images.")
    return paths


def _is_named_as_mask(path: Path) -> bool:
    return path.stem.lower().removesuffix(".ome").endswith(files.MASK_ENDING)


def _channels_first(image: "np.ndarray | Tensor") -> bool:
    """They come first in a tensor and last in an array, unless the shape plainly says otherwise."""
    if image.ndim != 3:
        return False
    could_be_first = image.shape[0] <= 4
    could_be_last = image.shape[2] <= 4
    return is_tensor(image) if could_be_first == could_be_last else could_be_first


def _check_many(images: Images) -> None:
    """Refuse what is not a sequence of images."""
    if not (hasattr(images, "__len__") and hasattr(images, "__getitem__")):
        raise MCRError(
            "images must be an array, a tensor, a list, a folder or a dataset with a length, not "
            f"{type(images).__name__}. Put a single image in a list."
        )
    shape = tuple(getattr(images, "shape", ()))
    if len(shape) == 2 or (len(shape) == 3 and shape[2] in (1, 3) and shape[1] > 4):
        raise MCRError(
            f"An array of shape {shape} looks like a single image, or like flattened ones. Put a "
            "single image in a list, or reshape to (images, height, width)."
        )
    if len(images) == 0:
        raise MCRError("There are no images. Give at least one.")
