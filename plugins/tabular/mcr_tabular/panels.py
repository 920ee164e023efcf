"""The panels that the figures of `plots` are made of, and their shared look."""

import math
from collections.abc import Hashable, Sequence
from unicodedata import east_asian_width

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from mcr_tabular.schema.columns import CategoryColumn, Column, NumberColumn
from mcr_tabular.style import BLUE, GREY, ORANGE, PLAIN, SHADES

#: Of a full figure, in inches.
WIDTH = 10


def grid(names: Sequence[Hashable], *, per_row: int = 4) -> tuple[Figure, list[Axes]]:
    """A figure with a titled panel for each name."""
    n_rows = math.ceil(len(names) / per_row)
    n_across = min(len(names), per_row)
    size = (WIDTH * (n_across + 1) / (per_row + 1), 0.4 + 2.2 * n_rows)
    figure = Figure(size, layout="constrained")
    for number, name in enumerate(names, start=1):
        axes = figure.add_subplot(n_rows, n_across, number)
        axes.set_title(label(name, 26), fontsize=9, **PLAIN)
    return figure, figure.axes


def note(text: str) -> Figure:
    """A figure that only says why there is nothing to draw."""
    figure = Figure((WIDTH, 0.6))
    say(figure.add_subplot(), text)
    return figure


def say(axes: Axes, text: str) -> None:
    axes.set_axis_off()
    axes.text(0.5, 0.5, text, ha="center", va="center", color="dimgrey", transform=axes.transAxes)


def style(axes: Axes, x: str = "", y: str = "") -> None:
    """Give a panel the shared look, and label its axes."""
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=8, length=2)
    for axis, text in ((axes.xaxis, x), (axes.yaxis, y)):
        axis.set_label_text(text, fontsize=8)
        axis.get_offset_text().set_fontsize(8)


def label(name: Hashable, max_length: int) -> str:
    """One short line. The middle is cut, as similar names tend to differ at their ends."""
    text = "".join(letter if letter.isprintable() else " " for letter in str(name))
    if any(east_asian_width(letter) == "W" for letter in text):
        max_length //= 2
    if len(text) <= max_length:
        return text
    half = max_length // 2
    return f"{text[:half]}…{text[1 - half :]}"


def percent(share: float, _position: int) -> str:
    return f"{100 * share:g}%"


def show_shares(axes: Axes, shares: np.ndarray, extent: tuple[float, float, float, float]) -> None:
    """An image of shares. Any above zero gets a tint, so one gap in a million rows still shows."""
    axes.imshow(
        shares, cmap=SHADES, vmin=1e-9, vmax=1, aspect="auto", interpolation="none", extent=extent
    )


def scatter(axes: Axes, truth: np.ndarray, fills: np.ndarray) -> None:
    """Fills against the true numbers, with the line on which they are equal."""
    axes.scatter(truth, fills, s=9, color=BLUE, alpha=0.45, linewidths=0, rasterized=True)
    ends = [min(truth.min(), fills.min()), max(truth.max(), fills.max())]
    axes.plot(ends, ends, color="black", linewidth=0.7)
    axes.locator_params(nbins=4)


def confusion_matrix(
    axes: Axes, column: CategoryColumn, truth: np.ndarray, fills: np.ndarray
) -> None:
    """The count of each pair of a true and a filled level, shaded by its share of the true one."""
    names = _level_names(column)
    last = len(names) - 1
    counts = np.zeros((len(names), len(names)), int)
    np.add.at(counts, (fills.clip(max=last), truth.clip(max=last)), 1)
    shares = counts / counts.sum(axis=0).clip(1)
    show_shares(axes, shares, extent=(-0.5, last + 0.5, last + 0.5, -0.5))
    axes.set_ylim(-0.5, last + 0.5)
    for y, x in np.argwhere(counts):
        colour = "white" if shares[y, x] > 0.6 else "black"
        axes.text(x, y, str(counts[y, x]), ha="center", va="center", fontsize=7, color=colour)
    _name_levels(axes, names)
    axes.set_yticks(range(len(names)), names, **PLAIN)


def histograms(
    axes: Axes, column: Column, observed: pd.Series, guessed: pd.Series, drawn: pd.Series
) -> None:
    """The observed values as a filled histogram, with the guesses and the draws as outlines."""
    # Suspected codes are left out, along with the gaps.
    series = [values[~np.isnan(column.compact(values))] for values in (observed, guessed, drawn)]
    if isinstance(column, CategoryColumn):
        names = _level_names(column)
        samples = [column.codes(values).clip(max=len(names) - 1) for values in series]
        edges = np.arange(len(names) + 1) - 0.5
        _name_levels(axes, names)
    else:
        samples, edges = _binned_numbers(column, series)
        axes.locator_params(axis="x", nbins=4, integer=column.whole)

    looks = [("observed", GREY, 0), ("best guesses", ORANGE, 1.4), ("draws", BLUE, 1.4)]
    for sample, (name, colour, width) in zip(samples, looks, strict=True):
        if len(sample):
            shares = np.histogram(sample, edges)[0] / len(sample)
            axes.stairs(shares, edges, fill=width == 0, color=colour, linewidth=width, label=name)
    axes.yaxis.set(major_locator=MaxNLocator(4), major_formatter=percent)
    style(axes)


def _binned_numbers(
    column: NumberColumn, series: list[pd.Series], *, n_bins: int = 20
) -> tuple[list[np.ndarray], np.ndarray]:
    """The samples as arrays, and the edges of bins that they share."""
    samples = [column.encode(values)[:, 0] for values in series]
    # A few outliers would squeeze the rest into one bar, so they join the outermost bars.
    ends = [
        np.quantile(sample, [0.005, 0.995], method="nearest") for sample in samples if len(sample)
    ]
    low = np.min(ends)
    high = np.max(ends)
    if column.whole:  # Bars of unequal numbers of integers would look like a comb.
        step = (high - low) // n_bins + 1
        edges = low - 0.5 + step * np.arange((high - low) // step + 2)
    else:
        edges = np.histogram_bin_edges([low, high], n_bins)
    return [sample.clip(low, high) for sample in samples], edges


def _level_names(column: CategoryColumn, *, max_levels: int = 6) -> list[str]:
    """The commonest levels, and one name for all the rest."""
    shown = column.levels if column.width <= max_levels else column.levels[: max_levels - 1]
    names = [label(level, 14) for level in shown]
    if len(shown) < column.width:
        names.append("(other)")
    return names


def _name_levels(axes: Axes, names: list[str]) -> None:
    ticks = range(len(names))
    axes.set_xticks(ticks, names, rotation=30, ha="right", rotation_mode="anchor", **PLAIN)
