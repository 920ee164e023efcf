"""What a column is taken to be, and that nothing is invented for one that names things."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal

from mcr_core import MCRError, MCRWarning
from mcr_tabular import TableImputer
from mcr_tabular.schema import Schema

ROWS = 240
HIDDEN = np.arange(ROWS) % 6 == 3
FIRST = ["Ana", "Björn", "Chidi", "Dara", "Emre", "Fatima"]
LAST = ["Okafor", "Lindqvist", "de la Cruz", "O'Brien", "Nguyen"]

pytestmark = pytest.mark.filterwarnings("ignore:.*(far outside|differ from|Gaps stay empty)")


def linear(**settings):
    return TableImputer("regression", random_state=0, progress=False, **settings)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def frame(rng):
    x = rng.normal(size=ROWS)
    return pd.DataFrame({"x": x, "y": 2 * x + rng.normal(size=ROWS) / 5})


def with_gaps(frame, values, name="c"):
    return frame.assign(**{name: pd.Series(values).mask(HIDDEN)})


def days(rng, form):
    dates = pd.Timestamp("2022-11-01") + pd.to_timedelta(rng.integers(400, size=ROWS), "D")
    return dates.strftime(form).astype(int)


PASSED = {
    "row numbers": (lambda rng: np.arange(1, ROWS + 1), "identifier"),
    "shuffled records": (lambda rng: rng.permutation(ROWS) + 100_001, "identifier"),
    "some of a register": (lambda rng: rng.choice(900, ROWS, replace=False) + 3000, "identifier"),
    "seven digits": (lambda rng: rng.integers(10**6, 10**7, ROWS), "identifier"),
    "nine digits": (lambda rng: rng.integers(10**7, 10**9, ROWS), "identifier"),
    "households": (lambda rng: np.repeat(rng.integers(10**9, 10**10, 40), 6), "identifier"),
    "lost zeros": (lambda rng: rng.integers(10**7, 4 * 10**8, ROWS), "identifier"),
    "born on": (
        lambda rng: days(rng, "%d%m%y") * 10**4 + rng.integers(10**4, size=ROWS),
        "identifier",
    ),
    "visits": (lambda rng: np.arange(ROWS) // 4 + 70_001, "identifier"),
    "few accounts": (lambda rng: np.resize(rng.integers(10**6, 10**7, 12), ROWS), "identifier"),
    "sorted": (lambda rng: np.sort(rng.choice(90_000, ROWS, replace=False)) + 10_000, "identifier"),
    "yyyymmdd": (lambda rng: days(rng, "%Y%m%d"), "dates or times"),
    "ddmmyyyy": (lambda rng: days(rng, "%d%m%Y"), "dates or times"),
    "yymmdd": (lambda rng: days(rng, "%y%m%d"), "dates or times"),
    "yyyymm": (lambda rng: days(rng, "%Y%m"), "dates or times"),
    "with a time": (lambda rng: days(rng, "%Y%m%d0930"), "dates or times"),
}


@pytest.mark.parametrize("case", PASSED)
def test_whole_numbers_that_name_things_stay_empty(frame, rng, case):
    make, reason = PASSED[case]
    holed = with_gaps(frame, make(rng))
    with pytest.warns(MCRWarning, match="Gaps stay empty in c"):
        model = linear().fit(holed)
    assert_frame_equal(model.transform(holed), holed)
    assert f"c ({reason})" in model.summary() and "--kind" in model.summary()


def test_record_numbers_stay_empty_though_they_follow_other_numbers_and_a_drift(frame):
    frame["x"] += np.linspace(0, 3, ROWS)
    frame["invoice"] = np.arange(ROWS) + 501
    frame["day"] = pd.date_range("2023-01-01", periods=ROWS).strftime("%Y%m%d").astype(int)
    assert linear().fit_transform(with_gaps(frame, np.arange(ROWS) + 1))["c"][HIDDEN].isna().all()


def test_a_spreadsheets_serial_days_are_dates_where_the_name_says_so(frame, rng):
    serial = rng.integers(44_000, 45_000, ROWS)
    holed = with_gaps(with_gaps(frame, serial, "visit_date"), serial, "income")
    assert Schema.infer(holed, leave=()).passed == {"visit_date": "dates or times"}


MEASURED = {
    "prices": lambda rng, x: np.round(400_000 + 90_000 * x, -3),
    "revenues": lambda rng, x: np.round(4e8 + 7e7 * x),
    "incomes": lambda rng, x: np.round(500_000 + 60_000 * rng.normal(size=ROWS)),
    "populations": lambda rng, x: np.round(np.exp(15 + 2 * rng.normal(size=ROWS))),
    "pascals": lambda rng, x: np.round(101_325 + 400 * x),
    "northings": lambda rng, x: (
        5_400_000 + 37 * x.argsort().argsort() + rng.integers(3000, size=ROWS)
    ),
    "years": lambda rng, x: 1860 + rng.permutation(ROWS),
    "ages": lambda rng, x: rng.integers(18, 90, ROWS),
    "counts": lambda rng, x: rng.negative_binomial(1, 0.1, ROWS),
    "ranks": lambda rng, x: x.argsort().argsort(),
}


@pytest.mark.parametrize("case", MEASURED)
def test_whole_measurements_are_filled_as_numbers(frame, rng, case):
    model = linear().fit(with_gaps(frame, MEASURED[case](rng, frame["x"].to_numpy())))
    assert model.errors_.loc["c", "measure"] == "RMSE" and "--kind" not in model.summary()


def test_an_axis_is_learned_from_though_it_never_repeats(rng):
    wavelength = rng.permutation(np.arange(400, 400 + ROWS))
    frame = pd.DataFrame({"wavelength": wavelength, "signal": np.cos(wavelength / 19)})
    assert Schema.infer(frame, leave=()).names == ["wavelength", "signal"]


@pytest.mark.parametrize(
    "codes",
    [
        (1, 2, 5),
        pytest.param((10, 20, 30), marks=pytest.mark.slow),
        pytest.param((110, 205, 230, 415), marks=pytest.mark.slow),
        pytest.param((10115, 20095, 50667, 80331, 94103), marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize("in_order", [True, False])
def test_codes_are_filled_with_codes_that_occur(frame, codes, in_order):
    band = pd.qcut(frame["x"], len(codes), labels=False)
    truth = np.array(codes if in_order else np.roll(codes, 1))[band]
    holed = with_gaps(frame, truth)
    model = TableImputer("extra-trees", random_state=0, progress=False).fit(holed)
    filled = model.transform(holed)["c"]
    assert (filled == truth)[HIDDEN].mean() > 0.8 and filled.dtype == holed["c"].dtype
    for completed in (filled, *(draw["c"] for draw in model.sample(holed, 2))):
        assert set(completed) == set(codes)


def test_codes_with_no_order_get_the_likeliest_and_not_the_middle_one(frame, rng):
    holed = with_gaps(frame, rng.choice([1, 2, 5], ROWS, p=[0.45, 0.1, 0.45]))
    model = linear().fit(holed)
    assert set(model.transform(holed)["c"][HIDDEN]) <= {1, 5}
    assert "categories, although their values are numbers: c" in model.summary()


def test_times_of_day_as_numbers_are_filled_with_real_times(frame):
    minutes = (720 + 150 * frame["x"]).round().astype(int)
    filled = linear().fit_transform(with_gaps(frame, minutes // 60 * 100 + minutes % 60))
    assert (filled["c"] % 100 < 60).all()


def test_numbers_in_a_formula_or_a_rule_stay_numbers(frame, rng):
    holed = with_gaps(frame, rng.choice([1, 2, 7], ROWS), "dose")
    assert linear().fit(holed).errors_.loc["dose", "measure"] == "wrong"
    for settings in ({"formula": "y ~ x + dose"}, {"bounds": {"dose": (0, 60)}}):
        assert linear(**settings).fit(holed).errors_.loc["dose", "measure"] == "RMSE"


def test_the_user_overrules_the_kind_of_one_column(frame, rng):
    holed = with_gaps(frame, np.arange(ROWS), "rank")
    holed = with_gaps(holed, rng.integers(1, 4, ROWS), "site")
    holed = with_gaps(holed, rng.integers(30, size=ROWS), "patient")
    kinds = {"rank": "measurement", "site": "category", "patient": "identifier"}
    model = linear(kinds=kinds).fit(holed)
    assert model.errors_["measure"].to_dict() == {"rank": "RMSE", "site": "wrong"}
    assert model.schema_.passed == {"patient": "identifier"}
    with pytest.raises(MCRError, match="'measurement', 'category'"):
        linear(kinds={"site": "nominal"}).fit(holed)
    with pytest.raises(MCRError, match="Did you mean 'site'"):
        linear(kinds={"sites": "category"}).fit(holed)


def test_many_columns_of_raw_intensities_are_no_identifiers(rng):
    intensities = np.round(3e8 * np.exp(rng.normal(size=(30, 15)) / 5))
    assert Schema.infer(pd.DataFrame(intensities), leave=()).passed == {}


PERSONAL = {
    "full names": [f"{first} {last}" for first in FIRST for last in LAST],
    "last name first": [f"{last}, {first}" for first in FIRST[:3] for last in LAST[:2] + LAST[3:]],
    "lower case": [
        f"{first}.{last}" for first in ("anna", "omar", "wei") for last in ("ito", "berg")
    ],
    "passports": [f"QQ{n}C" for n in range(385_440, 385_450)],
    "addresses": [f"{first.lower()}.{n}@example.org" for first in FIRST for n in range(2)],
    "telephones": [f"(030) 555-{n:04}" for n in range(1234, 1246)],
    "record labels": [f"PAT-{n:04}" for n in range(40)],
}


@pytest.mark.parametrize("case", PERSONAL)
def test_a_saved_model_holds_no_name_or_personal_number(frame, rng, tmp_path, case):
    numbers = rng.integers(10**8, 10**9, ROWS)
    frame = frame.assign(seen_by=np.resize(PERSONAL[case], ROWS), register=numbers)
    frame["surname"] = np.resize(["Abara", "Brandt", "Costa", "Dumas", "Endo", "Farah"], ROWS)
    linear().fit(with_gaps(frame, frame["y"])).save(tmp_path / "model.mcr")
    content = (tmp_path / "model.mcr").read_bytes()
    assert not any(text.encode() in content for text in [*PERSONAL[case], *frame["surname"]])
    assert not any(number.tobytes() in content for number in numbers.astype(float))
    assert Schema.infer(frame, leave=()).names == ["x", "y"]


@pytest.mark.parametrize(
    "levels",
    [
        [f"{name} County" for name in [*FIRST, "Kent", "Essex", "York"]],
        [
            f"{job} {rank}"
            for job in ("Data", "Truck", "Sales")
            for rank in ("Lead", "Clerk", "Aide")
        ],
        ["1:10", "1:20", "1:40", "1:80", "1:160"],
        ["placebo", "10", "20", "40"],
        ["High School", "Some College", "Graduate Degree"],
        [f"{low} 000-{low + 9} 999" for low in range(10, 110, 10)],
        ["Peru", "Chile", "South Africa", "New Zealand", "Japan", "Kenya", "Spain", "Sri Lanka"],
    ],
)
def test_labels_are_not_taken_for_names_dates_or_codes(frame, levels):
    model = linear().fit(with_gaps(frame, frame["y"]).assign(label=np.resize(levels, ROWS)))
    assert set(model.predict_proba(frame.assign(c=0, label=None))["label"]) == set(levels)
    assert "names the levels of label" in model.sharing_note("model.mcr")


@pytest.fixture
def by_sex(frame):
    sex = np.where(np.arange(ROWS) % 2, "M", "F")
    return frame.assign(sex=sex, y=frame["y"] + 10 * (sex == "M"))


def test_new_levels_are_matched_as_column_names_are(by_sex):
    model = linear().fit(by_sex)
    holed = by_sex.assign(y=by_sex["y"].mask(HIDDEN), sex=by_sex["sex"].mask(np.roll(HIDDEN, 1)))
    expected = model.transform(holed)
    filled = model.transform(holed.assign(sex=holed["sex"].str.lower()))
    assert_frame_equal(filled, expected.assign(sex=expected["sex"].str.lower()))


@pytest.mark.filterwarnings("ignore:These data are unlike")
def test_a_level_that_is_really_new_is_named_and_kept(by_sex):
    model = linear().fit(by_sex)
    with pytest.warns(MCRWarning, match="'sex' has levels that the model has not seen: X"):
        filled = model.transform(by_sex.head(3).assign(sex=["M", "X", "F"], y=np.nan))
    assert filled["sex"].tolist() == ["M", "X", "F"]


@pytest.mark.parametrize(
    "spellings, n_levels",
    [("M m F f", 2), ("drug drug. control control.", 2), ("AA Aa aa", 3), ("A a", 2)],
)
def test_slips_of_spelling_do_not_split_a_level(frame, spellings, n_levels):
    model = linear().fit(frame.assign(c=np.resize(spellings.split(), ROWS)))
    assert model.predict_proba(frame.assign(c=None))["c"].shape[1] == n_levels


@pytest.mark.parametrize("library", ["arrow", "masked"])
def test_nan_beside_null_is_a_gap(frame, library):
    values = np.where(HIDDEN, np.nan, frame["y"])
    column = pd.arrays.FloatingArray(values, np.zeros(ROWS, bool))
    if library == "arrow":
        column = pd.arrays.ArrowExtensionArray(pa.array(values, from_pandas=False))
    holed = frame.assign(y=column)
    model = linear().fit(holed)
    filled = model.transform(holed)["y"]
    assert filled.dtype == column.dtype and model.errors_.loc["y", "gaps"] == HIDDEN.sum()
    np.testing.assert_allclose(filled.to_numpy(float), frame["y"], atol=0.8)
    assert np.isnan(holed["y"].to_numpy(float, na_value=0)).sum() == HIDDEN.sum()


@pytest.mark.parametrize("known", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_dask_partition_can_be_filled_with_a_level_that_it_lacks(frame, known):
    dd = pytest.importorskip("dask.dataframe")
    size = pd.Series(np.where(frame["x"] > 0, "large", "small"))
    model = linear().fit(frame.assign(size=size.astype("category")))
    holed = frame.assign(size=size.mask(size == "large"))
    holed.loc[ROWS // 2 :, "size"] = holed["size"] if known else size
    lazy = dd.from_pandas(holed.astype({"size": "category"}) if known else holed, npartitions=2)
    lazy = lazy.astype({"size": "category"}) if not known else lazy
    for result in (model.transform(lazy), model.sample(lazy, 1)[0]):
        assert (result.compute()["size"] == size).mean() > 0.8
        assert result["size"].cat.known == known
        for partition in result.partitions if known else ():
            assert partition.compute()["size"].dtype == result.dtypes["size"]


@pytest.mark.parametrize("suffix", ["parquet", pytest.param("dta", marks=pytest.mark.slow)])
def test_a_row_of_totals_is_no_record_in_a_frame_or_a_typed_file(mcr, frame, tmp_path, suffix):
    records = frame.assign(y=frame["y"].mask(HIDDEN), z=frame["x"] ** 2, w=frame["x"].abs()) + 20
    table = pd.concat([records, records.sum().to_frame().T.assign(w=np.nan)], ignore_index=True)
    model = linear().fit(table)
    assert_frame_equal(model.errors_, linear().fit(records).errors_)
    assert_frame_equal(model.transform(table).tail(1), table.tail(1))
    path = tmp_path / f"in.{suffix}"
    table.to_parquet(path) if suffix == "parquet" else table.to_stata(path, write_index=False)
    printed = mcr("impute", path, "-o", tmp_path / "out.csv", "--imputer", "regression")[1]
    assert "Rows of totals" in printed
    assert pd.read_csv(tmp_path / "out.csv").isna().sum(axis=1).tolist() == [0] * ROWS + [1]


@pytest.mark.parametrize("name", ["cell_number", "lines_of_code", "sales_to_date"])
def test_a_name_does_not_overrule_a_plain_measurement(frame, name):
    holed = with_gaps(frame, (30_000 + 3000 * frame["x"]).round(), name)
    assert linear().fit(holed).errors_.loc[name, "measure"] == "RMSE"
