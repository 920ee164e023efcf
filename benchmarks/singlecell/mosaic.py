"""A few paired cells, and the rest split between RNA-only and protein-only, to score a mosaic.

    python benchmarks/singlecell/mosaic.py DATA [--pairs 20 50 200] [--seeds 0 1]

The RMSE is of log1p proteins in the RNA-only cells. In the embedding, "types" is the share of
protein-only cells whose cluster their neighbours with RNA get right, and "mixing" is the share of
their neighbours that have RNA, over what a perfect mixture would give.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from mudata import MuData
from sklearn.neighbors import KNeighborsClassifier, kneighbors_graph

import mcr_singlecell
from accuracy import regression, scored


def measure(whole: MuData, pairs: int, seed: int) -> dict[str, float]:
    order = np.random.default_rng(seed).permutation(whole.n_obs)
    middle = (whole.n_obs + pairs) // 2
    rna = whole["rna"][order[:middle]].copy()
    protein = whole["protein"][np.r_[order[:pairs], order[middle:]]].copy()
    truth = scored(whole["protein"].X[order[pairs:middle]], "protein")
    known = scored(protein.X[:pairs], "protein")
    guesses = {"kernel ridge": regression("kernel-ridge", rna, known, peaks=False, seed=seed)}
    for name, weight in (("weight 0", 0), ("auto", None)):
        data = MuData({"rna": rna.copy(), "protein": protein.copy()})
        mcr_singlecell.tl.impute(data, target="protein", weight=weight, random_state=seed)
        guesses[name] = np.log1p(data["protein_imputed"].X)
    scores = {
        name: np.sqrt(np.mean((guess[pairs:] - truth) ** 2)) for name, guess in guesses.items()
    }
    points = np.r_[data["rna"].obsm["X_mcr"], data["protein"].obsm["X_mcr"][pairs:]]
    types = whole["rna"].obs["cluster"].to_numpy()[order]
    labelled = KNeighborsClassifier(15).fit(points[:middle], types[:middle])
    across = kneighbors_graph(points, 15)[middle:, :middle].sum() / (15 * (len(points) - middle))
    return scores | {
        "types": labelled.score(points[middle:], types[middle:]),
        "mixing": across * len(points) / middle,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--pairs", type=int, nargs="+", default=[20, 50, 200])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    cells = mcr_singlecell.read(given.data / "pbmc10k_cite.h5mu")
    runs = {}
    for pairs in given.pairs:
        runs[pairs] = pd.DataFrame(measure(cells, pairs, seed) for seed in given.seeds).mean()
    table = pd.DataFrame(runs).T.rename_axis("pairs")
    print(table.round(3).to_string())
    for peer in ("weight 0", "kernel ridge"):
        print(f"Below {peer}: {1 - np.exp(np.log(table['auto'] / table[peer]).mean()):.1%}")
