import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings, strategies as st
from sklearn.decomposition import FactorAnalysis

from mcr_grid.noise import SCALES, smooth_noise, variance_shares
from mcr_grid.spatial import membrane
from mcr_grid.temporal import interpolated, low_rank
from mcr_grid.tiling import Axis


def test_a_membrane_restores_a_harmonic_function():
    y, x = np.mgrid[-20:21, -24:25] / 20
    saddle = x**2 - y**2 + x
    holed = np.where(np.hypot(x - 0.1, y) < 0.6, np.nan, saddle)
    assert np.abs(membrane(holed, n_sweeps=200) - saddle).max() < 1e-3
    assert np.abs(membrane(holed) - saddle).max() < 0.05 * np.ptp(saddle)


def test_the_line_in_time_is_xarrays():
    rng = np.random.default_rng(0)
    times = np.cumsum(rng.integers(1, 4, 20)).astype(float)
    values = np.where(rng.random((20, 30)) < 0.5, np.nan, rng.normal(size=(20, 30)))
    expected = xr.DataArray(values, {"time": times}, ("time", "cell")).interpolate_na("time")
    inner = expected.notnull().to_numpy()
    line, steps = interpolated(values, times)
    assert line[inner] == pytest.approx(expected.to_numpy()[inner], abs=1e-2)
    seen = times[~np.isnan(values[:, 0])]
    assert steps[:, 0].tolist() == np.abs(times[:, None] - seen).min(axis=1).tolist()


def test_low_rank_predicts_each_date_from_the_others_as_factor_analysis_does():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(8, 2)) @ rng.normal(size=(2, 4000)) + rng.normal(size=(8, 4000)) / 2
    analysis = FactorAnalysis(2, svd_method="lapack", tol=1e-6).fit(values.T)
    precision = analysis.get_precision()
    residuals = precision @ (values - analysis.mean_[:, None]) / precision.diagonal()[:, None]
    guesses = low_rank(values, np.arange(8.0), n_steps=200, prior_cells=1e-3).guesses
    assert guesses == pytest.approx(values - residuals, abs=0.02)


def test_noise_is_standard_and_its_shares_are_found_again():
    shares = 0.3 * (SCALES == 1) + 0.7 * (SCALES == 8)
    cells = np.argwhere(np.ones((1, 40, 64, 64))).T
    noise = smooth_noise(cells, shares, seed=1)
    assert abs(noise.mean()) < 0.05 and noise.std() == pytest.approx(1, abs=0.03)
    found = variance_shares(cells[1], cells[2:], noise)
    assert found == pytest.approx(shares, abs=0.08)
    assert np.array_equal(smooth_noise(cells[:, ::7], shares, seed=1), noise[::7])


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.integers(1, 900), st.integers(12, 200), st.booleans(), st.integers(1, 3))
def test_the_windows_weights_sum_to_one_in_every_cell(size, window, fades, n_cores):
    axis = Axis.of(size, window, fades)
    for cut in axis.cuts(n_cores):
        totals = np.zeros(size)
        for cells, weights in axis.windows(cut):
            assert len(weights) <= window and weights.min() >= 0
            totals[cells] += weights
        assert totals[cut] == pytest.approx(1, abs=1e-6)
