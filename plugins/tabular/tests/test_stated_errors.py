"""Errors stay true where rows repeat, or where the gaps lie far from the known rows."""

import numpy as np
import pandas as pd
import pytest

from mcr_tabular import TableImputer, evaluate

pytestmark = pytest.mark.filterwarnings("ignore:.*(far outside|are unlike those)")


def fitted(holed, groups=None, **settings):
    return TableImputer(preset="fast", random_state=0, **settings).fit(holed, groups=groups)


def scores(truth, gaps, groups=None):
    """For `y`: the stated error, the real one, and the coverage of the 90% intervals."""
    holed = truth.assign(y=truth["y"].mask(gaps))
    imputer = fitted(holed, groups)
    real = np.sqrt(np.mean((imputer.transform(holed)["y"] - truth["y"])[gaps] ** 2))
    lower, upper = imputer.predict_interval(holed)
    coverage = truth["y"].between(lower["y"], upper["y"])[gaps].mean()
    return imputer.errors_.loc["y", "error"], real, coverage


def curved(rng, rows, shift=0.0):
    frame = pd.DataFrame(rng.normal(size=(rows, 4)), columns=list("abcd"))
    frame["b"] += shift
    return frame.assign(y=frame["a"] + frame["b"].abs() ** 1.5 + 0.5 * rng.normal(size=rows))


def later_batch(shift=3):
    rng = np.random.default_rng(0)
    truth = pd.concat([curved(rng, 300), curved(rng, 400, shift)], ignore_index=True)
    return truth, truth.assign(y=truth["y"].where(truth.index < 300))


def patients(seed):
    """145 patients have 8 near-equal rows each, and 100 of them lack `y` altogether."""
    rng = np.random.default_rng(seed)
    patient = np.arange(145).repeat(8)
    traits = rng.normal(size=(145, 6))
    frame = pd.DataFrame(traits[patient] + rng.normal(0, 0.05, (1160, 6)), columns=list("abcdef"))
    frame["y"] = rng.normal(10 * traits[:, 0], 12)[patient] + rng.normal(size=1160)
    return frame, np.isin(patient, rng.permutation(145)[:100]), patient


@pytest.mark.parametrize("n_copies", [2, 3])
def test_copies_of_rows_get_the_error_of_one_copy(n_copies):
    rng = np.random.default_rng(0)
    truth = curved(rng, 600)
    gaps = rng.random(600) < 0.4
    stated_alone, real_alone, _ = scores(truth, gaps)
    rows = rng.permutation(np.arange(600).repeat(n_copies))
    stated, real, coverage = scores(truth.iloc[rows].reset_index(drop=True), gaps[rows])
    assert stated == pytest.approx(stated_alone, rel=0.15)
    assert real == pytest.approx(real_alone, rel=0.03)
    assert coverage >= 0.85


@pytest.mark.slow
@pytest.mark.parametrize("grouped", [False, True])
def test_patients_with_near_equal_rows_get_the_error_of_new_patients(grouped):
    results = []
    for seed in range(12):  # 45 patients fix an error only to about 11%.
        truth, gaps, patient = patients(seed)
        results.append(scores(truth, gaps, patient if grouped else None))
    stated, real, coverage = np.mean(results, axis=0)
    assert stated == pytest.approx(real, rel=0.2)
    assert coverage >= 0.85


def test_the_last_patients_are_no_later_period_just_because_their_rows_are_adjacent():
    truth, _, patient = patients(0)
    report = fitted(truth.assign(y=truth["y"].where(patient < 60))).report_
    assert report.ways == ["copies and neighbours"] and report.shift is None


@pytest.mark.parametrize("n_known_groups", [4, 15])
def test_groups_do_not_hide_that_the_gaps_are_in_one_far_batch(n_known_groups):
    _, holed = later_batch()
    batch = np.where(holed.index < 300, holed.index % n_known_groups, -1)
    assert fitted(holed, batch).report_.shift.drivers == ["b"]


def test_adjacent_copies_under_a_shift_do_not_put_every_gap_beyond_the_tests():
    truth, holed = later_batch(shift=2)
    imputer = fitted(holed.loc[holed.index.repeat(2)].reset_index(drop=True))
    assert imputer.report_.shift and "lower limit" not in imputer.summary(
        truth[:50].assign(y=np.nan)
    )


def test_rows_that_skip_a_question_are_no_shift():
    frame = curved(np.random.default_rng(0), 400)
    frame["y"] = frame["y"].where((frame["b"] > 0) & (frame.index % 5 > 0))
    assert fitted(frame).report_.shift
    assert fitted(frame, only_if={"y": "b > 0"}).report_.shift is None


def test_each_shifted_block_has_its_driver_named():
    rng = np.random.default_rng(0)
    frame = curved(rng, 600).assign(z=rng.normal(size=600))
    frame = frame.assign(y=frame["y"].where(frame["b"] < 0), z=frame["z"].where(frame["c"] < 0))
    assert set(fitted(frame).report_.shift.drivers[:2]) == {"b", "c"}


def test_evaluate_holds_out_whole_patients_unasked():
    truth, gaps, _ = patients(0)
    result = evaluate(truth.assign(y=truth["y"].mask(gaps)), "kernel-ridge", random_state=0)
    assert "by copies and neighbours" in result.pattern
    assert result.columns.loc["y", "MCR on"] > 10  # The patients' own noise is 12, a row's 1.


def test_evaluate_tests_far_from_the_training_rows_under_a_shift():
    usual, far = (evaluate(later_batch(shift)[1], "regression", random_state=0) for shift in (0, 3))
    assert "clusters" in far.pattern and "clusters" not in usual.pattern
    assert far.columns.loc["y", "MCR on"] > 1.3 * usual.columns.loc["y", "MCR on"]


def test_under_a_shift_a_tables_draws_are_as_wide_as_the_stated_error():
    _, holed = later_batch()
    imputer = fitted(holed)
    stated = imputer.errors_.loc["y", "error"]
    assert stated > 1.3 * imputer.report_.shift.usual_errors[-1]
    draws = np.array([draw["y"][300:] for draw in imputer.sample(holed, 8)])
    assert np.sqrt(draws.var(axis=0, ddof=1).mean()) == pytest.approx(stated, rel=0.15)


@pytest.mark.parametrize("keep_rows", [True, False])
def test_the_predicted_errors_add_up_to_the_real_ones(keep_rows):
    rng = np.random.default_rng(0)
    truth = curved(rng, 2000)
    truth["y"] = truth["a"] + np.exp(truth["c"] / 2) * rng.normal(size=2000)
    truth["kind"] = np.where(truth["b"] + rng.normal(size=2000) > 0, "high", "low")
    holed = truth.copy()
    holed.loc[1000:, ["y", "kind"]] = None
    imputer = fitted(holed, keep_rows=keep_rows)
    errors = imputer.predict_error(holed)
    filled = imputer.transform(holed)
    assert not errors[:1000].to_numpy().any()
    squares = (filled["y"] - truth["y"])[1000:] ** 2
    assert (errors["y"][1000:] ** 2).mean() == pytest.approx(squares.mean(), rel=0.25)
    assert errors["y"][1000:].corr(truth["c"]) > 0.5
    wrong = (filled["kind"] != truth["kind"])[1000:]
    assert errors["kind"][1000:].mean() == pytest.approx(wrong.mean(), rel=0.25)
    assert errors["kind"][1000:].corr(truth["b"].abs()) < -0.5


def test_no_error_is_predicted_for_what_is_not_filled_or_cannot_be_tested():
    rng = np.random.default_rng(0)
    frame = curved(rng, 300).assign(sex=["male", "female"] * 150, note="text")
    frame["pregnant"] = pd.Series(rng.choice(["yes", "no"], 300)).where(frame["sex"] == "female")
    frame.loc[0, "note"] = None
    frame.index = [7] * 300
    errors = fitted(frame, leave=["note"]).predict_error(frame)
    assert errors.index.equals(frame.index) and errors.columns.equals(frame.columns)
    assert errors.isna().equals(frame.isna())


def test_apply_states_the_error_for_the_new_rows(mcr, tmp_path):
    rng = np.random.default_rng(0)
    truth = curved(rng, 2000)
    truth["y"] = truth["a"] + np.exp(truth["c"] / 2) * rng.normal(size=2000)
    imputer = fitted(truth.assign(y=truth["y"].mask(truth.index % 4 == 0)))
    imputer.save(tmp_path / "model.mcr")

    def applied(c):
        curved(rng, 200).assign(c=c, y=np.nan).to_csv(tmp_path / "new.csv", index=False)
        output = tmp_path / f"{c}.csv"
        return mcr("apply", tmp_path / "model.mcr", tmp_path / "new.csv", "-o", output)[1]

    stated = []
    for c in (-1, 1):
        printed = applied(c)
        [line] = [line.split() for line in printed.splitlines() if line.startswith("  y ")]
        stated.append(float(line[3]))
        assert float(line[5]) == pytest.approx(imputer.errors_.loc["y", "error"], rel=0.01)
        assert "lower limit" not in printed
    calm, noisy = stated
    assert noisy == pytest.approx(np.exp(0.5), rel=0.3) and calm < noisy / 1.7
    assert "lower limit" in applied(8)


def test_a_block_that_is_lost_in_the_lowest_rows_together_is_not_taken_for_undetected():
    rng = np.random.default_rng(0)
    level = rng.normal(size=(600, 1))
    frame = pd.DataFrame(level + rng.normal(0, 0.02, (600, 6)), columns=list("abcxyz"))
    frame.loc[level[:, 0] < -0.3, ["x", "y", "z"]] = np.nan
    assert not fitted(frame).censored_
