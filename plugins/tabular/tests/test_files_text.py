import csv
import gzip
import io
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st
from pandas.testing import assert_frame_equal

from mcr_core import MCRError
from mcr_tabular.files import check_output, formats, write_table
from mcr_tabular.files.reading import read_table

CLEAN = "n,x,kind\n1,2.5,a\n,3.25,b\n3,,\n"


@pytest.fixture
def read(tmp_path):
    def read(content, name="in.csv", **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, **options)

    return read


@pytest.fixture
def write(tmp_path):
    def write(table, fills, name="out.csv", **flags):
        write_table(table, table.frame.fillna(fills).assign(**flags), tmp_path / name)
        return (tmp_path / name).read_bytes().decode()

    return write


def values(series):
    return [None if pd.isna(value) else value for value in series]


@pytest.mark.parametrize(
    ("cells", "dtype", "expected"),
    [
        (["1", "", "+3"], "Int64", [1, None, 3]),
        (["9007199254740993", "NA"], "Int64", [9007199254740993, None]),
        (["2.0", "3"], "float64", [2, 3]),
        (["1e+3", "-inf", ".5", "#N/A"], "float64", [1000, -np.inf, 0.5, None]),
        (["TRUE", "false", " "], "boolean", [True, False, None]),
        (["01234", "56789"], "str", ["01234", "56789"]),
        (["001", "002", "", "001", "110"], "str", ["001", "002", None, "001", "110"]),
        (["12345678901234567890", "1"], "str", ["12345678901234567890", "1"]),
        (["None", " Some ", "<NA>", "nan"], "str", ["None", "Some", None, None]),
        (["DE", "NA", ""], "str", ["DE", "NA", None]),
        (['"$1,200.50"', "-$3.00", "($4.00)"], "float64", [1200.5, -3, -4]),
        (["1.29-", "2.5", '"1,000.5-"'], "float64", [-1.29, 2.5, -1000.5]),
        (["12%", "7%"], "Int64", [12, 7]),
        (['"1.234,5"', '"2,5"'], "float64", [1234.5, 2.5]),
        (['5" nail', '"a ""b"""'], "str", ['5" nail', 'a "b"']),
        (["0", "1", "2", "3+"] * 5, "str", ["0", "1", "2", "3+"] * 5),
        (["", "NA"], "float64", [None, None]),
    ],
)
def test_columns_are_typed(read, cells, dtype, expected):
    column = read("id,x\n" + "".join(f"r,{cell}\n" for cell in cells)).frame["x"]
    assert (str(column.dtype), values(column)) == (dtype, expected)


@pytest.mark.parametrize(
    "content",
    [
        "n;x;kind;;\r\n1;2,5;a;;\r\n;3,25;b;;\r\n3;;;;\r\n;;;;\r\n",
        "\ufeffn\tx\tkind\r1\t2.5\ta\r\t3.25\tb\r3\t\t",
        "n|x|kind\n1|2.5|a\n\n  \nNA|3.25|b\n3\n",
        'n, x, kind\n1, 2.5, "a"\n, 3.25, "b"\n3, , \n',
        "Survey,,\nSite,North,\n,,\n" + CLEAN,
        "sep=;\nTrial, second wave\nn;x;kind\n1;2,5;a\n;3,25;b\n3;;\n",
        '"","n","x","kind"\n"1",1,2.5,"a"\n"2",NA,3.25,"b"\n"3",3,NA,NA\n',
        CLEAN + "Total,5.75,\n",
        CLEAN + "\nSource: our survey\n",
        CLEAN + "Source: annual survey\n",
        CLEAN + "Total,5.75,\nSource: a, b, c, d\n* provisional\n",
        f"```csv\n{CLEAN}```\n",
        CLEAN.replace("\n3", "\n# second batch\n3"),
        '"n","x","kind"\n"1",1,2.5,"a"\n"2",NA,3.25,"b"\n"3",3,NA,NA\n',
    ],
)
def test_dialects_read_alike_and_come_back_unchanged(read, write, content):
    table = read(content)
    assert_frame_equal(table.frame, read(CLEAN).frame)
    assert write(table, {}) == content


def test_single_columns_spaces_and_numbered_names(read):
    assert values(read("x\n1,5\n2\n3,25\n").frame["x"]) == [1.5, 2, 3.25]
    assert values(read("city\nNew York\nRome\n").frame["city"]) == ["New York", "Rome"]
    assert values(read('a b\n1 "x y"\n2 z\n', "in.txt").frame["b"]) == ["x y", "z"]
    assert list(read("land,2019,2020\nPeru,1,2\n").frame) == ["land", "2019", "2020"]
    assert list(read("0,1\n5,2\n").frame) == ["0", "1"]


@pytest.mark.parametrize(
    "footer",
    [
        "Source: annual survey",
        "Source: annual survey,,",
        "Source: ONS, annual survey, 2024",
        "Figures are provisional,,\nsee text",
        "Annual survey",
        "(3 rows)",
        "```",
    ],
)
def test_a_footer_is_no_record_even_below_names(read, write, footer):
    content = f"city,x,y\nNew York,1,2\nRome,,3\nOslo,,\n{footer}\n"
    table = read(content)
    assert values(table.frame["city"]) == ["New York", "Rome", "Oslo"]
    assert "From line 5 on" in table.notes[0]
    lines = write(table, {"x": 7, "y": 8}, flag=1).splitlines()
    assert lines[:4] == ["city,x,y,flag", "New York,1,2,1", "Rome,7,3,1", "Oslo,7,8,1"]
    assert [line.rstrip(",") for line in lines[4:]] == [x.rstrip(",") for x in footer.split("\n")]


def test_a_last_record_with_only_its_name_is_a_record(read):
    table = read("city,x,y\nNew York,1,2\nSan Jose,,\n")
    assert len(table.frame) == 2 and "'San Jose' on line 3 stands alone" in table.notes[0]
    assert len(read("id,x,y\n#1,1,2\n#2,,\n#3,,\n```\n").frame) == 3
    assert len(read("city,x\nRome,1\nNew York,\n").frame) == 2


@pytest.mark.parametrize("names", ['"x"', '"x" "y"', '"x" "y" "z"'])
def test_rs_header_has_no_field_for_row_names(read, write, tmp_path, names):
    more = " 7" * names.count(" ")
    table = read(f'{names}\n"Fiat 128" 1.5{more}\n"Valiant" NA{more}\n', "in.txt")
    assert values(table.frame["x"]) == [1.5, None] and "as R writes it" in table.notes[0]
    assert write(table, {"x": 2.5}, "out.txt", lower=[None, 0.5]) == (
        f'{names} lower\n"Fiat 128" 1.5{more} NA\n"Valiant" 2.5{more} 0.5\n'
    )
    write_table(table, table.frame, tmp_path / "out.parquet")
    assert pd.read_parquet(tmp_path / "out.parquet").index.tolist() == ["Fiat 128", "Valiant"]


def test_what_only_resembles_rs_header(read):
    assert values(read("a,b\n1,2,\n3,4,\n").frame["a"]) == [1, 3]
    assert list(read("Site,North\nid,x,y\na,1,2\nb,3,4\n").frame) == ["id", "x", "y"]
    with pytest.raises(MCRError, match="column 4, which has no name"):
        read("a,b,c\n1,2,3,4\n1,5,6,7\n")


@pytest.mark.parametrize(
    ("name", "cells", "note"),
    [
        ("balance", ["1.29-", "2"], "read as negative"),
        ("balance", ["-1.29", "2"], "^$"),
    ],
)
def test_doubtful_spellings_get_a_note(read, name, cells, note):
    table = read(f"id,{name}\n" + "".join(f"r,{cell}\n" for cell in cells))
    assert re.search(note, " ".join(table.notes))


def test_options(read):
    table = read("a;b;c\n-200,0;1,5;7\n4;?;-200\n", na=["-200", "?"], text_columns=["c"])
    assert [values(table.frame[name]) for name in "abc"] == [[None, 4], [1.5, None], ["7", None]]
    assert table.frame["a"].dtype == "Int64"
    assert read("a;b\n1,234;x\n", decimal=".").frame["a"][0] == 1234
    assert read("a;b\n1,234;x\n", decimal=",").frame["a"][0] == 1.234
    assert read("a:b\n1:2\n", separator=":").frame["b"][0] == 2
    assert "--na a=NA" in read("a,b\nDE,1\nNA,\n").notes[0]
    assert values(read("a,b\nDE,1\nNA,2\n", na=["NA"]).frame["a"]) == ["DE", None]


def test_locate_counts_titles_blank_rows_and_quoted_newlines(read):
    table = read('Title\na,b\n1,"two\nlines"\n\n2,x\n')
    assert [table.locate(0), table.locate(1)] == ["line 3", "line 6"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n,,\n", "is empty"),
        ("a,b\n", "header on line 1 but no rows"),
        ("a,b, a\n1,2,3\n", "2 columns are named 'a'"),
        ("5.1,3,red\n4.9,2,blue\n", "no header: line 1 .* '5.1'"),
        ("a,b\n1,2\n3,4,5\n6,7\n8,9\n", "'5' on line 3 is in column 3"),
        ("a,b\n1,x\n?,y\n3,z\n", r"line 3 has '\?'.*--na '\?'.*--leave a"),
        ("a,b\n1.5,x\n2.5,y\n<0.5,z\n", "line 4 has '<0.5'"),
        ("a,b\n5%,x\n6%,y\n0.07,z\n", "line 4 has '0.07'"),
        ("a;b\n1,5;1.5\n2,5;\n", "mark is ',', but column 'b' has '1.5' on line 2"),
        ("a,b\n1,x\n2,y\n\N{ARABIC-INDIC DIGIT TWO},z\n", "line 4 has"),
        ("a;b\n1,234;x\n", "'1,234' on line 2 .*--decimal"),
        ("a;b\n1.234;x\n", "'1.234' on line 2 .*--decimal"),
        ("a,b\n1,é\n".encode("latin-1"), "Line 2 is not UTF-8"),
    ],
)
def test_refusals_name_the_cause(read, content, message):
    with pytest.raises(MCRError, match=f"in.csv.*{message}"):
        read(content)


def test_bad_paths_and_sizes(read, tmp_path, monkeypatch):
    with pytest.raises(MCRError, match="no such file"):
        read_table(tmp_path / "absent.csv")
    with pytest.raises(MCRError, match="not a whole gzip"):
        read(gzip.compress(CLEAN.encode())[:-9], "in.csv.gz")
    for name, message in [("a.json", "must end in"), ("a.xls", "must end"), ("b/a.csv", "Create")]:
        with pytest.raises(MCRError, match=message):
            check_output(tmp_path / name)
    monkeypatch.setattr(formats, "MAX_BYTES", 1000)
    with pytest.raises(MCRError, match="past the limit"):
        read(gzip.compress(CLEAN.encode() * 100), "in.csv.gz")
    monkeypatch.setattr(formats, "MAX_CELLS", 11)
    with pytest.raises(MCRError, match="past the limit"):
        read(CLEAN)


@pytest.mark.parametrize(
    ("observed", "fill", "expected"),
    [
        ("1,50", 2 / 3, "0,666667"),
        ("1.123456789", 2 / 3, "0.666666667"),
        ("1.25", 1234567.891, "1234567.89"),
        ("1.5", 1.23456789e-9, "1.23457e-09"),
        ("1.5", 0.0, "0.0"),
        ("$1,200.50", -2500.25, "-$2,500.25"),
        ("1.200,50 €", 2500.25, "2.500,25 €"),
        ("12%", 7, "7%"),
        ("TRUE", False, "FALSE"),
        ("false", True, "true"),
        (" red", "red", " red"),
        ('"red"', "red", '"red"'),
        ('"a;b"', "a;b", '"a;b"'),
    ],
)
def test_fills_follow_their_column(read, write, observed, fill, expected):
    table = read(f"id;x\na;{observed}\nb;NA\n", na=["x=NA"])
    assert write(table, {"x": fill}) == f"id;x\na;{observed}\nb;{expected}\n"


def test_short_rows_grow_and_unfilled_gaps_keep_their_marker(read, write):
    table = read("a,b,c\n1,?,3\n\n4\n", na=["?"])
    assert write(table, {"c": 5}) == "a,b,c\n1,?,3\n\n4,,5\n"
    assert write(table, {}, flag=[False, True]) == "a,b,c,flag\n1,?,3,False\n\n4,,,True\n"


def test_a_column_with_no_value_takes_fills_of_any_type(read, tmp_path):
    table = read("a,b,c\n1,,\n")
    write_table(table, table.frame.assign(b="x,y", c=True), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == 'a,b,c\n1,"x,y",True\n'


def test_the_suffix_sets_the_separator(read, write):
    assert write(read('a,b\n1,"x,y"\n'), {}, "out.TSV") == 'a\tb\n1\t"x,y"\n'
    assert write(read("a\tb\n1,5\tx\n", "in.tsv"), {}) == 'a,b\n"1,5",x\n'


def test_gzip_has_no_name_or_time(read, tmp_path):
    table = read(gzip.compress(CLEAN.encode()), "in.CSV.GZ")
    write_table(table, table.frame, tmp_path / "out.csv.gz")
    written = (tmp_path / "out.csv.gz").read_bytes()
    assert (gzip.decompress(written).decode(), written[3:8]) == (CLEAN, bytes(5))


@settings(derandomize=True, deadline=None, max_examples=15)
@given(
    rows=st.lists(
        st.tuples(
            st.text('xé ,;\t"\n').map("w{}w".format),
            st.none() | st.integers(-(2**63), 2**63 - 1),
            st.none() | st.floats(allow_nan=False, allow_infinity=False),
        ),
        min_size=1,
    ),
    delimiter=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    line_end=st.sampled_from(["\n", "\r\n"]),
)
def test_round_trip(tmp_path_factory, rows, delimiter, quoting, line_end):
    rows = [("first", 1, 0.5), *rows]
    content = io.StringIO()
    writer = csv.writer(content, delimiter=delimiter, quoting=quoting, lineterminator=line_end)
    writer.writerows([("text", "n", "x"), *rows])
    path = tmp_path_factory.mktemp("trip") / "table.csv"
    path.write_bytes(content.getvalue().encode())

    table = read_table(path)
    assert list(zip(*(values(column) for _, column in table.frame.items()), strict=True)) == rows
    write_table(table, table.frame, path)
    assert path.read_bytes().decode() == content.getvalue()
    filled = table.frame.fillna({"n": -7, "x": 0.25})
    write_table(table, filled, path)
    assert_frame_equal(read_table(path).frame, filled)


def test_air_quality(real_data, read, write):
    path = real_data / "sensors/AirQualityUCI.csv"
    table = read_table(path, na=["-200"])
    clean = pd.read_csv(path, sep=";", dtype=str, na_values=["-200", "-200,0"]).iloc[:9357, :15]
    clean = clean.replace(",", ".", regex=True)
    assert_frame_equal(table.frame, read(clean.to_csv(index=False)).frame)
    assert write(table, {}) == path.read_bytes().decode()
    lines = write(table, {"NOx(GT)": 30}).split("\r\n")
    assert lines[10].startswith("11/03/2004;03.00.00;0,6;1010;19;1,7;561;30;1705;-200;")
    assert lines[-2] == ";" * 16


def test_adult(real_data, write):
    path = real_data / "tables/adult.csv"
    table = read_table(path, na=["?"])
    fills = dict.fromkeys(["workclass", "occupation", "native-country"], "Other")
    assert write(table, fills) == path.read_text().replace(" ?", " Other")


def test_nhanes(real_data, write):
    path = real_data / "tables/NHANESraw.csv.gz"
    table = read_table(path)
    assert table.frame.shape == (20293, 79)
    assert set(table.frame["Depressed"].dropna()) == {"None", "Several", "Most"}
    assert write(table, {}) == gzip.decompress(path.read_bytes()).decode()
