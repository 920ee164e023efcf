"""Write the times of added rows as the frame writes its own."""

import re

import numpy as np
import pandas as pd
from pandas.api.types import (
    is_datetime64_any_dtype,
    is_integer_dtype,
    is_numeric_dtype,
    is_timedelta64_dtype,
)

from mcr_core import MCRError, listed
from mcr_sensor.data.date_parts import are_parts, as_parts
from mcr_sensor.data.timeline import Timeline
from mcr_sensor.data.times import OFFSET
from mcr_tabular.schema import guess_formats

#: The formats of a column that holds only the time of day.
CLOCK_FORMATS = ["%H:%M:%S", "%H.%M.%S", "%H:%M", "%I:%M:%S %p", "%I:%M %p"]


def later_times(
    columns: pd.DataFrame,
    times: pd.Series,
    rows: np.ndarray,
    elapsed: np.ndarray,
    timeline: Timeline,
) -> list[pd.Series]:
    """Each time column's entries for moments so long after these rows, in its type and spelling."""
    if timeline.strict or not are_parts(columns):
        return [_later(columns[name], times, rows, elapsed, timeline) for name in columns]
    moments = times[rows] + pd.to_timedelta(elapsed, "s").round("us")
    parts = as_parts(pd.Series(timeline.clock(columns, moments)), columns)
    return [_as_numbers_of(columns[name], parts[name]) for name in columns]


def _later(
    column: pd.Series, times: pd.Series, rows: np.ndarray, elapsed: np.ndarray, timeline: Timeline
) -> pd.Series:
    if is_timedelta64_dtype(column):
        return column[rows] + pd.to_timedelta(elapsed, "s")
    if timeline.dated:
        moments = times[rows] + pd.to_timedelta(elapsed, "s").round("us")
        return _as_dates(column, times, moments, timeline.zone)
    return _as_numbers_of(column, (times[rows] + elapsed).round(9))


def _as_numbers_of(column: pd.Series, numbers: pd.Series) -> pd.Series:
    if is_integer_dtype(column):
        numbers = numbers.round()
    elif not is_numeric_dtype(column):
        numbers = numbers.map(_clock_text if ":" in str(column.iloc[0]) else "{:.15g}".format)
    return numbers.astype(column.dtype)


def _clock_text(seconds: float) -> str:
    return f"{seconds // 3600:02.0f}:{seconds // 60 % 60:02.0f}:{seconds % 60:02.9g}"


def _as_dates(
    column: pd.Series, times: pd.Series, moments: pd.Series, zone: str | None
) -> pd.Series:
    """Write `moments` as the column writes its `times`. Both are in UTC, and indexed by its rows.

    Each moment takes the offset from UTC of the row that it is indexed by.
    """
    texts = column.astype(str).str.strip()
    offsets = texts.str.extract(OFFSET, expand=False).where(texts.str.contains(":")).fillna("")
    column_zone = is_datetime64_any_dtype(column) and column.dt.tz

    def on_the_clock(in_utc: pd.Series) -> pd.Series:
        if column_zone:
            return in_utc.dt.tz_convert(column_zone)
        shift_of = {text: _utc_offset(text) for text in set(offsets)}
        shifts = offsets[in_utc.index].map(shift_of).to_numpy("m8[ns]")
        local = in_utc.dt.tz_convert(zone if zone and not offsets[0] else "UTC")
        return local.dt.tz_localize(None) + shifts

    later = on_the_clock(moments)
    if is_datetime64_any_dtype(column):
        has_dates_only = (column == column.dt.normalize()).all()
        return (later.dt.normalize() if has_dates_only else later).astype(column.dtype)

    # The column's format is the one that best reproduces a sample of its entries.
    sample = times.sample(min(len(times), 200), random_state=0)
    written = texts[sample.index].combine(offsets[sample.index], str.removesuffix)
    formats = [*guess_formats(written), *CLOCK_FORMATS]
    clock = on_the_clock(sample)
    agreement = [
        (_unpadded(clock.dt.strftime(form)) == _unpadded(written)).mean() for form in formats
    ]
    if max(agreement) < 0.5:
        raise MCRError(
            f"The times of absent rows cannot be written like {texts[0]!r} in "
            f"{listed([column.name])}. Write that column as 2024-01-31 18:00:00."
        )
    spelled = later.dt.strftime(formats[int(np.argmax(agreement))]) + offsets[moments.index]
    return spelled.astype(object if isinstance(column.dtype, pd.CategoricalDtype) else column.dtype)


def _utc_offset(suffix: str) -> pd.Timedelta:
    """Of a suffix such as "+05:30", "Z" or none."""
    return pd.Timedelta(pd.Timestamp(f"2000-01-01 00:00{suffix}").utcoffset() or 0)


def _unpadded(texts: pd.Series) -> pd.Series:
    """Without the padding zeros, which spreadsheets drop and `strftime` cannot."""
    return texts.map(lambda text: re.sub(r"(?<![\d.])0(?=\d)|(?<=\.\d{3})0{3}$", "", text))
