"""Where each series' times and readings lie in a table, from one pass over its blocks.

Rows need no strict order. It is enough that those which are near in time lie in few windows.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
import pandas as pd
from pandas.util import hash_pandas_object

from mcr_core import MCRError
from mcr_sensor.data.recording import window_rows
from mcr_sensor.data.timeline import Timeline
from mcr_sensor.data.times import as_numbers

#: A block, which one worker fills at a time, has at most this many windows, and this many cells.
BLOCK_WINDOWS = 50
BLOCK_CELLS = 2_000_000
#: The most cells that a worker is given: a block, with all the rows that it depends on.
HELD_CELLS = 10_000_000
#: The most entries times columns in a survey, which the client holds.
SURVEY_CELLS = 15_000_000

Result = TypeVar("Result")


class RowSource(Protocol):
    """A table of which any rows can be read."""

    header: pd.DataFrame  #: has the columns
    n_rows: int

    def map(
        self,
        function: Callable[[pd.DataFrame, list[range]], Result],
        parts: Sequence[list[range]],
        description: str | None,
    ) -> Iterator[Result]:
        """Call `function(frame, ranges)` where the rows of each part are read."""


def positions(ranges: list[range]) -> np.ndarray:
    return np.concatenate([np.arange(rows.start, rows.stop) for rows in ranges])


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
class BlockLayout:
    """What a table's columns mean, and the sizes that follow from their number."""

    timeline: Timeline
    keys: list[Hashable]  #: of a long table
    columns: list[Hashable]  #: of readings
    window: int  #: rows
    block: int
    limit: int  #: the most rows that one process is given

    @classmethod
    def of(
        cls, timeline: Timeline, keys: list[Hashable], columns: list[Hashable], width: int
    ) -> "BlockLayout":
        width = max(width, 1)
        return cls(
            timeline, keys, columns, window_rows(width), block_rows(width), HELD_CELLS // width
        )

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
        moments = self.moments(frame, rows)
        devices = hashed(frame[self.keys])
        labels = pd.DataFrame({"a": rows // self.window, "b": moments.real, "c": devices})
        entries = labels.groupby(list(labels)).ngroup().to_numpy()
        known = np.column_stack([frame[self.columns].notna(), np.ones(len(frame), bool)])
        order = np.argsort(moments.imag, kind="stable")
        places = np.where(known, rows[:, None], np.nan)
        grouped = pd.DataFrame(places[order], copy=False).groupby(entries[order])
        counts = grouped.count().to_numpy()
        earliest = grouped.first().to_numpy()
        latest = grouped.last().to_numpy()
        first = earliest[:, -1].astype(int) - rows[0]
        last = latest[:, -1].astype(int) - rows[0]
        survey = Survey(
            starts=rows[first] // self.window * self.window,
            devices=devices[first],
            counts=counts[:, -1],
            begins=moments[first],
            ends=moments[last],
            readings=counts[:, :-1],
            earliest=earliest,
            latest=latest,
        )
        return survey, entries

    def surveyed(
        self, source: RowSource, work: Callable[..., tuple[Survey, Result]], progress: bool
    ) -> tuple[Survey, list[Result]]:
        """All entries in the order of their beginnings, and what else `work` gives for a block."""
        parts = []
        others = []
        cells = 0
        description = "Surveying" if progress else None
        for part, other in source.map(work, self.blocks(source.n_rows), description):
            parts.append(part)
            others.append(other)
            cells += part.earliest.size
            if cells > SURVEY_CELLS:
                raise self.scattered("There are too many series to keep track of.")
        survey = Survey(*(np.concatenate(field) for field in zip(*parts, strict=True)))
        order = np.argsort(survey.begins, kind="stable")
        return Survey(*(field[order] for field in survey)), others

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
