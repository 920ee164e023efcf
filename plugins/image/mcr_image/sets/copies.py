"""Find the images that must be held out together, since each would give the others away."""

import numpy as np

from mcr_core import Design, Target, neighbourhoods
from mcr_image.inputs.dataset import ImageDataset
from mcr_image.sets.holdout import ENOUGH_WHOLE

#: With fewer groups of whole images, too few would be left to learn from.
MIN_GROUPS = 10


def related_images(data: ImageDataset, groups: np.ndarray | None) -> np.ndarray | None:
    """The user's groups if there are any. Otherwise labels that copies share, or None.

    Copies stay apart if the damaged images have intact twins too, since the test gaps then resemble
    the real ones as they are. Without damaged images to compare, only exact copies are joined.
    """
    whole = np.flatnonzero(data.missing_shares == 0)
    if groups is not None or not data.aligned or len(whole) < ENOUGH_WHOLE:
        return groups
    labels = np.arange(len(data.sketches))
    if data.uses_real_gaps:
        design = _design(data, whole)
        labels = design.units.copy()
        if design.far_shares.any():  # The damaged images differ, but copies may be a part of that.
            labels[whole] = labels[whole[_originals(_near_copies(data.sketches[whole]))]]
    else:
        labels[whole] = whole[_originals(data.checksums[whole])]
    return labels if MIN_GROUPS <= len(np.unique(labels[whole])) < len(whole) else None


def _near_copies(sketches: np.ndarray, *, max_share: float = 0.1) -> np.ndarray:
    """Labels for images that differ by under `max_share` of the usual difference between two."""
    return neighbourhoods(sketches, max_share * np.sqrt(2 * sketches.var(axis=0).mean()))


def _originals(labels: np.ndarray) -> np.ndarray:
    """The place of the first image with each one's label.

    An image that is very common, such as a blank, will be met again. Each of those keeps its place.
    """
    _, first, kind = np.unique(labels, return_index=True, return_inverse=True)
    is_common = np.bincount(kind)[kind] > len(kind) / MIN_GROUPS
    return np.where(is_common, np.arange(len(kind)), first[kind])


def _design(data: ImageDataset, whole: np.ndarray, *, n_sampled: int = 300) -> Design:
    """The engine's choice of folds, with each image's sketch as a row."""
    known = data.sketches[whole]
    shown = (data.sketches - known.mean(axis=0)) / (known.std() or 1)
    points = np.nan_to_num(shown)
    rng = np.random.default_rng(0)
    probes = rng.permutation(whole)[:n_sampled]
    gaps = rng.permutation(data.gapped)[:n_sampled]
    hidden = np.isnan(shown[np.resize(gaps, len(probes))])
    shown_probes = np.where(hidden, np.nan, shown[probes])
    positions = np.arange(len(points))
    # The order of a folder is mostly that of its names, so no values are given to judge it by.
    values = np.zeros((len(whole), 1))
    target = Target(points, positions, whole, values, probes, gaps, shown_probes, shown[gaps])
    return Design.choose([target], len(points))
