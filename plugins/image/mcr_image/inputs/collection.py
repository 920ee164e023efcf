"""Images and masks in any of the accepted forms, read one at a time."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from mcr_core import MCRError, location
from mcr_image.inputs import files
from mcr_image.inputs.decoded import Decoded
from mcr_image.inputs.drawn import Gaps
from mcr_image.inputs.masks import (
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

MAX_CHANNELS = 32
ALIGNED_PIXELS = 96 * 96  # images of one size, up to this, are learned whole


@dataclass(frozen=True)
class Picture:
    """An image, or one page of a file that has several."""

    name: str
    pixels: np.ndarray  #: (height, width, channels), in the caller's own type
    missing: np.ndarray  #: of the same shape
    source: Any  #: the array, tensor or decoded file that it came from
    page_count: int = 1  #: of its file
    remark: str = ""  #: how its mask was read, where that is not plain

    @cached_property
    def holes(self) -> np.ndarray:
        """The pixels that lack any channel."""
        return reduce(np.logical_or, np.moveaxis(self.missing, 2, 0))

    @property
    def has_channel_gaps(self) -> bool:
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

    def in_kind(self, pixels: np.ndarray) -> Any:
        """Other pixels, in the form that these came in."""
        pixels = self.restored(pixels)
        pixels = pixels.copy() if pixels is self.pixels else pixels  # never the caller's own
        if isinstance(self.source, Decoded):
            return pixels[:, :, 0] if pixels.shape[2] == 1 else pixels
        if _channels_first(self.source):
            pixels = np.moveaxis(pixels, 2, 0)
        pixels = np.ascontiguousarray(pixels).reshape(self.source.shape)
        return self.source.new_tensor(pixels) if is_tensor(self.source) else pixels


@dataclass(frozen=True)
class Loaded:
    """A file that has been read already."""

    pages: list[Picture]


class Collection:
    """NaN is always a gap. Transparency is one where an image has no mask.

    Its length and its indices count a file once. Iterating gives each page of each file.
    """

    def __init__(
        self, images: Any, masks: Any = None, invert: bool = False, margin: int = 0
    ) -> None:
        masks = as_path(masks)
        if _is_file(images):
            images = listed(location(images), masks if files.is_path(masks) else None)
        _check_many(images)
        self.are_files = isinstance(images, list | tuple) and all(map(_is_file, images))
        if files.is_path(masks) and masks.is_dir():
            if not all(map(_is_file, images)):
                raise MCRError("A folder of masks is matched by name, so give the images as files.")
            masks = match_files(list(map(location, images)), masks)
        self._images, self._invert, self._margin = images, invert, margin
        shape, pages = (0, 0, 0), 1
        if hasattr(masks, "shape") or (isinstance(masks, list) and len(masks) != len(images)):
            first = _unmasked(images[0], 0)
            shape, pages = first[0].pixels.shape, len(first)
        self._masks = one_each(masks, len(images), shape, pages)

    @classmethod
    def of(cls, images: Any, masks: Any) -> "Collection":
        return images if isinstance(images, cls) else cls(images, masks)

    def __len__(self) -> int:
        return len(self._images)

    def __iter__(self) -> Iterator[Picture]:
        return chain.from_iterable(map(self.pages, range(len(self))))

    def __getitem__(self, index: int) -> Picture:
        """For a collection in which each image has one page, such as one to learn from."""
        [picture] = self.pages(index)
        return picture

    def pages(self, index: int) -> list[Picture]:
        item = self._images[int(index)]
        if isinstance(item, Picture):
            return [item]
        if isinstance(item, Loaded):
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
        if isinstance(item, Loaded):
            return len(item.pages)
        return len(files.page_sizes(location(item))) if _is_file(item) else 1

    def with_pages(self, pages: Mapping[int, list[Picture]]) -> "Collection":
        """With these pages as images of their own, in place of the files at these indices."""
        images: list[Any] = []
        masks = []
        for index in range(len(self)):
            replacements = pages.get(index, [self._images[index]])
            images += replacements
            masks += [self._masks[index]] * len(replacements)
        return Collection(images, masks, self._invert, self._margin)

    def _picture(self, page: "_Page", gaps: Gaps, page_count: int) -> Picture:
        pixels = np.asarray(page.pixels)
        missing = gaps.cells
        if (masked := np.ma.getmask(page.pixels)) is not np.ma.nomask:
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

    def __getstate__(self) -> dict[str, Any]:
        """Another process may have another working directory."""
        if not self.are_files:
            return vars(self)
        images = [location(image).absolute() for image in self._images]
        return vars(self) | {"_images": images, "_masks": list(map(absolute, self._masks))}

    def subset(self, places: Iterable[Any]) -> "Collection":
        """These images, in rising order."""
        if len(places := list(map(int, places))) == len(self):
            return self
        images, masks = ([each[at] for at in places] for each in (self._images, self._masks))
        return Collection(images, masks, self._invert, self._margin)

    def gather(self, images: Iterable[Any]) -> Any:
        """An array or a tensor, if that is what was given; otherwise a list."""
        if is_tensor(self._images):
            return self._images.new_tensor(np.stack([_numbers(image) for image in images]))
        if isinstance(self._images, np.ndarray) and self._images.dtype != object:
            return np.stack(list(images))
        return list(images)


def balanced(shares: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Take whole and gapped images in turn, so that the rarer kind is never crowded out."""
    kinds = [rng.permutation(np.flatnonzero(k)) for k in (shares == 0, (shares > 0) & (shares < 1))]
    turns = np.concatenate([np.arange(len(kind)) for kind in kinds])
    return np.sort(np.concatenate(kinds)[np.argsort(turns, kind="stable")[:count]])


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


def _is_file(item: Any) -> bool:
    return isinstance(item, str) or files.is_path(item)


class _Page(NamedTuple):
    name: str
    pixels: np.ndarray
    source: Any

    @property
    def decoded(self) -> Decoded:
        return self.source if isinstance(self.source, Decoded) else Decoded(np.asarray(self.pixels))


def _unmasked(item: Any, index: int) -> list[_Page]:
    name = f"image {index}"
    if isinstance(item, tuple):  # a dataset's image and label
        item = item[0]
    if _is_file(item):
        pages = files.read_pages(location(item))
        if len(pages) == 1:
            return [_Page(str(item), pages[0].pixels, pages[0])]
        return [_Page(f"page {n} of {item}", page.pixels, page) for n, page in enumerate(pages, 1)]
    if isinstance(item, Image.Image):
        decoded = single_frame(item, name)
        return [_Page(name, decoded.pixels, decoded)]
    if is_tensor(item):
        pixels = _numbers(item)
    else:
        item = pixels = np.asanyarray(item)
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


def _numbers(tensor: Any) -> np.ndarray:
    return (tensor.float() if str(tensor.dtype) == "torch.bfloat16" else tensor).numpy(force=True)


def listed(folder: Path, masks: Path | None, without: Iterable[Path] = ()) -> list[Path]:
    """A folder's images, apart from any masks that lie among them."""
    paths = files.image_files(folder, [*without, *filter(None, [masks])])
    if masks and masks.resolve() == folder.resolve():
        paths = [path for path in paths if not _is_named_as_mask(path)]
    if not paths:
        raise MCRError(f"{folder} holds only masks. Give the folder of the images.")
    return paths


def _is_named_as_mask(path: Path) -> bool:
    return path.stem.lower().removesuffix(".ome").endswith(files.MASK_ENDING)


def _channels_first(image: Any) -> bool:
    """So in a tensor and not in an array, unless the shape plainly says otherwise."""
    if image.ndim != 3:
        return False
    first, last = image.shape[0] <= 4, image.shape[2] <= 4
    return is_tensor(image) if first == last else first


def _check_many(images: Any) -> None:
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
