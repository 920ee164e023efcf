"""Find the records in each part of a text file or a worksheet."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd

from mcr_core import listed
from mcr_tabular.files import numbers
from mcr_tabular.files.grid import CellGrid
from mcr_tabular.files.layout import TableLayout, continue_layout, find_layout
from mcr_tabular.totals import MAX_COLUMNS, TotalsSearch, find_totals

#: Reads a file from its start, and gives each part with whether it is the last.
ReadGrids = Callable[[], Iterable[tuple[CellGrid, bool]]]


class SheetPart(NamedTuple):
    """One part of a text file, or a whole worksheet, before its columns are typed."""

    grid: CellGrid
    layout: TableLayout
    decimal: str
    is_last: bool

    def without(self, rows: np.ndarray | int) -> "SheetPart":
        """The same part, in which the records at these positions are no longer data."""
        return self._replace(layout=replace(self.layout, rows=np.delete(self.layout.rows, rows)))


def find_records(
    read_grids: ReadGrids, decimal: str | None, untyped: Collection[str], notes: list[str]
) -> Iterator[SheetPart]:
    """Each part with its layout. Columns in `untyped` have no say in the decimal mark."""
    read_parts = partial(_laid_out, read_grids, decimal, untyped)
    places: list[str] = []
    for part, totals in _with_totals(read_parts(notes), partial(read_parts, [])):
        places += map(part.grid.place, part.layout.rows[totals])
        if part.is_last and places:
            notes.append(
                f"Sums or means of other rows are on {listed(places)}. They are not read as data."
            )
        yield part.without(totals)


def _laid_out(
    read_grids: ReadGrids, decimal: str | None, untyped: Collection[str], notes: list[str]
) -> Iterator[SheetPart]:
    layout = None
    for grid, is_last in read_grids():
        if layout is None:
            grid, layout = find_layout(grid.unmerged(), is_last, notes)
            grid = grid.unmerged(layout.rows)
        else:
            layout = continue_layout(layout, grid, is_last, notes)
        decimal = decimal or _find_decimal(grid, layout, untyped)
        yield SheetPart(grid, layout, decimal, is_last)


def _find_decimal(grid: CellGrid, layout: TableLayout, untyped: Collection[str]) -> str:
    positions = (position for name, position in layout.positions.items() if name not in untyped)
    columns = (grid.text(position, layout.rows) for position in positions)
    return numbers.find_decimal(columns, grid.separator, grid.place)


def _with_totals(
    parts: Iterator[SheetPart], read_again: Callable[[], Iterator[SheetPart]]
) -> Iterator[tuple[SheetPart, np.ndarray]]:
    """Each part with the positions of the totals among its rows."""
    part = next(parts)
    numeric = _numeric_columns(part)
    frame = _figures(part, numeric)
    if part.is_last:
        yield part, find_totals(frame)
        return
    search = TotalsSearch(frame)
    top = frame.head(1).copy()
    # Only the whole file can show that its first row is a total, which is worth a second reading.
    starts_with_total = search.is_large(top) and _sums_up(top, read_again(), numeric)
    n_above = 1 if starts_with_total else 0
    totals = search.in_part(frame.iloc[n_above:], is_last=False)
    del frame  # This generator would hold it for as long as the file is read.
    yield part, np.r_[np.arange(n_above), n_above + totals]
    for part in parts:
        yield part, search.in_part(_figures(part, numeric), part.is_last)


def _sums_up(top: pd.DataFrame, parts: Iterator[SheetPart], numeric: set[int]) -> bool:
    """Whether `top`, the file's first record, is the total of all the others."""
    search = None
    for part in chain([next(parts).without(0)], parts):
        frame = _figures(part, numeric)
        search = search or TotalsSearch(frame)
        search.in_part(frame, part.is_last)
    return search is not None and search.is_grand_total(top)


def _numeric_columns(part: SheetPart, *, sample_rows: int = 200) -> set[int]:
    """The columns that have more numbers than distinct words, such as labels and marks of gaps."""
    rows = part.layout.rows[:: len(part.layout.rows) // sample_rows + 1]
    found = set()
    for position in _positions(part):
        cells = part.grid.text(position, rows).tolist()
        words = [cell for cell in cells if not numbers.NUMBER.fullmatch(cell)]
        if len(cells) - len(words) >= max(len(set(words) - {""}), 1):
            found.add(position)
    return found


def _figures(part: SheetPart, numeric: set[int]) -> pd.DataFrame:
    """The rows, typed just enough to add them up. A total's label may stand among numbers."""
    columns = {}
    for position in _positions(part):
        cells = part.grid.text(position, part.layout.rows)
        if position in numeric:
            columns[position] = numbers.figures(cells, part.decimal)
        else:
            columns[position] = cells.where(cells != "")
    return pd.DataFrame(columns)


def _positions(part: SheetPart) -> list[int]:
    return list(part.layout.positions.values())[:MAX_COLUMNS]
