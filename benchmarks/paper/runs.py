"""One training run of the paper's network on the paper's generator, through the public API."""

import warnings
from dataclasses import dataclass, replace
from math import ceil

import numpy as np
import torch

from mcr_core import MCRWarning, Stopper, Trainer, TrainingState, create
from problem import CRITIC_WIDTHS, INPUTS, PaperPredictor, Problem, rmse, with_gaps

BATCH_SIZE = 100
# The paper's loss has settled once it moves by less than this over so many epochs.
SETTLED = 5e-5
SETTLED_EPOCHS = 5
# Epochs between the points of a curve of test errors.
CURVE_EVERY = 10


@dataclass(frozen=True)
class Run:
    """The defaults are Table IV's."""

    scale: str = "unscaled"
    seed: int = 0
    n: int = 100
    ratio: int = 20  # m / n
    shift: float = 0
    width: int = 64
    depth: int = 2
    distance: str = "wasserstein"
    weight: float = 0.01
    plain_rate: float = 0.002  # the paper's alpha_1, for the run without MCR
    rate: float = 0.0015
    critic_rate: float = 0.0015
    decay: float = 0.01
    epochs: int = 4000
    watched: bool = False

    @property
    def plain(self) -> "Run":
        """Without MCR. What only the penalty reads is reset, so that runs share their baselines."""
        unread = {name: getattr(Run, name) for name in ("ratio", "shift", "distance")}
        return replace(self, weight=0, rate=self.plain_rate, **unread)

    @property
    def problem(self) -> Problem:
        return Problem.generate(self.seed, self.scale, self.n, self.n * self.ratio, self.shift)


class Watcher(Stopper):
    """Notes the test error, and the epoch at which Algorithm 1 would stop. It never stops a run."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    def start(self, state: TrainingState) -> None:
        self.stopped_ = False
        self.probe_ = create("stopper", "duality-gap", watch_only=True)
        self.probe_.start(state)

    def check(self, state: TrainingState) -> None:
        entry = state.history[-1]
        losses = [past["loss"] for past in state.history[-SETTLED_EPOCHS:]]
        if entry["step"] % CURVE_EVERY == 0:
            entry["test"] = self.problem.error(state.model)
        settled = len(losses) == SETTLED_EPOCHS and np.ptp(losses) < SETTLED
        if state.game and settled and not self.stopped_:
            self.probe_.check(state)
            self.stopped_ = entry["gap"] <= entry["threshold"]
            entry["stop"] = self.stopped_


class ShiftGauge(Stopper):
    """Notes Eq. 12's xi when the run ends, and whether Eq. 14 then warns."""

    def start(self, state: TrainingState) -> None:
        self.state_ = state

    def check(self, state: TrainingState) -> None:
        return None

    def finish(self, state: TrainingState) -> None:
        if self.state_.game:
            probe = create("stopper", "duality-gap", watch_only=True)
            probe.start(self.state_)
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", MCRWarning)
                probe.check(self.state_)
            state.history[-1].update(xi=probe.xi_, warned=bool(caught))


def train(run: Run) -> tuple[float, list[dict[str, float]]]:
    """The test RMSE of the weights that validated best, and the history."""
    torch.set_num_threads(1)
    problem = run.problem
    critic = create("critic", "mlp", hidden=CRITIC_WIDTHS)
    settings = {
        "wasserstein": {"critic": critic, "learning_rate": run.critic_rate},
        "mmd": {"bandwidth": 1},
    }
    observer = Watcher(problem) if run.watched else ShiftGauge()
    stoppers = [create("stopper", "validation", patience=None), observer]
    trainer = Trainer(
        PaperPredictor(run.width, run.depth),
        create("discrepancy", run.distance, **settings[run.distance]),
        create("stopper", "any", stoppers=stoppers),
        weight=run.weight,
        max_steps=run.epochs * ceil(run.n / BATCH_SIZE),
        batch_size=min(run.n, BATCH_SIZE),
        learning_rate=run.rate,
        weight_decay=run.decay,
        check_every=1 if run.watched else 10,
        device="cpu",
        progress=False,
        random_state=run.seed,
    ).fit(problem.source)
    return problem.error(trainer.predictor_), trainer.history_


def reference_error(imputer: str, run: Run) -> float:
    problem = run.problem
    model = create("imputer", imputer).fit(problem.table)
    filled = model.transform(with_gaps(problem.test).numpy())
    return rmse(torch.from_numpy(filled[:, INPUTS:]), problem.test)
