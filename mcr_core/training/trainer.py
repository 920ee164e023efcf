"""The one training loop: supervised loss plus a weighted discrepancy (Eq. 4)."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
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
from mcr_core.runtime.randomness import Seed, draw_seed, generator, torch_seed
from mcr_core.storage.state import State
from mcr_core.training.checkpoints import ACTIVE
from mcr_core.training.devices import choose_device

# Each use of randomness has its own stream, so the penalty changes nothing but the gradient.
WEIGHTS, CRITIC, SUPERVISED, PENALTY, VALIDATION = range(5)
MIN_SHARE = 16  # rows of a batch for one process; fewer would tell a discrepancy too little


class Trainer(BaseEstimator):
    """Train a copy of `predictor` with AdamW on the batches of a source.

    Parameters
    ----------
    predictor, discrepancy, stopper : str or instance
    weight : float
        lambda_d. At 0 the discrepancy is never built, and training is purely supervised.
    penalty_every : int
        To save time, a discrepancy with no critic is applied once in this many steps, with that
        many times the weight. A critic needs every step to keep up.
    max_steps : int
        A limit that holds whatever the stopper says.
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
        self._seed, folder = state["seed"] if state else self._common_seed(), ACTIVE.get()
        saved: State = {}
        if folder:
            file = folder.file_for(self._identity(source, weights, state))
            saved = self._processes.broadcast({} if self._processes.rank else folder.read(file))
        self._assemble(source, weights)
        if state := saved.get("state", state):
            self._restore(deepcopy(state))
        else:
            self._stopper.start(self._state)
        self.history_, self._reason = self._state.history, saved.get("reason")
        for ended in self._checks(source):
            if folder and self._processes.rank == 0 and (ended or folder.is_due):
                folder.write(file, {"state": self.export_state(), "reason": self._reason})
        self.stop_reason_ = self._reason or f"Reached the limit of {self.max_steps} steps."
        # Stoppers may roll the result back; the live weights stay as they are, for resuming.
        self.predictor_ = deepcopy(self._average)
        self._stopper.finish(TrainingState(self.predictor_, self.history_, self._state.seconds))
        return self

    def _common_seed(self) -> int:
        seeds = self._processes.all_gather(draw_seed(generator(self.random_state)))
        if self.random_state is not None and len(set(seeds)) > 1:
            raise MCRError(
                "The processes have different seeds, so each would train on rows that another "
                "holds out. Give all the same random_state."
            )
        return seeds[0]

    def _checks(self, source: BatchSource) -> Iterator[bool]:
        """Train from one check to the next, and yield whether it was the last."""
        step = int(self.history_[-1]["step"]) if self.history_ else 0
        started, processes = time.monotonic() - self._state.seconds, self._processes
        with progress_bar(self.max_steps, self.progress and processes.rank == 0) as show:
            while not self._reason and step < self.max_steps:
                steps = range(step, min(step + self.check_every, self.max_steps))
                with torch.enable_grad(), processes.sharing_gradients():
                    self.history_.append(self._run(source, steps))
                    step, self._state.seconds = (
                        steps.stop,
                        processes.broadcast(time.monotonic() - started),
                    )
                    self._reason = processes.broadcast(self._stopper.check(self._state))
                show(step, f"step {step}, loss {self.history_[-1]['loss']:.4g}")
                yield bool(self._reason) or step == self.max_steps

    def _identity(self, source: BatchSource, *starts: object) -> list[object]:
        """The settings, the start and the data, of which a source may show only a sample."""
        rng = np.random.default_rng(0)
        batches = [source.complete(LARGE_BATCH, rng), source.held_out()]
        batches += [source.incomplete(LARGE_BATCH, rng)] if source.n_incomplete else []
        settings = self.get_params() | {"random_state": self._seed, "progress": None}
        texts = [type(x).__name__ if hasattr(x, "kind") else repr(x) for x in settings.values()]
        counts = source.n_complete, source.n_incomplete, self._processes.size
        data = getattr(source, "contents", None), [list(batch or ()) for batch in batches]
        return [texts, starts, counts, data]

    def export_state(self) -> State:
        """All that `fit` needs to go on exactly as an unbroken run would."""
        parts = {name: part.export_state() for name, part in self._parts.items()}
        progress = {"history": self._state.history, "seconds": self._state.seconds}
        optimiser = self._optimiser.state_dict()
        return deepcopy({"seed": self._seed, "optimiser": optimiser, **progress, **parts})

    def _restore(self, state: State) -> None:
        for name, part in self._parts.items():
            part.restore_state(state[name])
        self._place()
        self._optimiser.load_state_dict(state["optimiser"])
        self._state.history, self._state.seconds = state["history"], state["seconds"]

    def _check_settings(self) -> None:
        require(0 <= self.weight < math.inf, "weight", self.weight, "a number from 0 up")
        require(0 <= self.averaging < 1, "averaging", self.averaging, "from 0 to below 1")
        for name in ("max_steps", "batch_size", "learning_rate", "check_every", "penalty_every"):
            require(getattr(self, name) > 0, name, getattr(self, name), "above 0")

    def _assemble(self, source: BatchSource, weights: Mapping[str, Tensor] | None) -> None:
        self._device = choose_device(self.device)
        share = math.ceil(self.batch_size / self._processes.size)
        self._rows = min(max(share, MIN_SHARE), self.batch_size)
        with torch_seed(draw_seed(self._stream(WEIGHTS))):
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
            with torch_seed(draw_seed(self._stream(CRITIC))):
                self._parts["discrepancy"] = discrepancy.setup(source.layout)
            settings = self._rows, self.learning_rate, self._device
            self._state.game = Game(self._predictor, discrepancy, source, *settings)
            self._period = 1 if discrepancy.has_critic else self.penalty_every
        self._place()

    def _place(self) -> None:
        for name in self._parts.keys() - {"stopper"}:
            self._parts[name].to(self._device)
        self._trained = [weight for weight in self._predictor.parameters() if weight.requires_grad]
        self._optimiser = torch.optim.AdamW(
            self._trained,
            self.learning_rate,
            weight_decay=self.weight_decay,
            fused=True,
        )
        self._live, self._averaged = (
            list(model.state_dict().values()) for model in (self._predictor, self._average)
        )

    def _stream(self, use: int, step: int = 0) -> np.random.Generator:
        rank = self._processes.rank if use in (SUPERVISED, PENALTY) else 0
        return np.random.default_rng([self._seed, use, step, rank])

    def _run(self, source: BatchSource, steps: range) -> dict[str, float]:
        """Take some steps, and return their entry in the history."""
        entry = _means([self._step(source, step) for step in steps])
        self._processes.average([*self._predictor.buffers(), *self._average.buffers()])
        if batch := source.held_out():
            with torch.no_grad(), torch_seed(draw_seed(self._stream(VALIDATION)), self._device):
                entry["validation"] = self._average.loss(batch.to(self._device)).item()
        entry = _means(self._processes.all_gather(entry))
        for name, value in entry.items():
            if not math.isfinite(value):
                raise MCRError(
                    f"Training diverged: the {name} was {value} by step {steps.stop}. Lower the "
                    "learning rate or the weight, and check the data for huge values."
                )
        return {"step": steps.stop, **entry}

    def _step(self, source: BatchSource, step: int) -> dict[str, Tensor]:
        rng = self._stream(SUPERVISED, step)
        complete = source.complete(self._rows, rng).to(self._device)
        with torch_seed(draw_seed(rng), self._device):
            total = self._predictor.loss(complete)
        measured = {"loss": total.detach()}
        if (game := self._state.game) and step % self._period == 0:
            rng = self._stream(PENALTY, step)
            batches = game.compared(complete, rng, self._rows)
            with torch_seed(draw_seed(rng), self._device):
                real, imputed = compared_rows(self._predictor, *batches)
                game.discrepancy.update(real, imputed.detach())
                distance = game.discrepancy(real, imputed)
            total = total + self._period * self.weight * distance
            measured["distance"] = distance.detach()
        self._optimiser.zero_grad()
        total.backward(inputs=self._trained)  # a critic's gradient would be wasted
        self._optimiser.step()
        # The average forgets quickly at first, so that it does not cling to the random start.
        rate = max(1 - self.averaging, 4 / (step + 4))
        for averaged, live in zip(self._averaged, self._live, strict=True):
            averaged.lerp_(live, rate) if live.is_floating_point() else averaged.copy_(live)
        return measured


def _means(entries: Sequence[Mapping[str, SupportsFloat]]) -> dict[str, float]:
    names = dict.fromkeys(name for each in entries for name in each)
    return {name: fmean(float(each[name]) for each in entries if name in each) for name in names}
