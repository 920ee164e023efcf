"""Hide a fifth of the known values of every category, and compare with a random forest for each.

python benchmarks/tables/categories.py DATA [adult] [nhanes]
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier

from mcr_core import MCRWarning
from mcr_tabular import TableImputer

TABLES = {
    "adult": ("adult.csv", {"skipinitialspace": True, "na_values": ["?"]}),
    "nhanes": ("NHANESraw.csv.gz", {"keep_default_na": False, "na_values": [""]}),
}


def forest_guesses(holed: pd.DataFrame, name: str, rows: pd.Series, seed: int) -> np.ndarray:
    inputs = pd.get_dummies(holed.drop(columns=[name, "ID"], errors="ignore"), dummy_na=True)
    known = holed[name].notna()
    forest = RandomForestClassifier(n_jobs=-1, random_state=seed)
    return forest.fit(inputs[known], holed[name][known]).predict(inputs[rows])


def compare(truth: pd.DataFrame, seed: int) -> pd.DataFrame:
    categories = truth.select_dtypes(exclude="number")
    hidden = categories.notna() & (np.random.default_rng(seed).random(categories.shape) < 0.2)
    holed = truth.assign(**categories.mask(hidden))
    started = time.perf_counter()
    filled = TableImputer(random_state=seed).fit_transform(holed)
    print(f"MCR took {time.perf_counter() - started:.0f} s")
    scores = {}
    for name, rows in hidden.items():
        ours = filled[name][rows] == truth[name][rows]
        theirs = forest_guesses(holed, name, rows, seed) == truth[name][rows]
        error = (ours.astype(int) - theirs).sem()
        scores[name] = {"mcr": ours.mean(), "forest": theirs.mean(), "standard error": error}
    return pd.DataFrame(scores).T


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("tables", nargs="*", default=list(TABLES))
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", MCRWarning)
    for table in arguments.tables:
        file, options = TABLES[table]
        scores = compare(
            pd.read_csv(arguments.data / "tables" / file, low_memory=False, **options),
            arguments.seed,
        )
        print(scores.round(4).to_string())
        print(f"{table}: MCR {scores['mcr'].mean():.4f}, forest {scores['forest'].mean():.4f}\n")
