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
    links = fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    sheet = {each.get("name"): each for each in book.iterfind(".//{*}sheet")}[name]
    link = next(value for key, value in sheet.items() if key.endswith("}id"))
    target = {each.get("Id"): each.attrib["Target"] for each in links}[link]
    # Some libraries save 0 for every formula, and ask for a calculation on opening.
    settings = book.find("{*}calcPr")
    is_pending = settings is not None and settings.get("fullCalcOnLoad") in ("1", "true")
    first, all_zero = None, True
    with archive.open(posixpath.normpath(posixpath.join("/xl", target))[1:]) as file:
        for _, row in iterparse(file):
            if not row.tag.endswith("}row"):
                continue
            space = row.tag.removesuffix("row")
            for cell in row:
                if cell.find(f"{space}f") is not None:
                    place, value = cell.get("r", "a cell"), cell.findtext(f"{space}v")
                    is_text = cell.get("t") == "inlineStr" or (cell.get("t"), value) == ("str", "")
                    if not value and not is_text:
                        _refuse(place)
                    first, all_zero = first or place, all_zero and value == "0"
            row.clear()
    if first and all_zero and is_pending:
        _refuse(first)


def _opendocument_merges(archive: ZipFile, name: str) -> Iterator[Span]:
    def count(element: Element, what: str) -> int:
        return int(element.get(f"{TABLE}number-{what}", 1))

    is_chosen, row = False, 0
    with archive.open("content.xml") as file:
        for event, element in iterparse(file, ("start", "end")):
            if (event, element.tag) == ("start", f"{TABLE}table"):
                is_chosen, row = element.get(f"{TABLE}name") == name, 0
            elif (event, element.tag) == ("end", f"{TABLE}table-row"):
                column = 0
                for cell in element if is_chosen else ():
                    has_value = len(cell) or cell.get(f"{OFFICE}value-type")
                    if cell.get(f"{TABLE}formula") and not has_value:
                        _refuse(xl_rowcol_to_cell(row, column))
                    down, across = count(cell, "rows-spanned"), count(cell, "columns-spanned")
                    repeats = count(cell, "columns-repeated")
                    if down * across > 1 and has_value:
                        for start in range(column, column + repeats):
                            yield (row, start), (row + down - 1, start + across - 1)
                    column += repeats
                row += count(element, "rows-repeated")
                element.clear()
