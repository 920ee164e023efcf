"""Read times: numbers, dates, durations, or text in one or several columns."""

import numpy as np
import pandas as pd
from pandas.api.types import (
    is_datetime64_any_dtype,
    is_numeric_dtype,
    is_string_dtype,
    is_timedelta64_dtype,
)

from mcr_core import MCRError, listed
from mcr_sensor.data.date_parts import are_parts, from_parts
from mcr_tabular.schema import read_dates

#: The end of a time that says how far it is from UTC.
OFFSET = r"(?<=\d)( ?(?:Z|UTC|GMT|[+-]\d\d:?\d\d|\+\d\d|(?<=:\d\d)-\d\d))$"
NUMBER = r"\s*-?\d+\.?\d*\s*"
DURATION = r"\d+:\d\d:\d\d(\.\d+)?"
#: A time of day such as 18.30.00.
DOTTED_TIME = r"(?<=[ T])(\d\d?)\.(\d\d)\.(\d\d)$"
#: Formats of dates that are a count: each with its unit, and the day from which it counts.
EPOCHS = {
    "spreadsheet": ("D", "1899-12-30"),
    "unix": ("s", "1970-01-01"),
    "unix-ms": ("ms", "1970-01-01"),
}


def read_times(
    columns: pd.DataFrame, spelling: str | None, strict: bool
) -> tuple[pd.Series, str | None]:
    """The times, as numbers or as dates in UTC, and the format of any text.

    `spelling` is the format to try first, or if `strict` the only one.
    """
    names = listed(columns.columns)
    rows_without_time = columns.index[columns.isna().any(axis=1)]
    if len(rows_without_time):
        raise MCRError(
            f"The time ({names}) is missing in row {rows_without_time[0]}. Give it, or drop the "
            "row."
        )
    if spelling in EPOCHS:
        return _from_epoch(columns, spelling), spelling

    if not strict and are_parts(columns):
        return from_parts(columns), spelling
    if columns.shape[1] == 1:
        column = columns.iloc[:, 0]
        if is_datetime64_any_dtype(column):
            return pd.to_datetime(column, utc=True), spelling
        numbers = None if strict else _plain_numbers(column, names)
        if numbers is not None:
            return numbers, spelling

    texts = _joined(columns)
    if not strict:
        texts = texts.str.replace(DOTTED_TIME, r"\1:\2:\3", regex=True)
        if texts.str.fullmatch(DURATION).all():
            return pd.to_timedelta(texts).dt.total_seconds(), spelling
    return read_dates(texts, names, spelling, strict)


def is_zoned(columns: pd.DataFrame) -> bool:
    """Whether the times say how far they are from UTC."""
    texts = columns.iloc[:1, -1].astype(str).str.strip()
    has_offset = texts.str.extract(OFFSET, expand=False).notna()
    return bool((texts.str.contains(":") & has_offset).any())


def as_numbers(times: pd.Series) -> np.ndarray:
    """Dates become seconds since 1970."""
    if is_datetime64_any_dtype(times):
        times = (times - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
    return times.to_numpy(float)


def _from_epoch(columns: pd.DataFrame, epoch: str) -> pd.Series:
    """Dates from a count in the first column, and perhaps a time of day in the second."""
    unit, origin = EPOCHS[epoch]
    try:
        elapsed = pd.to_timedelta(columns.iloc[:, 0].astype(float), unit).dt.round("ms")
        times = pd.Timestamp(origin, tz="UTC") + elapsed
    except (ValueError, TypeError, OverflowError) as error:
        raise MCRError(
            f"The time ({listed(columns.columns)}) cannot be read as {epoch} time ({error}). "
            "Give another time_format (--time-format)."
        ) from error
    if columns.shape[1] == 1:
        return times
    dated = columns.copy()
    dated[columns.columns[0]] = times.dt.strftime("%Y-%m-%d")
    return read_times(dated, None, strict=False)[0]


def _plain_numbers(column: pd.Series, name: str) -> pd.Series | None:
    """Times that are numbers or durations, as floats. None if they are neither."""
    if is_timedelta64_dtype(column):
        return column.dt.total_seconds()
    if is_string_dtype(column) and column.str.fullmatch(NUMBER).all():
        column = column.astype(float)
    if not is_numeric_dtype(column):
        return None
    if not np.isfinite(column.to_numpy(float)).all():
        raise MCRError(f"The time ({name}) has an infinite value. Correct it.")
    return column.astype(float)


def _joined(columns: pd.DataFrame) -> pd.Series:
    """The text of each row's columns, with spaces between them."""
    texts, *others = (columns[name].astype(str).str.strip() for name in columns)
    if others:  # A workbook's dates come with a midnight, which the other columns replace.
        texts = texts.str.replace(r"[ T]00:00:00$", "", regex=True)
    for other in others:
        texts = texts + " " + other
    return texts
