"""The small MultiVI of Wang and Shahrampour's paper on measure consistency, for normalised data."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.distributions import Normal, kl_divergence

from mcr_core import Batch, Layout, Predictor


class SmallMultiVI(Predictor):
    """Two variational encoders that share a latent space, with no library-size encoder.

    One reads the given part of a row and the other its target part. Training decodes both parts
    from the average of their posteriors; prediction decodes from the given part's alone.

    Parameters
    ----------
    hidden : list of int
        The widths of each encoder's layers, which the decoders mirror.
    latent : int
        The dimensions of the latent space.
    kl_weight : float
        Of the symmetric KL divergence between the two posteriors.
    prior_weight : float
        Of the KL divergence of their average from the standard normal prior.
    dropout : float
    """

    def __init__(
        self,
        hidden: Sequence[int] = (128,),
        latent: int = 16,
        kl_weight: float = 10.0,
        prior_weight: float = 0.1,
        dropout: float = 0.1,
    ) -> None:
        super().__init__()
        self.hidden = hidden
        self.latent = latent
        self.kl_weight = kl_weight
        self.prior_weight = prior_weight
        self.dropout = dropout

    def build(self, layout: Layout) -> None:
        width = math.prod(layout.shape)
        encoder_widths = [2 * width, *self.hidden, 2 * self.latent]  # values and mask, mean and SD
        decoder_widths = [self.latent, *reversed(self.hidden), width]
        self.given_encoder = self._layers(encoder_widths)
        self.target_encoder = self._layers(encoder_widths)
        self.given_decoder = self._layers(decoder_widths)
        self.target_decoder = self._layers(decoder_widths)

    def forward(self, values: Tensor, given: Tensor) -> Tensor:
        return self.target_decoder(_encode(self.given_encoder, values, given).mean).view_as(values)

    def draw(self, values: Tensor, given: Tensor) -> Tensor:
        latent = _encode(self.given_encoder, values, given).rsample()
        return self.target_decoder(latent).view_as(values)

    def loss(self, batch: Batch) -> Tensor:
        """The negative ELBO for each target cell; in evaluation, the prediction's squared error."""
        if not self.training:
            return super().loss(batch)
        from_given = _encode(self.given_encoder, batch.values, batch.given)
        from_target = _encode(self.target_encoder, batch.values, batch.target)
        mean = (from_given.mean + from_target.mean) / 2
        variance = (from_given.variance + from_target.variance) / 2
        joint = _normal(mean, variance.sqrt())
        latent = joint.rsample()

        def squared_error(decoder: nn.Module, mask: Tensor) -> Tensor:
            return ((decoder(latent).view_as(mask) - batch.values).square() * mask).sum()

        errors = squared_error(self.given_decoder, batch.given)
        errors = errors + squared_error(self.target_decoder, batch.target)
        between = kl_divergence(from_given, from_target) + kl_divergence(from_target, from_given)
        prior = (joint.mean.square() + joint.variance - 1) / 2 - joint.stddev.log()
        penalties = self.kl_weight * between.mean(dim=1).sum() + self.prior_weight * prior.sum()
        return (errors + penalties) / batch.target.sum().clamp(min=1)

    def _layers(self, widths: list[int]) -> nn.Sequential:
        layers = nn.Sequential()
        for before, after in pairwise(widths[:-1]):
            layers += nn.Sequential(
                nn.Linear(before, after),
                nn.LayerNorm(after),
                nn.LeakyReLU(),
                nn.Dropout(self.dropout),
            )
        return layers.append(nn.Linear(widths[-2], widths[-1]))


def _encode(encoder: nn.Module, values: Tensor, mask: Tensor) -> Normal:
    inputs = torch.cat([(values * mask).flatten(1), mask.flatten(1).to(values.dtype)], dim=1)
    mean, spread = encoder(inputs).chunk(2, dim=1)
    return _normal(mean, nn.functional.softplus(spread) + 1e-3)


def _normal(mean: Tensor, spread: Tensor) -> Normal:
    # The trainer reports a run that diverges, in plainer words than validation would.
    return Normal(mean, spread, validate_args=False)
