"""MCR on against off, in the paper's setting: a few complete rows, and many that lack one block.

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
from mcr_sensor.data.recording import Recording
from mcr_sensor.fusion import WEIGHT
from mcr_sensor.model.cases import Cases
from mcr_sensor.model.learners import TrainingSet
from mcr_sensor.network.training import NetworkSettings

PAPER_STEPS = 600


class Task(NamedTuple):
    file: str
    sensors: dict[str, str]  # the last is the one that rows lack
    complete: int
    incomplete: int
    latent: int  # of the paper's network; this and the rate are Activity's, or else Crop's
    learning_rate: float


TASKS = {
    "sports": Task(
        "daily_sports", {s: f"{s}_" for s in ("acc", "mag", "gyro")}, 400, 2000, 128, 5e-4
    ),
    "crop": Task(
        "crop_winnipeg_class7_fragment",
        {"radar": "radar", "optical": "optical"},
        200,
        500,
        32,
        3e-4,
    ),
    "gas": Task("gas_drift", {"first": "s0[1-8]", "second": "s09|s1[0-6]"}, 200, 2000, 32, 3e-4),
}


class Problem(NamedTuple):
    """Standardised. The test rows are in no fit, not even without their block."""

    task: Task
    training: np.ndarray
    test: np.ndarray
    owners: np.ndarray
    seed: int


def paper_vae(problem: Problem, on: bool) -> np.ndarray:
    """Its architecture, critic, weight and learning rates, trained to a fixed step."""
    task, critic = problem.task, create("critic", "mlp", hidden=(512, 256))
    trainer = Trainer(
        create("predictor", "plain-vae", latent=task.latent),
        create(
            "discrepancy", "wasserstein", critic=critic, steps=2, learning_rate=task.learning_rate
        ),
        "budget",
        weight=0.01 * on,
        max_steps=PAPER_STEPS,
        learning_rate=task.learning_rate,
        random_state=problem.seed,
    ).fit(ArraySource(problem.training))
    test = torch.tensor(problem.test, dtype=torch.float32)
    with torch.no_grad():
        return trainer.predictor_(test.nan_to_num(), ~test.isnan()).numpy()


def sensor_vae(problem: Problem, on: bool) -> np.ndarray:
    """The default network alone, trained as SensorFusion trains it."""
    default, same = SensorFusion(), np.zeros(len(problem.training), int)
    recording = Recording(problem.training, same, same)
    training = TrainingSet.of(
        recording, Cases.plan(recording.missing, problem.owners), math.inf, problem.seed
    )
    parts = default.predictor, default.discrepancy, default.stopper
    settings = NetworkSettings(*parts, WEIGHT * on, None, "cpu", True)
    return settings.train(training).call("forward", problem.test)


def fusion(problem: Problem, on: bool) -> np.ndarray:
    names = problem.task.sensors
    sensors = {name: np.flatnonzero(problem.owners == i).tolist() for i, name in enumerate(names)}
    model = SensorFusion(sensors, random_state=problem.seed, weight=WEIGHT * on)
    return model.fit(problem.training).transform(problem.test).to_numpy()


MODELS = {"paper-vae": paper_vae, "sensor-vae": sensor_vae, "fusion": fusion}


def measure(table: pd.DataFrame, task: Task, model: str, seed: int) -> list[float]:
    """The RMSE with MCR off, and with it on."""
    parts = [table.filter(regex=f"^({start})") for start in task.sensors.values()]
    owners = np.repeat(np.arange(len(parts)), [part.shape[1] for part in parts])
    values = np.random.default_rng(seed).permutation(np.hstack(parts).astype(float))
    owners, values = owners[values.std(axis=0) > 0], values[:, values.std(axis=0) > 0]
    truth, lost = (values - values.mean(axis=0)) / values.std(axis=0), owners == owners.max()
    holed, split = truth.copy(), task.complete + task.incomplete
    holed[task.complete :, lost] = np.nan
    problem = Problem(task, holed[:split], holed[split:], owners, seed)
    errors = ((MODELS[model](problem, on) - truth[split:])[:, lost] for on in (False, True))
    return [np.sqrt(np.mean(each**2)) for each in errors]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", MCRWarning)
    print("| task | model | RMSE, MCR off | on | change in each seed |")
    for name in arguments.tasks:
        table = data.read(arguments.data, TASKS[name].file)
        for model in arguments.models:
            off, on = np.transpose([measure(table, TASKS[name], model, s) for s in arguments.seeds])
            changes = ", ".join(f"{change:+.1%}" for change in on / off - 1)
            print(
                f"| {name} | {model} | {off.mean():.3f} | {on.mean():.3f} | {changes} |", flush=True
            )
