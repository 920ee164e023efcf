"""Every cell of a text file or a sheet, spelled as in a text file."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.extensions import ExtensionArray

# Held in Arrow buffers, so a cell costs its bytes and not a Python object.
STRING = pd.StringDtype("pyarrow", na_value=np.nan)
# With more columns than this, and no more rows than that, a grid is handled in blocks of columns.
WIDE_COLUMNS = 200
SHORT_ROWS = 2000
# A cell in quotes, within which a quote is doubled.
QUOTED = r'"[^"]*(?:""[^"]*)*"'


@dataclass
class CellGrid:
    """Title, header, blank and data rows alike, so that all can be written back."""

    cells: pd.DataFrame  # With their quotes and padding; NaN where a row stops short.
    lines: np.ndarray  # The line, or the row of the sheet, where each row starts.
    line_ends: pd.Series | str = "\n"
    separator: str = ","
    has_bom: bool = False
    stored: pd.DataFrame | None = None  # A sheet's own numbers, dates and strings.
    merged: Sequence[tuple[slice, slice]] = ()  # Rows and columns that show their first cell.
    encoding: str = "utf-8"

    def take(self, rows: np.ndarray) -> "CellGrid":
        """Some of its rows, to be written."""
        ends = self.line_ends if isinstance(self.line_ends, str) else self.line_ends.iloc[rows]
        return replace(self, cells=self.cells.iloc[rows], lines=self.lines[rows], line_ends=ends)

    def unmerged(self, rows: np.ndarray | None = None) -> "CellGrid":
        """With a merged cell's value in each cell of `rows` that it covers.

        Without `rows`, only merges down one column count: one across columns may be a title.
        """
        if not self.merged or self.stored is None:
            return self
        cells = self.cells.to_numpy(object, copy=True)
        stored = self.stored.to_numpy(object, copy=True)
        is_blank = (cells == "").all(axis=1)
        all_rows = np.arange(len(cells))
        is_chosen = np.isin(all_rows, all_rows if rows is None else rows)
        for down, across in self.merged:
            if rows is None and across.stop - across.start != 1:
                continue
            for block in (cells[down, across], stored[down, across]):
                block[is_chosen[down]] = block[:1, :1]
        # A row that is merged with the one above in all its columns only makes that one taller.
        is_copy = np.r_[False, (cells[1:] == cells[:-1]).all(axis=1)]
        taller = is_blank & is_copy & ((cells != "").sum(axis=1) > 1)
        cells[taller] = ""
        stored[taller] = ""
        return replace(
            self, cells=pd.DataFrame(cells, dtype=STRING), stored=pd.DataFrame(stored, dtype=object)
        )

    def text(self, position: int, rows: np.ndarray | slice = slice(None)) -> pd.Series:
        """What a column says, free of quotes and padding, indexed by row of the grid."""
        return unquote(self.cells[position].iloc[rows].fillna(""))

    def texts(
        self, rows: np.ndarray | slice = slice(None)
    ) -> Iterator[np.ndarray | ExtensionArray]:
        """The `text` of each column, as an array."""
        if not self.is_wide:
            yield from (self.text(position, rows).array for position in self.cells)
            return
        for start in range(0, self.cells.shape[1], WIDE_COLUMNS):
            cells = self.cells.iloc[:, start : start + WIDE_COLUMNS].to_numpy(object)[rows].T
            text = unquote(pd.Series(cells.ravel(), dtype=STRING).fillna(""))
            yield from text.to_numpy(object).reshape(cells.shape)

    @property
    def is_wide(self) -> bool:
        """Whether there are many columns, each too short to repay the calls to pandas."""
        return self.cells.shape[1] > WIDE_COLUMNS and len(self.cells) <= SHORT_ROWS

    def place(self, row: int) -> str:
        """Where a row is, for messages: "line 12" of a text file, or "row 12" of a sheet."""
        unit = "line" if self.stored is None else "row"
        return f"{unit} {self.lines[row]}"


def utf8(cells: pd.Series) -> bytes:
    """All the cells' text, joined. A look at that is much quicker than one at each cell."""
    strings = pa.table({"": cells})[0].cast(pa.large_string()).combine_chunks()
    if not len(strings):
        return b""
    _, offsets, data = strings.buffers()
    boundaries = np.frombuffer(offsets, np.int64)
    start = boundaries[strings.offset]
    stop = boundaries[strings.offset + len(strings)]
    return data[start:stop].to_pybytes()


def is_quoted(cells: pd.Series) -> pd.Series:
    return cells.str.fullmatch(f" *{QUOTED} *")


def unquote(cells: pd.Series) -> pd.Series:
    """Drop quotes, and padding on either side of them."""
    text = np.frombuffer(utf8(cells), np.int8)
    if text.min(initial=127) > ord('"'):  # ASCII, with no space and no quote
        return cells
    cells = cells.str.strip()
    if not cells.str.startswith('"').any():  # Much faster than the expression.
        return cells
    inner = cells.str[1:-1].str.replace('""', '"', regex=False).str.strip()
    return cells.mask(is_quoted(cells), inner)


def quote(cells: pd.Series, separator: str, always: bool = False) -> pd.Series:
    """Put quotes around the cells that hold a quote, a line end or the separator, or around all."""
    needed = cells.str.contains(f'["\r\n{re.escape(separator)}]') | always
    if not needed.any():
        return cells
    return cells.mask(needed, '"' + cells.str.replace('"', '""', regex=False) + '"')
