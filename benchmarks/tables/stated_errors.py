"""The error that TableImputer states beside the real one, and the coverage of its 90% intervals.

python benchmarks/tables/stated_errors.py DATA [--tasks ...] [--seeds 0 1 2]

Two tables are made up: in one a column has rare spikes, and in the other a log-normal tail.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from mcr_core import MCRWarning
from mcr_tabular import TableImputer
from tasks import TASKS, hide

ROWS = 3000
#: A few rare values decide the made-up tables' errors, so they get this many times the seeds.
MADE_UP_REPEATS = 5
TAILS = {
    "spikes": lambda signal, rng: signal + 50 * (rng.random(ROWS) < 0.01),
    "log-normal": lambda signal, rng: np.exp(signal / 2 + rng.normal(size=ROWS)),
}


def made_up(name: str, seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    rng = np.random.default_rng(seed)
    truth = pd.DataFrame(rng.normal(size=(ROWS, 3)), columns=list("abc"))
    truth["y"] = TAILS[name](truth["a"] + truth["b"] + 0.3 * rng.normal(size=ROWS), rng)
    return truth, (rng.random((ROWS, 1)) < 0.4) & (truth.columns == "y")


def measure(truth: pd.DataFrame, hidden: np.ndarray, seed: int) -> list[float]:
    holed = truth.mask(hidden)
    model = TableImputer(random_state=seed).fit(holed)
    stated = (model.errors_["error"] / truth.std()).reindex(truth.columns).to_numpy()
    real = ((model.transform(holed) - truth) / truth.std()).to_numpy()[hidden]
    lower, upper = model.predict_interval(holed)
    inside = ((lower <= truth) & (truth <= upper)).to_numpy()[hidden]
    stated = stated[np.nonzero(hidden)[1]]
    return [np.sqrt(np.mean(stated**2)), np.sqrt(np.mean(real**2)), inside.mean()]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tasks", nargs="+", choices=[*TASKS, *TAILS], default=[*TASKS, *TAILS])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", MCRWarning)
    print("| task | stated | real | stated / real | coverage |")
    for name in arguments.tasks:
        if name in TAILS:
            seeds = range(MADE_UP_REPEATS * len(arguments.seeds))
            runs = [measure(*made_up(name, seed), seed) for seed in seeds]
        else:
            task = TASKS[name]
            runs = [measure(*hide(arguments.data, task, seed), seed) for seed in arguments.seeds]
        stated, real, coverage = np.mean(runs, axis=0)
        figures = f"{stated:.3f} | {real:.3f} | {stated / real:.2f} | {coverage:.1%}"
        print(f"| {name} | {figures} |", flush=True)
