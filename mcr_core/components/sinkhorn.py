"""The Sinkhorn divergence: optimal transport smoothed by entropy, with its bias removed."""

import math

import torch
from torch import Tensor

from mcr_core.components.metric import LipschitzDiscrepancy, root, squared_distances

COOLING, COOLED_FROM = 3, 8  # the entropy shrinks by this factor, from 1/8 of the costs' range
CHECK_EVERY, MOMENTUM = 5, 1.5


class Sinkhorn(LipschitzDiscrepancy):
    """OT(a, b) - OT(a, a) / 2 - OT(b, b) / 2, with a Euclidean cost.

    Parameters
    ----------
    blur : float
        The entropy's weight, as a share of the root mean square distance between the real rows.
        As it goes to 0 the value goes to Wasserstein-1, and more iterations are needed.
    iterations : int
        The most for each step of the annealing.
    tolerance : float
        Stop when the plan misplaces less than this share of the mass.
    """

    def __init__(self, blur: float = 0.05, iterations: int = 1000, tolerance: float = 1e-3) -> None:
        super().__init__()
        self.blur = blur
        self.iterations = iterations
        self.tolerance = tolerance

    def forward(self, real: Tensor, imputed: Tensor) -> Tensor:
        spread = (2 * real.detach().flatten(1).var(dim=0, correction=0).sum()).sqrt()
        epsilon = self.blur * torch.where(spread > 0, spread, 1)

        def transport(first: Tensor, second: Tensor) -> Tensor:
            cost = root(squared_distances(first, second)) / epsilon
            # Apple's MPS has no double precision.
            exact = (cost.cpu() if cost.is_mps else cost).detach().double()
            columns = self._symmetric(exact) if first is second else self.potentials(exact)
            rows = math.log(len(columns)) - (columns - exact).logsumexp(dim=1)
            # At the optimum the gradient in the cost is the plan, so the iterations need no graph.
            plan = (columns - exact).softmax(dim=1) / len(rows)
            moved = (plan.to(cost.dtype).to(cost.device) * cost).sum()
            value = (rows.mean() + columns.mean()).to(cost.dtype).to(cost.device)
            return value + moved - moved.detach()

        within = transport(real, real) + transport(imputed, imputed)
        return epsilon * (transport(real, imputed) - within / 2)

    def potentials(self, cost: Tensor, balance: float = 1.0) -> Tensor:
        """The columns' dual potentials: a row's matches have the odds exp(potentials - cost).

        Parameters
        ----------
        cost : tensor of shape (rows, columns)
            In units of the entropy's weight.
        balance : float
            At 1 all columns get the same mass. Below that their masses may differ, at a penalty of
            balance / (1 - balance) times the KL divergence from equal ones.
        """
        nearest = cost.amin(dim=1, keepdim=True)
        columns = (cost - nearest).amin(dim=0) * balance
        # Mass crosses between clusters in a few steps while the entropy is large.
        reach = (cost - nearest - columns).max().item() / COOLED_FROM
        for level in range(int(math.log(max(reach, 1), COOLING)), -1, -1):
            entropy, tolerance = COOLING**level, max(self.tolerance, 0.01 * (level > 0))
            columns = entropy * self._scaled(cost / entropy, columns / entropy, balance, tolerance)
        return columns

    def _scaled(self, cost: Tensor, start: Tensor, balance: float, tolerance: float) -> Tensor:
        """Sinkhorn's iterations, on a kernel that has absorbed the potentials so far."""
        logs = (start - cost).log_softmax(dim=1)
        # Every column holds a 1 and every row no less than 1 / columns, so none underflows.
        start, logs = start - (peaks := logs.amax(dim=0)), logs - peaks
        kernel, ratio = logs.clamp_(min=-80).exp_(), cost.shape[1] / len(cost)
        scaling, offset = peaks * 0, (balance - 1) * start
        for iteration in range(self.iterations):
            masses = (kernel @ scaling.exp()).reciprocal_() @ kernel
            step = offset - balance * masses.mul_(ratio).log_() - scaling
            step -= step.mean()
            if iteration % CHECK_EVERY == 0 and step.abs().mean() < tolerance:
                break
            # Overshooting speeds up the slow end, and is safe for small steps.
            scaling += step + (MOMENTUM - 1) * step.clamp(-0.5, 0.5)
        return start + scaling

    def _symmetric(self, cost: Tensor) -> Tensor:
        """From a sample to itself both potentials are the same, and averaging finds them fast."""
        kernel, scaling = (-cost).exp() / len(cost), cost.new_ones(len(cost))
        for _ in range(self.iterations):
            masses = scaling * (kernel @ scaling)
            if (masses - 1).abs().mean() < self.tolerance:
                break
            scaling /= masses.sqrt()
        return scaling.log()
