"""Peak memory of imputing many peaks for many made-up cells, from a backed file to disk.

    python benchmarks/singlecell/memory.py FOLDER [--cells 100000] [--peaks 20000]

FOLDER needs room for the result: 4 bytes a value. Linux and macOS only.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from multiprocessing import get_context
from pathlib import Path

IMPUTE = """
import sys, mcr_singlecell
mdata = mcr_singlecell.read(sys.argv[1], backed=True)
mcr_singlecell.tl.impute(mdata, source="rna", target="atac", output=sys.argv[2])
print(mdata["atac_imputed"].shape)
"""


def make(path: Path, cells: int, paired: int, genes: int, peaks: int) -> None:
    """Twenty cell types. A cell has about 1,500 genes and 3,000 peaks detected."""
    import numpy as np
    import pandas as pd
    from anndata import AnnData
    from mudata import MuData
    from scipy import sparse

    rng = np.random.default_rng(0)
    types = rng.integers(20, size=cells)
    depths = rng.lognormal(0, 0.3, cells)

    def counts(name: str, rows: int, width: int, total: int) -> AnnData:
        rates = rng.lognormal(0, 1.2, width) * rng.lognormal(0, 0.7, (20, width))
        limits = np.cumsum(rates / rates.sum(axis=1, keepdims=True), axis=1)
        parts = []
        for kind, depth in zip(types[:rows], depths, strict=False):
            parts.append(limits[kind, :-1].searchsorted(np.sort(rng.random(int(total * depth)))))
        ends = np.cumsum([0, *map(len, parts)])
        reads = np.concatenate(parts, dtype=np.int32)
        matrix = sparse.csr_matrix((np.ones(len(reads), np.float32), reads, ends), (rows, width))
        matrix.sum_duplicates()
        obs = pd.DataFrame(index=[f"cell_{index}" for index in range(rows)])
        return AnnData(matrix, obs, pd.DataFrame(index=[f"{name}_{i}" for i in range(width)]))

    rna = counts("gene", cells, genes, 1800)
    atac = counts("peak", paired, peaks, 4000)
    MuData({"rna": rna, "atac": atac}).write(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cells", type=int, default=100_000)
    parser.add_argument("--paired", type=int, default=10_000)
    parser.add_argument("--genes", type=int, default=20_000)
    parser.add_argument("--peaks", type=int, default=20_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        data = Path(folder, "cells.h5mu")
        output = Path(folder, "imputed.h5ad")
        # In a process of its own, since a child starts with its parent's peak.
        sizes = options.cells, options.paired, options.genes, options.peaks
        maker = get_context("spawn").Process(target=make, args=(data, *sizes))
        maker.start()
        maker.join()
        started = time.perf_counter()
        child = subprocess.Popen([sys.executable, "-c", IMPUTE, data, output])
        _, status, usage = os.wait4(child.pid, 0)
        if status:
            sys.exit("The imputation failed.")
        peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        print(
            f"{data.stat().st_size / 1e9:.1f} GB in, {output.stat().st_size / 1e9:.1f} GB out, "
            f"peak memory {peak / 1e9:.2f} GB, {time.perf_counter() - started:.0f} s"
        )


if __name__ == "__main__":
    main()
