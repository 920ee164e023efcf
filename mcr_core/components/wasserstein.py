"""Wasserstein-1 through a critic that a gradient penalty keeps near 1-Lipschitz."""

import torch
from torch import Tensor, nn

from mcr_core.components.adversarial import CriticDiscrepancy
from mcr_core.components.backpropagation import penalised_gradients, score_difference
from mcr_core.components.metric import LipschitzDiscrepancy
from mcr_core.components.mlp import MLPCritic
from mcr_core.interfaces.batches import Layout
from mcr_core.interfaces.networks import Critic

# In a critic with fewer weights than this, converting costs more than bfloat16 saves.
LARGE_CRITIC = 100_000


class Wasserstein(CriticDiscrepancy, LipschitzDiscrepancy):
    """Wasserstein-1, estimated by a critic with a gradient penalty (Gulrajani et al., 2017).

    Parameters
    ----------
    critic, steps, learning_rate
        As for `CriticDiscrepancy`.
    penalty : float
        The weight of (slope - 1)^2, taken at random points between real and imputed rows.
    mixed_precision : bool
        Let a large "mlp" critic multiply in bfloat16 on a CPU that has it. Its weights stay in
        full precision. bfloat16 holds under three digits: turn it off for uncentred data.
    """

    def __init__(
        self,
        critic: str | Critic = "core:mlp",
        penalty: float = 10.0,
        steps: int = 1,
        learning_rate: float = 1.5e-3,
        mixed_precision: bool = True,
    ) -> None:
        super().__init__(critic, steps, learning_rate)
        self.penalty = penalty
        self.mixed_precision = mixed_precision

    def build(self, layout: Layout) -> None:
        super().build(layout)
        # These get their gradients in closed form. A subclass may have changed `forward`.
        self._layers: list[nn.Linear] = []
        if type(self.critic_) is MLPCritic:
            self._layers = [part for part in self.critic_.layers if isinstance(part, nn.Linear)]
        is_large = sum(weight.numel() for weight in self.parameters()) >= LARGE_CRITIC
        self._uses_bfloat16 = self.mixed_precision and is_large and _has_bfloat16()

    def forward(self, real: Tensor, imputed: Tensor) -> Tensor:
        if self._layers and not real.requires_grad:
            return score_difference(self._layers, real, imputed, self._dtype(real))
        return super().forward(real, imputed)

    def critic_loss(self, real: Tensor, imputed: Tensor) -> Tensor:
        slopes = self.critic_.slopes(_between(real, imputed))
        return self.penalty * (slopes - 1).square().mean() - super().forward(real, imputed)

    def update(self, real: Tensor, imputed: Tensor) -> None:
        if not self._layers:
            return super().update(real, imputed)
        real = real.detach()
        imputed = imputed.detach()
        for _ in range(self.steps):
            batches = real, imputed, _between(real, imputed)
            gradients = penalised_gradients(self._layers, batches, self.penalty, self._dtype(real))
            for weight, gradient in zip(self.critic_.parameters(), gradients, strict=True):
                weight.grad = gradient.to(weight.dtype)
            self._optimiser.step()

    def _dtype(self, rows: Tensor) -> torch.dtype:
        if self._uses_bfloat16 and rows.is_cpu and rows.dtype == torch.float32:
            return torch.bfloat16
        return rows.dtype


def _between(real: Tensor, imputed: Tensor) -> Tensor:
    """A random point between each real row and an imputed one. The shorter batch is repeated."""
    if len(real) != len(imputed):
        places = torch.arange(max(len(real), len(imputed)), device=real.device)
        real = real[places % len(real)]
        imputed = imputed[places % len(imputed)]
    one_per_row = (len(real),) + (1,) * (real.dim() - 1)
    mix = torch.rand(one_per_row, device=real.device)
    return torch.lerp(real, imputed, mix.to(real.dtype))


def _has_bfloat16() -> bool:
    """Emulated bfloat16 is slower than float32. An older torch cannot tell us."""
    if not hasattr(torch.cpu, "get_capabilities"):
        return False
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
