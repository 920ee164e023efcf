"""Read dates that are written as text, in one spelling that the whole column bears out."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from mcr_core import MCRError

#: A date whose third part has two digits, such as 31/01/24.
SHORT_YEAR = re.compile(r"^((?:\d\d?|[A-Za-z]+)[-/. ]+(?:\d\d?|[A-Za-z]+)[-/., ]+)(\d\d)(?![\d:])")
#: A clock time that is followed by its offset from UTC.
ZONED = r":\d\d(?:\.\d+)? ?(?:Z|UTC|GMT|[+-]\d\d:?(?:\d\d)?)$"
#: The hour in 24:00:00.
END_OF_DAY = r"(?<=[ T])24(?=:00:00(?:\.0+)?(?![\d.]))"

#: The times that each format gives, with NaT for the rows that it cannot read.
TimesByFormat = dict[str, pd.Series]


class AmbiguousDatesError(MCRError):
    """Several formats read the dates, and give different ones."""


def read_dates(
    texts: pd.Series, names: str, spelling: str | None, strict: bool, *, max_unread: float = 0
) -> tuple[pd.Series, str]:
    """Dates in UTC and their format. `spelling` is tried first, or if `strict` alone.

    A share `max_unread` of the texts may be no dates, and become NaT.
    """
    unread = texts
    for parsed in _attempts(texts, spelling, strict):
        shares = {form: times.isna().mean() for form, times in parsed.items()}
        limit = min([*shares.values(), max_unread])
        whole = {form: times for form, times in parsed.items() if not shares[form] > limit}
        if whole:
            _check_zones(texts, names)
            form = _choose(whole, texts, names)
            return whole[form], form
        # The error names a row that the most successful format could not read.
        for times in parsed.values():
            unread = min(unread, texts[times.isna()], key=len)
    raise MCRError(
        f"The time ({names}) in row {unread.index[0]} is {unread.iloc[0]!r}, which cannot be read. "
        "Write it as 2024-01-31 18:00, or give its time_format (--time-format), such as "
        "'%d/%m/%y %H:%M'."
    )


def guess_formats(texts: pd.Series) -> list[str]:
    """The formats that some rows could have. In one row pandas may see none, as in 12:00 AM."""
    forms: set[str] = set()
    for text in texts.sample(min(len(texts), 10), random_state=0):
        forms |= _formats_of(text)
        if SHORT_YEAR.match(text):  # pandas knows only years of four digits
            for form in _formats_of(SHORT_YEAR.sub(r"\g<1>20\2", text)):
                forms.add(form.replace("%Y", "%y"))
                forms.add(re.sub(r"%d(.)%m(.)%Y", r"%y\1%m\2%d", form).replace("%Y", "%y"))
    return sorted(forms)


def _formats_of(text: str) -> set[str]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # pandas remarks on the order that it finds
        guesses = [guess_datetime_format(text, dayfirst=first) for first in (True, False)]
    return {
        form.replace("%H", "%I") if "%p" in form else form
        for form in guesses
        if form and not re.match("%Y.?%d", form)  # No one writes the year, the day and the month.
    }


def _attempts(texts: pd.Series, spelling: str | None, strict: bool) -> Iterator[TimesByFormat]:
    """The likeliest formats come first. Writing clocks in full is slow, so it comes last."""
    if spelling:
        yield _read(texts, [spelling])
        yield _read(_with_full_clocks(texts), [spelling], has_full_clocks=True)
    if not strict:
        yield _read(texts, ["ISO8601"])
        yield _read(texts, guess_formats(texts))
        in_full = _with_full_clocks(texts)
        yield _read(in_full, ["ISO8601"], has_full_clocks=True)
        yield _read(in_full, guess_formats(in_full), has_full_clocks=True)


def _read(texts: pd.Series, forms: Sequence[str], has_full_clocks: bool = False) -> TimesByFormat:
    n_days_later = 0
    if has_full_clocks:  # Some loggers close a day with 24:00.
        n_days_later = texts.str.contains(END_OF_DAY).to_numpy(int)
        texts = texts.str.replace(END_OF_DAY, "00", regex=True)
    parsed = {}
    for form in forms:
        with suppress(ValueError, re.error):  # a format that is itself wrong reads nothing
            times = pd.to_datetime(texts, format=form, errors="coerce", utc=True)
            parsed[form] = times + pd.to_timedelta(n_days_later, "D")
    return parsed


def _with_full_clocks(texts: pd.Series) -> pd.Series:
    """Put back the midnight, the zero seconds or the zero fraction that programs leave out."""
    for pattern, replacement in [
        (r"\s+", " "),
        (r"(?i)(?<=\d) ?a\.? ?m\b\.?", " AM"),
        (r"(?i)(?<=\d) ?p\.? ?m\b\.?", " PM"),
        (r"([ T]\d\d?:\d\d)(?![\d:])", r"\1:00"),
        (r"(:\d\d),(?=\d+$)", r"\1."),
    ]:
        texts = texts.astype(object).str.replace(pattern, replacement, regex=True)
    has_clock = texts.str.contains(":")
    if has_clock.any():
        midnight = " 12:00:00 AM" if texts.str.endswith((" AM", " PM")).any() else " 00:00:00"
        texts = texts.where(has_clock, texts + midnight)
    if texts.str.contains(r":\d\d\.\d").any():
        texts = texts.str.replace(r"(\d:\d\d:\d\d)(?![\d.])", r"\1.0", regex=True)
    return texts


def _choose(parsed: TimesByFormat, texts: pd.Series, names: str) -> str:
    """The one format that the dates allow, of several that can read them all."""
    fewest_years = min(times.dt.year.nunique() for times in parsed.values())
    forms: list[str] = []
    for form, times in parsed.items():
        # 05/03/24 and 06/03/24 are two days, and not one day of 2005 and one of 2006.
        counts_years = form.startswith("%y") and times.dt.year.nunique() > fewest_years
        if not counts_years and not any(times.equals(parsed[other]) for other in forms):
            forms.append(form)
    if len(forms) == 1:
        return forms[0]
    # The first twelve days of January, year after year, are months.
    for form in forms:
        times = parsed[form].dropna().dt
        if (times.day == 1).all() and times.month.nunique() == 12 and times.year.nunique() > 1:
            return form
    # Times that run on through midnight show the order: any other makes the clock jump there.
    jumps = {form: _count_jumps(parsed[form]) for form in forms}
    best, rival, *_ = sorted(forms, key=jumps.__getitem__)
    n_midnights = parsed[best].dt.normalize().nunique() - 1
    if jumps[rival] - jumps[best] > n_midnights / 2:
        return best
    doubt = "the year or the day" if "%y" in (best[:2], rival[:2]) else "the day or the month"
    raise AmbiguousDatesError(
        f"The dates in {names}, such as {texts.iloc[0]!r}, could have {doubt} first. "
        f"Give time_format (--time-format): {' or '.join(map(repr, forms))}."
    )


def _count_jumps(times: pd.Series) -> int:
    """The steps that are longer than the usual one by half."""
    steps = np.diff(np.unique(times.dropna().dt.tz_localize(None))).astype(float)
    return int((steps > 1.5 * np.median(steps)).sum()) if len(steps) else 0


def _check_zones(texts: pd.Series, names: str) -> None:
    """pandas would take a time with no offset for UTC, or give it the offset of the one before."""
    is_zoned = texts.astype("string[pyarrow]").str.contains(ZONED).to_numpy(bool)
    if is_zoned.any() and not is_zoned.all():
        zoned = texts[is_zoned].iloc[0]
        bare = texts[~is_zoned].iloc[0]
        raise MCRError(
            f"The time ({names}) has an offset from UTC in {zoned!r}, but none in {bare!r}. Give "
            "every time its offset, or none and a time_zone (--time-zone)."
        )
