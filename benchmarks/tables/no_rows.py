"""What it costs a table's model to hold no rows: its error, its 90% intervals and its size.

python benchmarks/tables/no_rows.py DATA [--tables ...] [--rows 1500] [--seed 0]

A tenth of the known cells is hidden. Both models learn from some rows, and are scored on as many
others. The error is the RMSE of the numbers, in standard deviations.
"""

import argparse
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from mcr_core import MCRWarning
from mcr_tabular import TableImputer

HIDDEN_SHARE = 0.1
NHANES_COLUMNS = (
    "Gender Age Race1 Education MaritalStatus Poverty HomeRooms HomeOwn Work Weight Height Pulse "
    "BPSysAve BPDiaAve DirectChol TotChol Diabetes HealthGen SleepHrsNight PhysActive"
)
TABLES = {
    "adult": ("tables/adult.csv", {"skipinitialspace": True, "na_values": "?"}),
    "nhanes": ("tables/NHANESraw.csv.gz", {"usecols": NHANES_COLUMNS.split()}),
}


def measure(truth: pd.DataFrame, keep_rows: bool, seed: int) -> dict[str, float]:
    holed = truth.mask(np.random.default_rng(seed).random(truth.shape) < HIDDEN_SHARE)
    half = len(truth) // 2
    model = TableImputer(keep_rows=keep_rows, random_state=seed).fit(holed[:half])
    truth = truth[half:]
    holed = holed[half:]
    hidden = holed.isna() & truth.notna()
    numbers = truth.select_dtypes("number").columns
    categories = truth.columns.difference(numbers)
    filled = model.transform(holed)
    misses = ((filled[numbers] - truth[numbers]) / truth[numbers].std())[hidden[numbers]]
    lower, upper = (side[numbers] for side in model.predict_interval(holed, 0.9))
    inside = (lower <= truth[numbers]) & (truth[numbers] <= upper)
    widths = (upper - lower) / truth[numbers].std()
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "model.mcr")
        model.save(file)
        kilobytes = file.stat().st_size / 1000
    cost = model.report_.without_rows
    return {
        "RMSE": np.sqrt(np.nanmean(misses**2)),
        "wrong": (filled != truth)[categories].to_numpy()[hidden[categories]].mean(),
        "coverage": inside.to_numpy()[hidden[numbers]].mean(),
        "width": widths.to_numpy()[hidden[numbers]].mean(),
        "kB": kilobytes,
        "stated cost": -cost.gain.share if cost else np.nan,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tables", nargs="+", choices=list(TABLES), default=list(TABLES))
    parser.add_argument("--rows", type=int, default=1500)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", MCRWarning)
    results = {}
    for name in arguments.tables:
        path, dialect = TABLES[name]
        table = pd.read_csv(arguments.data / path, **dialect)
        table = table.sample(2 * arguments.rows, random_state=arguments.seed, ignore_index=True)
        for label, keep_rows in {"with rows": True, "no rows": False}.items():
            results[name, label] = measure(table, keep_rows, arguments.seed)
    print(pd.DataFrame(results).T.round(3).to_string())
