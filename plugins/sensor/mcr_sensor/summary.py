"""The lines that a summary has about a recording, beside those of every domain."""

from collections.abc import Hashable

import pandas as pd

from mcr_core import counted, listed
from mcr_sensor.data.steps import in_words
from mcr_sensor.data.timeline import Timeline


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

    widths = [max(len(row[column]) for row in rows) for column in range(4)]
    lines = [title]
    for name, *figures, best in rows:
        aligned = [text.rjust(width) for text, width in zip(figures, widths[1:], strict=True)]
        lines.append("  " + "  ".join([name.ljust(widths[0]), *aligned, best]))
    if len(errors) > max_channels:
        lines.append(f"  and {counted(len(errors) - max_channels, 'more channel')}")
    return lines


def time_lines(timeline: Timeline, periods: list[float], meters: list[Hashable]) -> list[str]:
    """What was found out about the times, or assumed. `periods` are in steps."""
    parts = [f"a step of {in_words(timeline.step, timeline.dated)}"]
    if periods:
        cycles = [in_words(period * timeline.step, timeline.dated) for period in periods]
        parts.append(f"cycles of {' and '.join(cycles)}")
    if timeline.zone:
        parts.append(f"the clock changes of {timeline.zone}")
    if timeline.past_only:
        parts.append("each row filled from the past alone")
    lines = [f"Time: {'; '.join(parts)}."]
    if meters:
        lines.append(f"Treated as meters, which never fall: {listed(meters)}.")
    return lines


def _rounded(error: float) -> str:
    """To three significant digits, and large ones in full."""
    if pd.isna(error):
        return "unknown"
    return f"{error:,.0f}" if error >= 100 else f"{error:.3g}"
