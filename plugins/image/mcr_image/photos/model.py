"""The blend that was chosen for some photos, and how it goes through them."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from mcr_core import Intervals, MCRError, progress_bar, stored
from mcr_image.completed import Completed
from mcr_image.inputs.collection import Collection, Picture
from mcr_image.photos.repair import PATCHES, in_units, repair, value_range
from mcr_image.photos.scores import spreads

STEPS = 1000  # of the progress bar, for each photo


@stored("photo-blend")
@dataclass(frozen=True)
class PhotoModel:
    weights: dict[str, float]
    error: float  #: the RMSE on the test holes, in units of their `spreads`
    intervals: Intervals  #: in the same units, by the level of a fill
    seed: int

    def complete(
        self,
        collection: Collection,
        progress: bool,
        draws: Sequence[np.random.Generator] = (),
        coverage: float | None = None,
        errors: bool = False,
    ) -> Iterator[Completed]:
        with progress_bar(STEPS * len(collection), progress) as show:

            def advance(index: int, share: float) -> None:
                show(int(STEPS * (index + share)), "Repairing")

            for index, photo in enumerate(collection):
                count = 1 + len(draws) + 2 * bool(coverage)
                self.check(photo)
                if photo.holes.any():
                    yield self._completed(photo, draws, coverage, errors, partial(advance, index))
                else:
                    yield Completed(photo, [photo.pixels] * count, 0.0)

    def check(self, photo: Picture) -> None:
        """Refuse a photo of which no pixel is whole."""
        if photo.holes.all():
            raise MCRError(
                f"Every pixel of {photo.name} is missing, or lacks a channel. A photo is repaired "
                "from its whole pixels, so mark fewer, or leave it out."
            )

    def _completed(
        self,
        photo: Picture,
        draws: Sequence[np.random.Generator],
        coverage: float | None,
        errors: bool,
        advance: Callable[[float], None],
    ) -> Completed:
        limits, dtype = value_range(photo.pixels, photo.holes), photo.pixels.dtype
        versions = [photo.pixels.copy() for _ in range(1 + len(draws) + 2 * bool(coverage))]
        count, done, squares = np.count_nonzero(photo.holes), 0, 0.0
        total = count * (1 + len(draws))
        rng = np.random.default_rng(self.seed)
        for window, fills in repair(versions[0], limits, photo.holes, self.weights, rng):
            advance((done := done + len(fills)) / total)
            if coverage or errors:
                spread = spreads(window)
                squares += spread @ spread
            if coverage:
                widths = self.intervals.half_widths(fills.reshape(-1, 1), coverage)
                widths = widths.reshape(fills.shape) * spread[:, None]
                for limit, side in zip(versions[-2:], (-1, 1), strict=True):
                    limit[window.box][window.own] = in_units(fills + side * widths, limits, dtype)
        for draw, rng in zip(versions[1:], draws, strict=False):
            for _, fills in repair(draw, limits, photo.holes, {PATCHES: 1}, rng):
                advance((done := done + len(fills)) / total)
        if photo.has_channel_gaps:
            versions = [np.where(photo.missing, version, photo.pixels) for version in versions]
        error = self.error * math.sqrt(squares / count) if errors else math.nan
        return Completed(photo, versions, error)
