"""The time and peak memory of `mcr impute` as rows, complete rows and columns grow tenfold.

python benchmarks/tables/scale.py [parquet] [csv] [complete] [columns]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

CHUNK_ROWS, FACTORS = 10_000, 8


class Size(NamedTuple):
    rows: int
    columns: int
    complete: float  # the share of rows that have the last fifth of the columns


PAIRS = {
    "parquet": (Size(100_000, 50, 0.1), Size(1_000_000, 50, 0.1)),
    "csv": (Size(100_000, 50, 0.1), Size(1_000_000, 50, 0.1)),
    "complete": (Size(12_500, 50, 0.8), Size(125_000, 50, 0.8)),
    "columns": (Size(10_000, 50, 0.1), Size(10_000, 500, 0.1)),
}


def write(path: Path, size: Size, seed: int = 0) -> None:
    """Columns that depend on a few shared factors, not linearly, plus noise."""
    loadings = np.random.default_rng(0).normal(size=(FACTORS, size.columns)) / FACTORS**0.5
    rng = np.random.default_rng([1, seed])
    schema = pa.schema({f"x{column}": pa.float64() for column in range(size.columns)})
    writer = pyarrow.csv.CSVWriter if path.suffix == ".csv" else pyarrow.parquet.ParquetWriter
    with writer(path, schema) as file:
        for start in range(0, size.rows, CHUNK_ROWS):
            signal = np.sin(
                rng.normal(size=(min(CHUNK_ROWS, size.rows - start), FACTORS)) @ loadings
            )
            values = (signal + 0.1 * rng.normal(size=signal.shape)).round(4)
            values[rng.random(len(values)) > size.complete, -size.columns // 5 :] = np.nan
            file.write_table(
                pa.table([pa.array(c, from_pandas=True) for c in values.T], schema=schema)
            )


def measure(size: Size, suffix: str) -> tuple[float, float]:
    """Seconds and gigabytes."""
    with tempfile.TemporaryDirectory() as folder:
        source, output = Path(folder, f"in{suffix}"), Path(folder, f"out{suffix}")
        write(source, size)
        command = [Path(sys.executable).with_name("mcr"), "impute", source, "-o", output]
        started = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=sys.stderr).pid, 0)
        if status:
            sys.exit("mcr impute failed.")
        return time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e9


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", nargs="*", default=list(PAIRS))
    print("| grows | seconds | ratio | peak GB |")
    seconds = {}
    for name in parser.parse_args().pairs:
        suffix = ".csv" if name == "csv" else ".parquet"
        (small, _), (large, memory) = (measure(size, suffix) for size in PAIRS[name])
        print(
            f"| {name} | {small:.0f} to {large:.0f} | {large / small:.1f} | {memory:.2f} |",
            flush=True,
        )
        seconds[name] = large
    if {"csv", "parquet"} <= seconds.keys():
        print(f"CSV takes {seconds['csv'] / seconds['parquet']:.2f} times as long as Parquet.")
