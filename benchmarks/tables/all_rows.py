"""The error of a fit on a million rows, beside that of a fit on 50,000 of them.

python benchmarks/tables/all_rows.py DATA [patches-block] [patches-scattered] [made-up-block]
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd

from mcr_tabular import TableImputer

#: The rows to fit on, and those to test on.
SIZES = (50_000, 1_000_000)
TESTED = 50_000
CASES = ("patches-block", "patches-scattered", "made-up-block")


def patches(data: Path, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Squares of four pixels from CIFAR-10, as 12 columns. The tested ones are of other images."""
    images = np.load(data / "images" / "cifar10_8k.npz")["images"].astype(float)
    rows = images.reshape(-1, 16, 2, 16, 2, 3).transpose(0, 1, 3, 2, 4, 5).reshape(-1, 256, 12)
    training, tested = (rng.permutation(part.reshape(-1, 12)) for part in np.split(rows, [7000]))
    return training[: SIZES[-1]], tested[:TESTED]


def made_up(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    signal = np.sin(rng.normal(size=(SIZES[-1] + TESTED, 6)) @ rng.normal(size=(6, 12)) / 2)
    rows = signal + 0.1 * rng.normal(size=signal.shape)
    return rows[TESTED:], rows[:TESTED]


def with_gaps(rows: np.ndarray, case: str, rng: np.random.Generator) -> pd.DataFrame:
    """Half the rows lack the last three columns, or a tenth of the cells are gaps."""
    if case.endswith("block"):
        gaps = (rng.random((len(rows), 1)) < 0.5) & (np.arange(12) >= 9)
    else:
        gaps = rng.random(rows.shape) < 0.1
    return pd.DataFrame(rows).mask(gaps)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("cases", nargs="*", default=CASES)
    arguments = parser.parse_args()
    print("| case | rows | RMSE | stated | CPU seconds to fit | rows filled a second |")
    for case in arguments.cases:
        rng = np.random.default_rng(0)
        rows, truth = patches(arguments.data, rng) if "patches" in case else made_up(rng)
        training = with_gaps(rows, case, rng)
        tested = with_gaps(truth, case, rng)
        for size in SIZES:
            started = time.process_time()
            model = TableImputer(random_state=0).fit(training[:size])
            fitted = time.process_time()
            errors = (model.transform(tested) - truth).to_numpy()[tested.isna()]
            rate = TESTED / (time.process_time() - fitted)
            rmse = np.sqrt(np.mean(errors**2))
            stated = np.sqrt(np.mean(model.errors_["error"] ** 2))
            figures = f"{rmse:.4g} | {stated:.4g} | {fitted - started:.0f} | {rate:,.0f}"
            print(f"| {case} | {size:,} | {figures} |", flush=True)
