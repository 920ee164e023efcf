"""Stata, SPSS and SAS files. pandas has readers of its own for the first and the last."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
from pandas.testing import assert_frame_equal

from mcr_core import MCRError, MCRWarning
from mcr_tabular.files import check_output, formats, write_table
from mcr_tabular.files.reading import read_table
from mcr_tabular.files.writing import TableWriter

SEX = {1: "male", 2: "female"}
FILLS = {"sex": "female", "age": 41, "weight": 70.25, "town": "Ayr"}


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def stata():
    columns = {
        "sex": [1, 2, "a", None],
        "age": [30, "b", 50, 99],
        "weight": [0.1, 80.5, None, "a"],
        "town": ["Åre", "", " Ayr", "NA"],
        "born": [0.0, 21915.0, None, "c"],
    }
    pyreadstat.write_dta(
        pd.DataFrame(columns, dtype=object),
        "in.dta",
        file_label="Wave 1",
        column_labels={"sex": "Sex at birth"},
        variable_value_labels={"sex": SEX | {"a": "refused"}, "age": {99: "not asked"}},
        missing_user_values={"sex": ["a"], "age": ["b"], "weight": ["a"], "born": ["c"]},
        variable_format={"born": "%tdDD/NN/CCYY", "weight": "%6.1f"},
    )
    return "in.dta"


@pytest.fixture
def spss():
    columns = {
        "sex": [1, 2, 9, None],
        "age": [30, -8, 50, 97],
        "weight": [0.1, 80.5, None, 999],
        "town": ["Åre", "XX", "Ayr", ""],
        "seen": [dt.datetime(2024, 3, 1, 12, 30, 0, 250_000), None, None, None],
    }
    pyreadstat.write_sav(
        pd.DataFrame(columns),
        "in.sav",
        column_labels={"sex": "Sex at birth"},
        note="Collected by post",
        variable_value_labels={"sex": SEX | {9: "refused"}},
        missing_ranges={
            "sex": [9],
            "age": [{"lo": -np.inf, "hi": -1}, 45],
            "weight": [999],
            "town": ["XX"],
        },
        variable_measure={"sex": "ordinal"},
    )
    return "in.sav"


def values(series):
    return [None if pd.isna(value) else value for value in series]


def fill(source, target, fills=FILLS, **options):
    table = read_table(source, **options)
    write_table(table, table.frame.fillna(fills), target)


def test_stata_labels_are_categories_and_extended_missing_values_are_gaps(stata):
    table = read_table(stata)
    assert list(table.frame["sex"].cat.categories) == ["male", "female"]
    assert {name: values(column) for name, column in table.frame.items()} == {
        "sex": ["male", "female", None, None],
        "age": [30, None, 50, 99],
        "weight": [0.1, 80.5, None, None],
        "town": ["Åre", None, "Ayr", "NA"],
        "born": [dt.date(1960, 1, 1), dt.date(2020, 1, 1), None, None],
    }
    assert "99 (not asked)" in table.notes[0] and "--na 'not asked'" in table.notes[0]
    frame = read_table(stata, na=["not asked", "2"]).frame
    assert values(frame["age"]) == [30, None, 50, None] and frame["sex"].count() == 1


def test_stata_keeps_labels_codes_formats_and_unfilled_letters(stata):
    fill(stata, "out.dta", {"sex": "female", "age": 41})
    with pd.read_stata("out.dta", iterator=True) as file:
        assert (file.data_label, file.variable_labels()["sex"]) == ("Wave 1", "Sex at birth")
        assert file.read(convert_categoricals=False)["sex"].tolist() == [1, 2, 2, 2]
    (before, old), (after, new) = (
        pyreadstat.read_dta(name, user_missing=True, output_format="dict")
        for name in (stata, "out.dta")
    )
    assert after == before | {"sex": [1, 2, 2, 2], "age": [30, 41, 50, 99]}
    for kept in ("variable_value_labels", "original_variable_types", "readstat_variable_types"):
        assert getattr(new, kept) == getattr(old, kept)


def test_in_statas_long_form_an_imputed_letter_is_a_plain_gap(stata, tmp_path):
    table = read_table(stata)
    with TableWriter(tmp_path / "out.dta") as writer:
        writer.write(table, table.frame.assign(_mi_m=0))
        writer.write(table, table.frame.fillna({"age": 41}).assign(_mi_m=1))
    out, _ = pyreadstat.read_dta("out.dta", user_missing=True, output_format="dict")
    assert out["age"] == [30, None, 50, 99, 30, 41, 50, 99]
    assert out["sex"] == [1, 2, "a", None] * 2 and out["_mi_m"] == [0] * 4 + [1] * 4


@pytest.mark.parametrize("target", ["out.sav", "out.zsav"])
def test_spss_missing_codes_are_gaps_and_stay_declared(spss, target):
    frame = read_table(spss).frame
    assert frame.count().tolist() == [2, 3, 2, 2, 1] and frame["sex"].cat.ordered
    assert frame["seen"][0] == dt.datetime(2024, 3, 1, 12, 30, 0, 250_000)
    fill(spss, target, {"sex": "female", "age": 45})
    (before, old), (after, new) = (
        pyreadstat.read_sav(name, user_missing=True) for name in (spss, target)
    )
    # 45 is a missing code, so the nearest observed age stands in.
    assert_frame_equal(after, before.assign(sex=[1.0, 2, 2, 2], age=[30.0, 50, 50, 97]))
    for kept in ("variable_value_labels", "missing_ranges", "variable_measure", "notes"):
        assert getattr(new, kept) == getattr(old, kept)
    assert new.column_labels == old.column_labels


def test_between_packages_codes_keep_their_labels_and_gaps_stay_gaps(stata, spss):
    fill(spss, "out.dta", {"age": 41})
    out = pd.read_stata("out.dta")
    assert values(out["sex"]) == ["male", "female", None, None] and out["weight"].count() == 2
    assert out["seen"][0] == dt.datetime(2024, 3, 1, 12, 30, 0, 250_000)
    fill(stata, "out.sav")
    out, meta = pyreadstat.read_sav("out.sav")
    assert out["sex"].tolist() == [1, 2, 2, 2] and out["born"][1] == dt.date(2020, 1, 1)
    assert meta.variable_value_labels == {"sex": SEX, "age": {99: "not asked"}}


def test_formats_with_no_value_labels_get_the_labels(stata, tmp_path):
    fill(stata, "out.csv")
    assert (tmp_path / "out.csv").read_text().splitlines()[1:4] == [
        "male,30,0.1,Åre,1960-01-01",
        "female,41,80.5,Ayr,2020-01-01",
        "female,50,70.25, Ayr,",
    ]
    fill(stata, "out.xpt")
    out = pd.read_sas("out.xpt", encoding="utf-8")
    assert out["sex"].tolist() == ["male", *["female"] * 3] and out["weight"][0] == 0.1


@pytest.mark.parametrize(
    ("codes", "labels", "expected"),
    [
        ([1, 2, 3, 4, 5], {1: "never", 5: "always"}, [1, 2, 3, 4, 5]),
        ([0] * 60 + [10, 20], {0: "none", -1: "n/a"}, [0, 10, 20]),
        ([1, 2] * 20 + [7], {1: "yes", 2: "N/A"}, ["yes", "N/A", "7"]),
        ([1, 2, 3], {1: "other", 2: "Other", 3: "x"}, ["other (1)", "Other (2)", "x"]),
        (["m", "f"], {"m": "male", "f": "female"}, ["male", "female"]),
    ],
)
def test_which_labelled_variables_are_categories(codes, labels, expected):
    gap = "" if isinstance(codes[0], str) else None
    frame = pd.DataFrame({"x": [*codes, gap]})
    pyreadstat.write_sav(frame, "in.sav", variable_value_labels={"x": labels})
    assert list(read_table("in.sav").frame["x"].dropna().unique()) == expected
    fill("in.sav", "out.sav", {"x": expected[-1]})
    assert pyreadstat.read_sav("out.sav")[0]["x"].tolist() == [*codes, codes[-1]]


def test_sas_special_missing_values_dates_and_a_catalog(tmp_path, monkeypatch):
    pyreadstat.write_sas7bdat(
        pd.DataFrame({"sex": [1.0, 2.0, "A"], "at": [3600.5, "B", 0.0]}),
        "in.sas7bdat",
        column_labels={"sex": "Sex at birth"},
        variable_format={"sex": "SEXF8.", "at": "TIME8."},
        missing_user_values={"sex": ["A"], "at": ["B"]},
    )
    frame = read_table("in.sas7bdat").frame
    assert values(frame["sex"]) == [1, 2, None] and frame["at"][0] == dt.time(1, 0, 0, 500_000)
    # No library writes a catalog.
    (tmp_path / "formats.sas7bcat").touch()
    catalog = pyreadstat.metadata_container(value_labels={"SEXF": SEX})
    monkeypatch.setattr(pyreadstat, "read_sas7bcat", lambda path, encoding: (None, catalog))
    fill("in.sas7bdat", "out.sas7bdat", {"sex": "female"})
    out, meta = pyreadstat.read_sas7bdat("out.sas7bdat", user_missing=True)
    assert out["sex"].tolist() == [1, 2, 2] and out["at"][1] == "B"
    assert meta.column_labels[0] == "Sex at birth"
    fill("in.sas7bdat", "out.xpt", {"sex": "female"})
    assert values(pd.read_sas("out.xpt")["at"])[:2] == [3600.5, None]


def test_other_tables_get_legal_names_and_lose_no_digits():
    table = {
        "CO(GT)": [0.5, None],
        "CO_GT_": [True, None],
        "if": [2**62 + 1, None],
        "2020": [2**40, None],
        "price": [Decimal("1.10"), None],
        "size": pd.Categorical(["S", None], ["S", "M"]),
        "long text": ["é" * 3000, None],
    }
    pq.write_table(pa.table(table), "in.parquet")
    with pytest.warns(MCRWarning, match=r"'CO\(GT\)' is CO_GT__2"):
        fill("in.parquet", "out.dta", {"size": "M"})
    with pd.read_stata("out.dta", iterator=True) as file:
        assert file.variable_labels()["CO_GT__2"] == "CO(GT)"
        out = file.read()
    assert list(out) == ["CO_GT__2", "CO_GT_", "vif", "v2020", "price", "size", "long_text"]
    assert out.iloc[0].tolist() == [0.5, 1, str(2**62 + 1), 2**40, 1.1, "S", "é" * 3000]
    assert out["size"][1] == "M"


def test_refusals(stata, tmp_path, monkeypatch):
    table = read_table(stata)
    with pytest.raises(MCRError, match="It is the input"):
        check_output(stata, table)
    with pytest.raises(MCRError, match=r"out.dta. Column 'sex' has no code for its fill 'other'"):
        write_table(table, table.frame.assign(sex="other"), "out.dta")
    with pytest.raises(MCRError, match=r"out.xpt. Column 'weight' has 1e\+80"):
        fill(stata, "out.xpt", {"weight": 1e80})
    monkeypatch.setattr(formats, "MAX_CELLS", 19)
    with pytest.raises(MCRError, match="past the limit"):
        read_table(stata)
    with pytest.raises(MCRError, match="up to 19 cells"):
        check_output("out.sav", table)
    assert [path.name for path in tmp_path.iterdir()] == [stata]


def test_a_transport_file_of_two_data_sets_is_refused(tmp_path):
    pyreadstat.write_xport(pd.DataFrame({"x": [1.0, 2.0]}), "in.xpt", file_format_version=5)
    content = (tmp_path / "in.xpt").read_bytes()
    (tmp_path / "in.xpt").write_bytes(content + content[240:])  # all but the library's header
    with pytest.raises(MCRError, match="several data sets"):
        read_table("in.xpt")


def test_rows_lost_in_writing_are_noticed(stata, monkeypatch):
    write = pyreadstat.write_xport
    monkeypatch.setattr(pyreadstat, "write_xport", lambda rows, *a, **k: write(rows[:3], *a, **k))
    with pytest.raises(MCRError, match=r"out.xpt. Only 3 of its 4 rows"):
        fill(stata, "out.xpt")


def test_impute_and_apply_a_survey(mcr):
    x = np.random.default_rng(0).normal(size=80)
    truth = np.where(x > 0, 2.0, 1.0)
    hidden = (np.arange(80) % 2 == 0) & (abs(x) > 1)
    labels = {"variable_value_labels": {"sex": SEX}, "missing_ranges": {"sex": [9]}}
    frame = pd.DataFrame({"x": x, "sex": np.where(hidden, 9, truth)})
    pyreadstat.write_sav(frame, "in.sav", **labels)
    pyreadstat.write_sav(frame[hidden], "new.sav", **labels)
    quick = ("--imputer", "regression", "--save", "m.mcr", "--intervals")
    assert mcr("impute", "in.sav", "-o", "out.dta", *quick)[0] == 0
    assert pd.read_stata("out.dta")["sex"].tolist() == [SEX[code] for code in truth]
    assert mcr("apply", "m.mcr", "new.sav", "-o", "out.sav")[0] == 0
    assert pyreadstat.read_sav("out.sav")[0]["sex"].tolist() == truth[hidden].tolist()
