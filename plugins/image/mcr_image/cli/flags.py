"""The flags that say where the gaps are."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from mcr_core import MCRError, location, options as shared

_gaps = partial(Option, rich_help_panel="The gaps (by default, transparent and NaN pixels)")
_path = partial(_gaps, parser=location, metavar="PATH")


@dataclass(frozen=True)
class GapFlags:
    """Where the gaps are."""

    masks: Annotated[
        Path | None,
        _path(
            help="A folder of masks named like the images, or one for all. White is missing. "
            "A stack of masks gives one to each page.",
        ),
    ] = None
    invert: Annotated[bool, _gaps("--invert", help="In the masks, black is missing.")] = False
    gap: Annotated[
        str | None,
        _gaps(
            help="box:LEFT,TOP,WIDTH,HEIGHT, colour:magenta[,TOLERANCE], transparent, channel:red, "
            "centre, or upper-, lower-, left- or right-half. Join several with +.",
        ),
    ] = None
    marked: Annotated[
        Path | None,
        _path(
            help="A copy of the image with the gaps painted over, or a folder of such copies.",
        ),
    ] = None
    margin: Annotated[int, _gaps(min=0, help="Widen the gaps by this many pixels.")] = 0

    def __post_init__(self) -> None:
        given = shared.given(masks=self.masks, gap=self.gap, marked=self.marked)
        if len(given) > 1:
            named = " and ".join(f"--{flag}" for flag in given)
            raise MCRError(f"{named} each say where the gaps are. Give one of them.")
        if self.invert and not self.masks:
            raise MCRError("--invert applies to mask files. Give --masks too.")
