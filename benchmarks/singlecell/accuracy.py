"""Hide one modality of real paired cells, and score the imputations. Prints a line of JSON a run.

    python benchmarks/singlecell/accuracy.py DATA --methods auto,kernel-ridge --seeds 0

DATA holds the files named in docs/benchmarks.md. "multivi-off" has a weight of 0, and
"stock" is scvi-tools' MULTIVI with its defaults, rescaled to each peak's rate (RNA to ATAC only).
"""

import argparse
import json
import time
import warnings
from pathlib import Path

import numpy as np
from anndata import AnnData
from mudata import MuData
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import average_precision_score
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor

import mcr_singlecell
from mcr_singlecell.evaluation import correlation

# File, source, target, and the numbers of cells: in all, paired, and scored.
TASKS = {
    "cortex-rna-atac": ("snareseq_cortex", "rna", "atac", 6000, 1000, 2000),
    "cortex-atac-rna": ("snareseq_cortex", "atac", "rna", 6000, 1000, 2000),
    "pbmc-rna-protein": ("pbmc10k_cite", "rna", "protein", 6000, 1000, 2000),
    "pbmc-protein-rna": ("pbmc10k_cite", "protein", "rna", 6000, 1000, 2000),
    "bmmc-rna-atac": ("bmmc_multiome", "rna", "atac", 500, 200, 300),
    "bmmc-atac-rna": ("bmmc_multiome", "atac", "rna", 500, 200, 300),
    "bmmc-rna-protein": ("bmmc_cite", "rna", "protein", 600, 200, 400),
    "bmmc-protein-rna": ("bmmc_cite", "protein", "rna", 600, 200, 400),
}
PEAKS = 5000


def scored(values, target: str) -> np.ndarray:
    values = values.toarray().astype(np.float32)
    return np.sign(values) if target == "atac" else np.log1p(values)


def split(folder: Path, task: str, seed: int) -> tuple[AnnData, AnnData, np.ndarray]:
    name, source, target, cells, paired, hidden = TASKS[task]
    mdata = mcr_singlecell.read(folder / f"{name}.h5mu")
    order = np.random.default_rng(seed).permutation(mdata.n_obs)[:cells]
    first, second = mdata[source][order].copy(), mdata[target][order].copy()
    if target == "atac":
        second = second[:, np.sort(np.argsort(-second.X[:paired].getnnz(0), kind="stable")[:PEAKS])]
    return first, second[:paired].copy(), scored(second.X[-hidden:], target)


def regression(method: str, first: AnnData, known: np.ndarray, peaks: bool, seed: int):
    """Between principal components, as the winners of the NeurIPS 2021 contest did."""
    counts = first.X.toarray().astype(np.float32)
    depth = counts.sum(axis=1, keepdims=True).clip(1)
    x = np.log1p(counts / depth * np.median(depth))
    x = PCA(min(50, x.shape[1]), random_state=seed).fit_transform(x)
    x = np.c_[x, 3 * (np.log(depth) - np.log(depth).mean()) / np.log(depth).std()]
    grid = {"alpha": np.logspace(-2, 1.5, 6), "gamma": np.logspace(-2, 0, 5) / x.var(0).sum()}
    model = GridSearchCV(KernelRidge(kernel="rbf"), grid, cv=3)
    model = KNeighborsRegressor(25) if method == "knn" else model
    code = PCA(min(10 if peaks else 50, known.shape[1]), random_state=seed).fit(known)
    return code.inverse_transform(model.fit(x[: len(known)], code.transform(known)).predict(x))


def stock(rna: AnnData, atac: AnnData, epochs: int, seed: int) -> np.ndarray:
    import scvi

    blank = sparse.csr_matrix((rna.n_obs - atac.n_obs, atac.n_vars), dtype=np.float32)
    padded = AnnData(sparse.vstack([atac.X, blank]).tocsr(), rna.obs[[]], atac.var)
    mdata, scvi.settings.seed = MuData({"rna": rna, "atac": padded}), seed
    scvi.model.MULTIVI.setup_mudata(mdata, modalities={"rna_layer": "rna", "atac_layer": "atac"})
    model = scvi.model.MULTIVI(mdata)
    model.train(max_epochs=epochs, enable_progress_bar=False)
    values = model.get_normalized_accessibility(normalize_regions=True, return_numpy=True)
    return values * scored(atac.X, "atac").mean(axis=0) / values[atac.n_obs :].mean(axis=0)


def guess(method: str, task: str, first: AnnData, second: AnnData, seed: int, options):
    source, target = TASKS[task][1:3]
    known = scored(second.X, target)
    if method == "mean":
        return np.tile(known.mean(axis=0), (first.n_obs, 1))
    if method in ("knn", "kernel-ridge"):
        return regression(method, first, known, target == "atac", seed)
    if method == "stock":
        return stock(first, second, options.epochs or 100, seed)
    name, _, off = method.partition("-")
    imputer = mcr_singlecell.CellImputer(
        source,
        target,
        name,
        batch_key=options.batch_key,
        weight=0 if off else options.weight,
        max_epochs=options.epochs if name == "multivi" else None,
        random_state=seed,
    )
    values = imputer.fit_transform(MuData({source: first, target: second})).X
    return values if target == "atac" else np.log1p(values)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--tasks", default=",".join(TASKS))
    parser.add_argument("--methods", default="mean,knn,kernel-ridge,auto")
    parser.add_argument("--seeds", default="0")
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--weight", type=float)
    parser.add_argument("--batch-key")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for task in options.tasks.split(","):
        for seed in map(int, options.seeds.split(",")):
            first, second, truth = split(options.data, task, seed)
            for method in options.methods.split(","):
                started = time.perf_counter()
                values = guess(method, task, first, second, seed, options)[-len(truth) :]
                seconds = round(time.perf_counter() - started, 1)
                scores = {
                    "rmse": np.sqrt(np.square(values - truth).mean(dtype=float)),
                    "r": correlation(truth, values).mean(),
                }
                if TASKS[task][2] == "atac":
                    scores["auprc"] = average_precision_score(truth.ravel(), values.ravel())
                rounded = {name: round(float(score), 5) for name, score in scores.items()}
                run = {"task": task, "seed": seed, "method": method, **rounded, "seconds": seconds}
                print(json.dumps(run), flush=True)


if __name__ == "__main__":
    main()
