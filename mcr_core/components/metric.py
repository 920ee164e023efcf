"""What the distances built on Lipschitz functions have in common."""

import torch
from torch import Tensor

from mcr_core.interfaces.networks import Discrepancy

# Wasserstein-1 is at most E|z - f(x)|, which is at most the absolute loss and the root of the
# squared loss (Wang and Shahrampour, Table I).
EXPONENTS = {"absolute": 1.0, "squared": 0.5}


class LipschitzDiscrepancy(Discrepancy):
    """A distance that is at most its Lipschitz bound times Wasserstein-1."""

    def dominance(self, loss_kind: str | None, rows: Tensor) -> tuple[float, float] | None:
        if loss_kind not in EXPONENTS:
            return None
        return self.lipschitz(rows), EXPONENTS[loss_kind]


def squared_distances(first: Tensor, second: Tensor) -> Tensor:
    """The squared Euclidean distances between two batches' rows, of shape (first, second)."""
    # Centring prevents cancellation in data far from the origin.
    centre = first.detach().flatten(1).mean(dim=0)
    a = first.flatten(1) - centre
    b = second.flatten(1) - centre
    lengths = a.square().sum(dim=1, keepdim=True) + b.square().sum(dim=1)
    squares = torch.addmm(lengths, a, b.T, alpha=-2)
    if first is second:
        squares.fill_diagonal_(0)
    return squares.clamp(min=0)


def safe_sqrt(squares: Tensor) -> Tensor:
    """A square root whose gradient at 0 is 0, not infinite."""
    return squares.clamp(min=1e-18).sqrt()
