"""Dates that a logger writes as several columns of numbers, such as year, day and hour."""

import re
from collections.abc import Hashable, Iterable

import numpy as np
import pandas as pd

from mcr_core import MCRError, listed

#: What each part may be called, without separators or a unit in brackets.
NAMES = {
    "year": "year|yr|yyyy|yy",
    "month": "month|mon|mo|mm",
    "day": "day|dd|dom|dayofmonth",
    "day_of_year": "doy|dayofyear|jday|julianday|julian|yday|jd",
    "hour": "hours?|hrs?|hh|hhmm|hrmin|hourminute|hourmin|time",
    "minute": "minutes?|min|mn|mi",
    "second": "seconds?|sec|ss",
}


def find_parts(names: Iterable[Hashable]) -> dict[str, Hashable]:
    """The column of each part of a date. Empty unless they are a year and something finer."""
    found: dict[str, Hashable] = {}
    for name in names:
        key = re.sub(r"[\[(].*|[\W_]", "", str(name)).lower()
        part = next((part for part in NAMES if re.fullmatch(NAMES[part], key)), None)
        if part == "month" and "hour" in found:  # as in YYYY MM DD hh mm
            part = "minute"
        if part:
            found.setdefault(part, name)
    if "month" not in found and "day" in found:
        found.setdefault("day_of_year", found.pop("day"))
    if "day_of_year" in found:
        found = {part: name for part, name in found.items() if part not in ("month", "day")}
    return found if "year" in found and {"month", "day_of_year"} & set(found) else {}


def are_parts(columns: pd.DataFrame) -> bool:
    """Whether all the columns are parts of a date, and hold numbers."""
    if columns.shape[1] < 2 or len(find_parts(columns)) < columns.shape[1]:
        return False
    return bool(_numbers(columns.head(1)).notna().all(axis=None))


def from_parts(columns: pd.DataFrame) -> pd.Series:
    """Dates in UTC. An hour may be 24, have decimals, or be written with its minutes, as 1830."""
    names = find_parts(columns)
    parts = _numbers(columns[list(names.values())]).set_axis(list(names), axis=1)
    hours = parts.get("hour", 0)
    if _has_minutes(parts):
        hours = hours // 100 + hours % 100 / 60
    elapsed = 3600 * hours + 60 * parts.get("minute", 0) + parts.get("second", 0)
    elapsed = elapsed + 86_400 * (parts.get("day_of_year", 1) - 1)
    dates = {part: parts.get(part, 1) for part in ("year", "month", "day")}
    times = pd.to_datetime(pd.DataFrame(dates), errors="coerce", utc=True)

    is_valid = times.notna() & parts.notna().all(axis=1) & (hours <= 24) & (parts >= 0).all(axis=1)
    is_valid &= (parts["year"] >= 1000) & (np.floor(parts.get("day_of_year", 1)) <= 367)
    if not is_valid.all():
        row = int(np.argmin(is_valid))
        raise MCRError(
            f"The time ({listed(columns.columns)}) in row {columns.index[row]} is "
            f"{' '.join(map(str, columns.iloc[row]))}, which is no date. Correct it. A year needs "
            "four digits."
        )
    return times + pd.to_timedelta(np.round(elapsed + np.zeros(len(parts)), 3), "s")


def as_parts(clock: pd.Series, like: pd.DataFrame) -> pd.DataFrame:
    """The inverse of `from_parts`, in the columns and the conventions of `like`."""
    names = find_parts(like)
    known = _numbers(like[list(names.values())]).set_axis(list(names), axis=1)
    # Many loggers end a day with hour 24, and do not start the next with hour 0.
    ends_at_24 = "hour" in known and known["hour"].isin([24, 2400]).any()
    day = (clock - pd.Timedelta(int(ends_at_24), "us")).dt.normalize()
    seconds = (clock - day).dt.total_seconds()
    minutes = seconds // 60 if "second" in known else seconds / 60
    parts = {
        "year": day.dt.year,
        "month": day.dt.month,
        "day": day.dt.day,
        "day_of_year": day.dt.dayofyear + (0 if "hour" in known else seconds / 86_400),
        "hour": minutes // 60 if "minute" in known else minutes / 60,
        "minute": minutes % 60,
        "second": seconds % 60,
    }
    if _has_minutes(known):
        parts["hour"] = minutes // 60 * 100 + minutes % 60
    return pd.DataFrame({name: parts[part].astype(float).round(6) for part, name in names.items()})


def _numbers(columns: pd.DataFrame) -> pd.DataFrame:
    return columns.astype(object).apply(pd.to_numeric, errors="coerce").astype(float)


def _has_minutes(parts: pd.DataFrame) -> bool:
    return "hour" in parts and "minute" not in parts and bool((parts["hour"] > 24).any())
