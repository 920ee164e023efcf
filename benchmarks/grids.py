"""Clouds in grids: GridImputer beside interpolation, and the time and memory of `mcr grid`.

python benchmarks/grids.py accuracy DATA
python benchmarks/grids.py scale FOLDER [--dates 365] [--side 1000]
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import xarray as xr
from scipy.interpolate import griddata
from scipy.ndimage import gaussian_filter, zoom

from mcr_grid import GridImputer

DIMS = "time", "y", "x"


def vegetation(folder: Path) -> tuple[xr.DataArray, xr.DataArray]:
    stored = np.load(folder / "grids" / "modis_ndvi.npz")
    truth = xr.DataArray(
        np.where(stored["ndvi"] == -32768, np.nan, stored["ndvi"] / 1e4), dims=DIMS
    )
    return truth, truth.where(~stored["gaps40"])


def sea(folder: Path) -> tuple[xr.DataArray, xr.DataArray]:
    """The clouds of three days are laid over the three clearest."""
    dataset = xr.load_dataset(folder / "grids" / "alboranSST_small.nc")
    truth = dataset["SST"].where(dataset["mask"] == 1).rename(lat="y", lon="x")
    cloudy = truth.copy()
    cloudy[[0, 1, 3]] = truth[[0, 1, 3]].where(truth[[4, 5, 6]].notnull().to_numpy())
    return truth, cloudy


def in_space(cloudy: xr.DataArray) -> xr.DataArray:
    maps = cloudy.to_numpy().copy()
    for values in maps:
        known = ~np.isnan(values)
        points = np.argwhere(known), values[known], np.argwhere(~known)
        linear = griddata(*points)
        values[~known] = np.where(np.isnan(linear), griddata(*points, method="nearest"), linear)
    return cloudy.copy(data=maps)


def accuracy(truth: xr.DataArray, cloudy: xr.DataArray) -> dict[str, float]:
    hidden = cloudy.isnull() & truth.notnull()

    def rmse(errors: xr.DataArray) -> float:
        return float(np.sqrt((errors.where(hidden) ** 2).mean()))

    def means(grid: xr.DataArray) -> np.ndarray:
        return grid.where(hidden).coarsen(y=25, x=25, boundary="trim").mean().to_numpy().ravel()

    start = time.process_time()
    imputer = GridImputer(truth.notnull().any("time"), random_state=0).fit(cloudy)
    filled = imputer.transform(cloudy)
    seconds = time.process_time() - start
    lower, upper = imputer.predict_interval(cloudy)
    drawn = [means(draw) for draw in imputer.sample(cloudy, 39)]
    low, high = np.quantile(drawn, [0.05, 0.95], axis=0, method="weibull")
    spatial = in_space(cloudy)
    temporal = cloudy.interpolate_na("time", use_coordinate=False).fillna(spatial)
    return {
        "RMSE": rmse(filled - truth),
        "stated": rmse(imputer.predict_error(cloudy)),
        "in time": rmse(temporal - truth),
        "in space": rmse(spatial - truth),
        "cells inside": float(((lower <= truth) & (truth <= upper)).where(hidden).mean()),
        "means inside": np.mean((low <= means(truth)) & (means(truth) <= high), where=low < high),
        "CPU s": seconds,
    }


def simulate(path: Path, n_dates: int, side: int) -> None:
    """Eddies that last some days, with a third of the cells under clouds."""
    rng = np.random.default_rng(0)

    def field() -> np.ndarray:
        coarse = gaussian_filter(rng.normal(size=(side // 4, side // 4)), 3)
        return zoom(coarse / coarse.std(), 4, order=1)

    usual = field()
    eddies = field()
    for date in range(n_dates):
        eddies = 0.8 * eddies + 0.6 * field()
        values = np.where(field() < 0.43, usual + eddies + rng.normal(0, 0.1, usual.shape), np.nan)
        dataset = xr.Dataset({"sst": (DIMS, values[None].astype(np.float32))})
        options = {"append_dim": "time"} if date else {"mode": "w"}
        dataset.to_zarr(path, consolidated=False, **options)


def scale(folder: Path, n_dates: int, side: int) -> dict[str, float]:
    simulate(folder / "cloudy.zarr", n_dates, side)
    command = "grid", folder / "cloudy.zarr", "-o", folder / "filled.zarr", "--overwrite"
    process = subprocess.Popen([Path(sys.executable).with_name("mcr"), *command])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("The command failed.")
    return {"CPU s": usage.ru_utime + usage.ru_stime, "GB": usage.ru_maxrss / 1e6}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["accuracy", "scale"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--dates", type=int, default=365)
    parser.add_argument("--side", type=int, default=1000)
    given = parser.parse_args()
    if given.kind == "accuracy":
        results = {task.__name__: accuracy(*task(given.folder)) for task in (vegetation, sea)}
    else:
        sizes = given.dates // 10, given.dates
        results = {f"{n} dates": scale(given.folder, n, given.side) for n in sizes}
        small, large = results.values()
        results["ratio"] = {name: large[name] / small[name] for name in small}
    for name, figures in results.items():
        print(name, {key: round(float(value), 4) for key, value in figures.items()})
