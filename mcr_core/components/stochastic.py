"""A perceptron that is also given noise, and learns to draw rather than to average."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from mcr_core.components.mlp import perceptron
from mcr_core.data.energy import energy_score
from mcr_core.interfaces.batches import Batch, Layout
from mcr_core.interfaces.networks import Predictor

# The best guess is the mean over this many fixed noise vectors, in pairs of opposite sign.
AVERAGED_DRAWS = 32


class StochasticPredictor(Predictor):
    """A perceptron that draws from the conditional distribution of the missing cells.

    It is trained on the energy score (Gneiting and Raftery, 2007). Its best guess is the mean of
    its draws.

    Parameters
    ----------
    hidden : sequence of int
        The widths of the hidden layers.
    noise : int
        The length of the noise vector that the cells of a row share, which makes them dependent.
    """

    def __init__(self, hidden: Sequence[int] = (128, 128), noise: int = 16) -> None:
        super().__init__()
        self.hidden = hidden
        self.noise = noise

    def build(self, layout: Layout) -> None:
        width = math.prod(layout.shape)
        self.layers = perceptron([2 * width + self.noise, *self.hidden, 2 * width])
        half = torch.randn(AVERAGED_DRAWS // 2, self.noise)
        self.fixed_noise = nn.Buffer(torch.cat([half, -half]))

    def forward(self, values: Tensor, given: Tensor) -> Tensor:
        means = []
        for noise in self.fixed_noise:
            mean, _ = self._normal(values, given, noise.expand(len(values), -1))
            means.append(mean)
        return torch.stack(means).mean(dim=0)

    def draw(self, values: Tensor, given: Tensor) -> Tensor:
        noise = values.new_empty(len(values), self.noise).normal_()
        mean, deviation = self._normal(values, given, noise)
        return mean + deviation * torch.randn_like(mean)

    def loss(self, batch: Batch) -> Tensor:
        draws = torch.stack([self.draw(batch.inputs, batch.given) for _ in range(2)])
        truth = batch.values * batch.target
        scores = energy_score((draws * batch.target).flatten(2), truth.flatten(1))
        # A norm grows as the root of the number of cells, which differs between rows.
        cells = batch.target.flatten(1).sum(dim=1)
        scores = scores / cells.clamp(min=1).sqrt()
        return scores.sum() / (cells > 0).sum().clamp(min=1)

    def _normal(self, values: Tensor, given: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Each cell's mean and standard deviation, given the noise that its row shares."""
        is_missing = (~given).flatten(1).to(values.dtype)
        inputs = torch.cat([values.flatten(1), is_missing, noise], dim=1)
        mean, deviation = self.layers(inputs).chunk(2, dim=1)
        return mean.view_as(values), nn.functional.softplus(deviation).view_as(values)
