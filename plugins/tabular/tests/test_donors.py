import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy.stats import truncnorm

from mcr_tabular.draws.censoring import truncated_normal
from mcr_tabular.draws.coding import Coding
from mcr_tabular.draws.donors import DonorModel
from mcr_tabular.draws.regression import ridge


@given(st.sampled_from([(-np.inf, np.inf), (-np.inf, -30), (-1, 2), (-50, -49)]))
def test_truncated_normal_draws_are_scipys_quantiles(ends):
    low, high = np.repeat(np.array(ends, float)[:, None], 50, axis=1)
    expected = truncnorm.ppf(np.random.default_rng(0).random(50), low, high)
    drawn = truncated_normal(np.zeros(50), np.ones(50), low, high, np.random.default_rng(0))
    np.testing.assert_allclose(drawn, expected, atol=1e-9)


def test_a_far_upper_tail_is_drawn_as_precisely():
    count = 20_000
    drawn = truncated_normal(np.zeros(count), 1, 30, np.inf, np.random.default_rng(0))
    assert drawn.mean() - 30 == pytest.approx(truncnorm.mean(30, np.inf) - 30, rel=0.03)


def test_an_updated_regression_is_near_one_that_is_fitted_afresh():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 10))
    y = x @ rng.normal(size=(10, 1)) + rng.normal(size=(2000, 1))
    start = ridge(x, y, shrinks=True).posterior
    np.testing.assert_allclose(ridge(x, y, start=start).posterior.slopes, start.slopes)
    x[:400] += rng.normal(size=(400, 10))  # as another chain's draws would differ
    fresh = ridge(x, y, shrinks=True).posterior.slopes
    updated = ridge(x, y, start=start).posterior.slopes
    assert np.linalg.norm(updated - fresh) < 0.1 * np.linalg.norm(start.slopes - fresh)


def test_nearest_donors_are_near_and_ties_are_broken_at_random():
    rng = np.random.default_rng(0)
    inputs = np.repeat(rng.normal(size=(100, 3)), 6, axis=0)
    values = inputs.sum(axis=1)
    model = DonorModel(Coding(), leaf_size=1).fit(inputs, values, np.arange(600), rng)
    donors = model.propose(inputs[::6].repeat(30, axis=0), 1, rng).donors.reshape(100, 30)
    assert (donors // 6 == np.arange(100)[:, None]).mean() > 0.9
    assert np.mean([len(set(row)) for row in donors]) > 4
