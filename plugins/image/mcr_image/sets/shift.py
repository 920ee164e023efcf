"""Tell how some images differ from those that a set's model was tested on, and what that costs."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from mcr_core import Stack
from mcr_image.completion import Request, complete, pooled_error
from mcr_image.inputs.collection import Collection, Picture
from mcr_image.report import ImageShift
from mcr_image.sets.view import EncodedPictures, ImageView


def gapped_sample(
    images: Collection,
    places: Sequence[int] | np.ndarray | None = None,
    *,
    max_images: int = 200,
    min_images: int = 4,
    max_pixels: int = 1_000_000,
) -> list[Picture]:
    """Some of the pages that have gaps, from all files or those at `places`; the same in each call.

    It ends at `max_images`, or at `max_pixels` once there are `min_images`.
    """
    sample: list[Picture] = []
    n_pixels = 0
    for index in np.random.default_rng(0).permutation(len(images) if places is None else places):
        for page in images.pages(index):
            if page.has_gaps and not page.missing.all():
                sample.append(page)
                n_pixels += page.holes.size
            if len(sample) == max_images or (n_pixels > max_pixels and len(sample) >= min_images):
                return sample
    return sample


def differences(stack: Stack, pictures: list[Picture]) -> list[str]:
    """What sets many of these pictures apart from those of the fit, in words. Nothing is filled."""
    view = cast(ImageView, stack.view)
    if not pictures:
        return []
    pieces = [piece for chunk in view.chunks(Collection(pictures)) for piece in chunk.pieces]
    batches = [cast(EncodedPictures, piece).images for piece in pieces]
    names = []
    if view.reference:
        names = view.reference.exceeded(np.vstack([view.statistics(batch) for batch in batches]))
    if any(view.has_other_size(batch) for batch in batches):
        height, width = view.tile
        names.insert(0, f"size (they are not images of {width} x {height} pixels)")
    return names


def measure_shift(
    stack: Stack, pictures: list[Picture], drivers: list[str], usual_error: float
) -> ImageShift:
    """The error to expect in these pictures, which have gaps and these `differences`."""
    if stack.errors is None:
        return ImageShift(drivers, usual_error, np.nan, 1.0)
    completed = list(complete(stack, Collection(pictures), Request(errors=True), progress=False))
    untested = float(np.mean([bool(page.doubt) for page in completed]))
    return ImageShift(drivers, usual_error, pooled_error(completed), untested)
