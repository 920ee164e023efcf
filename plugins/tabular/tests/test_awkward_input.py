from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal
from sklearn import config_context
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import KFold, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from mcr_core import MCRError, MCRWarning, create, load
from mcr_tabular import TableImputer, evaluate


def linear(**settings):
    return TableImputer("regression", **{"cv": 2, "random_state": 0, **settings})


@pytest.fixture
def frame():
    x, noise, k = np.random.default_rng(0).normal(size=(3, 300))
    return pd.DataFrame(
        {"x": x, "y": np.where(np.arange(300) % 4, 2 * x + noise / 5, np.nan), "k": k}
    )


def test_a_costly_imputer_on_its_own_states_its_own_error(frame):
    model = TableImputer("mixture", random_state=0).fit(frame)
    assert model.report_.errors[1] == pytest.approx(0.2, rel=0.2)


def test_pandas_output_keeps_values_under_their_own_names(frame):
    model, shuffled = linear().set_output(transform="pandas").fit(frame), frame[["k", "y", "x"]]
    expected = linear().fit(frame).transform(shuffled)[model.get_feature_names_out()]
    assert_frame_equal(model.transform(shuffled), expected)
    with config_context(transform_output="pandas"):
        assert_frame_equal(model.transform(shuffled), expected)
    pipeline = make_pipeline(linear(), StandardScaler()).set_output(transform="pandas")
    assert list(pipeline.fit_transform(frame)) == list(frame)


@pytest.mark.parametrize("low, noise, capped", [(2, 0, False), (50, 3, False), (2, 3, True)])
def test_only_what_looks_like_a_percentage_stops_at_100(low, noise, capped):
    x = np.linspace(low, 95, 60)
    y = (x + noise * np.sin(7 * x)).clip(0)
    model = linear().fit(pd.DataFrame({"x": x, "y": y}))
    filled = model.transform(pd.DataFrame({"x": [110.0], "y": np.nan}))
    assert filled["y"][0] == pytest.approx(100 if capped else 110, abs=2)


@pytest.mark.parametrize(
    "levels", [("Marker 1", "Marker 2"), ("Decile 1", "Decile 9"), ("yes " * 9, "no " * 9)]
)
def test_these_levels_are_neither_dates_nor_free_text(frame, levels):
    truth = pd.Series(np.where(frame["x"] > 0, *levels))
    filled = linear().fit_transform(frame.assign(c=truth[:250]))
    assert (filled["c"] == truth)[250:].mean() > 0.8


def test_a_word_among_numbers_gets_a_warning(frame):
    with pytest.warns(MCRWarning, match="mix numbers with words, so they are not filled: k"):
        linear().fit(frame.assign(k=["n.d.", *frame["k"][1:]]))


@pytest.mark.parametrize("dtype", [pd.SparseDtype(float), pd.ArrowDtype(pa.decimal128(9, 2))])
def test_sparse_and_decimal_columns_keep_their_type(frame, dtype):
    y = frame["y"].round(2)
    if isinstance(dtype, pd.ArrowDtype):
        y = y.map(lambda value: None if np.isnan(value) else Decimal(f"{value:.2f}"))
    filled = linear().fit_transform(frame.assign(y=y.astype(dtype)))["y"]
    assert filled.dtype == dtype
    np.testing.assert_allclose(filled.to_numpy(float), 2 * frame["x"], atol=0.8)


@pytest.mark.parametrize(
    "settings",
    [{"cv": KFold(3)}, {"cv": TimeSeriesSplit(2)}, {"leave": {"k"}}, {"leave": pd.Index(["k"])}],
)
def test_splitters_and_sets_of_names_are_saved(frame, settings, tmp_path):
    model = linear(**settings)
    expected = model.fit_transform(frame)
    model.save(tmp_path / "model.mcr")
    assert_frame_equal(load(tmp_path / "model.mcr").fit_transform(frame), expected)


@pytest.mark.slow
def test_evaluate_takes_labels_and_any_imputer(frame):
    labels = np.arange(300) // 10
    named = evaluate(frame.assign(g=labels), linear(cv=None), groups="g", random_state=0)
    for imputer in ("regression", create("imputer", "regression")):
        result = evaluate(frame, imputer, groups=labels, random_state=0)
        assert_frame_equal(result.columns, named.columns)


def test_misuse_is_a_clear_error(frame):
    with pytest.raises(MCRError, match="a pair"):
        linear(bounds={"y": 0}).fit(frame)
    with pytest.raises(NotFittedError):
        linear(leave=None).summary()


def test_a_saved_model_remembers_its_codes_for_gaps(mcr, frame, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame.to_csv("in.csv", index=False, na_rep="-200")
    mcr("impute", "in.csv", "-o", "first.csv", "--na=-200", "--save=m.mcr", "--imputer=regression")
    assert mcr("apply", "m.mcr", "in.csv", "-o", "again.csv")[0] == 0
    assert_frame_equal(pd.read_csv("again.csv"), pd.read_csv("first.csv"))


def test_utf_16_with_no_mark_is_refused(mcr, frame, tmp_path):
    frame.to_csv(tmp_path / "in.csv", index=False, encoding="utf-16-le")
    status, printed = mcr("impute", tmp_path / "in.csv", "-o", tmp_path / "out.csv")
    assert status == 1 and "--encoding utf-16" in printed
