"""The error that CellImputer states beside the real one, and the coverage of its 90% intervals.

python benchmarks/singlecell/stated_errors.py DATA [--tasks ...] [--seeds 0 1 2]

DATA and the tasks are those of accuracy.py. A peak is open or closed, so its limits hold more.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
from mudata import MuData

from accuracy import TASKS, Task, scored_result, split
from mcr_singlecell import CellImputer


def measure(folder: Path, task: Task, seed: int) -> list[float]:
    """The stated RMSE, the real one, and the coverage."""
    source, target, truth = split(folder, task, seed)
    model = CellImputer(task.source, task.target, random_state=seed)
    model.fit(MuData({task.source: source, task.target: target}))
    new = source[-len(truth) :].copy()
    filled = scored_result(model.transform(new), task.target)
    lower, upper = (scored_result(limit, task.target) for limit in model.predict_interval(new))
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
        runs = [measure(arguments.data, TASKS[name], seed) for seed in arguments.seeds]
        stated, real, coverage = np.mean(runs, axis=0)
        figures = f"{stated:.3f} | {real:.3f} | {stated / real:.2f} | {coverage:.1%}"
        print(f"| {name} | {figures} |", flush=True)
