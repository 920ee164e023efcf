"""Plots, in scanpy's manner. Each returns its figure."""

from collections.abc import Sequence
from typing import TypeAlias

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from anndata import AnnData, read_h5ad
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from mudata import MuData

from mcr_core import MCRError, require
from mcr_singlecell.data.assays import columns_of
from mcr_singlecell.data.finding import Data, Finder
from mcr_singlecell.data.naming import as_list, has, is_result, pick
from mcr_singlecell.data.scales import IMPUTED_VALUES, is_counted, scored
from mcr_singlecell.evaluation import METHODS, summary
from mcr_singlecell.imputation import EMBEDDING

__all__ = ["evaluation", "umap"]

LABELS = {"mcr": "MCR", "mean": "Mean", "depth": "Depth only", "knn": "kNN", "ridge": "Ridge"}
BASELINES = METHODS[1:]
BLUE = "#1f6fb2"
GREY = "#777777"
PALE = "#dddddd"
#: Up to this many features get a row each, with their name. More are drawn as a scatter plot.
MAX_NAMED_FEATURES = 40
MAX_UMAP_FEATURES = 20

#: The values at the two ends of a colour bar. None stands for the highest value.
ColourRange: TypeAlias = tuple[float, float | None]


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
    are_named = len(scores) <= MAX_NAMED_FEATURES
    height = max(3.6, 1.3 + 0.2 * len(scores)) if are_named else 3.6
    figure, (by_method, by_feature) = plt.subplots(
        1, 2, figsize=(9, height), width_ratios=(2, 3), layout="constrained"
    )
    _draw_methods(by_method, summary(scores))
    if are_named:
        _draw_named_features(by_feature, scores)
    else:
        _draw_many_features(by_feature, scores)
    by_feature.set_title(f"{scores['reliable'].sum():,} of {len(scores):,} features are reliable")
    by_feature.legend(frameon=False, fontsize="small")
    for axes in (by_method, by_feature):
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
    result = _find_result(data, key, features)
    columns = columns_of(features, result.var_names, "the imputation")
    valid = len(columns) <= MAX_UMAP_FEATURES
    require(valid, "The number of features", len(columns), f"at most {MAX_UMAP_FEATURES}")
    names = result.var_names[columns]
    scale_of = {text: scale for scale, text in IMPUTED_VALUES.items()}
    scale = scale_of.get(result.uns["mcr"]["values"], "rna")
    measured = _measured_values(data, other, result, names, scale)
    points = _coordinates(data, result, basis, random_state)

    imputed = np.column_stack([result.X[:, column] for column in columns])
    if is_counted(scale):
        imputed = np.log1p(imputed)
    # The model has seen the paired cells, so showing its values for them would flatter it.
    unseen = result.obs["imputed"].to_numpy()
    if unseen.any():
        imputed[~unseen] = np.nan

    figure, grid = plt.subplots(
        len(names), 2, figsize=(8, 3 * len(names)), squeeze=False, layout="constrained"
    )
    titles = "measured", "imputed" if unseen.any() else "fitted"
    for index, name in enumerate(names):
        both = measured[:, index], imputed[:, index]
        colour_range: ColourRange
        if scale == "atac":
            units = ["open", "probability"]
            colour_range = (0, None)
        else:
            units = ["log1p(count)" if is_counted(scale) else "value"] * 2
            colour_range = (min(np.nanmin(both), 0), np.nanmax(both))
        for axes, title, unit, values in zip(grid[index], titles, units, both, strict=True):
            _draw_cells(axes, points, values, colour_range, unit)
            n_cells = np.isfinite(values).sum()
            axes.set_title(f"{name}: {title} ({n_cells:,} cells)", parse_math=False)
    return figure


def _draw_methods(axes: Axes, table: pd.DataFrame) -> None:
    names = [f"{LABELS[method]}\nRMSE {table.rmse[method]:.4g}" for method in METHODS]
    colours = [GREY if method in BASELINES else BLUE for method in METHODS]
    bars = axes.barh(names, table["r"], color=colours, height=0.6)
    axes.bar_label(bars, fmt="%.3f", padding=3)
    axes.margins(x=0.25)
    axes.invert_yaxis()
    axes.set(title="Hidden cells", xlabel="Mean correlation with the truth")


def _draw_named_features(axes: Axes, scores: pd.DataFrame) -> None:
    scores = scores.sort_values("mcr_r")
    heights = np.arange(len(scores))
    reliable = scores["reliable"].to_numpy()
    for rows, face, label in ((reliable, BLUE, "reliable"), (~reliable, "white", "not reliable")):
        correlations = scores["mcr_r"][rows]
        axes.scatter(
            correlations, heights[rows], facecolors=face, edgecolors=BLUE, label=f"MCR, {label}"
        )
    best_baseline = scores[[f"{method}_r" for method in BASELINES]].max(axis=1)
    axes.scatter(best_baseline, heights, marker="|", color=GREY, label="Best baseline")
    axes.set_yticks(heights, scores.index, parse_math=False, fontsize="small")
    axes.set_xlabel("Correlation with the truth")


def _draw_many_features(axes: Axes, scores: pd.DataFrame) -> None:
    rival = max(BASELINES, key=lambda method: scores[f"{method}_r"].mean())
    for reliable, colour, label in ((False, GREY, "Not reliable"), (True, BLUE, "Reliable")):
        part = scores[scores["reliable"] == reliable]
        x = part[f"{rival}_r"]
        y = part["mcr_r"]
        axes.scatter(x, y, s=8, color=colour, alpha=0.6, lw=0, label=label, rasterized=True)
    axes.axline((0, 0), slope=1, color="black", lw=0.7)
    axes.set_xlabel(f"Correlation of the best baseline ({LABELS[rival]})")
    axes.set_ylabel("Correlation of MCR")


def _draw_cells(
    axes: Axes, points: np.ndarray, values: np.ndarray, colour_range: ColourRange, unit: str
) -> None:
    """A cell whose value is NaN stays pale."""
    size = float(np.clip(12_000 / len(points), 0.3, 20))
    axes.scatter(points[:, 0], points[:, 1], s=size, color=PALE, lw=0, rasterized=True)
    known = np.isfinite(values)
    if known.any():
        x, y = points[known].T
        norm = Normalize(*colour_range)
        drawn = axes.scatter(x, y, size, values[known], lw=0, norm=norm, rasterized=True)
        axes.figure.colorbar(drawn, ax=axes, label=unit, shrink=0.8)
    axes.set_axis_off()


def _find_result(data: Data, key: str | None, features: str | Sequence[str]) -> AnnData:
    """The imputation as an AnnData, wherever `tl.impute` put it."""
    keys = [name for name, settings in data.uns.items() if is_result(settings)]
    if not keys:
        raise MCRError("The data hold no imputation. Run tl.impute first.")

    def has_the_features(name: str) -> bool:
        held = data.mod[name].var_names if isinstance(data, MuData) else data.uns[name]["features"]
        return set(as_list(features)) <= set(held)

    options = [name for name in keys if has_the_features(name)] or keys
    if key is None and len(options) == 1:
        key = options[0]
    require(key in keys, "key", key, f"one of {', '.join(keys)}")
    if isinstance(data, MuData):
        return data.mod[str(key)]
    settings = data.uns[key]
    if "output" in settings:
        return read_h5ad(settings["output"], backed="r")
    obs = data.obs[[key]].set_axis(["imputed"], axis=1)
    var = pd.DataFrame(index=settings["features"])
    obsm = {EMBEDDING: data.obsm[EMBEDDING]}
    return AnnData(np.asarray(data.obsm[key]), obs, var, {"mcr": settings}, obsm=obsm)


def _measured_values(
    data: Data, other: AnnData | None, result: AnnData, names: pd.Index, scale: str
) -> np.ndarray:
    """These features in the result's cells, on the scored scale; NaN where not measured."""
    settings = result.uns["mcr"]
    finder = Finder(settings["source"], settings["target"], settings.get("layer"))
    found = finder.modalities(data, other)
    if not has(found, settings["target"]):
        return np.full((result.n_obs, len(names)), np.nan)
    [target] = finder.with_layers([pick(found, settings["target"])], strict=False)
    rows = target.cells.get_indexer(result.obs_names)
    columns = target.var.index.get_indexer(names)
    values = np.vstack([scored(chunk[:, columns], scale).toarray() for _, chunk in target.chunks()])
    return np.where(np.outer(~result.obs["imputed"], columns >= 0), values[rows], np.nan)


def _coordinates(data: Data, result: AnnData, basis: str, random_state: int) -> np.ndarray:
    """(the result's cells, 2), from the first `obsm` that has the basis, or from a new UMAP."""
    source = data.mod.get(result.uns["mcr"]["source"]) if isinstance(data, MuData) else None
    for holder in (result, source, data):
        if holder is not None and basis in holder.obsm:
            rows = holder.obs_names.get_indexer(result.obs_names)
            return np.where(rows[:, None] < 0, np.nan, np.asarray(holder.obsm[basis])[rows, :2])
    require(basis == "X_umap", "basis", basis, "a key of obsm")
    import scanpy  # It is slow to import.

    cells = AnnData(obs=result.obs[[]], obsm={EMBEDDING: result.obsm[EMBEDDING]})
    scanpy.pp.neighbors(cells, use_rep=EMBEDDING, random_state=random_state)
    scanpy.tl.umap(cells, random_state=random_state)
    return cells.obsm["X_umap"]
