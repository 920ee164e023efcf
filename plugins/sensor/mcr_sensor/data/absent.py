"""Find the rows that a logger dropped, and put them back."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_integer_dtype

from mcr_core import MCRError
from mcr_sensor.data import calendars
from mcr_sensor.data.spelling import later_times
from mcr_sensor.data.steps import MONTH, Length, absent_counts, in_words, longest_gap, usual_step
from mcr_sensor.data.timeline import Timeline
from mcr_sensor.data.times import as_numbers

#: One stray time could ask for millions of rows. So beyond a number that is always allowed, no more
#: are added than this many times the rows present.
MAX_GROWTH = 10
ALWAYS_ALLOWED = 10_000
#: A series with fewer intervals cannot show that it has a step of its own.
MIN_INTERVALS = 10


@dataclass(frozen=True)
class Absences:
    """The runs of absent rows in a frame. Each array has one entry for each run."""

    before: np.ndarray  #: the position of the row that comes before it in time
    after: np.ndarray
    counts: np.ndarray  #: of absent rows
    steps: np.ndarray  #: the time between them
    #: For each absent row, the time since the row before its run, if a calendar makes that uneven.
    elapsed: np.ndarray | None = None

    @classmethod
    def find(
        cls, frame: pd.DataFrame, timeline: Timeline, max_gap: Length | None, *, mixed_rates: bool
    ) -> "Absences":
        """Those up to `max_gap`. With `mixed_rates`, each series may have a different step."""
        _, series = timeline.series(frame)
        times, _ = timeline.times(frame)
        seconds = as_numbers(times)
        order = np.lexsort((seconds, series))
        pairs = np.flatnonzero(np.diff(series[order]) == 0)
        before = order[pairs]
        after = order[pairs + 1]
        intervals = seconds[after] - seconds[before]

        steps = np.full(len(pairs), timeline.step)
        if mixed_rates:
            starts = np.flatnonzero(np.diff(series[before])) + 1
            for members in np.split(np.arange(len(pairs)), starts):
                if len(members) >= MIN_INTERVALS:
                    steps[members] = usual_step(intervals[members], timeline.dated)

        counts = absent_counts(intervals, steps)
        found = cls(before, after, counts, steps)._runs(counts > 0)
        # Nights and weekends may be many times the rows present. Beyond that, they are refused.
        if timeline.dated and 0 < counts.sum() <= _most_added(3 * len(frame)):
            found = found._on_calendar(frame, times, timeline)
        longest = (longest_gap(max_gap, timeline.step) + 1e-6) * timeline.step
        return found._runs((found.counts > 0) & (found.counts * found.steps <= longest))

    def __len__(self) -> int:
        return len(self.counts)

    def notice(self, frame: pd.DataFrame, timeline: Timeline) -> str:
        """A sentence on how many rows are absent, and where the longest run is."""
        total = self.counts.sum()
        longest = self.counts.argmax()
        row = frame.iloc[[self.before[longest]]]
        when = row.index if isinstance(timeline.time, bool) else row[timeline.time].iloc[0]
        return (
            f"{total:,} {'rows are' if total > 1 else 'row is'} absent at the step of "
            f"{in_words(self.steps[longest], timeline.dated)}; the longest run is "
            f"{self.counts[longest]:,}, after {' '.join(map(str, when))}."
        )

    def restored(self, frame: pd.DataFrame, timeline: Timeline) -> tuple[pd.DataFrame, np.ndarray]:
        """The frame with the absent rows, and each row's old position, or -1 if it is new.

        A new row holds only its time and its groups.
        """
        if not len(self):
            return frame.copy(), np.arange(len(frame))
        if self.counts.sum() > _most_added(len(frame)):
            raise MCRError(
                f"{self.notice(frame, timeline)} That is over {MAX_GROWTH} times the rows present. "
                "Correct any stray time, or give max_gap (--max-gap) to leave long absences out."
            )
        source, is_new, elapsed = self._arrangement(len(frame))
        result = frame.iloc[source].reset_index(drop=True)
        for name in frame.columns.difference(timeline.columns, sort=False):
            column = result[name]
            if is_integer_dtype(column) or is_bool_dtype(column):
                column = column.convert_dtypes()  # to a type that can hold a gap
            result[name] = column.mask(is_new)

        times = timeline.times(frame)[0].reset_index(drop=True)
        old_then_new = np.where(is_new, len(frame) + np.cumsum(is_new) - 1, source)
        columns = timeline.time_columns(frame).reset_index(drop=True)
        by_column = later_times(columns, times, source[is_new], elapsed, timeline)
        for (name, column), added in zip(columns.items(), by_column, strict=True):
            merged = pd.concat([column, added], ignore_index=True).iloc[old_then_new]
            if isinstance(timeline.time, bool):
                result.index = pd.Index(merged).rename(frame.index.name)
            else:
                result[name] = merged.array
        return result, np.where(is_new, -1, source)

    def _runs(self, kept: np.ndarray) -> "Absences":
        elapsed = None if self.elapsed is None else self.elapsed[kept.repeat(self.counts)]
        return Absences(
            self.before[kept], self.after[kept], self.counts[kept], self.steps[kept], elapsed
        )

    def _rows(self) -> tuple[np.ndarray, np.ndarray]:
        """Each absent row's run, and its rank in that from 1 on."""
        run = np.repeat(np.arange(len(self)), self.counts)
        return run, np.arange(len(run)) - (np.cumsum(self.counts) - self.counts)[run] + 1

    def _on_calendar(self, frame: pd.DataFrame, times: pd.Series, timeline: Timeline) -> "Absences":
        """With months of their true lengths, and without the times that never have a row."""
        run, rank = self._rows()
        elapsed = rank * self.steps[run]
        clock = timeline.clock(frame, times)
        offset = calendars.month_offset(clock) if timeline.step > 0.9 * MONTH else None
        if offset:
            months = np.round(elapsed / MONTH).astype(int)
            elapsed = calendars.months_later(clock[self.before[run]], months, offset)
        moments = times.iloc[self.before[run]] + pd.to_timedelta(elapsed, "s")
        is_due = ~calendars.is_closed(timeline.clock(frame, moments), clock, timeline.step)
        counts = np.bincount(run[is_due], minlength=len(self))
        return replace(self, counts=counts, elapsed=elapsed[is_due])

    def _arrangement(self, n_rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each row of the result, the old row that it copies, and whether it is new; and for
        each new row, the time since that old one.
        """
        run, rank = self._rows()
        before = self.before[run]
        # New rows follow the one before them or, in a file that runs backwards, precede it.
        direction = np.sign(self.after[run] - before)
        places = before + direction * rank / (2 * self.counts[run] + 1)
        order = np.argsort(np.r_[np.arange(n_rows), places], kind="stable")
        source = np.r_[np.arange(n_rows), before][order]
        is_new = order >= n_rows
        elapsed = rank * self.steps[run] if self.elapsed is None else self.elapsed
        return source, is_new, elapsed[order[is_new] - n_rows]


def _most_added(n_rows: int) -> int:
    return max(MAX_GROWTH * n_rows, ALWAYS_ALLOWED)
