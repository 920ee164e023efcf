"""Outages in a recording: SensorFusion beside interpolation in time and TableImputer.

python benchmarks/sensors/outages.py DATA [--task air] [--seeds 0 1 2]
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import data
from mcr_core import MCRWarning
from mcr_sensor import SensorFusion
from mcr_tabular import TableImputer

SHARE = 0.15  # of the rows


def air(folder: Path, rng: np.random.Generator) -> tuple[pd.DataFrame, pd.DataFrame, dict]:
    """The four analysers are out together, for 24 hours at a time."""
    truth = data.read_air(folder)
    rows = data.outages(len(truth), 24, SHARE, rng)
    return truth, data.hide(truth, rows, data.ANALYSERS), data.AIR_SENSORS


def in_turn(
    truth: pd.DataFrame, sensors: dict, length: int, rng: np.random.Generator
) -> tuple[pd.DataFrame, pd.DataFrame, dict]:
    """Each sensor has outages of its own."""
    truth = truth.filter(regex=f"^({'|'.join(sensors)})_").astype(float)
    holed = truth = truth.loc[:, truth.nunique() > 1]
    for sensor in sensors:
        rows = data.outages(len(truth), length, SHARE / 2, rng)
        holed = data.hide(holed, rows, list(truth.filter(regex=f"^{sensor}_")))
    return truth, holed, sensors


TASKS = {
    "air": air,
    "gas": lambda folder, rng: in_turn(data.read(folder, "gas_drift"), data.GAS_SENSORS, 50, rng),
    "hydraulic": lambda folder, rng: in_turn(
        data.read(folder, "hydraulic"), data.HYDRAULIC_SENSORS, 20, rng
    ),
}


def measure(folder: Path, task: str, seed: int) -> dict[str, float]:
    truth, holed, sensors = TASKS[task](folder, np.random.default_rng(seed))
    started = time.process_time()
    fusion = SensorFusion(sensors, time=True, random_state=seed).fit(holed)
    filled = fusion.transform(holed)
    seconds = time.process_time() - started
    print(fusion.summary(), flush=True)
    # A careful user would tell a table's model the time, too.
    extras = {"row": np.arange(len(holed))}
    if isinstance(holed.index, pd.DatetimeIndex):
        extras |= {"hour": holed.index.hour, "weekday": holed.index.weekday}
    tables = {"TableImputer": holed, "TableImputer with time": holed.assign(**extras)}
    fills = {
        "SensorFusion": filled,
        "interpolation": holed.interpolate("index", limit_direction="both"),
        **{
            name: TableImputer(random_state=seed).fit_transform(table)[holed.columns]
            for name, table in tables.items()
        },
    }
    errors = fusion.errors_.assign(error=fusion.errors_["error"] / truth.std()).dropna()
    # The model's own estimate is for all gaps, so it compares only where all can be scored.
    expected = np.sqrt(np.average(errors["error"] ** 2, weights=errors["gaps"]))
    return {name: data.rmse(truth, holed, fill) for name, fill in fills.items()} | {
        "expected": np.nan if truth.isna().any(axis=None) else expected,
        "coverage": data.coverage(truth, holed, fusion.predict_interval(holed)),
        "CPU seconds": seconds,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--task", choices=TASKS, default="air")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", MCRWarning)
    runs = pd.DataFrame({s: measure(arguments.data, arguments.task, s) for s in arguments.seeds})
    print(runs.assign(mean=runs.mean(axis=1)).round(3).to_string())
