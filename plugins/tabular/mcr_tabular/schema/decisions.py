"""Tell the user what was decided about the columns, and how to overrule it."""

import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from warnings import catch_warnings, filterwarnings

import numpy as np
import pandas as pd

from mcr_core import MCRError, MCRWarning, listed
from mcr_tabular.schema.columns import CategoryColumn, Column, NumberColumn
from mcr_tabular.schema.reasons import EMPTY, LEFT, MIXED

KEPT_EMPTY = "Gaps stay empty in"
LOOKS_LIKE_A_CODE = "looks like a code for a missing value"
OVERRULE = (
    "To say what a column is, pass --kind COLUMN=measurement, category, identifier or date "
    "(in Python, kinds)."
)


def describe(columns: Sequence[Column], passed: Mapping[Any, str]) -> list[str]:
    lines = []
    if passed:
        lines.append(f"Not modelled: {listed(f'{name} ({why})' for name, why in passed.items())}.")
    if coded := [column.name for column in columns if _is_coded_category(column)]:
        lines.append(f"Numbers taken as the codes of a category: {listed(coded)}.")
    if chosen := [column.name for column in columns if getattr(column, "choices", None)]:
        lines.append(f"Filled only with numbers that occur in the column: {listed(chosen)}.")
    if coded or chosen or set(passed.values()) - {LEFT, EMPTY}:
        lines.append(OVERRULE)
    return lines + _suspected_codes(columns)


def warnings(
    columns: Sequence[Column], passed: Mapping[Any, str], unfilled: list[Any]
) -> list[str]:
    """What a user who reads no summary must still hear of.

    `unfilled` has the columns with gaps that are passed through for a reason that is not obvious.
    """
    messages = []
    if unfilled:
        reasons = listed(f"{name} ({passed[name]})" for name in unfilled)
        messages.append(f"{KEPT_EMPTY} {reasons}. {OVERRULE}")
    if empty := [name for name, reason in passed.items() if reason == EMPTY]:
        messages.append(f"No value to learn from, so kept empty: {listed(empty)}.")
    if mixed := [name for name, reason in passed.items() if reason == MIXED]:
        messages.append(
            f"Not filled, as words stand among the numbers: {listed(mixed)}. Make those NaN."
        )
    return messages + _suspected_codes(columns)


@contextmanager
def without_code_warnings() -> Iterator[None]:
    """For a command, whose summary says the same."""
    with catch_warnings():
        filterwarnings("ignore", f".* {LOOKS_LIKE_A_CODE}|{KEPT_EMPTY}", MCRWarning)
        yield


def new_values(column: Column, series: pd.Series) -> str | None:
    """A message if the series has a level, or a suspected code, that the fit did not see."""
    if isinstance(column, NumberColumn):
        values = column.as_floats(series)
        codes = np.setdiff1d(values[column.is_code(values)], column.suspected).tolist()
        return _about_codes(codes, [series.name]) if codes else None
    if not (levels := column.new_levels(series)):
        return None
    return (
        f"Column {series.name!r} has levels that the model has not seen: {listed(levels)}. They "
        "are kept, and the other fills of their rows are made without them. If they are other "
        f"names for {listed(column.levels)}, rename them; if they are new, fit again."
    )


def require_no_codes(column: Column, purpose: str) -> None:
    """A suspected code stays in the results, so an analysis of them would take it for a value."""
    for code in column.suspected[:1]:
        raise MCRError(
            f"{spell(code)} {LOOKS_LIKE_A_CODE} in {column.name!r}, which {purpose} uses. Pass "
            f"{flag('--na', column.name, code)} if it is one (in Python, make it NaN), or "
            f"{flag('--not-na', column.name, code)} if it is a real value (in Python, not_na)."
        )


def flag(name: str, column: Any, value: Any) -> str:
    """Such as `--na pain=99`, quoted for a shell."""
    return f"{name} {shlex.quote(f'{column}={spell(value)}')}"


def spell(code: Any) -> str:
    return code.strip() if isinstance(code, str) else repr(float(code)).removesuffix(".0")


def _is_coded_category(column: Column) -> bool:
    if not isinstance(column, CategoryColumn) or column.categories is not None:
        return False
    return all(type(level) in (int, float) for level in column.levels)


def _suspected_codes(columns: Iterable[Column]) -> list[str]:
    """One message for all the columns that have the same codes."""
    names: dict[tuple[Any, ...], list[Any]] = {}
    for column in columns:
        if column.suspected:
            names.setdefault(tuple(column.suspected), []).append(column.name)
    return [_about_codes(codes, each) for codes, each in names.items()]


def _about_codes(codes: Sequence[Any], names: list[Any]) -> str:
    subject = " or ".join(_rounded(code) or "A blank" for code in codes)
    return (
        f"{subject} {LOOKS_LIKE_A_CODE} in {listed(names)}, so it is kept as it is, and not "
        f"learned from. To have it filled, pass {_flags('--na', codes, names)} (in Python, make it "
        f"NaN). If it is real, pass {_flags('--not-na', codes, names)} (in Python, not_na)."
    )


def _flags(name: str, codes: Sequence[Any], columns: list[Any], *, most: int = 4) -> str:
    """For many columns, the first one's flags stand for the others'."""
    shown = columns if len(codes) * len(columns) <= most else columns[:1]
    flags = " ".join(flag(name, column, code) for column in shown for code in codes)
    return flags if shown == columns else f"{flags} and likewise for the others"


def _rounded(code: Any) -> str:
    """Without the digits that single precision adds to -999.9."""
    return spell(code if isinstance(code, str) or code % 1 == 0 else float(f"{code:.7g}"))
