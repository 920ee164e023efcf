"""Find the table in a grid: its header, its data rows and its named columns.

`rows` are positions in the grid, and `used` says which of the grid's cells are not blank.
"""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from statistics import median_high

import numpy as np

from mcr_core import MCRError
from mcr_tabular.files import formats
from mcr_tabular.files.columns import MARKERS
from mcr_tabular.files.grid import CellGrid, is_quoted
from mcr_tabular.files.numbers import NUMBER
from mcr_tabular.files.remarks import without_remarks
from mcr_tabular.files.units import holds_units, is_toa5

#: The rows that are looked at to tell titles and the header from data.
SAMPLE_ROWS = 100
KEY_NAME = re.compile(r"(?i)(^|[\W_])(id|name|date|time)$")


@dataclass
class TableLayout:
    """Where a table lies in its grid."""

    header: int | None  # None in the later parts of a file.
    rows: np.ndarray  # The grid's row for each row of the frame.
    positions: dict[str, int]  # The grid's column for each column of the frame.
    has_row_names: bool  # R and pandas write them in a first column that has no name.
    width: int  # Of the first part, blank columns included.
    units: dict[str, str] = field(default_factory=dict)  # From a row under the header.


def find_layout(grid: CellGrid, is_last: bool, notes: list[str]) -> tuple[CellGrid, TableLayout]:
    """The layout of a file's first part, and its grid with each name above its column."""
    used = _used(grid)
    header, rows = _find_header(grid, used, is_last, notes)
    unit_row = None
    is_campbell = is_toa5(grid, int(used.any(axis=1).argmax()))
    if is_campbell or holds_units(grid, rows):
        unit_row = header + 1 if is_campbell else rows[0]
        notes.append(f"The units on {grid.place(unit_row)} are not read as data.")
        rows = rows[rows > unit_row + is_campbell]
    if not len(rows):
        raise MCRError(f"It has a header on {grid.place(header)} but no rows. Add the data.")
    if _lacks_a_name(grid, header, rows, used) and _are_row_names(grid, header, rows):
        notes.append(
            "The header is one field shorter than the rows, so the first field is read as a row's "
            "name, as R writes it."
        )
        grid = replace(grid, cells=grid.cells.copy())
        grid.cells.iloc[header] = grid.cells.iloc[header].shift().array

    columns = _samples(grid, header, rows)
    names = [column[0] for column in columns]
    if _starts_with_data(columns):
        number = next(name for name in names if NUMBER.fullmatch(name))
        raise MCRError(
            f"There seems to be no header: {grid.place(header)} holds numbers such as "
            f"{number!r}. Add a row of names that are not numbers."
        )
    check_names(name for name in names if name)
    positions = {name: position for position, name in enumerate(names) if name}
    _check_unnamed(grid, rows, used, positions)
    if len(names) == 1 and grid.stored is None:
        notes.append("The file is read as one column. If it has more, pass --separator.")

    rows = _without_headers(grid, rows, positions, notes)
    rows = _with_blanks(grid, rows, header + 1 if unit_row is None else rows[0], used, notes)
    has_row_names = not names[0] and used[rows, 0].any()
    # A title or a remark may have more separators than the table.
    has_cell = grid.cells.notna().to_numpy()[np.r_[header, rows]]
    width = int(np.flatnonzero(has_cell.any(axis=0))[-1]) + 1
    units = {}
    if unit_row is not None:
        texts = [text[0] for text in grid.texts(np.array([unit_row]))]
        units = {name: texts[position] for name, position in positions.items()}
    return grid, TableLayout(header, rows, positions, has_row_names, width, units)


def continue_layout(
    layout: TableLayout, grid: CellGrid, is_last: bool, notes: list[str]
) -> TableLayout:
    """The layout of a later part of the same file."""
    used = _used(grid)
    rows = without_remarks(grid, np.flatnonzero(used.any(axis=1)), used, is_last, notes)
    _check_unnamed(grid, rows, used, layout.positions)
    rows = _without_headers(grid, rows, layout.positions, notes)
    rows = _with_blanks(grid, rows, 0, used, notes)
    return replace(layout, header=None, rows=rows)


def check_names(names: Iterable[str]) -> None:
    """Refuse names that are repeated, or too many."""
    counts = Counter(names)
    formats.check_width(len(counts))
    for name, count in counts.items():
        if count > 1:
            raise MCRError(f"{count} columns are named {name!r}. Give each a name of its own.")


def _used(grid: CellGrid) -> np.ndarray:
    return np.column_stack([text != "" for text in grid.texts()])


def _find_header(
    grid: CellGrid, used: np.ndarray, is_last: bool, notes: list[str]
) -> tuple[int, np.ndarray]:
    """The header's row, and the rows below it that are neither blank nor remarks."""
    nonblank = np.flatnonzero(used.any(axis=1))
    if not len(nonblank):
        raise MCRError("It is empty. Give a file with a header and rows of data.")
    n_titles = _count_titles(used[nonblank[:SAMPLE_ROWS]])
    if len(nonblank) > 1 and is_toa5(grid, nonblank[0]):
        n_titles = 1
    header = nonblank[n_titles]
    notes_on_remarks: list[str] = []
    rows = without_remarks(grid, nonblank[n_titles + 1 :], used, is_last, notes_on_remarks)
    if n_titles and _starts_with_data(_samples(grid, header, rows)):
        # The last title may be R's header, which is one field short.
        last_title = nonblank[n_titles - 1]
        below_title = np.r_[header, rows]
        if _lacks_a_name(grid, last_title, below_title, used):
            header = last_title
            rows = below_title
    if header != nonblank[0]:
        notes.append(f"The header is {grid.place(header)}; what is above it is read as a title.")
    notes += notes_on_remarks
    return header, rows


def _check_unnamed(
    grid: CellGrid, rows: np.ndarray, used: np.ndarray, named: dict[str, int]
) -> None:
    """Refuse a value in a column with no name, except in the first, which may name the rows."""
    for position in sorted(set(range(1, used.shape[1])) - set(named.values())):
        extra = rows[used[rows, position]]
        if len(extra):
            raise MCRError(
                f"{grid.text(position, extra).iloc[0]!r} on {grid.place(extra[0])} is in column "
                f"{position + 1}, which has no name in the header. Name the column, "
                "quote any value that holds the separator, or pass another --separator. If the "
                "first field is a row's name, start the header with a separator."
            )


def _without_headers(
    grid: CellGrid, rows: np.ndarray, named: dict[str, int], notes: list[str]
) -> np.ndarray:
    """The rows, without the repeats of the header that files joined end to end have."""
    repeats = rows
    for name, position in named.items():
        repeats = repeats[(grid.text(position, repeats) == name).to_numpy()]
        if not len(repeats):
            return rows
    records = np.setdiff1d(rows, repeats)
    # Only a word in a column of numbers shows that such a row is no record.
    if not any(
        grid.text(position, records[:SAMPLE_ROWS]).str.fullmatch(NUMBER.pattern).any()
        for name, position in named.items()
        if not NUMBER.fullmatch(name)
    ):
        return rows
    notes.append(f"Repeats of the header, such as {grid.place(repeats[0])}, are not read as data.")
    return records


def _with_blanks(
    grid: CellGrid, rows: np.ndarray, start: int, used: np.ndarray, notes: list[str]
) -> np.ndarray:
    """Blank rows among the records are spacing, except in a single column, where they are gaps."""
    if not len(rows):
        return rows
    blanks = start + np.flatnonzero(~used[start : rows[-1]].any(axis=1))
    if used.shape[1] > 1:
        # A row of bare separators is also how programs write a record with no value.
        has_separator = grid.cells[1].notna().to_numpy()[blanks]
        may_be_records = blanks[has_separator & (blanks > rows[0])]
        if len(may_be_records):
            notes.append(
                f"Blank rows, such as {grid.place(may_be_records[0])}, are not read as data. To "
                "have one filled, write NA in it."
            )
        return rows
    is_double_spaced = len(rows) > 2 and (np.diff(rows) == 2).all()
    if not is_double_spaced:
        rows = np.union1d(rows, blanks)
    quoted = np.flatnonzero(grid.cells[0] == '""')  # as pandas writes a gap, even in the last row
    return np.union1d(rows, quoted[quoted >= start])


def _count_titles(used: np.ndarray) -> int:
    """The number of rows above the header, which stop well short of the table's right edge."""
    first_column = used.any(axis=0).argmax()
    used = used[:, first_column:]
    extents = used.shape[1] - used[:, ::-1].argmax(axis=1)
    lower_half = extents[len(extents) // 2 :]
    edge = max(median_high(lower_half), min(2, extents.max()))
    # A header that lacks only its last name is still the header, and is refused as such.
    is_nearly_full = used.sum(axis=1) >= max(3, edge - 1)
    return int(((extents >= edge) | is_nearly_full).argmax())


def _samples(grid: CellGrid, header: int, rows: np.ndarray) -> list[list[str]]:
    """For each column, the text of the header and of the first rows."""
    sample = np.r_[header, rows[:SAMPLE_ROWS]]
    return [text.tolist() for text in grid.texts(sample)]


def _lacks_a_name(grid: CellGrid, header: int, rows: np.ndarray, used: np.ndarray) -> bool:
    """Whether each row has one field more than the header, as from R's write.table."""
    n_names = grid.cells.iloc[header].count()
    return bool(
        n_names < used.shape[1]
        and used[header, :n_names].all()
        and (grid.cells.count(axis=1).to_numpy()[rows] == n_names + 1).all()
        and used[rows, n_names].any()
        and used[rows, 0].all()
        and grid.text(0, rows).is_unique
    )


def _are_row_names(grid: CellGrid, header: int, rows: np.ndarray) -> bool:
    """Whether that extra field is the first, and names the row, rather than an unnamed last one."""
    if is_quoted(grid.cells[0].iloc[rows]).all():  # R quotes them unless it is told not to.
        return True
    firsts = grid.text(0, rows)
    if firsts.str.fullmatch(r"-?[0-9]+[-/.,:][0-9].*").all():  # measurements, dates or times
        return False
    is_key = KEY_NAME.search(grid.text(0, slice(header, header + 1)).item())
    seconds = grid.text(1, rows)
    return not is_key or (seconds.is_unique and not seconds.str.contains("[.,]").any())


def _starts_with_data(columns: list[list[str]]) -> bool:
    """Whether the first row has numbers just where the rows below do."""
    heads = []
    for head, *cells in columns:
        is_number = [bool(NUMBER.fullmatch(cell)) for cell in cells if cell not in MARKERS]
        if NUMBER.fullmatch(head):
            heads.append(head)
        elif head not in MARKERS and 2 * sum(is_number) > len(is_number):
            return False
    if not heads or not all(re.fullmatch(r"\d+(\.\d+)?", head) for head in heads):
        return bool(heads)
    # Years, wavelengths and 0, 1, 2 are names.
    values = np.array(heads, dtype=float)
    steps = np.diff(values)
    years = np.isin(values, range(1900, 2101)).all()
    counted = len(values) > 1 and values[0] == 0 and (steps == 1).all()
    ordered = (steps > 0).all() or (steps < 0).all()
    return not (ordered and (years or counted or len(values) > 5))
