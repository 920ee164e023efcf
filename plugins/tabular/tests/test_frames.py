import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from mcr_core import MCRError, load
from mcr_tabular import TableImputer, long_form

pytestmark = pytest.mark.filterwarnings("ignore::mcr_core.MCRWarning")


def linear():
    return TableImputer("regression", n_sweeps=2, random_state=0)


def table():
    x, gaps = np.arange(40), np.arange(40) % 7 == 3
    words = pa.array(np.where(x < 20, "NA", "b"), mask=gaps)
    columns = {
        " x": x,
        "half": pa.array(np.where(x == 5, np.nan, x / 2), pa.float32(), mask=gaps),
        "count": pa.array(x, pa.uint8(), mask=gaps),
        "flag ": pa.array(x < 20, mask=gaps),
        "word": words,
        "level": words.dictionary_encode(),
        "day": pa.array([datetime.date(9999, 1, 1 + n % 28) for n in x], mask=gaps),
        "list": pa.array([[n] for n in x], mask=gaps),
    }
    return pa.table(columns, metadata={"source": "survey"})


@pytest.mark.parametrize("make", [pa.table, pl.DataFrame])
def test_a_frame_comes_back_as_its_own_kind(make):
    given = make(table())
    if make is pl.DataFrame:
        given = given.with_columns(rank=pl.col("word").cast(pl.Enum(["b", "unused", "NA"])))
    imputer = linear().fit(given)
    filled, draws = imputer.transform(given), imputer.sample(given, 1)
    for result in (filled, *draws, *imputer.predict_interval(given)):
        assert type(result) is type(given) and result.schema == given.schema
        assert result["day"].equals(given["day"]) and result["list"].equals(given["list"])
    row = pa.table(filled).slice(3, 3).to_pydict()
    assert row["count"] == [3, 4, 5] and row["half"][1] == 2 and np.isfinite(row["half"]).all()
    assert (row["flag "][0], row["word"][0], row["level"][0]) == (True, "NA", "NA")
    others = (
        imputer.extrapolated(given),
        imputer.predict_proba(given)["word"],
        long_form(given, draws),
    )
    assert {type(each) for each in others} == {type(given)}


def test_a_lazy_frame_is_refused():
    with pytest.raises(MCRError, match="Collect it"):
        linear().fit(pl.LazyFrame({"x": [1, 2, 3]}))


@pytest.fixture
def frame():
    values = np.random.default_rng(0).normal(size=(60, 3))
    return pd.DataFrame(values, columns=list("abc")).mask(np.eye(60, 3) > 0)


def test_in_a_pipeline_values_and_names_agree_in_any_order(frame):
    target = frame["a"].fillna(0)
    pipeline = make_pipeline(linear(), FunctionTransformer(np.asarray), LinearRegression())
    reordered = frame[["c", "b", "a"]].rename(columns={"b": "B"})
    assert pipeline.fit(frame, target).score(reordered, target) > 0.99
    assert list(pipeline[0].transform(reordered)) == list(pipeline[0].get_feature_names_out())
    assert list(pipeline[0].transform(reordered.assign(new=1))) == ["a", "b", "c", "new"]


@pytest.mark.parametrize(("kind", "cls"), [("pandas", pd.DataFrame), ("polars", pl.DataFrame)])
@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame])
def test_set_output_chooses_the_kind(frame, make, kind, cls):
    alone = clone(linear().set_output(transform=kind))
    inside = make_column_transformer((linear(), ["b", "a"])).set_output(transform=kind)
    for model in (alone, inside):
        result = model.fit_transform(make(frame))
        assert isinstance(result, cls) and list(result.columns) == list(
            model.get_feature_names_out()
        )


@pytest.mark.parametrize(
    "names",
    [
        pd.RangeIndex(3),
        pd.date_range("2024-01-01", periods=3),
        pd.period_range("2024", periods=3, freq="Y"),
        pd.interval_range(0, 3),
        pd.MultiIndex.from_product([["a"], [1, 2, 3]]),
        pd.Index([0.5, None, "x"]),
    ],
)
def test_a_model_of_columns_with_any_names_is_saved(frame, names, tmp_path):
    frame.columns = names
    imputer = linear().set_params(leave=[names[2]]).fit(frame)
    imputer.save(tmp_path / "model.mcr")
    assert_frame_equal(load(tmp_path / "model.mcr").transform(frame), imputer.transform(frame))
