"""A sampler that learns the errors: a stochastic network, with the MCR penalty on its draws."""

import numpy as np
import torch

from mcr_core.matrix.samplers import Normal
from mcr_core.matrix.spread import SpreadModel, Spreads
from mcr_core.registry.lookup import create
from mcr_core.runtime.randomness import draw_seed, torch_seed
from mcr_core.runtime.threads import threads_for
from mcr_core.training.sources import ArraySource
from mcr_core.training.trainer import Trainer

STEPS = 160


class NetworkSampler(Normal):
    """It sees a row as its place on the table's main axes, followed by the scores to draw."""

    def __init__(
        self, model: SpreadModel, training: np.ndarray, incomplete: Spreads, weight: float
    ) -> None:
        super().__init__(model.held_out)
        self.held_out = model.held_out
        self.columns = np.flatnonzero(incomplete.rows.gaps.any(axis=0))
        tested = self._rows(model.tested.take(training))
        tested[:, -len(self.columns) :] = model.scores[np.ix_(training, self.columns)].clip(-8, 8)
        tested = tested[~np.isnan(tested[:, -len(self.columns) :]).all(axis=1)]
        trainer = Trainer(
            create("predictor", "core:stochastic", hidden=(96, 96)),
            stopper="core:budget",
            weight=weight,
            penalty_every=4,
            max_steps=STEPS,
            batch_size=64,
            learning_rate=6e-3,
            averaging=0.9,
            device="cpu",
            distributed=False,  # draws are made on demand, perhaps by one process alone
            progress=False,
            random_state=self.held_out.seed,
        )
        source = ArraySource(np.vstack([tested, self._rows(incomplete)]))
        with threads_for(cells=0):  # The caller's limit may be from before torch was imported.
            self.predictor = trainer.fit(source).predictor_

    def draw(
        self, target: Spreads, normals: np.ndarray, rng: np.random.Generator, origins: np.ndarray
    ) -> np.ndarray:
        drawn, rows = super().draw(target, normals, rng, origins), torch.tensor(self._rows(target))
        with threads_for(cells=0), torch.no_grad(), torch_seed(draw_seed(rng)):
            for draw in drawn:
                guess = self.predictor.draw(rows.nan_to_num(), ~rows.isnan())
                draw[:, self.columns] = guess[:, -len(self.columns) :].numpy()
        return drawn

    def _rows(self, target: Spreads) -> np.ndarray:
        context = self.held_out.context(target.rows)[:, :8] / np.sqrt(len(self.is_number) / 8)
        return np.hstack(
            [context, np.full((len(context), len(self.columns)), np.nan)], dtype=np.float32
        )
