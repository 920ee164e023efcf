"""Figures of a fitted model. They are made without pyplot, so they need no display."""

from collections.abc import Iterable
from itertools import zip_longest
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure, FigureBase

from mcr_core import MCRError, listed
from mcr_sensor.data.recording import Recording
from mcr_sensor.fusion import SensorFusion
from mcr_tabular.schema import as_names
from mcr_tabular.style import BLUE, ORANGE, PLAIN, SHADES

__all__ = ["longest_gaps", "overview", "stand_ins", "traces"]

WIDTH, PANEL_HEIGHT = 10, 1.6  # inches
PANELS, CHANNELS, GAPS, MIN_ROWS, MAX_ROWS = 4, 12, 2, 200, 3000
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
    found = _Traces(model, frame, coverage)
    recording, gaps = found.recording, found.encoded.gaps
    watched = gaps if columns is None else gaps[:, found.chosen(columns, rows, PANELS)]
    shown = (
        np.arange(len(gaps))[rows]
        if rows
        else _around(recording, _outages(recording, watched)[0], 4, MIN_ROWS)
    )
    if not len(shown):
        raise MCRError("There are no rows to draw. Check `rows`.")
    channels = found.chosen(columns, shown, PANELS)
    figure = Figure((WIDTH, 0.7 + PANEL_HEIGHT * len(channels)), layout="constrained")
    panels = figure.subplots(len(channels), sharex=True, squeeze=False)[:, 0]
    hidden = None
    if truth is not None:
        table = model.pivot_.widen(truth).frame if model.pivot_ else truth
        hidden = found.values(table.reindex(columns=found.names))
    for axes, channel in zip(panels, channels, strict=True):
        found.draw(axes, channel, shown, hidden)
        axes.set_ylabel(_label(found.names[channel]), **PLAIN)
    if not model.timeline_.dated:
        axes.set_xlabel("time" if model.timeline_.time else "row")
    _add_legend(panels[0])
    return figure


def stand_ins(model: SensorFusion) -> Figure:
    """How much of each sensor every other one explains, on held-out rows."""
    size = np.clip(1.8 + 0.45 * len(model.stand_ins_), 3, 9)
    figure = Figure((size + 1.5, size), layout="constrained")
    _draw_stand_ins(figure, model)
    return figure


def longest_gaps(
    model: SensorFusion,
    frame: pd.DataFrame,
    columns: Iterable[Any] | None = None,
    *,
    coverage: float = 0.9,
) -> Figure:
    """A row of panels for each channel: its longest gaps, with the fills and their bands.

    Parameters
    ----------
    model : SensorFusion
    frame : DataFrame
        With its gaps.
    columns : list, optional
        By default every channel that has gaps, up to twelve.
    coverage : float
        Of the bands.
    """
    figure = Figure(layout="constrained")
    rows = _draw_longest(figure, _Traces(model, frame, coverage), columns)
    figure.set_size_inches(WIDTH, 0.7 + PANEL_HEIGHT * rows)
    return figure


def overview(model: SensorFusion, frame: pd.DataFrame, coverage: float = 0.9) -> Figure:
    """`longest_gaps` beside `stand_ins`."""
    figure = Figure(layout="constrained")
    grid = figure.add_gridspec(1, 2, width_ratios=[2, 1])
    left, right = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])
    rows = _draw_longest(left, _Traces(model, frame, coverage), None)
    _draw_stand_ins(right, model)
    figure.set_size_inches(1.5 * WIDTH, 0.7 + PANEL_HEIGHT * max(rows, 2))
    return figure


class _Traces:
    """A recording's readings, fills and limits, as (rows, channels) in time order."""

    def __init__(self, model: SensorFusion, frame: pd.DataFrame, coverage: float) -> None:
        model.check_request(coverage=coverage)
        prediction = model._predicted(frame)
        self.model, self.coverage, self.encoded = model, coverage, prediction.encoded
        self.recording, self.names = self.encoded.original, model.schema_.match(self.encoded.table)
        if not len(self.recording):
            raise MCRError("There are no rows to draw. Check the frame.")
        versions = prediction.best(), *prediction.limits(coverage, model.seed_)
        self.fill, self.low, self.high = (
            self.values(self.encoded.filled_table(v)) for v in versions
        )
        self.times = np.arange(len(self.recording))
        if model.timeline_.time:
            times = model.timeline_.times(self.encoded.table)[0]
            if model.timeline_.dated:  # as the file has them, where its zone is known
                times = times.dt.tz_convert(model._outer_timeline.zone or "UTC").dt.tz_localize(
                    None
                )
            self.times = times.to_numpy()[self.encoded.order]

    def values(self, table: pd.DataFrame) -> np.ndarray:
        return self.model.schema_.encode(table)[self.encoded.order]

    def chosen(self, columns: Iterable[Any] | None, rows: Any, limit: int) -> list[int]:
        """By default channels with gaps, taking one of each sensor before a second of any."""
        if columns is not None:
            if unknown := [name for name in as_names(columns) if name not in self.names]:
                raise MCRError(
                    f"{listed(unknown)} is no sensor's column. Choose from {listed(self.names)}."
                )
            return list(map(self.names.index, as_names(columns)))
        gaps = pd.Series(self.encoded.gaps[rows].sum(axis=0))
        turn = gaps.groupby(self.model.blend_.cases.owners[: len(gaps)]).rank(
            "first", ascending=False
        )
        ranked = gaps.iloc[np.lexsort((-gaps, turn))]
        return list((ranked[ranked > 0] if ranked.any() else ranked).index[:limit])

    def draw(
        self, axes: Axes, channel: int, rows: np.ndarray, truth: np.ndarray | None = None
    ) -> None:
        times, cells = self.times[rows], (rows, channel)
        # A fill's line runs on to the readings beside it.
        joined = np.convolve(np.pad(self.encoded.gaps[cells], 1), [1, 1, 1], "valid") > 0
        band = f"{self.coverage:.0%} band"
        axes.fill_between(
            times,
            self.low[cells],
            self.high[cells],
            joined,
            color=ORANGE,
            alpha=0.2,
            lw=0,
            label=band,
        )
        if truth is not None:
            hidden = np.where(joined, truth[cells], np.nan)
            axes.plot(times, hidden, color="black", lw=0.8, ls=":", label="hidden truth")
        axes.plot(
            times, np.where(joined, self.fill[cells], np.nan), color=ORANGE, lw=1.3, label="fill"
        )
        readings = self.recording.values[cells]
        axes.plot(times, readings, ".-", color=BLUE, lw=1, markersize=1.5, label="reading")
        axes.spines[["top", "right"]].set_visible(False)
        if self.model.timeline_.dated:
            axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=2, maxticks=7))
            axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))


def _draw_longest(figure: FigureBase, traces: _Traces, columns: Iterable[Any] | None) -> int:
    channels = traces.chosen(columns, slice(None), CHANNELS)
    panels = figure.subplots(len(channels), GAPS, squeeze=False)
    for channel, row in zip(channels, panels, strict=True):
        outages = _outages(traces.recording, traces.encoded.gaps[:, [channel]])
        for axes, outage in zip_longest(row, outages[:GAPS]):
            if outage is None:
                axes.remove()
            else:
                traces.draw(axes, channel, _around(traces.recording, outage, 3, MIN_ROWS // 4))
        row[0].set_ylabel(_label(traces.names[channel]), **PLAIN)
    _add_legend(panels[0, 0])
    return len(channels)


def _add_legend(axes: Axes) -> None:
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=4, frameon=False, reverse=True)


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


def _outages(recording: Recording, gaps: np.ndarray) -> list[np.ndarray]:
    """The rows of the largest few outages of these channels; the first row if there is none."""
    if not len(rows := np.flatnonzero(gaps.any(axis=1))):
        return [np.zeros(1, int)]
    runs = recording.runs(rows)
    sizes = np.bincount(runs, gaps[rows].sum(axis=1))
    return [rows[runs == run] for run in np.argsort(-sizes, kind="stable")[:GAPS]]


def _around(recording: Recording, outage: np.ndarray, times: int, least: int) -> np.ndarray:
    """So many times its rows, in its own series. Of a very long outage, those around its start."""
    centre = outage[len(outage) // 2 if len(outage) < MAX_ROWS else 0]
    half = np.clip(times * len(outage), least, MAX_ROWS) // 2
    near = np.arange(max(centre - half, 0), min(centre + half, len(recording)))
    return near[recording.series[near] == recording.series[centre]]


def _label(name: Any) -> str:
    text = " ".join(str(name).split())
    return text if len(text) <= LABEL else text[: LABEL - 1] + "…"
