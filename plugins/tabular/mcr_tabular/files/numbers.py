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

#: What a fill is rounded to, unless its column has more decimals.
SIGNIFICANT_DIGITS = 6
MINUS = "\N{MINUS SIGN}"
SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
CURRENCIES = "$€£¥₹"
APOSTROPHES = "'\N{RIGHT SINGLE QUOTATION MARK}"
#: For each decimal mark, the characters that may separate thousands.
GROUPERS = {".": f",{APOSTROPHES}{SPACES}", ",": f".{APOSTROPHES}{SPACES}"}


def _bare(decimal: str) -> str:
    """A regular expression for a number with no sign, unit or grouping."""
    # Not \d, which pandas matches against the digits of every script, cell by cell in Python.
    return rf"(?:[0-9]+[{decimal}]?[0-9]*|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?|(?i:inf|infinity)"


def pattern(decimal: str) -> str:
    """A regular expression for a number with this decimal mark."""
    grouped = rf"[1-9][0-9]{{0,2}}(?:[{GROUPERS[decimal]}][0-9]{{3}})+(?:[{decimal}][0-9]*)?"
    digits = f"(?:{grouped}|{_bare(decimal)})"
    sign = f"[-+{MINUS}]"
    before = f"(?:[{CURRENCIES}][{SPACES}]?)"
    after = f"(?:[{SPACES}]?[%{CURRENCIES}])"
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
    if rest.count():
        is_formatted = rest.str.fullmatch(pattern(decimal))
        if is_formatted.any():
            numbers = _unformatted(cells.where(is_bare | is_formatted), decimal)
    return numbers if decimal == "." else numbers.str.replace(",", ".", regex=False)


def _unformatted(numbers: pd.Series, decimal: str) -> pd.Series:
    """The numbers without units or grouping, and with any minus sign in front."""
    bare = numbers.str.replace(f"[+)%{CURRENCIES}{GROUPERS[decimal]}]", "", regex=True)
    bare = bare.str.replace(f"[({MINUS}]", "-", regex=True)
    bare = bare.mask(bare.str.endswith("-"), "-" + bare.str[:-1])
    # A column has one unit: 5% among plain numbers, or euros among dollars, is an error.
    units = numbers.str.replace(f"[^%{CURRENCIES}]", "", regex=True)
    return bare.where(units == units.mode()[0])


def bare_floats(cells: pd.Series) -> pd.Series | None:
    """A shortcut for fractions as programs write them, with a point. None for any other column."""
    text = utf8(cells)
    other_characters = text.translate(None, delete=b"0123456789.-+eE")
    if b"." not in text or other_characters:
        return None
    with_leading_zero = cells[cells.str.startswith("0") & ~cells.str.startswith("0.")]
    if with_leading_zero.str.len().max() > 1:  # such as 007, which is a label
        return None
    try:
        return to_floats(cells)
    except pa.ArrowInvalid:
        return None


def figures(cells: pd.Series, decimal: str) -> pd.Series:
    """The value of each cell that is a number, in whatever unit, and NaN for the others."""
    cells = cells.mask(cells.isin(["", "NA"]))  # the usual gaps, so that the shortcut applies
    other_characters = utf8(cells).translate(None, delete=f"0123456789-+eE{decimal}".encode())
    if not other_characters:
        with suppress(pa.ArrowInvalid):  # Much faster, where every cell is a bare number.
            return to_floats(cells.str.replace(decimal, ".", regex=False))
    unitless = cells.str.replace(f"[{SPACES}]?[%{CURRENCIES}][{SPACES}]?", "", regex=True)
    return to_floats(standardise(unitless, decimal))


def to_floats(numbers: pd.Series) -> pd.Series:
    floats = pa.array(numbers).cast(pa.float64())
    return pd.Series(floats.to_numpy(zero_copy_only=False), numbers.index)


def find_decimal(
    columns: Iterable[pd.Series],
    separator: str,
    place: Callable[[int], str],
    *,
    max_cells: int = 1000,
    enough: int = 200,
) -> str:
    """The decimal mark of a file, by a vote of the cells that can be read in only one way.

    Up to `max_cells` of each column vote, until there are `enough` columns and `enough` votes.
    Without any vote it is the point, but a number such as 1,234 is refused.
    """
    votes: Counter[str] = Counter()
    ambiguous = []
    for n_columns, cells in enumerate(columns):
        if min(n_columns, votes.total()) >= enough:
            break
        marked = cells[cells.str.contains("[.,]")].head(max_cells)
        if marked.empty:
            continue
        as_point = marked.str.fullmatch(pattern("."))
        as_comma = marked.str.fullmatch(pattern(","))
        if (as_point | as_comma).mean() <= 0.5:  # Dates and addresses have no say.
            continue
        votes["."] += (as_point & ~as_comma).sum()
        votes[","] += (as_comma & ~as_point).sum()
        # Beside 987, 1.234 may be a thousand. Fixed decimals would be on every number, and
        # trimmed ones would vary in length.
        is_grouped = as_comma.all() and len(marked) > 2 and cells.str.fullmatch("[0-9]{3}").any()
        for row, value in marked[as_point & as_comma].head(1).items():
            if "," in value or separator == ";" or is_grouped:
                ambiguous.append((row, value))
    if votes.total():
        return "," if votes[","] > votes["."] else "."
    if ambiguous:
        row, value = ambiguous[0]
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
    decimals = int(fractions.str.len().max()) if len(observed) else 0
    return rounded(fills.tolist(), decimals)


def rounded(fills: list[float], decimals: int) -> list[float]:
    """The fills to `SIGNIFICANT_DIGITS` digits, or to so many decimals if that is finer."""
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
    before = _first_group(f"^\\D*?([{CURRENCIES}][{SPACES}]?)", longest)
    after = _first_group(f"([{SPACES}]?[%{CURRENCIES}])[-)]?$", longest)
    grouper = _first_group(rf"[0-9]([{GROUPERS[decimal]}])[0-9]", longest)
    if not (before or after or grouper):
        plain = pd.array([str(value) for value in values], STRING)
        return pd.Series(plain).str.replace(".", decimal)
    marks = str.maketrans({",": grouper, ".": decimal})
    cells = []
    for value in values:
        sign = "-" if value < 0 else ""
        cells.append(f"{sign}{before}{abs(value):,}{after}".translate(marks))
    return pd.Series(cells, dtype=STRING)


def _first_group(expression: str, text: str) -> str:
    match = re.search(expression, text)
    return match[1] if match else ""
