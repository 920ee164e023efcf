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
from mcr_tabular.files.grid import CellGrid, is_quoted
from mcr_tabular.files.labelled import Labelled
from mcr_tabular.files.layout import TableLayout
from mcr_tabular.files.markers import Markers, Verdict
from mcr_tabular.files.parquet import ParquetTable
from mcr_tabular.files.sheets import ReadGrids, find_records
from mcr_tabular.files.wide import read_bare
from mcr_tabular.schema import Declared, name_key

#: The cells that are kept of each column, to show how the file spells it.
EXAMPLES = 100


@dataclass
class Sheet:
    """A text file or a worksheet, and where the table lies in it."""

    grid: CellGrid
    layout: TableLayout
    decimal: str
    name: str | None  # Of the worksheet.
    examples: dict[int, pd.Series]  # How the file spells each column, for a part that lacks it.
    is_last: bool  # Whether this is the file's last part.


Source: TypeAlias = Sheet | Labelled | pa.Table


@dataclass
class Table:
    """A file's table, or one part of it."""

    frame: pd.DataFrame  # The data rows, typed.
    notes: list[str]  # Choices made in reading that the user should hear of.
    path: Path
    source: Source  # All that was read, from which the output is made.
    offset: int = 0  # The data rows in earlier parts.

    @property
    def units(self) -> dict[str, str]:
        """Each column's unit, if the file has a row of them."""
        return self.source.layout.units if isinstance(self.source, Sheet) else {}

    def locate(self, row: int) -> str:
        """Where a row of `frame` is in the file, such as "line 12"."""
        if isinstance(self.source, Sheet):
            return self.source.grid.place(self.source.layout.rows[row])
        return f"row {self.offset + row + 1}"


@dataclass
class TableFile:
    """A table's file or folder, with the options for reading it.

    Parameters
    ----------
    path : Path
        A file in the format that its suffix names, or a folder of Parquet files. It may be a URL,
        from `location`.
    na : list of str
        More codes for gaps, each bare or as COLUMN=CODE.
    separator, decimal, sheet : str, optional
        Each is detected unless it is given.
    text_columns : list of str
        Columns that stay strings, whatever they look like.
    left_columns : list of str
        Columns that will not be filled. They stay strings where they would otherwise be refused.
    encoding : str, optional
        That of a text file, which is otherwise UTF-8. It overrules what a Stata, SPSS or SAS file
        declares.
    declared : Declared
        The kinds of columns, and the values that are no codes for gaps.
    saved_na : list of str
        As `na`, from a saved model. These may name columns that the table lacks.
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
    saved_na: Sequence[str] = ()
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
        with self._naming_the_file():
            if not (self.path.is_file() or self.path.is_dir()):
                raise MCRError("There is no such file. Check the path.")
            return self.path.is_dir() or formats.format_of(self.path) == ".parquet"

    @cached_property
    def parquet(self) -> ParquetTable:
        with self._naming_the_file():
            return ParquetTable(self.path, in_parts=True, notes=self.notes)

    def rows(self, start: int, stop: int) -> Table:
        """The rows from `start` up to `stop` of a Parquet table."""
        source = self.parquet
        with self._naming_the_file():
            table = source.rows(start, stop)
            frame = arrow.to_frame(table, self._reader, self.text_columns)
        return Table(frame, self.notes, self.path, table, start)

    def read(self, in_parts: bool) -> Iterator[Table]:
        """The whole table, or parts of a bounded size if it is text or Parquet."""
        if self.is_parquet:
            yield from self._read_parquet(in_parts)
            return
        with self._naming_the_file(), local_copy(self.path) as path:
            offset = 0
            for frame, source in self._read_local(path, in_parts):
                yield Table(frame, self.notes, self.path, source, offset)
                offset += len(frame)

    def _read_parquet(self, in_parts: bool) -> Iterator[Table]:
        if not in_parts:  # It is opened under the lower limit of a table in memory.
            with self._naming_the_file():
                self.parquet = ParquetTable(self.path, in_parts=False, notes=self.notes)
        n_rows = self.parquet.n_rows
        size = self.parquet.part_rows if in_parts else n_rows
        for start in range(0, n_rows, size):
            yield self.rows(start, start + size)

    def _read_local(self, path: Path, in_parts: bool) -> Iterable[tuple[pd.DataFrame, Source]]:
        suffix = formats.format_of(path)
        if suffix in formats.LABELLED:
            return [labelled.read_labelled(path, self._reader, self.text_columns, self.encoding)]
        if suffix in formats.TEXT:
            read_grids = partial(text.read_text, path, self.separator, in_parts, self.encoding)
            return self._sheet_parts(read_grids, self.decimal, name=None)
        grid, decimal, name = excel.read_sheet(path, self.sheet, self.decimal, self.notes)
        return self._sheet_parts(lambda: [(grid, True)], decimal, name)

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        """Start any error's message with the path, so that the message itself can say "it"."""
        try:
            yield
        except (MCRError, OSError) as error:
            raise MCRError(f"Cannot read {self.path}. {error}") from error

    @property
    def _reader(self) -> ColumnReader:
        """The reader for formats whose columns have types."""
        return ColumnReader(self.codes, ".", "row {}".format, self.notes)

    def _sheet_parts(
        self, read_grids: ReadGrids, decimal: str | None, name: str | None
    ) -> Iterator[tuple[pd.DataFrame, Source]]:
        untyped = {*self.text_columns, *self.left_columns}
        for part in find_records(read_grids, decimal, untyped, self.notes):
            sheet = Sheet(part.grid, part.layout, part.decimal, name, self.examples, part.is_last)
            yield self._typed(sheet), sheet

    def _typed(self, sheet: Sheet) -> pd.DataFrame:
        """The records of a text file or a worksheet, as a frame with a type for each column."""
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
            if position not in self.examples:
                known = rows[~pd.isna(column)]
                if len(known):
                    self.examples[position] = grid.cells[position].take(known[:EXAMPLES])
            columns[name] = column

        # Every word such as NA was made a gap. Put back those that the file shows to be values.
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
    file = TableFile(
        location(path),
        na=na,
        separator=separator,
        decimal=decimal,
        sheet=sheet,
        text_columns=text_columns,
        left_columns=left_columns,
        encoding=encoding,
        declared=declared or Declared(),
    )
    [table] = file.read(in_parts=False)
    return table
