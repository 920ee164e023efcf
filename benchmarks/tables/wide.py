"""Wide tables beside KNNImputer and SoftImpute: errors on real data, then time and memory.

python benchmarks/tables/wide.py DATA [--microarrays FOLDER] [--only PART]

PART is random, censored, limits, draws or size.
FOLDER has Khan_xtrain.csv and NCI60data.npy, from the `data` folder of the ISLP package.
"""

import argparse
import tempfile
import time
import warnings
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.special import ndtr
from scipy.stats import t as student
from sklearn.impute import KNNImputer

from mcr_tabular import TableImputer
from small_job import MCR, cost

ROWS = 200
#: The share of the cells that are gaps.
RATE = 0.2
PBMC = "reader_files/scvi_pbmc10k_protein_obsm.h5ad"


def expression(path: Path, genes: int) -> np.ndarray:
    """Log counts of the first cells, in the genes that most of them express."""
    with h5py.File(path) as file:
        stored = file["mod/rna/X" if "mod" in file else "X"]
        if isinstance(stored, h5py.Group):
            parts = tuple(stored[part][:] for part in ("data", "indices", "indptr"))
            stored = csr_array(parts, shape=stored.attrs["shape"])[:ROWS].toarray()
        counts = stored[:ROWS].astype(float)
    commonest = np.argsort(-(counts > 0).sum(axis=0), kind="stable")[:genes]
    return np.log1p(counts[:, np.sort(commonest)])


def tables(data: Path | None, microarrays: Path | None) -> Iterator[tuple[str, np.ndarray]]:
    if data:
        yield "Bone marrow RNA", expression(data / "singlecell/bmmc_cite.h5mu", 1000)
        yield "Cortex RNA", expression(data / "singlecell/snareseq_cortex.h5mu", 1000)
        yield "Blood RNA", expression(data / "singlecell" / PBMC, 5000)
    if microarrays:
        yield "Khan", pd.read_csv(microarrays / "Khan_xtrain.csv").to_numpy(float)
        yield "NCI60", np.load(microarrays / "NCI60data.npy")


def soft_threshold_fit(
    scaled: np.ndarray, hidden: np.ndarray, penalty: float, fit: np.ndarray
) -> np.ndarray:
    """From a first `fit`, fill the hidden cells and shrink the singular values in turn."""
    for _ in range(100):
        before = fit
        filled = np.where(hidden, fit, scaled)
        spectrum, axes = np.linalg.eigh(filled @ filled.T)
        shrinkage = (1 - penalty / np.sqrt(spectrum.clip(1e-12))).clip(0)
        fit = (axes * shrinkage) @ axes.T @ filled
        if np.sum((fit - before) ** 2) <= 1e-5 * np.sum(fit**2):
            break
    return fit


def soft_impute(values: np.ndarray) -> np.ndarray:
    """SoftImpute (Mazumder, Hastie and Tibshirani, 2010), on centred columns.

    Its penalty, and whether the columns are scaled too, are chosen on a tenth of the known cells.
    """
    gaps = np.isnan(values)
    mean = np.nanmean(values, axis=0)
    tested = ~gaps & (np.random.default_rng(1).random(values.shape) < 0.1)
    trials = []
    for scale in (1, np.nanstd(values, axis=0).clip(1e-6)):
        scaled = (values - mean) / scale
        fit = np.zeros(values.shape)
        previous_error = np.inf
        for penalty in np.linalg.norm(np.nan_to_num(scaled), 2) * np.geomspace(0.8, 0.005, 20):
            fit = soft_threshold_fit(scaled, gaps | tested, penalty, fit)
            error = np.mean(((fit - scaled) * scale)[tested] ** 2)
            if error > previous_error:
                break
            previous_error = error
            best = (error, scale, penalty, fit)
        trials.append(best)
    _, scale, penalty, fit = min(trials, key=lambda trial: trial[0])
    return mean + scale * soft_threshold_fit((values - mean) / scale, gaps, penalty, fit)


def down_shifted(values: np.ndarray) -> np.ndarray:
    """The usual fill for undetected values: 1.8 standard deviations below the row's mean."""
    return (np.nanmean(values, axis=1) - 1.8 * np.nanstd(values, axis=1))[:, None]


PEERS = {
    "KNNImputer": lambda values: KNNImputer().fit_transform(values),
    "SoftImpute": soft_impute,
}
LOW_FILLS = {"Column minimum": lambda values: np.nanmin(values, axis=0), "Down-shift": down_shifted}


def compare(name: str, truth: np.ndarray, gaps: np.ndarray, peers: dict) -> None:
    """Each RMSE is over the column mean's, in the data's own units, with its CPU seconds."""
    seen = ~gaps.all(axis=0)
    truth = truth[:, seen]
    gaps = gaps[:, seen]
    values = np.where(gaps, np.nan, truth)
    frame = pd.DataFrame(values)
    model = TableImputer(progress=False, random_state=0)

    def ratio(fills: np.ndarray, scale: np.ndarray | float = 1.0) -> float:
        errors = (fills - truth) / scale
        errors_of_mean = (np.nanmean(values, axis=0) - truth) / scale
        return np.linalg.norm(errors[gaps]) / np.linalg.norm(errors_of_mean[gaps])

    cells = []
    for method in [*peers.values(), lambda _: model.fit_transform(frame).to_numpy()]:
        start = time.process_time()
        fills = method(values)
        cells.append(f"{ratio(fills):.3f} ({time.process_time() - start:.1f} s)")
    lower, upper = (side.to_numpy() for side in model.predict_interval(frame))
    covered = ((lower <= truth) & (truth <= upper))[gaps].mean()
    stated = f"{model.report_.relative_error:.2f}, {ratio(fills, truth.std(0).clip(1e-9)):.2f}"
    size = f"{len(truth)} by {truth.shape[1]:,}"
    print(f"| {name}, {size} | {' | '.join(cells)} | {stated} | {covered:.1%} |", flush=True)


def header(peers: dict) -> None:
    print(f"\n| Table | {' | '.join(peers)} | MCR | Stated, and true | 90% intervals hold |")


def limit_tables(microarrays: Path | None) -> Iterator[tuple[str, np.ndarray, np.ndarray, bool]]:
    """Names, logarithms, their gaps below hard limits, and whether the table holds raw values."""
    rng = np.random.default_rng(0)
    for name, truth in tables(None, microarrays):
        limits = np.quantile(truth, RATE) + rng.normal(0, truth.std() / 3, (len(truth), 1))
        of_samples = truth < limits
        of_genes = truth < np.quantile(truth, RATE, axis=0)
        yield f"{name}, each sample's", truth, of_samples, False
        yield f"{name}, each gene's", truth, of_genes, False
        yield f"{name} in rows, each sample's", truth.T, of_samples.T, False
        yield f"{name} in rows, each sample's, raw", truth[:8].T, of_samples[:8].T, True
    for correlation in (0, 0.5):
        shared = correlation**0.5 * rng.normal(size=(500, 1))
        truth = shared + (1 - correlation) ** 0.5 * rng.normal(size=(500, 5))
        gaps = ndtr(truth) < np.linspace(0.1, 0.4, 5)
        yield f"Analytes with correlation {correlation}, raw", truth, gaps, True


def below_limits(name: str, truth: np.ndarray, gaps: np.ndarray, raw: bool) -> str:
    """Each RMSE is of logarithms, over the column mean's."""
    seen = np.ix_(~gaps.all(axis=1), ~gaps.all(axis=0))
    truth = truth[seen]
    gaps = gaps[seen]
    values = np.where(gaps, np.nan, truth)
    frame = pd.DataFrame(np.exp(values) if raw else values)
    model = TableImputer(progress=False, random_state=0).fit(frame)
    outputs = (model.transform(frame), *model.predict_interval(frame))
    fills, lower, upper = (
        np.log(table).to_numpy() if raw else table.to_numpy() for table in outputs
    )

    def error(guesses: np.ndarray) -> float:
        return np.linalg.norm((guesses - truth)[gaps])

    mean = error(np.nanmean(values, axis=0))
    minimum = error(np.nanmin(values, axis=0))
    ours = error(fills)
    covered = ((lower <= truth) & (truth <= upper))[gaps].mean()
    size = f"{len(truth):,} by {truth.shape[1]:,}"
    return f"| {name}, {size} | {minimum / mean:.3f} | {ours / mean:.3f} | {covered:.1%} |"


def pooled_coverage(rows: int, censored: bool, draws: int = 20) -> str:
    """How often Rubin's 95% interval holds a difference between two arms.

    A tenth of the made-up columns differ. Those that are counted lack a tenth of their values.
    """
    rng = np.random.default_rng(0)
    arm = np.arange(rows) % 2 == 1
    effects = rng.normal(0, 1, 2000) * (rng.random(2000) < 0.1)
    truth = rng.normal(20, 2, 2000) + np.outer(arm, effects) + rng.normal(0, 0.5, (rows, 2000))
    gaps = rng.random(truth.shape) < (ndtr((18 - truth) / 0.5) if censored else RATE)
    kept = ~gaps.all(axis=0)
    frame = pd.DataFrame(np.where(gaps, np.nan, truth)[:, kept]).assign(arm=arm)
    model = TableImputer(progress=False, random_state=0).fit(frame)
    tables = np.array([draw.drop(columns="arm") for draw in model.sample(frame, draws)])
    estimates = tables[:, arm].mean(axis=1) - tables[:, ~arm].mean(axis=1)
    variances = sum(tables[:, side].var(axis=1, ddof=1) / side.sum() for side in (arm, ~arm))
    within = variances.mean(axis=0)
    between = (1 + 1 / draws) * estimates.var(axis=0, ddof=1)
    lost = between / (within + between)  # Barnard and Rubin's degrees of freedom follow
    freedom = 1 / (lost**2 / (draws - 1) + (rows + 1) / ((rows - 1) * (rows - 2) * (1 - lost)))
    half = student.ppf(0.975, freedom) * np.sqrt(within + between)
    held = np.abs(estimates.mean(axis=0) - effects[kept]) <= half
    counted = gaps.mean(axis=0)[kept] >= 0.1
    differs = effects[kept] != 0
    shares = f"{held[counted & ~differs].mean():.0%} | {held[counted & differs].mean():.0%}"
    return f"| {rows} | {'Low' if censored else 'At random'} | {shares} |"


def command_cost(rows: int, columns: int) -> str:
    """Of `mcr impute`, from one CSV to another, on a made-up table."""
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(rows, 30)) / np.arange(1, 31) ** 0.7
    values = scores @ rng.normal(size=(30, columns)) + rng.normal(size=(rows, columns))
    values[rng.random(values.shape) < RATE] = np.nan
    with tempfile.TemporaryDirectory() as folder:
        pd.DataFrame(values.round(4)).add_prefix("g").to_csv(Path(folder, "in.csv"), index=False)
        seconds, megabytes = cost([MCR, "impute", "in.csv", "-o", "out.csv"], folder)
    return f"| {rows} by {columns:,} | {seconds:.0f} | {megabytes / 1000:.2f} |"


def levels_cost(rows: int, categories: int, levels: int = 50) -> str:
    """Of `mcr impute`, on made-up categories that share a hidden one."""
    rng = np.random.default_rng(0)
    hidden = rng.integers(levels, size=(rows, 1))
    shape = rows, categories
    codes = np.where(rng.random(shape) < 0.6, hidden, rng.integers(levels, size=shape))
    frame = pd.DataFrame(np.char.add("level ", codes.astype(str))).add_prefix("c")
    with tempfile.TemporaryDirectory() as folder:
        frame.mask(rng.random(shape) < 0.1).to_csv(Path(folder, "in.csv"), index=False)
        seconds, megabytes = cost([MCR, "impute", "in.csv", "-o", "out.csv"], folder)
    size = f"{rows:,} by {categories} categories of {levels} levels"
    return f"| {size} | {seconds:.0f} | {megabytes / 1000:.2f} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path)
    parser.add_argument("--microarrays", type=Path)
    parser.add_argument("--only", choices=["random", "censored", "limits", "draws", "size"])
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if options.only in (None, "random"):
        header(PEERS)
        for name, truth in tables(options.data, options.microarrays):
            compare(name, truth, np.random.default_rng(0).random(truth.shape) < RATE, PEERS)
    if options.only in (None, "censored"):
        header(PEERS | LOW_FILLS)
        for name, whole in tables(None, options.microarrays):
            for rows, width in ((None, 0.1), (None, 1), (12, 0.5)):
                truth = whole[:rows]
                rng = np.random.default_rng(0)
                chance = ndtr((np.quantile(truth, RATE) - truth) / (width * truth.std()))
                gaps = rng.random(truth.shape) < 0.02 + 0.98 * chance
                compare(f"{name}, width {width}", truth, gaps, PEERS | LOW_FILLS)
    if options.only in (None, "limits"):
        print("\n| Table, and whose limits | Column minimum | MCR | 90% intervals hold |")
        for table in limit_tables(options.microarrays):
            print(below_limits(*table), flush=True)
    if options.only in (None, "draws"):
        print("\n| Rows | Gaps | Columns with no difference | With one |")
        for rows, censored in product((12, 60), (False, True)):
            print(pooled_coverage(rows, censored), flush=True)
    if options.only in (None, "size"):
        print("\n| Table | CPU seconds | Peak GB |")
        for shape in ((200, 5000), (200, 20_000)):
            print(command_cost(*shape), flush=True)
        for categories in (10, 120):
            print(levels_cost(7000, categories), flush=True)
