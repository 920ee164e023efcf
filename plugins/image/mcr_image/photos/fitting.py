"""Tell photos from a set of images, and choose their blend on test holes."""

from itertools import islice

import numpy as np

from mcr_core import Stack, StackingImputer, ValidatedStack
from mcr_image.inputs.collection import ALIGNED_PIXELS, Collection
from mcr_image.photos.imputers import PHOTO_CANDIDATES
from mcr_image.photos.task import PhotoTask
from mcr_image.report import ImageReport

STYLES = ("faithful", "natural")


def are_photos(
    collection: Collection,
    practice: str | None,
    *,
    photo_pixels: int = 256 * 256,
    min_images: int = 10,
    min_pages: int = 100,
    max_contrast_ratio: float = 4,
) -> bool:
    """Whether the first few images are too large, or too few and unlike, to learn from as a set.

    Parameters
    ----------
    collection : Collection
    practice : str or None
    photo_pixels : int
        Larger images are always photos.
    min_images : int
        A set needs this many images, unless they are small and of one size.
    min_pages : int
        Neighbouring pages of a file are much alike, so a set needs more pages than files.
    max_contrast_ratio : float
        Pages that differ more in contrast are taken for different channels. A set has one scale,
        on which a dim channel would be lost.
    """
    sizes = []
    page_contrasts = []
    page_count = 1
    for picture in islice(collection, min_images):
        if picture.has_channel_gaps or "channel" in (practice or "").lower():
            return False
        sizes.append(picture.holes.shape)
        page_count = max(page_count, picture.page_count)
        if picture.page_count > 1 and not picture.holes.all():
            page_contrasts.append(picture.pixels[~picture.holes].std(dtype=float))

    pixels = np.prod(sizes, axis=1)
    aligned = len(sizes) > 1 and len(set(sizes)) == 1 and pixels[0] <= ALIGNED_PIXELS
    if page_contrasts:
        alike = max(page_contrasts) <= max_contrast_ratio * min(page_contrasts)
        return not (aligned and alike and page_count * len(collection) >= min_pages)
    return bool(np.median(pixels) > photo_pixels or (len(sizes) < min_images and not aligned))


def fit_photos(
    imputer: StackingImputer, photos: Collection, style: str, practice: str | None, seed: int
) -> tuple[Stack, ImageReport]:
    """Stack the imputer's candidates on test holes, and keep the blend that suits the style."""
    candidates = imputer.named_candidates(PHOTO_CANDIDATES)
    task = PhotoTask(photos, practice, seed)
    stack = imputer.stack(task, candidates)
    skipped = stack.report.skipped
    scale = task.scale.item()
    errors = {name: scale * error for name, error in stack.report.candidate_errors.items()}
    similarities = {name: task.similarity({model: 1}) for name, model in stack.validated.items()}

    single, similarity = _single_candidate(task, stack, similarities, style)
    if single:
        stack = imputer.stack(task, {single: candidates[single]})
    report = ImageReport.of(
        stack.report,
        errors=errors,
        skipped=skipped,
        trials=int(task.held_out.unit.max()) + 1,
        held_out=0,
        moved=1.0,
        similarity=similarity,
        similarities=similarities,
        shallow=task.cells.are_shallow,
    )
    return stack.kept(), report


def _single_candidate(
    task: PhotoTask,
    stack: ValidatedStack,
    similarities: dict[str, float],
    style: str,
    *,
    min_gain: float = 0.04,
) -> tuple[str | None, float]:
    """The candidate to use in place of the blend, if any, and the similarity of the choice.

    The blend has the least squared error. But unless it saves `min_gain` of the first candidate's,
    a second one is not worth running on the real holes. The natural style goes by texture alone.
    """
    blend = {stack.validated[name]: share for name, share in stack.report.weights.items()}
    first = next(iter(similarities))
    single = first if task.gain(blend, stack.validated[first]) < min_gain else None
    similarity = similarities[single] if single else task.similarity(blend)

    sharpest = max(similarities, key=lambda name: similarities[name])
    if style == "natural" and similarities[sharpest] > similarity:
        return sharpest, similarities[sharpest]
    return single, similarity
