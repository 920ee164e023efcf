"""Total variation: the most that the probability of any set of rows differs."""

import math

import torch
from torch import Tensor
from torch.nn.functional import softplus

from mcr_core import Critic, CriticDiscrepancy


class TotalVariation(CriticDiscrepancy):
    """(E g(real) - E g(imputed)) / 2, for g = tanh(sharpness x the critic's score).

    The critic learns the log odds that a row is real, whose sign is the best bounded g. The value
    is thus a lower bound, which tightens as `sharpness` grows and the gradient fades.
    """

    def __init__(
        self,
        critic: str | Critic = "core:mlp",
        sharpness: float = 2.0,
        steps: int = 1,
        learning_rate: float = 1.5e-3,
    ) -> None:
        super().__init__(critic, steps, learning_rate)
        self.sharpness = sharpness

    def forward(self, real: Tensor, imputed: Tensor) -> Tensor:
        real_scores, imputed_scores = self.scores(real, imputed)
        on_real = torch.tanh(self.sharpness * real_scores)
        on_imputed = torch.tanh(self.sharpness * imputed_scores)
        return (on_real.mean() - on_imputed.mean()) / 2

    def critic_loss(self, real: Tensor, imputed: Tensor) -> Tensor:
        real_scores, imputed_scores = self.scores(real, imputed)
        return softplus(-real_scores).mean() + softplus(imputed_scores).mean()

    def lipschitz(self, rows: Tensor) -> float:
        return self.sharpness * self.critic_.lipschitz(rows) / 2

    def dominance(self, loss_kind: str | None, rows: Tensor) -> tuple[float, float] | None:
        # Pinsker's inequality. No squared error bounds it: a tiny shift can part two samples.
        return (math.sqrt(0.5), 0.5) if loss_kind == "nll" else None
