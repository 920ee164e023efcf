"""Made-up cells, for trying the plugin without a download."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData
from scipy import sparse

from mcr_core import require
from mcr_singlecell.data.writing import quiet_mudata


class _Features(NamedTuple):
    name_pattern: str
    number: int
    mean_count: float  #: of one feature in one cell


FEATURES = {
    "rna": _Features("gene_{}", 200, 2.0),
    "atac": _Features("chr1:{0}000-{0}500", 300, 0.25),
    "protein": _Features("protein_{}", 12, 60.0),
}
CELL_TYPES = np.array(["A", "B", "C", "D"])
BATCHES = np.array(["one", "two"])
#: The dimensions of the state from which all of a cell's modalities follow.
N_FACTORS = 5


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
    types = rng.integers(len(CELL_TYPES), size=n_cells)
    batches = rng.integers(len(BATCHES), size=n_cells)
    type_means = rng.normal(size=(len(CELL_TYPES), N_FACTORS))
    states = type_means[types] + rng.normal(0, 0.35, (n_cells, N_FACTORS))
    log_sizes = rng.normal(0, 0.3, (n_cells, 1))
    obs = pd.DataFrame(
        {"cell_type": CELL_TYPES[types], "batch": BATCHES[batches]},
        index=[f"cell_{index}" for index in range(n_cells)],
        dtype="category",
    )
    modalities = {}
    for name, (name_pattern, n_features, mean_count) in FEATURES.items():
        log_rates = states @ rng.normal(0, 0.4, (N_FACTORS, n_features)) + log_sizes
        if name == "protein":
            log_rates[:, -2:] = rng.normal(-2, 0.3, (n_cells, 2))
        else:
            log_rates += rng.normal(0, 0.15, (len(BATCHES), n_features))[batches]
        rates = np.exp(log_rates + rng.normal(0, 0.5, n_features))
        counts = sparse.csr_matrix(rng.poisson(rates * mean_count / rates.mean()), dtype=np.float32)
        var = pd.DataFrame(index=[name_pattern.format(index + 1) for index in range(n_features)])
        rows = slice(None if name == "rna" else n_paired)
        modalities[name] = AnnData(counts[rows], obs.iloc[rows].copy(), var)
    with quiet_mudata():
        return MuData(modalities)


def simulate_tissue(
    n_cells: int = 1000, n_reference: int = 500, *, random_state: int = 0
) -> tuple[AnnData, AnnData]:
    """A tissue with 40 genes and `obsm["spatial"]`, and a reference of other cells with 200.

    Each type of cell forms a band of the tissue. The two platforms differ by a factor for each
    gene. The reference has `obs["cell_type"]`. So has the tissue, with the counts of all 200 genes
    in `obsm["truth"]`, to compare results with.

    Parameters
    ----------
    n_cells, n_reference, random_state : int

    Examples
    --------
    >>> tissue, reference = simulate_tissue(100, 50)
    >>> tissue.shape, reference.shape
    ((100, 40), (50, 200))
    """
    rna = simulate(n_cells + n_reference, 1, random_state=random_state)["rna"]
    del rna.obs["batch"]
    rng = np.random.default_rng(random_state)
    whole = rna[:n_cells].to_df()
    truth = pd.DataFrame(
        rng.binomial(whole.to_numpy(int), rng.uniform(0.3, 1, rna.n_vars)).astype(np.float32),
        whole.index,
        whole.columns,
    )
    obs = rna.obs.iloc[:n_cells].copy()
    band = obs["cell_type"].cat.codes.to_numpy()
    across = rng.uniform(0, len(CELL_TYPES), n_cells)
    down = band + rng.uniform(-0.1, 1.1, n_cells) + np.sin(1.5 * across) / 3
    tissue = AnnData(truth.iloc[:, :40], obs, obsm={"spatial": np.c_[across, down], "truth": truth})
    return tissue, rna[n_cells:].copy()
