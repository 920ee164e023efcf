"""What calamine does not say of a sheet: formulas with no value, and OpenDocument's merges."""

import posixpath
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn
from xml.etree.ElementTree import Element, fromstring, iterparse
from zipfile import ZipFile

from xlsxwriter.utility import xl_rowcol_to_cell

from mcr_core import MCRError

Span = tuple[tuple[int, int], tuple[int, int]]  # The first and last cell, as in calamine.
TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"


def is_opendocument(path: Path) -> bool:
    with ZipFile(path) as archive:
        return "content.xml" in archive.namelist()


def inspect_sheet(path: Path, name: str) -> list[Span] | None:
    """Refuse formulas that were never calculated. Return the merges of an OpenDocument sheet."""
    with ZipFile(path) as archive:
        if is_opendocument(path):
            return list(_opendocument_merges(archive, name))
        if "xl/workbook.xml" in archive.namelist():
            _check_excel_formulas(archive, name)
    return None


def _refuse(cell: str) -> NoReturn:
    raise MCRError(
        f"The formula in {cell} has no saved value, and would be taken for a gap or a zero. "
        "Open the file in a spreadsheet program, recalculate it and save it."
    )


def _check_excel_formulas(archive: ZipFile, name: str) -> None:
    book = fromstring(archive.read("xl/workbook.xml"))
    first_formula = None
    all_zero = True
    for cell, value in _formula_cells(archive, _sheet_file(archive, book, name)):
        place = cell.get("r", "a cell")
        kind = cell.get("t")
        is_text = kind == "inlineStr" or (kind == "str" and value == "")
        if not value and not is_text:
            _refuse(place)
        first_formula = first_formula or place
        all_zero &= value == "0"
    # Some libraries save 0 for every formula, and ask for a calculation on opening.
    settings = book.find("{*}calcPr")
    is_pending = settings is not None and settings.get("fullCalcOnLoad") in ("1", "true")
    if first_formula and all_zero and is_pending:
        _refuse(first_formula)


def _sheet_file(archive: ZipFile, book: Element, name: str) -> str:
    """The archive's file for a sheet, which the workbook names through a relationship's id."""
    sheets = {sheet.get("name"): sheet for sheet in book.iterfind(".//{*}sheet")}
    link_id = next(value for key, value in sheets[name].items() if key.endswith("}id"))
    links = fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {link.get("Id"): link.attrib["Target"] for link in links}
    return posixpath.normpath(posixpath.join("/xl", targets[link_id])).removeprefix("/")


def _formula_cells(archive: ZipFile, sheet_file: str) -> Iterator[tuple[Element, str | None]]:
    """Each cell that has a formula, with its saved value. One row is in memory at a time."""
    with archive.open(sheet_file) as file:
        for _, row in iterparse(file):
            if not row.tag.endswith("}row"):
                continue
            namespace = row.tag.removesuffix("row")
            for cell in row:
                if cell.find(f"{namespace}f") is not None:
                    yield cell, cell.findtext(f"{namespace}v")
            row.clear()


def _opendocument_merges(archive: ZipFile, name: str) -> Iterator[Span]:
    """The merges of one sheet. A formula with no value is refused on the way."""
    is_chosen = False
    row = 0
    with archive.open("content.xml") as file:
        for event, element in iterparse(file, ("start", "end")):
            if event == "start" and element.tag == f"{TABLE}table":
                is_chosen = element.get(f"{TABLE}name") == name
                row = 0
            elif event == "end" and element.tag == f"{TABLE}table-row":
                if is_chosen:
                    yield from _merges_in_row(element, row)
                row += _count(element, "rows-repeated")
                element.clear()


def _merges_in_row(cells: Element, row: int) -> Iterator[Span]:
    column = 0
    for cell in cells:
        has_value = len(cell) or cell.get(f"{OFFICE}value-type")
        if cell.get(f"{TABLE}formula") and not has_value:
            _refuse(xl_rowcol_to_cell(row, column))
        down = _count(cell, "rows-spanned")
        across = _count(cell, "columns-spanned")
        repeats = _count(cell, "columns-repeated")
        if down * across > 1 and has_value:
            for start in range(column, column + repeats):
                yield (row, start), (row + down - 1, start + across - 1)
        column += repeats


def _count(element: Element, what: str) -> int:
    return int(element.get(f"{TABLE}number-{what}", 1))
