"""Shortcuts for a sheet of many short columns, where pandas' overhead is nearly all the time.

They take only columns of bare numbers, and give what the general code gives.
"""

import re
from functools import cache
from itertools import compress

import numpy as np
import pandas as pd
from pandas.arrays import IntegerArray

from mcr_tabular.files.columns import MARKERS, ColumnReader
from mcr_tabular.files.grid import STRING
from mcr_tabular.files.layout import TableLayout
from mcr_tabular.files.numbers import rounded

#: An integer with no leading zero, which is short enough for 64 bits.
WHOLE = "-?(?:0|[1-9][0-9]{0,17})"


def read_bare(
    reader: ColumnReader, name: str, cells: list[str]
) -> np.ndarray | IntegerArray | None:
    """As `ColumnReader.read`, from cells as they are spelled; None if they are not so simple."""
    if reader.codes.declared.real_values(name):
        return None
    marks = MARKERS.union(reader.codes.words(name))
    is_known = [cell not in marks for cell in cells]
    text = _joined(list(compress(cells, is_known)), reader.decimal)
    if text is None:
        return None
    has_fractions = bool(re.search("[^-0-9\n]", text))
    values = np.zeros(len(cells), float if has_fractions else np.int64)
    values[is_known] = text.replace(reader.decimal, ".").split()
    gaps = np.logical_not(is_known)
    if reader.codes:
        numbers = np.where(gaps, np.nan, values)
        is_code = np.isin(numbers, reader.codes.numbers(name, numbers))
        gaps |= is_code
        rest_is_whole = not re.search("[^-0-9]", "".join(compress(cells, ~gaps)))
        if is_code.any() and has_fractions and rest_is_whole:  # Only a code had decimals.
            return None
    reader.markers.note_bare_numbers(name, set(compress(cells, gaps)))
    if has_fractions:
        return np.where(gaps, np.nan, values)
    return IntegerArray(values, gaps)


def put_bare_fills(
    cells: list[pd.Series],
    layout: TableLayout,
    decimal: str,
    frame: pd.DataFrame,
    filled: pd.DataFrame,
) -> set[int]:
    """Fill, in `cells`, the columns whose observed cells are bare numbers. Give their positions."""
    done = set()
    is_known = frame.notna().to_numpy()
    for name, position in layout.positions.items():
        column = filled[name]
        spelled = cells[position].to_numpy(object, copy=True)
        is_observed = is_known[:, frame.columns.get_loc(name)]
        text = _joined(spelled[layout.rows[is_observed]].tolist(), decimal)
        if text is None or column.dtype.kind not in "fi":
            continue
        # Only an observed decimal comma without quotes shows that a fill's needs none.
        if decimal == "," and decimal not in text:
            continue
        is_filled = ~is_observed & ~pd.isna(column.array)
        fills = np.asarray(column.array[is_filled]).tolist()
        if column.dtype.kind == "f":
            fractions = re.findall(f"[{decimal}]([0-9]*)", text)
            fills = rounded(fills, max(map(len, fractions), default=0))
        spelled[layout.rows[is_filled]] = [str(fill).replace(".", decimal) for fill in fills]
        cells[position] = pd.Series(spelled, cells[position].index, STRING)
        done.add(position)
    return done


def _joined(cells: list[str], decimal: str) -> str | None:
    """One cell a line, if there are any and all are bare numbers."""
    text = "\n".join([*map(str, cells), ""])
    return text if text.count("\n") == len(cells) and _lines(decimal).fullmatch(text) else None


@cache
def _lines(decimal: str) -> re.Pattern[str]:
    return re.compile(f"(?:{WHOLE}(?:[{decimal}][0-9]+)?(?:[eE][-+]?[0-9]{{1,2}})?\n)+")
