"""The rows that the fills of each block depend on."""

import numpy as np
import pandas as pd

from mcr_sensor.parts.survey import BlockLayout, Survey

EDGE_ROWS = 32  # on each side of the reading at which a long outage begins or ends


def contexts(
    survey: Survey, layout: BlockLayout, reach: float, longest: np.ndarray
) -> list[list[range]]:
    """For each block: the outages that cross its ends, and the rows within `reach` of all that.

    A column's outage is followed for at most its `longest` time. Beyond that, only the readings
    at its far end are taken.
    """
    n_rows = int(survey.counts.sum())
    entries = np.arange(len(survey.counts))
    before, first_rows = _nearest(survey, survey.latest, survey.earliest, entries)
    after, last_rows = _nearest(survey, survey.earliest, survey.latest, entries[::-1])
    back = reach + _outage_span(survey.begins.imag, before, longest)
    ahead = reach + _outage_span(survey.ends.imag, after, longest)
    near = survey.overlapping(survey.begins - 1j * back, survey.ends + 1j * ahead)
    by_block = pd.Series(entries).groupby(survey.starts // layout.block).indices
    found = []
    for block, members in by_block.items():
        starts = [survey.starts[first:last] for first, last in _merged(near[members])]
        windows = np.unique(np.concatenate(starts))
        edges = np.unique([first_rows[members], last_rows[members]])
        pieces = [windows[:, None] + [0, layout.window], edges[:, None] + [-EDGE_ROWS, EDGE_ROWS]]
        ranges = [range(*ends) for ends in _merged(np.vstack(pieces).clip(0, n_rows))]
        size = sum(map(len, ranges))
        if size > layout.limit:
            problem = (
                f"The rows from {block * layout.block:,} on depend on {size:,} rows, and a worker "
                f"takes {layout.limit:,}."
            )
            if np.isinf(longest).any():
                problem += " If a meter is out for that long, leave it (--leave)."
            raise layout.scattered(problem)
        found.append(ranges)
    return found


def _outage_span(times: np.ndarray, nearest: np.ndarray, longest: np.ndarray) -> np.ndarray:
    """For each entry, how far away in time its columns' nearest readings lie, at most."""
    return np.minimum(abs(times[nearest] - times[:, None]), longest).max(axis=1)


def _nearest(
    survey: Survey, facing: np.ndarray, averted: np.ndarray, order: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """(entries, columns): the last entry before each in `order` that has a reading, and the row
    of the reading that faces it. Failing one, the entry itself and the end of its series.
    """
    tracks = [survey.begins.real[order], survey.devices[order]]
    having = pd.DataFrame(np.where(np.isnan(facing[order]), np.nan, order[:, None]))
    last = having.groupby(tracks).ffill().groupby(tracks).shift().to_numpy()
    ends = pd.Series(averted[order, -1]).groupby(tracks).transform("first").to_numpy()
    entries = np.where(np.isnan(last), order[:, None], last).astype(int)
    rows = np.where(np.isnan(last), ends[:, None], np.take_along_axis(facing, entries, axis=0))
    return entries[order], rows[order].astype(int)


def _merged(intervals: np.ndarray) -> list[list[int]]:
    """The union of half-open intervals, as few as possible."""
    starts, stops = np.sort(intervals, axis=0).T
    apart = starts[1:] > stops[:-1]
    return np.column_stack([starts[np.r_[True, apart]], stops[np.r_[apart, True]]]).tolist()
