import math

import numpy as np
import pytest
import torch
from torch import nn

from mcr_core import ArraySource, Layout, MCRWarning, Trainer, TrainingState, create
from mcr_core.components.duality_gap import benefit
from mcr_core.interfaces.game import Game
from mcr_core.validation.size import calibrated_shift


def replay(stopper, losses, key="validation"):
    """Feed a stopper some losses; the model's one weight is the number of the check."""
    state = TrainingState(nn.Linear(1, 1, bias=False))
    stopper.start(state)
    for step, loss in enumerate(losses, 1):
        nn.init.constant_(state.model.weight, step)
        state.history.append({"step": step, "loss": 1.0, key: loss})
        state.seconds = 2.0 * step
        if reason := stopper.check(state):
            break
    stopper.finish(state)
    return step, reason, state.model.weight.item()


def test_validation_waits_and_restores_the_best_weights():
    step, reason, weight = replay(
        create("stopper", "validation", patience=2), [5, 3, 4, 2, 3, 3, 0]
    )
    assert (step, weight) == (6, 4)
    assert "step 4" in reason


@pytest.mark.parametrize("budget, last", [({"steps": 3}, 3), ({"seconds": 7}, 4)])
def test_budget(budget, last):
    assert replay(create("stopper", "budget", **budget), [1] * 9)[0] == last


@pytest.mark.parametrize("name, last", [("any", 2), ("all", 5)])
def test_combinations(name, last):
    parts = [create("stopper", "budget", steps=5), create("stopper", "validation", patience=1)]
    assert replay(create("stopper", name, stoppers=parts), [1, 2, 3, 4, 5, 6])[::2] == (last, 1)


def test_the_gap_is_not_tested_before_the_loss_settles():
    losses = [8, 4, 2, 1, 1, 1, 1, 1]
    assert replay(create("stopper", "duality-gap", patience=3), losses, "loss")[0] == 7


def test_eq_13_is_eq_11_solved_for_the_gap():
    n, m, delta = 100, 2000, 3 * 2 * 5 * math.sqrt(2 * math.log(20))
    expected = (m + n) / m * delta * (1 / math.sqrt(n) - 1 / math.sqrt(m + n))
    assert benefit(2, 5, n, m, 0.05) == pytest.approx(expected)


@pytest.mark.parametrize("shift, low, high", [(0, 0, 0.05), (3, 2.7, 3.1)])
def test_xi_is_calibrated_to_zero_without_a_shift(shift, low, high):
    rng = np.random.default_rng(0)
    complete, incomplete = (torch.tensor(rng.normal(size=(n, 1))) for n in (400, 2000))
    measure = create("discrepancy", "wasserstein").setup(Layout((9,))).measure
    assert low <= calibrated_shift(measure, complete, incomplete + shift, rng) <= high


def game(holed, discrepancy):
    source = ArraySource(holed)
    parts = create("predictor", "mlp", dropout=0), create("discrepancy", discrepancy)
    return Game(
        *(part.setup(source.layout) for part in parts), source, 64, 3e-3, torch.device("cpu")
    )


def test_epsilon_sums_over_the_missing_features(block):
    contest = game(block[1], "mmd")
    batch, _ = contest.sample(np.random.default_rng(0))
    errors = (contest.predictor(batch.inputs, batch.given) - batch.values)[:, 4:]
    assert contest.row_loss(batch) == pytest.approx(errors.square().sum(dim=1).mean().item())


def test_without_a_critic_the_gap_is_the_distance(block):
    contest = game(block[1], "mmd")
    complete, incomplete = contest.sample(np.random.default_rng(0))
    guess = contest.predictor(incomplete.inputs, incomplete.given)
    distance = contest.discrepancy(
        complete.values, incomplete.values.where(incomplete.given, guess)
    )
    assert contest.gap(5, np.random.default_rng(0)) == pytest.approx(distance.item(), rel=1e-3)


def test_the_probe_moves_the_predictor_towards_the_real_rows(block):
    # The critic is frozen at the outputs' sum, so all of the gap is the predictor's to close.
    contest = game(block[1] + [0, 0, 0, 0, 3, 3, 3], "wasserstein")
    contest.discrepancy.update = lambda real, imputed: None
    contest.discrepancy.forward = lambda a, b: (
        a[:, 4:].sum(dim=1).mean() - b[:, 4:].sum(dim=1).mean()
    )
    assert contest.gap(8, np.random.default_rng(0)) > 2


def run(holed, discrepancy, **source):
    stopper = create("stopper", "duality-gap", tolerance=0.5, patience=1)
    trainer = Trainer("mlp", discrepancy, stopper, weight=0.01, max_steps=60, random_state=0)
    return trainer.fit(ArraySource(holed, **source))


def test_the_reason_gives_both_sides_of_eq_13(block):
    trainer = run(block[1], "wasserstein")
    last = trainer.history_[-1]
    assert 0 <= last["gap"] <= last["threshold"]
    assert (
        f"gap {last['gap']:.3g} is within Eq. 13's {last['threshold']:.3g}" in trainer.stop_reason_
    )
    assert "critic" not in trainer.stop_reason_


def test_the_reason_says_what_was_left_out(block):
    holed = np.hstack([block[1], np.eye(2)[np.arange(400) % 2]])
    reason = run(holed, "sinkhorn", one_hot=[(7, 8)]).stop_reason_
    assert "no critic" in reason and "No (C, alpha)" in reason


def test_eq_14_warns_of_a_huge_shift(block):
    block[1][150:, :4] += 30
    with pytest.warns(MCRWarning, match="Eq. 14"):
        assert "limit" in run(block[1], "sinkhorn").stop_reason_
