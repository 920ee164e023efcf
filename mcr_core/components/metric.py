"""What the distances built on Lipschitz functions have in common."""

import torch
from torch import Tensor

from mcr_core.interfaces.networks import Discrepancy

# Table I: W1 <= E|z - f(x)|, which is at most the L1 loss and the root of the squared loss.
EXPONENTS = {"absolute": 1.0, "squared": 0.5}


class LipschitzDiscrepancy(Discrepancy):
    """A distance that is at most its Lipschitz bound times Wasserstein-1."""

    def dominance(self, loss_kind: str | None, rows: Tensor) -> tuple[float, float] | None:
        return (self.lipschitz(rows), EXPONENTS[loss_kind]) if loss_kind in EXPONENTS else None


def squared_distances(first: Tensor, second: Tensor) -> Tensor:
    same, first, second = first is second, first.flatten(1), second.flatten(1)
    centre = first.detach().mean(dim=0)  # against cancellation, for data far from the origin
    first, second = first - centre, second - centre
    lengths = first.square().sum(dim=1, keepdim=True) + second.square().sum(dim=1)
    squares = torch.addmm(lengths, first, second.T, alpha=-2)
    return (squares.fill_diagonal_(0) if same else squares).clamp(min=0)


def root(squares: Tensor) -> Tensor:
    """A square root whose gradient at 0 is 0, not infinite."""
    return squares.clamp(min=1e-18).sqrt()
