"""What unpaired rows buy when they are like the pairs, and what they cost when they are not.

python benchmarks/tables/mosaic.py DATA [--pairs 20 100] [--seeds 0 1]

Each table is cut in two by batch, subject or time. The pairs come from the first part. The rows
with only x, which are scored, and those with only z come from the first part or from the second.
"""

import argparse
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from mcr_core import MCRWarning
from mcr_tabular import TableImputer

UNPAIRED = 400  # rows of each kind
# The file, the columns of x and of z, and the column to cut by; without one, the order of rows.
TABLES = {
    "gas": ("gas_drift", "^s0[1-4]", "^s(09|1[0-2])", "batch"),
    "sports": ("daily_sports", "^acc", "^gyro", "subject"),
    "hydraulic": ("hydraulic", "^ts1", "^vs1", None),
}
SHIFTS = {"none": (0, 0), "x-only": (1, 0), "z-only": (0, 1), "both": (1, 1)}


def change(folder: Path, name: str, shift: str, pairs: int, seed: int) -> float:
    """The log of the RMSE with measure consistency over that without."""
    file, x, z, by = TABLES[name]
    table = pd.read_csv(folder / "sensors" / f"{file}.csv.gz").sample(frac=1, random_state=seed)
    key = (table[by] if by else table.index.to_series()).rank(method="dense")
    parts = [part for _, part in table.groupby(key > key.median())]
    first, second = (parts[index] for index in SHIFTS[shift])
    rows = parts[0][:pairs], first[pairs:][:UNPAIRED], second[-UNPAIRED:]
    truth = pd.concat(rows, ignore_index=True).filter(regex=f"{x}|{z}").astype(float)
    is_z = truth.columns.str.match(z)
    scored = slice(pairs, -UNPAIRED)
    holed = truth.copy()
    holed.iloc[scored, is_z] = np.nan
    holed.iloc[-UNPAIRED:, ~is_z] = np.nan
    errors = []
    for weight in (None, 0):
        filled = TableImputer(weight=weight, random_state=seed).fit_transform(holed)
        errors.append(np.nanmean(((filled - truth) / truth.std()).iloc[scored, is_z] ** 2))
    return np.log(errors[0] / errors[1]) / 2


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--pairs", type=int, nargs="+", default=[20, 100])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    given = parser.parse_args()
    warnings.simplefilter("ignore", MCRWarning)
    print("The change in RMSE with measure consistency, by which rows are from the second part.")
    print(f"| table | pairs | {' | '.join(SHIFTS)} |")
    for name, pairs in product(TABLES, given.pairs):
        logs = [[change(given.data, name, s, pairs, seed) for seed in given.seeds] for s in SHIFTS]
        changes = " | ".join(f"{np.expm1(np.mean(by_seed)):+.1%}" for by_seed in logs)
        print(f"| {name} | {pairs} | {changes} |", flush=True)
