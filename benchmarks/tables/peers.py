"""The default and its fast preset beside other imputers: RMSE and CPU seconds on seven tasks.

python benchmarks/tables/peers.py DATA [--methods default fast iterative ...]

"fills" are the seconds of `fit` and `transform`, and "draws" those of ten draws and the intervals.
HyperImpute is not a dependency of MCR: docs/scale.md says how to install it.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import GridSearchCV

from mcr_tabular import TableImputer
from tasks import TASKS, hide

#: It gives the fills, and a function that goes on to draws and intervals if it has those.
Method = Callable[[pd.DataFrame], tuple[np.ndarray, Callable[[], object] | None]]


def ours(preset: str) -> Method:
    def fill(holed: pd.DataFrame) -> tuple[np.ndarray, Callable[[], object]]:
        imputer = TableImputer(preset=preset, random_state=0).fit(holed)
        filled = imputer.transform(holed).to_numpy()
        return filled, lambda: (imputer.sample(holed, 10), imputer.predict_interval(holed))

    return fill


def regress(name: str, values: np.ndarray) -> np.ndarray:
    """A block on the other columns. Scattered gaps are left as they are."""
    lost = np.isnan(values)
    known = ~lost.any(axis=1)
    block = lost.any(axis=0)
    if not block.all():
        x = values[:, ~block]
        grid = {"alpha": np.geomspace(1e-4, 3, 6), "gamma": np.geomspace(0.01, 3, 6) / x.shape[1]}
        models = {
            "ridge": RidgeCV(np.geomspace(1e-3, 1e4, 22)),
            "extra-trees": ExtraTreesRegressor(300, max_features=0.3, random_state=0),
            "kernel-ridge": GridSearchCV(
                KernelRidge(kernel="rbf"), grid, scoring="neg_mean_squared_error"
            ),
        }
        values[:, block] = models[name].fit(x[known], values[known][:, block]).predict(x)
    return values


def peer(name: str) -> Method:
    """It gets standardised columns, and gives fills alone."""
    complete = partial(regress, name)
    if name == "hyperimpute":
        from hyperimpute.plugins.imputers import Imputers

        def complete(values: np.ndarray) -> pd.DataFrame:
            return Imputers().get(name, random_state=0).fit_transform(pd.DataFrame(values))
    elif name == "iterative":
        complete = IterativeImputer(skip_complete=True, random_state=0).fit_transform
    elif name == "neighbours":
        complete = KNNImputer().fit_transform

    def fill(holed: pd.DataFrame) -> tuple[np.ndarray, None]:
        mean = holed.mean().to_numpy()
        scale = holed.std().replace(0, 1).to_numpy()
        return np.asarray(complete((holed.to_numpy() - mean) / scale)) * scale + mean, None

    return fill


PEERS = ["neighbours", "iterative", "ridge", "extra-trees", "kernel-ridge", "hyperimpute"]
METHODS = {"default": ours, "fast": ours} | dict.fromkeys(PEERS, peer)


def measure(method: Method, truth: pd.DataFrame, hidden: np.ndarray) -> dict[str, float]:
    started = time.process_time()
    filled, draw = method(truth.mask(hidden))
    fills = time.process_time() - started
    if draw:
        draw()
    total = time.process_time() - started
    errors = ((filled - truth) / truth.std(ddof=0)).to_numpy()[hidden]
    return {
        "fills": fills,
        "draws": total - fills,
        "sum": total,
        "rmse": np.sqrt(np.mean(errors**2)),
    }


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
    totals = {part: results[part].sum() for part in ("fills", "draws", "sum")}
    if "hyperimpute" in methods:
        whole = totals["sum"]["hyperimpute"]
        totals |= {f"{part} over HyperImpute": totals[part] / whole for part in ("fills", "sum")}
    totals["relative RMSE"] = np.exp(np.log(errors).mean())
    print(pd.DataFrame(totals).round(3).to_string())
    rivals = errors.filter(PEERS)
    if rivals.empty:
        raise SystemExit
    best = pd.DataFrame(
        {"best peer": rivals.idxmin(axis=1), "ours over it": 1 / rivals.min(axis=1)}
    )
    print(best.round(3).to_string())
    print(f"Geometric mean: {np.exp(np.log(best['ours over it']).mean()):.3f}")
