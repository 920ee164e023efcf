"""Tell photos from a set of images, and choose their blend on test holes."""

from itertools import islice
from typing import Any

import numpy as np

from mcr_core import PenalisedNetwork
from mcr_image.inputs.collection import ALIGNED_PIXELS, Collection
from mcr_image.photos.model import PhotoModel
from mcr_image.photos.repair import METHODS
from mcr_image.photos.task import PhotoTask
from mcr_image.report import PhotoReport

PHOTO_CANDIDATES = {name: name for name in METHODS}
STYLES = ("faithful", "natural")
ENOUGH_IMAGES, PHOTO_PIXELS = 10, 256 * 256
ENOUGH_PAGES = 100  # neighbouring pages are much alike, so a set needs more of them than of files
MAX_CONTRAST_RATIO = 4  # beyond this, pages are taken for different channels
MIN_GAIN = 0.04  # of the squared error: for less, a second candidate is not run on the real holes


def are_photos(collection: Collection, practice: str | None) -> bool:
    """By the first few images: are they too large, or too few and unlike, to learn a set from?"""
    sizes = []
    contrasts = []
    page_count = 1
    for picture in islice(collection, ENOUGH_IMAGES):
        if picture.has_channel_gaps or "channel" in (practice or "").lower():
            return False
        sizes.append(picture.holes.shape)
        page_count = max(page_count, picture.page_count)
        if picture.page_count > 1 and not picture.holes.all():
            contrasts.append(picture.pixels[~picture.holes].std(dtype=float))
    pixels = np.prod(sizes, axis=1)
    aligned = len(sizes) > 1 and len(set(sizes)) == 1 and pixels[0] <= ALIGNED_PIXELS
    if contrasts:
        # A set has one scale, on which the dim channel of a hyperstack would be lost.
        alike = max(contrasts) <= MAX_CONTRAST_RATIO * min(contrasts)
        return not (aligned and alike and page_count * len(collection) >= ENOUGH_PAGES)
    return bool(np.median(pixels) > PHOTO_PIXELS or (len(sizes) < ENOUGH_IMAGES and not aligned))


def fit_photos(
    model: Any, photos: Collection, rng: np.random.Generator
) -> tuple[PhotoModel, PhotoReport]:
    """The blend in the style of the `Inpainter` given, and its report."""
    candidates, seed = model.named_candidates(PHOTO_CANDIDATES), int(rng.integers(2**31))
    task = PhotoTask(photos, model.practice, seed)
    report = model.stack(task, candidates).report
    errors = {name: task.scale.item() * error for name, error in report.candidate_errors.items()}
    similarities = {name: task.similarity({name: 1}) for name in errors}
    skipped = report.skipped | {PenalisedNetwork.PENALISED: "a photo is repaired without a network"}

    # The engine's blend has the least squared error, but one candidate alone may be preferred.
    first, sharpest = next(iter(errors)), max(similarities, key=similarities.__getitem__)
    alone = first if task.gain(report.weights, {first: 1}) < MIN_GAIN else None
    similarity = similarities[alone] if alone else task.similarity(report.weights)
    if model.style == "natural" and similarities[sharpest] > similarity:
        alone, similarity = sharpest, similarities[sharpest]
    if alone:
        report = model.stack(task, {alone: candidates[alone]}).report

    weights = {name: share for name, share in report.weights.items() if share}
    return PhotoModel(weights, *task.calibration(weights), seed), PhotoReport.of(
        report,
        errors=errors,
        skipped=skipped,
        trials=int(task.held_out.unit.max()) + 1,
        held_out=0,
        moved=1.0,
        similarity=similarity,
        similarities=similarities,
        shallow=any(trial.shallow for trial in task.trials),
    )
