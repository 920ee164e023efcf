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
FAR = 4  # a line this many times the largest bound would squeeze the bars, so it is only named


def stacked(certificates: Mapping[str, dict[str, Any]]) -> Figure:
    """One bar for each certificate, which is given as its `to_dict()`."""
    found = list(certificates.values())
    first, places, ends = found[0], np.arange(len(found)), np.zeros(len(found))
    figure = Figure((8, 1.7 + 0.4 * len(found)), layout="constrained")
    axes = figure.add_subplot()
    for name in first["terms"]:
        widths = [certificate["terms"][name]["value"] for certificate in found]
        bars = axes.barh(places, widths, 0.6, ends, color=COLOURS[name], label=name)
        ends = ends + widths
    axes.bar_label(bars, [limit(each["bound"]) for each in found], padding=3, fontsize=8)
    right = ends.max() or 1
    thresholds = [("trivial bound", first["trivial"], "--")]
    if "baseline" in first:
        thresholds.append(("constant prediction", first["baseline"], ":"))
    for name, value, style in thresholds:
        axes.axvline(value, color="black", ls=style, lw=1, label=f"{name} ({value:.3g})")
        right = max(right, value) if value < FAR * ends.max() else right
    axes.set_xlim(0, right * 1.1)
    axes.set_ylim(len(found) - 0.4, -0.6)
    axes.set_yticks(places, list(certificates), **PLAIN)
    axes.tick_params(labelsize=8, left=False)
    axes.spines[["top", "right"]].set_visible(False)
    title = f"Bound on {first['subject']} ({percent(first['confidence'])} confidence)"
    figure.suptitle(textwrap.fill(title, 110), fontsize=9, **PLAIN)
    figure.legend(loc="outside lower center", ncols=4, fontsize=8, frameon=False)
    return figure
