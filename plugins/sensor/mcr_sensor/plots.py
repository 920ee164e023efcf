"""Figures of a fitted model. They are made without pyplot, so they need no display."""

from collections.abc import Hashable, Iterable, Mapping
from itertools import zip_longest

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

__all__ = ["longest_gaps", "overview", "stand_ins", "totals", "traces"]

WIDTH = 10  # inches
PANEL_HEIGHT = 1.6
LEGEND_HEIGHT = 0.7
#: The channels that `traces` shows by default, and that `longest_gaps` does.
MAX_TRACES = 4
MAX_CHANNELS = 12
#: The outages that `longest_gaps` shows of each.
N_OUTAGES = 2
#: More rows than this would merge into one another in a panel.
MAX_ROWS = 3000
#: The sensors that the table of stand-ins shows, and up to how many it prints the shares.
MAX_SENSORS = 40
MAX_NUMBERED_SENSORS = 12
MAX_LABEL_LENGTH = 24


def traces(
    model: SensorFusion,
    frame: pd.DataFrame,
    columns: Iterable[Hashable] | None = None,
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
        The recording, with its gaps.
    columns : list, optional
        By default, four channels that have gaps in these rows.
    rows : slice, optional
        In time order. By default they surround the largest outage.
    coverage : float
        The share of the true values that the bands should hold.
    truth : DataFrame, optional
        The frame before you hid some of it.
    """
    recorded = _Traces(model, frame, coverage)
    gaps = recorded.encoded.gaps
    if rows:
        shown = np.arange(len(gaps))[rows]
    else:
        if columns is not None:
            gaps = gaps[:, recorded.named(columns)]
        largest = _largest_outages(recorded.recording, gaps)[0]
        shown = _around(recorded.recording, largest, factor=4, min_rows=200)
    if not len(shown):
        raise MCRError("There are no rows to draw. Check `rows`.")

    true_values = None
    if truth is not None:
        table = model.pivot_.widen(truth).frame if model.pivot_ else truth
        true_values = recorded.values(table.reindex(columns=recorded.names))

    channels = recorded.with_gaps(shown, MAX_TRACES) if columns is None else recorded.named(columns)
    figure = Figure((WIDTH, LEGEND_HEIGHT + PANEL_HEIGHT * len(channels)), layout="constrained")
    panels = figure.subplots(len(channels), sharex=True, squeeze=False)[:, 0]
    for axes, channel in zip(panels, channels, strict=True):
        recorded.draw(axes, channel, shown, true_values)
        axes.set_ylabel(_label(recorded.names[channel]), **PLAIN)
    if not model.timeline_.dated:
        panels[-1].set_xlabel("time" if model.timeline_.time else "row")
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
    columns: Iterable[Hashable] | None = None,
    *,
    coverage: float = 0.9,
) -> Figure:
    """A row of panels for each channel: its longest gaps, with the fills and their bands.

    Parameters
    ----------
    model : SensorFusion
    frame : DataFrame
        The recording, with its gaps.
    columns : list, optional
        By default every channel that has gaps, up to twelve.
    coverage : float
        The share of the true values that the bands should hold.
    """
    figure = Figure(layout="constrained")
    n_rows = _draw_longest(figure, _Traces(model, frame, coverage), columns)
    figure.set_size_inches(WIDTH, LEGEND_HEIGHT + PANEL_HEIGHT * n_rows)
    return figure


def totals(table: pd.DataFrame, units: Mapping[str, str] | None = None) -> Figure:
    """Each period's mean with its limits, for the channels with the most fills.

    Parameters
    ----------
    table : DataFrame
        From `SensorFusion.totals`. Of several groups, the first is shown.
    units : dict, optional
        Of the channels.
    """
    for _ in range(table.index.nlevels - 2):
        table = table.xs(table.index[0][0])
    shares = table["share_filled"].groupby("channel", sort=False).mean()
    names = shares.nlargest(MAX_CHANNELS).index
    figure = Figure((WIDTH, PANEL_HEIGHT * len(names) + LEGEND_HEIGHT), layout="constrained")
    panels = figure.subplots(len(names), sharex=True, squeeze=False)[:, 0]
    for name, axes in zip(names, panels, strict=True):
        periods = table.xs(name, level="channel")
        limits = periods["mean_lower"], periods["mean_upper"]
        axes.fill_between(periods.index, *limits, color=ORANGE, alpha=0.4, lw=0, label="limits")
        axes.plot(periods.index, periods["mean"], ".-", color=BLUE, lw=1, ms=2, label="mean")
        unit = (units or {}).get(name, "").strip("-")
        axes.set_ylabel("\n".join(filter(None, [_label(name), _label(unit)])), **PLAIN)
        axes.spines[["top", "right"]].set_visible(False)
    _add_legend(panels[0])
    return figure


def overview(model: SensorFusion, frame: pd.DataFrame, coverage: float = 0.9) -> Figure:
    """`longest_gaps` beside `stand_ins`."""
    figure = Figure(layout="constrained")
    grid = figure.add_gridspec(1, 2, width_ratios=[2, 1])
    n_rows = _draw_longest(figure.add_subfigure(grid[0]), _Traces(model, frame, coverage), None)
    _draw_stand_ins(figure.add_subfigure(grid[1]), model)
    figure.set_size_inches(1.5 * WIDTH, LEGEND_HEIGHT + PANEL_HEIGHT * max(n_rows, 2))
    return figure


class _Traces:
    """A recording's readings, fills and limits, as (rows, channels) in time order."""

    def __init__(self, model: SensorFusion, frame: pd.DataFrame, coverage: float) -> None:
        model.check_request(coverage=coverage)
        prediction = model._predicted(frame)
        self.model = model
        self.coverage = coverage
        self.encoded = prediction.encoded
        self.recording = self.encoded.original
        self.names = model.schema_.match(self.encoded.table)
        if not len(self.recording):
            raise MCRError("There are no rows to draw. Check the frame.")
        lower, upper = prediction.limits(coverage, model.seed_)
        self.fills = self.values(self.encoded.filled_table(prediction.best()))
        self.lower = self.values(self.encoded.filled_table(lower))
        self.upper = self.values(self.encoded.filled_table(upper))
        self.times = self._times()

    def values(self, table: pd.DataFrame) -> np.ndarray:
        """The channels of a table with the recording's rows, in time order."""
        return self.model.schema_.encode(table)[self.encoded.order]

    def named(self, columns: Iterable[Hashable]) -> list[int]:
        """The channels with these names."""
        names = as_names(columns)
        unknown = [name for name in names if name not in self.names]
        if unknown:
            raise MCRError(
                f"{listed(unknown)} is no sensor's column. Choose from {listed(self.names)}."
            )
        return [self.names.index(name) for name in names]

    def with_gaps(self, rows: np.ndarray | slice, limit: int) -> list[int]:
        """The channels with the most gaps in these rows. Each sensor has one before any has two."""
        n_gaps = pd.Series(self.encoded.gaps[rows].sum(axis=0))
        sensor_of = self.model.errors_["sensor"].to_numpy()
        rank_in_sensor = n_gaps.groupby(sensor_of).rank("first", ascending=False)
        ranked = n_gaps.iloc[np.lexsort((-n_gaps, rank_in_sensor))]
        if ranked.any():
            ranked = ranked[ranked > 0]
        return list(ranked.index[:limit])

    def draw(
        self, axes: Axes, channel: int, rows: np.ndarray, truth: np.ndarray | None = None
    ) -> None:
        times = self.times[rows]
        cells = rows, channel
        # A fill's line runs on to the readings beside it.
        near_gap = np.convolve(np.pad(self.encoded.gaps[cells], 1), [1, 1, 1], "valid") > 0
        axes.fill_between(
            times,
            self.lower[cells],
            self.upper[cells],
            near_gap,
            color=ORANGE,
            alpha=0.2,
            lw=0,
            label=f"{self.coverage:.0%} band",
        )
        if truth is not None:
            hidden = np.where(near_gap, truth[cells], np.nan)
            axes.plot(times, hidden, color="black", lw=0.8, ls=":", label="hidden truth")
        fills = np.where(near_gap, self.fills[cells], np.nan)
        axes.plot(times, fills, color=ORANGE, lw=1.3, label="fill")
        readings = self.recording.values[cells]
        axes.plot(times, readings, ".-", color=BLUE, lw=1, markersize=1.5, label="reading")
        axes.spines[["top", "right"]].set_visible(False)
        if self.model.timeline_.dated:
            locator = AutoDateLocator(minticks=2, maxticks=7)
            axes.xaxis.set_major_locator(locator)
            axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))

    def _times(self) -> np.ndarray:
        """Dates are shown as the file has them, where its zone is known."""
        timeline = self.model.timeline_
        if not timeline.time:
            return np.arange(len(self.recording))
        times, _ = timeline.times(self.encoded.table)
        if timeline.dated:
            zone = self.model._outer_timeline.zone or "UTC"
            times = times.dt.tz_convert(zone).dt.tz_localize(None)
        return times.to_numpy()[self.encoded.order]


def _draw_longest(figure: FigureBase, recorded: _Traces, columns: Iterable[Hashable] | None) -> int:
    """Return the number of rows of panels."""
    if columns is None:
        channels = recorded.with_gaps(slice(None), MAX_CHANNELS)
    else:
        channels = recorded.named(columns)
    panels = figure.subplots(len(channels), N_OUTAGES, squeeze=False)
    for channel, row in zip(channels, panels, strict=True):
        outages = _largest_outages(recorded.recording, recorded.encoded.gaps[:, [channel]])
        for axes, outage in zip_longest(row, outages):
            if outage is None:
                axes.remove()
            else:
                shown = _around(recorded.recording, outage, factor=3, min_rows=50)
                recorded.draw(axes, channel, shown)
        row[0].set_ylabel(_label(recorded.names[channel]), **PLAIN)
    _add_legend(panels[0, 0])
    return len(channels)


def _add_legend(axes: Axes) -> None:
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=4, frameon=False, reverse=True)


def _draw_stand_ins(figure: FigureBase, model: SensorFusion) -> None:
    n_sensors = min(len(model.sensors_), MAX_SENSORS)
    table = model.stand_ins_.iloc[:n_sensors, [*range(n_sensors), -1]]
    is_numbered = n_sensors <= MAX_NUMBERED_SENSORS
    size = 9 if is_numbered else 7

    axes = figure.subplots()
    axes.imshow(table.clip(0), cmap=SHADES, vmin=0.01, vmax=1)
    sources = [_label(name) for name in table.columns]
    axes.set_xticks(range(len(sources)), sources, rotation=45, ha="right", size=size, **PLAIN)
    axes.set_yticks(range(n_sensors), [_label(name) for name in table.index], size=size, **PLAIN)
    axes.set(xlabel="from", ylabel="restored", title="Share explained")
    axes.spines[:].set_visible(False)
    for (row, column), share in np.ndenumerate(table):
        if is_numbered and np.isfinite(share):
            text = f"{max(share, 0):.0%}"
            colour = "white" if share > 0.6 else "black"
            axes.text(column, row, text, ha="center", va="center", color=colour, size=8)


def _largest_outages(recording: Recording, gaps: np.ndarray) -> list[np.ndarray]:
    """The rows of the largest outages in a mask (rows, channels), or else the first row."""
    rows = np.flatnonzero(gaps.any(axis=1))
    if not len(rows):
        return [np.zeros(1, int)]
    runs = recording.runs(rows)
    sizes = np.bincount(runs, gaps[rows].sum(axis=1))
    return [rows[runs == run] for run in np.argsort(-sizes, kind="stable")[:N_OUTAGES]]


def _around(recording: Recording, outage: np.ndarray, *, factor: int, min_rows: int) -> np.ndarray:
    """`factor` times as many rows of its series, centred on it, or if it is long on its start."""
    centre = outage[len(outage) // 2 if len(outage) < MAX_ROWS else 0]
    half = np.clip(factor * len(outage), min_rows, MAX_ROWS) // 2
    near = np.arange(max(centre - half, 0), min(centre + half, len(recording)))
    return near[recording.series[near] == recording.series[centre]]


def _label(name: Hashable) -> str:
    text = " ".join(str(name).split())
    return text if len(text) <= MAX_LABEL_LENGTH else text[: MAX_LABEL_LENGTH - 1] + "…"
