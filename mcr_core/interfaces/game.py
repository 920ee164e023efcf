"""The game between predictor and critic, and its duality gap (Wang and Shahrampour, Theorem 3)."""

from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mcr_core.interfaces.batches import Batch, BatchSource
from mcr_core.interfaces.networks import Discrepancy, Predictor
from mcr_core.runtime.randomness import draw_seed, torch_seed

# The rows on which a quantity is measured, as opposed to trained.
LARGE_BATCH = 256


def compared_rows(
    predictor: Predictor, complete: Batch, incomplete: Batch
) -> tuple[Tensor, Tensor]:
    """The real rows and the imputed ones, with all gaps drawn. Only the latter carry a gradient."""
    real = complete.values
    known = complete.given | complete.target
    if not known.all():
        with torch.no_grad():
            real = torch.where(known, real, predictor.draw(real, known))
    guess = predictor.draw(incomplete.inputs, incomplete.given)
    return real, torch.where(incomplete.given, incomplete.values, guess)


@dataclass
class Game:
    """The predictor, which lowers the discrepancy, and the critic, which raises it.

    Everything is measured on copies and private random streams, so it does not affect training.
    """

    predictor: Predictor
    discrepancy: Discrepancy
    source: BatchSource
    batch_size: int
    learning_rate: float
    device: torch.device

    def sample(self, rng: np.random.Generator, size: int = LARGE_BATCH) -> tuple[Batch, Batch]:
        """A new batch that stands for real rows, and a batch to impute."""
        return self.compared(self.source.complete(size, rng), rng, size)

    def compared(self, complete: Batch, rng: np.random.Generator, size: int) -> tuple[Batch, Batch]:
        """`complete` and a batch to impute. In a mosaic, two kinds of unpaired rows instead."""
        batches = self.source.unpaired(size, rng) if hasattr(self.source, "unpaired") else None
        real, incomplete = batches or (complete, self.source.incomplete(size, rng))
        return real.to(self.device), incomplete.to(self.device)

    def row_loss(self, batch: Batch) -> float:
        """Eq. 13's epsilon: the loss summed over a row's missing features, not averaged."""
        with torch.no_grad(), torch_seed(0, self.device):
            mean = deepcopy(self.predictor).eval().loss(batch)
        return (mean * batch.target.sum() / len(batch.target)).item()

    def gap(self, steps: int, rng: np.random.Generator) -> float:
        """The best critic's value against this predictor, less the best predictor's against this
        critic. Each of the two is found by `steps` updates of a copy.

        With no critic it is the distance itself, which bounds the gap from above.
        """
        with torch_seed(draw_seed(rng), self.device):
            predictor = deepcopy(self.predictor).eval()
            critic = deepcopy(self.discrepancy)
            test_batches = self.sample(rng)
            if not critic.has_critic:
                with torch.no_grad():
                    return _value(predictor, critic, test_batches).item()

            best_predictor = deepcopy(predictor)
            best_critic = deepcopy(critic)
            optimiser = torch.optim.Adam(best_predictor.parameters(), self.learning_rate)
            for _ in range(steps):
                batches = self.sample(rng, self.batch_size)
                real, imputed = compared_rows(predictor, *batches)
                best_critic.update(real, imputed.detach())
                optimiser.zero_grad()
                _value(best_predictor, critic, batches).backward()
                optimiser.step()

            with torch.no_grad():
                # The present pair is among the candidates, so a poor search cannot go below 0.
                present = _value(predictor, critic, test_batches)
                highest = _value(predictor, best_critic, test_batches).maximum(present)
                lowest = _value(best_predictor, critic, test_batches).minimum(present)
            return (highest - lowest).item()


def _value(predictor: Predictor, critic: Discrepancy, batches: tuple[Batch, Batch]) -> Tensor:
    return critic(*compared_rows(predictor, *batches)).abs()
