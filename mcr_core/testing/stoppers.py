"""The rules for a Stopper."""

from collections.abc import Iterable
from typing import Any

from torch import nn

from mcr_core.interfaces.stopper import TrainingState
from mcr_core.registry.lookup import create
from mcr_core.testing.common import block, expect, restored, rows
from mcr_core.training.sources import ArraySource
from mcr_core.training.trainer import Trainer

# A loss that falls, settles and rises again.
LOSSES = [2 * 0.5**check + 0.1 + 0.02 * max(check - 15, 0) for check in range(40)]


def _answers(stopper: Any, state: TrainingState, losses: Iterable[float], held_out: bool) -> list:
    answers = []
    for loss in losses:
        entry = {"step": 20 * (len(state.history) + 1), "loss": loss}
        state.history.append(entry | ({"validation": loss} if held_out else {}))
        answers.append(stopper.check(state))
    return answers


def _started(stopper: Any) -> TrainingState:
    stopper.start(state := TrainingState(nn.Linear(2, 2)))
    return state


def answers_with_a_reason(stopper: Any) -> None:
    """`check` must give None or a reason in words, even with no held-out rows and no penalty."""
    for held_out in (True, False):
        for answer in _answers(stopper, state := _started(stopper), LOSSES, held_out):
            expect(answer is None or (isinstance(answer, str) and answer), f"it gave {answer!r}")
        stopper.finish(state)


def starts_afresh(stopper: Any) -> None:
    """`start` must forget any earlier run."""
    first, second = (_answers(stopper, _started(stopper), LOSSES, True) for _ in range(2))
    expect(first == second, "the same history got other answers the second time")


def resumes_exactly(stopper: Any) -> None:
    """What it remembers must be in names that end in an underscore, so that it is saved."""
    unbroken = _answers(stopper, _started(stopper), LOSSES, True)
    for cut in (3, 18):
        answers = _answers(stopper, state := _started(stopper), LOSSES[:cut], True)
        answers += _answers(restored(stopper), state, LOSSES[cut:], True)
        expect(answers == unbroken, "a restored copy answered otherwise")


def only_watches(stopper: Any) -> None:
    """Until it stops a run, the run must go exactly as it would without it."""
    values = rows((6,), 60).numpy()
    values[40:, block((6,))] = float("nan")
    source, predictor = ArraySource(values[10:], values[:10]), create("predictor", "core:mlp")
    runs = [
        Trainer(predictor, "core:mmd", each, max_steps=24, check_every=2, progress=False)
        .set_params(predictor__hidden=(8,), random_state=0)
        .fit(source)
        for each in (stopper, "core:budget")
    ]
    for watched, plain in zip(*(run.history_ for run in runs), strict=False):
        expect(watched.items() >= plain.items(), f"they parted at step {plain['step']}")


RULES = (answers_with_a_reason, starts_afresh, resumes_exactly, only_watches)
