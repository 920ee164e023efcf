"""Images and masks in any of the accepted forms, read one at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mcr_core import MCRError, location
from mcr_image.inputs import files
from mcr_image.inputs.masks import (
    absolute,
    as_path,
    is_tensor,
    match_files,
    missing_cells,
    one_each,
)
from mcr_image.inputs.regions import widened

MAX_CHANNELS = 32
ALIGNED_PIXELS = 96 * 96  # images of one size, up to this, are learned whole


@dataclass(frozen=True)
class Picture:
    name: str
    pixels: np.ndarray  #: (height, width, channels), in the caller's own type
    missing: np.ndarray  #: of the same shape
    source: Any  #: the array, tensor or decoded file that it came from

    @cached_property
    def holes(self) -> np.ndarray:
        """The pixels that lack any channel."""
        return reduce(np.logical_or, np.moveaxis(self.missing, 2, 0))

    @property
    def has_channel_gaps(self) -> bool:
        return any((plane != self.holes).any() for plane in np.moveaxis(self.missing, 2, 0))

    def in_kind(self, pixels: np.ndarray) -> Any:
        """Other pixels, in the form that these came in."""
        pixels = pixels.copy() if pixels is self.pixels else pixels  # never the caller's own
        if isinstance(self.source, files.Decoded):
            return pixels[:, :, 0] if pixels.shape[2] == 1 else pixels
        if _channels_first(self.source):
            pixels = np.moveaxis(pixels, 2, 0)
        pixels = np.ascontiguousarray(pixels).reshape(self.source.shape)
        return self.source.new_tensor(pixels) if is_tensor(self.source) else pixels


class Collection:
    """NaN is always a gap. Transparency is one where an image has no mask."""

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
        shape = _unmasked(images[0], 0)[1].shape if hasattr(masks, "shape") else (0, 0, 0)
        self._masks = one_each(masks, len(images), shape)

    @classmethod
    def of(cls, images: Any, masks: Any) -> "Collection":
        return images if isinstance(images, cls) else cls(images, masks)

    def __len__(self) -> int:
        return len(self._images)

    def __iter__(self) -> Iterator[Picture]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> Picture:
        if isinstance(item := self._images[int(index)], Picture):
            return item
        name, pixels, source = _unmasked(item, index)
        pixels, masked = np.asarray(pixels), np.ma.getmask(pixels)
        image = source if isinstance(source, files.Decoded) else files.Decoded(pixels)
        missing = missing_cells(self._masks[int(index)], image, name, self._invert)
        if masked is not np.ma.nomask:
            missing = missing | masked
        if pixels.dtype.kind == "f":
            missing = missing | np.isnan(pixels)
            if (np.isinf(pixels) & ~missing).any():
                raise MCRError(f"{name} holds an infinite value. Make it NaN to have it filled.")
        missing = np.broadcast_to(widened(missing, self._margin), pixels.shape)
        return Picture(name, pixels, missing, source)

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


def _is_file(item: Any) -> bool:
    return isinstance(item, str) or files.is_path(item)


def _unmasked(item: Any, index: int) -> tuple[str, np.ndarray, Any]:
    name = f"image {index}"
    if isinstance(item, tuple):  # a dataset's image and label
        item = item[0]
    if _is_file(item):
        decoded = files.read(location(item))
        return str(item), decoded.pixels, decoded
    if isinstance(item, Image.Image):
        decoded = files.decode(item)
        return name, decoded.pixels, decoded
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
    return name, pixels, item


def _numbers(tensor: Any) -> np.ndarray:
    return (tensor.float() if str(tensor.dtype) == "torch.bfloat16" else tensor).numpy(force=True)


def listed(folder: Path, masks: Path | None, without: Iterable[Path] = ()) -> list[Path]:
    """A folder's images, apart from any masks that lie among them."""
    paths = files.image_files(folder, [*without, *filter(None, [masks])])
    if masks and masks.resolve() == folder.resolve():
        paths = [path for path in paths if not path.stem.lower().endswith(files.MASK_ENDING)]
    if not paths:
        raise MCRError(f"{folder} holds only masks. Give the folder of the images.")
    return paths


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
