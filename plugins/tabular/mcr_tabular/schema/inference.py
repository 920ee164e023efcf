"""Decide what each column is, and which values it may take."""

import math
import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_number

from mcr_tabular.schema.columns import CategoryColumn, Column, NumberColumn, level_key

MAX_LEVELS = 50  # with one-hot columns of their own
REPEATED = 0.2  # the distinct share of codes that are categories, and no identifiers
NUMBERS = {"floating", "integer", "mixed-integer-float", "decimal"}
CATEGORIES = {"string", "boolean", "categorical", "mixed", "mixed-integer"}
ID_NAME = re.compile(r"(?i:(^|[\W_])id$|^id[\W_])|[a-z]I[dD]$")
PERCENT_NAME = re.compile(r"(?i)%|percent(?!ile)|(^|[\W_])pct|pct$")
MONTH = (
    "(jan(uary?)?|feb(ruary?)?|mar(ch)?|apr(il)?|may|ju[nl][eyi]?|aug(ust)?"
    "|sep(t|tember)?|oct(ober)?|(nov|dec)(ember)?)"
)
MIXED = "numbers mixed with text"
DATE_OR_TIME = re.compile(
    rf"(?i)\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}|\d\d?:\d\d|^(19|20)\d\d[-/](0\d|1[012])$"
    rf"|\d\W?{MONTH}\W*\d|\b{MONTH}\W+\d"
)


def infer(name: Any, series: pd.Series) -> Column | str:
    """The column's model, or the reason why it is passed through."""
    known = _known(series)
    if not len(known):
        return "empty"
    kind = infer_dtype(known)
    named_as_id = ID_NAME.search(str(name)) and kind not in ("categorical", "boolean")
    if named_as_id and (kind not in NUMBERS or (known % 1 == 0).all()):
        return "identifier"
    if kind in NUMBERS:
        return _number(name, np.asarray(known, float), str(series.dtype))
    if kind in CATEGORIES and all(map(pd.api.types.is_hashable, known.iloc[:100])):
        column = _category(name, known, kind == "categorical", len(known) < len(series))
        stray_words = isinstance(column, str) and np.mean([*map(is_number, known.iloc[:100])]) > 0.5
        return MIXED if stray_words and kind != "categorical" else column
    return "dates or times" if re.search("date|time|period", kind) else "not a simple type"


def is_numeric(series: pd.Series) -> bool:
    """Whether its values are numbers, whatever its dtype."""
    return infer_dtype(series) in NUMBERS


def within_observed_limits(column: NumberColumn, series: pd.Series) -> NumberColumn:
    """Where values pile up at the lowest or highest, as on a rating scale, that is a limit. So is
    1 for what looks like a share, and 100 for a percentage, which unlike a weight comes near 0.
    """
    values = series.dropna().to_numpy(float)
    pile = max(len(values) / 100, 3)
    low, high = (
        end if (values == end).sum() >= pile else None for end in (values.min(), values.max())
    )
    if low is None and column.whole and values.min() > 0:
        low = 1  # a fill rounded to 0 would have no logarithm
    if high is None and values.min() >= 0:
        top = values.max()
        is_percentage = top == 100 or (90 <= top < 100 and values.min() <= 35)
        high = 1 if 0.9 <= top <= 1 else 100 if is_percentage else None
    return replace(
        column,
        low=column.low if low is None else float(low),
        high=column.high if high is None else float(high),
    )


def suspected_code(series: pd.Series) -> Any:
    """A recurring value that looks like a marker for a gap, such as -200, 9999 or "?"."""
    known = _known(series)
    if not is_numeric(known):
        return "?" if infer_dtype(known) == "string" and known.isin(["?", " ?"]).any() else None
    values, counts = np.unique(np.asarray(known, float), return_counts=True)
    for end, rest in ((0, values[1:]), (-1, values[:-1])) if len(values) > 5 else ():
        if counts[end] < 3:
            continue
        code, distance = values[end], abs(values[end] - rest[end])
        nines = re.fullmatch(r"-?9{2,}(\.9+)?", f"{code:.10g}")
        far = distance > np.ptp(rest) * (0.25 if nines else 2)
        lone_negative = code < -1 and rest[0] >= 0
        if code != 0 and (code % 1 == 0 or nines) and (far or lone_negative):
            return f"{code:.10g}"
    return None


def _known(series: pd.Series) -> Any:
    """Plain floats come as an array: pandas' overhead would be most of a wide table's time."""
    if series.dtype != np.float64:
        return series.dropna()
    values = series.to_numpy()
    return values[~np.isnan(values)]


def _number(name: Any, values: np.ndarray, dtype: str) -> NumberColumn:
    # pandas cannot rebuild Arrow's decimal types from their names.
    dtype = "double[pyarrow]" if dtype.startswith("decimal") else dtype
    column = NumberColumn(name, dtype, whole=bool((values % 1 == 0).all()))
    if values.min() < 0:
        return column
    is_percentage = values.max() <= 100 and PERCENT_NAME.search(str(name))
    return replace(column, low=0, high=100 if is_percentage else math.inf)


def _category(name: Any, known: pd.Series, declared: bool, gaps: bool) -> CategoryColumn | str:
    counts = known.value_counts(sort=False)
    counts = counts[counts > 0]
    distinct = len(counts) / len(known)
    texts = [str(value).strip() for value in counts.index[:1000]]
    if not declared and np.mean([bool(DATE_OR_TIME.search(text)) for text in texts]) > 0.8:
        return "dates or times"
    if (distinct > 0.5 and len(counts) > (MAX_LEVELS if declared else 10)) or (
        distinct == 1 and len(counts) > 3 and not declared
    ):
        return "identifier or free text"
    if not declared:
        if distinct > REPEATED and any(re.fullmatch(r"0\d{2,}", text) for text in texts):
            return "identifier"
        if distinct > 0.1 and np.median([len(text.split()) for text in texts]) > 8:
            return "identifier or free text"
    totals: dict[str, int] = {}
    spellings: dict[str, Any] = {}
    for value, count in sorted(counts.items(), key=lambda item: (-item[1], str(item[0]))):
        totals[level_key(value)] = totals.get(level_key(value), 0) + count
        spellings.setdefault(level_key(value), _plain(value))
    keys = sorted(totals, key=lambda key: (-totals[key], key))
    # Levels that are nearly all rare say little about other columns, but can still be filled.
    scattered = sum(totals[key] for key in keys[:MAX_LEVELS]) < len(known) / 5
    if scattered and not (gaps and (declared or distinct <= REPEATED)):
        return "identifier or free text"
    levels, rare = ([spellings[k] for k in part] for part in (keys[:MAX_LEVELS], keys[MAX_LEVELS:]))
    column = CategoryColumn(name, str(known.dtype), levels, bool(rare), rare=rare)
    if isinstance(known.dtype, pd.CategoricalDtype):
        categories = [_plain(category) for category in known.cat.categories]
        return replace(column, categories=categories, ordered=bool(known.cat.ordered))
    return column


def _plain(value: Any) -> Any:
    """A level as JSON can hold it. Others, such as intervals, are matched by their text."""
    value = value.item() if isinstance(value, np.generic) else value
    return value if isinstance(value, str | int | float) else str(value)
