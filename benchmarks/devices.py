"""The time and the error of whole fits, on the CPU and on a CUDA GPU.

    python benchmarks/devices.py DATA [--jobs ...] [--devices cpu cuda]

Each fit has a new process, so its time includes the start of CUDA. Imports are not timed.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import mudata
import numpy as np
import pandas as pd
import torch  # noqa: F401
from sklearn.datasets import load_digits

from mcr_core import Imputer
from mcr_image import Inpainter
from mcr_sensor import SensorFusion
from mcr_singlecell import CellImputer
from mcr_tabular import TableImputer

#: An imputer, its data, and what gives the errors of its result.
Job = tuple[Imputer, object, Callable[..., np.ndarray]]


def with_hidden(imputer: Imputer, truth: np.ndarray, hidden: tuple[slice, ...]) -> Job:
    holed = truth.copy()
    holed[hidden] = np.nan
    return imputer, holed, lambda filled: (np.asarray(filled) - truth)[hidden]


def table(folder: Path) -> Job:
    """A weight makes sure that the network is trained."""
    return with_hidden(TableImputer(weight=0.03), load_digits().data / 16, np.s_[600:, 32:])


def sensors(folder: Path) -> Job:
    readings = pd.read_csv(folder / "series" / "ETTh1.csv.gz", index_col=0).to_numpy()[:8000]
    return with_hidden(SensorFusion(weight=0.03), readings, np.s_[6000:, :2])


def images(folder: Path) -> Job:
    digits = np.load(folder / "images" / "mnist_10k.npz")["images"][:3000] / 255
    return with_hidden(Inpainter(), digits, np.s_[2000:, 14:])


def multivi(folder: Path, *, n_cells: int = 3000, n_paired: int = 700) -> Job:
    import scvi  # noqa: F401

    study = mudata.read_h5mu(folder / "singlecell" / "pbmc10k_cite.h5mu")[:n_cells].copy()
    truth = np.log1p(study["protein"].to_df().to_numpy())
    cells = mudata.MuData({"rna": study["rna"], "protein": study["protein"][:n_paired].copy()})
    imputer = CellImputer("rna", "protein", "multivi")
    return imputer, cells, lambda filled: (np.log1p(filled.X) - truth)[n_paired:]


JOBS = {job.__name__: job for job in (table, sensors, images, multivi)}


def measure(folder: Path, job: str, device: str) -> dict[str, object]:
    warnings.simplefilter("ignore")
    imputer, data, errors_of = JOBS[job](folder)
    imputer.set_params(device=device, progress=False, random_state=0)
    start = time.perf_counter()
    imputer.fit(data)
    seconds = time.perf_counter() - start
    rmse = np.sqrt(np.square(errors_of(imputer.transform(data))).mean())
    return {"job": job, "device": device, "seconds": round(seconds, 1), "rmse": f"{rmse:.4f}"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--devices", nargs="+", default=["cpu", "cuda"])
    arguments = parser.parse_args()
    for job in arguments.jobs:
        for device in arguments.devices:
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                print(process.submit(measure, arguments.data, job, device).result(), flush=True)


if __name__ == "__main__":
    main()
