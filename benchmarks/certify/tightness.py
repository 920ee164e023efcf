"""The held-out noise bound against the true noise, on real sensor data with a block hidden.

python benchmarks/certify/tightness.py DATA [--seeds 3] [--imputers table,regression]

Each table has 1,000 complete rows and 2,000 that lack the block. The true noise is the mean
distance between its rows and their imputed copies, unclipped, in the certificate's units.
The rows are drawn at random and the recording is the population, so each is declared a group.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from mcr_certify import Refusal, certify_noise

COMPLETE, INCOMPLETE = 1000, 2000


def tables(folder: Path) -> dict[str, tuple[pd.DataFrame, str]]:
    """Each table, with a pattern for the names of its block."""
    air = pd.read_csv(folder / "sensors/AirQualityUCI.csv", sep=";", decimal=",", na_values=[-200])
    sports = pd.read_csv(folder / "sensors/daily_sports.csv.gz")
    return {
        "air": (air.loc[:, "CO(GT)":"AH"].drop(columns="NMHC(GT)").dropna(), r"\(GT\)"),
        "sports": (sports.filter(regex="^(acc|gyro|mag)"), "^gyro"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--imputers", default="table,regression,constant")
    args = parser.parse_args()
    for name, (table, block) in tables(args.data).items():
        for imputer in args.imputers.split(","):
            for seed in range(args.seeds):
                truth = table.sample(COMPLETE + INCOMPLETE, random_state=seed, ignore_index=True)
                holed = truth.copy()
                holed.loc[COMPLETE:, truth.filter(regex=block).columns] = np.nan
                try:
                    found = certify_noise(holed, imputer, groups=holed.index, random_state=seed)
                except Refusal as refusal:
                    print(name, imputer, seed, refusal)
                    continue
                errors = (found.fill(holed) - truth) / found.ranges["scale"]
                noise = np.linalg.norm(errors, axis=1).mean()
                figures = (
                    f"bound {found.bound:.3f}  true {noise:.3f}  ratio {found.bound / noise:.2f}"
                )
                print(f"{name:<7}{imputer:<11}seed {seed}  {figures}", flush=True)


if __name__ == "__main__":
    main()
