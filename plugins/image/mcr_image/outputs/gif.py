"""Animated GIF, a frame at a time. Pillow's writer merges equal frames, and picks new colours."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import GifImagePlugin, Image, ImageSequence

from mcr_core import MCRError
from mcr_image.outputs.samples import FilledFrame, nearest_entries

MAX_COLOURS = 256
# GIF89a's disposal methods: what becomes of a frame when the next is drawn.
KEEP = 1
CLEAR = 2
#: From this alpha up a pixel is opaque, since GIF has nothing between that and transparent.
OPAQUE = 128


class Drawing(NamedTuple):
    """What a frame has to paint, over what the frames before it left."""

    cleared: bool  #: they left nothing
    observed: np.ndarray  #: the pixels to paint exactly
    filled: np.ndarray  #: those that may take the nearest colour
    colours: np.ndarray  #: (count, 3), of the observed pixels
    room: int  #: for more colours
    see_through: bool  #: one entry of the palette paints nothing


def encode_gif(original: Image.Image, frames: list[FilledFrame]) -> bytes:
    settings: dict[str, object] = {
        key: original.info[key] for key in ("loop", "comment") if key in original.info
    }
    canvas = Image.new("P", original.size)
    canvas.putpalette([0, 0, 0] * 2)
    canvas.info["version"] = b"89a"
    blocks, _ = GifImagePlugin.getheader(canvas, info=settings)

    durations = [frame.info.get("duration", 0) for frame in ImageSequence.Iterator(original)]
    plan = list(drawings(frames))
    for index, (frame, drawing) in enumerate(zip(frames, plan, strict=True)):
        disposal = CLEAR if plan[(index + 1) % len(plan)].cleared else KEEP
        image = _indexed(frame.planes, drawing)
        options = {"duration": durations[index], "disposal": disposal}
        if drawing.see_through:
            options["transparency"] = image.info["transparency"]
        blocks += GifImagePlugin.getdata(image, include_color_table=True, **options)
    return b"".join(blocks) + b";"


def drawings(frames: list[FilledFrame]) -> Iterator[Drawing]:
    """A frame is painted whole if a palette can hold it, and else where it differs."""
    opaque = [frame.planes[:, :, 3] >= OPAQUE for frame in frames]
    transparent = not all(cells.all() for cells in opaque)
    for index, (planes, holes) in enumerate(frames):
        observed = opaque[index] & ~holes
        colours = _distinct(planes[observed])
        # Some decoders clear a frame to transparent only if it has an entry for that.
        see_through = not opaque[index].all() or (transparent and len(colours) < MAX_COLOURS)
        cleared = transparent
        uncovers = (opaque[index - 1] & ~opaque[index]).any()
        if len(colours) + see_through > MAX_COLOURS and index and not uncovers:
            before = frames[index - 1]
            observed &= (planes != before.planes).any(axis=2) | before.holes
            colours = _distinct(planes[observed])
            see_through = True
            cleared = False
        room = MAX_COLOURS - see_through - len(colours)
        if room < 0:
            raise MCRError(
                f"Frame {index + 1} would need more than the {MAX_COLOURS} colours of a GIF to "
                "keep its pixels. Convert the file to an animated PNG or a lossless WebP."
            )
        yield Drawing(cleared, observed, opaque[index] & holes, colours, room, see_through)


def _distinct(pixels: np.ndarray) -> np.ndarray:
    """Their colours, in falling order: Pillow takes a palette of rising greys for none at all."""
    codes = np.unique(pixels[:, :3] @ np.array([1 << 16, 1 << 8, 1]))[::-1]
    return (codes[:, None] >> np.array([16, 8, 0])).astype(np.uint8)


def _indexed(planes: np.ndarray, drawing: Drawing) -> Image.Image:
    palette = drawing.colours
    if drawing.room and drawing.filled.any():
        fills = Image.fromarray(planes[None, drawing.filled, :3]).quantize(drawing.room)
        palette = _distinct(np.vstack([palette, np.array(fills.convert("RGB"))[0]]))

    painted = drawing.observed | drawing.filled
    indices = np.full(painted.shape, len(palette) % MAX_COLOURS, np.uint8)
    if painted.any():
        indices[painted] = nearest_entries(palette, planes[painted, :3])
    image = Image.fromarray(indices)
    if drawing.see_through:
        image.info["transparency"] = len(palette)
        palette = np.vstack([palette, planes.reshape(-1, 4)[painted.argmin(), :3]])
    image.putpalette(palette.tobytes())
    return image
