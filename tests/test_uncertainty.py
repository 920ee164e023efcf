import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st
from scipy import stats

from mcr_core import (
    ArraySource,
    BlendImputer,
    HeldOut,
    Intervals,
    MCRError,
    MCRImputer,
    Trainer,
    load,
    pool,
)
from mcr_core.data.gaussian import Gaussian
from mcr_core.matrix.scores import BorrowedScores


def fitted(holed, **options):
    return BlendImputer(["regression"], network=None, random_state=0).fit(holed, **options)


def correlated(pattern, rows=2000):
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(rows, 4)) + rng.normal(size=(rows, 1))
    truth[:, 3] = truth[:, 2] + 0.5 * rng.normal(size=rows)
    block = (np.arange(rows) >= 600)[:, None] & (np.arange(4) >= 2)
    return truth, np.where(
        block if pattern == "block" else rng.random(truth.shape) < 0.4, np.nan, truth
    )


@pytest.mark.parametrize("pattern", ["block", "scattered"])
def test_draws_keep_the_covariance_that_best_guesses_lose(pattern):
    truth, holed = correlated(pattern)
    imputer = fitted(holed)
    draws = imputer.sample(holed, 8)
    assert np.abs(np.cov(imputer.transform(holed).T) - np.cov(truth.T)).max() > 0.35
    np.testing.assert_allclose(np.mean([np.cov(d.T) for d in draws], 0), np.cov(truth.T), atol=0.2)
    assert all(np.array_equal(draw[~np.isnan(holed)], holed[~np.isnan(holed)]) for draw in draws)


def test_draws_keep_a_skewed_shape():
    truth = np.random.default_rng(0).exponential(size=(2000, 2))
    holed = np.where((np.arange(2000) >= 600)[:, None] & [False, True], np.nan, truth)
    assert stats.skew(fitted(holed).sample(holed, 1)[0][600:, 1]) == pytest.approx(2, abs=0.7)


def test_draws_vary_as_much_as_the_model_is_unsure():
    values = np.random.default_rng(0).normal(size=(3000, 2))
    values[100:, 1] = np.nan
    means = [draw[100:, 1].mean() for draw in fitted(values).sample(values, 60)]
    assert np.std(means) == pytest.approx(np.sqrt(1 / 100 + 1 / 2900), rel=0.3)


def test_categories_are_drawn_in_proportion_and_in_step_with_their_block():
    rng = np.random.default_rng(0)
    level = rng.choice(3, 3000, p=[0.6, 0.3, 0.1])
    values = np.column_stack(
        [rng.normal(size=3000), np.eye(3)[level], level + rng.random(3000) / 9]
    )
    values[1000:, 1:] = np.nan
    draw = fitted(values, one_hot=[(1, 2, 3)]).sample(values, 1)[0][1000:]
    assert set(draw[:, 1:4].ravel()) == {0, 1}
    np.testing.assert_allclose(draw[:, 1:4].mean(axis=0), [0.6, 0.3, 0.1], atol=0.07)
    assert np.corrcoef(draw[:, 1:4].argmax(axis=1), draw[:, 4])[0, 1] > 0.85


def test_draws_repeat_after_loading_unless_others_are_asked_for(block, tmp_path):
    network = MCRImputer(stopper="budget", max_steps=5)
    imputer = BlendImputer(["regression"], network, random_state=0).fit(block[1])
    draws = imputer.sample(block[1], 2)
    imputer.save(tmp_path / "model.mcr")
    np.testing.assert_allclose(load(tmp_path / "model.mcr").sample(block[1], 2), draws)
    assert not np.allclose(imputer.sample(block[1], 2, random_state=1), draws)


def test_balancing_uses_the_donors_evenly(block):
    stack = fitted(block[1]).stack_
    recipients = stack.view.rows(stack.fill(block[1][np.isnan(block[1]).any(axis=1)]))
    donors = stack.view.validation, stack.sampler.rows.scores

    def unevenness(sampler):
        _, _, places = next(sampler._recipients(recipients))
        odds = sampler._nearness(0, places) * sampler.scaling[0]
        use = (odds / odds.sum(axis=1, keepdims=True)).sum(axis=0)
        return use.std() / use.mean()

    plain, balanced = (BorrowedScores(*donors, 0.25, rows) for rows in (None, recipients))
    assert unevenness(balanced) < 0.2 * unevenness(plain)


def test_gaussian_errors_have_the_conditional_covariance():
    covariance = np.array([[2, 1, 0.5], [1, 2, 1.2], [0.5, 1.2, 3]])
    model, missing = (
        Gaussian(np.zeros(3), covariance),
        np.array([[0, 1, 1], [1, 0, 1], [0, 1, 1]], bool),
    )
    errors = model.draw_errors(missing, 20_000, np.random.default_rng(0))
    expected = covariance[1:, 1:] - np.outer(covariance[0, 1:], covariance[0, 1:]) / 2
    np.testing.assert_allclose(np.cov(errors[:, 2, 1:].T), expected, atol=0.08)
    np.testing.assert_allclose(
        errors.std(0), model.deviations(np.where(missing, np.nan, 0)), rtol=0.03
    )


def test_the_stochastic_predictor_learns_the_conditional_spread():
    x, noise = np.random.default_rng(0).normal(size=(2, 2000))
    values = np.column_stack([x, np.where(np.arange(2000) < 1500, x + 0.5 * noise, np.nan)])
    trainer = Trainer("stochastic", stopper="budget", max_steps=200, averaging=0.95, random_state=0)
    predictor = trainer.fit(ArraySource(values)).predictor_
    rows, shown = torch.tensor([[1.0, 0]] * 2000), torch.tensor([[True, False]] * 2000)
    assert predictor.draw(rows, shown)[:, 1].std().item() == pytest.approx(0.5, rel=0.2)
    assert predictor(rows[:1], shown[:1])[0, 1].item() == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("coverage", [0.5, 0.9])
@pytest.mark.parametrize("pattern", ["block", "scattered"])
def test_intervals_cover(pattern, coverage):
    truth, holed = correlated(pattern)
    lower, upper = fitted(holed).predict_interval(holed, coverage)
    inside = (lower <= truth) & (truth <= upper)
    assert inside[np.isnan(holed)].mean() == pytest.approx(coverage, abs=0.05)
    assert np.array_equal(lower == upper, ~np.isnan(holed))


def test_intervals_are_wider_where_rows_are_harder_and_right_for_each_block():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 4000)
    truth = np.column_stack(
        [x, rng.normal(size=4000) * np.where(x > 0, 4, 1), rng.standard_t(2, 4000)]
    )
    holed = np.where(rng.random(truth.shape) < [0, 0.4, 0.4], np.nan, truth)
    lower, upper = fitted(holed).predict_interval(holed)
    easy, hard = (
        (upper - lower)[np.isnan(holed[:, 1]) & side, 1].mean() for side in (x < 0, x > 0)
    )
    assert hard / easy == pytest.approx(4, rel=0.2)
    inside = np.where(np.isnan(holed), (lower <= truth) & (truth <= upper), np.nan)
    np.testing.assert_allclose(np.nanmean(inside[:, 1:], axis=0), 0.9, atol=0.04)


def test_the_conformal_quantile_counts_the_new_row():
    sizes = np.arange(1.0, 20)
    intervals = Intervals.fit(HeldOut(sizes, 0, np.arange(19)), sizes, np.zeros((19, 1)))
    assert [intervals.quantiles(level) for level in (0.9, 0.95, 0.96)] == [18, 19, np.inf]


@pytest.mark.filterwarnings("ignore::mcr_core.MCRWarning")
@given(st.integers(0, 9999), st.integers(2, 40), st.integers(1, 4), st.floats(0, 0.7))
def test_any_small_table_gets_draws_and_ordered_limits(seed, rows, width, rate):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(rows, width)).round(seed % 3)
    values[1:][rng.random((rows - 1, width)) < rate] = np.nan
    imputer = fitted(values)
    filled, (lower, upper) = imputer.transform(values), imputer.predict_interval(values)
    assert (lower <= filled + 1e-9).all() and (filled <= upper + 1e-9).all()
    assert np.isfinite(imputer.sample(values, 2)).all()


def test_rubins_rules_by_hand():
    pooled = pool([[1, 5], [2, 5], [3, 5]], [[2, 4]] * 3)
    total, freedom = 2 + 4 / 3, 2 * (1 + 2 / (4 / 3)) ** 2
    np.testing.assert_allclose(pooled.standard_error, [total**0.5, 2])
    np.testing.assert_allclose(pooled.degrees_of_freedom, [freedom, np.inf])
    expected = stats.t.interval(0.95, freedom, 2, total**0.5), stats.norm.interval(0.95, 5, 2)
    np.testing.assert_allclose(np.transpose([pooled.lower, pooled.upper]), expected)
    observed = 11 / 13 * 10 * (1 - 0.4)
    small = pool([1, 2, 3], [2] * 3, degrees_of_freedom=10).degrees_of_freedom
    assert small == pytest.approx(freedom * observed / (freedom + observed))


def test_bad_requests_are_named(block):
    imputer = fitted(block[1])
    for call, message in [
        (lambda: imputer.sample(block[1], 0), "n_draws must be"),
        (lambda: imputer.predict_interval(block[1], 90), "such as 0.9"),
        (lambda: pool([1], [1]), "at least two draws"),
    ]:
        with pytest.raises(MCRError, match=message):
            call()


def test_intervals_cover_where_the_linear_model_overfits():
    """With few rows for its columns, it fills its own rows far better than others."""
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(100, 30)).cumsum(axis=1)
    gaps = rng.random(truth.shape) < 0.1
    holed = np.where(gaps, np.nan, truth)
    imputer = BlendImputer(["regression"], None, random_state=0).fit(holed)
    lower, upper = imputer.predict_interval(holed)
    assert ((lower <= truth) & (truth <= upper))[gaps].mean() == pytest.approx(0.9, abs=0.05)
