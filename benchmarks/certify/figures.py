"""Redraw the two figures of Campagner's paper, with certified bounds beside the published ones.

python benchmarks/certify/figures.py [--repeats 10] [--output figures.png]

The paper leaves some settings open. Here columns are standardised, w is a random unit vector, and
gradient descent takes 1,000 steps. In Figure 2 the noise is a distance a row.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge

from mcr_certify import Refusal, certify, certify_noise, published
from mcr_core import MCRWarning, create

SIZES, WIDTH, RATE, STEPS = (100, 250, 500, 1000, 2500, 5000, 10_000), 10, 0.2, 1000
IMPUTERS = {"mean": SimpleImputer(), "regression": create("imputer", "regression")}


def standardised(x: np.ndarray) -> np.ndarray:
    return (x - x.mean(axis=0)) / x.std(axis=0)


def first(m: int, rng: np.random.Generator) -> dict[str, float]:
    """Ridge regression on independent features, with a fifth of the cells missing."""
    x, w, split = standardised(rng.random((m, WIDTH))), rng.normal(size=WIDTH), int(0.8 * m)
    y, holed = x @ w / np.linalg.norm(w), np.where(rng.random(x.shape) < RATE, np.nan, x)
    results, ridge = {}, Ridge(np.log(split))
    for name, imputer in IMPUTERS.items():
        filled = imputer.fit(holed[:split]).transform(holed)
        guess = ridge.fit(filled[:split], y[:split]).predict(filled[split:])
        results[f"{name} fills: error"] = np.mean((guess - y[split:]) ** 2)
    # The constants of the paper's footnote 10, though neither b = 1 nor B = 1 holds for its data.
    shared = {"m": split, "steps": STEPS, "b": 1, "B": 1, "H": 1, "L": np.linalg.norm(ridge.coef_)}
    results["Eq. 7, as published"] = published.equation_7(
        epsilon=0.5, M_g=2, M_r=2, mu=2 * np.log(m), **shared
    )
    known = int((~np.isnan(holed[:split])).sum(axis=0).min())
    results["Corollary 4, as published"] = published.corollary_4(
        known=known, epsilon=0.5, M=2, penalty=np.log(split), **shared
    )
    table = pd.DataFrame(holed[:split]).assign(y=y[:split])
    seed = rng.integers(2**31)
    found = certify(table, "y", SimpleImputer(), model=ridge, gap="uniform", random_state=seed)
    return results | {"certified risk": found.bound, "trivial bound": found.trivial}


def second(m: int, rng: np.random.Generator) -> dict[str, float]:
    """Features that are linear in their parents, and missing where the parents say so."""
    roots, split = rng.integers(1, WIDTH + 1), int(0.8 * m)
    x, gaps = standardised(rng.random((m, WIDTH))), rng.random((m, WIDTH)) < RATE
    for column in range(roots, WIDTH):
        parents = x[:, rng.choice(column, rng.integers(1, column + 1), replace=False)]
        x[:, column] = standardised(parents @ rng.normal(size=parents.shape[1]))
        gaps[:, column] = parents @ rng.normal(size=parents.shape[1]) < 0
    holed, results = np.where(gaps, np.nan, x), {}
    for name, imputer in IMPUTERS.items():
        filled = imputer.fit(holed[:split]).transform(holed[split:])
        results[f"{name} fills: noise"] = np.linalg.norm(filled - x[split:], axis=1).mean()
    offsets = np.nanmean(holed[:split], axis=0)
    results["Theorem 3, as published"] = published.theorem_3(x.var(axis=0), offsets)
    results["Theorem 3, corrected"] = np.sqrt(x.var(axis=0).sum() + offsets @ offsets)
    settings = {"standardise": False, "random_state": rng.integers(2**31)}
    # Theorem 4 needs gaps that ignore the values, so each column's are shuffled for it.
    shuffled = np.where(rng.permuted(gaps, axis=0), np.nan, x)
    for name, table, noise, imputer in [
        ("Theorem 4, gaps shuffled", shuffled, "regression-l2", None),
        ("certified worst case", holed, "worst-case", SimpleImputer()),
    ]:
        results[name] = certify_noise(table[:split], imputer, noise=noise, **settings).bound
    return results


def runs(experiment, repeats: int) -> pd.DataFrame:
    results = []
    for m in SIZES:
        for repeat in range(repeats):
            try:
                results.append({"m": m, **experiment(m, np.random.default_rng([m, repeat]))})
            except Refusal as refusal:
                print(f"m = {m}: {refusal}")
    return pd.DataFrame(results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=10)
    parser.add_argument("--output", type=Path, default=Path("figures.png"))
    args = parser.parse_args()
    figure = Figure((10, 4.2), layout="constrained")
    titles = {first: "Figure 1: squared error of ridge", second: "Figure 2: imputation noise"}
    for panel, (experiment, title) in zip(figure.subfigures(1, 2), titles.items(), strict=True):
        results, axes = runs(experiment, args.repeats).groupby("m"), panel.add_subplot()
        means, margins = results.mean(), 1.96 * results.sem()
        print(means.T.round(3).to_string())
        for name, values in means.items():
            style = "-" if "fills" in name else ":" if "published" in name else "--"
            [line] = axes.loglog(values, style, label=name)
            band = values - margins[name], values + margins[name]
            axes.fill_between(means.index, *band, color=line.get_color(), alpha=0.15, lw=0)
        axes.set(title=title, xlabel="rows")
        axes.spines[["top", "right"]].set_visible(False)
        panel.legend(loc="outside lower center", ncols=2, fontsize=8, frameon=False)
    figure.savefig(args.output, dpi=90)


if __name__ == "__main__":
    warnings.simplefilter("ignore", MCRWarning)  # Figure 2's gaps are meant to depend on the data
    main()
