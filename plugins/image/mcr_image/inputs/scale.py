"""Between users' pixels and the tensors from 0 to 1 that the candidates work on."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mcr_core import MCRError, stored
from mcr_image.inputs.collection import Picture

#: Black and white for each type of pixel, where the images themselves do not say.
USUAL_RANGES = {
    "bool": (0.0, 1.0),
    "uint8": (0.0, 255.0),
    "uint16": (0.0, 65535.0),
    "float": (0.0, 1.0),
}


def type_of(pixels: np.ndarray) -> str:
    """The name of their type, under which all floats count as one."""
    return "float" if pixels.dtype.kind == "f" else pixels.dtype.name


@stored("image-scale")
@dataclass(frozen=True)
class PixelScale:
    """The channels and the range of values that a set of images was learned in."""

    channels: int
    ranges: dict[str, tuple[float, float]]  #: for each type of pixel, the values of 0 and 1

    @classmethod
    def fit(cls, channels: int, extremes: dict[str, list[float]]) -> "PixelScale":
        """From the lowest and highest values of the images of each type.

        Floats and deep integers seldom span their type, so those values set their range. But 16-bit
        images in a set of several types get their whole range, which keeps the types comparable.
        """
        ranges = {}
        for kind, values in extremes.items():
            low = float(min(values))
            high = float(max(values))
            if kind in ("bool", "uint8") or (kind == "uint16" and len(extremes) > 1):
                ranges[kind] = USUAL_RANGES[kind]
            elif high > low:
                ranges[kind] = low, high
            elif low:  # All pixels have one value.
                ranges[kind] = min(low, 0), max(low, 0)
            else:
                ranges[kind] = 0.0, 1.0
        return cls(channels, ranges)

    def rounded(self, values: np.ndarray) -> np.ndarray:
        """Values from 0 to 1, moved to the nearest level if the images hold whole numbers."""
        if "float" in self.ranges:
            return values
        n_steps = max(high - low for low, high in self.ranges.values())
        return (values * n_steps).round() / n_steps

    def encode(self, picture: Picture) -> tuple[Tensor, Tensor]:
        """Values and known cells, as (channels, height, width). Grey is repeated for colour."""
        low, high = self._range(picture)
        known = ~picture.missing
        exact = picture.pixels.astype(np.result_type(picture.pixels, np.float32))
        values = ((np.where(known, exact, low) - low) / (high - low)).astype(np.float32, copy=False)
        mean = values.sum() / max(np.count_nonzero(known), 1)
        if not -1 <= mean <= 2:
            raise MCRError(
                f"The values of {picture.name} lie far outside {low:g} to {high:g}, the model's "
                f"range for {type_of(picture.pixels)}. Give it the type and scale used in fitting."
            )
        return self._channels_first(values), self._channels_first(known)

    def decode(
        self, picture: Picture, guess: np.ndarray, offset: np.ndarray | None = None
    ) -> np.ndarray:
        """The values for the picture's missing cells, from a guess as (channels, height, width).

        For a limit, `offset` says how far it lies from the guess.
        """
        low, high = self._range(picture)
        fills = _in_gaps(picture, guess) * (high - low) + low
        shifts = 0 if offset is None else _in_gaps(picture, offset) * (high - low)
        if picture.pixels.dtype.kind != "f":
            fills = fills.round()
            shifts = np.trunc(shifts * (1 + 1e-6))  # A limit rounded outwards would cover too much.
        return (fills.clip(low, high) + shifts).clip(low, high)

    def _channels_first(self, planes: np.ndarray) -> Tensor:
        return torch.from_numpy(planes).permute(2, 0, 1).expand(self.channels, -1, -1).contiguous()

    def _range(self, picture: Picture) -> tuple[float, float]:
        kind = type_of(picture.pixels)
        channels = picture.pixels.shape[2]
        if channels not in (1, self.channels):
            raise MCRError(
                f"{picture.name} has {channels} channels, and the model is for {self.channels}. "
                "Convert it, or fit a model on images like it."
            )
        ranges = USUAL_RANGES | self.ranges
        if kind not in ranges:
            raise MCRError(
                f"{picture.name} holds {kind}, and the model learned from "
                f"{' and '.join(self.ranges)}. Convert it."
            )
        return ranges[kind]


def _in_gaps(picture: Picture, planes: np.ndarray) -> np.ndarray:
    """A grey picture gets the mean of a model's colours."""
    if picture.pixels.shape[2] < len(planes):
        planes = planes.mean(axis=0, keepdims=True)
    return planes.transpose(1, 2, 0)[picture.missing].astype(float)
