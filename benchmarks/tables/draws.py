"""The CPU time and the energy score of ten draws, beside miceforest and the `cart` of R's mice.

python benchmarks/tables/draws.py DATA [--methods mcr miceforest mice-cart] [--tasks ...]

Every method runs five sweeps, and our time includes the fit. MCR depends on neither peer: install
R with mice and rpart, and miceforest 6 with lightgbm 4.6, the last that it works with.
"""

import argparse
import os
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from mcr_core import energy_score
from mcr_tabular import TableImputer
from tasks import TASKS, hide

N_DRAWS = 10
N_SWEEPS = 5
MICE = f"""
set.seed(0)
holed <- read.csv("holed.csv")
chains <- mice::mice(holed, m = {N_DRAWS}, maxit = {N_SWEEPS}, method = "cart", printFlag = FALSE)
write.csv(mice::complete(chains, "stacked"), "draws.csv", row.names = FALSE)
"""


def ours(holed: pd.DataFrame) -> list[pd.DataFrame]:
    return TableImputer(random_state=0, progress=False).fit(holed).sample(holed, N_DRAWS)


def with_miceforest(holed: pd.DataFrame) -> list[pd.DataFrame]:
    import miceforest

    kernel = miceforest.ImputationKernel(holed, num_datasets=N_DRAWS, random_state=0)
    kernel.mice(N_SWEEPS)
    return [kernel.complete_data(number) for number in range(N_DRAWS)]


def with_mice(holed: pd.DataFrame) -> list[np.ndarray]:
    with tempfile.TemporaryDirectory() as folder:
        holed.to_csv(Path(folder, "holed.csv"), index=False)
        subprocess.run(["Rscript", "-"], input=MICE.encode(), cwd=folder, check=True)
        return np.split(pd.read_csv(Path(folder, "draws.csv")).to_numpy(), N_DRAWS)


METHODS = {"mcr": ours, "miceforest": with_miceforest, "mice-cart": with_mice}


def cpu_seconds() -> float:
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def measure(method: str, truth: pd.DataFrame, hidden: np.ndarray) -> dict[str, float]:
    # LightGBM refuses some characters in names.
    holed = truth.mask(hidden).reset_index(drop=True).set_axis(range(truth.shape[1]), axis=1)
    started = cpu_seconds()
    draws = np.array(METHODS[method](holed.add_prefix("x")))
    seconds = cpu_seconds() - started
    rows = hidden.any(axis=1)
    scale = truth.std().to_numpy()
    scores = energy_score(draws[:, rows] / scale, truth.to_numpy()[rows] / scale)
    return {"seconds": seconds, "energy score": np.mean(scores / np.sqrt(hidden[rows].sum(axis=1)))}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=["air", "air-scattered"])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for task in arguments.tasks:
        truth, hidden = hide(arguments.data, TASKS[task], 0)
        results = {method: measure(method, truth, hidden) for method in arguments.methods}
        print(task, pd.DataFrame(results).T.round(3).to_string(), sep="\n", flush=True)
