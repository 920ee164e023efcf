"""Time and peak memory of imputing a large made-up tissue from a large reference, to Zarr.

    python benchmarks/singlecell/reference_scale.py FOLDER [--cells 100000 1000000] [--written 300]

The reference has 50,000 cells by 20,000 genes, and the query 300 genes. The model learns all the
others, and `--written` of them are written; 0 writes all, at 79 GB for a million cells. FOLDER
needs room for that. Linux and macOS only.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from multiprocessing import get_context
from pathlib import Path

N_REFERENCE = 50_000
N_GENES = 20_000
N_PANEL = 300
N_TYPES = 20


def make(folder: Path, sizes: list[int]) -> None:
    """A reference cell has 2,000 counts, and a cell of the tissue 150. Types lie in stripes."""
    import numpy as np
    import pandas as pd
    from anndata import AnnData
    from scipy import sparse

    rng = np.random.default_rng(0)
    rates = rng.lognormal(0, 1.2, N_GENES) * rng.lognormal(0, 0.7, (N_TYPES, N_GENES))

    def cells(types: np.ndarray, rates: np.ndarray, total: int) -> AnnData:
        means = total * rates / rates.sum(axis=1, keepdims=True)
        parts = [
            sparse.csr_matrix(rng.poisson(means[part]), dtype=np.float32)
            for part in np.array_split(types, len(types) * rates.shape[1] // 10**7 + 1)
        ]
        obs = pd.DataFrame({"type": types}, [f"cell_{row}" for row in range(len(types))])
        var = pd.DataFrame(index=[f"gene_{column}" for column in range(rates.shape[1])])
        return AnnData(sparse.vstack(parts), obs, var)

    cells(rng.integers(N_TYPES, size=N_REFERENCE), rates, 2000).write_h5ad(folder / "atlas.h5ad")
    panel_rates = rates[:, :N_PANEL] * rng.lognormal(0, 1, N_PANEL)
    for size in sizes:
        places = rng.random((size, 2))
        tissue = cells((places[:, 0] * N_TYPES).astype(int), panel_rates, 150)
        tissue.obsm["spatial"] = places
        tissue.write_h5ad(folder / f"{size}.h5ad")


def measure(folder: Path, size: int, n_written: int) -> str:
    command = [Path(sys.executable).with_name("mcr"), "singlecell", f"{size}.h5ad"]
    command += ["--reference", "atlas.h5ad", "--label-key", "type", "-o", f"{size}.zarr"]
    if n_written:
        genes = [f"gene_{N_PANEL + column}" for column in range(n_written)]
        (folder / "genes.txt").write_text("\n".join(genes))
        command += ["--features", "genes.txt"]
    started = time.perf_counter()
    child = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit("The imputation failed.")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return f"{size:,} cells: {time.perf_counter() - started:.0f} s, peak memory {peak / 1e9:.2f} GB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cells", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--written", type=int, default=300)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        # In a process of its own, since a child starts with its parent's peak.
        maker = get_context("spawn").Process(target=make, args=(Path(name), options.cells))
        maker.start()
        maker.join()
        for size in options.cells:
            print(measure(Path(name), size, options.written), flush=True)


if __name__ == "__main__":
    main()
