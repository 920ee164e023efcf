"""Write a filled table in any format, changing nothing but the gaps that were filled."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa

from mcr_core import MCRError, OutputClaim, atomic_path, location
from mcr_tabular.files import arrow, excel, filling, formats, labelled_writing, parquet, text
from mcr_tabular.files.grid import STRING, CellGrid, quote
from mcr_tabular.files.labelled import Labelled
from mcr_tabular.files.reading import Sheet, Table

#: Adds a part of the input, with its filled frame, to an open output.
Add = Callable[[Table, pd.DataFrame], None]
#: The rows of a text file or of a worksheet, ready to be written.
Rendered = TypeVar("Rendered", CellGrid, pd.DataFrame)
#: What a `FolderWriter` writes, within its folder.
PART_FILE = re.compile(r"(.*/)?part-[0-9]{12}-[0-9]+\.parquet")


def check_output(
    path: str | os.PathLike[str], table: Table | None = None, *, source: Path | None = None
) -> None:
    """Refuse a path that cannot be written or, given the table's last part, that cannot take it.

    `source` is the input, if its table has not been read yet.
    """
    file = location(path)
    source = table.path if table else source
    with _naming_the_file(path):
        suffix = formats.format_of(file, formats.WRITABLE)
        if file.is_dir():
            raise MCRError("It is a folder. Give a file name.")
        _check_place(file, source)
        if source and _is_same_file(file, source):
            _check_replaceable(suffix)
        if table is None:
            return
        n_rows = table.offset + len(table.frame)
        n_columns = table.frame.shape[1]
        if suffix == ".xlsx":
            excel.check_shape(n_rows + 1, n_columns)
        elif suffix in formats.LABELLED:
            labelled_writing.check_shape(n_rows, n_columns)


def _is_same_file(first: Path, second: Path) -> bool:
    are_local = all(isinstance(path, Path) and path.exists() for path in (first, second))
    return first.samefile(second) if are_local else first == second


def _check_replaceable(suffix: str) -> None:
    """More than the places of the gaps would be lost, so not even --overwrite allows these."""
    if suffix == ".xlsx":
        lost = "formulas, formatting and other sheets"
    elif suffix in formats.LABELLED:
        lost = "missing codes and storage types"
    else:
        return
    raise MCRError(f"It is the input, whose {lost} would be lost. Choose another name.")


def is_folder(path: Path, on_cluster: bool) -> bool:
    """Whether an output is a folder of Parquet files, which workers can write side by side."""
    return not path.suffix or (on_cluster and path.suffix.lower() == ".parquet")


def write_table(table: Table, filled: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write `table` with the fills of `filled`, whose extra columns are added at the right."""
    with TableWriter(location(path)) as writer:
        writer.write(table, filled)


class TableWriter(ExitStack):
    """Takes a table's parts in order. The file appears when the `with` block ends well.

    A part that comes again, with other fills, adds only its data rows: titles, the header and
    footers are written once.
    """

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        self._add: Add | None = None

    def write(self, table: Table, filled: pd.DataFrame) -> None:
        check_output(self.path, table)
        # A failure ends this file at once, so that no other open file is blamed for it.
        with ExitStack() as on_failure:
            on_failure.push(self)
            if self._add is None:
                scratch = self.enter_context(atomic_path(self.path))
                self._add = self.enter_context(self._open(scratch, table))
            with _naming_the_file(self.path):
                self._add(table, filled)
            on_failure.pop_all()

    @contextmanager
    def _open(self, scratch: Path, table: Table) -> Iterator[Add]:
        with ExitStack() as stack:
            yield stack.enter_context(_writer(scratch, table))
            with _naming_the_file(self.path):
                stack.close()


@dataclass(frozen=True)
class FolderWriter:
    """Takes a table's parts in any order and in any process, as Parquet files of their own."""

    path: Path
    keys: Sequence[str] = ()  #: the columns that name its subfolders

    def claim(self, claim: OutputClaim, data: Path, n_draws: int) -> None:
        """Add this folder, and one for each draw, to a command's outputs."""
        with _naming_the_file(self.path):
            _check_place(self.path, data)
            # The draws are named after it, and are moved beside it from its working folder.
            target = self.path.resolve()
            if target.name != self.path.name:
                raise MCRError(f"It stands for {target}. Give that as the output.")
        claim.add_new_folder(self.path, n_draws, PART_FILE.fullmatch)

    def write(self, table: Table, filled: pd.DataFrame) -> None:
        with _naming_the_file(self.path):
            name = f"part-{table.offset:012}"
            parquet.write_part(_as_arrow(table, filled), self.path, name, self.keys)


def _check_place(path: Path, source: Path | None) -> None:
    """Refuse a path whose folder cannot be written, or that lies within the input."""
    if isinstance(path, Path):  # A URL's folders need not exist.
        if not path.parent.is_dir():
            raise MCRError(f"Create the folder {path.parent} first.")
        if not os.access(path.parent, os.W_OK):
            raise MCRError(f"The folder {path.parent} is read-only. Choose another.")
    if source and source.resolve() in path.resolve().parents:
        raise MCRError("It would become a part of the input. Choose another folder.")


@contextmanager
def _naming_the_file(path: str | os.PathLike[str]) -> Iterator[None]:
    """Start any error's message with the path, so that the message itself can say "it"."""
    try:
        yield
    except MCRError as error:
        raise MCRError(f"Cannot write {path}. {error}") from error


@contextmanager
def _writer(path: Path, first: Table) -> Iterator[Add]:
    """Open the format's writer. `first` is the input's first part, whose style the output takes."""
    suffix = formats.format_of(path)
    source = first.source
    sheet = source if isinstance(source, Sheet) else None
    if suffix == ".parquet":
        with parquet.parquet_writer(path) as add_table:
            yield lambda table, filled: add_table(_as_arrow(table, filled))
    elif suffix in formats.LABELLED:
        codebook = source if isinstance(source, Labelled) else None
        with labelled_writing.labelled_writer(path, codebook) as add_values:
            yield lambda table, filled: add_values(_as_columns(table, filled, "row"), table.frame)
    elif suffix == ".xlsx":
        with (
            excel.sheet_writer(path, sheet.name if sheet else None) as add_rows,
            _with_one_header(_as_values, add_rows) as add,
        ):
            yield add
    else:
        separator = "\t" if suffix == ".tsv" else ","
        if sheet and suffix in (formats.format_of(first.path), ".txt"):
            separator = sheet.grid.separator
        with (
            text.text_writer(path, separator) as add_grid,
            _with_one_header(partial(_as_grid, separator=separator), add_grid) as add,
        ):
            yield add


@contextmanager
def _with_one_header(
    render: Callable[[Table, pd.DataFrame], Rendered], add_rows: Callable[[Rendered], None]
) -> Iterator[Add]:
    """Write rows that are not data only when they first come, and the footer last of all.

    A part comes several times when draws are stacked in one file.
    """
    footer = None
    has_header = False
    latest_line = 0  # The line where the furthest part so far starts.

    def add(table: Table, filled: pd.DataFrame) -> None:
        nonlocal footer, has_header, latest_line
        cells = render(table, filled)
        sheet = table.source
        if not isinstance(sheet, Sheet):  # Its cells are a header and the records.
            rows = np.arange(1 if has_header else 0, len(filled) + 1)
            has_header = True
        elif sheet.grid.lines[0] <= latest_line:
            rows = sheet.layout.rows
        else:
            rows = np.arange(len(sheet.grid.cells))
            latest_line = sheet.grid.lines[0]
            if sheet.is_last:
                rows, below = np.split(rows, [sheet.layout.rows.max(initial=-1) + 1])
                footer = cells.take(below)
        add_rows(cells.take(rows))

    yield add
    if footer is not None:
        add_rows(footer)


def _as_arrow(table: Table, filled: pd.DataFrame) -> pa.Table:
    """The filled records as an Arrow table, from any input."""
    if isinstance(table.source, Sheet):
        return filling.as_arrow(table.source, filled)
    if isinstance(table.source, Labelled):
        return table.source.filled_values(table.frame, filled)
    return arrow.fill_table(table.source, table.frame, filled)


def _as_columns(table: Table, filled: pd.DataFrame, row_names: str = "") -> pa.Table:
    """As `_as_arrow`, with an unnamed pandas index first, under the name `row_names`."""
    values = _as_arrow(table, filled)
    names = sorted(values.column_names, key=lambda name: name != arrow.ROW_NAMES)
    while row_names and row_names in names:
        row_names += "_"
    return values.select(names).rename_columns(
        [row_names if name == arrow.ROW_NAMES else name for name in names]
    )


def _as_values(table: Table, filled: pd.DataFrame) -> pd.DataFrame:
    """The filled table as a worksheet's values, from any input."""
    if isinstance(table.source, Sheet):
        return filling.as_values(table.source, table.frame, filled)
    values = _as_columns(table, filled)
    columns = [[name, *values[name].to_pylist()] for name in values.column_names]
    return pd.DataFrame(dict(enumerate(columns)), dtype=object)


def _as_grid(table: Table, filled: pd.DataFrame, separator: str) -> CellGrid:
    """The filled table as cells of text, from any input."""
    if isinstance(table.source, Sheet):
        return filling.as_grid(table.source, table.frame, filled)
    values = _as_columns(table, filled)
    columns = [
        pd.concat([pd.Series([name], dtype=STRING), arrow.to_strings(values[name])]).array
        for name in values.column_names
    ]
    cells = pd.DataFrame(dict(enumerate(columns))).fillna("").apply(quote, separator=separator)
    return CellGrid(cells, np.arange(len(cells)) + 1, separator=separator)
