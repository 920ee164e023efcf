import contextvars
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import torch

from mcr_core import (
    ArraySource,
    BlendImputer,
    MCRError,
    MCRImputer,
    MCRWarning,
    Trainer,
    checkpoints,
    create,
)

PROGRAM = """
import sys, numpy as np
from mcr_core import MCRImputer, checkpoints
with checkpoints(sys.argv[1], seconds=0):
    imputer = MCRImputer(stopper="budget", discrepancy="wasserstein", max_steps=200, random_state=0)
    imputer.fit(np.load(sys.argv[2]))
"""


@pytest.fixture
def steps(monkeypatch):
    """Count the steps taken, and press Ctrl-C after `steps.left` of them."""

    def step(*arguments):
        step.left, step.taken = step.left - 1, step.taken + 1
        if step.left == 0:
            raise KeyboardInterrupt
        return real(*arguments)

    real, step.left, step.taken = Trainer._step, 0, 0
    monkeypatch.setattr(Trainer, "_step", step)
    return step


def interrupted(fit, folder, steps, after):
    steps.left = after
    with pytest.raises(KeyboardInterrupt), checkpoints(folder, seconds=0):
        fit()
    steps.taken = 0


def test_after_ctrl_c_a_blend_resumes_to_the_same_fills(block, tmp_path, steps):
    network = MCRImputer(
        create("predictor", "mlp", hidden=(16,)), discrepancy="wasserstein", max_steps=60
    )

    def fit():
        return BlendImputer(["regression"], network, random_state=0).fit_transform(block[1])

    unbroken, total = fit(), steps.taken
    interrupted(fit, tmp_path, steps, after=105)
    with checkpoints(tmp_path):
        np.testing.assert_array_equal(fit(), unbroken)
    assert steps.taken == total - 100 and not list(tmp_path.iterdir())


@pytest.mark.slow
def test_after_a_kill_it_resumes_to_the_same_weights(block, tmp_path, steps):
    np.save(tmp_path / "data.npy", block[1])
    folder = tmp_path / "checkpoints"
    with subprocess.Popen([sys.executable, "-c", PROGRAM, folder, tmp_path / "data.npy"]) as run:
        while run.poll() is None and not list(folder.glob("*.checkpoint")):
            time.sleep(0.01)
        run.kill()
    assert run.returncode == -signal.SIGKILL
    imputer = MCRImputer(stopper="budget", discrepancy="wasserstein", max_steps=200, random_state=0)
    with checkpoints(folder):
        resumed = imputer.fit(block[1]).predictor_.state_dict()
    assert steps.taken < 200
    torch.testing.assert_close(
        resumed, imputer.fit(block[1]).predictor_.state_dict(), rtol=0, atol=0
    )


def test_a_run_that_had_stopped_takes_no_more_steps(block, tmp_path, steps):
    trainer = Trainer(stopper=create("stopper", "budget", steps=20), weight=0, random_state=0)
    interrupted(
        lambda: [trainer.fit(ArraySource(block[1][n:])) for n in (0, 1)], tmp_path, steps, 25
    )
    with checkpoints(tmp_path):
        assert "budget of 20 steps" in trainer.fit(ArraySource(block[1])).stop_reason_
    assert steps.taken == 0


@pytest.mark.parametrize("change", ["cell", "setting", "seed"])
def test_another_run_starts_afresh(block, tmp_path, steps, change):
    trainer = Trainer(create("predictor", "mlp", hidden=(8,)), "mmd", max_steps=40, random_state=0)
    data = block[1]
    interrupted(lambda: trainer.fit(ArraySource(data)), tmp_path, steps, after=30)
    data[-1, 0] += change == "cell"
    trainer.set_params(random_state=int(change == "seed"), predictor__skip=change != "setting")
    with checkpoints(tmp_path):
        trainer.fit(ArraySource(data))
    assert steps.taken == 40


def test_a_damaged_checkpoint_is_trained_afresh(block, tmp_path, steps):
    trainer = Trainer(max_steps=40, weight=0, random_state=0)
    interrupted(lambda: trainer.fit(ArraySource(block[1])), tmp_path, steps, after=30)
    [file] = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.warns(MCRWarning, match=f"{file.name} is damaged"), checkpoints(tmp_path):
        trainer.fit(ArraySource(block[1]))
    assert steps.taken == 40


def test_a_second_run_cannot_use_the_folder_meanwhile(tmp_path):
    def second_run():
        with checkpoints(tmp_path):
            pass

    with checkpoints(tmp_path):
        second_run()  # as a block within the same run
        with pytest.raises(MCRError, match="Another run"):
            contextvars.Context().run(second_run)
