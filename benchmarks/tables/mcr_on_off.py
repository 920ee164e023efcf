"""The default TableImputer with MCR and without, all else equal, on seven tasks of real data.

python benchmarks/tables/mcr_on_off.py DATA [--seeds 5] [--tasks sports air]
"""

import argparse
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from mcr_core import MCRWarning
from mcr_tabular import TableImputer
from tasks import TASKS, Task, hide

DRAWS, WEIGHT = 4, 0.03  # the default weight; naming it makes sure that the penalty is tried


def measure(truth: pd.DataFrame, hidden: np.ndarray, **settings: float | None) -> dict[str, float]:
    holed, started = truth.mask(hidden), time.perf_counter()
    imputer = TableImputer(**settings).fit(holed)
    frames = [truth, imputer.transform(holed), *imputer.sample(holed, DRAWS)]
    lower, upper = imputer.predict_interval(holed)
    seconds, rows = time.perf_counter() - started, hidden.any(axis=1)
    true, filled, *draws = ((frame / truth.std(ddof=0)).to_numpy()[rows] for frame in frames)
    within = cdist(true, true).mean()
    gain = imputer.report_.network_gain
    return {
        "rmse": np.sqrt(np.mean((filled - true)[hidden[rows]] ** 2)),
        "distance": np.mean(
            [2 * cdist(true, d).mean() - cdist(d, d).mean() - within for d in draws]
        ),
        "coverage": ((lower <= truth) & (truth <= upper)).to_numpy()[hidden].mean(),
        "network": -gain.share if gain else np.nan,
        "seconds": seconds,
    }


def compare(folder: Path, task: Task, seeds: int) -> str:
    problems = [hide(folder, task, seed) for seed in range(seeds)]
    # Naming a part has the network trained in full, at a weight of 0 too.
    measured = partial(measure, discrepancy="sinkhorn")
    on, off = (
        pd.DataFrame(measured(*p, weight=weight, random_state=s) for s, p in enumerate(problems))
        for weight in (WEIGHT, 0)
    )
    changes = (on / off - 1).assign(network=on["network"])
    texts = [
        f"{changes[n].mean():+.1%} ({changes[n].sem():.1%})"
        for n in ("network", "rmse", "distance")
    ]
    return " | ".join([*texts, f"{on['coverage'].mean():.3f}", f"{on['seconds'].mean():.0f}"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", MCRWarning)
    print("Changes with MCR on, and their standard errors over the seeds. Below 0 is better.")
    print("| task | network's RMSE | fills' RMSE | draws' energy distance | coverage | seconds |")
    for name in arguments.tasks:
        print(f"| {name} | {compare(arguments.data, TASKS[name], arguments.seeds)} |", flush=True)
