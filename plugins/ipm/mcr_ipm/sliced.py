"""The sliced Wasserstein distance (Rabin et al., 2011)."""

import torch
from torch import Tensor

from mcr_core import LipschitzDiscrepancy, require


class SlicedWasserstein(LipschitzDiscrepancy):
    """The mean of Wasserstein-1 along `directions` random directions, drawn anew at each call."""

    def __init__(self, directions: int = 64) -> None:
        super().__init__()
        self.directions = directions

    def forward(self, real: Tensor, imputed: Tensor) -> Tensor:
        require(self.directions >= 1, "directions", self.directions, "at least 1")
        axes = real.new_empty(self.directions, real[0].numel()).normal_()
        axes = torch.nn.functional.normalize(axes, dim=1)
        a = (axes @ real.flatten(1).T).sort(dim=1).values
        b = (axes @ imputed.flatten(1).T).sort(dim=1).values
        # On a line the best plan pairs equal quantiles. In units of 1 / nm, each sample's
        # quantile function steps at multiples of the other's length.
        n = len(real)
        m = len(imputed)
        edges = torch.cat([torch.arange(n + 1) * m, torch.arange(m) * n]).unique().to(real.device)
        moves = (a[:, edges[:-1] // m] - b[:, edges[:-1] // n]).abs()
        return moves.mean(dim=0) @ edges.diff().to(real.dtype) / (n * m)
