"""Shortcuts for a sheet of many short columns, where pandas' cost a column is nearly all the time.

They take only columns of bare numbers, and give what the general code gives.
"""

import re
from functools import cache
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from mcr_tabular.files.columns import MARKERS, ColumnReader
from mcr_tabular.files.grid import STRING
from mcr_tabular.files.layout import Layout
from mcr_tabular.files.numbers import rounded

WHOLE = "-?(?:0|[1-9][0-9]{0,17})"


def read_bare(reader: ColumnReader, name: str, cells: list[str]) -> Any:
    """As `ColumnReader.read`, from cells as they are spelled; None if they are not so simple."""
    if reader.codes.declared.real_values(name):
        return None
    words = MARKERS.union(reader.codes.words(name))
    known = [cell not in words for cell in cells]
    if (text := _joined(list(compress(cells, known)), reader.decimal)) is None:
        return None
    digits = text.replace(reader.decimal, ".").split()
    values = np.zeros(len(cells), float if re.search("[^-0-9\n]", text) else np.int64)
    values[known], gaps = digits, np.logical_not(known)
    if reader.codes:
        numbers = np.where(gaps, np.nan, values)
        is_code = np.isin(numbers, reader.codes.numbers(name, numbers))
        gaps |= is_code
        is_whole = not re.search("[^-0-9]", "".join(compress(cells, ~gaps)))
        if is_code.any() and values.dtype == float and is_whole:  # Only a code had decimals.
            return None
    reader.markers.note_bare_numbers(name, set(compress(cells, gaps)))
    if values.dtype == float:
        return np.where(gaps, np.nan, values)
    return pd.arrays.IntegerArray(values, gaps)


def put_bare_fills(
    cells: list[pd.Series], layout: Layout, decimal: str, frame: pd.DataFrame, filled: pd.DataFrame
) -> set[int]:
    """Fill the columns whose observed cells are bare numbers, and return their places."""
    done, known = set(), frame.notna().to_numpy()
    for name, position in layout.positions.items():
        spelled, own = cells[position].to_numpy(object, copy=True), filled[name]
        observed = known[:, frame.columns.get_loc(name)]
        text = _joined(spelled[layout.rows[observed]].tolist(), decimal)
        # Only a bare decimal mark shows that a fill's needs no quotes.
        if text is None or own.dtype.kind not in "fi" or (decimal == "," and decimal not in text):
            continue
        gaps = ~observed & ~pd.isna(own.array)
        fills = np.asarray(own.array[gaps]).tolist()
        if own.dtype.kind == "f":
            fractions = re.findall(f"[{decimal}]([0-9]*)", text)
            fills = rounded(fills, max(map(len, fractions), default=0))
        spelled[layout.rows[gaps]] = [
            f"{'-' * (x < 0)}{abs(x)}".replace(".", decimal) for x in fills
        ]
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
