"""The error that CellImputer states beside the real one, and the coverage of its 90% intervals.

python benchmarks/singlecell/stated_errors.py DATA [--tasks ...] [--seeds 0 1 2]

DATA and the tasks are those of accuracy.py. A peak is open or closed, so its limits hold more.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
from mudata import MuData

from accuracy import TASKS, split
from mcr_singlecell import CellImputer


def measure(folder: Path, task: str, seed: int) -> list[float]:
    (first, second, truth), (source, target) = split(folder, task, seed), TASKS[task][1:3]
    model = CellImputer(source, target, random_state=seed)
    model.fit(MuData({source: first, target: second}))
    scored = first[-len(truth) :].copy()
    filled, lower, upper = (
        result.X if target == "atac" else np.log1p(result.X)
        for result in (model.transform(scored), *model.predict_interval(scored))
    )
    real = np.sqrt(np.square(filled - truth).mean(dtype=float))
    return [model.error_, real, np.mean((lower <= truth) & (truth <= upper))]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print("| task | stated | real | stated / real | coverage |")
    for name in arguments.tasks:
        runs = [measure(arguments.data, name, seed) for seed in arguments.seeds]
        stated, real, coverage = np.mean(runs, axis=0)
        figures = f"{stated:.3f} | {real:.3f} | {stated / real:.2f} | {coverage:.1%}"
        print(f"| {name} | {figures} |", flush=True)
