"""Halve and double images that have gaps. Tensors are (images, channels, height, width)."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional


def halve(values: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """The weighted mean of each 2 x 2 block, and its mean weight."""
    height, width = values.shape[2:]
    block = min(height, 2), min(width, 2)
    sums = functional.avg_pool2d(values * weights, block, ceil_mode=True)
    weights = functional.avg_pool2d(weights.to(values.dtype), block, ceil_mode=True)
    return sums / weights.clamp(min=1e-12), weights


def double(values: Tensor, size: Sequence[int]) -> Tensor:
    """The bilinear enlargement of halved images, cut to the `size` that they had before."""
    doubled = functional.interpolate(values, scale_factor=2, mode="bilinear")
    return doubled[:, :, : size[0], : size[1]]


def interpolate(values: Tensor, weights: Tensor) -> Tensor:
    """Spread the given pixels smoothly into the gaps, by filling each scale from the next coarser.

    This is the pull-push method of Gortler et al. (1996). A channel with nothing given takes the
    mean of the others.
    """
    weights = weights.to(values.dtype)
    if values.shape[2:] == (1, 1):
        total = weights.sum(dim=1, keepdim=True)
        others = ((values * weights).sum(dim=1, keepdim=True) + 0.5e-9) / (total + 1e-9)
        return torch.where(weights > 0, values, others)
    means, shares = halve(values, weights)
    coarse = interpolate(means, (2 * shares).clamp(max=1))
    return torch.lerp(double(coarse, values.shape[2:]), values, weights)
