"""Hide known pixels in the shape of real gaps, so that fills can be scored."""

from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from sklearn.model_selection import BaseCrossValidator
from torch import Tensor

from mcr_core import MCRError, require
from mcr_image.inputs.dataset import ImageDataset
from mcr_image.tiling.batches import moved_gap, placed_gap
from mcr_image.tiling.inference import depths

#: With this many whole images, only whole ones are scored.
ENOUGH_WHOLE = 16
#: One image gets at most this many test gaps,
MAX_REPEATS = 8
#: and all of them this many.
MAX_GAPS = 600
#: No more are cut once their windows have this many pixels,
MAX_PIXELS = 2_000_000
#: if they are at least this many.
MIN_GAPS = 4
#: Test gaps hide at most this share of an image that is also learned from.
MAX_HIDDEN_SHARE = 0.25


class ValidationGap(NamedTuple):
    """A window of one image, with a test gap in it. Tensors are (channels, height, width)."""

    image: int
    window: tuple[slice, ...]
    values: Tensor
    shown: Tensor
    scored: Tensor
    moved: bool  #: the gap is not where the real one lies


class ImageHoldout:
    """The images that training never sees, and the test gaps that are put in them.

    With too few images to spare any, training loses only the scored pixels.

    Attributes
    ----------
    scorable : array of bool
        The images that test gaps may be put in.
    images : array of int
        Those that are held out. It may be empty.
    gaps : list of ValidationGap
    units : list of int
        A label for each gap. Those in one held-out image share it, since they err together.
    """

    def __init__(
        self,
        data: ImageDataset,
        cv: int | BaseCrossValidator,
        groups: np.ndarray | None,
        rng: np.random.Generator,
    ) -> None:
        usable = data.missing_shares < 1
        whole = data.missing_shares == 0
        self.scorable = whole if whole.sum() >= ENOUGH_WHOLE else usable
        self.images = _held_out_fold(self.scorable, cv, groups, rng)

        tested = np.flatnonzero(usable)
        if len(self.images):
            tested = np.intersect1d(self.images, np.flatnonzero(self.scorable))
            if not (len(tested) and np.delete(usable, self.images).any()):
                raise MCRError(
                    "cv leaves no image to score, or none to learn from. Choose another."
                )

        self.gaps: list[ValidationGap] = []
        self._cut_gaps(data, rng.permutation(tested), rng)
        if not self.gaps:
            raise MCRError("Too few pixels are visible to learn from. Add some whole images.")
        self.units = list(range(len(self.gaps)))
        if len(self.images):
            self.units = [gap.image for gap in self.gaps]

    def without_scored(self, image: int, known: Tensor) -> Tensor:
        """The cells of an image that training may use, unless the whole image is held out."""
        if len(self.images):
            return known
        known = known.clone()
        for gap in self.gaps:
            if gap.image == image:
                known[gap.window] &= ~gap.scored
        return known

    def _cut_gaps(self, data: ImageDataset, images: np.ndarray, rng: np.random.Generator) -> None:
        n_pixels = 0
        seen = set()
        for image in islice(np.tile(images, MAX_REPEATS).tolist(), MAX_GAPS):
            if n_pixels >= MAX_PIXELS and len(self.gaps) >= MIN_GAPS:
                break
            gap = self._cut_gap(data, image, rng)
            key = image, str(gap.window), np.packbits(gap.scored.numpy()).tobytes()
            if gap.scored.any() and gap.shown.any() and key not in seen:
                seen.add(key)
                self.gaps.append(gap)
                n_pixels += gap.values[0].numel()

    def _cut_gap(self, data: ImageDataset, image: int, rng: np.random.Generator) -> ValidationGap:
        values, known = data.scale.encode(data.collection[image])
        real_gap = data.sample_gap(known.shape[1:], rng)
        unscored = self.without_scored(image, known)
        gap = placed_gap(real_gap, known.numpy(), rng)
        if not torch.equal(unscored, known) and not data.aligned:
            gap = moved_gap(real_gap, rng)  # Another place is a new test, and a repeat is not.

        hidden = torch.from_numpy(gap)
        shown = known & ~hidden
        scored = unscored & hidden
        if not len(self.images):
            allowed = MAX_HIDDEN_SHARE * int(known.sum()) - int((known & ~unscored).sum())
            scored = _thinned(scored, allowed, rng)
        window = _window(scored, shown, rng)
        return ValidationGap(
            image,
            window,
            values[window].clone(),
            shown[window].clone(),
            scored[window].clone(),
            moved=not np.array_equal(gap, real_gap),
        )


def _held_out_fold(
    scorable: np.ndarray,
    cv: int | BaseCrossValidator,
    groups: np.ndarray | None,
    rng: np.random.Generator,
    *,
    min_images: int = 10,
    max_held_out: int = 500,
) -> np.ndarray:
    """The images to hold out: a splitter's last fold, or whole groups at random.

    One of `cv` folds has that share of the scorable images, up to about `max_held_out`. With fewer
    than `min_images` and no groups, it is empty.
    """
    n_images = len(scorable)
    if groups is not None and len(groups) != n_images:
        raise MCRError(f"groups has {len(groups)} labels for {n_images} images: give one each.")
    if not isinstance(cv, int):
        is_splitter = hasattr(cv, "split") and not isinstance(cv, str)
        require(is_splitter, "cv", cv, "a number of folds or a scikit-learn splitter")
        _, last_fold = list(cv.split(np.zeros((n_images, 1)), groups=groups))[-1]
        return last_fold
    require(cv >= 2, "cv", cv, "at least 2")
    if groups is None and scorable.sum() < min_images:
        return np.zeros(0, int)

    labels = np.arange(n_images) if groups is None else groups
    names, sizes = np.unique(labels[scorable], return_counts=True)
    if len(names) < 2:
        raise MCRError(
            "The images that can be scored are all in one group, so none can be held out. Leave "
            "groups out."
        )
    order = rng.permutation(len(names))
    wanted = min(max(scorable.sum() / cv, 2), max_held_out)
    n_groups = min(int(np.searchsorted(sizes[order].cumsum(), wanted)) + 1, len(names) - 1)
    return np.flatnonzero(np.isin(labels, names[order[:n_groups]]))


def _thinned(scored: Tensor, allowed: float, rng: np.random.Generator) -> Tensor:
    """Keep a band of columns, from a random one on, with about the allowed number of cells."""
    start = rng.integers(scored.shape[2])
    counts = np.roll(scored.numpy().sum(axis=(0, 1)), -start)
    in_band = counts.cumsum() - counts < allowed
    return scored & torch.from_numpy(np.roll(in_band, start))


def _window(
    scored: Tensor, shown: Tensor, rng: np.random.Generator, *, min_side: int = 384
) -> tuple[slice, ...]:
    """Enough of a large image around one scored pixel to fill it as the whole image would."""
    size = np.array(scored.shape[1:])
    if size.max() <= min_side or not scored.any():
        return np.s_[:, :min_side, :min_side]
    plane = scored.numpy().any(axis=0)
    side = max(min_side, 6 * int(depths(shown)[plane].max()))
    centre = np.array(np.unravel_index(rng.choice(np.flatnonzero(plane)), plane.shape))
    top, left = (centre - side // 2).clip(0, (size - side).clip(0))
    return np.s_[:, top : top + side, left : left + side]
