"""Impute from a reference with no paired cell: genes, proteins, and labels for peaks.

    python benchmarks/singlecell/references.py DATA [--annotation GENES.bed] [--parts ...]

genes     A third of the shared genes is taken out of the query at a time, and imputed. The peer is
          50 neighbours on joint components of z-scored genes, in the manner of SpaGE.
proteins  The proteins of one study are imputed in another, and scored on the antigens of both.
          The peer is a model that is fitted to the reference's paired cells, and applied as it is.
labels    The pairing of SNARE-seq is hidden: half of the cells keep RNA, and half keep peaks.
          It needs an annotation of mm10.
"""

import argparse
import time
import warnings
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData
from sklearn.decomposition import PCA
from sklearn.neighbors import KNeighborsRegressor

import mcr_singlecell
from embedding import mixing, z_scores
from mcr_singlecell import CellImputer
from mcr_singlecell.evaluation import correlation
from mcr_singlecell.reference.scores import correlations
from shifts import by_antigen, read_study

#: The query and the reference. The first two are tissues, and the others dissociated cells.
GENE_CASES = [
    ("osmfish", None),
    ("pdac", None),
    ("reap", "hao"),
    ("hao", "reap"),
    ("bmmc", "10x"),
    ("10x", "bmmc"),
]
PROTEIN_CASES = [("reap", "hao"), ("hao", "reap"), ("bmmc", "10x"), ("10x", "bmmc")]


def logs(cells: AnnData) -> np.ndarray:
    return np.log1p(cells.to_df().to_numpy(float))


def neighbours(query: AnnData, reference: AnnData, genes: pd.Index) -> np.ndarray:
    known = z_scores(reference[:, query.var_names])
    new = z_scores(query)
    pca = PCA(min(30, query.n_vars), random_state=0).fit(np.vstack([known, new]))
    model = KNeighborsRegressor(50, metric="cosine")
    return model.fit(pca.transform(known), logs(reference[:, genes])).predict(pca.transform(new))


def read_genes(folder: Path, query: str, reference: str | None) -> tuple[AnnData, AnnData]:
    if reference is None:
        files = [folder / f"spatial/{query}_{part}.h5ad" for part in ("spatial", "reference")]
        both = [anndata.read_h5ad(file) for file in files]
    else:
        both = [read_study(folder / "singlecell", name)["rna"] for name in (query, reference)]
    shared = both[0].var_names.intersection(both[1].var_names)
    return both[0][:, shared].copy(), both[1][:, shared].copy()


def score_genes(query: AnnData, reference: AnnData) -> dict[str, float]:
    parts = []
    seconds = []
    for fold in range(3):
        genes = query.var_names[fold::3]
        panel = query[:, query.var_names.difference(genes, sort=False)].copy()
        started = time.process_time()
        imputer = CellImputer(progress=False).fit(panel, reference=reference)
        seconds.append(time.process_time() - started)
        result = imputer.transform(panel, features=genes)
        lower, upper = map(logs, imputer.predict_interval(panel, features=genes))
        truth = logs(query[:, genes])
        log_depths = np.log1p(panel.to_df().sum(axis=1).to_numpy())
        scores = result.var.copy()
        scores[["r", "beyond"]] = correlations(truth, logs(result), log_depths)
        peer = neighbours(panel, reference, genes)
        scores[["peer r", "peer beyond"]] = correlations(truth, peer, log_depths)
        scores["held"] = np.mean((lower - 1e-6 <= truth) & (truth <= upper + 1e-6), axis=0)
        scores["squares"] = np.mean((logs(result) - truth) ** 2, axis=0)
        scores["stated squares"] = imputer.report_.errors**2
        parts.append(scores)
    genes = pd.concat(parts)
    means = genes.mean(numeric_only=True)
    by_verdict = genes.groupby("verdict", observed=True)["beyond"].mean()
    return {
        **means[["peer r", "peer beyond", "r", "beyond"]],
        "stated r": means["expected_r"],
        "stated beyond": means["expected_r_beyond_depth"],
        "one gene's miss": np.sqrt(np.mean((genes["expected_r"] - genes["r"]) ** 2)),
        "held": means["held"],
        "stated over real RMSE": np.sqrt(means["stated squares"] / means["squares"]),
        **by_verdict.to_dict(),
        "seconds": np.mean(seconds),
    }


def score_proteins(folder: Path, query_name: str, reference_name: str) -> dict[str, float]:
    query = read_study(folder / "singlecell", query_name)
    study = read_study(folder / "singlecell", reference_name)
    reference = MuData({"rna": study["rna"].copy(), "protein": by_antigen(study["protein"])})
    measured = by_antigen(query["protein"])
    antigens = measured.var_names.intersection(reference["protein"].var_names)
    truth = logs(measured[:, antigens])
    cells = query["rna"].copy()

    imputer = CellImputer(target="protein", progress=False).fit(cells, reference=reference)
    result = imputer.transform(cells, features=antigens)
    lower, upper = map(logs, imputer.predict_interval(cells, features=antigens))
    shared = cells.var_names.intersection(reference["rna"].var_names)
    paired = MuData({"rna": reference["rna"][:, shared].copy(), "protein": reference["protein"]})
    as_paired = CellImputer("rna", "protein", progress=False).fit(paired)
    peer = as_paired.transform(cells[:, shared].copy(), features=antigens)
    points = [result.obsm["X_mcr"], imputer.embed_reference(reference).to_numpy()]
    return {
        "antigens": len(antigens),
        "peer r": correlation(truth, logs(peer)).mean(),
        "r": correlation(truth, logs(result)).mean(),
        "r in the reference": result.var["reference_r"].mean(),
        "held": np.mean((lower - 1e-6 <= truth) & (truth <= upper + 1e-6)),
        "mixing": mixing(np.vstack(points), np.repeat([0, 1], [len(part) for part in points])),
    }


def score_labels(folder: Path, annotation: Path, key: str) -> dict[str, float]:
    cortex = mcr_singlecell.read(folder / "singlecell/snareseq_cortex.h5mu")
    with_rna, with_peaks = np.array_split(np.random.default_rng(0).permutation(cortex.n_obs), 2)
    query = cortex["atac"][with_peaks].copy()
    reference = cortex["rna"][with_rna].copy()
    imputer = CellImputer(progress=False)
    result = imputer.fit_transform(query, reference=reference, annotation=annotation, label_key=key)
    truth = query.obs[key].astype(str)
    return {
        "labels": truth.nunique(),
        "the commonest": truth.value_counts(normalize=True).max(),
        "accuracy": np.mean(result.obs[f"{key}_imputed"].astype(str) == truth),
        "mean probability": result.obs[f"{key}_probability"].mean(),
    }


def show(scores: dict[str, dict[str, float]]) -> None:
    print(pd.DataFrame(scores).round(3).to_string(), end="\n\n", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--annotation", type=Path)
    parser.add_argument("--parts", nargs="+", default=["genes", "proteins", "labels"])
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    if "genes" in given.parts:
        show({case[0]: score_genes(*read_genes(given.data, *case)) for case in GENE_CASES})
    if "proteins" in given.parts:
        show({case[0]: score_proteins(given.data, *case) for case in PROTEIN_CASES})
    if "labels" in given.parts and given.annotation:
        keys = "cell_type", "cell_type_coarse"
        show({key: score_labels(given.data, given.annotation, key) for key in keys})
