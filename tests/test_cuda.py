"""Training on a real GPU. On a machine without one, all of these are skipped."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from sklearn.base import clone

from mcr_core import ArraySource, MCRImputer, Trainer, create
from mcr_core.registry import discovery
from mcr_core.storage.saving import load, save
from mcr_image import Inpainter
from mcr_sensor import SensorFusion
from mcr_singlecell import CellImputer, simulate

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU"),
    pytest.mark.filterwarnings("ignore::mcr_core.MCRWarning"),
]

DISCREPANCIES = [
    f"{plugin.name}:{record.name}"
    for plugin in discovery.plugins()
    for record in plugin.records
    if record.kind == "discrepancy"
]


def trainer(**settings):
    defaults = {"stopper": "budget", "max_steps": 20, "check_every": 10, "random_state": 0}
    return Trainer(**{**defaults, "device": "cuda", "progress": False, **settings})


def weights(trained):
    return torch.cat([weight.flatten().cpu() for weight in trained.predictor_.parameters()])


@pytest.mark.parametrize("discrepancy", DISCREPANCIES)
def test_a_run_resumes_from_a_saved_state_exactly(block, tmp_path, discrepancy):
    source = ArraySource(block[1])
    unbroken = trainer(discrepancy=discrepancy).fit(source)
    assert next(unbroken.predictor_.parameters()).is_cuda
    save(trainer(discrepancy=discrepancy, max_steps=10).fit(source).export_state(), tmp_path / "s")
    resumed = trainer(discrepancy=discrepancy).fit(source, load(tmp_path / "s"))
    assert torch.equal(weights(resumed), weights(unbroken))


@pytest.mark.parametrize("discrepancy", ["core:sinkhorn", "core:mmd", "ipm:energy"])
def test_with_nothing_random_in_a_step_the_gpu_follows_the_cpu(block, discrepancy):
    predictor = create("predictor", "mlp", dropout=0)
    on_cpu, on_gpu = (
        trainer(predictor=predictor, discrepancy=discrepancy, device=device)
        .fit(ArraySource(block[1]))
        .history_
        for device in ("cpu", "cuda")
    )
    assert on_gpu[-1] == pytest.approx(on_cpu[-1], rel=0.01)


def rows():
    rng = np.random.default_rng(0)
    values = np.tanh(rng.normal(size=(400, 3)) @ rng.normal(size=(3, 8)))
    values[200:, 5:] = np.nan
    return values


def images():
    rng = np.random.default_rng(0)
    pixels = rng.uniform(0.2, 0.8, (4, 32, 32, 3))[rng.integers(4, size=200)]
    pixels += rng.normal(0, 0.02, pixels.shape)
    pixels[150:, 16:] = np.nan
    return pixels


def cells():
    return simulate(n_cells=400, n_paired=200)


PAPER_CRITIC = create("discrepancy", "wasserstein", critic="image:conv")
CASES = {
    "network": (rows, MCRImputer(max_steps=40)),
    "correction": (rows, MCRImputer("stochastic", base="regression", max_steps=40)),
    "duality gap": (rows, MCRImputer("mlp", "wasserstein", "duality-gap", max_steps=100)),
    "unet": (images, Inpainter(weight=0.003, max_steps=60)),
    "autoencoder": (images, Inpainter("conv-autoencoder", PAPER_CRITIC, max_steps=60)),
    "sensors": (rows, SensorFusion(weight=0.03, max_steps=40)),
    "cells": (cells, CellImputer("rna", "protein", weight=0.03)),
    "multivi": (cells, CellImputer("rna", "protein", "multivi", max_epochs=3)),
}


def fitted(name):
    make, estimator = CASES[name]
    return clone(estimator).set_params(device="cuda", progress=False, random_state=0).fit(make())


def fills(model, name):
    result = model.transform(CASES[name][0]())
    return np.asarray(getattr(result, "X", result), float)


@pytest.mark.parametrize("name", CASES)
def test_a_seed_fixes_the_result_and_torch_is_left_alone(name):
    def settings():
        return torch.are_deterministic_algorithms_enabled(), torch.backends.cudnn.deterministic

    stream, before = torch.cuda.get_rng_state(), settings()
    allocations = torch.cuda.memory_stats().get("allocation.all.allocated", 0)
    first, second = fitted(name), fitted(name)
    assert torch.cuda.memory_stats()["allocation.all.allocated"] > allocations
    np.testing.assert_array_equal(fills(first, name), fills(second, name))
    if hasattr(first, "report_"):  # a network may have earned no part in the fills
        assert first.report_.candidate_errors == second.report_.candidate_errors
    assert torch.equal(stream, torch.cuda.get_rng_state())
    assert settings() == before


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_a_model_from_a_gpu_fills_the_same_where_there_is_none(name, tmp_path):
    model = fitted(name)
    model.save(tmp_path / "model.mcr")
    (tmp_path / "model.pickle").write_bytes(pickle.dumps(model))
    program = f"""if True:
        import pickle, runpy, numpy, mcr_core
        fills = runpy.run_path({__file__!r})["fills"]
        models = pickle.load(open("model.pickle", "rb")), mcr_core.load("model.mcr")
        numpy.save("fills", [fills(model, {name!r}) for model in models])
    """
    no_gpu = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=no_gpu, check=True)
    for result in np.load(tmp_path / "fills.npy"):
        np.testing.assert_allclose(result, fills(model, name), atol=1e-4)
