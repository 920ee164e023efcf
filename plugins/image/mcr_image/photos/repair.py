"""Fill one photo with a blend of the candidates, a window at a time."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from mcr_image.photos.synthesis import synthesise
from mcr_image.photos.windows import Window, windows

Method = Callable[[Window, np.random.Generator], np.ndarray]
Weights = Mapping[str, float]
DIFFUSION, PATCHES = "diffusion", "patches"
METHODS: dict[str, Method] = {DIFFUSION: lambda window, _: window.diffused, PATCHES: synthesise}


def value_range(pixels: np.ndarray, holes: np.ndarray) -> tuple[float, float]:
    """Black and white. Floats and deep integers seldom span their type, so their values decide."""
    if pixels.dtype in (bool, np.uint8):
        return 0, 1 if pixels.dtype == bool else 255
    visible = pixels[~holes]
    low, high = float(visible.min()), float(visible.max())
    return low, high if high > low else low + (abs(low) or 1)


def in_units(values: np.ndarray, limits: tuple[float, float], dtype: np.dtype) -> np.ndarray:
    """From 0 to 1, back to the values that a photo of this type can hold."""
    low, high = limits
    values = values.clip(0, 1).astype(float) * (high - low) + low
    return values if dtype.kind == "f" else values.round()


def repair(
    pixels: np.ndarray,
    limits: tuple[float, float],
    holes: np.ndarray,
    weights: Weights,
    rng: np.random.Generator,
) -> Iterator[tuple[Window, np.ndarray]]:
    """Fill `pixels` in place. Yield each window, with the fills of its own pixels from 0 to 1."""
    left = holes.copy()
    for window in windows(pixels, limits, left, holes):
        parts = (
            share * METHODS[name](window, rng)[window.own].clip(0, 1)
            for name, share in weights.items()
        )
        fills = np.sum(list(parts), axis=0)
        pixels[window.box][window.own] = in_units(fills, limits, pixels.dtype)
        left[window.box][window.own] = False  # the next window continues these fills
        yield window, fills


def fill_in(
    pixels: np.ndarray, limits: tuple[float, float], holes: np.ndarray, method: str, seed: int
) -> None:
    """`repair` by one method, to the end."""
    for _ in repair(pixels, limits, holes, {method: 1}, np.random.default_rng(seed)):
        pass
