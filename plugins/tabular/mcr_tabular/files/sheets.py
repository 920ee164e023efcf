"""Find the records in each part of a text file or a worksheet."""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

from mcr_tabular.files import numbers
from mcr_tabular.files.grid import Grid
from mcr_tabular.files.layout import Layout, continue_layout, find_layout

#: Reads a file from its start, and gives each part with whether it is the last.
ReadGrids = Callable[[], Iterable[tuple[Grid, bool]]]


class SheetPart(NamedTuple):
    grid: Grid
    layout: Layout
    decimal: str
    is_last: bool


def find_records(
    read_grids: ReadGrids, decimal: str | None, untyped: Collection[str], notes: list[str]
) -> Iterator[SheetPart]:
    """Each part with its layout. Columns in `untyped` have no say in the decimal mark."""
    layout = None
    for grid, is_last in read_grids():
        if layout is None:
            grid, layout = find_layout(grid.unmerged(), is_last, notes)
            grid = grid.unmerged(layout.rows)
        else:
            layout = continue_layout(layout, grid, is_last, notes)
        decimal = decimal or _find_decimal(grid, layout, untyped)
        yield SheetPart(grid, layout, decimal, is_last)


def _find_decimal(grid: Grid, layout: Layout, untyped: Collection[str]) -> str:
    positions = (position for name, position in layout.positions.items() if name not in untyped)
    columns = (grid.text(position, layout.rows) for position in positions)
    return numbers.find_decimal(columns, grid.separator, grid.place)
