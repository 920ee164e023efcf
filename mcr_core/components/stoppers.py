"""Stop on a budget, on held-out rows, or on a combination of stoppers."""

import math
from collections.abc import Sequence
from copy import deepcopy

from mcr_core.interfaces.stopper import Stopper, TrainingState
from mcr_core.registry.lookup import create


class Budget(Stopper):
    """Stop at the first check past `steps` or `seconds`. A run cut by time cannot be repeated."""

    def __init__(self, steps: int | None = None, seconds: float | None = None) -> None:
        self.steps = steps
        self.seconds = seconds

    def check(self, state: TrainingState) -> str | None:
        if self.steps is not None and state.history[-1]["step"] >= self.steps:
            return f"Spent the budget of {self.steps} steps."
        if self.seconds is not None and state.seconds >= self.seconds:
            return f"Spent the budget of {self.seconds:.3g} seconds."
        return None


class Validation(Stopper):
    """Stop after `patience` checks with no better held-out loss, and restore the best weights.

    With `patience=None` it only restores. With no held-out rows it reads the training loss.
    """

    def __init__(self, patience: int | None = 5) -> None:
        self.patience = patience

    def start(self, state: TrainingState) -> None:
        self._keep(state, math.inf, step=0)

    def check(self, state: TrainingState) -> str | None:
        entry = state.history[-1]
        watched = "validation" if "validation" in entry else "loss"
        self.waited_ += 1
        if entry[watched] < self.best_loss_:
            self._keep(state, entry[watched], int(entry["step"]))
        if self.patience is None or self.waited_ < self.patience:
            return None
        rows = "held-out" if watched == "validation" else "training"
        return f"The loss on the {rows} rows was lowest at step {self.best_step_}."

    def finish(self, state: TrainingState) -> None:
        state.model.load_state_dict(self.best_weights_)

    def _keep(self, state: TrainingState, loss: float, step: int) -> None:
        self.best_loss_ = loss
        self.best_step_ = step
        self.best_weights_ = deepcopy(dict(state.model.state_dict()))
        self.waited_ = 0


class Combination(Stopper):
    """Several stoppers, all of which see every check."""

    def __init__(self, stoppers: Sequence[str | Stopper] = ("core:validation",)) -> None:
        self.stoppers = stoppers

    def start(self, state: TrainingState) -> None:
        self.stoppers_ = [create("stopper", stopper) for stopper in self.stoppers]
        for stopper in self.stoppers_:
            stopper.start(state)

    def finish(self, state: TrainingState) -> None:
        for stopper in self.stoppers_:
            stopper.finish(state)

    def _reasons(self, state: TrainingState) -> list[str]:
        answers = [stopper.check(state) for stopper in self.stoppers_]
        return [answer for answer in answers if answer]


class AnyOf(Combination):
    """Stop when one of `stoppers` does."""

    def check(self, state: TrainingState) -> str | None:
        return " ".join(self._reasons(state)) or None


class AllOf(Combination):
    """Stop when all of `stoppers` do at the same check."""

    def check(self, state: TrainingState) -> str | None:
        reasons = self._reasons(state)
        return " ".join(reasons) if len(reasons) == len(self.stoppers_) else None
