"""A small U-Net (Ronneberger et al., 2015) that is told where the gaps are."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from mcr_core import Layout, Predictor
from mcr_image.networks.shapes import EXAMPLE_SHAPE, image_shape
from mcr_image.tiling.pyramid import interpolate

#: The image is halved until its side is at most this, which a few convolutions span.
BOTTOM_SIDE = 4
#: The sigmoid overshoots 0 and 1 by this much, so that it can reach them.
MARGIN = 0.05


class UNet(Predictor):
    """Corrects a smooth interpolation of the gaps, for values from 0 to 1.

    It starts at half size with `width` channels, and halves the image until a convolution sees all
    of it. A learned bias for each place lets it use what is usually there.
    """

    example_shape = EXAMPLE_SHAPE

    def __init__(self, width: int = 24) -> None:
        super().__init__()
        self.width = width

    def build(self, layout: Layout) -> None:
        channels, *sides = image_shape(layout, self)
        halves = [math.ceil(side / 2) for side in sides]
        levels = max(math.ceil(math.log2(max(halves) / BOTTOM_SIDE)), 1)
        widths = [self.width * min(2**level, 4) for level in range(levels + 1)]
        self.entry = nn.Sequential(
            nn.Conv2d(2 * channels, self.width, 4, stride=2, padding=1, bias=False),
            nn.BatchNorm2d(self.width),
        )
        self.places = nn.Parameter(torch.zeros(self.width, *halves))
        self.downs = nn.ModuleList(
            nn.Sequential(_layer(fine, coarse, stride=2), _Residual(coarse))
            for fine, coarse in pairwise(widths)
        )
        self.bottom = _Residual(widths[-1])
        self.narrowings = nn.ModuleList(
            nn.Conv2d(coarse, fine, 1) for fine, coarse in pairwise(widths)
        )
        self.ups = nn.ModuleList(_Residual(fine) for fine in widths[:-1])
        self.exit = nn.Conv2d(self.width, 4 * channels, 3, padding=1)
        for parameter in self.exit.parameters():  # so that it starts as the interpolation
            nn.init.zeros_(parameter)

    def forward(self, values: Tensor, given: Tensor) -> Tensor:
        height, width = values.shape[2:]
        smooth = interpolate(values, given)
        inputs = torch.cat([4 * smooth - 2, (~given).to(values.dtype)], dim=1)
        inputs = functional.pad(inputs, (0, width % 2, 0, height % 2))
        features = self.entry(inputs.contiguous(memory_format=torch.channels_last))
        features = (features + self.places).relu()

        skips = []
        for down in self.downs:
            skips.append(features)
            features = down(features)
        features = self.bottom(features)
        for narrow, up in zip(self.narrowings[::-1], self.ups[::-1], strict=True):
            skip = skips.pop()
            features = up(skip + functional.interpolate(narrow(features), skip.shape[2:]))

        change = functional.pixel_shuffle(self.exit(features), 2)[:, :, :height, :width]
        start = ((smooth + MARGIN) / (1 + 2 * MARGIN)).logit(eps=1e-3)
        return (start + change).sigmoid() * (1 + 2 * MARGIN) - MARGIN


def _layer(before: int, after: int, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(before, after, 3, stride, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(after), nn.ReLU(inplace=True))


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.layer = _layer(width, width)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.layer(features)
