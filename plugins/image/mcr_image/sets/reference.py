"""The range of gaps and images for which a model's held-out errors hold."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from mcr_core import ReferenceRange, stored
from mcr_image.inputs.dataset import ImageDataset
from mcr_image.sets.hot_deck import ResidualHotDeck
from mcr_image.tiling.inference import tiles_per_chunk

GAP_SHAPE = "the shape of gaps"
GAP_SIZE = "the size of gaps"
GAP_PLACE = "the place of gaps"
#: What messages call the first columns of `image_statistics`.
NAMES = ["brightness", "contrast", "grain", GAP_SHAPE, GAP_PLACE, GAP_PLACE]


@stored("image-appearance")
@dataclass(frozen=True)
class Appearance:
    """How the statistics of images' pixels go together: the mean and precision of their roots.

    A blurred digit has a usual brightness and a usual contrast, but not that contrast for that
    brightness. Mahalanobis's distance sees this, where the range of each statistic does not.
    """

    columns: np.ndarray  #: of `image_statistics`
    mean: np.ndarray
    precision: np.ndarray

    @classmethod
    def fit(
        cls, statistics: np.ndarray, names: list[str], *, min_images: int = 50, floor: float = 1e-5
    ) -> Self | None:
        """None with under `min_images`. The `floor` is added to each variance."""
        columns = np.flatnonzero(~np.isin(names, [GAP_SHAPE, GAP_SIZE, GAP_PLACE]))
        roots = _roots(statistics[:, columns])
        roots = roots[~np.isnan(roots).any(axis=1)]
        if len(roots) < min_images:
            return None
        covariance = np.cov(roots.T) + floor * np.eye(len(columns))
        return cls(columns, roots.mean(axis=0), np.linalg.inv(covariance))

    def appended_to(self, statistics: np.ndarray) -> np.ndarray:
        """The statistics, with each image's distance as a last column."""
        centred = _roots(statistics[:, self.columns]) - self.mean
        distances = np.sqrt(np.vecdot(centred @ self.precision, centred))
        return np.column_stack([statistics, distances.round(3)])


def reference_range(
    data: ImageDataset,
    scorable: np.ndarray,
    hot_deck: ResidualHotDeck,
    rng: np.random.Generator,
    *,
    max_pixels: int = 50_000_000,
    min_images: int = 20,
    max_images: int = 500,
) -> tuple[ReferenceRange, Appearance | None]:
    """From a sample of the `scorable` images, each with a gap of the kind to expect.

    The sample has about `max_pixels`, in `min_images` to `max_images`.
    """
    count = int(np.clip(max_pixels / data.sizes.prod(axis=1).mean(), min_images, max_images))
    chosen = rng.permutation(np.flatnonzero(scorable))[:count]
    batch_size = tiles_per_chunk(data.scale.channels, data.tile) if data.aligned else 1
    rows = []
    for start in range(0, len(chosen), batch_size):
        batch = [_with_gap(data, index, rng) for index in chosen[start : start + batch_size]]
        values = torch.stack([values for values, _ in batch])
        given = torch.stack([given for _, given in batch])
        rows.append(image_statistics(values, given, hot_deck if data.aligned else None))
    names = [*NAMES, *[GAP_SIZE] * data.scale.channels, "sharpness", *["content"] * data.aligned]
    statistics = np.concatenate(rows)
    appearance = Appearance.fit(statistics, names)
    if appearance:
        statistics = appearance.appended_to(statistics)
        names.append("content")
    return ReferenceRange.fit(statistics, names), appearance


def departures(reference: ReferenceRange, statistics: np.ndarray) -> np.ndarray:
    """For each image and statistic: 1 if it is clearly above its range, -1 if below, and else 0.

    A range from few images is too narrow, so the margin grows with the chance of lying outside.
    """
    margin = (reference.high - reference.low) * np.sqrt(reference.chance) / 2
    is_above = statistics > reference.high + margin
    return is_above.astype(int) - (statistics < reference.low - margin)


def image_statistics(values: Tensor, given: Tensor, hot_deck: ResidualHotDeck | None) -> np.ndarray:
    """A row for each image: the statistics of `NAMES`, each channel's missing share, sharpness.

    A `hot_deck` is given if the images are aligned. Only then does the place of gaps count, and a
    last column has the distance from its donors.
    """

    def mean(terms: Tensor, cells: Tensor) -> Tensor:
        return (terms * cells).flatten(1).sum(dim=1) / cells.flatten(1).sum(dim=1)

    gaps = ~given
    brightness = mean(values, given)
    centred = values - brightness.view(-1, 1, 1, 1)
    contrast = mean(centred.abs(), given)
    pairs = given[..., 1:] & given[..., :-1]
    grain = mean(values.diff().abs(), pairs)
    sharpness = (mean(values.diff() ** 2, pairs) / mean(centred**2, given)).sqrt()
    sharpness[contrast < 1e-6] = torch.nan  # A blank has none, and must not widen the range.
    share_on_edge = mean(given.roll(1, 2) | given.roll(1, 3), gaps)
    place = torch.zeros(len(values), 2)
    distances = []
    if hot_deck:
        distances.append(hot_deck.distances(values, given))
        height, width = values.shape[2:]
        place[:, 0] = mean(torch.arange(height)[:, None], gaps)
        place[:, 1] = mean(torch.arange(width), gaps)
    sizes = gaps.float().mean(dim=(2, 3))
    columns = [brightness, contrast, grain, share_on_edge, place, sizes, sharpness, *distances]
    # Rounded so that equal images tie, whatever their batch.
    return torch.column_stack(columns).numpy().round(4)


def _roots(statistics: np.ndarray) -> np.ndarray:
    """They are less skewed. A new image may be darker than the model's black."""
    return np.sqrt(statistics.clip(0), dtype=float)


def _with_gap(data: ImageDataset, index: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """An image's values and given cells, with its real gap or else one of the kind to expect."""
    values, given = data.scale.encode(data.collection[index])
    if given.all() or not data.uses_real_gaps:
        given = given & ~torch.from_numpy(data.sample_gap(given.shape[1:], rng))
    return values, given
