import pickle
import re
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st
from pandas.testing import assert_frame_equal
from sklearn.impute import KNNImputer
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from mcr_core import MCRError, MCRWarning, create, load
from mcr_tabular import TableImputer


def linear(**settings):
    return TableImputer("regression", **{"cv": 2, "random_state": 0, **settings})


def mixed(rows=300):
    """Columns of many types, all decided by `x`."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=rows)
    size = np.array(["small", "None", "large"])[np.digitize(x, [-0.5, 0.5])]
    frame = pd.DataFrame(
        {
            "x": x,
            "single": np.float32(x**2),
            "count": pd.array(np.exp(x + 1).round(), "UInt8"),
            "flag": pd.array(x > 0, "boolean"),
            "size": pd.Categorical(size, ["small", "None", "large", "unused"], ordered=True),
            "word": np.where(x > 0.3, "high", "low"),
            "object": pd.Series(np.where(x > -0.3, True, False), dtype=object),
            "band": pd.cut(x, [-9, 0, 9]),
            "code": [f"{i:05}" for i in range(rows)],
            "day": pd.date_range("2020-01-01", periods=rows),
        }
    )
    return frame.set_axis(rng.integers(50, size=rows))


@pytest.fixture(scope="module")
def fitted():
    truth = mixed()
    hidden = np.random.default_rng(1).random(truth.shape) < [0, *[0.2] * 9]
    holed = truth.mask(hidden).astype(truth.dtypes)
    return TableImputer(cv=2, random_state=0).fit(holed), truth, holed


def test_index_order_dtypes_and_observed_values_are_kept(fitted):
    imputer, _, holed = fitted
    before = holed.copy()
    filled = imputer.transform(holed)
    assert_frame_equal(holed, before)
    assert_frame_equal(filled.mask(holed.isna().to_numpy()), holed, check_exact=True)
    assert filled.columns[filled.isna().any()].tolist() == ["code", "day"]


def test_every_type_is_filled_well(fitted):
    imputer, truth, holed = fitted
    filled = imputer.transform(holed)
    for name in ("flag", "size", "word", "object", "band"):
        gaps = holed[name].isna().to_numpy()
        assert (filled[name][gaps] == truth[name][gaps]).mean() > 0.9
    assert (filled["single"] - truth["single"]).abs().sum() / holed["single"].isna().sum() < 0.15
    assert (imputer.errors_["error"] < 0.5 * imputer.errors_["baseline"]).all()


def test_one_row_gets_the_types_and_fills_that_it_gets_in_a_large_frame(fitted):
    imputer, _, holed = fitted
    together = imputer.transform(holed)
    for row in range(12):
        assert_frame_equal(imputer.transform(holed.iloc[[row]]), together.iloc[[row]])


def test_a_typed_in_row_with_only_some_categories(fitted):
    imputer, truth, _ = fitted
    rows = pd.DataFrame({"x": [1.5, -1.5], **dict.fromkeys(truth.columns[1:7]), "band": np.nan})
    filled = imputer.transform(rows.assign(size=pd.Categorical([None, "small"])))
    assert filled.loc[0, ["flag", "size", "word"]].tolist() == [True, "large", "high"]
    assert filled.dtypes.iloc[:4].tolist() == truth.dtypes.iloc[:4].tolist()


def test_columns_are_matched_by_name_and_an_absent_one_is_named(fitted):
    imputer, _, holed = fitted
    expected = imputer.transform(holed).iloc[:, ::-1].rename(columns=str.upper)
    assert_frame_equal(imputer.transform(holed.iloc[:, ::-1].rename(columns=str.upper)), expected)
    with pytest.raises(MCRError, match="absent: word"):
        imputer.transform(holed.drop(columns=["word", "day"]))
    assert imputer.transform(holed.head(0)).shape == (0, 10)


@pytest.mark.slow
def test_a_saved_model_gives_the_same_fills_in_a_new_process(fitted, tmp_path):
    imputer, _, holed = fitted
    imputer.save(tmp_path / "model.mcr")
    holed.to_pickle(tmp_path / "frame")
    program = (
        "import mcr_core, pandas as pd;"
        "mcr_core.load('model.mcr').transform(pd.read_pickle('frame')).to_pickle('frame')"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    assert_frame_equal(pd.read_pickle(tmp_path / "frame"), imputer.transform(holed))


def test_a_model_is_the_same_after_saving_or_pickling(fitted, tmp_path):
    imputer, _, holed = fitted
    imputer.save(tmp_path / "model.mcr")
    assert load(tmp_path / "model.mcr").summary() == imputer.summary()
    assert_frame_equal(
        pickle.loads(pickle.dumps(imputer)).transform(holed), imputer.transform(holed)
    )


def test_the_same_seed_gives_the_same_file(tmp_path):
    holed = mixed(60).assign(x=lambda frame: frame["x"].mask(np.arange(60) % 3 == 0))
    for name in "ab":
        TableImputer(cv=2, random_state=3).fit(holed).save(tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_an_empty_column_is_kept_and_named():
    frame = pd.DataFrame({"a": [1, 2, None, 4], "blank": np.nan})
    with pytest.warns(MCRWarning, match="kept empty: blank"):
        filled = TableImputer().fit_transform(frame)
    assert filled.isna().sum().tolist() == [0, 4]


@pytest.mark.filterwarnings("ignore:.*far outside")
@pytest.mark.parametrize("x", [np.arange(1, 11), np.arange(1, 51), np.arange(100) % 10])
def test_a_column_complete_at_fit_follows_its_law(x):
    imputer = TableImputer(random_state=0).fit(pd.DataFrame({"x": x, "y": 2 * x}))
    assert imputer.transform(pd.DataFrame({"x": [33], "y": [np.nan]}))["y"][0] == 66


def test_a_table_with_no_gaps_is_unchanged_and_the_summary_says_so():
    imputer = linear()
    assert_frame_equal(imputer.fit_transform(mixed()), mixed())
    headline, remark, *_ = imputer.summary().splitlines()
    assert headline.startswith("Expected error") and "no gaps" in remark


def test_the_summary_leads_with_the_error_and_explains_its_table():
    frame = mixed()[["x", "word"]].assign(pay=lambda table: 1e5 * np.sin(3 * table["x"]))
    frame.iloc[::5, 1] = frame.iloc[1::3, 2] = np.nan
    imputer = linear().fit(frame)
    summary = imputer.summary()
    headline, headings, pay, word, *rest = (
        re.split(r"\s{2,}", line.strip()) for line in summary.splitlines()
    )
    assert re.match(
        r"Expected error: \d+% (less|more) than filling with the column mean", headline[0]
    )
    assert headings == ["Column", "Gaps", "Expected error", "+/-", "Filling with the mean or mode"]
    assert pay[:2] == ["pay", "100"] and word[:2] == ["word", "60"]
    stated = [float(re.sub("RMSE |,", "", figure)) for figure in pay[2:]]
    expected = imputer.errors_.loc["pay", ["error", "standard_error", "baseline"]].tolist()
    assert stated == pytest.approx(expected, rel=0.05)
    assert word[2] == f"{imputer.errors_.loc['word', 'error']:.1%} wrong"
    assert "root mean squared error" in summary and "e+" not in summary
    assert rest[-1] == ["Blend: regression 100%."]


def test_no_error_is_stated_where_every_gap_lies_beyond_a_declared_limit():
    frame = mixed()[["x"]].assign(y=lambda table: table["x"] + np.sin(np.arange(300)))
    frame["y"] = frame["y"].where(frame["y"] > -0.5)
    imputer = linear(bounds={"y": (None, -0.5)}, detection_limits=False).fit(frame)
    assert imputer.summary().startswith("Expected error: unknown.\nThe gaps of y are censored")


@pytest.mark.parametrize("dtype", ["Int64", "float64", "object", "int16[pyarrow]"])
def test_integers_stay_integers(dtype):
    frame = pd.DataFrame({"n": pd.Series([1, 2, None, 4], dtype=dtype), "x": [1.0, 2.1, 2.9, 4.0]})
    filled = TableImputer(random_state=0).fit_transform(frame)["n"]
    assert filled.dtype == dtype and filled.tolist() == [1, 2, 3, 4]


@pytest.mark.filterwarnings("ignore:.*far outside")
@pytest.mark.parametrize(
    "name, values, bounds, limits",
    [
        ("score", np.linspace(3.5, 97.5, 40) + np.tile([2, -2], 20), None, [0, 100]),
        ("fat_pct", np.linspace(10.5, 40.5, 40), None, [0, 100]),
        ("share", np.linspace(0.1, 0.95, 40) + np.tile([0.02, -0.02], 20), None, [0, 1]),
        ("rating", np.arange(40) // 8 + 1, None, [1, 5]),
        ("tiny", pd.array(np.arange(40) - 20, "Int8"), None, [-128, 127]),
        ("dose", np.arange(40), {"dose": (-2.5, 50.5)}, [-2, 50]),
    ],
)
def test_fills_stay_in_the_valid_range(name, values, bounds, limits):
    frame = pd.DataFrame({"x": np.arange(40.0), name: values})
    far = pd.DataFrame({"x": [-900.0, 900.0], name: np.nan})
    assert linear(bounds=bounds).fit(frame).transform(far)[name].tolist() == limits


@pytest.mark.parametrize(
    "values",
    [
        [f"{code:05}" for code in range(10)] * 4,
        [f"2024-03-{day % 9 + 1:02}" for day in range(40)],
        [f"{day % 9 + 1} March 2024" for day in range(40)],
        [f"{hour % 9}:30" for hour in range(40)],
        [f"note number {i}" for i in range(40)],
        [[1, 2]] * 40,
        pd.to_timedelta(np.arange(40) % 3, "D"),
    ],
)
def test_identifiers_dates_and_free_text_pass_through(values):
    frame = pd.DataFrame({"x": np.arange(40.0), "other": values, "patient_id": np.arange(40.0)})
    frame = frame.mask(np.eye(40, 3, dtype=bool))
    assert linear().fit_transform(frame).isna().sum().tolist() == [0, 1, 1]


def test_letter_case_does_not_split_a_category_but_genotypes_stay_apart():
    frame = pd.DataFrame(
        {"sex": ["Male", "male", "MALE", "Male", "female", "female", "female", None]}
    )
    frame["gene"] = ["Aa", "aa", "Aa", "AA", "aa", "aa", "AA", None]
    assert TableImputer("constant").fit_transform(frame).iloc[-1].tolist() == ["Male", "aa"]


@pytest.mark.parametrize("twin", ["Sa\u0303o Paulo", "São\u00a0Paulo"])
def test_unicode_spellings_do_not_split_a_category(twin):
    cities = ["São Paulo"] * 3 + [twin] * 2 + ["Lima"] * 4
    filled = TableImputer("constant").fit_transform(pd.DataFrame({"city": [*cities, None]}))
    assert filled["city"].tolist() == [*cities, "São Paulo"]


def test_a_column_left_alone_is_neither_filled_nor_used():
    frame = pd.DataFrame({"a": np.arange(30.0), "target": np.arange(30.0)}).mask(np.eye(30, 2) > 0)
    filled = linear(leave="target").fit_transform(frame)
    assert filled["target"].isna().sum() == 1 and filled["a"][0] == 15


def test_fills_missing_by_design_are_flagged():
    rng = np.random.default_rng(0)
    age = rng.integers(0, 80, 1000)
    holed = pd.DataFrame(
        {"age": age, "pulse": rng.normal(size=1000), "income": age + rng.random(1000)}
    )
    holed["income"] = holed["income"].mask((age < 20) | (rng.random(1000) < 0.3))
    imputer = linear()
    with pytest.warns(MCRWarning, match="far outside"):
        imputer.fit_transform(holed)
    assert "lack income differ from the known rows, most in age" in imputer.summary()
    flags = imputer.extrapolated(holed)
    assert flags["income"][age < 15].all() and not flags[age >= 20].any(axis=None)


@pytest.mark.parametrize("code, suspected", [(-200, True), (9999, True), (0, False), (61, False)])
def test_a_code_for_missing_is_suspected(code, suspected, recwarn):
    linear().fit(pd.DataFrame({"a": [*range(30, 60), *[code] * 5], "b": range(35)}))
    messages = [str(warning.message).partition(" looks like a code") for warning in recwarn]
    assert [value for value, found, _ in messages if found] == [str(code)] * suspected


def test_constant_columns_divide_nothing_by_zero():
    frame = mixed(80)[["x", "single"]].assign(flat=0.1, zero=0, one="only")
    frame = frame.mask(np.random.default_rng(0).random(frame.shape) < 0.2)
    with np.errstate(divide="raise", invalid="raise"):
        filled = TableImputer(cv=2, random_state=0).fit_transform(frame)
    assert filled[["flat", "zero", "one"]].drop_duplicates().to_numpy().tolist() == [
        [0.1, 0, "only"]
    ]


@pytest.mark.slow
def test_memory_does_not_grow_with_the_square_of_the_rows():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(200_000, 1)) + rng.normal(size=(200_000, 8)))
    frame.iloc[::2, 6:] = np.nan
    tracemalloc.start()
    filled = TableImputer(time_budget=8, random_state=0).fit_transform(frame)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert filled.notna().all(axis=None) and peak < 40 * frame.to_numpy().nbytes


@pytest.mark.parametrize(
    "frame, settings, message",
    [
        (pd.DataFrame({"a": [1, np.inf, 3]}, list("xyz")), {}, "'a' has an infinite .* row y"),
        (pd.DataFrame([[1, 2]] * 3, columns=["a", "a"]), {}, "repeated: a"),
        (pd.DataFrame({"a": [1, None]}), {}, "2 rows in all"),
        (pd.DataFrame(), {}, "0 rows"),
        ("data.csv", {}, "Expected a DataFrame"),
        (mixed()[["code"]], {}, "No column holds numbers"),
        (mixed(), {"leave": ["flags"]}, "Did you mean 'flag'"),
        (mixed(), {"bounds": {"word": (0, 1)}}, "Remove its bounds"),
        (mixed(), {"bounds": {"x": (1, 0)}}, "lower first"),
        (mixed(), {"stopper": "budgte"}, "Did you mean budget"),
        (mixed(), {"imputer": "constant", "weight": 1}, "has no network"),
        (mixed(), {"imputer": "constant", "candidates": ["mixture"]}, "takes no candidates"),
        (mixed(), {"preset": "fast", "weight": 1}, "either the preset, or the weight"),
        (mixed(), {"keep_rows": "no"}, "keep_rows must be True or False"),
    ],
)
def test_bad_input_is_named(frame, settings, message):
    with pytest.raises(MCRError, match=message):
        TableImputer(**settings).fit(frame)


def test_words_in_a_column_of_numbers_are_named(fitted):
    with pytest.raises(MCRError, match=r"'x' should hold numbers.*'n\.d\.'"):
        fitted[0].transform(fitted[2].assign(x="n.d."))


@pytest.mark.parametrize("imputer", ["kernel-ridge", "extra-trees", "boosting", KNNImputer()])
def test_any_imputer_can_be_chosen(fitted, imputer):
    _, truth, holed = fitted
    holed = truth[["x", "single", "size"]].assign(size=holed["size"].array)
    chosen = TableImputer(imputer, cv=2, random_state=0)
    assert (chosen.fit_transform(holed)["size"] == truth["size"]).mean() > 0.98
    assert list(chosen.report_.weights.values()) == [pytest.approx(1)]


def test_the_network_takes_the_chosen_parts(fitted):
    stopper = create("stopper", "budget", steps=20)
    imputer = TableImputer("mcr", discrepancy="mmd", stopper=stopper, weight=0.5, cv=2)
    imputer.fit(fitted[2])
    network = imputer.blend_.imputers_["mcr"]
    assert (network.discrepancy, network.weight, len(network.history_)) == ("mmd", 0.5, 1)


def test_grid_search_over_a_pipeline(fitted):
    _, truth, holed = fitted
    pipeline = make_pipeline(TableImputer(cv=2, random_state=0), LinearRegression())
    search = GridSearchCV(pipeline, {"tableimputer__imputer": ["constant", "regression"]}, cv=3)
    search.fit(holed[["x", "count"]], truth["count"])
    assert search.best_params_ == {"tableimputer__imputer": "regression"}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::mcr_core.MCRWarning")
@given(st.integers(0, 999), st.integers(3, 40), st.floats(0, 0.8))
def test_any_small_table_keeps_what_it_had(seed, rows, rate):
    truth = mixed(rows)
    hidden = np.random.default_rng(seed).random(truth.shape) < [0, *[rate] * 9]
    holed = truth.mask(hidden).astype(truth.dtypes)
    filled = TableImputer("extra-trees" if seed % 9 == 0 else "regression").fit_transform(holed)
    assert_frame_equal(filled.mask(hidden), holed, check_exact=True)


def test_draws_intervals_and_probabilities_keep_the_frames_shape(fitted):
    imputer, truth, holed = fitted
    lower, upper = imputer.predict_interval(holed)
    for frame in (*imputer.sample(holed, 2), lower, upper):
        assert_frame_equal(frame.mask(holed.isna().to_numpy()), holed, check_exact=True)
    assert truth["count"].between(lower["count"], upper["count"]).mean() > 0.95
    assert lower["word"].isna().equals(holed["word"].isna())
    odds = imputer.predict_proba(holed)["size"]
    np.testing.assert_allclose(odds.sum(axis=1), 1)
    assert odds.idxmax(axis=1).tolist() == imputer.transform(holed)["size"].tolist()
