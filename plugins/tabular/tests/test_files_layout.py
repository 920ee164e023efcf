"""Which rows and columns of a sheet are its table, and what is refused as in doubt or too wide."""

from pathlib import Path

import pandas as pd
import pytest

from mcr_core import MCRError
from mcr_tabular.files import formats, text, write_table
from mcr_tabular.files.reading import read_table

PATIENTS = "id,x,y\nP1,1.5,7\nP2,,3\nP3,4.5,9\n"


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(content, **options):
    Path("in.csv").write_text(content, "utf-8")
    return read_table("in.csv", **options)


def filled(table):
    write_table(table, table.frame.fillna(0), "out.csv")
    return Path("out.csv").read_text("utf-8")


@pytest.mark.parametrize(
    "content",
    [
        PATIENTS + "Vorläufig,,\n",
        PATIENTS + "暫定値,,\n",
        PATIENTS + "Quelle: Landesamt, Umfrage, 2024\n",
        PATIENTS.replace("P2", "Nord,,\nP2"),
        PATIENTS.replace("P2", "id,x,y\nP2"),
        PATIENTS.replace("P2", ",,\nP2"),
    ],
)
def test_rows_unlike_the_records_are_named_and_left(content):
    table = read(content)
    assert table.frame["id"].tolist() == ["P1", "P2", "P3"]
    assert "line" in table.notes[0]
    assert filled(table) == content.replace("P2,,", "P2,0.0,")


def test_rows_like_the_records_stay():
    assert len(read(PATIENTS + "P4,,\nNA,,\n").frame) == 5
    assert len(read("a,b\nb,a\na,b\n").frame) == 2
    assert len(read("firm,x\nTotal,8\nShell,5\nEni,7\nTotal,6\n").frame) == 4


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("x\n1\n\n3\n\n", "x\n1\n0\n3\n\n"),
        ('x\n""\n1\n3\n""\n', "x\n0\n1\n3\n0\n"),
        ("x\n\n1\n\n3\n\n7\n", "x\n\n1\n\n3\n\n7\n"),
    ],
)
def test_an_empty_line_in_a_single_column_is_a_gap(content, expected):
    assert filled(read(content)) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a b\n1.5 2\n3 4\n5 6\n", "may be one value or several. Pass --separator ' '"),
        ("a,b\n1.5,2,3\n2.5,2,4\n", "column 3, which has no name"),
        ("id,age\n1,30,1.8\n2,30,1.7\n", "start the header with a separator"),
        ("t,a\n2024-01-01,1,2\n2024-01-02,1,2\n", "column 3, which has no name"),
        ("a\tb\n1.234\tx\n987\ty\n2.500\tx\n3.100\ty\n", "thousands separator"),
        ("a,b\n1,x\n2,y\0\n", "Line 3 has a NUL"),
    ],
)
def test_doubt_is_refused(content, message):
    with pytest.raises(MCRError, match=message):
        read(content)


def test_row_names_need_no_quotes():
    assert read("s1\ts2\nTP53\t1\t2\nEGFR\t3\t4\n").frame["s1"].tolist() == [1, 3]
    assert read("id,age\n1,71,30\n2,95,30\n").frame["id"].tolist() == [71, 95]


@pytest.mark.parametrize("cell", ["c{}", '"c{}"'])
@pytest.mark.parametrize("title", ["", "Survey\n"])
def test_too_many_columns_are_refused_before_any_is_built(cell, title, monkeypatch):
    monkeypatch.setattr(text, "_as_columns", None)
    row = ",".join(map(cell.format, range(30_000)))
    with pytest.raises(MCRError, match="30,000 columns are more than the limit of 25,000"):
        read(f"{title}{row}\n{row}\n")


def test_row_names_and_a_last_separator_do_not_count_as_columns(monkeypatch):
    monkeypatch.setattr(formats, "MAX_COLUMNS", 2)
    assert list(read(",a,b,\nr,1,2,\n").frame) == ["a", "b"]


def test_a_small_table_before_a_large_one_needs_the_sheet_named():
    with pd.ExcelWriter("in.xlsx") as book:
        about = pd.DataFrame({"variable": ["x", "y"], "meaning": ["dose", "response"]})
        about.to_excel(book, sheet_name="Codebook", index=False)
        pd.DataFrame({"x": range(20), "y": 1.5}).to_excel(book, sheet_name="Wave 1", index=False)
    with pytest.raises(MCRError, match="--sheet Codebook or --sheet 'Wave 1'"):
        read_table("in.xlsx")
    assert len(read_table("in.xlsx", sheet="Wave 1").frame) == 20
