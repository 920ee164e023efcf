"""Save and restore Lightning's loop through the core's checkpoints, since its own are pickles."""

import re
from typing import Any, Protocol

import pandas as pd
import torch
from lightning import Callback, LightningModule, Trainer
from sklearn.base import BaseEstimator

from mcr_core import Checkpoint


class _HasState(Protocol):
    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any], /) -> object: ...


def settings_text(settings: dict[str, object]) -> str:
    """The same text in every run with these settings, whatever it shows or logs on the way."""
    shown = {
        name: (type(value), value.get_params()) if isinstance(value, BaseEstimator) else value
        for name, value in sorted(settings.items())
        if not re.match("callbacks|log|.*progress_bar", name)
    }
    return re.sub(r" at 0x\w+", "", repr(shown))  # without the addresses of objects


class ResumeCallback(Callback):
    """Saves between epochs. It must come before the callbacks whose state it keeps.

    `run` is all that decides the result, besides the split, the first weights and torch's seed.
    """

    def __init__(self, run: list[object]) -> None:
        self.run = run

    def on_train_start(self, trainer: Trainer, plan: LightningModule) -> None:
        split = trainer.datamodule.train_idx  # type: ignore[attr-defined]
        start = [split, plan.state_dict(), torch.get_rng_state(), trainer.world_size]
        self.checkpoint = Checkpoint.of([*self.run, *start])
        if self.checkpoint is None:
            return
        saved = self.checkpoint.read() if trainer.is_global_zero else {}
        saved = trainer.strategy.broadcast(saved)
        if saved:
            _restore(trainer, plan, saved)

    def on_train_epoch_start(self, trainer: Trainer, plan: LightningModule) -> None:
        if self.checkpoint and self.checkpoint.is_due and trainer.is_global_zero:
            self.checkpoint.write(_export(trainer, plan))

    def on_train_end(self, trainer: Trainer, plan: LightningModule) -> None:
        if self.checkpoint and trainer.is_global_zero:
            self.checkpoint.write(_export(trainer, plan))


def _parts(trainer: Trainer, plan: LightningModule) -> dict[str, _HasState]:
    """All that has a `state_dict`. The counters of epochs and steps set the KL term's warm-up."""
    loop = trainer.fit_loop
    parts: dict[str, _HasState] = {
        "plan": plan,
        "epochs": loop.epoch_progress,
        "steps": loop.epoch_loop.manual_optimization.optim_step_progress,
    }
    for index, optimiser in enumerate(trainer.optimizers):
        parts[f"optimiser {index}"] = optimiser
    for index, config in enumerate(trainer.lr_scheduler_configs):
        parts[f"schedule {index}"] = config.scheduler
    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        parts[callback.state_key] = callback
    return parts


def _export(trainer: Trainer, plan: LightningModule) -> dict[str, object]:
    logs = getattr(trainer.logger, "history", {})
    on_gpu = plan.device.type == "cuda"
    return {
        "parts": {name: part.state_dict() for name, part in _parts(trainer, plan).items()},
        "batches": trainer.fit_loop.epoch_loop.on_save_checkpoint(),
        "stopped": trainer.should_stop,
        "logs": {name: table.to_dict("tight") for name, table in logs.items()},
        "random": torch.get_rng_state(),
        "gpu random": torch.cuda.get_rng_state(plan.device) if on_gpu else None,
    }


def _restore(trainer: Trainer, plan: LightningModule, saved: dict[str, Any]) -> None:
    for name, part in _parts(trainer, plan).items():
        state = saved["parts"].get(name)
        if state:
            part.load_state_dict(state)
    trainer.fit_loop.epoch_loop.on_load_checkpoint(saved["batches"])
    trainer.should_stop = saved["stopped"]
    logs = {name: pd.DataFrame.from_dict(table, "tight") for name, table in saved["logs"].items()}
    getattr(trainer.logger, "history", {}).update(logs)
    torch.set_rng_state(saved["random"])
    if saved["gpu random"] is not None:
        torch.cuda.set_rng_state(saved["gpu random"], plan.device)
