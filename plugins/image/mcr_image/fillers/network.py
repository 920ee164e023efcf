"""Train a network with the core's trainer, without the MCR penalty or with it."""

from dataclasses import dataclass, field
from threading import Lock

import torch
from sklearn.base import clone
from torch import Tensor

from mcr_core import Predictor, Trainer, generator, stored, torch_seed
from mcr_image.tiling.batches import TileSource

SLOWING = 4  # the learning rate is divided by this after the warm-up
CHECKS = 12


@stored("image-network")
@dataclass(frozen=True)
class Network:
    predictor: Predictor
    history_: list[dict[str, float]] = field(default_factory=list)
    stop_reason_: str = ""

    def __call__(self, values: Tensor, given: Tensor) -> Tensor:
        with torch.no_grad(), torch_seed(0):
            return self.predictor(values, given)


class NetworkTraining:
    """All runs start from one warm-up and get the same batches: only the penalty differs."""

    def __init__(self, source: TileSource, warm_up: float) -> None:
        self.source, self.warm_up, self._lock = source, warm_up, Lock()
        self._start: dict[str, Tensor] | None = None

    def fit(self, trainer: Trainer, seed: int) -> Network:
        first, rate = int(self.warm_up * trainer.max_steps), trainer.learning_rate
        if first:
            with self._lock:
                if self._start is None:
                    run = self._run(trainer, first, weight=0, random_state=seed)
                    self._start = run.predictor_.state_dict()
            rate, seed = rate / SLOWING, int(generator(seed).integers(2**31))
        run = self._run(trainer, trainer.max_steps - first, learning_rate=rate, random_state=seed)
        return Network(run.predictor_.cpu(), run.history_, run.stop_reason_)

    def _run(self, trainer: Trainer, steps: int, **changes: float) -> Trainer:
        changes |= {"max_steps": steps, "check_every": max(steps // CHECKS, 10)}
        return clone(trainer).set_params(**changes).fit(self.source, weights=self._start)
