import numpy as np
import pandas as pd
import pytest

from mcr_core import MCRError, load
from mcr_tabular import TableImputer, evaluate, expansion, plots
from mcr_tabular.schema import Schema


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


@pytest.mark.slow
def test_evaluate_refuses_gaps_that_no_known_value_is_like():
    rng = np.random.default_rng(0)
    logs = pd.DataFrame(rng.normal(22, 2, 600) + rng.normal(0, 0.5, (10, 600)))
    frame = logs.where(logs > rng.normal(20, 0.5, logs.shape)).dropna(axis=1, how="all")
    with pytest.raises(MCRError, match="below a detection limit"):
        evaluate(frame, TableImputer(cv=2, random_state=0), random_state=0)


@pytest.mark.parametrize("raw", [pytest.param(False, marks=pytest.mark.slow), True])
def test_proteins_in_rows_are_filled_drawn_and_applied_as_censored(raw, tmp_path):
    rng = np.random.default_rng(0)
    logs = rng.normal(22, 2, (3000, 1)) + rng.normal(0, 0.5, (3000, 6))
    gaps = logs < rng.normal(20, 0.5, 6)
    frame = pd.DataFrame(np.where(gaps, np.nan, (2**logs).round() if raw else logs.round(1)))
    frame = frame.add_prefix("sample ").assign(protein=[f"P{n:05}" for n in range(3000)])

    def errors(table):
        values = table.drop(columns="protein").to_numpy()
        return ((np.log2(values) if raw else values) - logs)[gaps]

    imputer = TableImputer(random_state=0).fit(frame)
    assert "detection limit" in imputer.summary()
    filled = imputer.transform(frame)
    by_minimum = frame.fillna(frame.min(numeric_only=True))
    assert np.linalg.norm(errors(filled)) < 0.7 * np.linalg.norm(errors(by_minimum))
    assert abs(errors(imputer.sample(frame, 1)[0]).mean()) < 0.2
    lower, upper = map(errors, imputer.predict_interval(frame))
    assert 0.83 < ((lower <= 0) & (upper >= 0)).mean() < 0.96
    imputer.save(tmp_path / "model.mcr")
    assert load(tmp_path / "model.mcr").transform(frame).equals(filled)


def test_a_table_of_many_levels_is_never_expanded_whole(monkeypatch):
    monkeypatch.setattr("mcr_tabular.wide.shape.MAX_LONG_LEVELS", 30)
    monkeypatch.setattr(expansion, "LEARNED_CELLS", 200 * 40)
    monkeypatch.setattr(expansion, "PART_CELLS", 200 * 40)
    rng = np.random.default_rng(0)
    kinds = rng.integers(5, size=600)
    truth = pd.DataFrame({f"c{n}": rng.permutation(list("abcde"))[kinds] for n in range(8)})
    frame = truth.mask(rng.random(truth.shape) < 0.1)
    expand, sizes = Schema.expand, []

    def counted(schema, values):
        sizes.append(len(values))
        return expand(schema, values)

    monkeypatch.setattr(Schema, "expand", counted)
    imputer = TableImputer(preset="fast", cv=2, random_state=0).fit(frame)
    assert imputer.blend_.wide_
    model = imputer.model_
    table = model.table(frame)
    model.guess(table)
    model.limits(table, 0.9)
    model.draw(table, 2)
    assert max(sizes) <= 200
    assert imputer.transform(frame).equals(truth)
    assert (imputer.sample(frame, 2)[1] == truth).to_numpy().mean() > 0.98
    with pytest.raises(MCRError, match="Evaluate at most"):
        evaluate(frame)
