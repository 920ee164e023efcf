"""Fills and stated errors when the rows that lack a block are of another time, batch or people.

python benchmarks/tables/shift.py DATA [--tasks ...] [--seeds 0 1]

Each task's rows keep the order of their file, and the imputer is told nothing of the shift.
"""

import argparse
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import peers
import stated_errors
from tasks import ANALYSERS, SENSORS

COMPLETE_ROWS = 300
INCOMPLETE_ROWS = 1000
PEERS = ["neighbours", "ridge", "extra-trees", "kernel-ridge"]


class Task(NamedTuple):
    file: str
    shown: str  # patterns of column names
    hidden: str
    complete: str  # a condition on the rows that have the hidden columns


AIR = "sensors/AirQualityUCI.csv"
GAS = "sensors/gas_drift.csv.gz"
RIG = "sensors/hydraulic.csv.gz"
SPORTS = "sensors/daily_sports.csv.gz"
NHANES = "tables/NHANESraw.csv.gz"
BODY = "Age$|Weight|Height|Pulse"
BLOOD = "BPSysAve|BPDiaAve|TotChol|DirectChol"
TASKS = {
    "air-spring": Task(AIR, SENSORS, ANALYSERS, "1000 < index < 2500"),
    "air-winter": Task(AIR, SENSORS, ANALYSERS, "6500 < index < 8000"),
    "transformer-summer": Task("series/ETTh1.csv.gz", "HU|LU", "MU|OT", "8700 < index < 10900"),
    "gas-batches": Task(GAS, "s0[5-8]", "s1[1-4]", "batch in [3, 4]"),
    "gas-last-batch": Task(GAS, "s1[3-6]", "s0[3-6]", "batch == 9"),
    "hydraulic-middle": Task(RIG, "ts1|ce", "vs1", "500 < index < 1400"),
    "sports-people": Task(SPORTS, "acc", "gyro", "subject % 4 == 0"),
    "sports-activities": Task(SPORTS, "gyro", "acc", "label % 3 == 1"),
    "survey-middle-age": Task(NHANES, BODY, BLOOD, "30 <= Age < 50"),
    "survey-women": Task(NHANES, BODY, BLOOD, "Gender == 'female'"),
}


def hide(folder: Path, task: Task, seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    """A task's complete table, and the mask of the cells to hide."""
    dialect = {"sep": ";", "decimal": ",", "na_values": [-200]} if task.file == AIR else {}
    table = pd.read_csv(folder / task.file, **dialect)
    is_complete = table.eval(task.complete)
    table = table.filter(regex=f"^({task.shown}|{task.hidden})").dropna().astype(float)
    shuffled = table.sample(frac=1, random_state=seed)
    has_block = is_complete[shuffled.index]
    complete = shuffled[has_block][:COMPLETE_ROWS]
    truth = pd.concat([complete, shuffled[~has_block][:INCOMPLETE_ROWS]]).sort_index()
    truth = truth.loc[:, complete.nunique() > 1]
    return truth, np.outer(~is_complete[truth.index], truth.columns.str.match(task.hidden))


def measure(truth: pd.DataFrame, hidden: np.ndarray, seed: int) -> dict[str, float]:
    stated, real, coverage = stated_errors.measure(truth, hidden, seed)
    best = min(peers.measure(peers.peer(name), truth, hidden)["rmse"] for name in PEERS)
    of_mean = ((truth.mask(hidden).mean() - truth) / truth.std()).to_numpy()[hidden]
    best = min(best, np.sqrt(np.mean(of_mean**2)))
    return {"over the best peer": real / best, "stated / real": stated / real, "coverage": coverage}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    runs = {
        (name, seed): measure(*hide(arguments.data, TASKS[name], seed), seed)
        for name in arguments.tasks
        for seed in arguments.seeds
    }
    results = pd.DataFrame(runs).T
    print(results.groupby(level=0, sort=False).mean().round(2).to_string())
    ratio = np.exp(np.log(results["over the best peer"]).mean())
    factor = np.exp(np.log(results["stated / real"]).abs().mean())
    print(f"Geometric mean over the best peer: {ratio:.3f}")
    print(f"Typical factor between the stated and the real error: {factor:.2f}")
    print(f"Mean coverage: {results['coverage'].mean():.1%}")
