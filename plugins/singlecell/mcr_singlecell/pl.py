"""Plots, in scanpy's manner. Each returns its figure."""

from collections.abc import Sequence

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from anndata import AnnData, read_h5ad
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from mudata import MuData

from mcr_core import MCRError, require
from mcr_singlecell.data.finding import Data, Finder, as_list, has, is_result, pick
from mcr_singlecell.data.scales import VALUES, is_counted, scored
from mcr_singlecell.evaluation import METHODS, summary
from mcr_singlecell.model import EMBEDDING, columns_of

__all__ = ["evaluation", "umap"]

NAMES = {"mcr": "MCR", "mean": "Mean", "depth": "Depth only", "knn": "kNN", "ridge": "Ridge"}
BLUE, GREY, PALE = "#1f6fb2", "#777777", "#dddddd"
NAMED_FEATURES, MAX_FEATURES = 40, 20


def evaluation(scores: pd.DataFrame) -> Figure:
    """Plot the methods' overall scores, and then each feature's.

    Parameters
    ----------
    scores : DataFrame
        The result of `tl.evaluate`.

    Examples
    --------
    >>> evaluation(tl.evaluate(mdata)).savefig("scores.png")  # doctest: +SKIP
    """
    valid = isinstance(scores, pd.DataFrame) and {"mcr_r", "reliable"} <= set(scores)
    require(valid, "scores", type(scores).__name__, "the table that tl.evaluate returns")
    height = max(3.6, 1.3 + 0.2 * len(scores)) if len(scores) <= NAMED_FEATURES else 3.6
    figure, (overall, each) = plt.subplots(
        1, 2, figsize=(9, height), width_ratios=(2, 3), layout="constrained"
    )
    table = summary(scores)
    names = [f"{NAMES[method]}\nRMSE {table.rmse[method]:.4g}" for method in METHODS]
    bars = overall.barh(names, table["r"], color=[BLUE, *[GREY] * (len(METHODS) - 1)], height=0.6)
    overall.bar_label(bars, fmt="%.3f", padding=3)
    overall.margins(x=0.25)
    overall.invert_yaxis()
    overall.set(title="Hidden cells", xlabel="Mean correlation with the truth")
    (_named if len(scores) <= NAMED_FEATURES else _cloud)(each, scores)
    each.set_title(f"{scores['reliable'].sum():,} of {len(scores):,} features are reliable")
    each.legend(frameon=False, fontsize="small")
    for axes in (overall, each):
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def umap(
    data: Data,
    features: str | Sequence[str],
    other: AnnData | None = None,
    *,
    key: str | None = None,
    basis: str = "X_umap",
    random_state: int = 0,
) -> Figure:
    """After `tl.impute`: each feature in the cells where it was measured, and where it was imputed.

    Parameters
    ----------
    data, other : MuData or AnnData
        What `tl.impute` was given.
    features : str or list of str
        At most 20 of the target's.
    key : str, optional
        The `key_added` of the imputation, if there are several.
    basis : str
        The key of the source's `obsm` to plot. With no UMAP there, one is computed.
    random_state : int
        Seeds that UMAP.

    Examples
    --------
    >>> umap(mdata, ["CD4", "CD8"]).savefig("umap.png")  # doctest: +SKIP
    """
    result = _result(data, key, features)
    settings = result.uns["mcr"]
    columns = columns_of(features, result.var_names, "the imputation")
    require(len(columns) <= MAX_FEATURES, "The number of features", len(columns), "at most 20")
    finder = Finder(settings["source"], settings["target"], settings.get("layer"))
    found = finder.modalities(data, other)
    points, names = _points(data, result, basis, random_state), result.var_names[columns]
    scale = {text: name for name, text in VALUES.items()}.get(settings["values"], "rna")
    peaks = scale == "atac"
    imputed = np.column_stack([result.X[:, column] for column in columns])
    imputed, truth = (
        np.log1p(imputed) if is_counted(scale) else imputed,
        np.full(imputed.shape, np.nan),
    )
    if has(found, settings["target"]):
        [target] = finder.with_layers([pick(found, settings["target"])], strict=False)
        rows, at = target.cells.get_indexer(result.obs_names), target.var.index.get_indexer(names)
        counts = np.vstack([scored(c[:, at], scale).toarray() for _, c in target.chunks()])
        truth = np.where(np.outer(~result.obs["imputed"], at >= 0), counts[rows], np.nan)
    # The model has seen the paired cells, so showing its values for them would flatter it.
    unseen = result.obs["imputed"].to_numpy()
    if unseen.any():
        imputed[~unseen] = np.nan
    titles = "measured", "imputed" if unseen.any() else "fitted"
    unit = "log1p(count)" if is_counted(scale) else "value"
    figure, grid = plt.subplots(
        len(names), 2, figsize=(8, 3 * len(names)), squeeze=False, layout="constrained"
    )
    for row, name, *values in zip(grid, names, truth.T, imputed.T, strict=True):
        shared = (0, None) if peaks else (min(np.nanmin(values), 0), np.nanmax(values))
        for axes, title, value in zip(row, titles, values, strict=True):
            label = ("open" if title == "measured" else "probability") if peaks else unit
            _scatter(axes, points, value, shared, label)
            axes.set_title(
                f"{name}: {title} ({np.isfinite(value).sum():,} cells)", parse_math=False
            )
    return figure


def _named(axes: Axes, scores: pd.DataFrame) -> None:
    scores = scores.sort_values("mcr_r")
    places, reliable = np.arange(len(scores)), scores["reliable"].to_numpy()
    for rows, face, label in ((reliable, BLUE, "reliable"), (~reliable, "white", "not reliable")):
        style = {"facecolors": face, "edgecolors": BLUE, "label": f"MCR, {label}"}
        axes.scatter(scores["mcr_r"][rows], places[rows], **style)  # type: ignore[arg-type]
    axes.scatter(_best_baseline(scores), places, marker="|", color=GREY, label="Best baseline")
    axes.set_yticks(places, scores.index, parse_math=False, fontsize="small")
    axes.set_xlabel("Correlation with the truth")


def _cloud(axes: Axes, scores: pd.DataFrame) -> None:
    rival = max(METHODS[1:], key=lambda method: scores[f"{method}_r"].mean())
    for reliable, colour, label in ((False, GREY, "Not reliable"), (True, BLUE, "Reliable")):
        part = scores[scores["reliable"] == reliable]
        x, y = part[f"{rival}_r"], part["mcr_r"]
        axes.scatter(x, y, s=8, color=colour, alpha=0.6, lw=0, label=label, rasterized=True)
    axes.axline((0, 0), slope=1, color="black", lw=0.7)
    axes.set(
        xlabel=f"Correlation of the best baseline ({NAMES[rival]})", ylabel="Correlation of MCR"
    )


def _best_baseline(scores: pd.DataFrame) -> pd.Series:
    return scores[[f"{method}_r" for method in METHODS[1:]]].max(axis=1)


def _scatter(axes: Axes, points: np.ndarray, values: np.ndarray, ends: tuple, label: str) -> None:
    size = float(np.clip(12_000 / len(points), 0.3, 20))
    axes.scatter(points[:, 0], points[:, 1], s=size, color=PALE, lw=0, rasterized=True)
    if (known := np.isfinite(values)).any():
        x, y = points[known].T
        drawn = axes.scatter(
            x, y, size, values[known], lw=0, norm=Normalize(*ends), rasterized=True
        )
        axes.figure.colorbar(drawn, ax=axes, label=label, shrink=0.8)
    axes.set_axis_off()


def _result(data: Data, key: str | None, features: str | Sequence[str]) -> AnnData:
    """The imputation as an AnnData of its own, wherever `tl.impute` put it."""
    keys = [name for name, settings in data.uns.items() if is_result(settings)]
    if not keys:
        raise MCRError("The data hold no imputation. Run tl.impute first.")
    names = [
        data.mod[k].var_names if isinstance(data, MuData) else data.uns[k]["features"] for k in keys
    ]
    having = [k for k, own in zip(keys, names, strict=True) if set(as_list(features)) <= set(own)]
    key = (having or keys)[0] if key is None and len(having or keys) == 1 else key
    require(key in keys, "key", key, f"one of {', '.join(keys)}")
    if isinstance(data, MuData):
        return data.mod[str(key)]
    settings = data.uns[key]
    if "output" in settings:
        return read_h5ad(settings["output"], backed="r")
    obs, var = (
        data.obs[[key]].set_axis(["imputed"], axis=1),
        pd.DataFrame(index=settings["features"]),
    )
    obsm = {EMBEDDING: data.obsm[EMBEDDING]}
    return AnnData(np.asarray(data.obsm[key]), obs, var, {"mcr": settings}, obsm=obsm)


def _points(data: Data, result: AnnData, basis: str, random_state: int) -> np.ndarray:
    source = data.mod.get(result.uns["mcr"]["source"]) if isinstance(data, MuData) else None
    for holder in (result, source, data):
        if holder is not None and basis in holder.obsm:
            rows = holder.obs_names.get_indexer(result.obs_names)
            return np.where(rows[:, None] < 0, np.nan, np.asarray(holder.obsm[basis])[rows, :2])
    require(basis == "X_umap", "basis", basis, "a key of obsm")
    import scanpy

    cells = AnnData(obs=result.obs[[]], obsm={EMBEDDING: result.obsm[EMBEDDING]})
    scanpy.pp.neighbors(cells, use_rep=EMBEDDING, random_state=random_state)
    scanpy.tl.umap(cells, random_state=random_state)
    return cells.obsm["X_umap"]
