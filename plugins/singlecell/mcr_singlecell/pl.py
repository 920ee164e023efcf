"""Plots, in scanpy's manner. Each returns its figure."""

import math
import os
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
from mcr_singlecell.data.features import as_var, columns_of, match_features, name_keys
from mcr_singlecell.data.finding import Data, Finder
from mcr_singlecell.data.naming import as_list, has, is_result, pick
from mcr_singlecell.data.scales import IMPUTED_VALUES, is_counted, scored
from mcr_singlecell.imputation import EMBEDDING
from mcr_singlecell.imputer import CellImputer
from mcr_singlecell.plan import open_model
from mcr_singlecell.reference.scores import UNTESTED
from mcr_singlecell.reference.tissue import SPATIAL, as_coordinates
from mcr_singlecell.score_plots import hidden_cells, hidden_genes

__all__ = ["evaluation", "spatial", "umap"]

PALE = "#dddddd"
MAX_DRAWN_FEATURES = 20

#: The values at the two ends of a colour bar. None stands for the highest value.
ColourRange: TypeAlias = tuple[float, float | None]


def evaluation(scores: pd.DataFrame) -> Figure:
    """Plot the methods' overall scores, and then each feature's.

    Parameters
    ----------
    scores : DataFrame
        The result of `tl.evaluate`. With a reference, the plot sets each hidden gene's expected
        correlation against its real one, beside those to expect of the imputed genes.

    Examples
    --------
    >>> evaluation(tl.evaluate(mdata)).savefig("scores.png")  # doctest: +SKIP
    """
    if isinstance(scores, pd.DataFrame) and {"expected_r", "hidden"} <= set(scores):
        return hidden_genes(scores)
    valid = isinstance(scores, pd.DataFrame) and {"mcr_r", "reliable"} <= set(scores)
    require(valid, "scores", type(scores).__name__, "the table that tl.evaluate returns")
    return hidden_cells(scores)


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
    columns = _drawn_columns(features, result)
    names = result.var_names[columns]
    scale = _scale_of(result)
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


def spatial(
    query: Data,
    features: str | Sequence[str],
    *,
    model: CellImputer | str | os.PathLike[str] | None = None,
    key: str | None = None,
) -> Figure:
    """Each imputed feature on the tissue, with its verdict. Given the model, also its error.

    Parameters
    ----------
    query : MuData or AnnData
        With coordinates in `obsm["spatial"]`; or a result, which has them too. The sections of a
        `batch_key` are drawn side by side.
    features : str or list of str
        At most 20 of the target's.
    model : CellImputer or path-like, optional
        It imputes them, and gives each cell's RMSE. Without it, they are read from where
        `tl.impute` put them.
    key : str, optional
        The model's target, or the `key_added` of the imputation, if there are several.

    Examples
    --------
    >>> spatial(query, ["Rorb", "Gad2"], model=imputer).savefig("map.png")  # doctest: +SKIP
    """
    errors = None
    if model is None:
        result = _find_result(query, key, features)
    else:
        fitted, imputation = open_model(model)._predict(query, None, key, None, as_list(features))
        fitted.check_errors()
        result = imputation.result(None)
        errors = np.asarray(imputation.errors(log1p=True)[0].X)
    columns = _drawn_columns(features, result)
    points = _sections_side_by_side(query, result)
    is_log = is_counted(_scale_of(result))
    unit = "log1p(count)" if is_log else result.uns["mcr"]["values"]

    n_panels = 1 if errors is None else 2
    size = 4.5 * n_panels, 4 * len(columns)
    figure, grid = plt.subplots(
        len(columns), n_panels, figsize=size, squeeze=False, layout="constrained"
    )
    for row, column in zip(grid, columns, strict=True):
        values = np.asarray(result.X[:, column]).ravel()
        values = np.log1p(values) if is_log else values
        _draw_cells(row[0], points, values, _usual_range(values), unit)
        row[0].set_title(_with_verdict(result.var.iloc[column]), parse_math=False)
        if errors is not None:
            colour_range = 0, _usual_range(errors[:, column])[1]
            _draw_cells(row[1], points, errors[:, column], colour_range, unit, colours="magma_r")
            row[1].set_title("Its expected error (RMSE)")
        for axes in row:
            axes.set_aspect("equal")
    return figure


def _drawn_columns(features: str | Sequence[str], result: AnnData) -> np.ndarray:
    columns = columns_of(features, result.var_names, "the imputation")
    valid = len(columns) <= MAX_DRAWN_FEATURES
    require(valid, "The number of features", len(columns), f"at most {MAX_DRAWN_FEATURES}")
    return columns


def _scale_of(result: AnnData) -> str:
    scales = {text: scale for scale, text in IMPUTED_VALUES.items()}
    return scales.get(result.uns["mcr"]["values"], "rna")


def _usual_range(values: np.ndarray) -> tuple[float, float]:
    """A few extreme cells would leave all the others in one colour."""
    lowest, highest = np.nanquantile(values, [0.005, 0.995])
    return min(lowest, 0), highest


def _with_verdict(feature: pd.Series) -> str:
    """A title, from a row of a result's `var`."""
    if "verdict" not in feature:
        return str(feature.name)
    title = f"{feature.name}: {feature['verdict']}"
    if feature["verdict"] == UNTESTED:
        return title
    return f"{title}, expected r {feature['expected_r']:.2f}"


def _draw_cells(
    axes: Axes,
    points: np.ndarray,
    values: np.ndarray,
    colour_range: ColourRange,
    unit: str,
    colours: str | None = None,
) -> None:
    """A cell whose value is NaN stays pale."""
    size = float(np.clip(12_000 / len(points), 0.3, 20))
    axes.scatter(points[:, 0], points[:, 1], s=size, color=PALE, lw=0, rasterized=True)
    known = np.isfinite(values)
    if known.any():
        x, y = points[known].T
        norm = Normalize(*colour_range)
        drawn = axes.scatter(
            x, y, size, values[known], lw=0, cmap=colours, norm=norm, rasterized=True
        )
        axes.figure.colorbar(drawn, ax=axes, label=unit, shrink=0.8)
    axes.set_axis_off()


def _find_result(data: Data, key: str | None, features: str | Sequence[str]) -> AnnData:
    """The imputation as an AnnData, wherever `tl.impute` put it."""
    if isinstance(data, AnnData) and is_result(data.uns.get("mcr")):
        return data  # It is what `transform` or the command gave.
    keys = [name for name, entry in data.uns.items() if is_result(entry) and "target" in entry]
    if not keys:
        raise MCRError("The data hold no imputation. Run tl.impute first.")

    def has_the_features(name: str) -> bool:
        held = data.mod[name].var_names if isinstance(data, MuData) else data.uns[name]["features"]
        return name_keys(pd.Index(as_list(features))).isin(name_keys(pd.Index(held))).all()

    options = [name for name in keys if has_the_features(name)] or keys
    if key is None and len(options) == 1:
        key = options[0]
    require(key in keys, "key", key, f"one of {', '.join(keys)}")
    if isinstance(data, MuData):
        return data.mod[str(key)]
    settings = data.uns[key]
    if "output" in settings:
        return read_h5ad(settings["output"], backed="r")
    obs = data.obs.assign(imputed=data.obs[key])
    var = settings.get("scores", pd.DataFrame(index=settings["features"]))
    obsm = {EMBEDDING: data.obsm[EMBEDDING]}
    return AnnData(np.asarray(data.obsm[key]), obs, var, {"mcr": settings}, obsm=obsm)


def _measured_values(
    data: Data, other: AnnData | None, result: AnnData, names: pd.Index, scale: str
) -> np.ndarray:
    """These features in the result's cells, on the scored scale; NaN where not measured."""
    settings = result.uns["mcr"]
    finder = Finder(settings["source"], settings["target"], settings.get("layer"))
    found = finder.modalities(data, other)
    if data is result or not has(found, settings["target"]):
        return np.full((result.n_obs, len(names)), np.nan)
    [target] = finder.with_layers([pick(found, settings["target"])], strict=False)
    rows = target.cells.get_indexer(result.obs_names)
    columns = match_features(as_var(names), target.var)
    values = np.vstack([scored(chunk[:, columns], scale).toarray() for _, chunk in target.chunks()])
    return np.where(np.outer(~result.obs["imputed"], columns >= 0), values[rows], np.nan)


def _coordinates(data: Data, result: AnnData, basis: str, random_state: int) -> np.ndarray:
    """(the result's cells, 2), from the first `obsm` that has the basis, or from a new UMAP."""
    stored = _stored_coordinates(data, result, basis)
    if stored is not None:
        return stored
    require(basis == "X_umap", "basis", basis, "a key of obsm")
    import scanpy  # It is slow to import.

    cells = AnnData(obs=result.obs[[]], obsm={EMBEDDING: result.obsm[EMBEDDING]})
    scanpy.pp.neighbors(cells, use_rep=EMBEDDING, random_state=random_state)
    scanpy.tl.umap(cells, random_state=random_state)
    return cells.obsm["X_umap"]


def _stored_coordinates(data: Data, result: AnnData, basis: str) -> np.ndarray | None:
    source = data.mod.get(result.uns["mcr"]["source"]) if isinstance(data, MuData) else None
    for holder in (result, source, data):
        if holder is not None and basis in holder.obsm:
            rows = holder.obs_names.get_indexer(result.obs_names)
            points = as_coordinates(holder.obsm[basis])[rows, :2]
            return np.where(rows[:, None] < 0, np.nan, points)
    return None


def _sections_side_by_side(query: Data, result: AnnData) -> np.ndarray:
    points = _stored_coordinates(query, result, SPATIAL)
    if points is None:
        raise MCRError(f"A map needs each cell's coordinates. Put them in obsm[{SPATIAL!r}].")
    batch_key = result.uns["mcr"].get("batch_key")
    if batch_key not in result.obs:
        return points
    section, names = pd.factorize(result.obs[batch_key], sort=True)
    points = points - pd.DataFrame(points).groupby(section).transform("min").to_numpy()
    row, column = np.divmod(section, math.ceil(math.sqrt(len(names))))
    return points + 1.1 * np.nanmax(points, axis=0) * np.c_[column, -row]
