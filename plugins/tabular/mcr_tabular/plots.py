"""The report's figures. They are made without pyplot, so they need no display and no closing."""

import math
import warnings
from collections.abc import Iterable
from typing import Any
from unicodedata import east_asian_width

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from sklearn.utils.validation import check_is_fitted

from mcr_core import MCRError, MCRWarning
from mcr_tabular.draws.convergence import Convergence
from mcr_tabular.imputer import TableImputer
from mcr_tabular.schema import as_frame, as_names, check_named
from mcr_tabular.schema.columns import CategoryColumn, Column
from mcr_tabular.style import BLUE, GREY, ORANGE, PLAIN, SHADES

__all__ = ["distributions", "gaps", "held_out", "learning_curve", "traces", "training"]

WIDTH, ACROSS = 10, 4  # inches, and the panels that share them
PANELS, LABELS, LEVELS, ROW_BINS, BINS = 12, 40, 6, 500, 20
POINTS, DRAWS, WHOLE_ROWS = 1000, 5, 50_000
#: Any share above zero gets a tint, so that one gap in a million rows still shows.
SHARES: dict[str, Any] = {"cmap": SHADES, "vmin": 1e-9, "vmax": 1, "aspect": "auto"}


def gaps(frame: pd.DataFrame) -> Figure:
    """A map of the gaps: a stripe for each column, with rows that lack the same ones together."""
    frame = as_frame(frame)
    if frame.empty:
        return _note("The table is empty.")
    missing = frame.isna().to_numpy().T
    (count, rows), shares = missing.shape, missing.mean(axis=1)
    # Sorting by the emptiest columns first brings out the blocks.
    order = np.lexsort(np.packbits(missing[np.argsort(-shares, kind="stable")], axis=0)[::-1])
    bins = np.array_split(order, min(rows, ROW_BINS))
    image = np.column_stack([missing[:, members].mean(axis=1) for members in bins])
    figure = Figure((WIDTH, 0.9 + 0.15 * min(count, LABELS)), layout="constrained")
    chart, bars = figure.subplots(1, 2, sharey=True, width_ratios=[6, 1])
    chart.imshow(image, extent=(0, rows, count - 0.5, -0.5), interpolation="none", **SHARES)
    step = math.ceil(count / LABELS)
    chart.set_yticks(range(0, count, step), [_label(n, 32) for n in frame.columns[::step]], **PLAIN)
    chart.locator_params(axis="x", integer=True, nbins=6)
    chart.xaxis.set_major_formatter("{x:,.0f}")
    thinned = f" (one column in {step} is named)" * (step > 1)
    _style(chart, x=f"rows, grouped by what they lack{thinned}")
    bars.stairs(shares, np.arange(count + 1) - 0.5, orientation="horizontal", fill=True, color=BLUE)
    bars.set_xlim(0, shares.max() or 1)
    bars.xaxis.set(major_locator=MaxNLocator(2), major_formatter=_percent)
    bars.tick_params(left=False)
    _style(bars, x="missing")
    return figure


def held_out(imputer: TableImputer, columns: Iterable[Any] | None = None) -> Figure:
    """Known values that were hidden in fitting, against the fills they got.

    Parameters
    ----------
    imputer : TableImputer
    columns : list, optional
        By default the 12 with the most gaps.
    """
    check_is_fitted(imputer)
    placed = _chosen(imputer, columns, imputer.gaps_)
    truths, fills = imputer.blend_.held_out()
    figure, panels = _grid([column.name for column, _ in placed])
    for axes, (column, span) in zip(panels, placed, strict=True):
        tried = np.flatnonzero(~np.isnan(truths[:, span.start] + fills[:, span.start]))
        if not len(tried):
            _say(axes, "No value was held out.")
        elif isinstance(column, CategoryColumn):
            guesses = fills[tried, span][:, : len(column.levels)]
            _confusion(axes, column, truths[tried, span].argmax(axis=1), guesses.argmax(axis=1))
        else:
            truth, fill = (values[_some(tried), span.start] for values in (truths, fills))
            fill = fill.clip(column.low, column.high)
            axes.scatter(truth, fill, s=9, color=BLUE, alpha=0.45, linewidths=0, rasterized=True)
            ends = [min(truth.min(), fill.min()), max(truth.max(), fill.max())]
            axes.plot(ends, ends, color="black", linewidth=0.7)
            axes.locator_params(nbins=4)
        _style(axes, x="true value", y="fill")
    return figure


def distributions(
    imputer: TableImputer, frame: pd.DataFrame, columns: Iterable[Any] | None = None
) -> Figure:
    """The observed values of each column, beside the best guesses and the draws for its gaps.

    Parameters
    ----------
    imputer : TableImputer
    frame : DataFrame
        With its gaps.
    columns : list, optional
        By default the 12 with the most gaps.
    """
    check_is_fitted(imputer)
    frame, schema = as_frame(frame), imputer.schema_
    if frame.empty:
        return _note("The table is empty.")
    frame = frame.rename(columns=dict(zip(schema.match(frame), schema.names, strict=True)))
    placed = _chosen(imputer, columns, frame[schema.names].isna().sum().tolist())
    # Each column gets its own sample of gaps, or a rare gap in a long table would be missed.
    holes = [_some(np.flatnonzero(frame[column.name].isna())) for column, _ in placed]
    rows, guess, draws = np.unique(np.concatenate(holes)), frame, [frame]
    if len(rows):
        rows = np.arange(len(frame)) if len(frame) <= WHOLE_ROWS else rows  # groups stay whole
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", MCRWarning)  # they would count the sample's fills only
            guess = imputer.transform(frame.iloc[rows])
            draws = imputer.sample(frame.iloc[rows], DRAWS)
    figure, panels = _grid([column.name for column, _ in placed])
    for axes, (column, _), hole in zip(panels, placed, holes, strict=True):
        name, at = column.name, np.searchsorted(rows, hole)
        drawn = pd.concat([draw[name].iloc[at] for draw in draws])
        groups = frame[name], guess[name].iloc[at], drawn
        # Suspected codes are left out, along with the gaps.
        _compare(axes, column, [each[~np.isnan(column.compact(each))] for each in groups])
    handles, labels = max((p.get_legend_handles_labels() for p in panels), key=lambda x: len(x[0]))
    figure.legend(handles, labels, loc="outside upper center", ncols=3, frameon=False, fontsize=9)
    return figure


def traces(convergence: Convergence, columns: Iterable[Any] | None = None) -> Figure:
    """The mean of each column's draws at each sweep, with a line for each chain.

    Parameters
    ----------
    convergence : Convergence
        From `TableImputer.convergence`.
    columns : list, optional
        By default the 12 with the largest R-hat.
    """
    r_hat = convergence.r_hat
    if r_hat.empty:
        return _note("No column is drawn by chains.")
    names = as_names(columns) or list(
        r_hat.sort_values(ascending=False, kind="stable").index[:PANELS]
    )
    check_named(pd.DataFrame(columns=r_hat.index), names, "drawn by chains")
    figure, panels = _grid(names)
    for axes, name in zip(panels, names, strict=True):
        means = convergence.traces[name][:, :, 0].T
        axes.plot(np.arange(len(means)) + 1, means, linewidth=0.8)
        axes.locator_params(axis="x", integer=True, nbins=5)
        _style(axes, x=f"sweep (R-hat {r_hat[name]:.2f})", y="mean of the draws")
    return figure


def learning_curve(imputer: TableImputer) -> Figure:
    """For a mosaic: the error against the number of rows that have both blocks."""
    if not (unpaired := imputer.report_.unpaired):
        return _note("The table is no mosaic: it has no rows with only the missing block.")
    figure = Figure((WIDTH / 2, 3.2), layout="constrained")
    axes, curves = figure.subplots(), pd.DataFrame(unpaired.curve).T
    for column, label, colour in zip(
        curves, ("pairs alone", "with MCR"), (ORANGE, BLUE), strict=False
    ):
        axes.plot(curves[column], "o-", color=colour, label=label)
    axes.legend(frameon=False)
    _style(axes, x="pairs learned from", y="error, times the mean's")
    axes.set_xticks(curves.index)
    return figure


def training(imputer: TableImputer) -> Figure:
    """Each network's loss, its distance from the complete rows, and its duality gap."""
    histories = {name: pd.DataFrame(h) for name, h in imputer.report_.histories.items() if h}
    if not histories:
        return _note("No network was trained, so there are no training curves.")
    curves = {
        "Loss": {"loss": "training", "validation": "validation"},
        "Distance between distributions": {"distance": "distance"},
        "Duality gap": {"gap": "gap", "threshold": "threshold"},
    }
    figure = Figure((WIDTH, 3.2), layout="constrained")
    for axes, (title, keys) in zip(figure.subplots(1, 3), curves.items(), strict=True):
        for index, (name, history) in enumerate(histories.items()):
            colour = [ORANGE, BLUE][(len(histories) - index) % 2]  # the last has MCR, and is blue
            for (key, label), line in zip(keys.items(), [".-", ".--"], strict=False):
                if key in history:
                    points = history.set_index("step")[key].dropna()
                    axes.plot(points, line, color=colour, markersize=3, label=f"{name}: {label}")
        if not axes.lines:
            _say(axes, "Not measured.")
        else:
            if "gap" in keys:  # The threshold can be far above the gap, and either can be negative.
                axes.set_yscale("symlog", linthresh=0.1)
                axes.yaxis.set_major_formatter("{x:g}")
                axes.axhline(0, color=GREY, linewidth=0.7)
                axes.margins(y=0.15)
            axes.legend(fontsize=7.5, frameon=False)
        axes.set_title(title, fontsize=10)
        _style(axes, x="step")
    return figure


def _chosen(
    imputer: TableImputer, names: Iterable[Any] | None, counts: list[int]
) -> list[tuple[Column, slice]]:
    placed = imputer.schema_.placed
    if names is None:
        ranked = np.argsort(np.negative(counts), kind="stable")[:PANELS]
        return [placed[i] for i in ranked if counts[i] or not any(counts)]
    names = as_names(names)
    by_name = {column.name: (column, span) for column, span in placed}
    if not names:
        raise MCRError("The list of columns is empty. Name at least one, or pass None.")
    for name in names:
        if why := imputer.schema_.passed.get(name):
            raise MCRError(f"Column {name!r} is not modelled ({why}). Plot another.")
    check_named(pd.DataFrame(columns=list(by_name)), names, "to plot")
    return [by_name[name] for name in names]


def _confusion(axes: Axes, column: CategoryColumn, truth: np.ndarray, fill: np.ndarray) -> None:
    names = _levels(column)
    counts, ticks = np.zeros((len(names), len(names)), int), range(len(names))
    np.add.at(counts, (fill.clip(max=ticks[-1]), truth.clip(max=ticks[-1])), 1)
    shares = counts / counts.sum(axis=0).clip(1)
    axes.imshow(shares, origin="lower", interpolation="none", **SHARES)
    for y, x in np.argwhere(counts):
        colour = "white" if shares[y, x] > 0.6 else "black"
        axes.text(x, y, str(counts[y, x]), ha="center", va="center", fontsize=7, color=colour)
    axes.set_xticks(ticks, names, rotation=30, ha="right", rotation_mode="anchor", **PLAIN)
    axes.set_yticks(ticks, names, **PLAIN)


def _compare(axes: Axes, column: Column, groups: list[pd.Series]) -> None:
    if isinstance(column, CategoryColumn):
        names = _levels(column)
        samples = [column.codes(group).clip(max=len(names) - 1) for group in groups]
        edges = np.arange(len(names) + 1) - 0.5
        ticks = range(len(names))
        axes.set_xticks(ticks, names, rotation=30, ha="right", rotation_mode="anchor", **PLAIN)
    else:
        samples = [column.encode(group)[:, 0] for group in groups]
        # A few outliers would squeeze the rest into one bar, so they join the outermost bars.
        ends = [np.quantile(s, [0.005, 0.995], method="nearest") for s in samples if len(s)]
        low, high = np.min(ends), np.max(ends)
        samples = [sample.clip(low, high) for sample in samples]
        if column.whole:  # Bars of unequal numbers of integers would look like a comb.
            step = (high - low) // BINS + 1
            edges = low - 0.5 + step * np.arange((high - low) // step + 2)
        else:
            edges = np.histogram_bin_edges([low, high], BINS)
        axes.locator_params(axis="x", nbins=4, integer=column.whole)
    looks = {"observed": GREY, "best guesses": ORANGE, "draws": BLUE}
    for sample, (label, colour) in zip(samples, looks.items(), strict=True):
        if len(sample):
            shares = np.histogram(sample, edges)[0] / len(sample)
            width = 0 if colour == GREY else 1.4
            axes.stairs(shares, edges, fill=not width, color=colour, linewidth=width, label=label)
    axes.yaxis.set(major_locator=MaxNLocator(4), major_formatter=_percent)
    _style(axes)


def _levels(column: CategoryColumn) -> list[str]:
    """The commonest levels, and one name for all the rest."""
    shown = column.levels if column.width <= LEVELS else column.levels[: LEVELS - 1]
    return [_label(level, 14) for level in shown] + ["(other)"] * (len(shown) < column.width)


def _label(name: Any, most: int) -> str:
    """One short line. The middle is cut, as similar names tend to differ at their ends."""
    text = "".join(c if c.isprintable() else " " for c in str(name))
    most //= 2 if any(east_asian_width(c) == "W" for c in text) else 1
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def _percent(share: float, _position: int) -> str:
    return f"{100 * share:g}%"


def _some(rows: np.ndarray) -> np.ndarray:
    return np.random.default_rng(0).choice(rows, min(len(rows), POINTS), replace=False)


def _grid(names: list[Any]) -> tuple[Figure, list[Axes]]:
    down, across = math.ceil(len(names) / ACROSS), min(len(names), ACROSS)
    figure = Figure((WIDTH * (across + 1) / (ACROSS + 1), 0.4 + 2.2 * down), layout="constrained")
    panels = [figure.add_subplot(down, across, index + 1) for index in range(len(names))]
    for axes, name in zip(panels, names, strict=True):
        axes.set_title(_label(name, 26), fontsize=9, **PLAIN)
    return figure, panels


def _style(axes: Axes, x: str = "", y: str = "") -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=8, length=2)
    for axis, label in ((axes.xaxis, x), (axes.yaxis, y)):
        axis.set_label_text(label, fontsize=8)
        axis.get_offset_text().set_fontsize(8)


def _say(axes: Axes, text: str) -> None:
    axes.set_axis_off()
    axes.text(0.5, 0.5, text, ha="center", va="center", color="dimgrey", transform=axes.transAxes)


def _note(text: str) -> Figure:
    figure = Figure((WIDTH, 0.6))
    _say(figure.add_subplot(), text)
    return figure
