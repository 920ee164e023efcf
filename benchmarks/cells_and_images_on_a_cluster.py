"""Speed and memory of `mcr singlecell` and `mcr inpaint` on a local cluster. Linux only.

    python benchmarks/cells_and_images_on_a_cluster.py DATA FOLDER cells|images [--copies 30]

The cells are copies of pbmc10k_cite, with 2,000 paired. The images are copies of CIFAR-10's 8,000,
as PNG files that lack their centre. The first command fits and saves, and the second fills.
"""

import argparse
import logging
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import dask
import psutil
from distributed import Client, LocalCluster

COMMAND = """
import atexit, sys
from mcr_core.cli import main
atexit.register(lambda: print(open("/proc/self/status").read()))
main(sys.argv[1:])
"""


def cells(data: Path, folder: Path, copies: int) -> tuple[int, list, list]:
    import anndata
    import mudata

    real = mudata.read_h5mu(data / "singlecell" / "pbmc10k_cite.h5mu")
    rna = anndata.concat([real["rna"]] * copies, index_unique="-")
    protein = real["protein"][:2000].copy()
    protein.obs_names += "-0"
    rna.write_zarr(folder / "rna.zarr")
    protein.write_zarr(folder / "protein.zarr")
    print(f"{rna.n_vars:,} genes, {rna.X.nnz / rna.n_obs:.0f} of them seen in a cell")
    fit = ["singlecell", "rna.zarr", "protein.zarr", "--source", "rna", "--target", "protein"]
    return rna.n_obs, fit, ["singlecell", "rna.zarr", "-o", "filled.zarr"]


def images(data: Path, folder: Path, copies: int) -> tuple[int, list, list]:
    import numpy as np
    from PIL import Image

    real = np.load(data / "images" / "cifar10_8k.npz")["images"]
    (first := folder / "images" / "0").mkdir(parents=True)
    for index, image in enumerate(real):
        Image.fromarray(image).save(first / f"{index}.png")
    for copy in range(1, copies):
        subprocess.run(["cp", "-r", first, first.with_name(str(copy))], check=True)
    fit = ["inpaint", "images/0", "--gap", "centre", "-o", "first"]
    return copies * len(real), fit, ["inpaint", "images", "--gap", "centre", "-o", "filled"]


def peak(status: str) -> float:
    """In GB."""
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e9


def measure(arguments: list, folder: Path, workers: int, count: int | None) -> None:
    settings = {"threads_per_worker": 1, "dashboard_address": None, "silence_logs": logging.ERROR}
    with LocalCluster(n_workers=workers, **settings) as cluster, Client(cluster) as client:
        started, before = time.perf_counter(), psutil.Process().cpu_times()
        command = [sys.executable, "-c", COMMAND, *arguments]
        command += ["--scheduler", cluster.scheduler_address]
        printed = subprocess.check_output(command, cwd=folder, text=True)
        seconds, after = time.perf_counter() - started, psutil.Process().cpu_times()
        own, child = after.user - before.user, sum(after[2:4]) - sum(before[2:4])
        work = sum(client.run(time.process_time).values())
        statuses = client.run(lambda: Path("/proc/self/status").read_text()).values()
    print(
        f"{seconds:.0f} s. CPU s: workers {work:.0f}, client {child:.0f}, scheduler {own:.0f}."
        f" Peak GB: a worker {max(map(peak, statuses)):.2f}, the client {peak(printed):.2f}."
        + (f" {count:,} filled, {count / work:.0f} a second of a worker's CPU." if count else "")
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("domain", choices=["cells", "images"])
    parser.add_argument("--copies", type=int, default=30)
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    dask.config.set({"distributed.worker.profile.enabled": False})  # as docs/scale.md advises
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        make = {"cells": cells, "images": images}[options.domain]
        count, fit, fill = make(options.data, folder := Path(name), options.copies)
        measure([*fit, "--save", "model.mcr"], folder, options.workers, None)
        measure([*fill, "--model", "model.mcr"], folder, options.workers, count)


if __name__ == "__main__":
    main()
