"""Read a table file into typed frames, keeping what is needed to write it back."""

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TypeAlias

import pandas as pd
import pyarrow as pa

from mcr_core import MCRError, local_copy, location
from mcr_tabular.files import arrow, excel, formats, labelled, text
from mcr_tabular.files.columns import ColumnReader
from mcr_tabular.files.given_codes import GivenCodes
from mcr_tabular.files.grid import Grid, is_quoted
from mcr_tabular.files.labelled import Labelled
from mcr_tabular.files.layout import Layout
from mcr_tabular.files.markers import Markers, Verdict
from mcr_tabular.files.parquet import ParquetTable
from mcr_tabular.files.sheets import ReadGrids, find_records
from mcr_tabular.files.wide import read_bare
from mcr_tabular.schema import Declared, name_key

EXAMPLES = 100


@dataclass
class Sheet:
    """A text file or a worksheet, and where the table lies in it."""

    grid: Grid
    layout: Layout
    decimal: str
    name: str | None
    examples: dict[int, pd.Series]  # How the file spells each column, for a part that lacks it.
    is_last: bool


Source: TypeAlias = Sheet | Labelled | pa.Table


@dataclass
class Table:
    """A file's table, or one part of it."""

    frame: pd.DataFrame  # The data rows, typed.
    notes: list[str]  # Choices made in reading that the user should hear of.
    path: Path
    source: Source
    offset: int = 0  # The data rows in earlier parts.

    def locate(self, row: int) -> str:
        """Where a row of `frame` is in the file, such as "line 12"."""
        if isinstance(self.source, Sheet):
            return self.source.grid.place(self.source.layout.rows[row])
        return f"row {self.offset + row + 1}"


@dataclass
class TableFile:
    """A table in the format that the suffix of `path` names, or a folder of Parquet files.
    The path may be a URL, from `location`.

    `na` has more codes for gaps, each bare or as COLUMN=CODE, and `declared` has the values that
    are none. `separator`, `decimal` and `sheet` are detected
    unless given. Columns named in `text_columns` stay strings, whatever they look like;
    those in `left_columns` do where they would otherwise be refused. `encoding` is that of a
    text file, which is otherwise UTF-8, or overrules what a Stata, SPSS or SAS file declares.
    """

    path: Path
    na: Sequence[str] = ()
    separator: str | None = None
    decimal: str | None = None
    sheet: str | None = None
    text_columns: Collection[str] = ()
    left_columns: Collection[str] = ()
    encoding: str | None = None
    declared: Declared = field(default_factory=Declared)
    saved_na: Sequence[str] = ()  # The codes that a model remembers.
    # What one part shows holds for all that are read after it.
    notes: list[str] = field(default_factory=list, init=False)
    markers: Markers = field(default_factory=Markers, init=False)
    examples: dict[int, pd.Series] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise MCRError(f"--decimal takes '.' or ',', not {self.decimal!r}.")
        if self.encoding is not None:
            self.encoding = text.standard_encoding(self.encoding)

    @cached_property
    def codes(self) -> GivenCodes:
        return GivenCodes(self.na, self.declared, self.left_columns, self.saved_na)

    @cached_property
    def is_parquet(self) -> bool:
        with self._naming():
            if not (self.path.is_file() or self.path.is_dir()):
                raise MCRError("There is no such file. Check the path.")
            return self.path.is_dir() or formats.format_of(self.path) == ".parquet"

    @cached_property
    def parquet(self) -> ParquetTable:
        with self._naming():
            return ParquetTable(self.path, True, self.notes)

    def rows(self, start: int, stop: int) -> Table:
        """Any part of a Parquet table."""
        source = self.parquet
        with self._naming():
            table = source.rows(start, stop)
            frame = arrow.to_frame(table, self._reader, self.text_columns)
        return Table(frame, self.notes, self.path, table, start)

    def read(self, in_parts: bool) -> Iterator[Table]:
        """The whole table, or parts of a bounded size if it is text or Parquet."""
        if self.is_parquet:
            if not in_parts:
                with self._naming():
                    self.parquet = ParquetTable(self.path, False, self.notes)
            n_rows = self.parquet.n_rows
            size = self.parquet.part_rows if in_parts else n_rows
            yield from (self.rows(start, start + size) for start in range(0, n_rows, size))
            return
        with self._naming(), local_copy(self.path) as path:
            parts: Iterable[tuple[pd.DataFrame, Source]]
            if (suffix := formats.format_of(path)) in formats.LABELLED:
                parts = [
                    labelled.read_labelled(path, self._reader, self.text_columns, self.encoding)
                ]
            elif suffix in formats.TEXT:
                read_grids = partial(text.read_text, path, self.separator, in_parts, self.encoding)
                parts = self._sheet_parts(read_grids, self.decimal, None)
            else:
                grid, mark, name = excel.read_sheet(path, self.sheet, self.decimal, self.notes)
                parts = self._sheet_parts(lambda: [(grid, True)], mark, name)
            offset = 0
            for frame, source in parts:
                yield Table(frame, self.notes, self.path, source, offset)
                offset += len(frame)

    @contextmanager
    def _naming(self) -> Iterator[None]:
        try:
            yield
        except (MCRError, OSError) as error:
            raise MCRError(f"Cannot read {self.path}. {error}") from error

    @property
    def _reader(self) -> ColumnReader:
        return ColumnReader(self.codes, ".", "row {}".format, self.notes)

    def _sheet_parts(
        self, read_grids: ReadGrids, decimal: str | None, name: str | None
    ) -> Iterator[tuple[pd.DataFrame, Source]]:
        untyped = {*self.text_columns, *self.left_columns}
        for part in find_records(read_grids, decimal, untyped, self.notes):
            sheet = Sheet(part.grid, part.layout, part.decimal, name, self.examples, part.is_last)
            yield self._typed(sheet), sheet

    def _typed(self, sheet: Sheet) -> pd.DataFrame:
        grid = sheet.grid
        rows = sheet.layout.rows
        positions = sheet.layout.positions
        reader = ColumnReader(self.codes, sheet.decimal, grid.place, self.notes, self.markers)
        self.codes.check_columns(positions)
        texts = set(map(name_key, self.text_columns))

        def quoted(name: str) -> pd.Series:
            return is_quoted(grid.cells[positions[name]].iloc[rows].fillna(""))

        columns = {}
        for name, position in positions.items():
            as_text = name_key(name) in texts
            column = None
            if grid.is_wide and not as_text:
                spelled = grid.cells[position].to_numpy(object)[rows].tolist()
                column = read_bare(reader, name, spelled)
            if column is None:
                cells = grid.text(position, rows)
                column = reader.read(name, cells, as_text, partial(quoted, name)).array
            if position not in self.examples and len(known := rows[~pd.isna(column)]):
                self.examples[position] = grid.cells[position].take(known[:EXAMPLES])
            columns[name] = column
        for (name, word), verdict in self.markers.kept().items():
            cells = grid.text(positions[name], rows)
            is_value = cells == word
            if verdict == Verdict.VALUE_IF_QUOTED:
                is_value &= quoted(name)
            if is_value.any():
                columns[name] = cells.where(is_value | ~pd.isna(columns[name])).array
        if sheet.is_last:
            self.notes += self.markers.conclude(self.codes.is_left)
        return pd.DataFrame(columns, copy=grid.is_wide)  # a copy joins the floats in one block


def read_table(
    path: str | os.PathLike[str],
    na: Sequence[str] = (),
    separator: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    text_columns: Collection[str] = (),
    left_columns: Collection[str] = (),
    encoding: str | None = None,
    declared: Declared | None = None,
) -> Table:
    """A whole table in memory. The arguments are those of `TableFile`."""
    options = na, separator, decimal, sheet, text_columns, left_columns, encoding
    file = TableFile(location(path), *options, declared or Declared())
    [table] = file.read(in_parts=False)
    return table
