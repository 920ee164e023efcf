"""A perceptron that is also given noise, and learns to draw rather than to average."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from mcr_core.components.metric import root
from mcr_core.components.mlp import perceptron
from mcr_core.interfaces.batches import Batch, Layout
from mcr_core.interfaces.networks import Predictor

AVERAGED_DRAWS = 32


class StochasticPredictor(Predictor):
    """Trained on the energy score, E|draw - truth| - E|draw - draw'| / 2, which is lowest when the
    draws have the true conditional distribution. Its best guess is the mean of its draws.
    """

    def __init__(self, hidden: Sequence[int] = (128, 128), noise: int = 16) -> None:
        super().__init__()
        self.hidden = hidden
        self.noise = noise

    def build(self, layout: Layout) -> None:
        width = math.prod(layout.shape)
        # A centre and a size for each cell: the shared noise ties cells, and their own is added.
        self.layers = perceptron([2 * width + self.noise, *self.hidden, 2 * width])
        half = torch.randn(AVERAGED_DRAWS // 2, self.noise)
        self.fixed_noise = nn.Buffer(torch.cat([half, -half]))

    def forward(self, values: Tensor, given: Tensor) -> Tensor:
        shared = (noise.expand(len(values), -1) for noise in self.fixed_noise)
        return torch.stack([self._cells(values, given, noise)[0] for noise in shared]).mean(dim=0)

    def draw(self, values: Tensor, given: Tensor) -> Tensor:
        centre, size = self._cells(
            values, given, values.new_empty(len(values), self.noise).normal_()
        )
        return centre + size * torch.randn_like(centre)

    def loss(self, batch: Batch) -> Tensor:
        first, second = (self.draw(batch.inputs, batch.given) for _ in range(2))

        def distance(a: Tensor, b: Tensor) -> Tensor:
            return root(((a - b) * batch.target).flatten(1).square().sum(dim=1))

        misses = distance(first, batch.values) + distance(second, batch.values)
        cells = batch.target.flatten(1).sum(dim=1)
        scores = (misses - distance(first, second)) / (2 * cells.clamp(min=1).sqrt())
        return scores.sum() / (cells > 0).sum().clamp(min=1)

    def _cells(self, values: Tensor, given: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        inputs = torch.cat([values.flatten(1), (~given).flatten(1).to(values.dtype), noise], dim=1)
        centre, size = self.layers(inputs).chunk(2, dim=1)
        return centre.view_as(values), nn.functional.softplus(size).view_as(values)
