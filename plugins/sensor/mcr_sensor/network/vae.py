"""Variational autoencoders that restore the hidden part of a row from the given part."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import silu, softplus

from mcr_core import Batch, Layout, Predictor, require

#: The fewest hidden units of one sensor's encoder or decoder.
MIN_HIDDEN = 24
#: An untrained encoder's precision is about this large, so its sensor outweighs the prior.
PRECISION_SCALE = 30


def divergence(mean: Tensor, variance: Tensor) -> Tensor:
    """Each row's KL divergence from the standard normal."""
    return (mean.square() + variance - variance.log() - 1).sum(dim=1) / 2


def product_of_experts(means: Tensor, precisions: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and variance of the product of some normal densities and the standard normal one.

    The experts lie along the first axis. One with the precision 0 has no effect.
    """
    variance = 1 / (1 + precisions.sum(dim=0))
    return (means * precisions).sum(dim=0) * variance, variance


class VAE(Predictor):
    """A variational autoencoder (Kingma and Welling, 2014).

    Its loss is the squared error of a decoded sample, plus `beta` times the KL divergence for each
    target cell. That is the negative evidence lower bound, for noise of variance beta / 2.
    """

    beta: float

    @abstractmethod
    def encode(self, values: Tensor, given: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and variance of each row's latent vector."""

    @abstractmethod
    def decode(self, latent: Tensor) -> Tensor:
        """The flat rows that these latent vectors stand for."""

    def embed(self, values: Tensor, given: Tensor) -> Tensor:
        """The mean of each row's latent vector."""
        return self.encode(values.flatten(1), given.flatten(1))[0]

    def forward(self, values: Tensor, given: Tensor) -> Tensor:
        return self.decode(self.embed(values, given)).view_as(values)

    def draw(self, values: Tensor, given: Tensor) -> Tensor:
        return self._sample(values, given)[0]

    def loss(self, batch: Batch) -> Tensor:
        decoded, divergences = self._sample(batch.inputs, batch.given)
        error = batch.mean((decoded - batch.values).square())
        return error + self.beta * divergences.sum() / batch.target.sum().clamp(min=1)

    def _sample(self, values: Tensor, given: Tensor) -> tuple[Tensor, Tensor]:
        mean, variance = self.encode(values.flatten(1), given.flatten(1))
        latent = mean + variance.sqrt() * torch.randn_like(mean)
        return self.decode(latent).view_as(values), divergence(mean, variance)


class PlainVAE(VAE):
    """The paper's network: one ReLU encoder and its mirror image. Gaps enter as zeros.

    Parameters
    ----------
    hidden : list of int
        The widths of the encoder's layers.
    latent : int
        The size of the latent vector. The paper has 128 for Activity, and 32 for Crop.
    beta : float
        The weight of the KL divergence, which the paper does not state.
    """

    def __init__(
        self, hidden: Sequence[int] = (512, 256), latent: int = 32, beta: float = 0.1
    ) -> None:
        super().__init__()
        self.hidden = hidden
        self.latent = latent
        self.beta = beta

    def build(self, layout: Layout) -> None:
        width = math.prod(layout.shape)
        self.encoder = _perceptron([width, *self.hidden, 2 * self.latent])
        self.decoder = _perceptron([self.latent, *reversed(self.hidden), width])

    def encode(self, values: Tensor, given: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_variance = self.encoder(values).chunk(2, dim=1)
        return mean, log_variance.clamp(-20, 20).exp()

    def decode(self, latent: Tensor) -> Tensor:
        return self.decoder(latent)


class SensorVAE(VAE):
    """A multimodal VAE (Wu and Goodman, 2018), with an encoder and a decoder for each sensor.

    Each available sensor is encoded as a Gaussian over a shared latent vector. These are combined
    as a product of experts, so any sensor may be absent.

    Parameters
    ----------
    sensors : list of lists of int, optional
        Each sensor's columns. By default all columns are one sensor.
    hidden : int
        The hidden units that the encoders divide among them, and likewise the decoders.
    latent : int
        The size of the latent vector.
    noise : float
        The standard deviation of the noise that is added to the inputs in training.
    beta : float
        The weight of the KL divergence.
    """

    def __init__(
        self,
        sensors: Sequence[Sequence[int]] | None = None,
        hidden: int = 384,
        latent: int = 32,
        noise: float = 0.1,
        beta: float = 0.002,
    ) -> None:
        super().__init__()
        self.sensors = sensors
        self.hidden = hidden
        self.latent = latent
        self.noise = noise
        self.beta = beta

    def build(self, layout: Layout) -> None:
        width = math.prod(layout.shape)
        sensors = [range(width)] if self.sensors is None else self.sensors
        valid = sorted(column for sensor in sensors for column in sensor) == list(range(width))
        require(valid, "sensors", self.sensors, f"lists that hold each of {width} columns once")

        # Sensors are padded to one width, so that a single product serves all their layers.
        count = len(sensors)
        widest = max(len(sensor) for sensor in sensors)
        columns = torch.full((count, widest), -1)
        for padded, sensor in zip(columns, sensors, strict=True):
            padded[: len(sensor)] = torch.tensor(list(sensor))
        self.columns = nn.Buffer(columns, persistent=False)
        self.places = nn.Buffer(columns.flatten().argsort()[-width:], persistent=False)

        hidden = min(max(self.hidden // count, MIN_HIDDEN), self.hidden // 2)
        shared = self.hidden // 3
        self.encoders = ParallelPerceptrons(count, 2 * widest, hidden, 2 * self.latent)
        self.trunk = nn.Linear(self.latent, shared)
        self.decoders = ParallelPerceptrons(count, self.latent + shared, hidden, widest)

    def encode(self, values: Tensor, given: Tensor) -> tuple[Tensor, Tensor]:
        if self.training:
            values = values + self.noise * torch.randn_like(values) * given
        # These have the shape (sensors, rows, widest).
        is_real = (self.columns >= 0)[:, None]
        readings = values[:, self.columns].transpose(0, 1) * is_real
        is_shown = given[:, self.columns].transpose(0, 1) * is_real
        inputs = torch.cat([readings, (is_real & ~is_shown).to(values.dtype)], dim=2)
        means, scores = self.encoders(inputs).chunk(2, dim=2)
        is_available = is_shown.any(dim=2, keepdim=True)
        return product_of_experts(means, PRECISION_SCALE * softplus(scores) * is_available)

    def decode(self, latent: Tensor) -> Tensor:
        shared = torch.cat([latent, silu(self.trunk(latent))], dim=1)
        decoded = self.decoders(shared.expand(len(self.columns), -1, -1))
        return decoded.transpose(0, 1).flatten(1)[:, self.places]


class ParallelPerceptrons(nn.Module):
    """Independent perceptrons, each with a linear path, on inputs (count, rows, features)."""

    def __init__(self, count: int, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()

        def weights(before: int, after: int) -> nn.Parameter:
            return nn.Parameter((2 * torch.rand(count, before, after) - 1) / math.sqrt(before))

        self.first = weights(inputs, hidden)
        self.second = weights(hidden, outputs)
        self.linear = weights(inputs, outputs)
        self.first_bias = nn.Parameter(torch.rand(count, 1, hidden) - 0.5)
        self.second_bias = nn.Parameter(torch.zeros(count, 1, outputs))

    def forward(self, inputs: Tensor) -> Tensor:
        hidden = silu(self.first_bias.baddbmm(inputs, self.first))
        return self.second_bias.baddbmm(hidden, self.second).baddbmm(inputs, self.linear)


def _perceptron(widths: Sequence[int]) -> nn.Sequential:
    layers: list[nn.Module] = []
    for before, after in pairwise(widths):
        layers += [nn.Linear(before, after), nn.ReLU()]
    return nn.Sequential(*layers[:-1])
