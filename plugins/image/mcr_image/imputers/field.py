"""A Gaussian random field: the best linear guess for any gap, given the images' spectrum."""

from functools import cache

import numpy as np
import torch
from scipy.fft import dct
from torch import Tensor

from mcr_image.imputers.base import TileImputer
from mcr_image.tiling.pyramid import interpolate
from mcr_image.tiling.tiles import Tiles

#: With this many whole tiles, the spectrum is measured on those alone.
ENOUGH_WHOLE = 50
#: It is measured on at most this many values of whole tiles,
MAX_WHOLE_CELLS = 6_000_000
#: or else on this many values of any tiles, which have to be filled first.
MAX_FILLED_CELLS = 1_000_000
#: Of conjugate gradients, for each fill.
N_ITERATIONS = 20


class GaussianFieldImputer(TileImputer):
    """Independent Gaussians for each cosine of each principal colour, around a mean image.

    Attributes
    ----------
    mean_ : tensor of shape (channels, height, width)
    colours_ : tensor of shape (channels, channels)
        An orthonormal matrix, with a principal colour in each row.
    spectrum_ : tensor of shape (channels, height, width)
        The variance of each coefficient of the discrete cosine transform.
    """

    def learn(self, tiles: Tiles, rng: np.random.Generator) -> None:
        if tiles.whole.sum() >= ENOUGH_WHOLE:
            whole = rng.permutation(np.flatnonzero(tiles.whole))
            self.measure(tiles.values[whole[: MAX_WHOLE_CELLS // tiles.cells_per_tile]])
            return
        # Interpolated gaps lack detail, so a first field fills them again for the second.
        values, known = tiles.sample(MAX_FILLED_CELLS // tiles.cells_per_tile, rng)
        self.measure(interpolate(values, known))
        self.measure(self.fill(values, known))

    def measure(self, images: Tensor, *, prior_images: int = 2, noise: float = 1e-5) -> None:
        """Set the field from whole images.

        Their spectrum is shrunk towards a power law, which counts as `prior_images`. The variance
        `noise`, of about one grey level, keeps flat images solvable.
        """
        n_images, channels, height, width = images.shape
        level = images.mean(dim=(0, 2, 3))[:, None, None]
        pixels = (images - level).transpose(0, 1).reshape(channels, -1)
        variances, axes = torch.linalg.eigh(pixels @ pixels.T / pixels.shape[1])
        self.colours_ = axes.T.contiguous()

        coefficients = self._to_cosines(images - level)
        power_law = 1 / (torch.arange(height)[:, None] ** 2 + torch.arange(width) ** 2 + 0.5)
        prior = variances.clamp(min=0)[:, None, None] * power_law / power_law.mean()
        mean = coefficients.mean(dim=0)
        squares = (coefficients - mean).square().sum(dim=0) + prior_images * prior
        self.spectrum_ = squares / (n_images + prior_images - 1) + noise

        # Keep of the mean image only what stands out from its sampling error.
        mean = mean * (1 - self.spectrum_ / (n_images * mean.square() + 1e-20)).clamp(min=0)
        self.mean_ = level + self._from_cosines(mean[None])[0]

    def fill(self, values: Tensor, given: Tensor) -> Tensor:
        """The conditional mean, by conjugate gradients (Hestenes and Stiefel, 1952).

        The system is the precision among the hidden cells, preconditioned by their covariance.
        """
        hidden = (~given).to(values.dtype)

        def filtered(images: Tensor, gains: Tensor) -> Tensor:
            return hidden * self._from_cosines(gains * self._to_cosines(images))

        def dot(first: Tensor, second: Tensor) -> Tensor:
            return (first * second).sum(dim=(1, 2, 3), keepdim=True)

        precision = 1 / self.spectrum_
        guess = interpolate(values - self.mean_, given)
        residual = -filtered(guess, precision)
        direction = filtered(residual, self.spectrum_)
        norm = dot(residual, direction)
        for _ in range(N_ITERATIONS):
            change = filtered(direction, precision)
            step = norm / (dot(direction, change) + 1e-12)
            guess = guess + step * direction
            residual = residual - step * change
            preconditioned = filtered(residual, self.spectrum_)
            last_norm = norm
            norm = dot(residual, preconditioned)
            direction = preconditioned + norm / (last_norm + 1e-12) * direction
        return guess + self.mean_

    def _to_cosines(self, images: Tensor) -> Tensor:
        height, width = images.shape[2:]
        return _transformed(images, self.colours_, _cosines(height), _cosines(width))

    def _from_cosines(self, coefficients: Tensor) -> Tensor:
        height, width = coefficients.shape[2:]
        return _transformed(coefficients, self.colours_.T, _cosines(height).T, _cosines(width).T)


@cache
def _cosines(side: int) -> Tensor:
    """The matrix of the orthonormal discrete cosine transform."""
    return torch.from_numpy(dct(np.eye(side), norm="ortho", axis=0)).float()


def _transformed(images: Tensor, colours: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """The images with one matrix applied along each of their three axes."""
    return rows @ (colours @ images.flatten(2)).view(images.shape) @ columns.T
