"""Devices filled together from a long table, beside the same devices filled one by one.

python benchmarks/sensors/fleet.py DATA [--seed 0]

In `related`, the devices are the three load meters of one ETTh1 transformer. In `unrelated`, each
is moved to another season, so its neighbours say nothing. They joined at different times.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import data
from gaps import mixed_outages, transformer
from mcr_core import MCRWarning
from mcr_sensor import SensorFusion

HOURS = {"H": 3000, "M": 1500, "L": 400}


def fleet(folder: Path, apart: int) -> dict[str, pd.DataFrame]:
    table, _ = transformer(folder)
    devices = {}
    for number, (device, hours) in enumerate(HOURS.items()):
        rows = np.arange(max(HOURS.values()) - hours, max(HOURS.values()))
        readings = table[[f"{device}UFL", f"{device}ULL"]].iloc[rows + number * apart]
        devices[device] = pd.DataFrame(
            readings.to_numpy(), table.index[rows], ["useful", "useless"]
        )
    return devices


def measure(truth: dict[str, pd.DataFrame], seed: int) -> pd.DataFrame:
    """Each device goes silent on its own."""
    rng = np.random.default_rng(seed)
    errors = {}
    holed = {
        device: data.hide(frame, mixed_outages(len(frame), 0.15, rng), list(frame))
        for device, frame in truth.items()
    }
    long = pd.concat(holed, names=["device"]).reset_index("device")
    together = SensorFusion(time=True, pivot="device", random_state=seed).fit_transform(long)
    for device, frame in truth.items():
        fills = {
            "together": together.loc[together["device"] == device, frame.columns],
            "one by one": SensorFusion(time=True, random_state=seed).fit_transform(holed[device]),
        }
        errors[device] = {
            name: data.rmse(frame, holed[device], fill) for name, fill in fills.items()
        }
    return pd.DataFrame(errors)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    warnings.simplefilter("ignore", MCRWarning)
    for name, apart in {"related": 0, "unrelated": 2400}.items():
        print(name, measure(fleet(given.data, apart), given.seed).round(3), sep="\n", flush=True)
