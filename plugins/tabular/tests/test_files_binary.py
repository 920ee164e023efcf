import datetime as dt
from decimal import Decimal

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pandas.testing import assert_frame_equal

from mcr_core import MCRError
from mcr_tabular.files import check_output, excel, write_table
from mcr_tabular.files.reading import read_table

DAY = dt.datetime(2024, 3, 1)
SUFFIXES = [".csv", ".tsv.gz", ".txt", ".parquet", ".XLSX"]


def save_book(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def sheet_rows(path):
    return [list(row) for row in openpyxl.load_workbook(path).active.values]


@pytest.fixture(scope="module")
def mixed_types(tmp_path_factory):
    path = tmp_path_factory.mktemp("mixed") / "a.csv"
    path.write_text('id,n,x,ok,kind\n01,1,1.5,true,"a,b"\n02,,,,\n03,3,,false,c\n')
    return read_table(path)


# The other kinds of text are read as CSV is, and are read back here as targets too.
SOURCES = [
    ".csv",
    ".parquet",
    ".XLSX",
    pytest.param(".tsv.gz", marks=pytest.mark.slow),
    pytest.param(".txt", marks=pytest.mark.slow),
]


@pytest.fixture(scope="module", params=SOURCES)
def in_each_format(request, mixed_types):
    path = mixed_types.path.with_name(f"b{request.param}")
    write_table(mixed_types, mixed_types.frame, path)
    return read_table(path)


@pytest.mark.parametrize("target", SUFFIXES)
def test_every_format_converts_to_every_other(tmp_path, mixed_types, in_each_format, target):
    table = in_each_format
    assert_frame_equal(table.frame, mixed_types.frame)

    filled = table.frame.fillna({"n": 2, "x": 0.25, "ok": True, "kind": "a,b"})
    filled["n_filled"] = table.frame["n"].isna().astype("boolean")
    write_table(table, filled, tmp_path / f"c{target}")
    assert_frame_equal(read_table(tmp_path / f"c{target}").frame, filled)


@pytest.fixture
def rich():
    return pa.table(
        {
            "big": pa.array([2**62 + 1, None, -200]),
            "small": pa.array([1, None, 3], pa.int8()),
            "single": pa.array([0.5, -999.9, float("nan")], pa.float32()),
            "price": pa.array([Decimal("1.10"), None, Decimal("-200")], pa.decimal128(6, 2)),
            "size": pd.Categorical(["S", None, "?"], ["S", "M", "?"], ordered=True),
            "when": pa.array([DAY, None, DAY], pa.timestamp("us", "UTC")),
            "day": pa.array([DAY.date(), None, None]),
            "tags": pa.array([[1, 2], None, []]),
            "void": pa.nulls(3),
        }
    )


def test_parquet_keeps_its_schema(tmp_path, rich):
    pq.write_table(rich, tmp_path / "in.parquet")
    table = read_table(tmp_path / "in.parquet", na=["-200", "-999.9", "?"])
    assert table.frame.count().tolist() == [1, 2, 1, 1, 1, 2, 1, 2, 0]
    fills = {"big": 2**62 + 3, "small": 2, "single": 1.5, "price": 2.348, "size": "M"}
    write_table(table, table.frame.fillna(fills), tmp_path / "out.parquet")
    out = pq.read_table(tmp_path / "out.parquet")
    assert out.schema == pq.read_schema(tmp_path / "in.parquet")
    assert out.to_pydict() == rich.to_pydict() | {
        "big": [2**62 + 1, 2**62 + 3, 2**62 + 3],
        "small": [1, 2, 3],
        "single": [0.5, 1.5, 1.5],
        "price": [Decimal("1.10"), Decimal("2.35"), Decimal("2.35")],
        "size": ["S", "M", "M"],
    }
    with pytest.raises(MCRError, match="'small' do not fit its type, int8"):
        write_table(table, table.frame.fillna({"small": 300}), tmp_path / "out.parquet")


def test_parquet_types_in_other_formats(tmp_path, rich):
    pq.write_table(rich, tmp_path / "in.parquet")
    table = read_table(tmp_path / "in.parquet")
    write_table(table, table.frame, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().splitlines()[1] == (
        '4611686018427387905,1,0.5,1.10,S,2024-03-01 00:00:00.000000Z,2024-03-01,"[1, 2]",'
    )
    write_table(table, table.frame, tmp_path / "out.xlsx")
    assert sheet_rows(tmp_path / "out.xlsx")[1] == [
        *("4611686018427387905", 1, 0.5, 1.1, "S", "2024-03-01 00:00:00+00:00"),
        *(DAY, "[1, 2]", None),
    ]


def test_parquet_fills_beyond_a_columns_levels_and_type(tmp_path):
    stored = pa.table(
        {
            "view": pa.array(["a", None], pa.string_view()),
            "level": pa.array(["a", None]).dictionary_encode(),
            "code": [7, None],
            "void": pa.nulls(2),
        }
    )
    pq.write_table(stored, tmp_path / "in.parquet")
    table = read_table(tmp_path / "in.parquet", text_columns=["level", "code"])
    filled = table.frame.fillna({"view": "b", "level": "b", "code": "8"}).assign(void="b")
    write_table(table, filled, tmp_path / "out.parquet")
    out = pq.read_table(tmp_path / "out.parquet")
    assert out.to_pylist()[1] == {"view": "b", "level": "b", "code": 8, "void": "b"}
    assert out.schema.types[:3] == stored.schema.types[:3]


def test_a_stored_index_is_kept_but_is_not_data(tmp_path):
    frame = pd.DataFrame({"x": [1.0, None]}, index=["a", "b"])
    frame.to_parquet(tmp_path / "in.parquet")
    table = read_table(tmp_path / "in.parquet")
    assert_frame_equal(table.frame, frame.reset_index(drop=True))
    write_table(table, table.frame.fillna(2).assign(flag=True), tmp_path / "out.parquet")
    assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet"), frame.fillna(2).assign(flag=True))
    write_table(table, table.frame, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == ",x\na,1.0\nb,\n"
    table = read_table(tmp_path / "out.csv")
    write_table(table, table.frame, tmp_path / "back.parquet")
    assert_frame_equal(pd.read_parquet(tmp_path / "back.parquet"), frame)


def test_excel_keeps_its_layout_and_dates(tmp_path):
    rows = [["Trial"], [], ["day", "x", "zip"], [DAY, 1.234, "01234"], [], [None, -200, "NA"]]
    path = save_book(tmp_path / "in.xlsx", Cover=[["Read me"]], Data=rows)
    table = read_table(path, na=["-200"])
    assert table.locate(1) == "row 6"
    assert "only 'Data' is read" in table.notes[0]

    filled = table.frame.fillna({"day": table.frame["day"][0], "x": 2 / 3})
    write_table(table, filled, tmp_path / "out.xlsx")
    assert sheet_rows(tmp_path / "out.xlsx") == [
        ["Trial", None, None],
        [None] * 3,
        ["day", "x", "zip"],
        [DAY, 1.234, "01234"],
        [None] * 3,
        [DAY, 0.666667, "NA"],
    ]
    write_table(table, filled, tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet")["day"].to_pylist() == [DAY.date()] * 2


def test_excel_numbers_typed_as_text(tmp_path):
    path = save_book(tmp_path / "in.xlsx", Data=[["x", "y"], [1.234, 1], ["2,5", "2"]])
    assert read_table(path).frame.to_dict("list") == {"x": [1.234, 2.5], "y": [1, 2]}


def test_text_stays_text_in_excel(tmp_path):
    (tmp_path / "in.csv").write_text("a,b\n=1+1,https://example.org\n{=A1},<r>x</r>\n")
    table = read_table(tmp_path / "in.csv")
    write_table(table, table.frame, tmp_path / "out.xlsx")
    cells = [cell for row in openpyxl.load_workbook(tmp_path / "out.xlsx").active for cell in row]
    assert {(cell.data_type, cell.hyperlink) for cell in cells} == {("s", None)}
    assert_frame_equal(read_table(tmp_path / "out.xlsx").frame, table.frame)


def test_excel_refusals(tmp_path, monkeypatch):
    path = save_book(tmp_path / "in.xlsx", Data=[["a", "b"], [1, "long"], [2, "x"]], Void=[])
    table = read_table(path)
    with pytest.raises(MCRError, match=r"no sheet 'Other'.*'Data', 'Void'"):
        read_table(path, sheet="Other")
    with pytest.raises(MCRError, match="'Void' is empty"):
        read_table(path, sheet="Void")
    with pytest.raises(MCRError, match="It is the input"):
        write_table(table, table.frame, path)
    monkeypatch.setattr(excel, "MAX_CHARACTERS", 3)
    with pytest.raises(MCRError, match="Row 2, column 2 is longer"):
        write_table(table, table.frame, tmp_path / "out.xlsx")
    monkeypatch.setattr(excel, "MAX_ROWS", 2)
    with pytest.raises(MCRError, match="holds 2 rows"):
        check_output(tmp_path / "out.xlsx", table)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    "name",
    ["in.parquet", "in.xlsx", "in.xls", "in.ods", "in.dta", "in.sav", "in.xpt", "in.sas7bdat"],
)
@pytest.mark.parametrize("content", [b"", b"a,b\n1,2\n"])
def test_corrupt_files(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(MCRError, match=f"{name}. It cannot be opened"):
        read_table(tmp_path / name)
