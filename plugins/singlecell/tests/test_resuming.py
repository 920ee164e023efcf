"""MultiVI goes on from a checkpoint to the result of an unbroken run."""

import re
import signal
import subprocess
import sys
from itertools import groupby

import pandas as pd
import pytest
import torch
from lightning import Callback
from numpy.testing import assert_array_equal

from mcr_core import checkpoints, create, torch_seed
from mcr_core.training.devices import choose_device
from mcr_singlecell import MCRMultiVI, read, simulate

pytestmark = pytest.mark.filterwarnings("ignore:::(mudata|anndata|scvi|lightning|torch)")


class Failing(Callback):
    """Lists the epochs that it sees, and fails in the middle of one."""

    def __init__(self, epoch=None):
        self.epoch, self.seen = epoch, []

    def on_train_batch_end(self, trainer, plan, outputs, batch, index):
        if index == 0:
            self.seen.append(trainer.current_epoch)
        if trainer.current_epoch == self.epoch:
            raise InterruptedError


def mosaic(seed=0):
    """60 paired cells, 70 with RNA alone and 70 with proteins alone."""
    cells = simulate(200, 200, random_state=seed)
    return cells["rna"][:130].copy(), cells["protein"][70:].copy()


def trained(callback, seed=0, **settings):
    """With every part that has a state: critics, a batch classifier, schedules and stoppers."""
    stoppers = ["validation", create("stopper", "budget", steps=12)]
    usual = {
        "discrepancy": "wasserstein",
        "stopper": create("stopper", "any", stoppers=stoppers),
        "plan_kwargs": {"reduce_lr_on_plateau": True, "lr_patience": 0, "lr_threshold": 1e9},
        "n_epochs_kl_warmup": None,
        "n_steps_kl_warmup": 20,
        "batch_size": 64,
        "shuffle_set_split": False,
        "enable_progress_bar": False,
    }
    with torch_seed(0, choose_device("auto")):
        model = MCRMultiVI(MCRMultiVI.prepare(*mosaic(seed), batch_key="batch"))
        model.train(9, callbacks=[callback], **usual | settings)
    return model


def test_training_resumes_exactly(tmp_path, monkeypatch):
    monkeypatch.delattr(torch, "save")
    unbroken, second, third = trained(Failing()), Failing(), Failing()
    with pytest.raises(InterruptedError), checkpoints(tmp_path, seconds=0):
        trained(Failing(epoch=2))
    with checkpoints(tmp_path):
        resumed = trained(second), trained(third)
    assert (second.seen, third.seen) == ([2, 3], [])
    assert not list(tmp_path.iterdir())
    for model in resumed:
        weights = model.module.state_dict(), unbroken.module.state_dict()
        torch.testing.assert_close(*weights, rtol=0, atol=0)
        assert model.mcr_history == unbroken.mcr_history
        assert model.stop_reason == unbroken.stop_reason
        for name, table in unbroken.history.items():
            pd.testing.assert_frame_equal(model.history[name], table, check_dtype=False)


@pytest.mark.parametrize(
    "change",
    [{"seed": 1}, {"lr": 0.01}, {"discrepancy": create("discrepancy", "wasserstein", steps=2)}],
)
def test_other_data_or_settings_start_afresh(tmp_path, change):
    for settings in ({}, change):
        with pytest.raises(InterruptedError), checkpoints(tmp_path, seconds=0):
            trained(callback := Failing(epoch=1), **settings)
        assert callback.seen == [0, 1]


PROGRAM = """
import os, signal, sys
from mcr_core.cli import main
from mcr_core.training.checkpoints import CheckpointFolder
from mcr_singlecell.multivi.plan import PenaltyCallback

CheckpointFolder.is_due = True

def note(self, trainer, *_):
    print("epoch", trainer.current_epoch, flush=True)
    if self.penalty and trainer.current_epoch == int(sys.argv[1]):
        os.kill(os.getpid(), signal.SIGKILL)

PenaltyCallback.on_train_batch_end = note
main(sys.argv[2:])
"""


@pytest.mark.skipif(sys.platform == "win32", reason="it needs SIGKILL")
def test_the_command_resumes_after_a_kill(tmp_path, monkeypatch):
    """Each run has a fresh process, since what other tests leave in this one can move last bits."""
    monkeypatch.chdir(tmp_path)
    for name, adata in zip(("rna", "protein"), mosaic(), strict=True):
        adata.write_h5ad(f"{name}.h5ad")
    command = "singlecell", "rna.h5ad", "protein.h5ad", "--method", "multivi", "--max-epochs", "5"
    resumable = *command, "--checkpoints", "progress", "-o", "resumed.h5ad"

    def run(fatal_epoch, *arguments):
        program = [sys.executable, "-c", PROGRAM, str(fatal_epoch), *arguments]
        done = subprocess.run(program, capture_output=True, text=True)
        epochs = re.findall(r"epoch (\d)", done.stdout)
        return done.returncode, "".join(epoch for epoch, _ in groupby(epochs))

    # The control is trained first, and is not trained again.
    assert run(3, *resumable) == (-signal.SIGKILL, "01234" + "0123")
    assert run(-1, *command, "-o", "unbroken.h5ad") == (0, "01234" * 2)
    assert run(-1, *resumable) == (0, "34")
    assert_array_equal(read("resumed.h5ad").X, read("unbroken.h5ad").X)
