"""Read times: numbers, dates, durations, or text in one or several columns."""

import warnings
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
from pandas.api.types import (
    is_datetime64_any_dtype,
    is_numeric_dtype,
    is_string_dtype,
    is_timedelta64_dtype,
)
from pandas.tseries.api import guess_datetime_format

from mcr_core import MCRError, listed

OFFSET = r"(?<=\d)( ?(?:Z|UTC|[+-]\d\d:?\d\d))$"
DOTTED_TIME = r"(?<=[ T])(\d\d?)\.(\d\d)\.(\d\d)$"


def read_times(
    columns: pd.DataFrame, spelling: str | None, strict: bool
) -> tuple[pd.Series, str | None]:
    """Numbers or dates in UTC, and the format of any text.

    `spelling` is the format to try first, or if `strict` the only one.
    """
    names, first = listed(columns.columns), columns.iloc[:, 0]
    for row in columns.index[columns.isna().any(axis=1)][:1]:
        raise MCRError(f"The time ({names}) is missing in row {row}. Give it, or drop the row.")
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
    return _dates(texts, names, spelling, strict)


def is_zoned(columns: pd.DataFrame) -> bool:
    """Whether the times say how far they are from UTC."""
    texts = columns.iloc[:1, -1].astype(str).str.strip()
    return bool((texts.str.contains(":") & texts.str.extract(OFFSET, expand=False).notna()).any())


def as_numbers(times: pd.Series) -> np.ndarray:
    """Dates become seconds since 1970."""
    if is_datetime64_any_dtype(times):
        times = (times - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
    return times.to_numpy(float)


def _dates(
    texts: pd.Series, names: str, spelling: str | None, strict: bool
) -> tuple[pd.Series, str | None]:
    unread = texts
    stages: list[Sequence[str | None]] = [[spelling], ["ISO8601"], guess_formats(texts)]
    for formats in stages[: 1 if strict else None]:
        tries = {}
        for form in filter(None, formats):
            with suppress(ValueError):  # a format that is itself wrong reads nothing
                tries[form] = pd.to_datetime(texts, format=form, errors="coerce", utc=True)
        whole = [(times, form) for form, times in tries.items() if not times.hasnans]
        rivals = [form for times, form in whole if not times.equals(whole[0][0])]
        if whole and not rivals:
            return whole[0]
        if rivals:
            raise MCRError(
                f"The dates in {names}, such as {texts.iloc[0]!r}, could have the day or the month "
                f"first. Give time_format (--time-format): {whole[0][1]!r} or {rivals[0]!r}."
            )
        unread = min([unread, *(texts[times.isna()] for times in tries.values())], key=len)
    raise MCRError(
        f"The time ({names}) in row {unread.index[0]} is {unread.iloc[0]!r}, which cannot be read. "
        "Write it as 2024-01-31 18:00, or give its time_format (--time-format), such as "
        "'%d/%m/%y %H:%M'."
    )


def guess_formats(texts: pd.Series) -> list[str]:
    """From several rows, since pandas sees no format in some, such as 12:00 AM."""
    samples = texts.sample(min(len(texts), 10), random_state=0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # pandas remarks on the order that it finds
        forms = {
            guess_datetime_format(t, dayfirst=first) for t in samples for first in (True, False)
        }
    return sorted({form.replace("%H", "%I") if "%p" in form else form for form in forms if form})
