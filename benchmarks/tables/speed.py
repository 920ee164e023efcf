"""The default, its fast preset, IterativeImputer and HyperImpute, timed on the seven table tasks.

python benchmarks/tables/speed.py DATA [--methods default fast iterative hyperimpute]

HyperImpute is not a dependency of MCR: docs/scale.md says how to install it.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer

from mcr_tabular import TableImputer
from tasks import TASKS, hide

Method = Callable[[pd.DataFrame], np.ndarray]


def ours(preset: str) -> Method:
    def fill(holed: pd.DataFrame) -> np.ndarray:
        imputer = TableImputer(preset=preset, random_state=0).fit(holed)
        imputer.sample(holed, 10)
        imputer.predict_interval(holed)
        return imputer.transform(holed).to_numpy()

    return fill


def peer(name: str) -> Method:
    """It gets standardised columns, and gives fills alone."""
    if name == "hyperimpute":
        from hyperimpute.plugins.imputers import Imputers

    def fill(holed: pd.DataFrame) -> np.ndarray:
        mean, scale = holed.mean().to_numpy(), holed.std().replace(0, 1).to_numpy()
        if name == "hyperimpute":
            imputer = Imputers().get("hyperimpute", random_state=0)
        else:
            imputer = IterativeImputer(skip_complete=True, random_state=0)
        filled = imputer.fit_transform(pd.DataFrame((holed.to_numpy() - mean) / scale))
        return np.asarray(filled) * scale + mean

    return fill


METHODS = {"default": ours, "fast": ours, "iterative": peer, "hyperimpute": peer}


def measure(method: Method, truth: pd.DataFrame, hidden: np.ndarray) -> dict[str, float]:
    started = time.perf_counter()
    filled = method(truth.mask(hidden))
    errors = ((filled - truth) / truth.std(ddof=0)).to_numpy()[hidden]
    return {"seconds": time.perf_counter() - started, "rmse": np.sqrt(np.mean(errors**2))}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    arguments = parser.parse_args()
    methods = {name: METHODS[name](name) for name in arguments.methods}
    warnings.simplefilter("ignore")
    results = pd.DataFrame(
        {"task": task, "method": name, **measure(method, *hide(arguments.data, TASKS[task], 0))}
        for task in TASKS
        for name, method in methods.items()
    ).pivot(index="task", columns="method")
    print(results.round(3).to_string())
    errors = results["rmse"].div(results["rmse"][arguments.methods[0]], axis=0)
    totals = {"seconds": results["seconds"].sum(), "relative RMSE": np.exp(np.log(errors).mean())}
    print(pd.DataFrame(totals).round(3).to_string())
