"""The game between predictor and critic, and its duality gap (Theorem 3)."""

from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mcr_core.interfaces.batches import Batch, BatchSource
from mcr_core.interfaces.networks import Discrepancy, Predictor
from mcr_core.runtime.randomness import draw_seed, torch_seed

LARGE_BATCH = 256


def compared_rows(
    predictor: Predictor, complete: Batch, incomplete: Batch
) -> tuple[Tensor, Tensor]:
    """The real rows and the imputed ones. Only the latter carry a gradient."""
    real, known = complete.values, complete.given | complete.target
    if not known.all():
        with torch.no_grad():
            real = torch.where(known, real, predictor.draw(real, known))
    guess = predictor.draw(incomplete.inputs, incomplete.given)
    return real, torch.where(incomplete.given, incomplete.values, guess)


@dataclass
class Game:
    """Everything is measured on copies and private random streams, so training never notices."""

    predictor: Predictor
    discrepancy: Discrepancy
    source: BatchSource
    batch_size: int
    learning_rate: float
    device: torch.device

    def sample(self, rng: np.random.Generator, size: int = LARGE_BATCH) -> tuple[Batch, Batch]:
        return self.compared(self.source.complete(size, rng), rng, size)

    def compared(self, complete: Batch, rng: np.random.Generator, size: int) -> tuple[Batch, Batch]:
        """The batch that stands for real rows, and the one to impute."""
        unpaired = getattr(self.source, "unpaired", None)
        pair = unpaired and unpaired(size, rng)
        real, incomplete = pair or (complete, self.source.incomplete(size, rng))
        return real.to(self.device), incomplete.to(self.device)

    def row_loss(self, batch: Batch) -> float:
        """Eq. 13's epsilon: the loss summed over a row's missing features, not averaged."""
        with torch.no_grad(), torch_seed(0, self.device):
            mean = deepcopy(self.predictor).eval().loss(batch)
        return (mean * batch.target.sum() / len(batch.target)).item()

    def gap(self, steps: int, rng: np.random.Generator) -> float:
        """The best critic's value against this predictor, less the best predictor's against this
        critic. With no critic it is the distance itself, which bounds the gap from above.
        """
        with torch_seed(draw_seed(rng), self.device):
            predictor, critic = deepcopy(self.predictor).eval(), deepcopy(self.discrepancy)
            large = self.sample(rng)

            def value(f: Predictor, g: Discrepancy, batches: tuple[Batch, Batch]) -> Tensor:
                return g(*compared_rows(f, *batches)).abs()

            if not critic.has_critic:
                with torch.no_grad():
                    return value(predictor, critic, large).item()
            best_predictor, best_critic = deepcopy(predictor), deepcopy(critic)
            optimiser = torch.optim.Adam(best_predictor.parameters(), self.learning_rate)
            for _ in range(steps):
                batches = self.sample(rng, self.batch_size)
                real, imputed = compared_rows(predictor, *batches)
                best_critic.update(real, imputed.detach())
                optimiser.zero_grad()
                value(best_predictor, critic, batches).backward()
                optimiser.step()
            with torch.no_grad():
                # The present pair is among the candidates, so a poor probe cannot go below 0.
                present = value(predictor, critic, large)
                highest = value(predictor, best_critic, large).maximum(present)
                lowest = value(best_predictor, critic, large).minimum(present)
            return (highest - lowest).item()
