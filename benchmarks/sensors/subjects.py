"""New subjects of Daily and Sports Activities: one SensorFusion for every set of lost sensors,
beside a kernel ridge that is tuned and fitted for each set alone.

python benchmarks/sensors/subjects.py DATA [--subjects 3,4 5,6 7,8]
"""

import argparse
import time
from collections import Counter
from itertools import combinations, product
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import data
from mcr_sensor import SensorFusion

TUNING_ROWS = 3000
FOLDS = 3
POWERS = (2, 1)  # of the distance, for a Gaussian and a Laplace kernel
RATES = (0.03, 0.1, 0.3, 1)
PENALTIES = (0.004, 0.03, 0.2, 1)


def kernel_ridge(x: np.ndarray, z: np.ndarray, subjects: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Tuned on a sample, with whole subjects held out; then solved exactly on all rows."""
    inputs, targets, queries = (torch.tensor(array, dtype=torch.float32) for array in (x, z, new))

    def distances(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
        return torch.cdist(first, second) / np.sqrt(2 * x.shape[1])

    def solve(gram: torch.Tensor, values: torch.Tensor, penalty: float) -> torch.Tensor:
        factor = torch.linalg.cholesky(gram + penalty * torch.eye(len(gram)))
        return torch.cholesky_solve(values, factor)

    sample = np.random.default_rng(0).permutation(len(x))[:TUNING_ROWS]
    losses = Counter()
    folds = np.unique(subjects, return_inverse=True)[1][sample] % FOLDS
    for fold in range(FOLDS):
        known = sample[folds != fold]
        held = sample[folds == fold]
        apart = [distances(inputs[rows], inputs[known]) for rows in (known, held)]
        for power, rate in product(POWERS, RATES):
            gram, cross = ((-rate * distance**power).exp() for distance in apart)
            for penalty in PENALTIES:
                errors = cross @ solve(gram, targets[known], penalty) - targets[held]
                losses[power, rate, penalty] += errors.square().sum().item()
    power, rate, penalty = min(losses, key=losses.get)
    print(f"Kernel ridge chose the power {power}, the rate {rate} and the penalty {penalty}.")
    gram, cross = ((-rate * distances(rows, inputs) ** power).exp() for rows in (inputs, queries))
    return (cross @ solve(gram, targets, penalty)).numpy()


def measure(table: pd.DataFrame, subjects: list[int], seed: int, peer: bool = True) -> pd.DataFrame:
    """Errors are in the standard deviations of the subjects learned from."""
    new = table["subject"].isin(subjects)
    readings = table.filter(regex="^(acc|gyro|mag)_")
    started = time.process_time()
    fusion = SensorFusion(data.SPORTS_SENSORS, groups="subject", random_state=seed).fit(table[~new])
    print(fusion.summary(), f"Fitted in {time.process_time() - started:.0f} CPU seconds.", sep="\n")
    centre = readings[~new].mean()
    scale = readings[~new].std()
    known, truth = (((readings[rows] - centre) / scale).to_numpy() for rows in (~new, new))
    results = {}
    for lost in (*combinations(data.SPORTS_SENSORS, 1), *combinations(data.SPORTS_SENSORS, 2)):
        hidden = readings.columns.str.startswith(lost)
        holed = readings[new].mask(np.tile(hidden, (new.sum(), 1)))
        fills = {"SensorFusion": ((fusion.transform(holed) - centre) / scale).to_numpy()[:, hidden]}
        if peer:
            fills["kernel ridge"] = kernel_ridge(
                known[:, ~hidden], known[:, hidden], table["subject"][~new], truth[:, ~hidden]
            )
        results[" + ".join(lost)] = {
            **{
                name: np.sqrt(np.mean((fill - truth[:, hidden]) ** 2))
                for name, fill in fills.items()
            },
            "coverage": data.coverage(readings[new], holed, fusion.predict_interval(holed)),
        }
    print(pd.DataFrame(results).T.round(4).to_string(), flush=True)
    return pd.DataFrame(results).T


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--subjects", nargs="+", default=["3,4", "5,6", "7,8"])
    arguments = parser.parse_args()
    sports = data.read(arguments.data, "daily_sports")
    splits = [[int(subject) for subject in split.split(",")] for split in arguments.subjects]
    mean = sum(measure(sports, split, seed=split[0]) for split in splits) / len(splits)
    mean["change"] = (mean["SensorFusion"] / mean["kernel ridge"] - 1).map("{:+.1%}".format)
    print("Mean of the splits:", mean.round(3).to_string(), sep="\n")
