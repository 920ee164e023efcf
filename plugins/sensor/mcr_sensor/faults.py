"""Name a recording's faulty readings."""

import numpy as np
import pandas as pd

from mcr_core import counted, listed
from mcr_sensor.data.checks import FAULTS, SPIKE
from mcr_sensor.data.encoding import EncodedFrame
from mcr_sensor.stacking.view import SeriesView

#: In a channel that rests for this share of the time, as rain does, a far outlier is no fault.
MOSTLY = 0.75


def all_faults(encoded: EncodedFrame, view: SeriesView) -> np.ndarray:
    """The recording's `faults`, with the far outliers that models do not see either, as spikes."""
    recording = encoded.recording
    is_glitch = (view.shown(recording).missing & ~recording.missing)[:, : encoded.original.width]
    is_glitch[:, encoded.encoding.kinds.transformed] = False  # Those are of a rate or of a sine.
    for channel, floor in view.floors.items():
        readings = recording.values[~recording.missing[:, channel], channel]
        if np.isclose(readings, floor.low).sum() > MOSTLY * len(readings):
            is_glitch[:, channel] = False
    return np.where(is_glitch, SPIKE, encoded.faults)


def fault_frame(encoded: EncodedFrame, faults: np.ndarray) -> pd.DataFrame:
    """In the shape of the frame: the name of each cell's fault, or a missing value."""
    numbers = (
        np.nan_to_num(encoded.in_frame_shape(encoded.with_sites(faults, 0))).astype(int)
        * encoded.frame.notna()
    )
    return numbers.apply(lambda column: pd.Categorical.from_codes(column - 1, FAULTS[1:]))


def fault_runs(encoded: EncodedFrame, faults: np.ndarray) -> pd.DataFrame:
    """A row for each run of one fault in a channel, the longest first."""
    channels, rows = np.nonzero(faults.T)
    kinds = faults[rows, channels]
    runs = encoded.original.runs(rows, channels * len(FAULTS) + kinds)
    first = np.flatnonzero(np.diff(runs, prepend=-1))
    table = {
        "channel": encoded.encoding.names[channels[first]],
        "fault": np.array(FAULTS)[kinds[first]],
        "start": encoded.labels(rows[first]),
        "readings": np.bincount(runs),
    }
    return pd.DataFrame(table).sort_values("readings", ascending=False, kind="stable")


def fault_line(encoded: EncodedFrame) -> str:
    """For a summary, in which codes and far outliers have lines of their own. Empty if none."""
    runs = fault_runs(encoded, encoded.faults)
    runs = runs[runs["fault"] != "code"]
    if runs.empty:
        return ""
    parts = []
    for (channel, fault), of_one in runs.groupby(["channel", "fault"], sort=False):
        count = of_one["readings"].sum()
        what = counted(count, "spike") if fault == "spike" else f"{count:,} {fault}"
        parts.append(f"{what} in {channel} (such as {of_one['start'].iloc[0]})")
    return (
        f"Suspect readings, which are kept but not learned from: {listed(parts, 4)}. To fill them "
        "too, pass --replace-suspects (in Python, see check)."
    )
