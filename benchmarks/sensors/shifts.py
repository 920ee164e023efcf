"""The stated error beside the real one, for a sensor that is dead in other subjects or periods.

python benchmarks/sensors/shifts.py DATA [--tasks ...] [--times timed] [--uses saved]

With `one-fit`, the model is fitted to all rows. With `saved`, it is fitted to the rows that have
the sensor, and applied to the others. Errors are in the standard deviations of the former.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import data
from mcr_core import MCRWarning
from mcr_sensor import SensorFusion


class Split(NamedTuple):
    truth: pd.DataFrame  #: the readings, and the column of groups if there is one
    is_new: np.ndarray  #: the rows that lack the sensor
    lost: list[str]
    sensors: dict
    groups: str | None = None


def sports(folder: Path, unit: str, lost: str, subjects: list[int], named: bool) -> Split:
    """One of the five units on the body, and every third segment."""
    table = data.read(folder, "daily_sports")[::3]
    table = table.sort_values("subject", kind="stable", ignore_index=True)
    truth = table.filter(regex=f"_{unit}_.*(mean|std)" + "|subject" * named)
    is_new = table["subject"].isin(subjects).to_numpy()
    columns = list(truth.filter(regex=f"^{lost}_"))
    return Split(truth, is_new, columns, data.SPORTS_SENSORS, "subject" if named else None)


def gas(folder: Path, numbers: list[int], batches: list[int], named: bool) -> Split:
    """Three features of some sensors, of which the first two are lost, and every third row."""
    table = data.read(folder, "gas_drift")[::3].reset_index(drop=True)
    sensors = {f"s{number:02}": f"s{number:02}_*" for number in numbers}
    truth = table.filter(regex=f"({'|'.join(sensors)})_(dR|emai01|emad01)" + "|batch" * named)
    columns = list(truth.filter(regex="|".join(list(sensors)[:2])))
    is_new = table["batch"].isin(batches).to_numpy()
    return Split(truth, is_new, columns, sensors, "batch" if named else None)


def hydraulic(folder: Path, lost: str, start: int, stop: int) -> Split:
    """Two readings of each sensor in each cycle."""
    truth = data.read(folder, "hydraulic").filter(regex="_(20|50)$")
    is_new = (start <= truth.index) & (truth.index < stop)
    return Split(truth, is_new, list(truth.filter(regex=f"^{lost}_")), data.HYDRAULIC_SENSORS)


def air(folder: Path, first: int, start: int, stop: int) -> Split:
    """4,000 hours from the `first`, in some of which the analysers are out."""
    truth = data.read_air(folder)[first : first + 4000]
    hours = np.arange(len(truth))
    return Split(truth, (start <= hours) & (hours < stop), data.ANALYSERS, data.AIR_SENSORS)


TASKS: dict[str, Callable[[Path], Split]] = {
    "sports-named": lambda folder: sports(folder, "torso", "acc", [7, 8], named=True),
    "sports-unnamed": lambda folder: sports(folder, "rarm", "mag", [6, 7, 8], named=False),
    "gas-named": lambda folder: gas(folder, [1, 9, 3, 5, 11, 13], [8, 9], named=True),
    "gas-unnamed": lambda folder: gas(folder, [7, 15, 2, 4, 6, 12], [6, 8, 9], named=False),
    "hydraulic-late": lambda folder: hydraulic(folder, "ts3", 1300, 2205),
    "air-late": lambda folder: air(folder, 0, 2500, 4000),
    # The method was not developed on these.
    "sports-first": lambda folder: sports(folder, "lleg", "gyro", [1, 2], named=True),
    "gas-early": lambda folder: gas(folder, [4, 12, 1, 8, 10, 14], [1, 2], named=True),
    "hydraulic-early": lambda folder: hydraulic(folder, "cp", 0, 600),
    "air-middle": lambda folder: air(folder, 5000, 1200, 2800),
}


def measure(split: Split, timed: bool, saved: bool, seed: int) -> dict[str, float]:
    truth = split.truth
    holed = data.hide(truth, split.is_new, split.lost)
    scale = truth.loc[~split.is_new, split.lost].std()
    started = time.process_time()
    model = SensorFusion(split.sensors, time=timed or None, groups=split.groups, random_state=seed)
    model.fit(holed[~split.is_new] if saved else holed)
    if saved:
        truth = truth[split.is_new]
        holed = holed[split.is_new]
    filled = model.transform(holed)
    seconds = time.process_time() - started

    def where_lost(frame: pd.DataFrame) -> pd.DataFrame:
        return frame.loc[split.truth.index[split.is_new], split.lost]

    def size(errors: pd.DataFrame) -> float:
        return np.sqrt(np.nanmean((errors / scale).where(where_lost(truth).notna()) ** 2))

    if saved:
        stated = size(where_lost(model.predict_error(holed)))
    else:
        stated = np.sqrt(np.mean((model.errors_.loc[split.lost, "error"] / scale) ** 2))
    real = size(where_lost(filled) - where_lost(truth))
    limits = tuple(where_lost(side) for side in model.predict_interval(holed))
    coverage = data.coverage(where_lost(truth), where_lost(holed), limits)
    return {"stated": stated, "real": real, "coverage": coverage, "seconds": seconds}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    for option, choices in {"times": ["untimed", "timed"], "uses": ["one-fit", "saved"]}.items():
        parser.add_argument(f"--{option}", nargs="+", choices=choices, default=choices)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", MCRWarning)
    print("| task | times | use | stated | real | coverage | CPU s |")
    runs = []
    for name, times, use in product(arguments.tasks, arguments.times, arguments.uses):
        run = measure(TASKS[name](arguments.data), times == "timed", use == "saved", arguments.seed)
        figures = "{stated:.3f} | {real:.3f} | {coverage:.0%} | {seconds:.0f}".format(**run)
        print(f"| {name} | {times} | {use} | {figures} |", flush=True)
        runs.append(run)
    results = pd.DataFrame(runs)
    factor = np.exp(np.log(results["stated"] / results["real"]).abs().mean())
    print(f"Typical factor {factor:.2f}; 90% intervals hold {results['coverage'].mean():.0%}.")
