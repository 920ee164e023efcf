"""What a run shows of its images: a contact sheet, and a page with each one's before and after."""

import math
from base64 import b64decode, b64encode
from collections.abc import Sequence
from html import escape
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mcr_image.inputs.collection import Picture
from mcr_image.outputs.files import encoded
from mcr_image.photos.windows import Box
from mcr_image.sheet import WHOLE, arranged, close_ups, thumbnails

SHEET_COLUMNS, SHEET_DRAWS, SHEET_SIDE = 8, 3, 256
PAGE_IMAGES, CLOSE_UPS, PAGE_SIDE, MAX_SIDE = 30, 3, 400, 800
PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Filled images</title>
<style>
body {{ font: 16px/1.5 system-ui, sans-serif; max-width: 1240px; margin: 2em auto; padding: 0 1em }}
th, td {{ padding: .2em 1.5em .2em 0; text-align: left; border-bottom: 1px solid #ddd }}
table {{ border-collapse: collapse }} h2, td {{ overflow-wrap: anywhere }}
h3 {{ font: inherit; color: #555; margin: 1em 0 .2em }}
div {{ display: flex; gap: 8px }} figure {{ margin: 0 }} img {{ display: block; max-width: 100% }}
</style>
<h1>Filled images</h1>
<p>An error is the RMSE to expect in the gaps, as a share of the range from black to white. It comes
from known pixels that were hidden and filled, and says nothing of an object that a gap hides whole.
<table>
<tr><th>Image<th>Filled pixels<th>Error<th>PSNR<th>
{rows}
</table>
{sections}
</html>
"""


class Gallery:
    def __init__(self, with_page: bool) -> None:
        self.with_page = with_page
        self.columns: list[list[Image.Image]] = []
        self.rows: list[str] = []
        self.sections: list[str] = []

    @property
    def room(self) -> int:
        """How many images it shows."""
        return PAGE_IMAGES if self.with_page else SHEET_COLUMNS

    def add(self, path: Path, holes: int, error: float, note: str, exhibit: Any) -> None:
        name = escape(str(path))
        figures = f"{error:.2g}<td>{-20 * math.log10(error):.1f} dB" if error > 0 else "<td>"
        self.rows.append(f"<tr><td>{name}<td>{holes:,}<td>{figures}<td>{escape(note)}")
        if exhibit:
            column, views = exhibit
            self.sections.append(f"<h2>{name}</h2>\n{views}")
            if len(self.columns) < SHEET_COLUMNS:
                self.columns.append([Image.open(BytesIO(b64decode(cell))) for cell in column])

    def sheet(self) -> bytes:
        labels = ["best guess", *(f"draw {n}" for n in range(1, len(self.columns[0]) - 1))]
        return encoded(arranged(self.columns, labels, SHEET_SIDE), "PNG")

    def page(self) -> str:
        return PAGE.format(rows="\n".join(self.rows), sections="\n".join(self.sections))


def exhibit(
    picture: Picture, versions: Sequence[np.ndarray], with_page: bool
) -> tuple[list[str], str]:
    """An image's column of the sheet and its views for the page, as text that JSON can hold."""
    [box] = close_ups(picture.holes, SHEET_SIDE, 1)
    column = thumbnails(picture, versions[: 1 + SHEET_DRAWS], SHEET_SIDE, box)
    boxes: list[Box] = [WHOLE] * with_page
    if with_page and max(picture.holes.shape) > PAGE_SIDE:
        boxes += close_ups(picture.holes, PAGE_SIDE, CLOSE_UPS)
    return list(map(_as_text, column)), "\n".join(_view(picture, versions[0], b) for b in boxes)


def _as_text(image: Image.Image, profile: bytes | None = None) -> str:
    return b64encode(encoded(image, "PNG", icc_profile=profile, compress_level=1)).decode()


def _view(picture: Picture, filled: np.ndarray, box: Box) -> str:
    """Before, the gaps and after, side by side."""
    height, width = picture.holes[box].shape
    side = PAGE_SIDE if box == WHOLE else min(max(height, width), MAX_SIDE)
    gaps, before, after = thumbnails(picture, [picture.pixels, filled], side, box)
    title = "The whole image" if box == WHOLE else f"From {box[1].start}, {box[0].start}"
    profile = picture.source.profile if picture.pixels.shape[2] == 3 else None
    figures = (
        f'<figure><img alt="{label}" src="data:image/png;base64,{_as_text(image, profile)}">'
        f"<figcaption>{label}</figcaption></figure>"
        for label, image in {"Before": before, "Gaps": gaps, "After": after}.items()
    )
    return f"<h3>{title}: {width:,} x {height:,} pixels</h3>\n<div>{''.join(figures)}</div>"
