"""Merged cells and formulas, in each kind of workbook that a library can write."""

import datetime as dt

import openpyxl
import pytest
import xlsxwriter
import xlwt
from odf.opendocument import OpenDocumentSpreadsheet
from odf.table import CoveredTableCell, Table, TableCell, TableRow
from odf.text import P

from mcr_core import MCRError
from mcr_tabular.files import write_table
from mcr_tabular.files.reading import read_table

DAY = dt.datetime(2024, 3, 1)
ROWS = [
    ["Annual survey", None, None, None],
    ["site", "day", "x", "y"],
    ["North", DAY, 1.5, 2],
    [None, DAY, None, 3],
    [None, DAY, 4, None],
    [None, DAY, 5.5, 6],
]
# First and last row, first and last column.
MERGES = [(0, 0, 0, 3), (2, 4, 0, 0), (4, 4, 2, 3)]


def save_xlsx(path, rows, merges=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for top, bottom, left, right in merges:
        book.active.merge_cells(None, top + 1, left + 1, bottom + 1, right + 1)
    book.save(path)


def save_xls(path, rows, merges=()):
    book = xlwt.Workbook()
    sheet = book.add_sheet("Data", cell_overwrite_ok=True)
    for merge in merges:
        sheet.merge(*merge)
    for number, row in enumerate(rows):
        for column, value in enumerate(row):
            style = xlwt.easyxf(num_format_str="yyyy-mm-dd" if value == DAY else "General")
            sheet.write(number, column, value, style)
    book.save(path)


def save_ods(path, rows, merges=()):
    def cell(row, column, value):
        for top, bottom, left, right in merges:
            if top <= row <= bottom and left <= column <= right and (row, column) != (top, left):
                return CoveredTableCell()
        if value is None:
            return TableCell()
        if value == DAY:
            return TableCell(valuetype="date", datevalue="2024-03-01")
        if not isinstance(value, str):
            return TableCell(valuetype="float", value=value)
        if value.startswith("="):
            return TableCell(formula=f"of:{value}")
        text = TableCell(valuetype="string")
        text.addElement(P(text=value))
        return text

    book, sheet = OpenDocumentSpreadsheet(), Table(name="Data 2023/24")
    cells = [[cell(r, c, value) for c, value in enumerate(row)] for r, row in enumerate(rows)]
    for top, bottom, left, right in merges:
        cells[top][left].setAttribute("numberrowsspanned", bottom - top + 1)
        cells[top][left].setAttribute("numbercolumnsspanned", right - left + 1)
    for row in cells:
        sheet.addElement(element := TableRow())
        for each in row:
            element.addElement(each)
    book.spreadsheet.addElement(sheet)
    book.save(path)


SAVE = {".xlsx": save_xlsx, ".xls": save_xls, ".ods": save_ods}


@pytest.mark.parametrize("suffix", SAVE)
def test_merged_cells_are_not_gaps(tmp_path, suffix):
    SAVE[suffix](tmp_path / f"in{suffix}", ROWS, MERGES)
    table = read_table(tmp_path / f"in{suffix}")
    write_table(table, table.frame.fillna({"site": "?", "x": -1, "y": -1}), tmp_path / "out.xlsx")
    assert [list(row) for row in openpyxl.load_workbook(tmp_path / "out.xlsx").active.values] == [
        *ROWS[:3],
        ["North", DAY, -1, 3],
        ["North", DAY, 4, 4],
        ["?", DAY, 5.5, 6],
    ]


def test_a_tall_header_is_one_row_and_a_merged_label_alone_is_a_record(tmp_path):
    rows = [["site", "x"], [None, None], ["North", 1], [None, None], ["South", 2]]
    merges = [(0, 1, 0, 0), (0, 1, 1, 1), (2, 3, 0, 0), (4, 6, 0, 0), (9, 9, 3, 4)]
    save_xlsx(tmp_path / "in.xlsx", rows, merges)
    frame = read_table(tmp_path / "in.xlsx").frame
    assert frame.fillna(0).to_dict("list") == {"site": ["North", "North", "South"], "x": [1, 0, 2]}


@pytest.mark.parametrize("suffix", [".xlsx", ".ods"])
def test_a_formula_with_no_value_is_not_a_gap(tmp_path, suffix):
    SAVE[suffix](tmp_path / f"in{suffix}", [["x", "y"], [1, 2], [2, "=A3*2"]])
    with pytest.raises(MCRError, match=r"formula in B3 .* recalculate"):
        read_table(tmp_path / f"in{suffix}")


def test_formulas_are_read_by_their_saved_values_unless_those_are_placeholders(tmp_path):
    def save(*results):
        with xlsxwriter.Workbook(tmp_path / "in.xlsx") as book:
            book.add_worksheet("Cover").write_formula("A1", "=1", None, "")
            sheet = book.add_worksheet("Data")
            sheet.write_row(0, 0, ["x", "y"])
            for row, result in enumerate(results, 1):
                sheet.write(row, 0, row)
                sheet.write_formula(row, 1, f"=A{row + 1}-1", None, result)
        return tmp_path / "in.xlsx"

    assert read_table(save(0, 1)).frame["y"].tolist() == [0, 1]
    with pytest.raises(MCRError, match=r"formula in B2 .* recalculate"):
        read_table(save(0, 0))


def test_numbers_keep_all_their_digits(tmp_path):
    numbers = [0.1 + 0.2, 1 / 3, 1.2345678901234567e-200, 1e22]
    (tmp_path / "in.csv").write_text("x,y\n" + "".join(f"{x},1\n" for x in numbers))
    table = read_table(tmp_path / "in.csv")
    write_table(table, table.frame, tmp_path / "out.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert [cell.value for cell in sheet["A"]][1:] == numbers
