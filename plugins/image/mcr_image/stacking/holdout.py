"""Hide known pixels in the shape of real gaps, so that fills can be scored."""

from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mcr_core import MCRError, require
from mcr_image.inputs.dataset import ImageDataset
from mcr_image.tiling.batches import move, place
from mcr_image.tiling.inference import depths

ENOUGH_IMAGES, ENOUGH_WHOLE, MAX_HELD_OUT = 10, 16, 500
MIN_GAPS, MAX_GAPS, REPEATS, MAX_PIXELS = 4, 600, 8, 2_000_000
WINDOW_SIDE = 384
SHARED = 0.25  # the most that validation takes of an image that is also trained on


class ValidationGap(NamedTuple):
    """A window of one image, with a gap put in it."""

    image: int
    window: tuple[slice, ...]
    values: Tensor
    shown: Tensor
    scored: Tensor
    moved: bool  #: the gap is not where the collection has it


class Holdout:
    """The `images` that training never sees, and the `gaps` that are put in them.

    With too few images to spare any, training loses only the scored pixels.
    """

    def __init__(self, data: ImageDataset, cv: Any, groups: Any, rng: np.random.Generator) -> None:
        usable, whole = data.shares < 1, data.shares == 0
        self.scorable = whole if whole.sum() >= ENOUGH_WHOLE else usable
        self.images = _fold(self.scorable, cv, groups, rng)
        self.gaps: list[ValidationGap] = []
        images = np.intersect1d(self.images, np.flatnonzero(self.scorable))
        if len(self.images) and not (len(images) and np.delete(usable, self.images).any()):
            raise MCRError("cv leaves no image to score, or none to learn from. Choose another.")
        images = rng.permutation(images if len(images) else np.flatnonzero(usable))
        pixels, seen = 0, set()
        for image in islice(np.tile(images, REPEATS).tolist(), MAX_GAPS):
            if pixels >= MAX_PIXELS and len(self.gaps) >= MIN_GAPS:
                break
            gap = self._hide(data, image, rng)
            key = image, str(gap.window), np.packbits(gap.scored.numpy()).tobytes()
            if gap.scored.any() and gap.shown.any() and key not in seen:
                seen.add(key)
                self.gaps.append(gap)
                pixels += gap.values[0].numel()
        if not self.gaps:
            raise MCRError("Too few pixels are visible to learn from. Add some whole images.")
        # Gaps in one held-out image err together.
        self.units = [gap.image if len(self.images) else n for n, gap in enumerate(self.gaps)]

    def without_scored(self, image: int, known: Tensor) -> Tensor:
        """The cells of an image that training may use, unless the whole image is held out."""
        if not len(self.images):
            known = known.clone()
            for gap in (gap for gap in self.gaps if gap.image == image):
                known[gap.window] &= ~gap.scored
        return known

    def _hide(self, data: ImageDataset, image: int, rng: np.random.Generator) -> ValidationGap:
        values, known = data.scale.encode(data.collection[image])
        gap = data.sample_gap(known.shape[1:], rng)
        spare = self.without_scored(image, known)
        placed = place(gap, known.numpy(), rng)
        if not torch.equal(spare, known) and not data.aligned:
            placed = move(gap, rng)  # another place is a new test, and a repeat would not be
        hidden = torch.from_numpy(placed)
        scored = spare & hidden
        if not len(self.images):
            allowed = SHARED * int(known.sum()) - int((known & ~spare).sum())
            scored = _thinned(scored, allowed, rng)
        window = _window(scored, known & ~hidden, rng)
        values, shown, scored = (part[window].clone() for part in (values, known & ~hidden, scored))
        return ValidationGap(image, window, values, shown, scored, not np.array_equal(placed, gap))


def _fold(scorable: np.ndarray, cv: Any, groups: Any, rng: np.random.Generator) -> np.ndarray:
    """A numbered fold has its share of the images that can be scored, and whole groups."""
    count = len(scorable)
    if groups is not None and len(groups) != count:
        raise MCRError(f"groups has {len(groups)} labels for {count} images: give one each.")
    if not isinstance(cv, int):
        valid = hasattr(cv, "split") and not isinstance(cv, str)
        require(valid, "cv", cv, "a number of folds or a scikit-learn splitter")
        return list(cv.split(np.zeros((count, 1)), groups=groups))[-1][1]
    require(cv >= 2, "cv", cv, "at least 2")
    if groups is None and scorable.sum() < ENOUGH_IMAGES:
        return np.zeros(0, int)
    labels = np.arange(count) if groups is None else np.asarray(groups)
    names, sizes = np.unique(labels[scorable], return_counts=True)
    if len(names) < 2:
        raise MCRError("The images to score are all in one group. Leave groups out.")
    order = rng.permutation(len(names))
    wanted = min(max(scorable.sum() / cv, 2), MAX_HELD_OUT)
    taken = min(int(np.searchsorted(sizes[order].cumsum(), wanted)) + 1, len(names) - 1)
    return np.flatnonzero(np.isin(labels, names[order[:taken]]))


def _thinned(scored: Tensor, allowed: float, rng: np.random.Generator) -> Tensor:
    """Keep a band of columns with about the allowed number of cells."""
    counts, start = scored.numpy().sum(axis=(0, 1)), rng.integers(scored.shape[2])
    counts = np.roll(counts, -start)
    return scored & torch.from_numpy(np.roll(counts.cumsum() - counts < allowed, start))


def _window(scored: Tensor, shown: Tensor, rng: np.random.Generator) -> tuple[slice, ...]:
    """Enough of a large image around one scored pixel to fill it as the whole image would."""
    size = np.array(scored.shape[1:])
    if size.max() <= WINDOW_SIDE or not scored.any():
        return np.s_[:, :WINDOW_SIDE, :WINDOW_SIDE]
    plane = scored.numpy().any(axis=0)
    side = max(WINDOW_SIDE, 6 * int(depths(shown)[plane].max()))
    centre = np.array(np.unravel_index(rng.choice(np.flatnonzero(plane)), plane.shape))
    top, left = (centre - side // 2).clip(0, (size - side).clip(0))
    return np.s_[:, top : top + side, left : left + side]
