"""Scores from a stochastic network, with the penalty of measure consistency on its draws."""

import numpy as np
import torch

from mcr_core.matrix.rows import N_LEADING, FilledRows, HeldOutRows
from mcr_core.matrix.scores import NormalScores
from mcr_core.registry.lookup import create
from mcr_core.runtime.randomness import draw_seed, torch_seed
from mcr_core.runtime.threads import threads_for
from mcr_core.training.sources import ArraySource
from mcr_core.training.trainer import Trainer


class NetworkScores(NormalScores):
    """It sees a row as its leading principal components, followed by the scores to draw.

    It learns from the held-out rows at the positions `training`.
    """

    def __init__(
        self,
        held_out: HeldOutRows,
        scores: np.ndarray,
        training: np.ndarray,
        incomplete: FilledRows,
        penalty_weight: float,
    ) -> None:
        super().__init__(held_out)
        self.columns = np.flatnonzero(incomplete.gaps.any(axis=0))
        targets = scores[np.ix_(training, self.columns)]
        examples = self._inputs(held_out.tested.take(training))
        examples[:, -len(self.columns) :] = targets
        examples = examples[~np.isnan(targets).all(axis=1)]
        trainer = Trainer(
            create("predictor", "core:stochastic", hidden=(96, 96)),
            stopper="core:budget",
            weight=penalty_weight,
            penalty_every=4,
            max_steps=160,
            batch_size=64,
            learning_rate=6e-3,
            averaging=0.9,
            device="cpu",
            distributed=False,  # Draws are made on demand, perhaps by one process alone.
            progress=False,
            random_state=held_out.seed,
        )
        source = ArraySource(np.vstack([examples, self._inputs(incomplete)]))
        with threads_for(cells=0):  # The caller's limit may be from before torch was imported.
            self.predictor = trainer.fit(source).predictor_

    def draw(
        self, rows: FilledRows, normals: np.ndarray, rng: np.random.Generator, origins: np.ndarray
    ) -> np.ndarray:
        drawn = super().draw(rows, normals, rng, origins)
        inputs = torch.tensor(self._inputs(rows))
        with threads_for(cells=0), torch.no_grad(), torch_seed(draw_seed(rng)):
            for draw in drawn:
                completed = self.predictor.draw(inputs.nan_to_num(), ~inputs.isnan())
                draw[:, self.columns] = completed[:, -len(self.columns) :].numpy()
        return drawn

    def _inputs(self, rows: FilledRows) -> np.ndarray:
        """With gaps for the scores."""
        leading = self.held_out.components(rows)[:, :N_LEADING]
        leading = leading / np.sqrt(rows.filled.shape[1] / N_LEADING)
        unknown = np.full((len(leading), len(self.columns)), np.nan)
        return np.hstack([leading, unknown], dtype=np.float32)
