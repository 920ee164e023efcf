"""The candidates for photos. Each fills one window at a time, from that window alone."""

from abc import abstractmethod
from typing import Self

import numpy as np

from mcr_core import Imputer
from mcr_image.photos.synthesis import synthesise
from mcr_image.photos.windows import ValueRange, Window, window_places


class PhotoImputer(Imputer, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """An imputer that takes a `Window`, and has nothing to learn beforehand."""

    domains = ("image",)
    example_shape = None

    @abstractmethod
    def fill(self, window: Window) -> np.ndarray:
        """The window's values with its holes filled, as (height, width, channels)."""

    def fit(self, X: object = None, y: object = None) -> Self:
        return self

    def transform(self, X: Window) -> np.ndarray:
        """The fills of the window's targets, from 0 to 1, as (pixels, channels)."""
        return self.fill(X)[X.targets].clip(0, 1)

    def fill_in_place(
        self, pixels: np.ndarray, value_range: ValueRange, holes: np.ndarray, seed: int
    ) -> None:
        """Fill the holes of a whole image of shape (height, width, channels)."""
        rng = np.random.default_rng(seed)
        for place in window_places(holes, value_range, rng):
            place.write([pixels], self.transform(place.read([pixels])))

    @property
    def holds_rows(self) -> bool:
        return False


class DiffusionImputer(PhotoImputer):
    """The smoothest fill along the edges that run into a hole."""

    def fill(self, window: Window) -> np.ndarray:
        return window.diffused


class PatchImputer(PhotoImputer):
    """Rebuilds a hole from patches of the visible pixels around it, so it keeps their texture."""

    def fill(self, window: Window) -> np.ndarray:
        return synthesise(window, window.place.rng)


#: By the names that users give. The cheaper one comes first, since the first is always tried.
PHOTO_CANDIDATES = {"diffusion": DiffusionImputer(), "patches": PatchImputer()}
