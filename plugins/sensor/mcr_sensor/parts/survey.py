"""Where each series' times and readings lie in a table, from one pass over its blocks.

Rows need no strict order. It is enough that those which are near in time lie in few windows.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd
from pandas.util import hash_pandas_object

from mcr_core import MCRError
from mcr_sensor.data.recording import window_rows
from mcr_sensor.data.timeline import Timeline
from mcr_sensor.data.times import as_numbers

BLOCK_WINDOWS, BLOCK_CELLS, HELD_CELLS, SURVEY_CELLS = 50, 2_000_000, 10_000_000, 15_000_000


class Source(Protocol):
    """A table of which any rows can be read."""

    header: pd.DataFrame  #: has the columns
    n_rows: int

    def map(
        self, function: Callable[..., Any], parts: Sequence[list[range]], description: str | None
    ) -> Iterator[Any]:
        """Call `function(frame, ranges)` where the rows of each part are read."""


def positions(ranges: list[range]) -> np.ndarray:
    return np.concatenate([np.arange(each.start, each.stop) for each in ranges])


def block_rows(width: int) -> int:
    """A whole number of windows."""
    window = window_rows(width or 1)
    return window * int(np.clip(BLOCK_CELLS / (width or 1) / window, 1, BLOCK_WINDOWS))


class Survey(NamedTuple):
    """An entry is the rows of one series, and in a long table of one device, in one window.

    A moment is a complex number, series + time * 1j, since those sort by one part, then the other.
    """

    starts: np.ndarray  #: the window's first row
    devices: np.ndarray
    counts: np.ndarray  #: of rows
    begins: np.ndarray  #: the earliest moment
    ends: np.ndarray
    readings: np.ndarray  #: (entries, columns): how many there are
    earliest: np.ndarray  #: (entries, columns + 1): the row of the first reading, and of any
    latest: np.ndarray

    def overlapping(self, begins: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """For each interval, the ends of a run of entries that holds all of its rows."""
        first = np.searchsorted(np.maximum.accumulate(self.ends), begins)
        return np.column_stack([first, np.searchsorted(self.begins, ends, "right")])


@dataclass(frozen=True)
class Layout:
    """What a table's columns mean, and the sizes that follow from their number."""

    timeline: Timeline
    keys: list[Any]  #: of a long table
    columns: list[Any]  #: of readings
    window: int  #: rows
    block: int
    limit: int  #: the most rows that one process is given

    @classmethod
    def of(cls, timeline: Timeline, keys: list[Any], columns: list[Any], width: int) -> "Layout":
        sizes = window_rows(width or 1), block_rows(width), HELD_CELLS // (width or 1)
        return cls(timeline, keys, columns, *sizes)

    def blocks(self, n_rows: int) -> list[list[range]]:
        starts = range(0, n_rows or 1, self.block)
        return [[range(start, min(start + self.block, n_rows))] for start in starts]

    def moments(self, frame: pd.DataFrame, rows: np.ndarray) -> np.ndarray:
        if not self.timeline.time:
            return 1j * rows
        groups = [name for name in self.timeline.groups if name not in self.keys]
        self.timeline.series(frame)  # refuses a row without a group
        return hashed(frame[groups]) + 1j * as_numbers(self.timeline.times(frame)[0])

    def survey(self, frame: pd.DataFrame, rows: np.ndarray) -> tuple[Survey, np.ndarray]:
        """Of one block, and each row's entry."""
        moments, devices = self.moments(frame, rows), hashed(frame[self.keys])
        labels = pd.DataFrame({"a": rows // self.window, "b": moments.real, "c": devices})
        entries = labels.groupby(list(labels)).ngroup().to_numpy()
        known = np.column_stack([frame[self.columns].notna(), np.ones(len(frame), bool)])
        order = np.argsort(moments.imag, kind="stable")
        places = np.where(known, rows[:, None], np.nan)
        grouped = pd.DataFrame(places[order], copy=False).groupby(entries[order])
        counts, earliest, latest = (
            each.to_numpy() for each in (grouped.count(), grouped.first(), grouped.last())
        )
        first, last = (each[:, -1].astype(int) - rows[0] for each in (earliest, latest))
        where = rows[first] // self.window * self.window, devices[first], counts[:, -1]
        survey = Survey(*where, moments[first], moments[last], counts[:, :-1], earliest, latest)
        return survey, entries

    def surveyed(
        self, source: Source, work: Callable[..., tuple[Survey, Any]], progress: bool
    ) -> tuple[Survey, list[Any]]:
        """All entries in the order of their beginnings, and what else `work` gives for a block."""
        parts, others, cells = [], [], 0
        description = "Surveying" if progress else None
        for part, other in source.map(work, self.blocks(source.n_rows), description):
            parts.append(part)
            others.append(other)
            if (cells := cells + part.earliest.size) > SURVEY_CELLS:
                raise self.scattered("There are too many series to keep track of.")
        survey = Survey(*map(np.concatenate, zip(*parts, strict=True)))
        order = np.argsort(survey.begins, kind="stable")
        return Survey(*(each[order] for each in survey)), others

    def scattered(self, problem: str) -> MCRError:
        timeline = self.timeline
        groups = [name for name in timeline.groups if name not in self.keys]
        if isinstance(timeline.time, bool):
            remedy = "Give the times as a column: an index may start again in each partition."
        else:
            remedy = f"Sort the rows first, in Dask with sort_values({groups + timeline.time})."
        return MCRError(f"{problem} {remedy} If they are sorted, fill some devices at a time.")


def hashed(labels: pd.DataFrame) -> np.ndarray:
    """A number for each row that is the same in every block, and that a float holds exactly."""
    if not labels.shape[1]:
        return np.zeros(len(labels))
    return (hash_pandas_object(labels, index=False).to_numpy() >> 12).astype(float)
