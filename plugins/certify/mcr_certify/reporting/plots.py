"""A picture of bounds and their terms. It is made without pyplot, so it needs no display."""

import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from mcr_certify.reporting.formatting import limit, percent
from mcr_tabular.style import BLUE, GREY, ORANGE, PLAIN

COLOURS = {
    "measured": BLUE,
    "measured risk": BLUE,
    "near misses": "#8db8dd",
    "complexity": "#8b939e",
    "confidence": GREY,
    "margin": GREY,
    "imputation": ORANGE,
}


def stacked(certificates: Mapping[str, dict[str, Any]], *, max_zoom_out: float = 4) -> Figure:
    """One bar for each certificate, which is given as its `to_dict()`.

    The trivial bound and a constant prediction's risk are lines. One beyond `max_zoom_out` times
    the largest bound would squeeze the bars, so it is only named in the legend.
    """
    contents = list(certificates.values())
    first = contents[0]
    figure = Figure((8, 1.7 + 0.4 * len(contents)), layout="constrained")
    axes = figure.add_subplot()

    places = np.arange(len(contents))
    ends = np.zeros(len(contents))
    for name in first["terms"]:
        widths = [content["terms"][name]["value"] for content in contents]
        bars = axes.barh(places, widths, height=0.6, left=ends, color=COLOURS[name], label=name)
        ends = ends + widths
    axes.bar_label(bars, [limit(content["bound"]) for content in contents], padding=3, fontsize=8)

    thresholds = [("trivial bound", first["trivial"], "--")]
    if "baseline" in first:
        thresholds.append(("constant prediction", first["baseline"], ":"))
    right_edge = ends.max() or 1
    for name, value, style in thresholds:
        axes.axvline(value, color="black", ls=style, lw=1, label=f"{name} ({value:.3g})")
        if value < max_zoom_out * ends.max():
            right_edge = max(right_edge, value)

    axes.set_xlim(0, right_edge * 1.1)
    axes.set_ylim(len(contents) - 0.4, -0.6)
    axes.set_yticks(places, list(certificates), **PLAIN)
    axes.tick_params(labelsize=8, left=False)
    axes.spines[["top", "right"]].set_visible(False)
    title = f"{percent(first['confidence'])} upper bound on {first['subject']}"
    figure.suptitle(textwrap.fill(title, 110), fontsize=9, **PLAIN)
    figure.legend(loc="outside lower center", ncols=4, fontsize=8, frameon=False)
    return figure
