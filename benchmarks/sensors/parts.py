"""A recording in parts: its error beside a fit in memory, and a worker's speed and memory.

python benchmarks/sensors/parts.py DATA [--seeds 4] [--rows 200000 2000000] [--workers 1]
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client

import data
from gaps import hidden_cells
from mcr_sensor import SensorFusion
from scaling import recording

FILE_ROWS = 250_000


def accuracy(folder: Path, seeds: int) -> None:
    """`hydraulic` as eight channels at 1 Hz. Two more outages cross the end of the first block."""
    cycles = data.read(folder, "hydraulic")
    sensors = data.HYDRAULIC_SENSORS
    truth = pd.DataFrame(
        {s: cycles.filter(regex=f"^{s}_").to_numpy(float).ravel() for s in sensors}
    )
    hidden = hidden_cells(truth, "live", np.random.default_rng(0))
    hidden[99_990:100_030] = hidden[97_000:104_000, 1] = True
    holed = truth.mask(hidden)
    frame = holed.assign(time=pd.date_range("2018", periods=len(truth), freq="s"))
    parts = dd.from_pandas(frame, npartitions=9)
    line = data.rmse(truth, holed, holed.interpolate(limit_direction="both"))
    print("| seed | RMSE of a line | in memory | in parts | one model's largest difference |")
    for seed in range(seeds):
        fusion = SensorFusion(time="time", random_state=seed)
        in_memory = fusion.fit_transform(frame)[truth.columns]
        in_parts = fusion.fit(parts).transform(parts).compute()[truth.columns]
        same_model = fusion.transform(frame)[truth.columns]
        rmses = [data.rmse(truth, holed, filled) for filled in (in_memory, in_parts)]
        errors = " | ".join(f"{rmse:.3f}" for rmse in rmses)
        apart = ((in_parts - same_model).abs().max() / truth.std()).max()
        print(f"| {seed} | {line:.3f} | {errors} | {apart:.0e} |", flush=True)


def usage() -> tuple[float, int]:
    """CPU seconds and peak MB, on Linux. getrusage would count the parent's memory too."""
    peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    return time.process_time(), int(peak) // 1024


def speed(sizes: list[int], workers: int, scratch: Path) -> None:
    """Six channels a minute apart, with a tenth of the readings lost, through `mcr sensor`."""
    print("| rows | seconds | the workers' CPU seconds | rows a CPU second | a worker's peak MB |")
    for rows in sizes:
        source = scratch / f"in-{rows}"
        source.mkdir()
        for start in range(0, rows, FILE_ROWS):
            part = recording(min(FILE_ROWS, rows - start), np.random.default_rng(0))
            times = pd.to_datetime(start + np.arange(len(part)), unit="m")
            part = part.add_prefix("x").assign(time=times)
            part.to_parquet(source / f"{start}.parquet", index=False)
        model = scratch / "model.mcr"
        if not model.exists():
            SensorFusion(time="time", random_state=0).fit(dd.read_parquet(source)).save(model)
        with Client(n_workers=workers, threads_per_worker=1, dashboard_address=None) as client:
            client.run(lambda: SensorFusion.domain)  # imports are no part of the rate
            before = client.run(usage)
            started = time.perf_counter()
            command = ["mcr", "sensor", source, "-o", scratch / f"out-{rows}", "--model", model]
            subprocess.run(
                [*command, "--scheduler", client.scheduler.address],
                check=True,
                stdout=subprocess.DEVNULL,
            )
            seconds = time.perf_counter() - started
            after = client.run(usage)
        used = sum(after[name][0] - before[name][0] for name in after)
        peak = max(megabytes for _, megabytes in after.values())
        print(
            f"| {rows:,} | {seconds:.0f} | {used:.0f} | {rows / used:,.0f} | {peak} |", flush=True
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--rows", type=int, nargs="*", default=[200_000, 2_000_000])
    parser.add_argument("--workers", type=int, default=1)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        speed(args.rows, args.workers, Path(scratch))
    accuracy(args.data, args.seeds)
