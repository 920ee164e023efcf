"""The error that SensorFusion states beside the real one, and the coverage of its 90% intervals.

python benchmarks/sensors/stated_errors.py DATA [--tasks ...] [--seeds 0 1 2]
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import data
from mcr_core import MCRWarning
from mcr_sensor import SensorFusion
from outages import TASKS as OUTAGES

HOURS = 4000


def transformer(folder: Path, rng: np.random.Generator, length: int, share: float, together: bool):
    """Some months of ETTh1, with outages of each channel, or of all at once."""
    table = pd.read_csv(folder / "series" / "ETTh1.csv.gz", index_col=0, parse_dates=True)
    start = rng.integers(len(table) - HOURS)
    truth = table.iloc[start : start + HOURS]
    masks = [data.outages(HOURS, length, share, rng) for _ in truth]
    if together:
        masks = [masks[0]] * len(masks)
    return truth, truth.mask(np.transpose(masks)), None


TASKS = {
    "scattered": lambda folder, rng: transformer(folder, rng, 1, 0.3, together=False),
    "days": lambda folder, rng: transformer(folder, rng, 24, 0.15, together=False),
    "blackouts": lambda folder, rng: transformer(folder, rng, 6, 0.15, together=True),
    "hydraulic": OUTAGES["hydraulic"],
    "gas": OUTAGES["gas"],
}


def measure(folder: Path, task: str, seed: int) -> list[float]:
    truth, holed, sensors = TASKS[task](folder, np.random.default_rng(seed))
    model = SensorFusion(sensors, time=True, random_state=seed).fit(holed)
    squares = (model.errors_["error"] / truth.std()) ** 2
    return [
        np.sqrt(np.average(squares, weights=model.errors_["gaps"])),
        data.rmse(truth, holed, model.transform(holed)),
        data.coverage(truth, holed, model.predict_interval(holed)),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", MCRWarning)
    print("| task | stated | real | stated / real | coverage |")
    for name in arguments.tasks:
        runs = [measure(arguments.data, name, seed) for seed in arguments.seeds]
        stated, real, coverage = np.mean(runs, axis=0)
        figures = f"{stated:.3f} | {real:.3f} | {stated / real:.2f} | {coverage:.1%}"
        print(f"| {name} | {figures} |", flush=True)
