"""Measure a model's error on one image's own pixels, by sliding the image a little under its gap.

That brings known pixels into the gap, and the model fills them. It sees the very gap that it has to
fill, which a test hole elsewhere would not give a model that learned one shape in one place.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from mcr_core import Filled, Stack, stored
from mcr_image.tiling.inference import ImageBatch
from mcr_image.tiling.pyramid import interpolate

#: An image is slid by this share of its side: little enough to leave it of the same kind.
STEP_SHARE = 0.1
#: In steps down and across. The later rounds are for images that have too few probed cells so far,
#: and the last is also for those whose gaps are wider than the model was tested on.
ROUNDS = [
    [(1, 0), (-1, 0), (0, 1), (0, -1)],
    [(1, 1), (-1, -1), (1, -1), (-1, 1)],
    [(3, 0), (-3, 0), (0, 3), (0, -3)],
]
ENOUGH_CELLS = 60
#: With fewer, an image counts as untested.
MIN_CELLS = 12
#: No error is taken to be below half a grey level.
MIN_SQUARE = (0.5 / 255) ** 2


class Probe(NamedTuple):
    """One slide of some images. The arrays have an entry for each of their gaps."""

    filled: Filled[ImageBatch]
    places: np.ndarray  #: of these gaps among those of the whole batch
    is_scored: np.ndarray  #: a known pixel has slid into it
    squares: np.ndarray  #: of the errors


@stored("image-probe-bias")
@dataclass(frozen=True)
class ProbeBias:
    """How much sliding itself adds to the errors, as it does for images that are registered.

    Attributes
    ----------
    ratio : float
        Of the probes' squared errors to the true ones, in held-out images.
    ceiling : float
        The largest mean squared error that the probes of such an image had.
    """

    ratio: float = 1.0
    ceiling: float = 0.0

    @classmethod
    def fit(cls, stack: Stack, images: ImageBatch, truth: Tensor) -> Self:
        """From images that the stack never saw. `truth` is NaN where it is not known."""
        filled = stack.fill(images)
        squares = np.square(truth[~images.given].numpy() - filled.values)
        owners = gap_owners(images)
        places = [np.zeros(0, int)]
        probed = [np.zeros(0)]
        chosen = np.ones(len(truth), bool)
        for probe in _probes(stack, filled, chosen, is_wide=~chosen):
            is_compared = probe.is_scored & ~np.isnan(squares[probe.places])
            places.append(probe.places[is_compared])
            probed.append(probe.squares[is_compared])
        cells = np.concatenate(places)
        if not len(cells):
            return cls()
        probed_squares = np.concatenate(probed)
        ratio = probed_squares.mean() / (squares[cells].mean() + MIN_SQUARE)
        means = _means(probed_squares, owners[cells], len(truth))
        return cls(max(float(ratio), 1.0), float(means.max()))

    def factors(self, means: np.ndarray, *, max_ratio: float = 4) -> np.ndarray:
        """What turns images' mean squared errors in probes into true ones.

        Sliding explains no error above the ceiling. Beyond `max_ratio` it drowns any error below,
        and there the factor is NaN.
        """
        explained = np.minimum(means, self.ceiling)
        factors = 1 - (1 - 1 / self.ratio) * explained / means.clip(MIN_SQUARE)
        return np.where((self.ratio > max_ratio) & (means <= self.ceiling), np.nan, factors)


def probed_errors(
    stack: Stack,
    filled: Filled[ImageBatch],
    chosen: np.ndarray,
    is_wide: np.ndarray,
    bias: ProbeBias,
) -> np.ndarray:
    """The RMSE in each gap of the `chosen` images. It is NaN in others, and in untested ones."""
    owners = gap_owners(filled.data)
    errors = np.full(len(owners), np.nan)
    scored = []  # Of each slide only these cells are kept, since the images may be large.
    for probe in _probes(stack, filled, chosen, is_wide):
        cells = _signs(stack, probe.filled), probe.squares, owners[probe.places]
        scored.append([entries[probe.is_scored] for entries in cells])
    if not scored:
        return errors
    signs, squares, images = map(np.concatenate, zip(*scored, strict=True))

    weights = _variance_components(signs, squares, images, len(chosen))
    weights *= bias.factors(_means(squares, images, len(chosen)))[:, None]
    weights[np.bincount(images, minlength=len(chosen)) < MIN_CELLS] = np.nan

    gaps = chosen[owners]
    of_chosen = Filled(_take(filled.data, chosen), filled.values[gaps], filled.disagreement[gaps])
    errors[gaps] = np.sqrt(np.vecdot(_signs(stack, of_chosen), weights[owners[gaps]]))
    return errors


def gap_owners(images: ImageBatch) -> np.ndarray:
    """For each gap, the place of its image in the batch."""
    n_gaps = (~images.given).flatten(1).sum(dim=1).numpy()
    return np.repeat(np.arange(len(n_gaps)), n_gaps)


def _probes(
    stack: Stack, real: Filled[ImageBatch], chosen: np.ndarray, is_wide: np.ndarray
) -> Iterator[Probe]:
    """Which slides an image gets depends on that image alone."""
    images = real.data
    owners = gap_owners(images)
    is_given = images.given.numpy()
    counts = np.zeros(len(chosen), int)
    # The real gap slides too, and shows its best guess. That is never scored.
    whole = images.values.numpy().copy()
    whole[~is_given] = real.values
    for slides in ROUNDS:
        wanted = chosen & ((counts < ENOUGH_CELLS) | (is_wide & (slides is ROUNDS[-1])))
        for slide in slides:
            rows, columns, is_inside = _sources(whole.shape[2:], slide)
            scored = is_given[:, :, rows, columns] & is_inside & ~is_given
            n_scored = scored.sum(axis=(1, 2, 3)) * wanted
            if not n_scored.any():
                continue
            counts += n_scored
            used = n_scored > 0
            truth = torch.from_numpy(whole[used][:, :, rows, columns]).contiguous()
            given = images.given[used]
            filled = stack.fill(ImageBatch(truth * given, given, images.tile))
            squares = np.square(truth[~given].numpy() - filled.values, dtype=float) + MIN_SQUARE
            yield Probe(
                filled, np.flatnonzero(used[owners]), scored[used][~is_given[used]], squares
            )


def _sources(size: tuple[int, ...], slide: tuple[int, int]) -> tuple[np.ndarray, ...]:
    """The rows and columns that slide an image, mirrored at its edges, and the unmirrored part."""
    lines = []
    inside = []
    for length, n_steps in zip(size, slide, strict=True):
        line = np.arange(length) - n_steps * max(round(STEP_SHARE * length), 1)
        last = length - 1
        inside.append((line >= 0) & (line <= last))
        lines.append((last - np.abs(last - np.abs(line))).clip(0))
    return *np.ix_(*lines), np.outer(*inside)


def _signs(stack: Stack, filled: Filled[ImageBatch]) -> np.ndarray:
    """What an image's squared errors are made of, in shares that its probes tell: (gaps, signs).

    They are the square that the model of errors expects; a constant, as for noise; and the square
    of what the model adds to a smooth fill, which in a strange image may be all wrong.
    """
    values, given, _ = filled.data
    expected = stack.mean_squares(filled)
    added = filled.values - interpolate(values, given)[~given].numpy()
    return np.column_stack([expected, np.full(len(added), 0.01), added**2])


def _variance_components(
    signs: np.ndarray, squares: np.ndarray, images: np.ndarray, n_images: int, *, n_steps: int = 15
) -> np.ndarray:
    """Each image's weights, from 0 up, that make its signs add up to its squared errors.

    The updates are the multiplicative ones for the Itakura-Saito divergence (Fevotte et al., 2009),
    which is the likelihood of normal errors. The result is scaled to the image's total.
    """

    def by_image(terms: np.ndarray) -> np.ndarray:
        return np.column_stack([_means(term, images, n_images) for term in terms.T])

    weights = np.full((n_images, signs.shape[1]), 1 / signs.shape[1])
    for _ in range(n_steps):
        variances = np.vecdot(signs, weights[images]) + MIN_SQUARE
        relative = signs / variances[:, None]
        weights *= by_image(relative * (squares / variances)[:, None])
        weights /= by_image(relative).clip(1e-30)
    totals = np.vecdot(by_image(signs), weights).clip(1e-30)
    return weights * (_means(squares, images, n_images) / totals)[:, None]


def _means(values: np.ndarray, images: np.ndarray, n_images: int) -> np.ndarray:
    return np.bincount(images, values, n_images) / np.bincount(images, minlength=n_images).clip(1)


def _take(images: ImageBatch, chosen: np.ndarray) -> ImageBatch:
    return ImageBatch(images.values[chosen], images.given[chosen], images.tile)
