"""The CPU time of `--help`, and of a table of 100 rows by 6 beside a script with IterativeImputer.

python benchmarks/tables/small_job.py
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from sklearn.datasets import load_diabetes

REPEATS = 5
MCR = Path(sys.executable).with_name("mcr")
SCRIPT = """
import pandas as pd
from sklearn.experimental import enable_iterative_imputer
from sklearn.impute import IterativeImputer
filled = IterativeImputer().set_output(transform="pandas").fit_transform(pd.read_csv("table.csv"))
filled.to_csv("filled.csv", index=False)
"""
COMMANDS = ["impute", "apply", "evaluate", "inpaint", "sensor", "singlecell", "certify"]


def cost(command: list, folder: str) -> tuple[float, float]:
    """CPU seconds, and peak megabytes on Linux."""
    quiet = subprocess.DEVNULL
    process = subprocess.Popen(command, cwd=folder, stdout=quiet, stderr=quiet)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def compare(commands: dict[str, list], folder: str) -> None:
    """Each against the first, in turns, so that a busy moment slows them alike."""
    runs = [[cost(command, folder) for command in commands.values()] for _ in range(REPEATS)]
    medians = np.median(runs, axis=0)
    for name, (seconds, memory) in zip(commands, medians, strict=True):
        print(f"| {name} | {seconds:.2f} | {seconds / medians[0, 0]:.2f} | {memory:.0f} |")


if __name__ == "__main__":
    table = load_diabetes(as_frame=True, scaled=False).data.iloc[:100, 2:8]
    hidden = np.random.default_rng(0).random(table.shape) < 0.15
    print("| command | CPU seconds | ratio | MB |")
    with tempfile.TemporaryDirectory() as folder:
        table.mask(hidden).to_csv(Path(folder, "table.csv"), index=False)
        helps = {f"mcr {name} --help": [MCR, name, "--help"] for name in COMMANDS}
        compare({"mcr --help": [MCR, "--help"], **helps}, folder)
        impute = [MCR, "impute", "table.csv", "-o", "filled.csv"]
        compare({"IterativeImputer": [sys.executable, "-c", SCRIPT], "mcr impute": impute}, folder)
