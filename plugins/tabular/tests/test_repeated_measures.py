"""Long tables: their groups and times, dropouts, added visits, and reference-based draws."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from mcr_core import MCRError, MCRWarning, load
from mcr_tabular import CopyReference, JumpToReference, TableImputer, add_visits
from mcr_tabular.draws.mixed import GroupedRows, MixedModel

WEEKS = np.array([0, 4, 8, 12])


def linear(**settings):
    return TableImputer("regression", **{"cv": 2, "random_state": 0, **settings})


def trial(people=400, jitter=0.0):
    """Each patient has a slope, the drug lowers it, and those with high scores leave."""
    rng = np.random.default_rng(0)
    is_drug = np.arange(people)[:, None] % 2
    weeks = WEEKS + jitter * rng.uniform(-1, 1, (people, 4))
    level, slope = rng.normal(size=(2, people, 1))
    scores = 2 * level + (slope - is_drug) * weeks / 3 + rng.normal(size=(people, 4))
    leaves = rng.logistic(size=(people, 4)) < np.roll(scores, 1, axis=1) / 2 - 1
    is_gone = (leaves & (WEEKS > 4)).cumsum(axis=1) > 0
    frame = pd.DataFrame(
        {
            "patient_id": np.arange(people).repeat(4),
            "arm": np.array(["placebo", "drug"])[is_drug.repeat(4)],
            "week": weeks.ravel(),
            "score": scores.ravel(),
        }
    )
    return frame, frame.assign(score=frame["score"].mask(is_gone.ravel()))


def last_means(tables):
    return pd.concat(tables).query("week > 10").groupby("arm")["score"].mean()


@pytest.fixture(scope="module")
def fitted():
    frame, holed = trial()
    return linear().fit(holed), frame, holed


@pytest.mark.parametrize(
    ("jitter", "method"), [(0, "at each visit"), (1.5, "random slope in week")]
)
def test_dropouts_follow_their_own_earlier_visits(jitter, method, tmp_path):
    frame, holed = trial(jitter=jitter)
    holed = holed.sample(frac=1, random_state=0)
    linear().fit(holed).save(tmp_path / "model.mcr")
    imputer = load(tmp_path / "model.mcr")
    assert "grouped by patient_id" in imputer.summary()
    assert method in imputer.convergence(holed, 5).methods["score"]
    truth = last_means([frame])
    assert (truth - last_means([holed])).min() > 1
    np.testing.assert_allclose(last_means(imputer.sample(holed, 5)), truth, atol=0.35)


def test_other_patients_are_drawn_with_or_without_the_schedule(fitted):
    imputer, frame, holed = fitted
    truth = last_means([frame[:800]])
    off_schedule = holed[:800].assign(week=holed["week"] + 0.01)
    for rows in (holed[:800], off_schedule):
        np.testing.assert_allclose(last_means(imputer.sample(rows, 4)), truth, atol=0.45)


def test_visits_without_rows_are_added_on_request(fitted):
    _, _, holed = fitted
    assert_frame_equal(add_visits(holed.dropna().sort_values("week", kind="stable")), holed)
    with pytest.raises(MCRError, match=r"Row 1,601 .* of an earlier row"):
        add_visits(pd.concat([holed, holed[:1]]))
    with pytest.raises(MCRError, match="share a schedule"):
        add_visits(trial(jitter=1)[1])


def test_a_gap_is_drawn_from_the_visits_around_it_though_some_have_no_row(fitted):
    _, frame, holed = fitted
    rows = holed.dropna().assign(score=holed["score"].mask(holed.index % 12 == 1))
    draws = linear().fit(rows).sample(rows, 4)
    assert all(draw.index.equals(rows.index) for draw in draws)
    errors = (sum(draw["score"] for draw in draws) / 4 - frame["score"])[rows.index]
    assert errors[rows["score"].isna()].std() < 1.7


@pytest.mark.parametrize(
    ("name", "labels", "told"),
    [
        ("visit", ["Baseline", "Week 4", "Week 8", "Week 12"], "Baseline, Week 4, Week 8, Week 12"),
        ("visit", ["Day -7", "Day 14", "Week 4", "3 months"], "Day -7, Day 14, Week 4, 3 months"),
        ("visit", ["pre", "mid", "post", "follow-up"], "pre, mid, post, follow-up"),
        ("visit_id", [1, 2, 3, 4], "visit_id, with 4 visits"),
        ("seen", pd.date_range("2024", periods=4, freq="30D"), "seen, with 4 visits"),
    ],
)
def test_the_time_is_found_however_it_is_written(name, labels, told):
    _, holed = trial(60)
    holed[name] = holed.pop("week").map(dict(zip(WEEKS, labels, strict=True)))
    holed = holed.sample(frac=1, random_state=0)
    imputer = linear().fit(holed)
    assert told in imputer.summary()
    assert "at each visit" in imputer.convergence(holed, 2).methods["score"]


def test_a_guess_at_the_order_of_visits_is_called_one():
    _, holed = trial(60)
    holed["week"] = holed["week"].map(dict(zip(WEEKS, ["tea", "ale", "rum", "gin"], strict=True)))
    assert "tea, ale, rum, gin" in linear().fit(holed).summary()
    with pytest.warns(MCRWarning, match="is a guess"):
        linear().fit(holed.sample(frac=1, random_state=0))


def test_an_unscheduled_visit_is_kept_and_added_to_no_one_else():
    _, holed = trial(60)
    extra = pd.concat([holed, holed[1:2].assign(week=5)])
    added = add_visits(extra.dropna().rename(columns={"patient_id": "USUBJID"}))
    assert len(added) == 241 and added["week"][:5].tolist() == [0, 4, 5, 8, 12]


def test_what_was_recorded_at_baseline_alone_is_copied_to_the_other_visits():
    _, holed = trial(60)
    sparse = holed.assign(arm=holed["arm"].where(holed["week"] == 0))
    imputer = linear().fit(sparse)
    for filled in (imputer.transform(sparse), *imputer.sample(sparse, 1)):
        assert filled["arm"].equals(holed["arm"])


def test_a_time_with_gaps_does_not_predict_itself():
    _, holed = trial(100, jitter=1.5)
    holed["site"] = np.array(list("abc"))[holed["patient_id"] % 3]
    holed["week"] = holed["week"].mask(np.random.default_rng(0).random(400) < 0.3)
    assert linear(time="week").fit(holed).convergence(holed, 20).r_hat["week"] < 1.5


def test_a_model_without_rows_names_no_rare_visit():
    _, holed = trial(60)
    holed["week"] = "week " + holed["week"].astype(str)
    holed.loc[1:13:4, "week"] = "week 5"
    assert "week 5" not in linear(keep_rows=False).fit(holed).summary()


def test_an_identifier_is_no_group_if_it_is_left_or_repeats_by_chance():
    _, holed = trial(60)
    assert "grouped by" not in linear(leave=["patient_id"]).fit(holed).summary()
    by_chance = np.random.default_rng(0).integers(100, size=len(holed))
    ungrouped = holed.assign(patient_id=by_chance)
    assert "grouped by" not in linear().fit(ungrouped).summary()
    with pytest.raises(MCRError, match="no identifier repeats"):
        linear(time="week").fit(ungrouped)


def test_the_mixed_model_recovers_its_variances():
    rng = np.random.default_rng(0)
    groups = np.arange(1000).repeat(4)
    effects = np.column_stack([np.ones(4000), rng.normal(size=4000)])
    covariance = np.array([[2, 0.6], [0.6, 0.5]])
    own = rng.multivariate_normal([0, 0], covariance, 1000)[groups]
    targets = (effects * own).sum(axis=1) + effects[:, 1] + rng.normal(0, 0.5, 4000)
    model = MixedModel.draw(GroupedRows(effects[:, 1:], effects, targets[:, None], groups), rng)
    np.testing.assert_allclose(model.covariance * model.noise**2, covariance, rtol=0.2)
    assert [*model.slopes[:, 0], *model.noise] == pytest.approx([0, 1, 0.5], abs=0.15)


def test_reference_based_draws_have_the_means_of_their_definitions(fitted):
    imputer, frame, holed = fitted
    plain = imputer.sample(holed, 4)
    wide = frame.pivot(index=["patient_id", "arm"], columns="week", values="score")
    means = wide.groupby("arm").mean()
    effects = (means.loc["drug"] - means.loc["placebo"]).to_numpy()
    covariance = np.cov((wide - wide.groupby("arm").transform("mean")).T)
    n_seen = holed.groupby("patient_id")["score"].transform("count")
    is_shifted = holed["score"].isna() & (holed["arm"] == "drug")
    cells = is_shifted & (n_seen == 2) & (holed["week"] == 12)
    kept = effects[:2] @ np.linalg.solve(covariance[:2, :2], covariance[:2, 3])

    for kind, expected in [(JumpToReference, -effects[3]), (CopyReference, kept - effects[3])]:
        draws = imputer.sample(holed, 4, reference=kind("arm", "placebo"))
        shifts = sum(a["score"] - b["score"] for a, b in zip(draws, plain, strict=True)) / 4
        assert shifts[cells].mean() == pytest.approx(expected, abs=0.45)
        assert not shifts[~is_shifted].any()


def test_one_arm_alone_jumps_as_far_and_so_does_a_change_from_baseline():
    _, holed = trial(150)
    holed["base"] = holed.groupby("patient_id")["score"].transform("first")
    holed["change"] = holed["score"] - holed["base"]
    imputer = linear(derived={"change": "score - base"}, formula="change ~ arm * week").fit(holed)
    treated = holed[holed["arm"] == "drug"]
    [plain], [jumped] = (
        imputer.sample(treated, 1, reference=each)
        for each in (None, JumpToReference("arm", "placebo"))
    )
    shifts = (jumped["change"] - plain["change"])[treated["score"].isna() & (treated["week"] == 12)]
    np.testing.assert_allclose(shifts, 4, atol=2)


def test_a_wide_trial_names_its_visits_and_a_gap_between_them_is_not_shifted(fitted):
    _, _, holed = fitted
    wide = holed.pivot(index=["patient_id", "arm"], columns="week", values="score")
    wide = wide.add_prefix("week_").reset_index("arm")
    wide.loc[wide.index % 5 == 0, "week_4.0"] = np.nan
    imputer = linear().fit(wide)
    reference = JumpToReference("arm", "Placebo", list(wide.columns[1:]))
    [plain], [jumped] = (imputer.sample(wide, 1, reference=each) for each in (None, reference))
    has_left = wide.iloc[:, :0:-1].isna().cummin(axis=1).iloc[:, ::-1]
    is_shifted = has_left.mul(wide["arm"] == "drug", axis=0)
    assert_frame_equal((jumped != plain).iloc[:, 1:], is_shifted)


@pytest.mark.parametrize(
    ("arm", "level", "message"),
    [("arm", "control", "has no level"), ("week", 0, "changes within groups")],
)
def test_a_wrong_reference_is_refused(fitted, arm, level, message):
    imputer, _, holed = fitted
    with pytest.raises(MCRError, match=message):
        imputer.sample(holed, 1, reference=JumpToReference(arm, level))


def test_the_command_takes_a_long_file_to_a_mixed_model(mcr, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    _, holed = trial(40)
    holed.dropna().round(2).to_csv("in.csv", index=False)
    common = ["impute", "in.csv", "-o", "out.csv", "--imputer", "regression", "--draws", 2]
    common += ["--formula", "score ~ arm * week", "--jump-to-reference", "arm=placebo"]
    status, printed = mcr(*common, "--add-visits")
    assert status == 0 and "Linear mixed model of score" in printed
    filled = pd.read_csv("out.csv")
    assert_frame_equal(filled.mask(holed.isna()), holed.round(2), check_dtype=False)
    assert filled.notna().all(axis=None)


def test_added_visits_keep_a_files_semicolons(mcr, tmp_path):
    _, holed = trial(40)
    holed.dropna().round(2).to_csv(tmp_path / "in.csv", sep=";", decimal=",", index=False)
    output = tmp_path / "out.csv"
    mcr("impute", tmp_path / "in.csv", "-o", output, "--imputer", "regression", "--add-visits")
    filled = pd.read_csv(output, sep=";", decimal=",")
    assert_frame_equal(filled.mask(holed.isna()), holed.round(2))
