"""What MultiVI's penalty buys from few paired cells, beside RNA-only and protein-only ones.

    python benchmarks/singlecell/multivi_mosaic.py DATA

The score is the RMSE of log1p proteins in the RNA-only cells. "pairs only" is the penalty without
its matches with the protein-only cells, which MultiVI's own loss still learns from.
"""

import argparse
import time
import warnings
from pathlib import Path
from unittest.mock import patch

import numpy as np

import mcr_singlecell
from mcr_singlecell.evaluation import correlation
from mcr_singlecell.multivi import penalty

RUNS = {
    "weight 0": ({"weight": 0}, np.inf),
    "pairs only": ({}, np.inf),
    "default": ({}, penalty.MIN_TARGET_ONLY),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--paired", type=int, default=50)
    parser.add_argument("--alone", type=int, default=700, help="cells with each modality alone")
    parser.add_argument("--seeds", type=int, default=2)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    mdata = mcr_singlecell.read(options.data / "pbmc10k_cite.h5mu")
    for seed in range(options.seeds):
        order = np.random.default_rng(seed).permutation(mdata.n_obs)
        ends = np.cumsum([options.paired, options.alone, options.alone])
        paired, rna_only, protein_only, _ = np.split(order, ends)
        rna = mdata["rna"][np.r_[paired, rna_only]].copy()
        protein = mdata["protein"][np.r_[paired, protein_only]].copy()
        truth = np.log1p(mdata["protein"].X[rna_only].toarray())
        for name, (settings, least) in RUNS.items():
            imputer = mcr_singlecell.CellImputer(
                "rna", "protein", "multivi", progress=False, random_state=seed, **settings
            )
            started = time.process_time()
            with patch.object(penalty, "MIN_TARGET_ONLY", least):
                guess = np.log1p(imputer.fit_transform(rna, protein).X[len(paired) :])
            print(
                f"seed {seed}, {name}: RMSE {np.sqrt(np.square(guess - truth).mean()):.3f}, "
                f"r {correlation(truth, guess).mean():.3f}, "
                f"{time.process_time() - started:.0f} CPU seconds",
                flush=True,
            )


if __name__ == "__main__":
    main()
