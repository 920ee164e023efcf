"""Seven tasks on real sensor data, which the table benchmarks share."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

INCOMPLETE_ROWS = 2000
SCATTERED_RATE = 0.2


class Task(NamedTuple):
    file: str
    shown: str  # patterns of column names
    hidden: str
    complete_rows: int  # at 0, the gaps are scattered


SENSORS = r"PT08|T$|RH|AH"
ANALYSERS = r"CO\(|NOx\(|NO2\(|C6H6\("
TASKS = {
    "sports": Task("daily_sports.csv.gz", "acc|mag", "gyro", 400),
    "gas": Task("gas_drift.csv.gz", "s0[1-8]", "s09|s1[0-6]", 200),
    "hydraulic": Task("hydraulic.csv.gz", "ts1|ce", "vs1", 200),
    "crop": Task("crop_winnipeg_class7_fragment.csv.gz", "radar", "optical", 200),
    "air": Task("AirQualityUCI.csv", SENSORS, ANALYSERS, 200),
    "air-scattered": Task("AirQualityUCI.csv", "$", f"{SENSORS}|{ANALYSERS}", 0),
    "sports-scattered": Task("daily_sports.csv.gz", "$", "acc", 0),
}


def hide(folder: Path, task: Task, seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    """A task's complete table, and the mask of the cells to hide."""
    dialect = {"sep": ";", "decimal": ",", "na_values": [-200]} if "Air" in task.file else {}
    table = pd.read_csv(folder / "sensors" / task.file, **dialect)
    table = table.filter(regex=f"^({task.shown}|{task.hidden})").dropna().astype(float)
    rng = np.random.default_rng(seed)
    truth = table.iloc[rng.permutation(len(table))[: task.complete_rows + INCOMPLETE_ROWS]]
    truth = truth.loc[:, truth.nunique() > 1]
    rows = np.arange(len(truth))[:, None] >= task.complete_rows
    cells = rows if task.complete_rows else rng.random(truth.shape) < SCATTERED_RATE
    return truth, cells & truth.columns.str.match(task.hidden)
