"""Between users' pixels and the tensors from 0 to 1 that the candidates work on."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mcr_core import MCRError, stored
from mcr_image.inputs.collection import Picture

USUAL = {"bool": (0.0, 1.0), "uint8": (0.0, 255.0), "uint16": (0.0, 65535.0), "float": (0.0, 1.0)}


def type_of(pixels: np.ndarray) -> str:
    return "float" if pixels.dtype.kind == "f" else pixels.dtype.name


@stored("image-scale")
@dataclass(frozen=True)
class Scale:
    channels: int
    ranges: dict[str, tuple[float, float]]  #: for each type of pixel, the values of 0 and 1

    @classmethod
    def fit(cls, channels: int, extremes: dict[str, list[float]]) -> "Scale":
        """Floats and deep integers seldom span their type, so their own values set the range."""
        ranges = {}
        for kind, values in extremes.items():
            low, high = float(min(values)), float(max(values))
            if kind in ("bool", "uint8") or (kind == "uint16" and len(extremes) > 1):
                low, high = USUAL[kind]
            ranges[kind] = (low, high) if high > low else (min(low, 0), max(low, 0) if low else 1.0)
        return cls(channels, ranges)

    def rounded(self, values: np.ndarray) -> np.ndarray:
        """Values from 0 to 1, moved to the nearest level if the images hold whole numbers."""
        levels = max(high - low for low, high in self.ranges.values())
        return values if "float" in self.ranges else (values * levels).round() / levels

    def encode(self, picture: Picture) -> tuple[Tensor, Tensor]:
        """Values and known cells, as (channels, height, width). Grey is repeated for colour."""
        low, high = self._range(picture)
        known = ~picture.missing
        exact = picture.pixels.astype(np.result_type(picture.pixels, np.float32))
        values = ((np.where(known, exact, low) - low) / (high - low)).astype(np.float32, copy=False)
        if not -1 <= values.sum() / max(np.count_nonzero(known), 1) <= 2:
            raise MCRError(
                f"The values of {picture.name} lie far outside {low:g} to {high:g}, the model's "
                f"range for {type_of(picture.pixels)}. Give it the type and scale used in fitting."
            )
        planes = (torch.from_numpy(part).permute(2, 0, 1) for part in (values, known))
        first, second = (part.expand(self.channels, -1, -1).contiguous() for part in planes)
        return first, second

    def decode(self, picture: Picture, guess: Tensor, offset: Tensor | None = None) -> np.ndarray:
        """A copy of the picture's pixels, with the guess, or a limit beside it, in their gaps."""
        low, high = self._range(picture)
        fills = _in_gaps(picture, guess) * (high - low) + low
        shifts = 0 if offset is None else _in_gaps(picture, offset) * (high - low)
        if picture.pixels.dtype.kind != "f":  # a limit rounded outwards would cover too much
            fills, shifts = fills.round(), np.trunc(shifts * (1 + 1e-6))
        pixels = picture.pixels.copy()
        pixels[picture.missing] = (fills.clip(low, high) + shifts).clip(low, high)
        return pixels

    def _range(self, picture: Picture) -> tuple[float, float]:
        kind, channels = type_of(picture.pixels), picture.pixels.shape[2]
        if channels not in (1, self.channels):
            raise MCRError(
                f"{picture.name} has {channels} channels, and the model is for {self.channels}. "
                "Convert it, or fit a model on images like it."
            )
        if kind not in self.ranges and kind not in USUAL:
            raise MCRError(
                f"{picture.name} holds {kind}, and the model learned from "
                f"{' and '.join(self.ranges)}. Convert it."
            )
        return (USUAL | self.ranges)[kind]


def _in_gaps(picture: Picture, planes: Tensor) -> np.ndarray:
    planes = planes.mean(dim=0, keepdim=True) if picture.pixels.shape[2] == 1 else planes
    return planes.numpy().transpose(1, 2, 0)[picture.missing].astype(float)
