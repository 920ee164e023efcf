"""Which values are gaps: markers such as NA, suspected codes, and those given with --na."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given, strategies as st
from pandas.testing import assert_frame_equal

from mcr_core import MCRError, MCRWarning
from mcr_tabular import TableImputer
from mcr_tabular.files import formats
from mcr_tabular.files.reading import read_table
from mcr_tabular.schema.codes import suspected_numbers

ROWS = 120
HIDDEN = np.arange(ROWS) % 6 == 3
QUICK = "--imputer", "regression"
REGIONS = ["NA", "EMEA", "APAC", "LATAM"]

pytestmark = pytest.mark.filterwarnings("ignore:.*(far outside|differ from)")


def linear(**settings):
    return TableImputer("regression", random_state=0, progress=False, **settings)


@pytest.fixture
def frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, noise = np.random.default_rng(0).normal(size=(2, ROWS))
    return pd.DataFrame({"x": x, "y": np.where(HIDDEN, np.nan, 10 + x + noise / 5)}).round(3)


def as_text(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


@pytest.mark.parametrize(
    "levels",
    [
        REGIONS,
        ["NA"],
        pytest.param(["NA", "Europe", "Asia"], marks=pytest.mark.slow),
        pytest.param(["N/A", "agree", "disagree"], marks=pytest.mark.slow),
        pytest.param(["null", "wild"], marks=pytest.mark.slow),
    ],
)
def test_a_word_is_a_value_where_gaps_are_empty_cells(mcr, frame, levels):
    frame.assign(region=np.resize(levels, ROWS)).to_csv("in.csv", index=False)
    status, printed = mcr("impute", "in.csv", "-o", "out.csv", *QUICK)
    assert status == 0 and f"--na region={levels[0]}" in printed
    assert as_text("out.csv")["region"].equals(as_text("in.csv")["region"])
    mcr("impute", "in.csv", "-o", "out.parquet", "--leave", "region", *QUICK)
    assert pd.read_parquet("out.parquet")["region"].tolist() == as_text("in.csv")["region"].tolist()


@pytest.mark.parametrize("suffix", ["parquet", "xlsx", "dta"])
def test_other_formats_keep_it_too(frame, suffix):
    frame["region"] = np.resize(REGIONS, ROWS)
    write = {"parquet": frame.to_parquet, "xlsx": frame.to_excel, "dta": frame.to_stata}[suffix]
    write(f"in.{suffix}")
    assert read_table(f"in.{suffix}").frame["region"].tolist() == frame["region"].tolist()


def test_it_is_a_gap_where_the_file_spells_its_gaps_so(frame):
    sex = pd.Series(np.resize(["male", "female"], ROWS)).mask(HIDDEN)
    for table in (frame, frame[["x"]].assign(twin=sex)):
        table.assign(sex=sex).to_csv("in.csv", index=False, na_rep="NA")
        assert read_table("in.csv").frame["sex"].isna().equals(sex.isna())
    frame[["x"]].assign(sex=sex).to_csv("in.csv", index=False, na_rep="NA")
    with pytest.raises(MCRError, match="does not show which"):
        read_table("in.csv")


def test_a_saved_model_remembers_that_a_word_marked_the_gaps(mcr, frame):
    frame["sex"] = np.resize(["male", "female"], ROWS)
    frame.to_csv("in.csv", index=False, na_rep="NA")
    mcr("impute", "in.csv", "-o", "out.csv", "--save", "model.mcr", *QUICK)
    frame.head(1).assign(sex="NA").to_csv("new.csv", index=False)
    assert mcr("apply", "model.mcr", "new.csv", "-o", "out.csv")[0] == 0
    assert as_text("out.csv")["sex"][0] in ("male", "female")


def test_quotes_tell_the_text_from_the_gap_as_in_r(tmp_path):
    (tmp_path / "in.csv").write_text('"x","to","from"\n1,"NA","DE"\nNA,"EU",NA\n3,NA,"FR"\n')
    frame = read_table(tmp_path / "in.csv").frame.fillna({"to": "gap", "from": "gap"})
    assert frame[["to", "from"]].T.to_numpy().tolist() == [["NA", "EU", "gap"], ["DE", "gap", "FR"]]


def test_where_the_file_cannot_tell_both_options_are_named_and_work(mcr, frame):
    frame.assign(region=np.resize(REGIONS, ROWS)).to_csv("in.csv", index=False, na_rep="NA")
    command = "impute", "in.csv", "-o", "out.csv", *QUICK
    status, printed = mcr(*command)
    assert status == 1 and "--na region=NA" in printed and "--not-na region=NA" in printed
    assert mcr(*command, "--na", "region=NA")[0] == 0
    assert set(as_text("out.csv")["region"]) == set(REGIONS[1:])
    assert mcr(*command, "--not-na", "region=NA", "--save", "model.mcr")[0] == 0
    assert mcr("apply", "model.mcr", "in.csv", "-o", "again.csv")[0] == 0
    for name in ("out.csv", "again.csv"):
        assert as_text(name)["region"].equals(as_text("in.csv")["region"])
        assert "NA" not in set(as_text(name)["y"])


def test_a_late_part_can_show_that_a_word_is_a_value(mcr, frame, monkeypatch):
    frame = frame.assign(size=np.resize(["NA", "small", "large"], ROWS)).sort_values("y")
    pd.concat([frame.iloc[:100]] * 3 + [frame.iloc[100:]]).to_csv("in.csv", index=False)
    monkeypatch.setattr(formats, "part_rows", lambda width: 50)
    monkeypatch.setattr("mcr_tabular.files.text.BATCH_CELLS", 150)
    assert mcr("impute", "in.csv", "-o", "out.csv", *QUICK)[0] == 0
    assert as_text("out.csv")["size"].equals(as_text("in.csv")["size"])


RNG = np.random.default_rng(0)
RATINGS = RNG.integers(1, 6, 200)
NEAR_TEN = RNG.normal(10, 1, 200)
AGES = RNG.integers(18, 91, 200)


@pytest.mark.parametrize(
    "values, codes, times",
    [
        (RATINGS, [98, 99], 8),
        (RATINGS, [8, 9], 8),
        (RATINGS, [7, 8, 9], 12),
        (RATINGS, [94, 95, 96, 97, 98, 99], 4),
        (RATINGS * 2, [66, 77, 88, 99], 12),
        (NEAR_TEN, [-999.25], 20),
        (NEAR_TEN, [6999, 7999], 5),
        (RATINGS, [-9, -8, -1], 12),
        (RATINGS, [77, 88, 99], 1),
        (RATINGS % 2 + 1, [7, 9], 5),
        (NEAR_TEN, [-999, -998], 10),
        (NEAR_TEN, [-9999], 1),
        (NEAR_TEN, [-9999], 400),
        (NEAR_TEN, [-9999, -999, 999.9], 2),
        (NEAR_TEN, [float(np.float32(-999.9))], 1),
        (NEAR_TEN, [-1], 5),
        (NEAR_TEN, [1000], 20),
        (NEAR_TEN, [-1.797e308, 1.797e308], 1),
        (NEAR_TEN, [9.96921e36], 1),
        (NEAR_TEN - 10, [-200], 5),
        (AGES, [99], 40),
        (AGES, [-32768, 999], 1),
    ],
)
def test_codes_are_suspected(values, codes, times):
    assert suspected_numbers(np.r_[values, codes * times]) == codes


@pytest.mark.parametrize(
    "values",
    [
        np.r_[AGES, 97, 99],
        np.arange(200) % 100,
        np.arange(200) % 9 + 1,
        np.arange(200) % 5 - 2,
        np.resize([-1, 1], 50),
        np.resize([-3, -1, 1, 3], 200),
        np.resize([-10, 0, 10, 20], 200),
        np.resize([4, 6, 8], 200),
        np.resize([-80, -20, 4, 25, 37], 200),
        np.resize([0, 0.01, 0.1, 1, 10, 30, 1000], 200),
        np.resize([0, 1, 2, 3, 4, 8], 200),
        np.resize([90, 95, 99], 200),
        np.resize([299, 499, 999], 200),
        np.resize([0, 1, 2, 5, 10, 20, 100], 200),
        np.r_[NEAR_TEN, [0] * 30],
        np.r_[AGES, [365] * 90],
        NEAR_TEN * 1e23,
        np.r_[NEAR_TEN - 10, -300, -1700, -5200, -21_000],
    ],
)
def test_ordinary_values_are_not(values):
    assert suspected_numbers(values) == []


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False) | st.integers(-999, 999), min_size=1)
)
def test_any_column_keeps_some_values_to_learn_from(values):
    assert set(suspected_numbers(np.array(values, float))) < set(map(float, values))


@pytest.mark.parametrize(
    "codes", [[-999, -998], [-1.797e308], pytest.param([-9999], marks=pytest.mark.slow)]
)
def test_a_suspected_code_is_neither_learned_from_nor_overwritten(frame, codes):
    rows = np.arange(1, ROWS, 12)[: 1 if codes[0] < -1e9 else None]
    coded = frame.copy()
    coded.loc[rows, "y"] = np.resize(codes, len(rows))
    with pytest.warns(MCRWarning, match="looks like a code"):
        model = linear().fit(coded)
    frame.loc[rows, "y"] = np.nan
    expected = linear().fit_transform(frame)
    expected.loc[rows, "y"] = coded["y"]
    assert_frame_equal(model.transform(coded), expected, check_exact=True)
    for completed in (*model.sample(coded, 1), *model.predict_interval(coded)):
        assert completed["y"][rows].equals(coded["y"][rows])
        assert completed["y"][HIDDEN].between(5, 15).all()
    assert f"--na y={codes[0]}" in model.summary()


@pytest.mark.parametrize("code", [-999, -1.797e308])
def test_a_code_that_only_new_data_have_is_suspected_too(frame, code):
    model = linear().fit(frame.assign(z=frame["x"] + np.resize([-0.1, 0.1], ROWS)))
    new = pd.DataFrame({"x": [code, 0.5], "y": np.nan, "z": 0.5})
    with pytest.warns(MCRWarning, match="looks like a code for a missing value in x"):
        filled = model.transform(new)
    assert filled["x"][0] == code and filled["y"].tolist() == pytest.approx([10.5] * 2, abs=0.3)


@pytest.mark.parametrize("levels", [["?", "?", "red", "blue"], ["n.d.", "n.d.", "1", "2", "3"]])
def test_no_gap_is_filled_with_a_suspected_word(frame, levels):
    holed = frame.assign(c=pd.Series(np.resize(levels, ROWS)).mask(np.arange(ROWS) % 7 == 0))
    with pytest.warns(MCRWarning, match="looks like a code"):
        filled = linear().fit_transform(holed)
    assert (filled["c"] == levels[0]).equals(holed["c"] == levels[0]) and not filled["c"].hasnans


def test_a_value_that_is_declared_real_is_learned_from(frame):
    frame["y"] = np.where(frame["x"] > 1, 999, frame["y"]) + np.where(HIDDEN, np.nan, 0)
    assert linear(not_na={"y": 999}).fit_transform(frame)["y"][HIDDEN].max() > 300


@pytest.fixture
def clinic(frame):
    """Pain has the code 99, which is also an age and a patient's number."""
    pain = np.where(np.arange(ROWS) % 10 == 0, 99, (5 + 2 * frame["x"]).round().clip(0, 10))
    table = frame.assign(pain=pain.astype(int), age=60 + np.arange(ROWS) * 7 % 41)
    table = table.assign(patient_id=np.arange(ROWS) // 2 + 60, line=np.arange(ROWS))
    table.to_csv("in.csv", index=False)
    return table


def test_the_advice_for_a_suspected_code_touches_its_column_alone(mcr, clinic):
    printed = mcr("impute", "in.csv", "-o", "out.csv", *QUICK)[1]
    assert printed.count("--na pain=99") == 1
    assert pd.read_csv("out.csv")["pain"].equals(clinic["pain"])
    assert mcr("impute", "in.csv", "-o", "out.csv", "--na", "pain=99", *QUICK)[0] == 0
    filled = pd.read_csv("out.csv")
    assert filled["pain"].max() <= 10
    assert_frame_equal(filled[["age", "patient_id", "line"]], clinic[["age", "patient_id", "line"]])


@pytest.mark.parametrize("suffix", ["csv", "parquet", "dta", "xlsx"])
def test_a_bare_code_is_refused_where_it_is_also_an_ordinary_value(clinic, suffix):
    writers = {"parquet": clinic.to_parquet, "dta": clinic.to_stata, "xlsx": clinic.to_excel}
    writers.get(suffix, clinic.to_csv)(f"in.{suffix}")
    with pytest.raises(MCRError, match=r"code in pain, but .* in age.*pain=99.*--not-na age=99"):
        read_table(f"in.{suffix}", na=["99"])
    gaps = read_table(f"in.{suffix}", na=["PA*N=99"]).frame.isna().sum()
    assert gaps[gaps > 0].to_dict() == {"y": 20, "pain": 12}


@pytest.mark.parametrize("code", ["99", "*=99"])
def test_a_bare_code_never_touches_an_identifier(mcr, clinic, code):
    command = "impute", "in.csv", "-o", "out.parquet", "--na", code, "--not-na", "age=99"
    assert mcr(*command, *QUICK)[0] == 0
    filled = pd.read_parquet("out.parquet")
    assert filled["pain"].max() <= 10
    for name in ("age", "patient_id", "line"):
        assert filled[name].tolist() == clinic[name].tolist()


def test_a_saved_bare_code_spares_an_age_that_only_new_rows_reach(mcr, clinic):
    clinic[clinic["age"] < 97].to_csv("fit.csv", index=False)
    mcr("impute", "fit.csv", "-o", "out.csv", "--na", 99, "--save", "model.mcr", *QUICK)
    clinic.head(1).assign(age=99).rename(columns=str.upper).to_csv("new.csv", index=False)
    assert mcr("apply", "model.mcr", "new.csv", "-o", "out.csv")[0] == 0
    filled = pd.read_csv("out.csv")
    assert filled["AGE"][0] == 99 and filled["PAIN"][0] <= 10


def test_zero_marks_the_gaps_of_raw_intensities(frame):
    intensities = np.round(np.exp(np.random.default_rng(0).normal(size=(12, 30)) / 4 + 19.5))
    intensities[np.arange(30) % 12, np.arange(30)] = 0
    pd.DataFrame(intensities.astype(int)).add_prefix("p").to_csv("in.csv", index=False)
    assert read_table("in.csv", na=["0"]).frame.isna().sum().tolist() == [1] * 30


def test_a_code_for_a_column_that_is_absent_is_refused(clinic):
    with pytest.raises(MCRError, match=r"no column 'pian' for --na\. Did you mean 'pain'"):
        read_table("in.csv", na=["pian=99"])
    with pytest.raises(MCRError, match="Repeat the flag"):
        read_table("in.csv", na=["pain=98,99"])


def test_a_labelled_code_among_ordinary_numbers_must_be_declared(clinic):
    pyreadstat.write_sav(
        clinic[["x", "age"]], "in.sav", variable_value_labels={"age": {99: "refused"}}
    )
    with pytest.raises(MCRError, match=r"--na refused .* --not-na age=99"):
        read_table("in.sav")
    assert read_table("in.sav", na=["refused"]).frame["age"].isna().equals(clinic["age"] == 99)


@pytest.mark.slow
def test_every_command_takes_a_table_with_a_suspected_code(mcr, clinic):
    clinic.assign(pain=clinic["pain"].mask(HIDDEN)).to_csv("in.csv", index=False)
    for command in (
        ("impute", "in.csv", "-o", "out.csv", "--draws", 2, "--report", "report.html", *QUICK),
        ("evaluate", "in.csv", "--simulate", "mnar", *QUICK),
        ("certify", "in.csv", "--noise", "worst-case", "--imputer", "constant"),
    ):
        status, printed = mcr(*command, "--kind", "age=identifier")
        assert status == 0 and "--na pain=99" in printed
    status, printed = mcr("impute", "in.csv", "-o", "out.csv", "--formula", "y ~ pain", *QUICK)
    assert status == 1 and "--na pain=99" in printed and "--not-na pain=99" in printed
