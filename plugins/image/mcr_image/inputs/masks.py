"""Find each image's mask, in whatever form it was given."""

import os
import sys
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mcr_core import MCRError, MCRWarning, location
from mcr_image.inputs import files
from mcr_image.inputs.regions import far_from, region


@dataclass(frozen=True)
class Marked:
    """A copy of an image, in which the gaps have been painted over."""

    path: Path


def is_tensor(item: Any) -> bool:
    """Without importing torch."""
    return "torch" in sys.modules and isinstance(item, sys.modules["torch"].Tensor)


def as_path(item: Any) -> Any:
    """A text is a path if it names a folder or looks like a file; otherwise it describes a gap."""
    if isinstance(item, str):
        named = "://" in item or item.lower().endswith(files.SUFFIXES) or Path(item).is_dir()
        return location(item) if named else item
    return location(item) if files.is_path(item) else item


def absolute(mask: Any) -> Any:
    if isinstance(mask, Marked):
        return Marked(mask.path.absolute())
    return mask.absolute() if files.is_path(mask := as_path(mask)) else mask


def one_each(masks: Any, count: int, shape: tuple[int, ...]) -> Sequence[Any]:
    """A mask for each of `count` images, the first of which has this shape."""
    if masks is None or isinstance(masks, str | Image.Image) or files.is_path(masks):
        return [masks] * count
    if not hasattr(masks, "__len__") or getattr(masks, "ndim", 1) == 0:
        raise MCRError(f"masks must be an array, a list, a path or a description, not {masks!r}.")
    single = getattr(masks, "ndim", None) == 2
    if len(masks) == count and not single:
        return masks
    if single or tuple(getattr(masks, "shape", ())) in (shape, (shape[2], *shape[:2])):
        return [masks] * count
    if len(masks) == 1:
        return [masks[0]] * count
    raise MCRError(
        f"There are {len(masks):,} masks for {count:,} images. Give one each (None or all False "
        "for a whole image), or one for all."
    )


def match_files(images: Sequence[Path], folder: Path) -> list[Path | None]:
    """A mask has its image's name, or that and "_mask", in the same subfolder or at the top."""
    root = Path(os.path.commonpath([files.plain(path).parent for path in images]))
    own = {path.resolve() for path in images}
    found: dict[Path, Path] = {}
    for mask in (path for path in files.image_files(folder) if path.resolve() not in own):
        key = _key(files.relative(mask, folder))
        if found.setdefault(key, mask) != mask:
            raise MCRError(f"{found[key]} and {mask} are masks of one image. Remove one of them.")
    matched = []
    for image in images:
        parts = _key(files.plain(image)).parts
        depth = len(files.plain(image).relative_to(root).parts)
        keys = (Path(*parts[-n:]) for n in (*range(depth, len(parts)), 1))
        matched.append(next((found[key] for key in keys if key in found), None))
    if not any(matched):
        raise MCRError(
            f"No file in {folder} is named after an image. Call the mask of {images[0].name} "
            f"{images[0].stem}.png or {images[0].stem}{files.MASK_ENDING}.png."
        )
    if unused := sorted(set(found.values()) - set(matched)):
        more = f" and {len(unused) - 1} more" * (len(unused) > 1)
        message = f"No image is named like the mask {unused[0]}{more}."
        warnings.warn(message, MCRWarning, stacklevel=2)
    return matched


def _key(path: Path) -> Path:
    name = path.name.lower()
    for endings in (files.SUFFIXES, [files.MASK_ENDING], files.SUFFIXES):
        name = next((name.removesuffix(end) for end in endings if name.endswith(end)), name)
    return path.parent / name


def missing_cells(mask: Any, image: files.Decoded, name: str, invert: bool) -> np.ndarray:
    """True at each missing cell, as (height, width, channels or 1). No mask means transparency."""
    mask, title, shape = as_path(mask), "The mask", image.pixels.shape
    if mask is None or isinstance(mask, str):
        return region("transparent" if mask is None else mask, image, name)
    if isinstance(mask, Marked):
        return _painted(mask.path, image, name)
    tensor = is_tensor(mask)
    if files.is_path(mask):
        title = f"The mask {mask}"
        mask = _brightness(files.read(mask), title)
    elif isinstance(mask, Image.Image):
        mask = _brightness(files.decode(mask), title)
    cells = np.asarray(mask.detach().cpu().float() if tensor else mask)
    if cells.dtype.kind not in "biuf":
        raise MCRError(f"{title} of {name} must hold booleans or numbers, with True for missing.")
    views = [np.moveaxis(cells, 0, 2), cells] if cells.ndim == 3 else [cells[..., None]]
    for view in views if tensor else views[::-1]:
        if view.shape in (shape, (*shape[:2], 1)):
            # Half the highest value splits 0 from 1, 0 from 255, and JPEG's noise from both.
            marked = view != 0 if view.dtype == bool else view > view.max() / 2
            return ~marked if invert else marked
    size = f"is {cells.shape[1]} x {cells.shape[0]}" if cells.ndim == 2 else f"is {cells.shape}"
    turned = cells.shape[1::-1] == shape[:2]
    raise MCRError(
        f"{title} {size}, but {name} is {shape[1]} x {shape[0]} pixels. "
        + ("Turn the mask to match the upright image." if turned else "Make them the same size.")
    )


def _painted(path: Path, image: files.Decoded, name: str) -> np.ndarray:
    copy, (height, width) = files.read(path), image.pixels.shape[:2]
    fits = {copy.pixels.shape[2], image.pixels.shape[2]} != {3, 4}
    if copy.pixels.shape[:2] != (height, width) or not fits:
        raise MCRError(
            f"{path} is no copy of {name}. Save it at {width} x {height}, in its colours."
        )
    changed = far_from(image, copy)
    if copy.alpha is not None:  # erasing is a way to paint
        changed |= (copy.alpha == 0) & (image.alpha is None or image.alpha > 0)
    return changed


def _brightness(image: files.Decoded, title: str) -> np.ndarray:
    brightness = reduce(np.maximum, np.moveaxis(image.pixels, 2, 0))
    if image.alpha is None or image.alpha.all():
        return brightness
    brightness = brightness * (image.alpha[:, :, 0] > image.alpha.max() / 2)
    if image.alpha.any() and not brightness.any():
        raise MCRError(f"{title} is black on transparent. Paint its gaps white, on black.")
    return brightness
