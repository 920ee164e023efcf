"""Wasserstein-1 through a critic that is 1-Lipschitz by construction."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from mcr_core import Critic, CriticDiscrepancy, Layout, LipschitzDiscrepancy, require

# Training keeps a layer's singular values close together, where power iteration is slow. With
# torch's single iteration the estimate lags, so the critic overshoots its bound and swings.
POWER_ITERATIONS = 10


class SpectralCritic(Critic):
    """Each layer is divided by its largest singular value, and its units are sorted in pairs.

    The first is spectral normalisation (Miyato et al., 2018), and the second GroupSort (Anil et
    al., 2019). Sorting keeps a gradient's length. ReLU shrinks it, and could not represent |x|.
    """

    def __init__(self, hidden: Sequence[int] = (128, 64)) -> None:
        super().__init__()
        self.hidden = hidden

    def build(self, layout: Layout) -> None:
        are_even = all(width % 2 == 0 for width in self.hidden)
        require(are_even, "hidden", self.hidden, "even widths")
        self.layers = nn.ModuleList()
        for widths in pairwise([math.prod(layout.shape), *self.hidden, 1]):
            layer = nn.Linear(*widths)
            nn.init.orthogonal_(layer.weight)
            self.layers.append(spectral_norm(layer, n_power_iterations=POWER_ITERATIONS))

    def forward(self, rows: Tensor) -> Tensor:
        signal = self.layers[0](rows.flatten(1))
        for layer in self.layers[1:]:
            pair = signal.chunk(2, dim=1)
            signal = layer(torch.cat([torch.maximum(*pair), torch.minimum(*pair)], dim=1))
        return signal.squeeze(1)

    @torch.no_grad()
    def lipschitz(self, rows: Tensor) -> float:
        """The product of the exact norms, which power iteration keeps near 1."""
        return math.prod(torch.linalg.matrix_norm(layer.weight, 2).item() for layer in self.layers)


class SpectralWasserstein(CriticDiscrepancy, LipschitzDiscrepancy):
    """Wasserstein-1 with no gradient penalty, through a critic that bounds its own slope."""

    def __init__(
        self, critic: str | Critic = "ipm:spectral", steps: int = 1, learning_rate: float = 3e-3
    ) -> None:
        super().__init__(critic, steps, learning_rate)

    def build(self, layout: Layout) -> None:
        super().build(layout)
        bounded = type(self.critic_).lipschitz is not Critic.lipschitz
        require(bounded, "critic", self.critic, "one that bounds its slope, such as 'spectral'")
