"""Find the times of a table that `mcr sensor` is given, and how numbers there spell dates."""

import re
import shlex
from collections.abc import Hashable

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_numeric_dtype, is_string_dtype

from mcr_core import MCRError, listed
from mcr_sensor.data.date_parts import are_parts, find_parts
from mcr_sensor.data.steps import DAY, HOUR
from mcr_sensor.data.timeline import MAX_REPEATED
from mcr_sensor.data.times import EPOCHS, as_numbers
from mcr_sensor.data.zones import ASCENDING
from mcr_sensor.fusion import SensorFusion
from mcr_tabular.schema import DATE, Declared, as_names, infer

TIME_NAME = re.compile(
    r"(?i)(^|[\W_])(date|time|datetime|timestamp|epoch|datum|zeit|fecha)($|[\W_])"
)
CLOCK = r"(?i)\d+[:.]\d\d([:.]\d\d([.,]\d+)?)?\s?([ap]\.?m\.?|Z|UTC|[+-][\d:]+)?"
#: Dates such as 20240131, by their number of digits.
PACKED = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
#: How a column spells its times is judged from this many of its first values.
SAMPLE_ROWS = 1000


def check_named_time(fusion: SensorFusion, frame: pd.DataFrame) -> None:
    """The user has named the time's columns, but may not have said how to read them."""
    if fusion.time is True:
        return
    columns = fusion._timeline(frame).time_columns(frame)
    if columns.shape[1] == 1 and not fusion.time_format:
        # As plain numbers, 20240131 and 20240201 would be 70 days apart.
        fusion.set_params(time_format=_packed_format(columns.iloc[:, 0]))
    _check_midnight(fusion, frame)


def find_time(fusion: SensorFusion, frame: pd.DataFrame) -> str | None:
    """Give the model the column of dates, or a date and a time, and return a note of that.

    Times that cannot be read or put in order are refused, unless they only label the rows.
    """
    given_format = fusion.time_format
    note = None
    for columns in _choices(fusion, frame):
        fusion.set_params(time=columns, time_format=given_format)
        fusion._timeline(frame)  # Its errors are about other settings.
        try:
            fusion.set_params(time_format=given_format or _number_format(frame[columns]))
            times, _ = fusion._timeline(frame).times(frame)
            _check_midnight(fusion, frame)
        except MCRError as error:
            raise _refusal(error, columns) from error
        try:
            fusion._timeline(frame).measured(frame, 1)
        except MCRError as error:
            if not _are_labels(times):
                raise _refusal(error, columns) from error
            note = note or f"The times were not used; --time insists on them. {error}"
        else:
            return _found(columns, times)
    fusion.set_params(time=None, time_format=given_format)
    return note or _try_parts(fusion, frame)


def _try_parts(fusion: SensorFusion, frame: pd.DataFrame) -> str | None:
    """Take columns such as the year, the day and the hour as the time, if they order the rows."""
    taken = [*as_names(fusion.leave), *as_names(fusion.groups), *as_names(fusion.pivot)]
    columns = list(find_parts(name for name in frame if name not in taken).values())
    if fusion.time_format or not are_parts(frame[columns]):
        return None
    fusion.set_params(time=columns)
    try:
        times, _ = fusion._timeline(frame).measured(frame, 1).times(frame)
    except MCRError as error:
        fusion.set_params(time=None)
        return f"The times were not used; --time insists on them. {error}"
    return _found(columns, times)


def _found(columns: list[Hashable], times: pd.Series) -> str:
    return f"The time is read from {listed(columns)}{_span(times)}. --time or --leave changes that."


def _refusal(error: MCRError, columns: list[Hashable]) -> MCRError:
    flags = " ".join(f"--leave {shlex.quote(str(name))}" for name in columns)
    return MCRError(f"{error} To fill without these times, pass {flags}.")


def _are_labels(times: pd.Series, *, max_sessions: int = 20) -> bool:
    """Whole days, or a few moments, may name sessions. Other times that repeat lack something."""
    seconds = as_numbers(times)
    return len(np.unique(seconds)) <= max_sessions or len(np.unique(seconds % DAY)) == 1


def _choices(fusion: SensorFusion, frame: pd.DataFrame) -> list[list[Hashable]]:
    """Each column of dates, with the time of day if its dates repeat; or else that alone."""
    keys = [name for name in [*as_names(fusion.groups), *as_names(fusion.pivot)] if name in frame]
    taken = [*as_names(fusion.leave), *keys]
    declared = Declared.of(fusion.kinds)
    found = [n for n in frame if n not in taken and _holds_times(n, frame[n], declared)]
    clocks = [name for name in found if _is_clock(frame[name])]
    choices = []
    for name in found:
        if name not in clocks:
            repeats = frame.duplicated([*keys, name]).mean() > MAX_REPEATED
            choices.append([name, *clocks[:1]] if repeats else [name])
    return choices or [[name] for name in clocks[:1]]


def _holds_times(name: Hashable, column: pd.Series, declared: Declared) -> bool:
    if infer(name, column, declared) == DATE:
        return True
    if declared.kind(name):
        return False
    known = column.dropna().head(SAMPLE_ROWS)
    if len(known) < 2 or not TIME_NAME.search(str(name)):
        return False
    if is_string_dtype(known):  # such as 5. März 2024, which must not be passed over in silence
        return bool(known.str.contains(r"(?:19|20)\d\d").all())
    if not is_numeric_dtype(known) or is_bool_dtype(known):
        return False
    rises = (np.diff(known.to_numpy(float)) >= 0).mean() >= ASCENDING
    return bool(rises and (_packed_format(known) or _epoch(known)))


def _is_clock(column: pd.Series) -> bool:
    if is_numeric_dtype(column):
        return False
    texts = column.dropna().head(SAMPLE_ROWS).astype(str).str.strip()
    # 05.03.24 may be either. A clock's last field changes, or is zero.
    is_dotted_date = texts.str.fullmatch(r"\d\d?\.(?:0[1-9]|1[012])\.\d\d").all()
    return bool(texts.str.fullmatch(CLOCK).mean() > 0.5 and not is_dotted_date)


def _number_format(columns: pd.DataFrame) -> str | None:
    """The format of dates that are written as one number; None for any others."""
    name, column = next(columns.items())
    known = column.dropna().head(SAMPLE_ROWS)
    if not (is_numeric_dtype(known) or known.astype(str).str.fullmatch(r"\d+").all()):
        return None
    if _packed_format(known):
        return _packed_format(known) if columns.shape[1] == 1 else None
    epoch = _epoch(known) if is_numeric_dtype(known) else None
    if epoch:
        return epoch
    raise MCRError(
        f"The dates in {name}, such as {known.iloc[0]}, do not show their order. "
        "Give --time-format, such as '%d%m%Y'."
    )


def _packed_format(column: pd.Series) -> str | None:
    texts = column.dropna().astype(str)
    form = PACKED.get(len(texts.iloc[0])) if len(texts) else None
    if not form or not texts.str.fullmatch(rf"(?:19|20)\d{{{len(texts.iloc[0]) - 2}}}").all():
        return None
    return None if pd.to_datetime(texts, format=form, errors="coerce").hasnans else form


def _epoch(numbers: pd.Series, *, earliest: str = "1980", latest: str = "2100") -> str | None:
    """The count of time in which these numbers are dates of our age. No two counts overlap."""
    ends = pd.Series(pd.to_datetime([earliest, latest], utc=True))
    for name, (unit, origin) in EPOCHS.items():
        low, high = (ends - pd.Timestamp(origin, tz="UTC")) / pd.Timedelta(1, unit)
        if numbers.between(low, high).all():
            return name
    return None


def _check_midnight(fusion: SensorFusion, frame: pd.DataFrame) -> None:
    """Clock times with no date would put the hours after a midnight before those that led to it."""
    timeline = fusion._timeline(frame)
    columns = timeline.time_columns(frame)
    if columns.shape[1] > 1 or not _is_clock(columns.iloc[:, 0]):
        return
    times, _ = timeline.times(frame)
    steps = pd.Series(as_numbers(times)).groupby(timeline.series(frame)[1]).diff()
    if (steps.dropna() >= 0).mean() >= ASCENDING and steps.between(-DAY, HOUR - DAY).any():
        raise MCRError(
            f"The time ({listed(columns)}) runs past midnight with no date. Add a column of "
            "dates, or pass --in-order if the rows are evenly spaced."
        )


def _span(times: pd.Series) -> str:
    """So that the user can see how the dates were understood."""
    if is_numeric_dtype(times):
        return ""
    return f", as {times.min():%Y-%m-%d %H:%M} to {times.max():%Y-%m-%d %H:%M}"
