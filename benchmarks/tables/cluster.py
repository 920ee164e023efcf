"""`mcr impute --workers` on partitioned Parquet: time and memory as rows and workers grow.

python benchmarks/tables/cluster.py [--rows 10000000]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from scale import Size, write

COLUMNS, COMPLETE, FILE_ROWS = 20, 0.1, 250_000


class Run(NamedTuple):
    seconds: float
    filling: float  # the seconds after the fit
    client: float  # peak gigabytes
    worker: float


def make(folder: Path, rows: int) -> None:
    for day, start in enumerate(range(0, rows, FILE_ROWS)):
        (folder / f"day={day}").mkdir(parents=True)
        size = Size(min(FILE_ROWS, rows - start), COLUMNS, COMPLETE)
        write(folder / f"day={day}" / "part.parquet", size, seed=day)


def measure(source: Path, output: Path, workers: int) -> Run:
    model = output.with_suffix(".mcr")
    command = [Path(sys.executable).with_name("mcr"), "impute", source, "-o", output]
    started, client, worker = time.time(), 0, 0
    process = psutil.Popen([*command, "--save", model, f"--workers={workers}"], stdout=sys.stderr)
    while process.poll() is None:
        with suppress(psutil.Error, OSError, StopIteration):
            client = max(client, peak_bytes(process))
            worker = max([worker, *map(peak_bytes, process.children(recursive=True))])
        time.sleep(0.5)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    ended = time.time()
    return Run(ended - started, ended - model.stat().st_mtime, client / 1e9, worker / 1e9)


def peak_bytes(process: psutil.Process) -> int:
    """Linux's own record, which misses no spike."""
    status = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))


def fills(folder: Path) -> list[bytes]:
    return [path.read_bytes() for path in sorted(folder.rglob("*.parquet"))[::10]]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    most, runs = parser.parse_args().rows, []
    print("| rows | workers | seconds | of which filling | client's GB | a worker's GB |")
    with tempfile.TemporaryDirectory() as folder:
        for rows, workers in ((most // 10, 2), (most, 2), (most, 1)):
            if not (source := Path(folder, str(rows))).exists():
                make(source, rows)
            runs.append(run := measure(source, Path(folder, f"{rows}-{workers}"), workers))
            figures = "{:.0f} | {:.0f} | {:.2f} | {:.2f}".format(*run)
            print(f"| {rows:,} | {workers} | {figures} |", flush=True)
        same = fills(Path(folder, f"{most}-1")) == fills(Path(folder, f"{most}-2"))
    small, two, one = runs
    for name, ours, base in (("Ten times the rows", two, small), ("Two workers", two, one)):
        whole, filling = ours.seconds / base.seconds, ours.filling / base.filling
        print(f"{name}: {whole:.2f} of the time, and {filling:.2f} of the filling's.")
    print(f"Every tenth file has the same bytes for one worker and two: {same}.")
