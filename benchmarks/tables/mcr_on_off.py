"""The default TableImputer with measure consistency and without, on seven tasks of real data.

python benchmarks/tables/mcr_on_off.py DATA [--seeds 5] [--tasks sports air]
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from mcr_core import MCRWarning
from mcr_tabular import TableImputer
from tasks import TASKS, Task, hide

# This is the default weight. Naming it makes sure that the penalty is tried.
WEIGHT = 0.03
N_DRAWS = 4


def energy_distance(first: np.ndarray, second: np.ndarray) -> float:
    within = cdist(first, first).mean() + cdist(second, second).mean()
    return 2 * cdist(first, second).mean() - within


def measure(truth: pd.DataFrame, hidden: np.ndarray, weight: float, seed: int) -> pd.Series:
    """The fills' RMSE, the draws' energy distance, and the penalty's effect on the network."""
    holed = truth.mask(hidden)
    # Naming the distance has the network trained in full, at a weight of 0 too.
    imputer = TableImputer(discrepancy="sinkhorn", weight=weight, random_state=seed).fit(holed)
    frames = [truth, imputer.transform(holed), *imputer.sample(holed, N_DRAWS)]
    rows = hidden.any(axis=1)
    true, filled, *draws = ((frame / truth.std(ddof=0)).to_numpy()[rows] for frame in frames)
    gain = imputer.report_.network_gain
    scores = {
        "network": -gain.share if gain else np.nan,
        "rmse": np.sqrt(np.mean((filled - true)[hidden[rows]] ** 2)),
        "distance": np.mean([energy_distance(true, draw) for draw in draws]),
    }
    return pd.Series(scores)


def changes(folder: Path, task: Task, seed: int) -> pd.Series:
    truth, hidden = hide(folder, task, seed)
    on = measure(truth, hidden, WEIGHT, seed)
    off = measure(truth, hidden, 0, seed)
    relative = on / off - 1
    relative["network"] = on["network"]
    return relative


def mean_with_error(values: pd.Series) -> str:
    mean = f"{values.mean():+.1%}"
    return f"{mean} ({values.sem():.1%})" if len(values) > 1 else mean


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", MCRWarning)
    print("Changes with the penalty, and their standard errors over the seeds. Below 0 is better.")
    print("| task | network's RMSE | fills' RMSE | draws' energy distance |")
    for name in arguments.tasks:
        seeds = range(arguments.seeds)
        table = pd.DataFrame([changes(arguments.data, TASKS[name], seed) for seed in seeds])
        print(f"| `{name}` | {' | '.join(table.apply(mean_with_error))} |", flush=True)
