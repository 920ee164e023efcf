"""Measure consistency on against off, in the paper's setting.

There are a few complete rows, and many that lack one block.

python benchmarks/sensors/mcr.py DATA [--tasks sports crop gas] [--models ...] [--seeds 0 1 2]
"""

import argparse
import math
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

import data
from mcr_core import ArraySource, MCRWarning, Trainer, create
from mcr_sensor import SensorFusion
from mcr_sensor.candidates.base import SeriesTrainingSet
from mcr_sensor.candidates.network import DEFAULT_WEIGHT, SensorNetwork
from mcr_sensor.data.cases import GapCases
from mcr_sensor.data.recording import Recording

PAPER_STEPS = 600


class Setting(NamedTuple):
    file: str
    sensors: dict[str, str]  # how their columns start; the last is the one that rows lack
    n_complete: int
    n_incomplete: int
    latent: int  # of the paper's network; this and the rate are Activity's, or else Crop's
    learning_rate: float


TASKS = {
    "sports": Setting(
        file="daily_sports",
        sensors={"acc": "acc_", "mag": "mag_", "gyro": "gyro_"},
        n_complete=400,
        n_incomplete=2000,
        latent=128,
        learning_rate=5e-4,
    ),
    "crop": Setting(
        file="crop_winnipeg_class7_fragment",
        sensors={"radar": "radar", "optical": "optical"},
        n_complete=200,
        n_incomplete=500,
        latent=32,
        learning_rate=3e-4,
    ),
    "gas": Setting(
        file="gas_drift",
        sensors={"first": "s0[1-8]", "second": "s09|s1[0-6]"},
        n_complete=200,
        n_incomplete=2000,
        latent=32,
        learning_rate=3e-4,
    ),
}


class Problem(NamedTuple):
    """Standardised. The test rows are in no fit, not even without their block."""

    task: Setting
    training: np.ndarray
    test: np.ndarray
    sensor_of: np.ndarray
    seed: int


def paper_vae(problem: Problem, on: bool) -> np.ndarray:
    """Its architecture, critic, weight and learning rates, trained to a fixed step."""
    task = problem.task
    critic = create("critic", "mlp", hidden=(512, 256))
    trainer = Trainer(
        create("predictor", "plain-vae", latent=task.latent),
        create(
            "discrepancy", "wasserstein", critic=critic, steps=2, learning_rate=task.learning_rate
        ),
        "budget",
        weight=0.01 if on else 0,
        max_steps=PAPER_STEPS,
        learning_rate=task.learning_rate,
        random_state=problem.seed,
    ).fit(ArraySource(problem.training))
    test = torch.tensor(problem.test, dtype=torch.float32)
    with torch.no_grad():
        return trainer.predictor_(test.nan_to_num(), ~test.isnan()).numpy()


def sensor_vae(problem: Problem, on: bool) -> np.ndarray:
    """The default network alone, trained as SensorFusion trains it."""
    no_labels = np.zeros(len(problem.training), int)
    recording = Recording(problem.training, units=no_labels, series=no_labels)
    cases = GapCases.plan(recording.missing, problem.sensor_of)
    training = SeriesTrainingSet.of(recording, cases, math.inf, problem.seed)
    network = SensorNetwork(weight=DEFAULT_WEIGHT if on else 0, device="cpu")
    return network.fit(training).run("forward", problem.test)


def fusion(problem: Problem, on: bool) -> np.ndarray:
    sensors = {
        name: np.flatnonzero(problem.sensor_of == number).tolist()
        for number, name in enumerate(problem.task.sensors)
    }
    model = SensorFusion(sensors, random_state=problem.seed, weight=DEFAULT_WEIGHT if on else 0)
    return model.fit(problem.training).transform(problem.test).to_numpy()


MODELS = {"paper-vae": paper_vae, "sensor-vae": sensor_vae, "fusion": fusion}


def measure(table: pd.DataFrame, task: Setting, model: str, seed: int) -> list[float]:
    """The RMSE with measure consistency off, and with it on."""
    parts = [table.filter(regex=f"^({start})") for start in task.sensors.values()]
    sensor_of = np.repeat(np.arange(len(parts)), [part.shape[1] for part in parts])
    values = np.random.default_rng(seed).permutation(np.hstack(parts).astype(float))
    varies = values.std(axis=0) > 0
    sensor_of = sensor_of[varies]
    values = values[:, varies]
    truth = (values - values.mean(axis=0)) / values.std(axis=0)

    lost = sensor_of == sensor_of.max()
    holed = truth.copy()
    holed[task.n_complete :, lost] = np.nan
    split = task.n_complete + task.n_incomplete
    problem = Problem(task, holed[:split], holed[split:], sensor_of, seed)
    rmses = []
    for on in (False, True):
        errors = (MODELS[model](problem, on) - truth[split:])[:, lost]
        rmses.append(np.sqrt(np.mean(errors**2)))
    return rmses


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", MCRWarning)
    print("| task | model | RMSE, off | on | change in each seed |")
    for name in arguments.tasks:
        table = data.read(arguments.data, TASKS[name].file)
        for model in arguments.models:
            off, on = np.transpose([measure(table, TASKS[name], model, s) for s in arguments.seeds])
            changes = ", ".join(f"{change:+.1%}" for change in on / off - 1)
            print(
                f"| {name} | {model} | {off.mean():.3f} | {on.mean():.3f} | {changes} |", flush=True
            )
