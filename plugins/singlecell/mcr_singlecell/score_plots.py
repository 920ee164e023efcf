"""The figures of `pl.evaluation`."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mcr_singlecell.evaluation import METHODS, summary
from mcr_singlecell.reference.scores import UNTESTED

LABELS = {"mcr": "MCR", "mean": "Mean", "depth": "Depth only", "knn": "kNN", "ridge": "Ridge"}
BASELINES = METHODS[1:]
BLUE = "#1f6fb2"
GREY = "#777777"
#: Up to this many features get a row each, with their name. More are drawn as a scatter plot.
MAX_NAMED_FEATURES = 40


def hidden_cells(scores: pd.DataFrame) -> Figure:
    """For paired cells: the methods' overall scores, and then each feature's."""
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


def hidden_genes(scores: pd.DataFrame) -> Figure:
    """For a reference: how well correlations were foreseen, and those of the imputed genes."""
    figure, (tested, imputed) = plt.subplots(1, 2, figsize=(9, 3.8), layout="constrained")
    hidden = scores[scores["hidden"]]
    tested.scatter(hidden["expected_r"], hidden["r"], s=12, color=BLUE, alpha=0.7, lw=0)
    tested.axline((0, 0), slope=1, color="black", lw=0.7)
    tested.set(
        title=f"{len(hidden):,} shared genes, hidden in the query",
        xlabel="Expected correlation",
        ylabel="Real correlation",
    )
    rest = scores[~scores["hidden"]]
    is_untested = (rest["verdict"] == UNTESTED).all()
    imputed.hist(
        rest["reference_r" if is_untested else "expected_r"], bins=20, range=(0, 1), color=BLUE
    )
    imputed.set(
        title=f"{len(rest):,} imputed features",
        xlabel="Correlation in the reference" if is_untested else "Expected correlation",
        ylabel="Features",
    )
    for axes in (tested, imputed):
        axes.spines[["top", "right"]].set_visible(False)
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
