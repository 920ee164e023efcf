"""Write a filled table in any format, changing nothing but the gaps that were filled."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from mcr_core import MCRError, OutputClaim, atomic_path, check_new_folder, location
from mcr_tabular.files import arrow, excel, filling, formats, labelled_writing, parquet, text
from mcr_tabular.files.grid import STRING, Grid, quote
from mcr_tabular.files.labelled import Labelled
from mcr_tabular.files.reading import Sheet, Table

Add = Callable[[Table, pd.DataFrame], None]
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
    with _naming(path):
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
    return path.suffix.lower() == ".parquet" if on_cluster and path.suffix else not path.suffix


def check_folder(path: Path, source: Path) -> None:
    with _naming(path):
        _check_place(path, source)
    check_new_folder(path)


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
            with _naming(self.path):
                self._add(table, filled)
            on_failure.pop_all()

    @contextmanager
    def _open(self, scratch: Path, table: Table) -> Iterator[Add]:
        with ExitStack() as stack:
            yield stack.enter_context(_writer(scratch, table))
            with _naming(self.path):
                stack.close()


@dataclass(frozen=True)
class FolderWriter:
    """Takes a table's parts in any order and in any process, as Parquet files of their own."""

    path: Path
    keys: Sequence[str] = ()  #: the columns that name its subfolders

    def claim(self, claim: OutputClaim, data: Path, n_draws: int) -> None:
        """Add this folder, and one for each draw, to a command's outputs."""
        with _naming(self.path):
            _check_place(self.path, data)
            # The draws are named after it, and are moved beside it from its working folder.
            if (target := self.path.resolve()).name != self.path.name:
                raise MCRError(f"It stands for {target}. Give that as the output.")
        claim.add_new_folder(self.path, n_draws, PART_FILE.fullmatch)

    def write(self, table: Table, filled: pd.DataFrame) -> None:
        with _naming(self.path):
            name = f"part-{table.offset:012}"
            parquet.write_part(_as_arrow(table, filled), self.path, name, self.keys)


def _check_place(path: Path, source: Path | None) -> None:
    if isinstance(path, Path):  # A URL's folders need not exist.
        if not path.parent.is_dir():
            raise MCRError(f"Create the folder {path.parent} first.")
        if not os.access(path.parent, os.W_OK):
            raise MCRError(f"The folder {path.parent} is read-only. Choose another.")
    if source and source.resolve() in path.resolve().parents:
        raise MCRError("It would become a part of the input. Choose another folder.")


@contextmanager
def _naming(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except MCRError as error:
        raise MCRError(f"Cannot write {path}. {error}") from error


@contextmanager
def _writer(path: Path, first: Table) -> Iterator[Add]:
    suffix, source = formats.format_of(path), first.source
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
            _stacking(_as_values, add_rows) as add,
        ):
            yield add
    else:
        separator = "\t" if suffix == ".tsv" else ","
        if sheet and suffix in (formats.format_of(first.path), ".txt"):
            separator = sheet.grid.separator
        with (
            text.text_writer(path, separator) as add_grid,
            _stacking(partial(_as_grid, separator=separator), add_grid) as add,
        ):
            yield add


@contextmanager
def _stacking(
    render: Callable[[Table, pd.DataFrame], Any], add_rows: Callable[[Any], None]
) -> Iterator[Add]:
    """Write rows that are not data only when they first come, and the footer last of all."""
    footer, reached = None, 0

    def add(table: Table, filled: pd.DataFrame) -> None:
        nonlocal footer, reached
        cells, sheet = render(table, filled), table.source
        if not isinstance(sheet, Sheet):
            rows, reached = np.arange(reached, len(filled) + 1), 1
        elif sheet.grid.lines[0] <= reached:
            rows = sheet.layout.rows
        else:
            rows, reached = np.arange(len(sheet.grid.cells)), sheet.grid.lines[0]
            if sheet.is_last:
                rows, below = np.split(rows, [sheet.layout.rows.max(initial=-1) + 1])
                footer = cells.take(below)
        add_rows(cells.take(rows))

    yield add
    if footer is not None:
        add_rows(footer)


def _as_arrow(table: Table, filled: pd.DataFrame) -> pa.Table:
    if isinstance(table.source, Sheet):
        return filling.as_arrow(table.source, filled)
    if isinstance(table.source, Labelled):
        return table.source.filled_values(table.frame, filled)
    return arrow.fill_table(table.source, table.frame, filled)


def _as_columns(table: Table, filled: pd.DataFrame, row_names: str = "") -> pa.Table:
    """An index that pandas stored without a name comes first, as in its own CSV files."""
    values = _as_arrow(table, filled)
    names = sorted(values.column_names, key=lambda name: name != arrow.ROW_NAMES)
    while row_names and row_names in names:
        row_names += "_"
    return values.select(names).rename_columns(
        [row_names if name == arrow.ROW_NAMES else name for name in names]
    )


def _as_values(table: Table, filled: pd.DataFrame) -> pd.DataFrame:
    if isinstance(table.source, Sheet):
        return filling.as_values(table.source, table.frame, filled)
    values = _as_columns(table, filled)
    columns = [[name, *values[name].to_pylist()] for name in values.column_names]
    return pd.DataFrame(dict(enumerate(columns)), dtype=object)


def _as_grid(table: Table, filled: pd.DataFrame, separator: str) -> Grid:
    if isinstance(table.source, Sheet):
        return filling.as_grid(table.source, table.frame, filled)
    values = _as_columns(table, filled)
    columns = [
        pd.concat([pd.Series([name], dtype=STRING), arrow.to_strings(values[name])]).array
        for name in values.column_names
    ]
    cells = pd.DataFrame(dict(enumerate(columns))).fillna("").apply(quote, separator=separator)
    return Grid(cells, np.arange(len(cells)) + 1, separator=separator)
