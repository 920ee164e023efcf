"""Patch-based synthesis: rebuild the holes, coarse to fine, from patches of the visible pixels."""

from functools import partial

import numpy as np
from scipy.ndimage import uniform_filter

from mcr_image.photos.patchmatch import SIDE, Matches, visible_patches
from mcr_image.photos.windows import Window
from mcr_image.planes import dilate, halve

MIN_SOURCES = 50
GRAIN = 2.0  # its weight against colour in a match; without it, smooth patches spread
FIRST_TRUST, TRUST = 0.2, 0.5  # of the smooth first guess, and of later ones
SOFT, SHARP = 2.5, 1.3  # spreads of a vote: overlaps agree better, or keep their contrast
BLENDING = 16  # a hole's depth, over the reach of the blur between sources
ITERATIONS, ROUNDS = 4, 3
PULL = 0.4  # towards the smooth guess at the coarse scales, or a chance match grows into an object


def synthesise(window: Window, rng: np.random.Generator) -> np.ndarray:
    """The window with its holes filled by patches; by diffusion, if too few are visible."""
    smooth = window.diffused
    if not _has_sources(window.missing):
        return smooth
    height, width, channels = smooth.shape
    grain = GRAIN * channels**0.5 * window.grain
    features = np.dstack([smooth, grain.repeat(2, axis=0).repeat(2, axis=1)[:height, :width]])
    matches = _matches(features, window.holes, window.missing, 1, rng)
    pasted = matches.vote(smooth, SHARP)
    if reach := window.depth // BLENDING:
        # Two-band blending: where sources meet, detail is cut sharply and shading fades over.
        blur = partial(uniform_filter, size=2 * reach + 1, axes=(0, 1))
        pasted = matches.vote(smooth - blur(smooth), SHARP) + blur(pasted)
    # What the patches miss on a hole's rim is diffused inwards, which hides the seam.
    return pasted + window.diffusion(smooth - pasted)


def _matches(
    image: np.ndarray,
    holes: np.ndarray,
    missing: np.ndarray,
    iterations: int,
    rng: np.random.Generator,
) -> Matches:
    """Alternate matching and voting. A hole wider than a patch starts from half the size."""
    matches, guide, image = Matches(holes, missing, rng), image[holes], image.copy()
    small_holes, small_missing = halve(holes) == 1, halve(missing) == 1
    if not dilate(~holes, SIDE // 2).all() and _has_sources(small_missing):
        coarse = _matches(halve(image), small_holes, small_missing, iterations + 1, rng)
        image[holes] = matches.vote(image, SOFT, matches.inherit(coarse))[holes]
        matches.improve(image, TRUST, ROUNDS)
    else:
        matches.improve(image, FIRST_TRUST, 2 * ROUNDS)
    for _ in range(min(iterations, ITERATIONS) - 1):
        image[holes] = (1 - PULL) * matches.vote(image, SOFT)[holes] + PULL * guide
        matches.improve(image, TRUST, ROUNDS)
    return matches


def _has_sources(missing: np.ndarray) -> bool:
    return bool(np.count_nonzero(visible_patches(missing)) >= MIN_SOURCES)
