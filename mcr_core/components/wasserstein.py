"""Wasserstein-1 through a critic that a gradient penalty keeps near 1-Lipschitz."""

import torch
from torch import Tensor, nn

from mcr_core.components.adversarial import CriticDiscrepancy
from mcr_core.components.backpropagation import penalised_gradients, score_difference
from mcr_core.components.metric import LipschitzDiscrepancy
from mcr_core.components.mlp import MLPCritic
from mcr_core.interfaces.batches import Layout
from mcr_core.interfaces.networks import Critic

LARGE_CRITIC = 100_000  # weights; in a small one, converting costs more than bfloat16 saves


class Wasserstein(CriticDiscrepancy, LipschitzDiscrepancy):
    """The critic pays `penalty` (slope - 1)^2 at random points between real and imputed rows.

    With `mixed_precision`, a large "mlp" critic multiplies in bfloat16 on a CPU that has it, and
    keeps its weights in full. That holds under three digits: turn it off for uncentred data.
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
        # A subclass may have changed `forward`, which the closed form would not know.
        parts = self.critic_.modules() if type(self.critic_) is MLPCritic else ()
        self._layers = [part for part in parts if isinstance(part, nn.Linear)]
        large = sum(weight.numel() for weight in self.parameters()) >= LARGE_CRITIC
        self._rounded = self.mixed_precision and large and _has_bfloat16()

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
        real, imputed = real.detach(), imputed.detach()
        for _ in range(self.steps):
            batches = real, imputed, _between(real, imputed)
            gradients = penalised_gradients(self._layers, batches, self.penalty, self._dtype(real))
            weights = (weight for layer in self._layers for weight in (layer.weight, layer.bias))
            for weight, gradient in zip(weights, gradients, strict=True):
                weight.grad = gradient.to(weight.dtype)
            self._optimiser.step()

    def _dtype(self, rows: Tensor) -> torch.dtype:
        rounded = self._rounded and rows.is_cpu and rows.dtype == torch.float32
        return torch.bfloat16 if rounded else rows.dtype


def _between(real: Tensor, imputed: Tensor) -> Tensor:
    if len(real) != len(imputed):
        pairs = torch.arange(max(len(real), len(imputed)), device=real.device)
        real, imputed = real[pairs % len(real)], imputed[pairs % len(imputed)]
    mix = torch.rand(len(real), *[1] * (real.dim() - 1), device=real.device)
    return torch.lerp(real, imputed, mix.to(real.dtype))


def _has_bfloat16() -> bool:
    """Emulated bfloat16 is slower than float32. An older torch cannot tell us."""
    return hasattr(torch.cpu, "get_capabilities") and bool(
        torch.cpu.get_capabilities().get("avx512_bf16")
    )
