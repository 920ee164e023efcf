"""Rebuild holes from patches of the visible pixels, from coarse to fine.

Matching and voting alternate as in Wexler et al. (2007), with a feature for texture as in Newson et
al. (2014).
"""

from functools import partial

import numpy as np
from scipy.ndimage import uniform_filter

from mcr_image.photos.patchmatch import SIDE, Matches, visible_patches
from mcr_image.photos.windows import Window
from mcr_image.planes import dilate, halve


def synthesise(
    window: Window,
    rng: np.random.Generator,
    *,
    grain_weight: float = 2.0,
    spread: float = 1.3,
    depth_per_blur: int = 16,
) -> np.ndarray:
    """The window with its holes filled by patches; by diffusion, if too few are visible.

    Parameters
    ----------
    window : Window
    rng : Generator
    grain_weight : float
        The weight of grain against colour in a match. Without it, smooth patches spread.
    spread : float
        Of the last vote. It is narrow, so that overlapping patches keep their contrast.
    depth_per_blur : int
        Shading is blended between sources over one pixel for so many of the hole's depth.
    """
    smooth = window.diffused
    if not _has_sources(window.missing):
        return smooth
    height, width, channels = smooth.shape
    grain = grain_weight * channels**0.5 * window.grain
    features = np.dstack([smooth, grain.repeat(2, axis=0).repeat(2, axis=1)[:height, :width]])
    matches = _matches(features, window.place.holes, window.missing, 1, rng)
    pasted = matches.vote(smooth, spread)

    reach = window.place.depth // depth_per_blur
    if reach:
        # Two-band blending: where sources meet, detail is cut sharply and shading fades over.
        blur = partial(uniform_filter, size=2 * reach + 1, axes=(0, 1))
        pasted = matches.vote(smooth - blur(smooth), spread) + blur(pasted)
    # What the patches miss on a hole's rim is diffused inwards, which hides the seam.
    return pasted + window.diffusion(smooth - pasted)


def _matches(
    image: np.ndarray,
    holes: np.ndarray,
    missing: np.ndarray,
    level: int,
    rng: np.random.Generator,
    *,
    max_iterations: int = 4,
    n_rounds: int = 3,
    first_trust: float = 0.2,
    trust: float = 0.5,
    spread: float = 2.5,
    pull: float = 0.4,
) -> Matches:
    """Alternate matching and voting. A hole wider than a patch starts from half the size.

    Parameters
    ----------
    image : array of shape (height, width, features)
        With a smooth guess in its holes.
    holes, missing : arrays of bool
    level : int
        1 at full size, and one more with each halving. A level has this many iterations, up to
        `max_iterations`, and each of those has `n_rounds` of PatchMatch.
    first_trust, trust : float
        What a pixel of the smooth guess counts for in a match, and what one of a later guess does.
    spread : float
        Of a vote. It is wide, so that overlapping patches come to agree.
    pull : float
        The share of the smooth guess that each iteration keeps. Without it, a chance match grows
        into an object.
    """
    matches = Matches(holes, missing, rng)
    smooth = image[holes]
    image = image.copy()
    small_holes = halve(holes) == 1
    small_missing = halve(missing) == 1
    is_wide = not dilate(~holes, SIDE // 2).all()
    if is_wide and _has_sources(small_missing):
        coarse = _matches(halve(image), small_holes, small_missing, level + 1, rng)
        inherited = matches.inherit(coarse)
        image[holes] = matches.vote(image, spread, inherited)[holes]
        matches.improve(image, trust, n_rounds)
    else:
        matches.improve(image, first_trust, 2 * n_rounds)
    for _ in range(min(level, max_iterations) - 1):
        image[holes] = (1 - pull) * matches.vote(image, spread)[holes] + pull * smooth
        matches.improve(image, trust, n_rounds)
    return matches


def _has_sources(missing: np.ndarray, *, min_sources: int = 50) -> bool:
    return bool(np.count_nonzero(visible_patches(missing)) >= min_sources)
