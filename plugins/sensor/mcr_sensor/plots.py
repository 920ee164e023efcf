"""Figures of a fitted model. They are made without pyplot, so they need no display."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure, FigureBase
from sklearn.utils.validation import check_is_fitted

from mcr_core import MCRError, listed
from mcr_sensor.data.recording import Recording
from mcr_sensor.fusion import SensorFusion
from mcr_tabular.schema import as_frame, as_names
from mcr_tabular.style import BLUE, ORANGE, PLAIN, SHADES

__all__ = ["overview", "stand_ins", "traces"]

WIDTH, PANEL_HEIGHT = 10, 1.6  # inches
PANELS, MIN_ROWS, MAX_ROWS, MARGIN = 4, 200, 3000, 5000
SENSORS, NUMBERED_SENSORS, LABEL = 40, 12, 24


def traces(
    model: SensorFusion,
    frame: pd.DataFrame,
    columns: Iterable[Any] | None = None,
    *,
    rows: slice | None = None,
    coverage: float = 0.9,
    truth: pd.DataFrame | None = None,
) -> Figure:
    """Readings over time, with the fills and their bands.

    Parameters
    ----------
    model : SensorFusion
    frame : DataFrame
        With its gaps.
    columns : list, optional
        By default four with gaps in these rows.
    rows : slice, optional
        In time order. By default they surround the largest outage.
    coverage : float
        Of the bands.
    truth : DataFrame, optional
        The frame before you hid some of it.
    """
    figure = Figure(layout="constrained")
    panels = _draw_traces(figure, model, frame, columns, rows, coverage, truth)
    figure.set_size_inches(WIDTH, 0.7 + PANEL_HEIGHT * panels)
    return figure


def stand_ins(model: SensorFusion) -> Figure:
    """How much of each sensor every other one explains, on held-out rows."""
    size = np.clip(1.8 + 0.45 * len(model.stand_ins_), 3, 9)
    figure = Figure((size + 1.5, size), layout="constrained")
    _draw_stand_ins(figure, model)
    return figure


def overview(model: SensorFusion, frame: pd.DataFrame, coverage: float = 0.9) -> Figure:
    """`traces` beside `stand_ins`."""
    figure = Figure(layout="constrained")
    grid = figure.add_gridspec(1, 2, width_ratios=[2, 1])
    left, right = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])
    panels = _draw_traces(left, model, frame, None, None, coverage, None)
    _draw_stand_ins(right, model)
    figure.set_size_inches(1.5 * WIDTH, 0.7 + PANEL_HEIGHT * max(panels, 2))
    return figure


def _draw_traces(
    figure: FigureBase,
    model: SensorFusion,
    frame: pd.DataFrame,
    columns: Iterable[Any] | None,
    rows: slice | None,
    coverage: float,
    truth: pd.DataFrame | None,
) -> int:
    check_is_fitted(model)
    frame = as_frame(frame)
    recording, order = model.timeline_.record(frame, model.schema_.encode(frame))
    channels = model.schema_.match(frame)
    chosen = None if columns is None else as_names(columns)
    if unknown := [name for name in chosen or () if name not in channels]:
        raise MCRError(f"{listed(unknown)} is no sensor's column. Choose from {listed(channels)}.")
    watched = recording.missing[:, [channels.index(name) for name in chosen or channels]]
    shown = np.arange(len(frame))[rows] if rows else _around_outage(recording, watched)
    if not len(shown):
        raise MCRError("There are no rows to draw. Check the frame and `rows`.")
    # Only the rows around those shown can change their fills.
    first = max(shown.min() - MARGIN, 0)
    part = frame.iloc[order[first : shown.max() + MARGIN]]
    versions = part, model.transform(part), *model.predict_interval(part, coverage)
    known, *estimates = (version.iloc[shown - first] for version in versions)
    chosen = chosen or _gappiest(known[channels].isna().sum(), model.blend_.cases.owners)
    timed = recording.steps is not None
    times = model.timeline_.times(known)[0].to_numpy() if timed else shown
    panels = figure.subplots(len(chosen), sharex=True, squeeze=False)[:, 0]
    for axes, name in zip(panels, chosen, strict=True):
        readings, fill, low, high = (_floats(each[name]) for each in (known, *estimates))
        gaps = np.isnan(readings)
        # A fill's line runs on to the readings beside it.
        joined = np.convolve(np.pad(gaps, 1), [1, 1, 1], "valid") > 0
        axes.fill_between(
            times, low, high, joined, color=ORANGE, alpha=0.2, lw=0, label=f"{coverage:.0%} band"
        )
        if truth is not None:
            hidden = np.where(joined, _floats(truth[name].iloc[order[shown]]), np.nan)
            axes.plot(times, hidden, color="black", lw=0.8, ls=":", label="hidden truth")
        axes.plot(times, np.where(joined, fill, np.nan), color=ORANGE, lw=1.3, label="fill")
        axes.plot(times, readings, ".-", color=BLUE, lw=1, markersize=1.5, label="reading")
        axes.set_ylabel(_label(name), **PLAIN)
        axes.spines[["top", "right"]].set_visible(False)
    if model.timeline_.dated:
        axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))
    else:
        axes.set_xlabel("time" if timed else "row")
    panels[0].legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=4, frameon=False, reverse=True)
    return len(chosen)


def _draw_stand_ins(figure: FigureBase, model: SensorFusion) -> None:
    table = model.stand_ins_
    table = table.iloc[:SENSORS, [*range(min(len(table), SENSORS)), -1]]
    axes = figure.subplots()
    axes.imshow(table.clip(0), cmap=SHADES, vmin=0.01, vmax=1)
    size = 9 if len(table) <= NUMBERED_SENSORS else 7
    axes.set_xticks(
        range(table.shape[1]),
        map(_label, table.columns),
        rotation=45,
        ha="right",
        size=size,
        **PLAIN,
    )
    axes.set_yticks(range(len(table)), map(_label, table.index), size=size, **PLAIN)
    axes.set(xlabel="from", ylabel="restored", title="Share explained")
    axes.spines[:].set_visible(False)
    for (row, column), share in np.ndenumerate(table) if len(table) <= NUMBERED_SENSORS else ():
        if np.isfinite(share):
            colour = "white" if share > 0.6 else "black"
            axes.text(
                column, row, f"{max(share, 0):.0%}", ha="center", va="center", color=colour, size=8
            )


def _around_outage(recording: Recording, gaps: np.ndarray) -> np.ndarray:
    """The rows of one series around the largest outage that leaves room for readings."""
    rows, centre, length = np.flatnonzero(gaps.any(axis=1)), 0, 0
    if len(rows):
        runs = recording.runs(rows)
        sizes = (
            np.bincount(runs, gaps[rows].sum(axis=1))
            / np.maximum(np.bincount(runs) * 4 / MAX_ROWS, 1) ** 2
        )
        outage = rows[runs == sizes.argmax()]
        centre, length = outage[len(outage) // 2 if len(outage) < MAX_ROWS else 0], len(outage)
    half = np.clip(4 * length, MIN_ROWS, MAX_ROWS) // 2
    near = np.arange(max(centre - half, 0), min(centre + half, len(recording)))
    return near[recording.series[near] == recording.series[centre : centre + 1]]


def _gappiest(gaps: pd.Series, owners: np.ndarray) -> list[Any]:
    """Channels with gaps, taking one of each sensor before a second of any."""
    turn = gaps.groupby(owners).rank(method="first", ascending=False)
    ranked = gaps.iloc[np.lexsort((-gaps, turn))]
    return list((ranked[ranked > 0] if ranked.any() else ranked).index[:PANELS])


def _floats(series: pd.Series) -> np.ndarray:
    return pd.to_numeric(series).to_numpy(float, na_value=np.nan)


def _label(name: Any) -> str:
    text = " ".join(str(name).split())
    return text if len(text) <= LABEL else text[: LABEL - 1] + "…"
