"""Made-up cells, for trying the plugin without a download."""

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData
from scipy import sparse

from mcr_core import require
from mcr_singlecell.data.writing import quiet_mudata

#: The names and number of features, and the mean count of a feature in a cell.
ASSAYS = {"rna": ("gene_{}", 200, 2.0), "atac": ("chr1:{0}000-{0}500", 300, 0.25)}
ASSAYS["protein"] = ("protein_{}", 12, 60.0)
TYPES, FACTORS = 4, 5


def simulate(n_cells: int = 600, n_paired: int = 200, *, random_state: int = 0) -> MuData:
    """Counts of `rna` for all cells, and of `atac` and `protein` for the first `n_paired`.

    Cells are of four types, in two batches. The last two proteins are noise, like isotype controls.

    Parameters
    ----------
    n_cells, n_paired, random_state : int

    Examples
    --------
    >>> mdata = simulate(n_cells=50, n_paired=20)
    >>> mdata["rna"].shape, mdata["protein"].shape
    ((50, 200), (20, 12))
    """
    require(0 < n_paired <= n_cells, "n_paired", n_paired, f"from 1 to n_cells ({n_cells})")
    rng = np.random.default_rng(random_state)
    types, batches = rng.integers(TYPES, size=n_cells), rng.integers(2, size=n_cells)
    state = rng.normal(size=(TYPES, FACTORS))[types] + rng.normal(0, 0.35, (n_cells, FACTORS))
    size = rng.normal(0, 0.3, (n_cells, 1))
    obs = pd.DataFrame(
        {"cell_type": np.array([*"ABCD"])[types], "batch": np.array(["one", "two"])[batches]},
        index=[f"cell_{index}" for index in range(n_cells)],
        dtype="category",
    )
    modalities = {}
    for name, (pattern, width, mean) in ASSAYS.items():
        logs = state @ rng.normal(0, 0.4, (FACTORS, width)) + size
        if name == "protein":
            logs[:, -2:] = rng.normal(-2, 0.3, (n_cells, 2))
        else:
            logs += rng.normal(0, 0.15, (2, width))[batches]
        rates = np.exp(logs + rng.normal(0, 0.5, width))
        counts = sparse.csr_matrix(rng.poisson(rates * mean / rates.mean()), dtype=np.float32)
        var = pd.DataFrame(index=[pattern.format(index + 1) for index in range(width)])
        rows = slice(None if name == "rna" else n_paired)
        modalities[name] = AnnData(counts[rows], obs.iloc[rows].copy(), var)
    with quiet_mudata():
        return MuData(modalities)
