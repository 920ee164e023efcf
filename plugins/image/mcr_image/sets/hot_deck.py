"""Hot-deck draws: a best guess, plus the residual of a similar real tile, its donor."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mcr_core import Filled, Stack, stored
from mcr_image.completion import Probed
from mcr_image.imputers.base import TileImputer
from mcr_image.imputers.field import GaussianFieldImputer
from mcr_image.sets.probes import MIN_SQUARE, gap_owners
from mcr_image.tiling.inference import ImageBatch, fill_tiled
from mcr_image.tiling.pyramid import interpolate
from mcr_image.tiling.tiles import Tiles

#: The axes of one tile's height and width.
SIDES = (1, 2)


@stored("image-donors")
@dataclass(frozen=True)
class ResidualHotDeck:
    """The sampler for a set of images. Tensors are (donors, channels, height, width)."""

    values: Tensor  #: in half precision, with gaps interpolated
    known: Tensor
    imputer: TileImputer  #: a donor's residual is what this misses there

    @classmethod
    def fit(
        cls,
        tiles: Tiles,
        stack: Stack,
        rng: np.random.Generator,
        *,
        min_weight: float = 0.03,
        min_donors: int = 1000,
        max_cells: int = 4_000_000,
    ) -> Self:
        """Keep the whole tiles, made up to `min_donors` with others, up to `max_cells` values.

        The residuals are those of the stack's heaviest model that can give any. If that has less
        than `min_weight`, they are a Gaussian field's.
        """
        models = cast(list[TileImputer], list(stack.models.values()))
        weights = stack.model_weights[0] * [model.serves_hot_deck for model in models]
        imputer = models[weights.argmax()]
        if weights.max() < min_weight:
            imputer = GaussianFieldImputer()
            imputer.learn(tiles, rng)
        n_donors = min(max_cells // tiles.cells_per_tile, max(tiles.whole.sum(), min_donors))
        values, known = tiles.sample(n_donors, rng)
        return cls(interpolate(values, known).half().contiguous(), known, imputer)

    def draw(
        self, filled: Filled[ImageBatch], seeds: Sequence[int], rng: np.random.Generator
    ) -> np.ndarray:
        images = filled.data
        residuals = [fill_tiled(partial(self._residuals, rng=rng), *images) for _ in seeds]
        in_gaps = torch.stack(residuals).numpy()[:, ~images.given.numpy()]
        if isinstance(filled, Probed):
            in_gaps = np.array([_resized(draw, filled) for draw in in_gaps])
        return filled.values + in_gaps

    def distances(
        self,
        values: Tensor,
        given: Tensor,
        *,
        level: float = 0.02,
        min_whole: int = 16,
        max_donors: int = 500,
    ) -> Tensor:
        """The RMS difference of each image's given pixels from the donors' that are nearest.

        It is a low quantile, at `level`, so that an image's own copy does not decide it. If there
        are `min_whole`, only whole donors count. It is NaN for images of another size.
        """
        if values.shape[1:] != self.values.shape[1:]:
            return torch.full((len(values),), torch.nan)
        donors, squares, known = self._flattened
        whole = known.all(dim=1).nonzero()[:, 0]
        chosen = (whole if len(whole) >= min_whole else torch.arange(len(donors)))[:max_donors]
        weights = given.flatten(1).float()
        shown = weights * values.flatten(1)
        sums = weights @ squares[chosen].T - 2 * shown @ donors[chosen].T
        rank = min(int(level * len(chosen)) + 2, len(chosen))
        nearest = sums.kthvalue(rank, dim=1).values + shown.square().sum(dim=1)
        return (nearest.clamp(min=0) / weights.sum(dim=1)).sqrt()

    def _residuals(self, values: Tensor, given: Tensor, rng: np.random.Generator) -> Tensor:
        """For each tile, what the imputer misses when a similar donor has the same gap."""
        chosen = self._choose_donors(values, given, rng)
        donors = self.values[chosen].float()
        known = self.known[chosen]
        residuals = self._missed(donors, given) * known

        # No donor shows a place that all images lack. There a residual from elsewhere stands in.
        unseen = ~given & ~self.known.any(dim=0)
        for index in np.flatnonzero(unseen.flatten(1).any(dim=1)):
            moved = self._moved_residual(donors[index], known[index], given[index], rng)
            residuals[index] = torch.where(unseen[index], moved, residuals[index])
        return residuals

    def _choose_donors(
        self,
        values: Tensor,
        given: Tensor,
        rng: np.random.Generator,
        *,
        n_neighbours: int = 10,
        far_weight: float = 0.05,
        min_cover: float = 0.95,
    ) -> Tensor:
        """For each tile, one of the `n_neighbours` donors that are most like its given pixels.

        Pixels near the gap count most, and those far from it have `far_weight`. A donor must show
        `min_cover` of as much of the gap as any does.
        """
        donors, squares, known = self._flattened
        hidden = (~given).float()
        side = max(values.shape[2:]) // 8 * 2 + 1
        nearness = functional.avg_pool2d(hidden.amax(dim=1, keepdim=True), side, 1, side // 2)
        weights = (given * (nearness + far_weight)).flatten(1)
        # The weighted squared distance, less the term that is the same for all donors.
        distances = weights @ squares.T - 2 * (weights * values.flatten(1)) @ donors.T

        cover = hidden.flatten(1) @ known.T
        distances[cover < min_cover * cover.amax(dim=1, keepdim=True)] = torch.inf
        counts = distances.isfinite().sum(dim=1).clamp(max=n_neighbours).numpy()
        nearest = distances.topk(int(counts.max()), largest=False).indices
        return nearest[np.arange(len(values)), rng.integers(counts)]

    def _missed(self, donors: Tensor, given: Tensor) -> Tensor:
        return donors - self.imputer.fill_in_range(donors * given, given)

    def _moved_residual(
        self,
        donor: Tensor,
        known: Tensor,
        given: Tensor,
        rng: np.random.Generator,
        *,
        n_tries: int = 20,
    ) -> Tensor:
        """One donor's residual in a copy of the gap, moved to where the donor shows most of it."""
        shifts = rng.integers(given.shape[1:], size=(n_tries, 2)).tolist()
        down, across = max(shifts, key=lambda shift: int((~given.roll(shift, SIDES) & known).sum()))
        shown = given.roll((down, across), SIDES) & known
        [missed] = self._missed(donor[None], shown[None])
        return (missed * known).roll((-down, -across), SIDES)

    @cached_property
    def _flattened(self) -> tuple[Tensor, Tensor, Tensor]:
        """The donors' values, their squares and their known cells, each as (donors, cells)."""
        values = self.values.flatten(1).float()
        return values, values.square(), self.known.flatten(1).float()


def _resized(residuals: np.ndarray, filled: Probed) -> np.ndarray:
    """Donors say nothing of a strange image's errors. There they get the size that probes found."""
    owners = gap_owners(filled.data)
    wanted = np.bincount(owners, filled.errors**2)
    actual = np.bincount(owners, residuals**2 + MIN_SQUARE)
    resized = residuals * np.sqrt(wanted / actual)[owners]
    # A fill that is black can only be too dark, so a residual that leaves the range is turned.
    leaves_range = np.abs(filled.values + resized - 0.5) > 0.5
    resized = np.where(leaves_range, np.copysign(resized, 0.5 - filled.values), resized)
    return np.where(np.isnan(resized), residuals, resized)
