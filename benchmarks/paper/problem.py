"""Wang and Shahrampour's synthetic data and networks."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from mcr_core import ArraySource, Layout, Predictor, torch_seed

INPUTS = 30
OUTPUTS = 20
VALIDATION_ROWS = 200
TEST_ROWS = 2000
CRITIC_WIDTHS = (512, 256)
SCALES = ("unscaled", "standardised")


@dataclass(frozen=True)
class Problem:
    """Rows (x, z), where z is a randomly initialised perceptron of a normal x."""

    complete: Tensor
    incomplete: Tensor  #: x alone
    validation: Tensor
    test: Tensor

    @classmethod
    def generate(
        cls, seed: int, scale: str, n: int = 100, m: int = 2000, shift: float = 0
    ) -> "Problem":
        """A seed fixes the perceptron, the held-out rows and the complete rows, whatever m is."""
        with torch_seed(seed), torch.no_grad():
            truth = perceptron(INPUTS, 64, 32, OUTPUTS)
            x = torch.randn(VALIDATION_ROWS + TEST_ROWS + n, INPUTS)
            z = truth(x)
            incomplete = torch.randn(m, INPUTS) + shift
        if scale == "standardised":
            z = (z - z[-n:].mean(dim=0)) / z[-n:].std(dim=0)
        validation, test, complete = torch.cat([x, z], dim=1).split([VALIDATION_ROWS, TEST_ROWS, n])
        return cls(complete, incomplete, validation, test)

    @property
    def table(self) -> np.ndarray:
        """The training rows, with NaN for each missing z."""
        return torch.cat([self.complete, with_gaps(self.incomplete)]).numpy()

    @property
    def source(self) -> ArraySource:
        return ArraySource(self.table, self.validation.numpy())

    @torch.no_grad()
    def error(self, predictor: Predictor) -> float:
        """The RMSE on the test rows."""
        given = (torch.arange(INPUTS + OUTPUTS) < INPUTS).expand_as(self.test)
        return rmse(predictor(self.test * given, given)[:, INPUTS:], self.test)


class PaperPredictor(Predictor):
    """A perceptron with batch norm, which sees x alone."""

    def __init__(self, width: int = 64, depth: int = 2) -> None:
        super().__init__()
        self.width = width
        self.depth = depth

    def build(self, layout: Layout) -> None:
        self.layers = perceptron(INPUTS, *[self.width] * self.depth, OUTPUTS, batch_norm=True)

    def forward(self, values: Tensor, given: Tensor) -> Tensor:
        x = values[:, :INPUTS]
        return torch.cat([x, self.layers(x)], dim=1)


def perceptron(*widths: int, batch_norm: bool = False) -> nn.Sequential:
    layers = []
    for before, after in pairwise(widths[:-1]):
        layers.append(nn.Linear(before, after))
        if batch_norm:
            layers.append(nn.BatchNorm1d(after))
        layers.append(nn.ReLU())
    return nn.Sequential(*layers, nn.Linear(*widths[-2:]))


def with_gaps(rows: Tensor) -> Tensor:
    return nn.functional.pad(rows[:, :INPUTS], (0, OUTPUTS), value=torch.nan)


def rmse(guesses: Tensor, rows: Tensor) -> float:
    return (guesses - rows[:, INPUTS:]).square().mean().sqrt().item()
