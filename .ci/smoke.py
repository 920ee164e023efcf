"""Run each command once, on tiny made-up data, with paths and with URLs, in an empty folder."""

import shlex
from pathlib import Path

import netCDF4
import numpy as np
import pandas as pd
import tifffile
import xarray as xr
from PIL import Image

from mcr_core.cli import main
from mcr_singlecell import simulate, simulate_tissue

QUICK = "--imputer regression"
FORMATS = ("parquet", "xlsx", "dta", "sav", "xpt")
COMMANDS = [
    "--help",
    "plugins",
    "new-plugin sample --kind stopper",
    "impute table.csv -o filled.csv --time-budget 2 --save model --draws 2 --formula 'y ~ x'"
    " --intervals --report report.html",
    *(f"apply model table.csv -o filled.{suffix}" for suffix in FORMATS),
    *(f"impute filled.{suffix} -o again.csv {QUICK}" for suffix in FORMATS),
    f"impute {Path.cwd().as_uri()}/table.csv -o memory://lab/filled --draws 1 {QUICK}",
    f"impute memory://lab/filled -o memory://lab/again.csv --save memory://lab/model {QUICK}",
    "apply model table.csv -o parts --workers 1",
    f"evaluate table.csv {QUICK}",
    f"certify table.csv --target z --plot terms.png {QUICK}",
    "sensor table.csv -o memory://lab/series.csv --in-order --leave kind --time-budget 1"
    " --plot series.png",
    "sensor log.nc -o filled.nc --time-budget 1 --totals daily.csv --report log.html",
    "grid sea.nc -o sea.zarr --time-budget 1 --intervals --report sea.html",
    "grid sea.zarr -o memory://lab/sea.nc --time-budget 1 --region all --draws 1",
    "inpaint photos -o memory://lab/repaired --gap centre",
    "singlecell cells.h5mu -o memory://lab/cells.zarr --source rna --target protein"
    " --time-budget 1 --save cells.mcr",
    "singlecell cells.h5mu -o filled.h5mu --model cells.mcr",
    "singlecell tissue.h5ad --reference atlas.h5ad -o tissue.zarr --label-key cell_type"
    " --report tissue.html",
    "singlecell peaks.h5ad --reference atlas.h5ad --annotation genes.bed -o activities.h5ad",
    "singlecell cells.h5mu -o filled.h5ad --source rna --target protein --method multivi"
    " --max-epochs 1",
]


def write_inputs() -> None:
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, 200))
    table = pd.DataFrame({"x": x, "y": 2 * x + noise, "z": x - noise**2})
    table["kind"] = np.where(x > 0, "up", "down")
    table.loc[::7, ["y", "kind"]] = None
    table.to_csv("table.csv", index=False)
    with netCDF4.Dataset("log.nc", "w") as file:
        file.createDimension("time")
        file.createVariable("time", "i4", "time").units = "hours since 2024-01-01"
        file["time"][:] = np.arange(200)
        for name in "xy":
            file.createVariable(name, "f4", "time")[:] = table[name].to_numpy()
    sea = xr.DataArray(rng.random((5, 12, 12)), dims=("time", "y", "x"), name="sst")
    sea.where(sea < 0.8).to_netcdf("sea.nc")
    Path("photos").mkdir()
    pixels = rng.integers(256, size=(2, 24, 24), dtype=np.uint8)
    Image.fromarray(pixels[0]).save("photos/photo.png")
    tifffile.imwrite("photos/stack.tif", pixels, imagej=True, compression="zlib")
    simulate(200, 100).write("cells.h5mu")
    tissue, atlas = simulate_tissue(200, 100)
    tissue.write_h5ad("tissue.h5ad")
    atlas.write_h5ad("atlas.h5ad")
    genes = [f"chr1\t{row}0000\t{row}1000\t{name}" for row, name in enumerate(tissue.var_names, 1)]
    Path("genes.bed").write_text("\n".join(genes))
    tissue.var_names = [f"chr1:{row}0000-{row}0500" for row in range(1, tissue.n_vars + 1)]
    tissue.write_h5ad("peaks.h5ad")


if __name__ == "__main__":
    write_inputs()
    failed = []
    for command in COMMANDS:
        print(f"$ mcr {command}", flush=True)
        try:
            main(shlex.split(command))
        except SystemExit as end:
            if end.code:
                failed.append(command)
    if failed:
        raise SystemExit("Failed:\n" + "\n".join(failed))
