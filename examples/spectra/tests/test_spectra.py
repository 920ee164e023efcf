import numpy as np

from mcr_core import create
from mcr_core.testing import check_component


def test_they_keep_the_contract():
    check_component("imputer", "interpolation")
    check_component("imputer", "spectra")


def test_a_straight_departure_is_restored():
    imputer = create("imputer", "interpolation").fit([[0, 5, 0], [2, 7, 2]])
    np.testing.assert_allclose(imputer.transform([[2, np.nan, 4]]), [[2, 8, 4]])


def test_the_stated_error_and_the_intervals_are_true():
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(400, 30)).cumsum(axis=1)
    gaps = rng.random(truth.shape) < 0.1
    holed = np.where(gaps, np.nan, truth)
    model = create("imputer", "spectra", random_state=0).fit(holed)
    error = np.sqrt(np.mean((model.transform(holed) - truth)[gaps] ** 2))
    stated = np.sqrt(np.mean(model.report_.errors**2))  # over the channels
    assert 0.85 < stated / error < 1.15
    lower, upper = model.predict_interval(holed)
    assert 0.87 < ((lower <= truth) & (truth <= upper))[gaps].mean() < 0.94
    draws = np.array(model.sample(holed, 20))[:, gaps]
    assert 0.8 < np.sqrt(draws.var(axis=0, ddof=1).mean()) / error < 1.2
