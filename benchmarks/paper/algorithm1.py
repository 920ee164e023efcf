"""The training loop of Wang and Shahrampour's Algorithm 1 in plain PyTorch, as a baseline.

It has the paper's networks and Table IV's settings. Two choices make it as cheap as the paper
allows: the critic's step sees one batch of the incomplete rows where lines 5 to 9 go through all
of them, and the duality gap of lines 13 to 30 is never probed.
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from problem import CRITIC_WIDTHS, INPUTS, OUTPUTS, perceptron

BATCH_SIZE = 100
WEIGHT = 0.01  # of the distance
PENALTY = 10  # of the critic's gradient
PREDICTOR_RATE = 0.0015
CRITIC_RATE = 0.0015


def algorithm1(complete: Tensor, incomplete: Tensor) -> Iterator[nn.Module]:
    """Yield the predictor after each step, for ever."""
    f = perceptron(INPUTS, 64, 64, OUTPUTS, batch_norm=True)
    g = perceptron(INPUTS + OUTPUTS, *CRITIC_WIDTHS, 1)
    f_optimiser = torch.optim.AdamW(f.parameters(), PREDICTOR_RATE)
    g_optimiser = torch.optim.AdamW(g.parameters(), CRITIC_RATE)
    while True:
        for real in complete[torch.randperm(len(complete))].split(BATCH_SIZE):
            f.train()
            x = incomplete[torch.randperm(len(incomplete))[: len(real)]]
            imputed = torch.cat([x, f(x)], dim=1)

            g_optimiser.zero_grad()
            critic_loss(g, real, imputed.detach()).backward()
            g_optimiser.step()

            f_optimiser.zero_grad()
            loss = nn.functional.mse_loss(f(real[:, :INPUTS]), real[:, INPUTS:])
            (loss - WEIGHT * g(imputed).mean()).backward(inputs=list(f.parameters()))
            f_optimiser.step()
            yield f


def critic_loss(g: nn.Module, real: Tensor, imputed: Tensor) -> Tensor:
    between = torch.lerp(real, imputed, torch.rand(len(real), 1)).requires_grad_()
    (gradient,) = torch.autograd.grad(g(between).sum(), between, create_graph=True)
    penalty = (gradient.norm(dim=1) - 1).square().mean()
    return g(imputed).mean() - g(real).mean() + PENALTY * penalty
