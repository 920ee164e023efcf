import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.sparse import csr_array
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline

from mcr_core import MCRError, load
from mcr_tabular import TableImputer


def loans(rows=300, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, 3)), columns=["income", "age", "debt"])
    frame["income"] += frame["age"]
    return frame.mask(rng.random(frame.shape) < [0.3, 0, 0.1])


def fast(**settings):
    return TableImputer(preset="fast", add_indicator=True, random_state=0, **settings)


@pytest.mark.parametrize("as_array", [False, True])
def test_indicators_and_their_names_are_those_of_scikit_learn(as_array):
    fitted, new = loans(), loans(20, seed=1)
    new.loc[0, "age"] = np.nan  # It had no gap in the fit, and so has no indicator.
    if as_array:
        fitted, new = fitted.to_numpy(), new.to_numpy()
    ours, theirs = fast().fit(fitted), SimpleImputer(add_indicator=True).fit(fitted)
    result = ours.transform(new)
    assert list(ours.get_feature_names_out()) == list(theirs.get_feature_names_out())
    np.testing.assert_array_equal(result.iloc[:, 3:], theirs.transform(new)[:, 3:])
    assert list(result) == ([0, 1, 2, 3, 4] if as_array else list(theirs.get_feature_names_out()))
    assert not result.isna().any().any()


def test_a_pipeline_learns_from_the_fact_of_a_gap():
    frame, new = loans(), loans(seed=1)
    y, new_y = frame["income"].isna(), new["income"].isna()
    pipeline = make_pipeline(fast(), LogisticRegression()).fit(frame, y)
    reordered = new[["debt", "age", "income"]].rename(columns=str.upper)
    assert roc_auc_score(new_y, pipeline.predict_proba(reordered)[:, 1]) == 1


def test_indicators_keep_the_index_the_kind_of_frame_and_a_saved_model(tmp_path):
    frame = loans().set_axis([7] * 300)
    frame["home"] = np.where(frame["age"] > 1, None, np.where(frame["age"] > 0, "own", "rent"))
    imputer = fast().fit(frame)
    result = imputer.transform(frame)
    assert result.index.equals(frame.index)
    np.testing.assert_array_equal(result["missingindicator_home"], frame["home"].isna())
    assert imputer.transform(pl.from_pandas(frame)).columns == list(result)
    imputer.save(tmp_path / "model.mcr")
    pd.testing.assert_frame_equal(load(tmp_path / "model.mcr").transform(frame), result)
    assert list(imputer.sample(frame, 1)[0]) == list(frame)
    with pytest.raises(MCRError, match="missingindicator_income"):
        imputer.transform(result)


def test_indicators_keep_a_frames_labels_and_attributes():
    labels = pd.MultiIndex.from_product([["now"], list(loans())], names=["when", "what"])
    frame = loans().set_axis(labels, axis=1)
    frame.attrs["source"] = "bank"
    result = fast().fit_transform(frame)
    assert result.columns[-1] == ("missingindicator_now", "debt")
    assert result.columns.names == ["when", "what"] and result.attrs == frame.attrs


def test_columns_in_another_order_come_back_as_a_sound_frame():
    frame = loans().join(loans(seed=1), rsuffix="_before")
    filled = TableImputer(preset="fast").fit(frame).transform(frame.iloc[:, ::-1])
    assert not filled.copy().isna().any().any()
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(filled)), filled)


def test_apply_writes_no_indicators(mcr, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    loans().to_csv("loans.csv", index=False)
    fast().fit(loans()).save("model.mcr")
    status, _ = mcr("apply", "model.mcr", "loans.csv", "-o", "filled.csv")
    assert status == 0 and list(pd.read_csv("filled.csv")) == list(loans())


def test_a_sparse_matrix_is_refused_by_name():
    matrix = csr_array(loans().to_numpy())
    with pytest.raises(MCRError, match=r"sparse matrix \(csr_array\).*toarray"):
        fast().fit(matrix)


def test_a_pickle_does_not_grow_with_use_and_gives_the_same_results():
    frame = loans(2000)
    imputer = TableImputer(random_state=0).fit(frame)
    size = len(pickle.dumps(imputer))
    results = [
        imputer.transform(frame),
        *imputer.predict_interval(frame),
        *imputer.sample(frame, 1),
    ]
    assert len(pickle.dumps(imputer)) < 1.01 * size
    copy = pickle.loads(pickle.dumps(imputer))
    again = [copy.transform(frame), *copy.predict_interval(frame), *copy.sample(frame, 1)]
    np.testing.assert_array_equal(results, again)


def test_one_row_gets_the_fill_that_it_gets_among_others():
    frame = loans()
    imputer = TableImputer(random_state=0).fit(frame)
    alone = pd.concat(imputer.transform(frame.iloc[[row]]) for row in range(30))
    pd.testing.assert_frame_equal(alone, imputer.transform(frame).head(30))


@pytest.mark.slow
def test_the_default_fits_bounds_and_draws_a_shifted_block_without_torch():
    program = """
import sys, numpy as np, pandas as pd
from mcr_tabular import TableImputer
rng = np.random.default_rng(0)
x = rng.normal(size=(900, 3))
x[400:, 0] += 3
frame = pd.DataFrame(np.hstack([x, np.tanh(x @ rng.normal(size=(3, 14)))]))
frame += rng.normal(0, 0.1, frame.shape)
frame.iloc[400:, 3:] = np.nan
imputer = TableImputer(random_state=0).fit(frame)
imputer.sample(frame, 2), imputer.predict_interval(frame)
assert imputer.report_.shift and "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
