"""The rules for a Stopper."""

from collections.abc import Iterable

from torch import nn

from mcr_core.interfaces.stopper import Stopper, TrainingState
from mcr_core.registry.lookup import create
from mcr_core.testing.common import block_mask, expect, random_rows, restored
from mcr_core.training.sources import ArraySource
from mcr_core.training.trainer import Trainer

# A loss that falls, settles and rises again.
LOSSES = [2 * 0.5**check + 0.1 + 0.02 * max(check - 15, 0) for check in range(40)]


def _answers(
    stopper: Stopper, state: TrainingState, losses: Iterable[float], held_out: bool
) -> list[str | None]:
    answers = []
    for loss in losses:
        entry = {"step": 20 * (len(state.history) + 1), "loss": loss}
        if held_out:
            entry["validation"] = loss
        state.history.append(entry)
        answers.append(stopper.check(state))
    return answers


def _started(stopper: Stopper) -> TrainingState:
    state = TrainingState(nn.Linear(2, 2))
    stopper.start(state)
    return state


def answers_with_a_reason(stopper: Stopper) -> None:
    """`check` must give None or a reason in words, even with no held-out rows and no penalty."""
    for held_out in (True, False):
        state = _started(stopper)
        for answer in _answers(stopper, state, LOSSES, held_out):
            expect(answer is None or (isinstance(answer, str) and answer), f"it gave {answer!r}")
        stopper.finish(state)


def starts_afresh(stopper: Stopper) -> None:
    """`start` must forget any earlier run."""
    first, second = (_answers(stopper, _started(stopper), LOSSES, True) for _ in range(2))
    expect(first == second, "the same history got other answers the second time")


def resumes_exactly(stopper: Stopper) -> None:
    """What it remembers must be in names that end in an underscore, so that it is saved."""
    unbroken = _answers(stopper, _started(stopper), LOSSES, True)
    for cut in (3, 18):
        state = _started(stopper)
        answers = _answers(stopper, state, LOSSES[:cut], True)
        answers += _answers(restored(stopper), state, LOSSES[cut:], True)
        expect(answers == unbroken, "a restored copy answered otherwise")


def only_watches(stopper: Stopper) -> None:
    """Until it stops a run, the run must go exactly as it would without it."""
    values = random_rows((6,), 60).numpy()
    values[40:, block_mask((6,))] = float("nan")
    source = ArraySource(values[10:], held_out=values[:10])
    predictor = create("predictor", "core:mlp", hidden=(8,))
    trainer = Trainer(
        predictor, "core:mmd", max_steps=24, check_every=2, progress=False, random_state=0
    )
    with_it = trainer.set_params(stopper=stopper).fit(source).history_
    without = trainer.set_params(stopper="core:budget").fit(source).history_
    for watched, plain in zip(with_it, without, strict=False):
        expect(watched.items() >= plain.items(), f"they parted at step {plain['step']}")


RULES = (answers_with_a_reason, starts_afresh, resumes_exactly, only_watches)
