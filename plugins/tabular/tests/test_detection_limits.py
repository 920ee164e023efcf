"""Gaps below detection limits: finding them, false alarms, and the mathematics of the fills."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import expit, ndtr

from mcr_core import BlendImputer, MCRError, MCRWarning, load
from mcr_tabular import TableImputer, evaluate
from mcr_tabular.detection.columns import CensoredColumns
from mcr_tabular.detection.detection import DetectedLimits, detect
from mcr_tabular.detection.tobit import TobitFactors
from mcr_tabular.detection.view import is_censored
from mcr_tabular.factors.curve import DetectionCurve


def rmse(errors):
    return np.sqrt(np.mean(errors**2))


def found(truth, gaps):
    return detect(np.where(gaps, np.nan, truth), np.zeros(truth.shape[1], bool))


def proteins(owner, width, floor, samples=12, count=400):
    """Log intensities with the samples in rows, and their gaps."""
    rng = np.random.default_rng(1)
    signal = rng.normal(size=(samples, 2)) @ rng.normal(0, 0.5, (2, count))
    truth = rng.normal(22, 2, count) + signal + rng.normal(0, 0.4, signal.shape)
    limits = {
        "table": 20,
        "sample": rng.normal(20, 0.8, (samples, 1)),
        "protein": np.quantile(truth, 0.25, axis=0),
    }[owner]
    gaps = rng.random(truth.shape) < floor + ndtr((limits - truth) / width)
    seen = ~gaps.all(axis=0)
    return truth[:, seen], gaps[:, seen]


def correlated(correlation, rows=500, columns=6):
    rng = np.random.default_rng(2)
    shared = np.sqrt(correlation) * rng.normal(size=(rows, 1))
    return shared + np.sqrt(1 - correlation) * rng.normal(size=(rows, columns))


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    ("owner", "width", "floor", "raw"),
    [
        ("table", 1e-9, 0, True),
        ("table", 0.7, 0.05, False),
        ("sample", 1e-9, 0.03, False),
        ("sample", 0.5, 0, True),
        ("protein", 1e-9, 0, False),
        ("protein", 0.2, 0, True),
    ],
)
def test_proteins_are_filled_better_than_by_either_minimum(owner, width, floor, raw, transposed):
    logs, gaps = proteins(owner, width, floor, samples=20 if owner == "protein" else 10)
    logs, gaps = (logs.T, gaps.T) if transposed else (logs, gaps)
    known = np.where(gaps, np.nan, logs)
    detection = found(2**logs if raw else logs, gaps)
    assert detection.by_row == ((owner == "protein") == transposed)
    assert gaps[:, detection.columns].sum() > 0.98 * gaps.sum()
    values = 2**known if raw else known
    filled = values.copy()
    filled[:, detection.columns] = CensoredColumns.fit(values, detection).fill(values)
    errors = ((np.log2(filled) if raw else filled) - logs)[~np.isnan(filled) & gaps]
    for axis in (0, 1):
        assert rmse(errors) < 0.8 * rmse((np.nanmin(known, axis, keepdims=True) - logs)[gaps])
    assert abs(errors.mean()) < 0.2


SHAPES = {
    "normal": stats.norm(10, 2),
    "log-normal": stats.lognorm(1),
    "uniform": stats.uniform(18, 60),
    "exponential": stats.expon(),
    "beta": stats.beta(1.5, 4),
    "adults' ages": stats.truncnorm(-1.5, 4, 40, 15),
}


@pytest.mark.parametrize(
    "correlation",
    [pytest.param(0, marks=pytest.mark.slow), 0.5, pytest.param(0.85, marks=pytest.mark.slow)],
)
@pytest.mark.parametrize("shape", SHAPES)
def test_no_limit_is_found_where_gaps_are_random_or_follow_what_is_seen(shape, correlation):
    scores, rng = correlated(correlation), np.random.default_rng(3)
    truth = SHAPES[shape].ppf(ndtr(scores))
    chances = rng.random(truth.shape)
    leaves = chances < expit(-2.5 - 1.5 * np.roll(scores, 1, axis=1))
    leaves[:, 0] = False
    mechanisms = {
        "random": chances < 0.25,
        "low in a complete column": chances < expit(-1.5 - 2 * scores[:, :1]),
        "a block": np.tile(chances[:, :1] < expit(-1 - scores[:, :1]), 6),
        "dropout": np.logical_or.accumulate(leaves, axis=1) | (rng.random(truth.shape) < 0.02),
    }
    for name, gaps in mechanisms.items():
        gaps[:, 0] = False
        assert found(truth, gaps) is None, name


@pytest.mark.parametrize("visits", [12, 120])
def test_means_that_fall_while_patients_drop_out_are_no_detection_curve(visits):
    truth = correlated(0.5, 80, visits) + np.linspace(20, 10, visits)
    leaves = np.random.default_rng(3).random(truth.shape) < 1 / visits
    assert found(truth, np.logical_or.accumulate(leaves, axis=1)) is None


def test_copies_of_a_groups_value_are_not_evidence():
    for seed in range(20):
        rng = np.random.default_rng(seed)
        truth, gaps = rng.normal(size=(25, 3)), rng.random((25, 3)) < 0.3
        assert found(truth.repeat(40, axis=0), gaps.repeat(40, axis=0)) is None


def test_quantiles_match_the_truncated_and_the_skew_normal():
    levels, mean, variance = np.array([[0.02], [0.5], [0.95]]), np.array([1.0]), np.array([4.0])
    hard = DetectionCurve(0.5, 1e-6, 0).quantiles(mean, variance, levels)
    np.testing.assert_allclose(hard, stats.truncnorm.ppf(levels, -np.inf, -0.25, 1, 2), atol=0.02)
    soft = DetectionCurve(1, 0.8, 0).quantiles(mean, variance, levels)
    np.testing.assert_allclose(soft, stats.skewnorm.ppf(levels, -2 / 0.8, 1, 2), atol=0.02)


def test_one_gap_is_conditioned_as_in_the_full_covariance(monkeypatch):
    monkeypatch.setattr("mcr_tabular.detection.tobit.PRIOR_COLUMNS", 1e12)  # every row as noisy
    rng = np.random.default_rng(0)
    loadings, noise, row = rng.normal(size=(5, 3)), rng.uniform(0.5, 1, 5), rng.normal(size=5)
    row[0] = np.nan
    curve = DetectionCurve(np.zeros(1), 0.01, np.full(1, 1e-5))
    model = TobitFactors(np.arange(5) == 0, loadings, np.zeros((5, 3, 3)), noise, curve, False)
    cells = model.condition(row[None]).cells
    covariance = loadings[:, 1:] @ loadings[:, 1:].T + np.diag(noise)
    slopes = np.linalg.solve(covariance[1:, 1:], covariance[0, 1:])
    assert cells.mean[0, 0] == pytest.approx(loadings[0, 0] + slopes @ (row - loadings[:, 0])[1:])
    assert cells.variance[0, 0] == pytest.approx(covariance[0, 0] - slopes @ covariance[0, 1:])


def test_fills_match_those_of_a_tobit_regression():
    x, y = correlated(0.6, 1500, 2).T
    gaps = y < -0.4

    def loss(point):
        mean, spread = point[0] + point[1] * x, np.exp(point[2])
        cells = np.where(
            gaps, stats.norm.logcdf(-0.4, mean, spread), stats.norm.logpdf(y, mean, spread)
        )
        return -cells.sum()

    intercept, slope, log_spread = optimize.minimize(loss, np.zeros(3)).x
    mean, spread = intercept + slope * x[gaps], np.exp(log_spread)
    depth = (-0.4 - mean) / spread
    expected = mean - spread * stats.norm.pdf(depth) / ndtr(depth)
    values = np.column_stack([x, np.where(gaps, np.nan, y)])
    detection = DetectedLimits(np.array([False, True]), np.ones(2), by_row=False, by_sample=False)
    assert rmse(CensoredColumns.fit(values, detection).fill(values)[gaps, 0] - expected) < 0.05


def test_a_column_of_nearly_all_gaps_does_not_drift():
    rng = np.random.default_rng(0)
    truth = np.linspace(18.8, 23, 40) + rng.normal(0, 0.5, (300, 40))
    gaps = truth < 20
    values = np.where(gaps, np.nan, truth)
    detection = DetectedLimits(np.ones(40, bool), np.ones(40), by_row=True, by_sample=True)
    errors = CensoredColumns.fit(values, detection).fill(values) - truth
    assert np.abs(errors.mean(axis=0)).max() < 0.5


@pytest.fixture(scope="module")
def analytes():
    """Three log-normal analytes with limits, a column with gaps at random, and two complete."""
    scores = correlated(0.4)
    truth = np.column_stack([np.exp(scores[:, :3]) * [1, 50, 2000], scores[:, 3:]])
    gaps = np.zeros(truth.shape, bool)
    gaps[:, :3] = ndtr(scores[:, :3]) < [0.15, 0.3, 0.45]
    gaps[:, 3] = np.random.default_rng(3).random(len(truth)) < 0.2
    values = np.where(gaps, np.nan, truth)
    blend = BlendImputer(["regression", "left-censored"], None, cv=2, random_state=0).fit(values)
    return blend, truth, values, gaps


def test_only_the_analytes_are_censored_and_their_intervals_and_draws_hold(analytes):
    blend, truth, values, gaps = analytes
    assert is_censored(blend).tolist() == [True] * 3 + [False] * 3
    assert "column 0, column 1, column 2 lie at low values" in blend.summary()
    assert np.isnan(blend.report_.errors[:3]).all()
    assert blend.report_.errors[3] == pytest.approx(0.85, abs=0.15)
    lower, upper = blend.predict_interval(values)
    assert 0.86 < ((lower <= truth) & (truth <= upper))[:, :3][gaps[:, :3]].mean() < 0.94
    logs = np.log(blend.sample(values, 1)[0][:, :3])
    np.testing.assert_allclose(np.cov(logs.T), np.cov(np.log(truth[:, :3]).T), atol=0.12)


def test_a_rows_censored_fills_are_the_same_alone_and_after_loading(analytes, tmp_path):
    blend, _, values, gaps = analytes
    filled, row = blend.transform(values), gaps[:, :3].sum(axis=1).argmax()
    assert np.array_equal(filled[~gaps], values[~gaps])
    blend.save(tmp_path / "analytes.mcr")
    alone = load(tmp_path / "analytes.mcr").transform(values[row : row + 1])
    np.testing.assert_allclose(alone[0], filled[row])


def test_imputers_that_were_named_are_kept_and_the_limit_is_pointed_out(analytes):
    values = analytes[2]
    with pytest.warns(MCRWarning) as caught:
        blend = BlendImputer(["constant"], None, cv=2, random_state=0).fit(values)
    assert any("detection limit" in str(warning.message) for warning in caught)
    assert not is_censored(blend).any()


@pytest.fixture(scope="module")
def assays(analytes):
    """The same table with names, after a category whose levels shift the blend's columns."""
    frame = pd.DataFrame(analytes[2], columns=["lead", "zinc", "iron", "x", "y", "z"])
    frame.insert(0, "site", np.resize(["north", "south", "east"], len(frame)))
    return frame


@pytest.mark.parametrize(
    ("settings", "is_used"),
    [
        ({"imputer": "regression", "detection_limits": True}, True),
        ({"imputer": "regression", "detection_limits": np.False_}, False),
        pytest.param({"preset": "fast"}, True, marks=pytest.mark.slow),
        pytest.param({"preset": "fast", "detection_limits": False}, False, marks=pytest.mark.slow),
        pytest.param({"weight": 0}, True, marks=pytest.mark.slow),
        pytest.param({"weight": 0, "detection_limits": False}, False, marks=pytest.mark.slow),
    ],
)
def test_the_setting_decides_whether_a_frames_gaps_are_censored(assays, settings, is_used, recwarn):
    imputer = TableImputer(cv=2, random_state=0, **settings).fit(assays)
    assert imputer.censored_ == (["lead", "zinc", "iron"] if is_used else [])
    assert ("detection limit" in imputer.summary()) == is_used
    fills = imputer.transform(assays)["zinc"][assays["zinc"].isna()]
    assert (fills.median() < assays["zinc"].min()) == is_used
    assert not any("detection limit" in str(warning.message) for warning in recwarn)


def test_the_setting_and_the_censored_columns_are_saved(assays, tmp_path):
    TableImputer("constant", detection_limits=True, cv=2).fit(assays).save(tmp_path / "model.mcr")
    loaded = load(tmp_path / "model.mcr")
    assert loaded.detection_limits is True
    assert loaded.censored_ == ["lead", "zinc", "iron"]


def test_evaluate_refuses_censored_columns(assays):
    with pytest.raises(MCRError, match="lead, zinc, iron lie below a detection limit"):
        evaluate(assays, TableImputer("constant", detection_limits=True, cv=2), random_state=0)


@pytest.mark.parametrize("value", ["no", 0.5, 0, {"lead": 0.3}])
def test_a_bad_value_of_the_setting_is_refused(assays, value):
    with pytest.raises(MCRError, match=r"detection_limits must be True, False or None.*bounds"):
        TableImputer(detection_limits=value).fit(assays)


def test_a_misspelt_task_option_is_refused(analytes):
    with pytest.raises(MCRError, match="no task option 'detection_limit'"):
        BlendImputer(task_options={"detection_limit": False}).fit(analytes[2])


def test_one_column_with_two_peaks_does_not_give_every_row_a_limit():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(1500, 1)) + 0.5 * rng.normal(size=(1500, 6))
    values[:, 0] = np.sign(np.sin(3 * values[:, 1])) + 0.05 * values[:, 0]
    values[np.random.default_rng(1).random(values.shape) < 0.15] = np.nan
    assert detect(values, np.zeros(6, bool)) is None
