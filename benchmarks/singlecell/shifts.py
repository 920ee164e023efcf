"""Stated errors where the paired cells come from one batch or study, and the gaps from another.

python benchmarks/singlecell/shifts.py DATA [--cases ...] [--seeds 0] [--batch-key batch]

Each case is run twice: with the new cells in the fit, and with a model that has not seen them. The
stated error is the root mean square of `predict_error`. Two studies are cut down to the genes and
the antibodies that both have.
"""

import argparse
import re
import warnings
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import anndata
import numpy as np
from anndata import AnnData
from mudata import MuData
from scipy import sparse

import mcr_singlecell
from accuracy import scored, scored_result


class Case(NamedTuple):
    """Cells are named as "study", "study/batch" or "study/not batch". PBMC's are its clusters."""

    paired: str
    new: str
    source: str = "rna"
    target: str = "protein"
    n_paired: int = 500
    n_target_only: int = 0


CASES = {
    "same-reap": Case("reap/run2", "reap/run2"),
    "same-bmmc": Case("bmmc", "bmmc", n_paired=300),
    "reap-mosaic": Case("reap/run2", "reap/run3", n_paired=50, n_target_only=800),
    "reap-runs": Case("reap/run2", "reap/run3"),
    "reap-runs-back": Case("reap/run3", "reap/run2"),
    "bmmc-donors": Case("bmmc/s1d1", "bmmc/s1d2"),
    "bmmc-donors-genes": Case("bmmc/s1d2", "bmmc/s1d1", "protein", "rna"),
    "hao-donors": Case("hao/p3_0", "hao/p4_0"),
    "multiome-donors": Case("multiome/s1d2", "multiome/s1d1", "atac", "rna"),
    "cortex-batches": Case("cortex/09A", "cortex/09L", "atac", "rna"),
    **{f"sorted-{name}": Case("pbmc", f"pbmc/{name}") for name in "124"},
    **{f"new-type-{name}": Case(f"pbmc/not {name}", f"pbmc/{name}") for name in "124"},
    **{
        f"{paired}-{new}": Case(paired, new)
        for paired in ("reap", "bmmc", "hao", "10x")
        for new in ("reap", "bmmc", "hao", "10x")
        if paired != new
    },
    "reap-bmmc-genes": Case("reap", "bmmc", "protein", "rna"),
    "bmmc-hao-genes": Case("bmmc", "hao", "protein", "rna"),
}
FILES = {
    "reap": "reap_pbmc.h5ad",
    "10x": "reader_files/scvi_pbmc10k_protein_obsm.h5ad",
    "hao": "reader_files/midas_mosaic_rna_adt.h5mu",
    "pbmc": "pbmc10k_cite.h5mu",
    "bmmc": "bmmc_cite.h5mu",
    "multiome": "bmmc_multiome.h5mu",
    "cortex": "snareseq_cortex.h5mu",
}
N_NEW = 800

Study = dict[str, AnnData]


@cache
def read_study(folder: Path, name: str) -> Study:
    """The cells that have both modalities."""
    data = mcr_singlecell.read(folder / FILES[name])
    if isinstance(data, AnnData):
        [(_, values)] = data.obsm.items()
        protein = AnnData(sparse.csr_matrix(np.asarray(values)), data.obs[[]])
        protein.var_names = data.uns.get("protein_names", getattr(values, "columns", None))
        data.obsm.clear()
        return {"rna": data, "protein": protein}
    first, second = data.mod.values()
    both = first.obs_names.intersection(second.obs_names)
    return {"rna": first[both], "atac" if "atac" in data.mod else "protein": second[both]}


def cells_of(folder: Path, label: str) -> Study:
    name, _, batch = label.partition("/")
    study = read_study(folder, name)
    if not batch:
        return dict(study)
    batches = study["rna"].obs["cluster" if name == "pbmc" else "batch"]
    rows = (batches == batch.removeprefix("not ")) != batch.startswith("not ")
    return {modality: cells[rows] for modality, cells in study.items()}


def by_antigen(protein: AnnData) -> AnnData:
    """One antibody for each antigen, under the antigen's name."""
    antigens = protein.var_names.map(lambda name: re.sub(r"_.*|\.\d$", "", name).upper())
    protein = protein[:, ~antigens.duplicated()].copy()
    protein.var_names = antigens.unique()
    return protein


def split(folder: Path, case: Case, seed: int) -> tuple[Study, Study, Study]:
    """The paired cells, those with the target alone, and the new ones."""
    known = cells_of(folder, case.paired)
    new = cells_of(folder, case.new)
    if case.paired.partition("/")[0] != case.new.partition("/")[0]:
        for study in (known, new):
            study["protein"] = by_antigen(study["protein"])
        for modality in known:
            shared = known[modality].var_names.intersection(new[modality].var_names)
            known[modality] = known[modality][:, shared]
            new[modality] = new[modality][:, shared]

    def take(study: Study, names: np.ndarray, batch: str) -> Study:
        taken = {}
        for modality, cells in study.items():
            part = cells[names]
            taken[modality] = AnnData(sparse.csr_matrix(part.X), part.obs[[]], part.var[[]])
            taken[modality].obs["batch"] = batch
        return taken

    rng = np.random.default_rng(seed)
    names = rng.permutation(known["rna"].obs_names)
    paired, target_only, _ = np.split(names, np.cumsum([case.n_paired, case.n_target_only]))
    others = new["rna"].obs_names.difference(np.r_[paired, target_only])
    return (
        take(known, paired, case.paired),
        take(known, target_only, case.paired),
        take(new, rng.permutation(others)[:N_NEW], case.new),
    )


def measure(
    folder: Path, case: Case, seed: int, batch_key: str | None
) -> Iterator[tuple[float, float, float, float]]:
    """In the fit and then after it: the RMSE of the mean, the real and stated one, and coverage."""
    paired, target_only, new = split(folder, case, seed)
    target = anndata.concat([paired[case.target], target_only[case.target]])
    truth = scored(new[case.target].X, case.target)
    baseline = np.sqrt(np.mean((truth - scored(target.X, case.target).mean(axis=0)) ** 2))
    for sources in ([paired, new], [paired]):
        source = anndata.concat([cells[case.source] for cells in sources])
        model = mcr_singlecell.CellImputer(
            case.source, case.target, batch_key=batch_key, random_state=seed
        )
        model.fit(MuData({case.source: source, case.target: target}))
        cells = new[case.source]
        fills = scored_result(model.transform(cells), case.target)
        lower, upper = (scored_result(end, case.target) for end in model.predict_interval(cells))
        real = np.sqrt(np.mean((fills - truth) ** 2))
        stated = np.sqrt(np.nanmean(model.predict_error(cells, log1p=True).X ** 2))
        yield baseline, real, stated, np.mean((lower <= truth) & (truth <= upper))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--batch-key", choices=["batch"])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print("| case | mean | in the fit: real | stated | held | saved: real | stated | held |")
    for name in arguments.cases:
        runs = [
            list(measure(arguments.data, CASES[name], seed, arguments.batch_key))
            for seed in arguments.seeds
        ]
        figures = np.mean(runs, axis=0)
        columns = [f"{real:.2f} | {stated:.2f} | {held:.0%}" for _, real, stated, held in figures]
        print(f"| {name} | {figures[0, 0]:.2f} | {' | '.join(columns)} |", flush=True)
