"""Find each image's mask, in whatever form it was given."""

import math
import os
import sys
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from PIL import Image

from mcr_core import MCRError, MCRWarning, counted, location
from mcr_image.inputs import files
from mcr_image.inputs.decoded import Decoded, decode
from mcr_image.inputs.drawn import MaskGaps, drawn_gaps, high_cells, painted_gaps
from mcr_image.inputs.regions import region

#: An array, a tensor, a PIL image, a path, a description, None, or a list of those.
Masks: TypeAlias = Any


@dataclass(frozen=True)
class Marked:
    """A copy of an image, in which the gaps have been painted over."""

    path: Path


def is_tensor(item: object) -> bool:
    """Without importing torch."""
    return "torch" in sys.modules and isinstance(item, sys.modules["torch"].Tensor)


def as_path(item: Masks) -> Masks:
    """A text is a path if it names a folder or looks like a file; otherwise it describes a gap."""
    if isinstance(item, str):
        is_path = "://" in item or item.lower().endswith(files.SUFFIXES) or Path(item).is_dir()
        return location(item) if is_path else item
    return location(item) if files.is_path(item) else item


def absolute(mask: Masks) -> Masks:
    """One mask, with any path in it made absolute."""
    if isinstance(mask, Marked):
        return Marked(mask.path.absolute())
    mask = as_path(mask)
    return mask.absolute() if files.is_path(mask) else mask


def one_each(masks: Masks, count: int, shape: tuple[int, ...], pages: int) -> Sequence[Masks]:
    """A mask for each of `count` images. The first has so many `pages`, of this `shape`."""
    if masks is None or isinstance(masks, str | Image.Image) or files.is_path(masks):
        return [masks] * count
    if not hasattr(masks, "__len__") or getattr(masks, "ndim", 1) == 0:
        raise MCRError(f"masks must be an array, a list, a path or a description, not {masks!r}.")
    single = getattr(masks, "ndim", None) == 2
    if _by_page(masks, pages, shape) is not None:
        if len(masks) == count and hasattr(masks, "shape"):
            raise MCRError(
                f"The {count} masks could be for the {count} files, or for the {pages} pages of "
                "each. Give list(masks) for the files, or [masks] for the pages."
            )
        if len(masks) != count:
            return [masks] * count
    if len(masks) == count and not single:
        return masks
    if single or tuple(getattr(masks, "shape", ())) in (shape, (shape[2], *shape[:2])):
        return [masks] * count
    if len(masks) == 1:
        return [masks[0]] * count
    images = f"{count:,} images" if pages == 1 else f"{count:,} files, the first of {pages:,} pages"
    raise MCRError(
        f"There are {len(masks):,} masks for {images}. Give one each (None or all False for a "
        "whole image), or one for all."
    )


def match_files(images: Sequence[Path], folder: Path) -> list[Path | None]:
    """A mask has its image's name, or that and "_mask", in the same subfolder or at the top."""
    root = Path(os.path.commonpath([files.plain(path).parent for path in images]))
    found = _masks_by_key(folder, without={path.resolve() for path in images})
    matched = []
    for image in images:
        # Try the image's path from the common root, then from each folder above, then its name.
        parts = _key(files.plain(image)).parts
        depth = len(files.plain(image).relative_to(root).parts)
        keys = [Path(*parts[-length:]) for length in (*range(depth, len(parts)), 1)]
        matched.append(next((found[key] for key in keys if key in found), None))
    if not any(matched):
        raise MCRError(
            f"No file in {folder} is named after an image. Call the mask of {images[0].name} "
            f"{images[0].stem}.png or {images[0].stem}{files.MASK_ENDING}.png."
        )
    unused = sorted(set(found.values()) - set(matched))
    if unused:
        unmasked = [image for image, mask in zip(images, matched, strict=True) if not mask]
        _check_not_misnamed(unused, unmasked)
        more = f" and {len(unused) - 1} more" if len(unused) > 1 else ""
        message = f"No image is named like the mask {unused[0]}{more}."
        warnings.warn(message, MCRWarning, stacklevel=2)
    return matched


def _masks_by_key(folder: Path, without: set[Path]) -> dict[Path, Path]:
    found: dict[Path, Path] = {}
    for mask in files.image_files(folder):
        if mask.resolve() in without:
            continue
        key = _key(files.relative(mask, folder))
        if found.setdefault(key, mask) != mask:
            raise MCRError(f"{found[key]} and {mask} are masks of one image. Remove one of them.")
    return found


def _key(path: Path) -> Path:
    """What an image and its mask share: "a.ome.tif", "a_mask.png" and "a.tif_mask.png" give "a"."""
    name = path.name.lower()
    for endings in (files.SUFFIXES, [".ome"], [files.MASK_ENDING], files.SUFFIXES, [".ome"]):
        for ending in endings:
            if name.endswith(ending):
                name = name.removesuffix(ending)
                break
    return path.parent / name


def _check_not_misnamed(unused: list[Path], unmasked: list[Path], *, compared: int = 20) -> None:
    """An image without a mask counts as whole, which is wrong if its mask has a slip in its name.

    Only the first files of each kind are `compared`, since each has to be opened.
    """
    images = {_size(image): image for image in unmasked[:compared]}
    for mask in unused[:compared]:
        size = _size(mask)
        if size and size in images:
            raise MCRError(
                f"No image is named like the mask {mask}, and {images[size]} has its size and no "
                "mask. Name the mask after its image, or move it away if it belongs to none."
            )


def _size(path: Path) -> tuple[int, ...]:
    """Its sides, the shorter first. A damaged file is named later, when it is read."""
    try:
        return tuple(sorted(files.page_sizes(path)[0]))
    except MCRError:
        return ()


def page_gaps(mask: Masks, pages: list[Decoded], names: list[str], invert: bool) -> list[MaskGaps]:
    """The gaps of each page of one image, from one mask for all pages or from one for each."""
    mask = as_path(mask)
    if isinstance(mask, Marked):
        copies = files.read_pages(mask.path)
        if len(copies) != len(pages):
            raise MCRError(
                f"{mask.path} has {counted(len(copies), 'page')}, and {pages[0].path} has "
                f"{len(pages):,}. Paint in a copy of all pages, or give a mask."
            )
        return [MaskGaps(cells) for cells in map(painted_gaps, copies, pages, names)]

    if files.is_path(mask):
        title = f"The mask {mask}"
        masks: Sequence[Masks] = files.read_pages(mask)
        if len(masks) not in (1, len(pages)):
            raise MCRError(
                f"{title} has {counted(len(masks), 'page')}, and {pages[0].path or names[0]} has "
                f"{len(pages):,}. Give one mask for all pages, or one for each."
            )
    else:
        title = "The mask"
        split = _by_page(mask, len(pages), pages[0].pixels.shape)
        masks = [mask] if split is None else split

    if len(masks) < len(pages):
        alike = all(page.pixels.shape == pages[0].pixels.shape for page in pages)
        if alike and not isinstance(mask, str | None):  # a description may depend on the pixels
            return [_gaps(masks[0], title, pages[0], names[0], invert)] * len(pages)
        masks = [masks[0]] * len(pages)
    return [
        _gaps(page_mask, title, page, name, invert)
        for page_mask, page, name in zip(masks, pages, names, strict=True)
    ]


def single_frame(image: Image.Image, name: str) -> Decoded:
    """Decode an open image. One of several pages is refused, since all but one would be lost."""
    if files.frame_count(image) > 1:
        raise MCRError(
            f"{name} is an open file with several pages. Give its path to use them all, or its "
            "copy() for the present page alone."
        )
    return decode(image)


def _by_page(masks: Masks, pages: int, shape: tuple[int, ...]) -> Sequence[Masks] | None:
    """The masks of the pages, if these are one for each. A hyperstack's have several axes."""
    if pages == 1:
        return None
    if isinstance(masks, list | tuple):
        return masks if len(masks) == pages else None
    axes = tuple(getattr(masks, "shape", ()))
    for page_shape in (shape[:2], shape, (*shape[:2], 1), (shape[2], *shape[:2])):
        leading = axes[: -len(page_shape)]
        if axes == (*leading, *page_shape) and math.prod(leading) == pages:
            return masks.reshape(pages, *page_shape)
    return None


def _gaps(mask: Masks, title: str, image: Decoded, name: str, invert: bool) -> MaskGaps:
    """The gaps of one page. Without a mask, they are its transparent pixels."""
    mask = as_path(mask)
    if files.is_path(mask):
        return page_gaps(mask, [image], [name], invert)[0]
    if mask is None or isinstance(mask, str):
        return MaskGaps(region("transparent" if mask is None else mask, image, name))
    if isinstance(mask, Image.Image):
        mask = single_frame(mask, f"The mask of {name}")

    shape = image.pixels.shape
    if isinstance(mask, Decoded):
        if mask.pixels.shape[:2] != shape[:2]:
            raise _size_error(title, mask.pixels.shape[:2], name, shape)
        return drawn_gaps(mask, title, image, invert)

    cells = np.asarray(mask.detach().cpu().float() if is_tensor(mask) else mask)
    if cells.dtype.kind not in "biuf":
        raise MCRError(f"{title} of {name} must hold booleans or numbers, with True for missing.")
    if cells.ndim != 3:
        views = [cells[..., None]]
    elif is_tensor(mask):  # Either order of the axes will do, but the usual one is tried first.
        views = [np.moveaxis(cells, 0, 2), cells]
    else:
        views = [cells, np.moveaxis(cells, 0, 2)]
    for view in views:
        if view.shape in (shape, (*shape[:2], 1)):
            return MaskGaps(high_cells(view, f"{title} of {name}") ^ invert)
    raise _size_error(title, cells.shape, name, shape)


def _size_error(title: str, given: tuple[int, ...], name: str, shape: tuple[int, ...]) -> MCRError:
    size = f"{given[1]} x {given[0]}" if len(given) == 2 else str(given)
    is_turned = given[1::-1] == shape[:2]
    remedy = "Turn the mask to match the upright image" if is_turned else "Make them the same size"
    return MCRError(f"{title} is {size}, but {name} is {shape[1]} x {shape[0]} pixels. {remedy}.")
