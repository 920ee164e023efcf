"""What `batch_key` does for a batch that has no paired cell, and for one that has some.

python benchmarks/singlecell/batches.py DATA

Then each large cluster of PBMC in turn is a batch without pairs: as it is, which must not be taken
for a batch effect, and with each gene's counts thinned by a random factor.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
from mudata import MuData

import mcr_singlecell
from accuracy import scored, scored_result

FILES = {
    "bmmc_cite": "protein",
    "reader_files/midas_mosaic_rna_adt": "adt",
    "bmmc_multiome": "atac",
}


def change(
    whole: MuData, source: str, target: str, paired: np.ndarray, tested: np.ndarray
) -> float:
    """The RMSE with `batch_key`, over that without."""
    data = MuData({source: whole[source], target: whole[target][paired]})
    truth = scored(whole[target][tested].X, target)
    errors = []
    for key in ("batch", None):
        imputer = mcr_singlecell.CellImputer(source, target, batch_key=key)
        guess = scored_result(imputer.fit_transform(data.copy())[tested], target)
        errors.append(np.sqrt(np.mean((guess - truth) ** 2)))
    return errors[0] / errors[1]


def sorted_cells(whole: MuData, cluster: str, thinned: bool) -> float:
    """`change`, where the cells of one cluster are a batch without pairs."""
    rng = np.random.default_rng(1)
    names = rng.permutation(whole.obs_names)
    paired, rest = np.split(names, [300])
    tested = rest[whole["rna"].obs.loc[rest, "cluster"] == cluster][:500]
    rna = whole["rna"][np.r_[paired, tested]].copy()
    rna.obs["batch"] = ["paired"] * len(paired) + ["new"] * len(tested)
    counts = rna.X.toarray()
    kept = rng.beta(2, 2, rna.n_vars) if thinned else 1
    rna.X = np.r_[counts[: len(paired)], rng.binomial(counts[len(paired) :].astype(int), kept)]
    data = MuData({"rna": rna, "protein": whole["protein"][rna.obs_names].copy()})
    return change(data, "rna", "protein", paired, tested)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    folder = parser.parse_args().data
    warnings.simplefilter("ignore")
    print("| cells | from | to | each batch without pairs | pairs in every batch |")
    for name, other in FILES.items():
        whole = mcr_singlecell.read(folder / f"{name}.h5mu")
        both = whole["rna"].obs_names.intersection(whole[other].obs_names).to_numpy()
        batches = whole["rna"].obs.loc[both, "batch"].to_numpy()
        for pair in (("rna", other), (other, "rna")):
            new = [
                change(whole, *pair, both[batches != b], both[batches == b])
                for b in np.unique(batches)
            ]
            mixed = change(whole, *pair, both[::2], both[1::2])
            changes = ", ".join(f"{ratio - 1:+.1%}" for ratio in new)
            print(f"| {name} | {' | '.join(pair)} | {changes} | {mixed - 1:+.1%} |", flush=True)
    whole = mcr_singlecell.read(folder / "pbmc10k_cite.h5mu")
    for thinned in (False, True):
        ratios = (sorted_cells(whole, cluster, thinned) for cluster in "12457")
        print(f"Thinned: {thinned}.", ", ".join(f"{ratio - 1:+.1%}" for ratio in ratios))
