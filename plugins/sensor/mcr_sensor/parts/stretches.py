"""Choose the stretches of a large recording that a model learns from."""

from functools import partial
from itertools import islice

import numpy as np
import pandas as pd

from mcr_core import generator
from mcr_sensor.data.recording import WINDOWS, ranked_windows, window_rows
from mcr_sensor.parts.model import FusionModel
from mcr_sensor.parts.survey import BlockLayout, RowSource, Survey, hashed, positions
from mcr_tabular.schema import as_names, check_named

#: This many stretches are kept for the patterns of outage that the others lack.
RESERVED_STRETCHES = 7
#: To find a long table's stretches, up to this many times their rows may be read.
MAX_READ_RATIO = 4
#: The most outages that are noted for a block. Scattered gaps have any number of patterns.
NOTED_OUTAGES = 1000


def excerpt(fusion: FusionModel, source: RowSource) -> pd.DataFrame:
    """The rows to learn from: all of them, if they are few."""
    header = source.header
    n_rows = source.n_rows
    timeline = fusion._timeline(header)
    leave = as_names(fusion.leave)
    check_named(header, leave, "to leave alone")
    columns = [name for name in header if name not in [*timeline.columns, *leave]]
    layout = BlockLayout.of(timeline, as_names(fusion.pivot), columns, header.shape[1])
    few = max(layout.block, WINDOWS * layout.window)
    if n_rows <= few or not columns:  # the fit says what is wrong with the latter
        return pd.concat(source.map(lambda frame, _: frame, [[range(min(n_rows, few))]], None))
    survey, outages = layout.surveyed(source, partial(_outages, layout), fusion.progress)
    rng = generator(fusion.random_state)
    begins, ends, starts = _stretches(survey, pd.concat(outages), layout, rng)
    by_block = np.split(starts, np.flatnonzero(np.diff(starts // layout.block)) + 1)
    parts = [
        [range(start, min(start + layout.window, n_rows)) for start in block_starts]
        for block_starts in by_block
    ]
    return pd.concat(source.map(partial(_within, layout, begins, ends), parts, None))


def _outages(
    layout: BlockLayout, frame: pd.DataFrame, ranges: list[range]
) -> tuple[Survey, pd.Series]:
    """With the cells that are lost, by the pattern of their row and the beginning of its entry."""
    survey, entries = layout.survey(frame, positions(ranges))
    missing = frame[layout.columns].isna().to_numpy(bool)
    begins = survey.begins[entries]
    patterns = hashed(pd.DataFrame(np.packbits(missing, axis=1))) + survey.devices[entries]
    lost = pd.Series(missing.sum(axis=1)).groupby([patterns, begins.real, begins.imag]).sum()
    return survey, lost[lost > 0].nlargest(NOTED_OUTAGES)


def _within(
    layout: BlockLayout,
    begins: np.ndarray,
    ends: np.ndarray,
    frame: pd.DataFrame,
    ranges: list[range],
) -> pd.DataFrame:
    moments = layout.moments(frame, positions(ranges))
    return frame[np.searchsorted(begins, moments, "right") > np.searchsorted(ends, moments)]


def _stretches(
    survey: Survey, outages: pd.Series, layout: BlockLayout, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The first and last moments of each, in order, and the windows that hold their rows.

    They are spread at random, and favour scarce channels, as those of a pandas frame do.
    """
    n_devices = len(np.unique(survey.devices))
    steps = window_rows(n_devices * len(layout.columns)) if layout.keys else layout.window
    stretch = pd.factorize((np.cumsum(survey.counts) - survey.counts) // (steps * n_devices))[0]
    readings = pd.DataFrame(survey.readings).groupby([stretch, survey.devices]).sum()
    known = readings.unstack(fill_value=0).to_numpy()
    patterns, series, times = (outages.index.get_level_values(level) for level in range(3))
    places = stretch[np.searchsorted(survey.begins, np.array(series + 1j * times))]
    lost = outages.groupby([patterns, places]).sum()
    chosen = _chosen(known, lost, rng)

    firsts = np.flatnonzero(np.diff(stretch, prepend=-1))
    begins = survey.begins[firsts][chosen]
    ends = np.maximum.accumulate(np.maximum.reduceat(survey.ends, firsts)[chosen])
    entries = np.unique(np.r_[*(slice(*run) for run in survey.overlapping(begins, ends))])
    wanted = survey.counts[np.isin(stretch, chosen)].sum()
    if survey.counts[entries].sum() > max(MAX_READ_RATIO * wanted, layout.limit):
        raise layout.scattered("Rows that are near in time lie all over the table.")
    return begins, ends, np.unique(survey.starts[entries])


def _chosen(known: np.ndarray, lost: pd.Series, rng: np.random.Generator) -> np.ndarray:
    """From each stretch's readings of each channel, and the cells lost by pattern and stretch."""
    ranked = ranked_windows(known, rng).tolist()
    chosen = set(ranked[: WINDOWS - RESERVED_STRETCHES])
    for readings in known.T[known.any(axis=0)]:
        if not readings[list(chosen)].any():
            chosen.add(int(readings.argmax()))
    for pattern in lost.groupby(level=0).sum().sort_values(ascending=False, kind="stable").index:
        if len(chosen) >= WINDOWS:
            break
        if chosen.isdisjoint(lost[pattern].index):
            chosen.add(lost[pattern].idxmax())
    others = (stretch for stretch in ranked if stretch not in chosen)
    return np.sort([*chosen, *islice(others, max(WINDOWS - len(chosen), 0))])
