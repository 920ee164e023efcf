import numpy as np
import pandas as pd
import pytest

from mcr_core import MCRError
from mcr_tabular import TableImputer, evaluate, plots


@pytest.fixture(scope="module")
def study():
    rng = np.random.default_rng(0)
    treated = np.arange(30) % 2
    values = np.outer(treated, rng.normal(0, 2, 510)) + rng.normal(size=(30, 510))
    truth = pd.DataFrame(values).add_prefix("gene ")
    truth["gene 0"] = truth["gene 0"].abs()
    truth["arm"] = pd.Categorical.from_codes(treated, ["control", "treated"])
    frame = truth.mask(rng.random(truth.shape) < 0.2).assign(subject=np.arange(30) // 3)
    return truth, frame


def test_a_wide_table_with_a_category_groups_and_a_rule(study):
    truth, frame = study
    settings = {"bounds": {"gene 1": (None, 0.5)}, "preset": "fast", "cv": 2, "random_state": 0}
    imputer = TableImputer(**settings).fit(frame, groups="subject")
    assert imputer.blend_.wide_
    filled, [draw] = imputer.transform(frame), imputer.sample(frame, 1)
    for table in (filled, draw):
        assert table.notna().all(axis=None)
        assert table.where(frame.notna()).equals(frame)
        assert table["gene 1"][frame["gene 1"].isna()].max() <= 0.5
    assert filled["arm"].equals(truth["arm"])
    assert imputer.errors_.loc["arm", "error"] == 0
    assert imputer.errors_["error"].median() == pytest.approx(1.1, abs=0.15)
    assert imputer.schema_.columns[0].low == -np.inf  # positive by chance, among signed columns
    assert not imputer.extrapolated(frame).any(axis=None)
    assert len(plots.held_out(imputer, ["arm", "gene 2"]).axes[1].collections) == 1


def test_too_many_columns_are_refused_before_any_is_read():
    with pytest.raises(MCRError, match="25,001 columns are more than the limit of 25,000"):
        TableImputer().fit(pd.DataFrame(np.full((3, 25_001), np.inf)))


def test_evaluate_refuses_gaps_that_no_known_value_is_like():
    rng = np.random.default_rng(0)
    logs = pd.DataFrame(rng.normal(22, 2, 600) + rng.normal(0, 0.5, (10, 600)))
    frame = logs.where(logs > rng.normal(20, 0.5, logs.shape)).dropna(axis=1, how="all")
    with pytest.raises(MCRError, match="below a detection limit"):
        evaluate(frame, TableImputer(cv=2, random_state=0), random_state=0)
