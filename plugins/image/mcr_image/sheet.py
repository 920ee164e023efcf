"""A contact sheet: images with their gaps marked, above their fills."""

from collections.abc import Iterable, Mapping
from functools import reduce
from itertools import islice

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from mcr_core import MCRError, require
from mcr_image.inputs.collection import Collection, ImageLike, Images, Picture
from mcr_image.inputs.decoded import Decoded
from mcr_image.inputs.masks import Masks
from mcr_image.photos.windows import Box, hole_groups
from mcr_image.planes import dilate

GAP_COLOUR = (230, 60, 160)  # pink
SPACE = 4  # pixels between the cells of a sheet
WHOLE = np.s_[:, :]


def contact_sheet(
    images: Images, masks: Masks, versions: Mapping[str, Images], *, count: int = 8, side: int = 128
) -> Image.Image:
    """A column for each of the first `count` images with gaps, and a row for each version.

    Parameters
    ----------
    images, masks : as for `Inpainter.fit`
    versions : dict
        Completed copies of the images, by label.
    count, side : int
        How many images to show, each within this many pixels.

    Examples
    --------
    >>> images = np.zeros((3, 8, 8), np.uint8)
    >>> contact_sheet(images, "centre", {"filled": images}, side=32).height
    76
    """
    require(count > 0 and side > 0, "count and side", (count, side), "above 0")
    given = Collection.of(images, masks)
    rows = {label: _pages(version, given, label) for label, version in versions.items()}
    gapped = (pages for pages in zip(given, *rows.values(), strict=True) if pages[0].missing.any())
    columns = [
        thumbnails(picture, (version.pixels for version in filled), side)
        for picture, *filled in islice(gapped, count)
    ]
    if not columns:
        raise MCRError("No image has a gap, so there is nothing to show. Give the masks.")
    return arranged(columns, rows, side)


def _pages(version: Images, given: Collection, label: str) -> Collection:
    """A filled stack comes as an array of its pages."""
    if isinstance(version, list) and len(version) == len(given):
        pages: list[ImageLike] = []
        for index, image in enumerate(version):
            is_stack = isinstance(image, np.ndarray | list) and given.page_count(index) > 1
            pages.extend(image if is_stack else [image])
        return Collection(pages)
    row = Collection(version)
    if len(row) != len(given):
        raise MCRError(f"{label!r} has {len(row)} images, not {len(given)}. Give one each.")
    return row


def thumbnails(
    picture: Picture, versions: Iterable[np.ndarray], side: int, box: Box = WHOLE
) -> list[Image.Image]:
    """One column of a sheet: the picture with its gaps marked, then each version."""
    limits = _limits(picture)
    fills = (_thumbnail(picture, pixels[box], limits, side) for pixels in versions)
    return [_thumbnail(picture, picture.pixels[box], limits, side, picture.missing[box]), *fills]


def close_ups(holes: np.ndarray, side: int, count: int) -> list[Box]:
    """Squares around the deepest holes, with their surroundings, and at least this `side` long."""

    def priority(group: tuple[Box, float]) -> tuple[float, float]:
        core, depth = group
        return -depth, -holes[core].sum()

    boxes: list[Box] = []
    ranked = sorted(hole_groups(holes, side // 2), key=priority)
    for core, _ in ranked:
        centres = [(span.start + span.stop) // 2 for span in core]
        if any(_contains(box, centres) for box in boxes):
            continue
        length = max(side, *(2 * (span.stop - span.start) for span in core))
        top, left = np.clip(
            np.subtract(centres, length // 2), 0, np.subtract(holes.shape, length).clip(0)
        )
        boxes.append(np.s_[top : top + length, left : left + length])
        if len(boxes) == count:
            break
    return boxes


def _contains(box: Box, point: list[int]) -> bool:
    return all(span.start <= place < span.stop for span, place in zip(box, point, strict=True))


def arranged(columns: list[list[Image.Image]], versions: Iterable[str], side: int) -> Image.Image:
    """A sheet of these columns of thumbnails, with a label to the left of each row."""
    font = ImageFont.load_default(14)
    labels = ["given", *map(str, versions)]
    left = int(max(map(font.getlength, labels))) + 4 * SPACE
    height = max(cell.height for column in columns for cell in column) + SPACE
    size = left + len(columns) * (side + SPACE), SPACE + len(labels) * height
    sheet = Image.new("RGB", size, "white")
    for row, label in enumerate(labels):
        place = 2 * SPACE, (row + 0.5) * height
        ImageDraw.Draw(sheet).text(place, label, "black", font, anchor="lm")
        for index, cell in enumerate(column[row] for column in columns):
            x = left + index * (side + SPACE) + (side - cell.width) // 2
            sheet.paste(cell, (x, SPACE + row * height + (height - SPACE - cell.height) // 2))
    return sheet


def _limits(picture: Picture) -> tuple[float, float]:
    """Black and white, which all versions of an image share."""
    if picture.pixels.dtype == np.uint8 or picture.missing.all():
        return 0, 255
    visible = picture.pixels[~picture.missing]
    low = float(visible.min())
    high = float(visible.max())
    if low >= 0 and high <= 1:
        return 0, 1
    return min(low, 0), max(high, low + 1e-9)


def _thumbnail(
    picture: Picture,
    pixels: np.ndarray,
    limits: tuple[float, float],
    side: int,
    marked: np.ndarray | None = None,
) -> Image.Image:
    step = max(max(pixels.shape[:2]) // (3 * side), 1)  # a large photo need not be read whole
    low, high = limits
    pixels = pixels[::step, ::step]
    shades = (pixels.astype(np.float32) - low) * (255 / (high - low))
    colours = np.nan_to_num(shades).clip(0, 255).round().astype(np.uint8)
    if isinstance(picture.source, Decoded) and colours.shape[2] == 4:
        inks = Image.frombytes("CMYK", colours.shape[1::-1], colours.tobytes())
        colours = np.array(inks.convert("RGB"))
    shown = [0, 1, 2] if colours.shape[2] >= 3 else [0, 0, 0]
    colours = colours[:, :, shown]
    if marked is not None:
        colours[marked[::step, ::step, shown]] = 0
        whole = reduce(np.logical_and, np.moveaxis(marked, 2, 0))
        colours[dilate(whole, step - 1)[::step, ::step]] = GAP_COLOUR
    image = Image.fromarray(colours)
    zoom = side / max(image.size)
    size = max(round(image.width * zoom), 1), max(round(image.height * zoom), 1)
    return image.resize(size, Image.Resampling.NEAREST if zoom > 1 else Image.Resampling.BOX)
