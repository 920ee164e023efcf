"""The lines that a summary has about a recording, beside those of every domain."""

import numpy as np
import pandas as pd

from mcr_core import counted, listed
from mcr_sensor.data.encoding import EncodedFrame
from mcr_sensor.data.kinds import ChannelKinds
from mcr_sensor.data.stations import Stations
from mcr_sensor.data.steps import in_words
from mcr_sensor.data.timeline import Timeline
from mcr_tabular.schema import Schema


def baseline_in_words(name: str) -> str:
    """A simple method, as it follows "filling with"."""
    if name.startswith("same time"):
        return f"the value at the {name}"
    return name if "interpolation" in name else f"the {name}"


def error_table(
    errors: pd.DataFrame,
    stand_ins: pd.DataFrame,
    baseline: str,
    *,
    max_channels: int = 12,
    min_share: float = 0.05,
) -> list[str]:
    """A line for each of the channels with the most gaps, from `errors_` and `stand_ins_`.

    A sensor is named as a stand-in if it explains over `min_share`.
    """
    if errors["gaps"].any():
        errors = errors[errors["gaps"] > 0]
        title = "Typical error (RMSE) in each channel's own units:"
    else:
        title = "There were no gaps. If a sensor were lost, its typical error (RMSE) would be:"
    explained = stand_ins.iloc[:, :-1].fillna(0)
    rows = [["channel", "gaps", "error", baseline, "best stand-in"]]
    for name, channel in errors.nlargest(max_channels, "gaps").iterrows():
        shares = explained.loc[channel["sensor"]]
        best = "none"
        if shares.max() > min_share:
            best = f"{shares.idxmax()} (explains {shares.max():.0%})"
        figures = [_rounded(channel["error"]), _rounded(channel["baseline"])]
        rows.append([str(name), f"{channel['gaps']:,}", *figures, best])
    return [title, *_aligned(rows, len(errors))]


def new_error_table(errors: pd.DataFrame, *, max_channels: int = 12) -> list[str]:
    """For a saved model: each channel's `gaps` and `error` in new data, and its `fitted` error."""
    rows = [["channel", "gaps", "error", "in the fit", ""]]
    for name, channel in errors.nlargest(max_channels, "gaps").iterrows():
        figures = [_rounded(channel["error"]), _rounded(channel["fitted"])]
        rows.append([str(name), f"{channel['gaps']:,.0f}", *figures, ""])
    title = "Expected error (RMSE) in these data, in each channel's own units:"
    return [title, *_aligned(rows, len(errors))]


def wild_line(encoded: EncodedFrame, rows: np.ndarray, channels: np.ndarray) -> str:
    """It names these cells of the recording, the farthest first. Empty if there are none."""
    if not len(rows):
        return ""
    order = np.argsort(-np.abs(encoded.recording.values[rows, channels]), kind="stable")
    originals = encoded.encoding.kinds.extended(np.arange(encoded.original.width))[channels]
    readings = []
    for row, channel in zip(rows[order], originals[order], strict=True):
        name = encoded.encoding.schema.columns[channel].name
        label = encoded.table.index[encoded.order[row]]
        readings.append(f"{encoded.original.values[row, channel]:.10g} in {name} (row {label})")
    return (
        f"These errors leave out {counted(len(rows), 'reading')} so far from the rest that one "
        f"alone would decide them: {listed(readings, 3)}. If such a value is a code for a gap, "
        "make it one (--na)."
    )


def time_lines(timeline: Timeline, periods: list[float]) -> list[str]:
    """What was found out about the times, or assumed. `periods` are in steps."""
    parts = [f"a step of {in_words(timeline.step, timeline.dated)}"]
    if periods:
        cycles = [in_words(period * timeline.step, timeline.dated) for period in periods]
        parts.append(f"cycles of {' and '.join(cycles)}")
    if timeline.zone:
        parts.append(f"the clock changes of {timeline.zone}")
    if timeline.past_only:
        parts.append("each row filled from the past alone")
    return [f"Time: {'; '.join(parts)}."]


def kind_lines(kinds: ChannelKinds, schema: Schema) -> list[str]:
    lines = []
    by_kind = {"angles, in degrees": kinds.angles, "meters, which never fall": kinds.meters}
    for kind, channels in by_kind.items():
        if channels:
            names = [schema.columns[channel].name for channel in channels]
            lines.append(f"Treated as {kind}: {listed(names)}.")
    return lines


def site_line(stations: Stations) -> str:
    pairs = zip(stations.sites, stations.site_errors, strict=True)
    errors = listed([f"{site} (RMSE {_rounded(error)})" for site, error in pairs], 6)
    return (
        f"Estimated from the other stations, with the error of leaving each of those out: {errors}."
    )


def _aligned(rows: list[list[str]], n_channels: int) -> list[str]:
    """A header and some of the channels' rows, each with a name, three figures and a remark."""
    widths = [max(len(row[column]) for row in rows) for column in range(4)]
    lines = []
    for name, *figures, remark in rows:
        aligned = [text.rjust(width) for text, width in zip(figures, widths[1:], strict=True)]
        lines.append("  ".join(["", name.ljust(widths[0]), *aligned, remark]).rstrip())
    n_more = n_channels - (len(rows) - 1)
    if n_more:
        lines.append(f"  and {counted(n_more, 'more channel')}")
    return lines


def _rounded(error: float) -> str:
    """To three significant digits, and large ones in full."""
    if pd.isna(error):
        return "unknown"
    return f"{error:,.0f}" if error >= 100 else f"{error:.3g}"
