"""The one training loop: a supervised loss plus a weighted discrepancy.

This is Eq. 4 of Wang and Shahrampour.
"""

import math
import time
from collections.abc import Mapping, Sequence
from copy import deepcopy
from enum import IntEnum
from statistics import fmean
from typing import Self, SupportsFloat

import numpy as np
import torch
from sklearn.base import BaseEstimator
from torch import Tensor

from mcr_core.errors import MCRError, require
from mcr_core.interfaces.batches import BatchSource
from mcr_core.interfaces.game import LARGE_BATCH, Game, compared_rows
from mcr_core.interfaces.networks import Discrepancy, Predictor
from mcr_core.interfaces.stopper import Stopper, TrainingState
from mcr_core.registry.lookup import create
from mcr_core.runtime.distributed import ProcessGroup
from mcr_core.runtime.progress import progress_bar
from mcr_core.runtime.randomness import (
    Seed,
    draw_seed,
    generator,
    repeatable_convolutions,
    torch_seed,
)
from mcr_core.storage.state import State
from mcr_core.training.checkpoints import ACTIVE, Checkpoint
from mcr_core.training.devices import choose_device

# A process takes at least this many rows of a batch. Fewer would tell a discrepancy too little.
MIN_PROCESS_ROWS = 16


class RandomStream(IntEnum):
    """Each use of randomness has its own, so that the penalty changes no supervised batch."""

    WEIGHTS = 0
    CRITIC = 1
    SUPERVISED = 2
    PENALTY = 3
    VALIDATION = 4


class Trainer(BaseEstimator):
    """Train a copy of `predictor` with AdamW on the batches of a source.

    Parameters
    ----------
    predictor, discrepancy, stopper : str or instance
    weight : float
        Of the discrepancy in the loss: the paper's lambda_d. At 0 training is purely supervised.
    penalty_every : int
        To save time, a discrepancy with no critic is applied once in this many steps, with that
        many times the weight. A critic needs every step to keep up.
    max_steps : int
        A limit that holds whatever the stopper says.
    batch_size, learning_rate, weight_decay : int, float, float
        The rows of a step, and AdamW's settings.
    check_every : int
        Steps between entries of the history, each of which the stopper reads.
    averaging : float
        Decay of a moving average of the weights, which is what gets validated and returned; 0 for
        none.
    device : str
        "auto" takes a CUDA GPU if one works, and otherwise the CPU.
    distributed : bool
        Under torchrun, split each batch among the processes, all of which must call `fit`. Each
        may be given its own share of the data as its source.

    Attributes
    ----------
    predictor_ : Predictor
        Trained, and in evaluation mode.
    history_ : list of dict
        One entry a check.
    stop_reason_ : str

    Examples
    --------
    >>> from mcr_core import ArraySource
    >>> values = np.linspace(-1, 1, 40)[:, None] * [1, -1]
    >>> values[::2, 1] = np.nan
    >>> trainer = Trainer(stopper="budget", max_steps=10, random_state=0)
    >>> trainer.fit(ArraySource(values)).history_[-1]["step"]
    10
    """

    def __init__(
        self,
        predictor: str | Predictor = "core:mlp",
        discrepancy: str | Discrepancy = "core:sinkhorn",
        stopper: str | Stopper = "core:validation",
        *,
        weight: float = 0.03,
        penalty_every: int = 1,
        max_steps: int = 2000,
        batch_size: int = 128,
        learning_rate: float = 3e-3,
        weight_decay: float = 0.01,
        check_every: int = 20,
        averaging: float = 0.0,
        device: str = "auto",
        distributed: bool = True,
        progress: bool = True,
        random_state: Seed = None,
    ) -> None:
        self.predictor = predictor
        self.discrepancy = discrepancy
        self.stopper = stopper
        self.weight = weight
        self.penalty_every = penalty_every
        self.max_steps = max_steps
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.check_every = check_every
        self.averaging = averaging
        self.device = device
        self.distributed = distributed
        self.progress = progress
        self.random_state = random_state

    def fit(
        self,
        source: BatchSource,
        state: State | None = None,
        *,
        weights: Mapping[str, Tensor] | None = None,
    ) -> Self:
        """Train from the start, or go on from the `export_state` of an earlier run.

        `weights`, a predictor's `state_dict`, replaces the random start of a new run.
        """
        self._check_settings()
        self._processes = ProcessGroup.join() if self.distributed else ProcessGroup()
        self._seed = state["seed"] if state else self._common_seed()

        checkpoint = None
        saved: State = {}
        if ACTIVE.get():
            checkpoint = Checkpoint.of(self._identity(source, weights, state))
            if checkpoint and self._processes.rank == 0:
                saved = checkpoint.read()
            saved = self._processes.broadcast(saved)

        self._assemble(source, weights)
        state = saved.get("state", state)
        if state:
            self._restore(deepcopy(state))
        else:
            self._stopper.start(self._state)
        self.history_ = self._state.history
        reason = saved.get("reason") or self._train(source, checkpoint)
        self.stop_reason_ = reason or f"Reached the limit of {self.max_steps} steps."

        # Stoppers may roll the result back. The live weights stay as they are, for resuming.
        self.predictor_ = deepcopy(self._average)
        self._stopper.finish(TrainingState(self.predictor_, self.history_, self._state.seconds))
        return self

    def export_state(self) -> State:
        """All that `fit` needs to go on exactly as an unbroken run would."""
        state = {
            "seed": self._seed,
            "optimiser": self._optimiser.state_dict(),
            "history": self._state.history,
            "seconds": self._state.seconds,
        }
        for name, part in self._parts.items():
            state[name] = part.export_state()
        return deepcopy(state)

    def _train(self, source: BatchSource, checkpoint: Checkpoint | None) -> str | None:
        """Train from check to check. Give the stopper's reason, or None at `max_steps`."""
        step = int(self.history_[-1]["step"]) if self.history_ else 0
        started = time.monotonic() - self._state.seconds
        is_first_process = self._processes.rank == 0
        reason = None
        with progress_bar(self.max_steps, self.progress and is_first_process) as show:
            while not reason and step < self.max_steps:
                steps = range(step, min(step + self.check_every, self.max_steps))
                with torch.enable_grad(), self._processes.sharing_gradients():
                    self.history_.append(self._run(source, steps))
                    self._state.seconds = self._processes.broadcast(time.monotonic() - started)
                    reason = self._processes.broadcast(self._stopper.check(self._state))
                step = steps.stop
                show(step, f"step {step}, loss {self.history_[-1]['loss']:.4g}")
                has_ended = reason or step == self.max_steps
                if checkpoint and is_first_process and (has_ended or checkpoint.is_due):
                    checkpoint.write({"state": self.export_state(), "reason": reason})
        return reason

    def _run(self, source: BatchSource, steps: range) -> dict[str, float]:
        """Take some steps, and return their entry in the history."""
        entry = _means([self._step(source, step) for step in steps])
        self._processes.average([*self._predictor.buffers(), *self._average.buffers()])
        if held_out := source.held_out():
            seed = draw_seed(self._rng(RandomStream.VALIDATION))
            with torch.no_grad(), torch_seed(seed, self._device):
                entry["validation"] = self._average.loss(held_out.to(self._device)).item()
        entry = _means(self._processes.all_gather(entry))
        for name, value in entry.items():
            if not math.isfinite(value):
                raise MCRError(
                    f"Training diverged: the {name} was {value} by step {steps.stop}. Lower the "
                    "learning rate or the weight, and check the data for huge values."
                )
        return {"step": steps.stop, **entry}

    def _step(self, source: BatchSource, step: int) -> dict[str, Tensor]:
        """Take one step on Eq. 4, and return its terms."""
        rng = self._rng(RandomStream.SUPERVISED, step)
        complete = source.complete(self._batch_rows, rng).to(self._device)
        with torch_seed(draw_seed(rng), self._device):
            total = self._predictor.loss(complete)
        terms = {"loss": total.detach()}

        game = self._state.game
        if game and step % self._penalty_period == 0:
            rng = self._rng(RandomStream.PENALTY, step)
            batches = game.compared(complete, rng, self._batch_rows)
            with torch_seed(draw_seed(rng), self._device):
                real, imputed = compared_rows(self._predictor, *batches)
                game.discrepancy.update(real, imputed.detach())
                distance = game.discrepancy(real, imputed)
            total = total + self._penalty_period * self.weight * distance
            terms["distance"] = distance.detach()

        self._optimiser.zero_grad()
        with repeatable_convolutions(self._device):
            total.backward(inputs=self._trained_weights)  # a critic's gradient would be wasted
        self._optimiser.step()

        # The average forgets quickly at first, so that it does not cling to the random start.
        rate = max(1 - self.averaging, 4 / (step + 4))
        for averaged, live in zip(self._averaged_tensors, self._live_tensors, strict=True):
            if live.is_floating_point():
                averaged.lerp_(live, rate)
            else:
                averaged.copy_(live)
        return terms

    def _check_settings(self) -> None:
        require(0 <= self.weight < math.inf, "weight", self.weight, "a number from 0 up")
        require(0 <= self.averaging < 1, "averaging", self.averaging, "from 0 to below 1")
        for name in ("max_steps", "batch_size", "learning_rate", "check_every", "penalty_every"):
            require(getattr(self, name) > 0, name, getattr(self, name), "above 0")

    def _common_seed(self) -> int:
        seeds = self._processes.all_gather(draw_seed(generator(self.random_state)))
        if self.random_state is not None and len(set(seeds)) > 1:
            raise MCRError(
                "The processes have different seeds, so each would train on rows that another "
                "holds out. Give all the same random_state."
            )
        return seeds[0]

    def _rng(self, stream: RandomStream, step: int = 0) -> np.random.Generator:
        """Processes differ in their batches, and in nothing else."""
        draws_batches = stream in (RandomStream.SUPERVISED, RandomStream.PENALTY)
        rank = self._processes.rank if draws_batches else 0
        return np.random.default_rng([self._seed, stream, step, rank])

    def _identity(self, source: BatchSource, *starts: object) -> list[object]:
        """What tells this run's checkpoint from others: its settings, its start and its data.

        Of a source with no `contents`, only a sample of the data can be seen.
        """
        rng = np.random.default_rng(0)
        batches = [source.complete(LARGE_BATCH, rng), source.held_out()]
        if source.n_incomplete:
            batches.append(source.incomplete(LARGE_BATCH, rng))
        data = getattr(source, "contents", None), [list(batch or ()) for batch in batches]
        settings = self.get_params() | {"random_state": self._seed, "progress": None}
        # A component's own settings are listed after it.
        texts = [
            type(value).__name__ if hasattr(value, "kind") else repr(value)
            for value in settings.values()
        ]
        counts = source.n_complete, source.n_incomplete, self._processes.size
        return [texts, starts, counts, data]

    def _assemble(self, source: BatchSource, weights: Mapping[str, Tensor] | None) -> None:
        """Build the components, as they are before the first step."""
        self._device = choose_device(self.device)
        share = math.ceil(self.batch_size / self._processes.size)
        self._batch_rows = min(max(share, MIN_PROCESS_ROWS), self.batch_size)

        with torch_seed(draw_seed(self._rng(RandomStream.WEIGHTS))):
            self._predictor = create("predictor", self.predictor).setup(source.layout)
        if weights is not None:
            self._predictor.load_state_dict(weights)
        self._average = deepcopy(self._predictor).eval()
        self._stopper = create("stopper", self.stopper)
        self._state = TrainingState(self._average)
        self._parts = {
            "predictor": self._predictor,
            "average": self._average,
            "stopper": self._stopper,
        }

        discrepancy = create("discrepancy", self.discrepancy)
        if self.weight and all(self._processes.all_gather(source.n_incomplete)):
            with torch_seed(draw_seed(self._rng(RandomStream.CRITIC))):
                self._parts["discrepancy"] = discrepancy.setup(source.layout)
            settings = self._batch_rows, self.learning_rate, self._device
            self._state.game = Game(self._predictor, discrepancy, source, *settings)
            self._penalty_period = 1 if discrepancy.has_critic else self.penalty_every
        self._move_to_device()

    def _restore(self, state: State) -> None:
        for name, part in self._parts.items():
            part.restore_state(state[name])
        self._move_to_device()
        self._optimiser.load_state_dict(state["optimiser"])
        self._state.history = state["history"]
        self._state.seconds = state["seconds"]

    def _move_to_device(self) -> None:
        """Move the networks, and then make all that refers to their tensors."""
        for name in self._parts.keys() - {"stopper"}:
            self._parts[name].to(self._device)
        weights = self._predictor.parameters()
        self._trained_weights = [weight for weight in weights if weight.requires_grad]
        self._optimiser = torch.optim.AdamW(
            self._trained_weights, self.learning_rate, weight_decay=self.weight_decay, fused=True
        )
        self._live_tensors = list(self._predictor.state_dict().values())
        self._averaged_tensors = list(self._average.state_dict().values())


def _means(entries: Sequence[Mapping[str, SupportsFloat]]) -> dict[str, float]:
    """The mean of each term, over the entries that have it."""
    values: dict[str, list[float]] = {}
    for entry in entries:
        for name, value in entry.items():
            values.setdefault(name, []).append(float(value))
    return {name: fmean(values[name]) for name in values}
