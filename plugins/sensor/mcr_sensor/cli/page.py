"""The sections that a report has about a recording."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from mcr_core import ReportPage
from mcr_sensor import plots
from mcr_sensor.data.encoding import EncodedFrame
from mcr_sensor.data.steps import in_words
from mcr_sensor.faults import all_faults, fault_runs
from mcr_sensor.fusion import SensorFusion

#: The rows of the tables of outages and of suspect readings.
N_LISTED = 15


def describe_recording(
    page: ReportPage,
    model: SensorFusion,
    shown: pd.DataFrame,
    coverage: float,
    units: Mapping[str, str],
    totals: pd.DataFrame | None,
) -> None:
    """`shown` has all the rows, or for a large recording the part with the most gaps."""
    page.add_section(
        "Channels",
        "The RMSE to expect, in the channel's own units, beside the best simple method's.",
    )
    rows = []
    for name, channel in model.errors_.iterrows():
        errors = [_figure(channel[kind], units.get(name, "")) for kind in ("error", "baseline")]
        rows.append([str(name), str(channel["sensor"]), f"{channel['gaps']:,}", *errors])
    page.add_table(["Channel", "Sensor", "Gaps", "Error", "Simple method"], rows)
    if len(shown):
        encoded = model._encoded(shown)
        _add_checks(page, fault_runs(encoded, all_faults(encoded, model._view)))
        page.add_section(
            "The longest gaps",
            "Each row of panels is a channel, with its readings and its fills. The bands should "
            f"hold {coverage:.0%} of the true values. For a large recording, these are from the "
            "part with the most gaps.",
        )
        if encoded.original.has_times:
            page.add_table(["Channel", "From", "Length"], _longest_outages(encoded))
        page.add_figure(
            "longest_gaps",
            "Readings and fills around the longest gaps",
            lambda: plots.longest_gaps(model, shown, coverage=coverage),
        )
    if totals is not None:
        page.add_section(
            "Totals",
            f"Each period's mean, with limits that should hold the true one {coverage:.0%} of the "
            "time. The file of totals has the sums too.",
        )
        page.add_figure("totals", "Means by period", lambda: plots.totals(totals, units))
    page.add_section(
        "Which sensor can stand in for which",
        "The share of each row's squared error that the sensor in each column removes, on "
        "readings that were held out.",
    )
    page.add_figure("stand_ins", "Stand-ins for each sensor", lambda: plots.stand_ins(model))


def _add_checks(page: ReportPage, runs: pd.DataFrame) -> None:
    if runs.empty:
        page.add_section("Checks", "No reading is stuck, spikes, or lies outside its bounds.")
        return
    page.add_section(
        "Checks",
        f"Suspect readings, which were not learned from: {runs['readings'].sum():,}. These are the "
        "longest runs of them.",
    )
    page.add_table(
        ["Channel", "Finding", "From", "Readings"],
        runs.head(N_LISTED).astype(str).to_numpy().tolist(),
    )


def _longest_outages(encoded: EncodedFrame) -> list[list[str]]:
    recording = encoded.original
    timeline = encoded.encoding.timeline
    channels, rows = np.nonzero((recording.missing & encoded.has_row & (encoded.faults == 0)).T)
    runs = recording.runs(rows, channels)
    first = np.flatnonzero(np.diff(runs, prepend=-1))
    steps = recording.times[rows[first + np.bincount(runs) - 1]] - recording.times[rows[first]] + 1
    longest = np.argsort(-steps, kind="stable")[:N_LISTED]
    names = encoded.encoding.names[channels[first[longest]]]
    lengths = [in_words(count * timeline.step, timeline.dated) for count in steps[longest]]
    starts = encoded.labels(rows[first[longest]])
    return [[str(name), *cells] for name, *cells in zip(names, starts, lengths, strict=True)]


def _figure(error: float, unit: str) -> str:
    return "unknown" if pd.isna(error) else f"{error:.4g} {unit.strip('-')}".strip()
