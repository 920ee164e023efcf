"""Numbers as people and spreadsheets spell them: 2,6 or $1,200.50 or 12 %."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa

from mcr_core import MCRError
from mcr_tabular.files.grid import STRING, utf8

SIGNIFICANT_DIGITS = 6
SAMPLE_CELLS = 1000
VOTERS = 200  # columns, and cells
MINUS = "\N{MINUS SIGN}"
SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
CURRENCIES = "$€£¥₹"
GROUPERS = {
    mark: f"{other}'\N{RIGHT SINGLE QUOTATION MARK}{SPACES}" for mark, other in (".,", ",.")
}


def _bare(decimal: str) -> str:
    # Not \d, which pandas matches against the digits of every script, cell by cell in Python.
    return rf"(?:[0-9]+[{decimal}]?[0-9]*|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?|(?i:inf|infinity)"


def pattern(decimal: str) -> str:
    """A regular expression for a number with this decimal mark."""
    grouped = rf"[1-9][0-9]{{0,2}}(?:[{GROUPERS[decimal]}][0-9]{{3}})+(?:[{decimal}][0-9]*)?"
    before, after = f"(?:[{CURRENCIES}][{SPACES}]?)", f"(?:[{SPACES}]?[%{CURRENCIES}])"
    digits, sign = f"(?:{grouped}|{_bare(decimal)})", f"[-+{MINUS}]"
    signed = f"(?:{sign}?{before}?|{before}{sign}){digits}{after}?"
    unsigned = f"{before}?{digits}{after}?"
    # Accountants write -5 as (5), and their systems as 5-.
    return rf"(?:{signed}|\({unsigned}\)|{unsigned}[-{MINUS}])"


NUMBER = re.compile(f"{pattern('.')}|{pattern(',')}")


def standardise(cells: pd.Series, decimal: str) -> pd.Series:
    """Each number as a program spells it, and NaN for every other cell."""
    is_bare = cells.str.fullmatch(f"-?(?:{_bare(decimal)})")
    numbers = cells.where(is_bare)
    rest = cells.mask(is_bare)
    if rest.count() and (is_dressed := rest.str.fullmatch(pattern(decimal))).any():
        bare = cells.str.replace(f"[+)%{CURRENCIES}{GROUPERS[decimal]}]", "", regex=True)
        bare = bare.str.replace(f"[({MINUS}]", "-", regex=True)
        bare = bare.mask(bare.str.endswith("-"), "-" + bare.str[:-1])
        # A column has one unit: 5% among plain numbers, or euros among dollars, is an error.
        units = cells.where(is_bare | is_dressed).str.replace(f"[^%{CURRENCIES}]", "", regex=True)
        numbers = bare.where(units == units.mode()[0])
    return numbers if decimal == "." else numbers.str.replace(",", ".", regex=False)


def bare_floats(cells: pd.Series) -> pd.Series | None:
    """A shortcut for fractions as programs write them, with a point. None for any other column."""
    if b"." not in (text := utf8(cells)) or text.translate(None, b"0123456789.-+eE"):
        return None
    if cells[cells.str.startswith("0") & ~cells.str.startswith("0.")].str.len().max() > 1:
        return None
    try:
        return to_floats(cells)
    except pa.ArrowInvalid:
        return None


def figures(cells: pd.Series, decimal: str) -> pd.Series:
    """The value of each cell that is a number, in whatever unit, and NaN for the others."""
    cells = cells.mask(cells.isin(["", "NA"]))  # the usual gaps, so that the shortcut applies
    if not utf8(cells).translate(None, f"0123456789-+eE{decimal}".encode()):
        with suppress(pa.ArrowInvalid):  # Much faster, where every cell is a bare number.
            return to_floats(cells.str.replace(decimal, ".", regex=False))
    unitless = cells.str.replace(f"[{SPACES}]?[%{CURRENCIES}][{SPACES}]?", "", regex=True)
    return to_floats(standardise(unitless, decimal))


def to_floats(numbers: pd.Series) -> pd.Series:
    floats = pa.array(numbers).cast(pa.float64())
    return pd.Series(floats.to_numpy(zero_copy_only=False), numbers.index)


def find_decimal(columns: Iterable[pd.Series], separator: str, place: Callable[[int], str]) -> str:
    """The decimal mark of a file, from the cells that can be read in only one way."""
    votes: Counter[str] = Counter()
    doubtful = []
    for count, cells in enumerate(columns):
        if min(count, votes.total()) >= VOTERS:
            break
        marked = cells[cells.str.contains("[.,]")].head(SAMPLE_CELLS)
        if marked.empty:
            continue
        as_point, as_comma = (marked.str.fullmatch(pattern(mark)) for mark in ".,")
        if (as_point | as_comma).mean() > 0.5:  # Dates and addresses have no say.
            votes.update({".": (as_point & ~as_comma).sum(), ",": (as_comma & ~as_point).sum()})
            # Fixed decimals would be on every number, and trimmed ones would vary in length.
            is_grouped = (
                as_comma.all() and len(marked) > 2 and cells.str.fullmatch("[0-9]{3}").any()
            )
            either = marked[as_point & as_comma].head(1)
            doubtful += [(row, value, is_grouped) for row, value in either.items()]
    if votes.total():
        return max(votes, key=votes.__getitem__)
    for row, value, is_grouped in doubtful:
        if "," in value or separator == ";" or is_grouped:
            raise MCRError(
                f"{value!r} on {place(row)} may hold a decimal mark or a thousands separator. "
                "Name the decimal mark with --decimal '.' or --decimal ','."
            )
    return "."


def round_fills(fills: pd.Series, observed: pd.Series, decimal: str) -> list[float]:
    """Drop digits that say nothing, but keep as many decimals as the column has."""
    if not pd.api.types.is_float_dtype(fills):
        return fills.tolist()
    fractions = observed.str.replace(rf"^[^{decimal}]*[{decimal}]?|[^0-9].*", "", regex=True)
    return rounded(fills.tolist(), int(fractions.str.len().max()) if len(observed) else 0)


def rounded(fills: list[float], decimals: int) -> list[float]:
    values = np.array(fills, float)
    with np.errstate(all="ignore"):
        magnitudes = np.floor(np.log10(np.where(values == 0, 1, np.abs(values))))
        places = np.maximum(decimals, SIGNIFICANT_DIGITS - 1 - magnitudes)
        result = np.rint(values * 10**places) / 10**places
    # That is exact while both whole numbers fit in a float.
    for index in np.flatnonzero((places > 22) | (places + magnitudes > 14)):
        result[index] = round(fills[index], int(places[index]))
    return (result + 0).tolist()  # no -0.0


def spell(values: list[float], observed: pd.Series, decimal: str) -> pd.Series:
    """Write numbers with the unit, grouping and decimal mark of the observed cells."""
    longest = observed.iloc[observed.str.len().argmax()] if len(observed) else ""
    before = _first(f"^\\D*?([{CURRENCIES}][{SPACES}]?)", longest)
    after = _first(f"([{SPACES}]?[%{CURRENCIES}])[-)]?$", longest)
    marks = {ord(","): _first(rf"[0-9]([{GROUPERS[decimal]}])[0-9]", longest), ord("."): decimal}
    if not (before or after or marks[ord(",")]):
        return pd.Series(pd.array(list(map(str, values)), STRING)).str.replace(".", decimal)
    return pd.Series(
        [f"{'-' * (value < 0)}{before}{abs(value):,}{after}".translate(marks) for value in values],
        dtype=STRING,
    )


def _first(expression: str, text: str) -> str:
    return match[1] if (match := re.search(expression, text)) else ""
