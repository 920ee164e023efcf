"""Read a sheet of a workbook, and write one."""

import datetime as dt
import io
import math
import re
import shlex
import traceback
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import numpy as np
import pandas as pd
import xlsxwriter
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum
from xlsxwriter.exceptions import FileCreateError
from xlsxwriter.format import Format
from xlsxwriter.worksheet import Worksheet

from mcr_core import MCRError
from mcr_tabular.files import formats, numbers, workbook_xml
from mcr_tabular.files.grid import STRING, CellGrid, quote

# Excel's limits for a sheet, and for the text of a cell.
MAX_ROWS = 1_048_576
MAX_COLUMNS = 16_384
MAX_CHARACTERS = 32_767
EXACT_BELOW = 10**15  # Excel keeps 15 digits.
DATE_FORMATS = {
    dt.datetime: "yyyy-mm-dd hh:mm:ss",
    dt.date: "yyyy-mm-dd",
    dt.time: "hh:mm:ss",
    dt.timedelta: "[h]:mm:ss",
}


def read_sheet(
    path: Path, name: str | None, decimal: str | None, notes: list[str]
) -> tuple[CellGrid, str, str]:
    """The sheet's cells, the decimal mark that they are spelled with, and the sheet's name."""
    try:
        is_zip = zipfile.is_zipfile(path)
        if is_zip:
            with zipfile.ZipFile(path) as archive:
                formats.check_size(n_bytes=sum(part.file_size for part in archive.infolist()))
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            # calamine gives the merges of every format but OpenDocument.
            has_merges = not (is_zip and workbook_xml.is_opendocument(path))
            load = partial(book.get_sheet_by_name, load_merged_cells=has_merges)
            sheet = _choose_sheet(book, load, name, notes)
        formats.check_width(sheet.width)
        in_xml = workbook_xml.inspect_sheet(path, sheet.name) if is_zip else None
    except (CalamineError, zipfile.BadZipFile, ParseError, KeyError) as error:
        raise MCRError(
            f"It cannot be opened as a workbook ({error}). Save it again, with no password."
        ) from error
    formats.check_size(n_cells=(sheet.total_height + 1) * (sheet.total_width + 1))
    stored = pd.DataFrame(sheet.to_python(skip_empty_area=False), dtype=object)
    if stored.empty:
        raise MCRError(f"Sheet {sheet.name!r} is empty. Choose another with --sheet.")

    spans = sheet.merged_cell_ranges if in_xml is None else in_xml
    merged = [
        (slice(top, bottom + 1), slice(left, right + 1)) for (top, left), (bottom, right) in spans
    ]

    # Only numbers typed as text have a decimal mark; real ones are spelled to match.
    typed = (cells[cells.map(type).isin([str])].astype(STRING) for _, cells in stored.items())
    stripped = (cells.str.strip() for cells in typed)
    mark = decimal or numbers.find_decimal(stripped, ",", lambda row: f"row {row + 1}")
    spelled = stored.map(_spell, decimal=mark).astype(STRING).apply(quote, separator=",")
    grid = CellGrid(spelled, np.arange(len(stored)) + 1, stored=stored, merged=merged)
    return grid, mark, sheet.name


def check_shape(n_rows: int, n_columns: int) -> None:
    if n_rows > MAX_ROWS or n_columns > MAX_COLUMNS:
        raise MCRError(
            f"A sheet holds {MAX_ROWS:,} rows and {MAX_COLUMNS:,} columns, and this table has "
            f"{n_rows:,} and {n_columns:,}. Write .csv or .parquet."
        )


@contextmanager
def sheet_writer(path: Path, name: str | None) -> Iterator[Callable[[pd.DataFrame], None]]:
    """Yield a function that adds rows to the one sheet of a new workbook."""
    # Zipped in memory: XlsxWriter leaves its archive open when a write fails.
    zipped = io.BytesIO()
    options = {"constant_memory": True, "tmpdir": path.parent, "use_zip64": True}
    book = xlsxwriter.Workbook(zipped, options)
    sheet = book.add_worksheet(_sheet_name(name))
    styles = {kind: book.add_format({"num_format": form}) for kind, form in DATE_FORMATS.items()}
    n_written = 0

    def write(values: pd.DataFrame) -> None:
        nonlocal n_written
        check_shape(n_written + len(values), values.shape[1])
        for row, cells in enumerate(values.itertuples(index=False, name=None), n_written):
            for column, value in enumerate(cells):
                _write_cell(sheet, row, column, value, styles)
        n_written += len(values)

    with sheet.row_data_fh:  # The rows so far.
        yield write
        try:
            book.close()
        except FileCreateError as error:
            traceback.clear_frames(error.args[0].__traceback__)  # Which closes the archive.
            raise error.args[0] from None
    path.write_bytes(zipped.getbuffer())


class _Exact(float):
    """XlsxWriter formats a number with 16 digits, and a double may need 17."""

    def __format__(self, _: str) -> str:
        return repr(float(self)).removesuffix(".0")


def _sheet_name(name: str | None) -> str | None:
    """OpenDocument allows names that Excel does not."""
    return name and re.sub(r"[][:*?/\\]", "_", name)[:31].strip("'")


def _write_cell(
    sheet: Worksheet, row: int, column: int, value: Any, styles: dict[type, Format]
) -> None:
    if value is None or value == "" or value != value:  # Only NaN differs from itself.
        return
    if isinstance(value, bool):
        sheet.write_boolean(row, column, value)
    elif _is_exact_number(value):
        sheet.write_number(row, column, _Exact(value))
    elif kind := _date_kind(value):
        sheet.write_datetime(row, column, value, styles[kind])
    elif len(str(value)) <= MAX_CHARACTERS:
        sheet.write_string(row, column, str(value))  # Never a formula or a link.
    else:
        raise MCRError(
            f"Row {row + 1}, column {column + 1} is longer than the "
            f"{MAX_CHARACTERS:,} characters that a cell holds. Write .csv or .parquet."
        )


def _choose_sheet(
    book: CalamineWorkbook, load: Callable[[str], CalamineSheet], name: str | None, notes: list[str]
) -> CalamineSheet:
    """The sheet of that name, or else the first visible one that holds a table."""
    all_names = ", ".join(map(repr, book.sheet_names))
    if name is not None:
        if name not in book.sheet_names:
            raise MCRError(f"It has no sheet {name!r}. Pass --sheet with one of {all_names}.")
        sheet = load(name)
    else:
        visible = (
            load(entry.name)
            for entry in book.sheets_metadata
            if entry.visible == SheetVisibleEnum.Visible
        )
        # A cover sheet holds nothing, or a column of remarks.
        tables = (sheet for sheet in visible if min(sheet.height, sheet.width) > 1)
        sheet = next(tables, None) or load(book.sheet_names[0])
        _check_not_cover(sheet, tables)
    if len(book.sheet_names) > 1:
        notes.append(
            f"Of the sheets {all_names}, only {sheet.name!r} is read and written. "
            "Choose another with --sheet."
        )
    return sheet


def _check_not_cover(
    first: CalamineSheet, later: Iterator[CalamineSheet], *, max_rows: int = 200, factor: int = 3
) -> None:
    """Refuse to choose between a table of up to `max_rows` and a later one `factor` times its size.

    The first may be a codebook or a summary of the other.
    """
    if first.height > max_rows:
        return
    for other in later:
        if other.height * other.width >= factor * first.height * first.width:
            raise MCRError(
                f"Sheet {first.name!r} comes first, but {other.name!r} holds a much larger table. "
                f"Pass --sheet {shlex.quote(first.name)} or --sheet {shlex.quote(other.name)}."
            )


def _spell(value: object, decimal: str) -> str:
    if isinstance(value, float):  # A sheet cannot tell 2 from 2.0.
        return repr(value).removesuffix(".0").replace(".", decimal)
    return str(value)


def _is_exact_number(value: object) -> bool:
    """Whether a cell can hold the value as a number, without a change."""
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, Decimal):
        return Decimal(f"{value:.15g}") == value
    return isinstance(value, int) and abs(value) < EXACT_BELOW


def _date_kind(value: object) -> type | None:
    """Excel has no time zones and no years before 1900; such dates are written as text."""
    if getattr(value, "tzinfo", None) or getattr(value, "year", 1900) < 1900:
        return None
    return next((kind for kind in DATE_FORMATS if isinstance(value, kind)), None)
