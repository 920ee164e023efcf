"""Put the core's Discrepancy and Stopper into the loop that scvi-tools owns."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from lightning import Callback, LightningModule, Trainer
from scvi.train import AdversarialTrainingPlan
from torch import Tensor

from mcr_core import Stopper, TrainingState
from mcr_singlecell.multivi.penalty import Penalty


class PenaltyCallback(Callback):
    """Holds the penalty, out of reach of the plan's optimisers, and asks the stopper each epoch."""

    def __init__(
        self,
        build: Callable[[np.ndarray], Penalty | None],
        stopper: Stopper | None,
        show: Callable[[int, str], None],
    ) -> None:
        self.build, self.stopper, self.show = build, stopper, show
        self.reason: str | None = None
        self.steps = 0
        self.saved: dict[str, Any] = {}

    def state_dict(self) -> dict[str, Any]:
        return {
            "progress": (self.steps, self.reason, self.progress.history, self.progress.seconds),
            "penalty": self.penalty and self.penalty.export_state(),
            "stopper": self.stopper and self.stopper.export_state(),
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.saved = state_dict  # the penalty is not built yet

    def on_train_start(self, trainer: Trainer, plan: LightningModule) -> None:
        # Only now are the cells split, and the module on its device.
        self.penalty = self.build(trainer.datamodule.train_idx)  # type: ignore[attr-defined]
        game = self.penalty.game if self.penalty else None
        self.progress = TrainingState(plan.get_submodule("module"), game=game)
        if self.stopper:
            self.stopper.start(self.progress)
        if self.saved:
            self._restore(self.saved)
        self.started = time.monotonic() - self.progress.seconds

    def _restore(self, saved: dict[str, Any]) -> None:
        self.steps, self.reason, self.progress.history, self.progress.seconds = saved["progress"]
        for name in ("penalty", "stopper"):
            if part := getattr(self, name):
                part.restore_state(saved[name])

    def on_train_epoch_start(self, trainer: Trainer, plan: LightningModule) -> None:
        self.measured: dict[str, list[Tensor]] = {"loss": []}
        if self.penalty:
            self.penalty.refresh()

    def penalised(self, loss: Tensor) -> Tensor:
        self.steps += 1
        self.measured["loss"].append(loss.detach().clone())
        if self.penalty is None:
            return loss
        distance = self.penalty.distance()
        self.measured.setdefault("distance", []).append(distance.detach())
        return loss + self.penalty.weight * distance

    def on_train_epoch_end(self, trainer: Trainer, plan: LightningModule) -> None:
        entry = {name: float(sum(values) / len(values)) for name, values in self.measured.items()}
        if (held_out := trainer.callback_metrics.get("reconstruction_loss_validation")) is not None:
            entry["validation"] = float(held_out)
        # With several processes, all read the same history, and the first decides.
        means = trainer.strategy.reduce(torch.tensor([*entry.values()], device=plan.device))
        entry = dict(zip(entry, means.tolist(), strict=True))
        self.progress.history.append({"step": self.steps, **entry})
        self.progress.seconds = time.monotonic() - self.started
        epochs = len(self.progress.history)
        self.show(epochs, f"epoch {epochs}, loss {entry['loss']:.4g}")
        if self.stopper and (
            reason := trainer.strategy.broadcast(self.stopper.check(self.progress))
        ):
            self.reason, trainer.should_stop = reason, True

    def on_train_end(self, trainer: Trainer, plan: LightningModule) -> None:
        if self.stopper:
            self.stopper.finish(self.progress)
        # The model keeps its trainer, and so this.
        self.penalty, self.progress.game, self.saved = None, None, {}


class TrainingPlan(AdversarialTrainingPlan):
    def __init__(self, module: Any, *, callback: PenaltyCallback, **settings: Any) -> None:
        super().__init__(module, **settings)
        self.callback = callback

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        inferred, generated, losses = super().forward(*args, **kwargs)
        if self.training:
            losses.loss = self.callback.penalised(losses.loss)
        return inferred, generated, losses
