"""Find the rows that a logger dropped, and put them back."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import (
    is_bool_dtype,
    is_datetime64_any_dtype,
    is_integer_dtype,
    is_numeric_dtype,
    is_timedelta64_dtype,
)

from mcr_core import MCRError, listed
from mcr_sensor.data.steps import absent_counts, in_words, longest_gap, usual_step
from mcr_sensor.data.timeline import Timeline
from mcr_sensor.data.times import OFFSET, as_numbers, guess_formats

MAX_GROWTH, ALWAYS_ALLOWED, OWN_STEP_ROWS = 10, 10_000, 10
CLOCKS = ["%H:%M:%S", "%H.%M.%S", "%H:%M", "%I:%M:%S %p", "%I:%M %p"]


@dataclass(frozen=True)
class Absences:
    """Each is between two rows of a frame, given by position."""

    before: np.ndarray
    after: np.ndarray
    counts: np.ndarray
    steps: np.ndarray

    @classmethod
    def find(
        cls, frame: pd.DataFrame, timeline: Timeline, own_steps: bool, max_gap: Any
    ) -> "Absences":
        """With `own_steps`, each series has its own rate."""
        series, seconds = timeline.series(frame)[1], as_numbers(timeline.times(frame)[0])
        order = np.lexsort((seconds, series))
        pairs = np.flatnonzero(np.diff(series[order]) == 0)
        before, after = order[pairs], order[pairs + 1]
        apart, steps = seconds[after] - seconds[before], np.full(len(pairs), timeline.step)
        for own in np.split(np.arange(len(pairs)), np.flatnonzero(np.diff(series[before])) + 1):
            if own_steps and len(own) >= OWN_STEP_ROWS:
                steps[own] = usual_step(apart[own], timeline.dated)
        counts = absent_counts(apart, steps)
        longest = (longest_gap(max_gap, timeline.step) + 1e-6) * timeline.step
        kept = (counts > 0) & (counts * steps <= longest)
        return cls(before[kept], after[kept], counts[kept], steps[kept])

    def notice(self, frame: pd.DataFrame, timeline: Timeline) -> str:
        total, longest = self.counts.sum(), self.counts.argmax()
        row = frame.iloc[[self.before[longest]]]
        when = row.index if isinstance(timeline.time, bool) else row[timeline.time].iloc[0]
        return (
            f"{total:,} {'rows are' if total > 1 else 'row is'} absent at the step of "
            f"{in_words(self.steps[longest], timeline.dated)}; the longest run is "
            f"{self.counts[longest]:,}, after {' '.join(map(str, when))}."
        )

    def restored(self, frame: pd.DataFrame, timeline: Timeline) -> tuple[pd.DataFrame, np.ndarray]:
        """The frame with rows that hold only a time and groups, and each row's old place or -1."""
        if not len(self.counts):
            return frame.copy(), np.arange(len(frame))
        if self.counts.sum() > max(MAX_GROWTH * len(frame), ALWAYS_ALLOWED):
            raise MCRError(
                f"{self.notice(frame, timeline)} That is over {MAX_GROWTH} times the rows present. "
                "Correct any stray time, or give max_gap (--max-gap) to leave long absences out."
            )
        absence = np.repeat(np.arange(len(self.counts)), self.counts)
        rank = np.arange(len(absence)) - (np.cumsum(self.counts) - self.counts)[absence] + 1
        before, after = self.before[absence], self.after[absence]
        # New rows follow the one before them or, in a file that runs backwards, precede it.
        places = before + np.sign(after - before) * rank / (2 * self.counts[absence] + 1)
        order = np.argsort(np.r_[np.arange(len(frame)), places], kind="stable")
        source, new = np.r_[np.arange(len(frame)), before][order], order >= len(frame)
        result = frame.iloc[source].reset_index(drop=True)
        for name in frame.columns.difference(timeline.columns, sort=False):
            whole = is_integer_dtype(result[name]) or is_bool_dtype(result[name])
            result[name] = (result[name].convert_dtypes() if whole else result[name]).mask(new)
        seconds = (rank * self.steps[absence])[order[new] - len(frame)]
        columns = timeline.time_columns(frame).reset_index(drop=True)
        times = timeline.times(frame)[0].reset_index(drop=True)
        for name, column in columns.items():
            later = _later(column, times, source[new], seconds, timeline)
            whole_column = pd.concat([column, later], ignore_index=True)
            merged = whole_column.iloc[np.where(new, len(frame) + np.cumsum(new) - 1, source)]
            if isinstance(timeline.time, bool):
                result.index = pd.Index(merged).rename(frame.index.name)
            else:
                result[name] = merged.array
        return result, np.where(new, -1, source)


def _later(
    column: pd.Series, times: pd.Series, rows: np.ndarray, seconds: np.ndarray, timeline: Timeline
) -> pd.Series:
    """A column's entries for so many seconds after these rows, in its own type and spelling."""
    if is_timedelta64_dtype(column):
        return column[rows] + pd.to_timedelta(seconds, "s")
    if not timeline.dated:
        numbers = (times[rows] + seconds).round(9)
        if is_numeric_dtype(column):
            return (numbers.round() if is_integer_dtype(column) else numbers).astype(column.dtype)
        if ":" not in str(column.iloc[0]):
            return numbers.map("{:.15g}".format).astype(column.dtype)
        return numbers.map(
            lambda s: f"{s // 3600:02.0f}:{s // 60 % 60:02.0f}:{s % 60:02.9g}"
        ).astype(column.dtype)
    texts = column.astype(str).str.strip()
    offsets = texts.str.extract(OFFSET, expand=False).where(texts.str.contains(":")).fillna("")
    zone = timeline.zone if timeline.zone and not offsets[0] else "UTC"
    zoned = is_datetime64_any_dtype(column) and column.dt.tz

    def clock(moments: pd.Series) -> pd.Series:
        if zoned:
            return moments.dt.tz_convert(zoned)
        shifts = {
            text: pd.Timestamp(f"2000-01-01 00:00{text}").utcoffset() for text in set(offsets)
        }
        shift = offsets[moments.index].map(lambda text: shifts[text] or pd.Timedelta(0))
        return moments.dt.tz_convert(zone).dt.tz_localize(None) + shift.to_numpy("m8[ns]")

    later = clock(times[rows] + pd.to_timedelta(seconds, "s").round("us"))
    if is_datetime64_any_dtype(column):
        dates_only = (column == column.dt.normalize()).all()
        return (later.dt.normalize() if dates_only else later).astype(column.dtype)
    sample = times.sample(min(len(times), 200), random_state=0)
    bare = texts[sample.index].combine(offsets[sample.index], str.removesuffix)
    forms = [*guess_formats(bare), *CLOCKS]
    matches = [(_digits(clock(sample).dt.strftime(form)) == _digits(bare)).mean() for form in forms]
    if max(matches) < 0.5:
        raise MCRError(
            f"New times cannot be spelled like {texts[0]!r} in {listed([column.name])}. "
            "Write them as 2024-01-31 18:00:00."
        )
    spelled = later.dt.strftime(forms[int(np.argmax(matches))]) + offsets[rows]
    return spelled.astype(object if isinstance(column.dtype, pd.CategoricalDtype) else column.dtype)


def _digits(texts: pd.Series) -> pd.Series:
    """Without padding, which spreadsheets drop and `strftime` cannot."""
    return texts.map(lambda text: re.sub(r"(?<![\d.])0(?=\d)|(?<=\.\d{3})0{3}$", "", text))
