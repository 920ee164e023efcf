"""Filling partitioned Parquet with `--workers`: time and memory as rows and workers grow.

python benchmarks/tables/cluster.py [--rows 10000000]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import psutil

from scale import Size, write

COLUMNS, COMPLETE, FILE_ROWS = 20, 0.85, 250_000


def make(folder: Path, rows: int) -> None:
    for day, start in enumerate(range(0, rows, FILE_ROWS)):
        (folder / f"day={day}").mkdir(parents=True)
        size = Size(min(FILE_ROWS, rows - start), COLUMNS, COMPLETE)
        write(folder / f"day={day}" / "part.parquet", size, seed=day)


def measure(verb: list[str | Path], source: Path, output: Path, workers: int) -> float:
    """Print the seconds, and the peak gigabytes of the client and of the largest worker."""
    mcr = Path(sys.executable).with_name("mcr")
    command = [mcr, *verb, source, "-o", output, f"--workers={workers}"]
    started, client, worker = time.perf_counter(), 0, 0
    process = psutil.Popen(command, stdout=sys.stderr)
    while process.poll() is None:
        with suppress(psutil.Error, OSError, StopIteration):
            client = max(client, peak_bytes(process))
            worker = max([worker, *map(peak_bytes, process.children(recursive=True))])
        time.sleep(0.5)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    seconds = time.perf_counter() - started
    figures = f"{seconds:.0f} | {client / 1e9:.2f} | {worker / 1e9:.2f}"
    print(f"| {verb[0]} | {int(source.name):,} | {workers} | {figures} |", flush=True)
    return seconds


def peak_bytes(process: psutil.Process) -> int:
    """Linux's own record, which misses no spike."""
    status = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))


def digests(folder: Path) -> list[bytes]:
    return [sha256(path.read_bytes()).digest() for path in sorted(folder.rglob("*.parquet"))]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    most = parser.parse_args().rows
    print("| command | rows | workers | seconds | client's GB | a worker's GB |")
    with tempfile.TemporaryDirectory() as name:
        folder, model = Path(name), Path(name, "model.mcr")
        small, large = folder / str(most // 10), folder / str(most)
        for source in (small, large):
            make(source, int(source.name))
        measure(["impute", "--save", model], small, folder / "fitted", 2)
        tenth = measure(["apply", model], small, folder / "tenth", 2)
        two, one = (measure(["apply", model], large, folder / f"by-{n}", n) for n in (2, 1))
        same = digests(folder / "by-1") == digests(folder / "by-2")
    print(f"Ten times the rows take {two / tenth:.1f} times as long.")
    print(f"Two workers take {two / one:.2f} of one's time, and write the same bytes: {same}.")
