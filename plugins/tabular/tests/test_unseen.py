"""Gaps in a level that never has a value of their column."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest

from mcr_core import MCRWarning, load
from mcr_tabular import TableImputer

pytestmark = pytest.mark.filterwarnings("ignore::mcr_core.MCRWarning")


def people(levels=("male", "female"), name="sex"):
    """The first level has no value of `pregnant`."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({name: rng.choice(levels, 300), "age": rng.uniform(18, 70, 300)})
    pregnant = pd.Series(np.where(frame["age"] < 35, "yes", "no"))
    return frame.assign(pregnant=pregnant.mask(frame[name] == levels[0]))


def batches(name, levels):
    """The first level has no value of `assay`."""
    frame = people(levels, name)
    assay = frame["age"] + np.random.default_rng(1).normal(size=300)
    return frame.assign(assay=assay.where(frame.pop("pregnant").notna())).iloc[:, [0, 1, -1]]


def fit(frame, **settings):
    return TableImputer("regression", random_state=0, progress=False, **settings).fit(frame)


@pytest.mark.parametrize("keep_rows", [True, False])
def test_the_error_for_men_is_unknown(keep_rows, tmp_path):
    frame = people()
    fit(frame, keep_rows=keep_rows).save(tmp_path / "model.mcr")
    model = load(tmp_path / "model.mcr")
    is_man = frame["sex"] == "male"
    assert np.isnan(model.errors_.loc["pregnant", "error"])
    assert model.errors_.loc["pregnant", "untested"] == is_man.sum()
    assert model.summary().startswith("Expected error: unknown.")
    assert model.untested(frame)["pregnant"].equals(is_man)
    assert model.extrapolated(frame)["pregnant"].equals(is_man)
    table = model.model_.table(frame)
    assert model.model_.untested(table, only_unknown=True).sum() == is_man.sum()
    with pytest.warns(MCRWarning, match="sex is male has a value of pregnant.*only-if") as caught:
        model.transform(frame)
    assert not any("far outside" in str(warning.message) for warning in caught)


@pytest.mark.parametrize(
    "name, levels",
    [
        ("sex", ("male", "female")),
        ("is male", (True, False)),
        ("male", (1, 0)),
        ("k", tuple("abc")),
    ],
)
def test_the_offered_flag_works(mcr, tmp_path, name, levels):
    frame = people(levels, name)
    frame.to_csv(tmp_path / "in.csv", index=False)
    command = "impute", tmp_path / "in.csv", "--imputer", "regression", "-o"
    _, printed = mcr(*command, tmp_path / "first.csv")
    assert printed.count(f"{name} is {levels[0]} has") == 1 and "far outside" not in printed
    flag = shlex.split(re.search(r"(--only-if .*) \(in Python", printed)[1])
    status, printed = mcr(*command, tmp_path / "second.csv", *flag)
    assert status == 0 and "No row where" not in printed
    assert pd.read_csv(tmp_path / "second.csv")["pregnant"].isna().equals(frame["pregnant"].isna())


def test_the_figures_are_for_the_other_gaps():
    frame = people()
    rng = np.random.default_rng(2)
    frame["noise"] = rng.normal(size=300)
    frame.loc[rng.permutation(300)[:60], "noise"] = np.nan
    frame.loc[frame["pregnant"].dropna().index[:3], "pregnant"] = np.nan
    model = fit(frame)
    n_men = (frame["sex"] == "male").sum()
    headline = model.summary().split("\n")[0]
    assert f"leaves out {n_men} gaps" in headline and "say little about the gaps" in headline
    assert f"{n_men + 3} ({n_men} untested)" in model.summary()
    assert model.errors_.loc["pregnant", "error"] < 0.2


@pytest.mark.parametrize("name, levels", [("batch", "AB"), ("SurveyYr", "AB"), ("kind", "ABC")])
def test_a_batch_without_the_assay_gets_a_lower_limit(name, levels):
    frame = batches(name, list(levels))
    model = fit(frame)
    assert 0.8 < model.errors_.loc["assay", "error"] < 1.25
    assert "at least RMSE" in model.summary() and f"{name} is A has" in model.summary()
    assert (model.transform(frame)["assay"] - frame["age"]).std() < 1.5
    assert not model.model_.untested(model.model_.table(frame), only_unknown=True).any()


def test_an_unknown_error_comes_with_that_of_the_other_rows():
    summary = fit(batches("kind", ["A", "B"])).summary()
    assert re.search(r"unknown\. .* lower limit: assay \(RMSE [01]\.\d+\)", summary)


def test_chance_explains_a_small_level_without_a_scarce_column():
    frame = batches("kind", [f"level {letter}" for letter in "abcdefghijklmnopqrst"])
    frame["assay"] = frame["assay"].where(np.random.default_rng(3).random(300) < 0.1)
    assert (frame.groupby("kind")["assay"].count() == 0).sum() > 1
    assert not fit(frame).errors_["untested"].any()
