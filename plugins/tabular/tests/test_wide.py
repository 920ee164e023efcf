"""The mathematics of wide matrices, and the blend's promises on them."""

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from scipy import integrate, stats
from scipy.special import ndtr
from sklearn.kernel_ridge import KernelRidge

from mcr_core import BlendImputer, Dataset, MCRError, MCRWarning, load
from mcr_tabular.detection.view import is_censored
from mcr_tabular.factors.censoring import Censoring
from mcr_tabular.factors.curve import DetectionCurve
from mcr_tabular.factors.dataset import TableDataset
from mcr_tabular.factors.model import FactorModel
from mcr_tabular.wide.dual_ridge import ridge_duals
from mcr_tabular.wide.masking import mask_cells
from mcr_tabular.wide.shape import is_wide

NOISE = 0.5


def intensities(rows=40, columns=520, seed=0):
    rng = np.random.default_rng(seed)
    signal = rng.normal(size=(rows, 3)) @ rng.normal(0, 0.6, (3, columns))
    return rng.uniform(17, 25, columns) + signal + rng.normal(0, NOISE, signal.shape)


def hidden(truth, chance):
    gaps = np.random.default_rng(1).random(truth.shape) < chance
    gaps[0, gaps.all(axis=0)] = False
    return np.where(gaps, np.nan, truth), gaps


def undetected(truth):
    return hidden(truth, 0.03 + 0.97 * ndtr((18 - truth) / 0.5))


def rmse(errors):
    return np.sqrt(np.mean(errors**2))


def find(values):
    return Censoring.find(values, np.zeros(values.shape[1], bool))


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.floats(-3, 3), st.floats(0.3, 2), st.floats(0.2, 2), st.floats(0, 0.5))
def test_the_moments_of_a_gap_match_quadrature(mean, deviation, width, floor):
    curve, x = DetectionCurve(0, width, floor), np.linspace(-20, 20, 8001)
    density = stats.norm.pdf(x, mean, deviation) * (floor + (1 - floor) * ndtr(-x / width))
    total, first, second = (integrate.simpson(density * x**power, x=x) for power in range(3))
    shift, variance = curve.given_gap(np.array(mean), np.array(deviation**2))
    expected = total, first / total, second / total - (first / total) ** 2
    found = curve.chance(np.array(mean), deviation**2), mean + shift, variance
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-7)


def test_the_curve_is_recovered_and_spares_a_column_on_another_scale():
    values = undetected(intensities())[0]
    values[:, 0] = np.arange(40) % 2
    censoring = find(values)
    curve = censoring.curve
    assert (curve.limit, curve.width) == pytest.approx((18, 0.5), abs=0.1)
    assert curve.floor == pytest.approx(0.03, abs=0.015)
    assert not censoring.columns[0]
    assert censoring.columns[1:].mean() > 0.98


def test_gaps_at_random_and_a_block_on_a_lower_scale_are_not_taken_for_censoring():
    truth = intensities()
    assert find(hidden(truth, np.linspace(0, 0.6, 520))[0]) is None
    truth[:, :200] -= 15
    truth[15:, :200] = np.nan
    assert find(hidden(truth, 0.05)[0]) is None


def test_conditioning_on_factors_matches_the_full_covariance(monkeypatch):
    monkeypatch.setattr("mcr_tabular.factors.model.PRIOR_COLUMNS", 1e12)  # every row as noisy
    rng = np.random.default_rng(0)
    loadings, noise, row = rng.normal(size=(4, 9)), rng.uniform(0.5, 1, 9), rng.normal(size=9)
    row[:3] = np.nan
    model = FactorModel(np.zeros(9), np.ones(9), loadings, 0 * loadings, noise)
    covariance = loadings[1:].T @ loadings[1:] + np.diag(noise)
    pull = np.linalg.solve(covariance[3:, 3:], (row - loadings[0])[3:])
    expected = loadings[0, :3] + covariance[:3, 3:] @ pull
    np.testing.assert_allclose(model.condition(row[None]).mean[0, :3], expected)


def test_the_factor_model_finds_its_rank_and_the_noisy_rows():
    truth = intensities()
    truth[:4] += np.random.default_rng(2).normal(0, 3**0.5 * NOISE, (4, 520))
    values = hidden(truth, 0.2)[0]
    model = FactorModel.fit(values)
    noisiness = model.condition(values).noisiness
    assert ((model.loadings[1:] ** 2).mean(axis=1) > 0.01).sum() == 3
    assert noisiness[:4].mean() / noisiness[4:].mean() == pytest.approx(4, rel=0.25)


def test_duals_match_kernel_ridge_on_each_columns_own_rows():
    inputs = np.random.default_rng(0).normal(size=(30, 50))
    gram = inputs @ inputs.T / 50
    targets, gaps = hidden(inputs[:, :3], 0.2)
    penalties = np.array([0.1, 1, 10])
    duals = ridge_duals(gram, targets, penalties, n_steps=12)
    for dual, target, known, penalty in zip(duals.T, targets.T, ~gaps.T, penalties, strict=True):
        fit = KernelRidge(penalty, kernel="precomputed").fit(gram[known][:, known], target[known])
        np.testing.assert_allclose(dual[known], fit.dual_coef_, atol=1e-6)
        assert not dual[~known].any()


@pytest.mark.parametrize("groups", [None, np.arange(40) // 4])
def test_no_fold_sees_its_hidden_cells_or_its_tested_groups(groups):
    rng = np.random.default_rng(0)
    data = TableDataset.prepare(hidden(intensities(), 0.2)[0], (), groups, rng, wide=True)
    folds = list(mask_cells(data, None, rng))
    assert len(folds) == 5
    for fold in folds:
        assert np.isnan(fold.shown[fold.cells]).all()
        assert not np.isin(fold.truth, fold.training.values).any()
        assert groups is None or not np.isin(groups[fold.origins], fold.training.groups).any()


@pytest.fixture(scope="module", params=["at random", "low"])
def fitted(request):
    truth = intensities()
    values, gaps = undetected(truth) if request.param == "low" else hidden(truth, 0.2)
    return BlendImputer(cv=3, random_state=0).fit(values), truth, values, gaps


def test_the_stated_error_the_intervals_and_the_draws_hold(fitted):
    blend, truth, values, gaps = fitted
    errors, low = blend.transform(values) - truth, "left-censored" in blend.imputers_
    assert rmse(errors[gaps]) < 1.4 * NOISE
    assert abs(errors[gaps].mean()) < 0.1
    scaled = (each / truth.std(axis=0) for each in (errors, np.nanmean(values, axis=0) - truth))
    relative = np.divide(*(rmse(each[gaps]) for each in scaled))
    assert blend.report_.relative_error == pytest.approx(relative, rel=0.15)
    assert (
        low
        == ("cannot be known" in blend.summary())
        == (np.isnan(blend.report_.errors).mean() > 0.9)
    )
    lower, upper = blend.predict_interval(values)
    # A conformal quantile of a few dozen lowered columns errs on the wide side.
    assert 0.87 < ((lower <= truth) & (truth <= upper))[gaps].mean() < (0.98 if low else 0.93)
    first, second = blend.sample(values, 2)
    assert rmse((first - second)[gaps]) == pytest.approx(2**0.5 * rmse(errors[gaps]), rel=0.15)


def test_a_rows_fills_are_the_same_alone_and_after_loading(fitted, tmp_path):
    blend, _, values, gaps = fitted
    filled = blend.transform(values)
    assert np.array_equal(filled[~gaps], values[~gaps])
    blend.save(tmp_path / "wide.mcr")
    np.testing.assert_allclose(load(tmp_path / "wide.mcr").transform(values[7:8])[0], filled[7])


def test_the_error_is_unknown_when_low_gaps_are_not_filled_as_censored():
    truth = intensities()
    values = np.where(truth < np.quantile(truth, 0.2, axis=0), np.nan, truth)
    blend = BlendImputer(
        ["low-rank"], cv=2, task_options={"detection_limits": False}, random_state=0
    ).fit(values)
    assert blend.summary().startswith("Expected error: unknown.\nThe gaps lie where")
    assert "detection limits were turned off" in blend.summary()


def test_one_curve_is_ignored_if_turned_off_and_used_if_asked_for():
    truth = intensities()
    values, gaps = undetected(truth)

    def bias(candidates, detection_limits):
        options = {"detection_limits": detection_limits}
        blend = BlendImputer(candidates, cv=2, task_options=options, random_state=0).fit(values)
        assert is_censored(blend).any() == bool(detection_limits)
        return (blend.transform(values) - truth)[gaps].mean()

    assert bias(["constant", "left-censored"], False) > 0.4
    assert abs(bias(["constant"], True)) < 0.15


@pytest.mark.slow
def test_named_candidates_that_ignore_one_curve_get_a_warning():
    with pytest.warns(MCRWarning, match="below a detection limit"):
        BlendImputer(["constant"], cv=2, random_state=0).fit(undetected(intensities())[0])


@pytest.mark.parametrize("rows", [1, 2, 4])
def test_a_handful_of_rows_with_constant_and_huge_columns(rows):
    values = hidden(intensities(rows), 0.2)[0] * np.logspace(-150, 150, 520)
    values[:, 0] = 3
    blend = BlendImputer(cv=2, random_state=0).fit(values)
    values[0, 0] = np.nan
    assert blend.transform(values)[0, 0] == pytest.approx(3)
    assert np.isfinite(blend.sample(values, 1)).all()


def test_imputers_that_need_the_full_covariance_are_refused_past_5000_columns():
    with pytest.raises(MCRError, match="limit of 5,000 for these imputers"):
        BlendImputer(["default", "regression"]).fit(np.zeros((2, 5001)))


def test_a_category_counts_once_towards_being_wide():
    values = np.zeros((100, 600))
    assert is_wide(values)
    assert not is_wide(values, np.arange(600).reshape(20, 30))
    assert not is_wide(np.zeros((600, 600)))


@pytest.mark.parametrize(
    ("rows", "categories", "wide"),
    [(9000, 10, False), (3000, 12, False), (4000, 12, True), (9, 21, True)],
)
def test_many_levels_make_a_table_wide(rows, categories, wide):
    one_hot = np.arange(50 * categories).reshape(categories, 50)
    assert is_wide(np.zeros((rows, one_hot.size), bool), one_hot) == wide


def test_a_missing_block_keeps_the_imputers_of_long_tables():
    values = np.where(np.random.default_rng(0).random((100, 600)) < 0.02, np.nan, 0)
    assert is_wide(values)
    values[40:, 400:] = np.nan
    assert not is_wide(values) and is_wide(np.tile(values, 4))


def test_more_columns_than_rows_are_not_taken_for_exact_relations():
    values = np.random.default_rng(0).normal(size=(30, 60))
    linear = Dataset.prepare(values, (), None, np.random.default_rng(0)).linear
    assert np.linalg.eigvalsh(linear.gaussian.covariance)[0] > 0.1
