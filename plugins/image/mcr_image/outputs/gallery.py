"""What a run shows of its images, on the contact sheet and in the report."""

import math
from base64 import b64decode, b64encode
from collections.abc import Sequence
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image

from mcr_core import ReportPage
from mcr_image.inputs.collection import Picture
from mcr_image.outputs.files import encoded
from mcr_image.photos.windows import Box
from mcr_image.sheet import WHOLE, arranged, close_ups, thumbnails

#: The contact sheet shows this many images, with this many draws, each in a square of this side.
SHEET_COLUMNS = 8
SHEET_DRAWS = 3
SHEET_SIDE = 256
#: The report shows this many images. One that is larger than the side also gets close-ups.
PAGE_IMAGES = 30
PAGE_SIDE = 400
CLOSE_UPS = 3
MAX_CLOSE_UP_SIDE = 800

#: A title, and PNG images in base64 by their captions.
View = tuple[str, dict[str, str]]
#: An image's column of the sheet, in base64, and its views for the report. JSON can hold it.
Exhibit = tuple[list[str], list[View]]


class Gallery:
    """Collects what is shown of each image, as the images are written."""

    def __init__(self, with_page: bool) -> None:
        self.with_page = with_page
        self.columns: list[list[Image.Image]] = []
        self.rows: list[list[str]] = []
        self.views: dict[Path, list[View]] = {}

    @property
    def room(self) -> int:
        """How many images it shows."""
        return PAGE_IMAGES if self.with_page else SHEET_COLUMNS

    def add(self, path: Path, holes: int, error: float, note: str, shown: Exhibit | None) -> None:
        scores = [f"{error:.2g}", f"{-20 * math.log10(error):.1f} dB"] if error > 0 else ["", ""]
        self.rows.append([str(path), f"{holes:,}", *scores, note])
        if shown:
            column, self.views[path] = shown
            if len(self.columns) < SHEET_COLUMNS:
                self.columns.append([Image.open(BytesIO(b64decode(cell))) for cell in column])

    def sheet(self) -> bytes:
        """The contact sheet, as a PNG file."""
        n_draws = len(self.columns[0]) - 2  # the rows other than the gaps and the best guess
        labels = ["best guess", *(f"draw {number}" for number in range(1, n_draws + 1))]
        return encoded(arranged(self.columns, labels, SHEET_SIDE), "PNG")

    def describe(self, page: ReportPage) -> None:
        """Add the images' sections to the report."""
        page.add_section(
            "The images",
            "An error is the RMSE to expect in the gaps, as a share of the range from black to "
            "white. It comes from known pixels that were hidden and filled, and says nothing of an "
            "object that a gap hides whole.",
        )
        page.add_table(["Image", "Filled pixels", "Error", "PSNR", ""], self.rows)
        for path, views in self.views.items():
            page.add_section(str(path))
            for title, images in views:
                page.add_text(title)
                page.add_images(images)


def exhibit(picture: Picture, versions: Sequence[np.ndarray], with_page: bool) -> Exhibit:
    """What the gallery shows of one image, from its best guess and its draws."""
    [box] = close_ups(picture.holes, SHEET_SIDE, 1)
    column = thumbnails(picture, versions[: 1 + SHEET_DRAWS], SHEET_SIDE, box)
    boxes: list[Box] = [WHOLE] if with_page else []
    if with_page and max(picture.holes.shape) > PAGE_SIDE:
        boxes += close_ups(picture.holes, PAGE_SIDE, CLOSE_UPS)
    return [_as_text(cell) for cell in column], [_view(picture, versions[0], box) for box in boxes]


def _as_text(image: Image.Image, profile: bytes | None = None) -> str:
    return b64encode(encoded(image, "PNG", icc_profile=profile, compress_level=1)).decode()


def _view(picture: Picture, filled: np.ndarray, box: Box) -> View:
    """Before, the gaps and after."""
    height, width = picture.holes[box].shape
    side = PAGE_SIDE if box == WHOLE else min(max(height, width), MAX_CLOSE_UP_SIDE)
    gaps, before, after = thumbnails(picture, [picture.pixels, filled], side, box)
    place = "The whole image" if box == WHOLE else f"From {box[1].start}, {box[0].start}"
    profile = picture.source.profile if picture.pixels.shape[2] == 3 else None
    images = {"Before": before, "Gaps": gaps, "After": after}
    texts = {caption: _as_text(image, profile) for caption, image in images.items()}
    return f"{place}: {width:,} x {height:,} pixels", texts
