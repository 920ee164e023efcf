"""How a stack sees photos: one at a time, and each a window at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mcr_core import Filled, GapDescription, MCRError, Stack, stored
from mcr_image.completion import UNTESTED, Chunk, PictureView
from mcr_image.inputs.collection import Collection, Picture
from mcr_image.photos.imputers import PhotoImputer
from mcr_image.photos.scores import error_scales
from mcr_image.photos.synthesis import synthesise
from mcr_image.photos.trials import HiddenCells, describe_fills
from mcr_image.photos.windows import ValueRange, Window, window_places

SHALLOW = "That is rough, as there was no room for test gaps as wide as the real ones."


@stored("photo-view")
@dataclass(frozen=True)
class PhotoView(PictureView):
    """The gaps of a window are the channels of its targets, pixel by pixel."""

    seed: int  #: of the best guess, which is thus the same in every call

    def chunks(self, collection: Collection) -> Iterator[Chunk]:
        for photo in collection:
            self.check(photo)
            if not photo.has_gaps:
                yield Chunk([photo], [])
                continue
            value_range = ValueRange.of(photo.pixels, photo.holes)
            rng = np.random.default_rng(self.seed)
            yield Chunk([photo], window_places(photo.holes, value_range, rng))

    def check(self, picture: Picture) -> None:
        if picture.holes.all():
            raise MCRError(
                f"Every pixel of {picture.name} is missing, or lacks a channel. A photo is "
                "repaired from its whole pixels, so mark fewer as missing, or leave it out."
            )

    def retested(self, stack: Stack, pictures: list[Picture]) -> tuple[Stack, str]:
        """One photo's errors say little of another's, so test holes are cut into this one."""
        try:
            cells = HiddenCells(Collection(pictures), None, self.seed)
        except MCRError:  # It has too few visible pixels to hide any.
            return stack, UNTESTED
        fills = cells.take([stack.fill(trial.window).values for trial in cells.trials])
        return replace(stack, errors=cells.error_model(fills)), SHALLOW if cells.are_shallow else ""

    def guesses(self, models: list[PhotoImputer], data: Window, wanted: np.ndarray) -> np.ndarray:
        return np.column_stack([model.transform(data).ravel() for model in models])

    def describe(self, filled: Filled[Window]) -> GapDescription:
        window = filled.data
        scales = error_scales(window).repeat(window.values.shape[2])
        return describe_fills(filled.values, scales)

    def direct_sampler(self) -> "PatchSampler":
        return PatchSampler()


class PatchSampler:
    """A draw is a fill by patches from another random start, whatever the blend."""

    def draw(
        self, filled: Filled[Window], seeds: Sequence[int], rng: np.random.Generator
    ) -> np.ndarray:
        window = filled.data
        return np.array([synthesise(window, rng)[window.targets].ravel() for _ in seeds])
