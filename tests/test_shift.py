"""Validation that resembles the gaps, and the errors that follow from it."""

import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy import stats
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import KFold, LeaveOneGroupOut, cross_val_predict

from mcr_core import BlendImputer, MCRWarning, ReportPage, load
from mcr_core.data.linear import leave_one_out
from mcr_core.stacking.far_tests import FarTests
from mcr_core.stacking.growth import Growth
from mcr_core.validation import distance, ways
from mcr_core.validation.size import shift_size

CANDIDATES = ["regression", "constant", "kernel-ridge", "kriging", "shrunk-trend"]


def fitted(holed, **options):
    return BlendImputer(CANDIDATES, network=None, random_state=0, **options).fit(holed)


def moved(shift, seed=0, rows=900):
    """The last two thirds of the rows lack a curved function, and have column 1 moved."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 3))
    x[rows // 3 :, 1] += shift
    truth = np.column_stack([x, x[:, 0] + np.abs(x[:, 1]) ** 1.5 + 0.3 * rng.normal(size=rows)])
    holed = truth.copy()
    holed[rows // 3 :, 3] = np.nan
    return truth, holed


def scores(blend, truth, holed):
    """In the last column: the stated error over the real one, and the coverage."""
    gaps = np.isnan(holed)
    real = np.sqrt(np.mean((blend.transform(holed) - truth)[gaps] ** 2))
    lower, upper = blend.predict_interval(holed)
    return blend.report_.errors[-1] / real, ((lower <= truth) & (truth <= upper))[gaps].mean()


@pytest.fixture(scope="module")
def shifted():
    truth, holed = moved(2.5)
    return fitted(holed), truth, holed


@given(st.integers(0, 1000))
def test_the_excess_share_is_somers_d(seed):
    rng = np.random.default_rng(seed)
    usual = rng.integers(0, 9, 30).astype(float)
    farther = rng.integers(2, 12, 20).astype(float)
    sample = np.repeat([0, 1], [30, 20])
    expected = stats.somersd(sample, np.r_[usual, farther]).statistic
    assert distance.excess_share(usual, farther) == pytest.approx(expected)


@given(st.integers(0, 1000))
def test_distances_use_the_columns_that_each_row_has(seed):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(7, 4))
    queries = rng.normal(size=(5, 4))
    queries[:, 1:][rng.random((5, 3)) < 0.4] = np.nan
    expected = np.nanmean((queries[:, None] - points) ** 2, axis=2)
    assert distance.mean_squared_differences(queries, points) == pytest.approx(expected)


@given(st.integers(0, 1000))
def test_merged_labels_split_neither_labelling(seed):
    first, second = np.random.default_rng(seed).integers(0, 25, (2, 30))
    merged = ways.merged(first, second)
    for labels in (first, second):
        assert all(len(set(merged[labels == label])) == 1 for label in labels)


@given(st.integers(0, 1000))
def test_leaving_groups_out_in_closed_form_equals_refitting(seed):
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=(2, 20, 2))
    groups = rng.integers(0, 8, 20)
    _, [residuals] = leave_one_out(rbf_kernel(x), z, [0.3], groups)
    refitted = cross_val_predict(
        KernelRidge(alpha=0.3, kernel="rbf"), x, z, groups=groups, cv=LeaveOneGroupOut()
    )
    assert residuals == pytest.approx(z - refitted)


def test_the_margin_for_few_far_tests_is_students_prediction_interval():
    tests = FarTests.of(unit=np.arange(120) % 6, far=True, stratum=0)
    expected = stats.t.ppf(0.975, 5) * np.sqrt(7 / 6) / stats.norm.ppf(0.975)
    assert tests.margins(0.95, 0) == pytest.approx(expected)
    assert FarTests.of(np.arange(120) % 6, far=False, stratum=0).margins(0.95, 0) == 1


def test_errors_grow_beyond_the_held_out_cells_though_those_showed_no_growth():
    signs = np.linspace(0, 2, 101)[:, None] * [1, 0]
    growth = Growth.fit(signs, np.ones(101))
    # The prior gives the constant and the one sign that varies half of the variance each.
    variances = growth(np.array([[1.0, 0], [5.9, 0], [1, 0.5]])) ** 2
    assert variances == pytest.approx([1, 1 + 4 / 2, 1])


def test_the_size_of_a_shift_is_in_standard_deviations():
    rng = np.random.default_rng(0)
    known, others = rng.normal(size=(2, 400, 1))
    assert shift_size(known, others, rng) < 0.1
    # The calibration takes off a constant: the distance between two samples of the same rows.
    near, far = (shift_size(known, others + shift, rng) for shift in (1, 3))
    assert far - near == pytest.approx(2, abs=0.3)


@pytest.mark.parametrize("seed", range(5))
def test_without_a_shift_the_folds_stay_random_and_nothing_is_added(seed):
    _, holed = moved(0, seed, rows=450)
    report = fitted(holed).report_
    assert report.shift is None and not report.ways
    assert not {"kriging", "shrunk-trend"} & set(report.weights)


def test_gaps_that_lean_to_one_side_need_no_twins_and_keep_their_usual_error():
    errors = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        values = rng.normal(size=(600, 3))
        values[:, 2] += values[:, 0]
        values[rng.logistic(size=600) < 1.2 * values[:, 0] - 1, 2] = np.nan
        report = fitted(values).report_
        assert ways.NEIGHBOURS not in report.ways
        errors += [report.errors[2]] if report.shift else []
    assert len(errors) >= 2 and np.mean(errors) == pytest.approx(1, abs=0.15)


def test_a_shift_is_named_and_sized(shifted):
    blend, _, _ = shifted
    shift = blend.report_.shift
    assert len(shift.drivers) == 1 and shift.drivers[0].endswith("1")
    assert shift.xi > 0.3
    assert shift.expected_error > 1.5 * shift.usual_error
    assert shift.line() in blend.summary()


def test_under_a_shift_far_folds_state_the_error_better_than_random_ones():
    results = []
    for seed in range(3):
        truth, holed = moved(2.5, seed)
        splitters = None, KFold(5, shuffle=True, random_state=0)
        results.append([scores(fitted(holed, cv=cv), truth, holed) for cv in splitters])
    (stated, coverage), (stated_at_random, coverage_at_random) = np.mean(results, axis=0)
    # The function steepens beyond the known rows, which no test can show in full.
    assert 2 * stated_at_random < stated < 1
    assert coverage > coverage_at_random + 0.1


@pytest.mark.parametrize("n_gaps", [50, 400])
def test_a_straight_line_is_followed_far_beyond_the_known_rows(n_gaps):
    rng = np.random.default_rng(0)
    level = np.r_[rng.uniform(0, 1, 600), rng.uniform(5, 6, n_gaps)]
    truth = np.column_stack([level, 2 * level + rng.normal(0, 0.01, len(level))])
    holed = truth.copy()
    holed[600:, 1] = np.nan
    assert fitted(holed).transform(holed) == pytest.approx(truth, abs=0.3)


def test_a_users_splitter_is_taken_as_it_is():
    _, holed = moved(2.5)
    assert fitted(holed, cv=KFold(3)).report_.shift is None


def test_a_far_gap_gets_a_larger_error_a_wider_interval_and_wider_draws(shifted):
    blend, _, _ = shifted
    rows = np.array([[0, 0, 0, np.nan], [0, 5, 0, np.nan]])
    near, far = blend.predict_error(rows)[:, 3]
    assert far > 2 * near
    lower, upper = blend.predict_interval(rows)
    near, far = (upper - lower)[:, 3]
    assert far > 2 * near
    draws = np.array(blend.sample(rows, 1000))[:, :, 3]
    near, far = draws.std(axis=0)
    assert far > 2 * near
    assert abs(draws[:, 1].mean() - blend.transform(rows)[1, 3]) < far / 2
    assert blend.unreached(rows)[:, 3].tolist() == [False, True]
    assert not blend.predict_error(rows)[:, :3].any()


def test_the_error_is_a_lower_limit_only_where_no_test_reached_the_gaps():
    mild, severe = (fitted(moved(shift)[1]).summary() for shift in (1.5, 8))
    assert "differ from the known rows" in mild and "lower limit" not in mild
    assert "lower limit" in severe


def test_a_drift_in_the_order_of_the_rows_counts_though_no_column_shows_it():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1200, 3))
    truth = np.column_stack([x, x[:, 0] + rng.normal(0, 0.1, 1200).cumsum()])
    holed = truth.copy()
    holed[400:, 3] = np.nan
    blend = fitted(holed)
    shift = blend.report_.shift
    assert blend.report_.ways == [ways.STRETCHES] and not shift.drivers
    assert shift.expected_error > 1.5 * shift.usual_error and shift.is_lower_limit


def test_a_saved_model_states_a_larger_error_for_rows_unlike_its_own(tmp_path):
    _, holed = moved(0)
    fitted(holed).save(tmp_path / "model.mcr")
    blend = load(tmp_path / "model.mcr")
    _, others = moved(4, seed=1)
    usual, far = (blend.predict_error(rows[300:])[:, 3] for rows in (holed, others))
    assert np.median(far) > np.quantile(usual, 0.9)
    assert blend.unreached(holed[300:])[:, 3].mean() < 0.15
    assert blend.unreached(others[300:])[:, 3].mean() > 0.75
    with pytest.warns(MCRWarning, match="errors of its fit do not hold"):
        blend.transform(others[300:])


def test_a_shifted_model_is_saved_whole(shifted, tmp_path):
    blend, _, holed = shifted
    blend.save(tmp_path / "model.mcr")
    loaded = load(tmp_path / "model.mcr")
    assert loaded.summary() == blend.summary()
    assert np.array_equal(loaded.predict_error(holed), blend.predict_error(holed))


def test_the_report_shows_the_error_against_the_distance(shifted, tmp_path):
    blend, _, _ = shifted
    curve = blend.report_.shift.curve
    assert (np.diff(curve[:, 0]) > 0).all() and curve[-1, 1] > 1.5 * curve[0, 1]
    ReportPage("rows", blend).write(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "Error against distance" in page and f"{curve[-1, 0]:.2f}" in page
