"""The gradients of a ReLU critic in closed form, with no graph and no double backward.

Near any row the critic is linear, so the penalty has the same gradient in the weights as the
score's derivative along one fixed direction. That direction is carried forward through the active
units, and then takes the place of the row's activations in ordinary backpropagation.

Matrix products are taken in the given `dtype`.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


@torch.no_grad()
def penalised_gradients(
    layers: Sequence[nn.Linear], batches: Sequence[Tensor], penalty: float, dtype: torch.dtype
) -> list[Tensor]:
    """The gradient of E g(imputed) - E g(real) + penalty E (|grad g(between)| - 1)^2.

    `batches` holds those three sets of rows. The result has the gradient of each layer's weight,
    then of its bias.
    """
    real, imputed, between = map(len, batches)
    scored, penalised = slice(real + imputed), slice(real + imputed, None)
    weights, inputs = _forward(layers, batches, dtype)
    seeds = inputs[0].new_ones(len(inputs[0]), 1)
    seeds[:real], seeds[real : real + imputed] = -1 / real, 1 / imputed
    derivatives = _backward(weights, inputs, seeds)

    ascent = _product(derivatives[0][penalised], weights[0]).to(batches[0].dtype)
    inputs[0][penalised] = (ascent - nn.functional.normalize(ascent)) * (2 * penalty / between)
    for before, after, weight in zip(inputs, inputs[1:], weights, strict=False):
        after[penalised] = (before[penalised] @ weight.T).mul_(after[penalised].sign())

    gradients = []
    for signal, derivative in zip(inputs, derivatives, strict=True):
        gradients += [derivative.T @ signal, derivative[scored].sum(dim=0)]
    return gradients


def score_difference(
    layers: Sequence[nn.Linear], real: Tensor, imputed: Tensor, dtype: torch.dtype
) -> Tensor:
    """E g(real) - E g(imputed), differentiable in the imputed rows alone."""
    with torch.no_grad():
        weights, inputs = _forward(layers, (real, imputed), dtype)
        # The two means nearly cancel, so the last layer is not rounded.
        first, second = inputs[-1].to(real.dtype).split([len(real), len(imputed)])
        value = (first.mean(dim=0) - second.mean(dim=0)) @ layers[-1].weight[0]
        seeds = inputs[0].new_full((len(imputed), 1), -1 / len(imputed))
        derivative = _backward(weights, [signal[len(real) :] for signal in inputs], seeds)[0]
        gradient = _product(derivative, weights[0]).to(real.dtype).view_as(imputed)
    moved = (gradient * imputed).sum()
    return moved + (value - moved.detach())


def _forward(
    layers: Sequence[nn.Linear], batches: Sequence[Tensor], dtype: torch.dtype
) -> tuple[list[Tensor], list[Tensor]]:
    """Each layer's weight and input."""
    weights = [layer.weight.to(dtype) for layer in layers]
    inputs = [torch.cat(list(batches)).flatten(1).to(dtype)]
    for layer, weight in zip(layers[:-1], weights, strict=False):
        inputs.append(torch.addmm(layer.bias.to(dtype), inputs[-1], weight.T).relu_())
    return weights, inputs


def _backward(weights: list[Tensor], inputs: list[Tensor], seeds: Tensor) -> list[Tensor]:
    """The derivative, in each layer's output, of the scores weighted by `seeds`."""
    derivatives = [seeds]
    for weight, signal in zip(weights[:0:-1], inputs[:0:-1], strict=True):
        derivatives.insert(0, _product(derivatives[0], weight).mul_(signal.sign()))
    return derivatives


def _product(first: Tensor, second: Tensor) -> Tensor:
    """A matrix product; an outer one is much faster by broadcasting."""
    return first * second if len(second) == 1 else first @ second
