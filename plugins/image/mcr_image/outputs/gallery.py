"""What a run shows of its images: a contact sheet, and a page with each one's before and after."""

import math
from base64 import b64encode
from collections.abc import Sequence
from html import escape
from pathlib import Path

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

    def add(
        self, path: Path, picture: Picture, versions: Sequence[np.ndarray], error: float, note: str
    ) -> None:
        name, count = escape(str(path)), np.count_nonzero(picture.holes)
        figures = f"{error:.2g}<td>{-20 * math.log10(error):.1f} dB" if error > 0 else "<td>"
        self.rows.append(f"<tr><td>{name}<td>{count:,}<td>{figures}<td>{escape(note)}")
        if count and len(self.columns) < SHEET_COLUMNS:
            [box] = close_ups(picture.holes, SHEET_SIDE, 1)
            self.columns.append(thumbnails(picture, versions[: 1 + SHEET_DRAWS], SHEET_SIDE, box))
        if count and self.with_page and len(self.sections) < PAGE_IMAGES:
            is_large = max(picture.holes.shape) > PAGE_SIDE
            boxes = [WHOLE, *close_ups(picture.holes, PAGE_SIDE, CLOSE_UPS) * is_large]
            views = "\n".join(_view(picture, versions[0], box) for box in boxes)
            self.sections.append(f"<h2>{name}</h2>\n{views}")

    def sheet(self) -> bytes:
        labels = ["best guess", *(f"draw {n}" for n in range(1, len(self.columns[0]) - 1))]
        return encoded(arranged(self.columns, labels, SHEET_SIDE), "PNG")

    def page(self) -> str:
        return PAGE.format(rows="\n".join(self.rows), sections="\n".join(self.sections))


def _view(picture: Picture, filled: np.ndarray, box: Box) -> str:
    """Before, the gaps and after, side by side."""
    height, width = picture.holes[box].shape
    side = PAGE_SIDE if box == WHOLE else min(max(height, width), MAX_SIDE)
    gaps, before, after = thumbnails(picture, [picture.pixels, filled], side, box)
    title = "The whole image" if box == WHOLE else f"From {box[1].start}, {box[0].start}"
    profile = picture.source.profile if picture.pixels.shape[2] == 3 else None
    figures = (
        f'<figure><img alt="{label}" src="data:image/png;base64,'
        f'{b64encode(encoded(image, "PNG", icc_profile=profile, compress_level=1)).decode()}">'
        f"<figcaption>{label}</figcaption></figure>"
        for label, image in {"Before": before, "Gaps": gaps, "After": after}.items()
    )
    return f"<h3>{title}: {width:,} x {height:,} pixels</h3>\n<div>{''.join(figures)}</div>"
