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

    `batches` holds the real rows, the imputed ones and those between. The result has the gradient
    of each layer's weight, then of its bias.
    """
    n_real, n_imputed, n_between = map(len, batches)
    scored = slice(n_real + n_imputed)
    penalised = slice(n_real + n_imputed, None)
    weights, inputs = _forward(layers, batches, dtype)
    row_weights = inputs[0].new_ones(len(inputs[0]), 1)
    row_weights[:n_real] = -1 / n_real
    row_weights[n_real : n_real + n_imputed] = 1 / n_imputed
    derivatives = _backward(weights, inputs, row_weights)

    ascent = _product(derivatives[0][penalised], weights[0]).to(batches[0].dtype)
    inputs[0][penalised] = (ascent - nn.functional.normalize(ascent)) * (2 * penalty / n_between)
    for before, after, weight in zip(inputs, inputs[1:], weights, strict=False):
        after[penalised] = (before[penalised] @ weight.T).mul_(after[penalised].sign())

    gradients = []
    for signal, derivative in zip(inputs, derivatives, strict=True):
        gradients.append(derivative.T @ signal)
        gradients.append(derivative[scored].sum(dim=0))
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
        row_weights = inputs[0].new_full((len(imputed), 1), -1 / len(imputed))
        imputed_inputs = [signal[len(real) :] for signal in inputs]
        derivative = _backward(weights, imputed_inputs, row_weights)[0]
        gradient = _product(derivative, weights[0]).to(real.dtype).view_as(imputed)
    # This term has the right gradient, and the constant beside it gives it the right value.
    surrogate = (gradient * imputed).sum()
    return surrogate + (value - surrogate.detach())


def _forward(
    layers: Sequence[nn.Linear], batches: Sequence[Tensor], dtype: torch.dtype
) -> tuple[list[Tensor], list[Tensor]]:
    """Each layer's weight and input."""
    weights = [layer.weight.to(dtype) for layer in layers]
    inputs = [torch.cat(list(batches)).flatten(1).to(dtype)]
    for layer, weight in zip(layers[:-1], weights, strict=False):
        inputs.append(torch.addmm(layer.bias.to(dtype), inputs[-1], weight.T).relu_())
    return weights, inputs


def _backward(weights: list[Tensor], inputs: list[Tensor], row_weights: Tensor) -> list[Tensor]:
    """The derivative, in each layer's output, of the weighted sum of the rows' scores."""
    derivatives = [row_weights]
    for weight, signal in zip(reversed(weights[1:]), reversed(inputs[1:]), strict=True):
        derivatives.insert(0, _product(derivatives[0], weight).mul_(signal.sign()))
    return derivatives


def _product(first: Tensor, second: Tensor) -> Tensor:
    """A matrix product. An outer one is much faster by broadcasting."""
    return first * second if len(second) == 1 else first @ second
