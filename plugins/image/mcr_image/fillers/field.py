"""A Gaussian random field: the best linear guess for any gap, given the images' spectrum."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from scipy.fft import dct
from torch import Tensor

from mcr_core import stored
from mcr_image.tiling.pyramid import interpolate
from mcr_image.tiling.tiles import Tiles

ITERATIONS = 20
ENOUGH_WHOLE, FITTED_CELLS, REFITTED_CELLS = 50, 6_000_000, 1_000_000
PRIOR_TILES = 2  # what a power law is worth against the measured spectrum
NOISE = 1e-5  # a variance of about one grey level, which keeps flat images solvable


@stored("image-gaussian-field")
@dataclass(frozen=True)
class GaussianField:
    """Independent Gaussians for each cosine of each principal colour, around a mean image."""

    mean: Tensor
    colours: Tensor  #: an orthonormal matrix, with a principal colour in each row
    spectrum: Tensor  #: variances, in the shape of a tile

    @classmethod
    def fit(cls, tiles: Tiles, rng: np.random.Generator) -> "GaussianField":
        cells = tiles.values[0].numel()
        if tiles.whole.sum() >= ENOUGH_WHOLE:
            chosen = rng.permutation(np.flatnonzero(tiles.whole))[: FITTED_CELLS // cells]
            return cls.of(tiles.values[chosen])
        values, known = tiles.sample(REFITTED_CELLS // cells, rng)
        return cls.of(cls.of(interpolate(values, known))(values, known))

    @classmethod
    def of(cls, images: Tensor) -> "GaussianField":
        count, channels, height, width = images.shape
        level = images.mean(dim=(0, 2, 3))[:, None, None]
        pixels = (images - level).transpose(0, 1).reshape(channels, -1)
        variances, axes = torch.linalg.eigh(pixels @ pixels.T / pixels.shape[1])
        colours = axes.T.contiguous()
        waves = _analyse(images - level, colours)
        law = 1 / (torch.arange(height)[:, None] ** 2 + torch.arange(width) ** 2 + 0.5)
        prior = variances.clamp(min=0)[:, None, None] * law / law.mean()
        mean = waves.mean(dim=0)
        squares = (waves - mean).square().sum(dim=0) + PRIOR_TILES * prior
        spectrum = squares / (count + PRIOR_TILES - 1) + NOISE
        # Keep of the mean image only what stands out from its sampling error.
        mean = mean * (1 - spectrum / (count * mean.square() + 1e-20)).clamp(min=0)
        return cls(level + _compose(mean[None], colours)[0], colours, spectrum)

    def __call__(self, values: Tensor, given: Tensor) -> Tensor:
        """The conditional mean: conjugate gradients on the precision, preconditioned by the
        covariance.
        """
        hidden = (~given).to(values.dtype)

        def filtered(images: Tensor, gains: Tensor) -> Tensor:
            return hidden * _compose(gains * _analyse(images, self.colours), self.colours)

        def dot(first: Tensor, second: Tensor) -> Tensor:
            return (first * second).sum(dim=(1, 2, 3), keepdim=True)

        precision = 1 / self.spectrum
        guess = interpolate(values - self.mean, given)
        residual = -filtered(guess, precision)
        direction = filtered(residual, self.spectrum)
        size = dot(residual, direction)
        for _ in range(ITERATIONS):
            change = filtered(direction, precision)
            step = size / (dot(direction, change) + 1e-12)
            guess, residual = guess + step * direction, residual - step * change
            smoothed, last = filtered(residual, self.spectrum), size
            size = dot(residual, smoothed)
            direction = smoothed + size / (last + 1e-12) * direction
        return guess + self.mean


@cache
def _cosines(side: int) -> Tensor:
    return torch.from_numpy(dct(np.eye(side), norm="ortho", axis=0)).float()


def _analyse(images: Tensor, colours: Tensor) -> Tensor:
    return _transform(images, colours, *map(_cosines, images.shape[2:]))


def _compose(waves: Tensor, colours: Tensor) -> Tensor:
    return _transform(waves, colours.T, *(_cosines(side).T for side in waves.shape[2:]))


def _transform(images: Tensor, colours: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    return rows @ (colours @ images.flatten(2)).view(images.shape) @ columns.T
