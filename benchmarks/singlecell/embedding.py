"""How well `X_mcr` mixes batches and studies, and keeps cell types apart, beside PCA and Harmony.

    python benchmarks/singlecell/embedding.py DATA

Mixing is the share of a cell's 15 neighbours that are from another batch, over what a perfect
mixture would give. "Types" is the share of a labelled cell's labelled neighbours that have its
label, among the labels that came with its study. "Across" is the accuracy of a cell's label by
its neighbours in the other batches, where those have the same labels. Harmony is run if harmonypy
0.0.10 is installed, which MCR does not depend on.
"""

import argparse
import warnings
from importlib.util import find_spec
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import scanpy
from anndata import AnnData
from sklearn.decomposition import PCA
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors

from mcr_singlecell import CellImputer
from shifts import read_study

N_NEIGHBOURS = 15
MAX_CELLS = 3000
#: The studies to join. A single one is cut into its own batches.
CASES = [
    ("hao",),
    ("bmmc",),
    ("cortex",),
    ("hao", "reap"),
    ("hao", "10x"),
    ("bmmc", "multiome"),
    ("bmmc", "reap"),
]


def z_scores(cells: AnnData) -> np.ndarray:
    counts = cells.to_df().to_numpy(float)
    depths = counts.sum(axis=1, keepdims=True).clip(1)
    logs = np.log1p(counts / depths * np.median(depths))
    return ((logs - logs.mean(axis=0)) / (logs.std(axis=0) + 1e-9)).clip(-6, 6)


def neighbours_of(points: np.ndarray) -> np.ndarray:
    return NearestNeighbors(n_neighbors=N_NEIGHBOURS).fit(points).kneighbors(return_distance=False)


def mixing(points: np.ndarray, batches: np.ndarray) -> float:
    shares = pd.Series(batches).value_counts(normalize=True)
    return np.mean(batches[neighbours_of(points)] != batches[:, None]) / (1 - np.sum(shares**2))


def joined(folder: Path, names: tuple[str, ...]) -> AnnData:
    parts = []
    for name in names:
        rna = read_study(folder, name)["rna"]
        rna = rna[np.random.default_rng(0).permutation(rna.n_obs)[:MAX_CELLS]]
        obs = pd.DataFrame({"batch": rna.obs["batch"] if len(names) == 1 else name}, rna.obs_names)
        obs["label"] = rna.obs.get("cell_type", rna.obs.get("celltype"))
        parts.append(AnnData(rna.X.copy(), obs.assign(study=name), rna.var[[]]))
    return anndata.concat(parts, index_unique="-")


def ours(cells: AnnData, batch_key: str | None) -> np.ndarray:
    """The embedding does not depend on the target, so any will do."""
    target = AnnData(np.random.default_rng(0).normal(size=(50, 2)), cells.obs[[]].iloc[:50])
    imputer = CellImputer(batch_key=batch_key, candidates=["regression"], progress=False)
    return imputer.fit_transform(cells, target).obsm["X_mcr"]


def embeddings(cells: AnnData) -> dict[str, np.ndarray]:
    normalised = cells.copy()
    scanpy.pp.normalize_total(normalised)
    scanpy.pp.log1p(normalised)
    scanpy.pp.highly_variable_genes(normalised, n_top_genes=min(1000, cells.n_vars), subset=True)
    scanpy.pp.scale(normalised, max_value=10)
    found = {"PCA": PCA(30, random_state=0).fit_transform(np.asarray(normalised.X))}
    if find_spec("harmonypy"):
        from harmonypy import run_harmony

        batches = cells.obs[["batch"]].astype(str)
        found["Harmony"] = run_harmony(found["PCA"], batches, "batch", verbose=False).Z_corr.T
    return found | {"MCR": ours(cells, None), "MCR, batch_key": ours(cells, "batch")}


def score(points: np.ndarray, obs: pd.DataFrame) -> dict[str, float]:
    batches = obs["batch"].to_numpy(str)
    labels = obs["label"].to_numpy(object)
    agreement = []
    for study in obs["study"][obs["label"].notna()].unique():
        rows = (obs["study"] == study).to_numpy()
        agreement.append(np.mean(labels[rows][neighbours_of(points[rows])] == labels[rows, None]))
    scores = {"mixing": mixing(points, batches), "types": np.mean(agreement)}
    if obs["label"].notna().all():
        is_common = (obs.groupby("label")["batch"].transform("nunique") > 1).to_numpy()
        classifier = KNeighborsClassifier(N_NEIGHBOURS)
        guesses = cross_val_predict(
            classifier, points, labels, groups=batches, cv=LeaveOneGroupOut()
        )
        scores["across"] = np.mean((guesses == labels)[is_common])
    return scores


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    folder = parser.parse_args().data / "singlecell"
    warnings.simplefilter("ignore")
    for names in CASES:
        cells = joined(folder, names)
        scores = {name: score(points, cells.obs) for name, points in embeddings(cells).items()}
        print(" and ".join(names), pd.DataFrame(scores).round(2).to_string(), sep="\n", flush=True)
