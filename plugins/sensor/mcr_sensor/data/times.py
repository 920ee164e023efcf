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
from mcr_sensor.data.date_text import guess_formats as guess_formats, read_dates

OFFSET = r"(?<=\d)( ?(?:Z|UTC|GMT|[+-]\d\d:?\d\d|\+\d\d|(?<=:\d\d)-\d\d))$"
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
    """Numbers or dates in UTC, and the format of any text.

    `spelling` is the format to try first, or if `strict` the only one.
    """
    names, first = listed(columns.columns), columns.iloc[:, 0]
    for row in columns.index[columns.isna().any(axis=1)][:1]:
        raise MCRError(f"The time ({names}) is missing in row {row}. Give it, or drop the row.")
    if spelling in EPOCHS:
        return _from_epoch(columns, spelling), spelling
    if columns.shape[1] == 1 and not strict:
        if is_string_dtype(first) and first.str.fullmatch(r"\s*-?\d+\.?\d*\s*").all():
            first = first.astype(float)
        if is_numeric_dtype(first):
            if not np.isfinite(first.to_numpy(float)).all():
                raise MCRError(f"The time ({names}) has an infinite value. Correct it.")
            return first.astype(float), spelling
        if is_timedelta64_dtype(first):
            return first.dt.total_seconds(), spelling
    if columns.shape[1] == 1 and is_datetime64_any_dtype(first):
        return pd.to_datetime(first, utc=True), spelling
    parts = [columns[name].astype(str).str.strip() for name in columns]
    # A workbook's dates come with a midnight of their own.
    texts = parts[0].str.replace(r"[ T]00:00:00$", "", regex=True) if parts[1:] else parts[0]
    for part in parts[1:]:
        texts = texts + " " + part
    if not strict:
        texts = texts.str.replace(DOTTED_TIME, r"\1:\2:\3", regex=True)
        if texts.str.fullmatch(r"\d+:\d\d:\d\d(\.\d+)?").all():
            return pd.to_timedelta(texts).dt.total_seconds(), spelling
    return read_dates(texts, names, spelling, strict)


def is_zoned(columns: pd.DataFrame) -> bool:
    """Whether the times say how far they are from UTC."""
    texts = columns.iloc[:1, -1].astype(str).str.strip()
    return bool((texts.str.contains(":") & texts.str.extract(OFFSET, expand=False).notna()).any())


def as_numbers(times: pd.Series) -> np.ndarray:
    """Dates become seconds since 1970."""
    if is_datetime64_any_dtype(times):
        times = (times - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
    return times.to_numpy(float)


def _from_epoch(columns: pd.DataFrame, epoch: str) -> pd.Series:
    """A count in the first column, and perhaps a time of day in the second."""
    unit, origin = EPOCHS[epoch]
    try:
        elapsed = pd.to_timedelta(columns.iloc[:, 0].astype(float), unit).dt.round("ms")
        times = pd.Timestamp(origin, tz="UTC") + elapsed
    except (ValueError, TypeError, OverflowError) as error:
        raise MCRError(
            f"The time ({listed(columns.columns)}) is no count of {epoch} time ({error}). Give "
            "another time_format (--time-format)."
        ) from error
    if columns.shape[1] == 1:
        return times
    dated = columns.copy()
    dated[columns.columns[0]] = times.dt.strftime("%Y-%m-%d")
    return read_times(dated, None, strict=False)[0]
