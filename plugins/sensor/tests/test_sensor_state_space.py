"""The models of time, against dense linear algebra and processes with known answers."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from scipy.linalg import block_diag, toeplitz
from scipy.signal import lfilter

from mcr_sensor.candidates.gaps import SeriesGaps, TimeModels
from mcr_sensor.candidates.simple import simple_methods
from mcr_sensor.data.recording import Recording
from mcr_sensor.stacking.outages import Outages, raked
from mcr_sensor.temporal import state_space
from mcr_sensor.temporal.autoregression import AutoregressionFit
from mcr_sensor.temporal.covariance import Coregionalisation, kernels
from mcr_sensor.temporal.seasonality import Seasonality, detect_periods
from mcr_sensor.temporal.state_space import StateSpace


def timed(values, steps=None):
    zeros = np.zeros(len(values), int)
    return Recording(
        values, zeros, zeros, np.arange(len(values), dtype=float) if steps is None else steps
    )


def process(rows):
    """The covariance of two AR(1) channels with tied innovations, which is Markov in any blocks."""
    return np.kron(toeplitz(0.8 ** np.arange(rows)), [[1, 0.6], [0.6, 2]])


def conditioned(covariance, values, known):
    gain = np.linalg.solve(covariance[np.ix_(known, known)], covariance[known]).T
    return gain @ values[known], covariance - gain @ covariance[known]


@settings(max_examples=15)
@given(st.integers(0, 10_000), st.floats(0.1, 0.95))
def test_the_smoother_and_the_filter_are_gaussian_conditioning(seed, share):
    rng, starts = np.random.default_rng(seed), np.isin(np.arange(6), [0, 4])
    values = np.where(rng.random(36) < share, np.nan, rng.normal(size=36))
    model, whole, known = (
        StateSpace(process(6), 2),
        block_diag(process(12), process(6)),
        ~np.isnan(values),
    )
    # Shocks that are an identity matrix make the draws a root of their covariance.
    arguments = values.reshape(6, 6), starts, np.eye(36).reshape(6, 6, 36)
    (means, covariance), found = conditioned(whole, values, known), model.condition(*arguments)
    assert found.means.ravel() == pytest.approx(means)
    assert found.variances.ravel() == pytest.approx(covariance.diagonal(), abs=1e-9)
    root = found.errors.reshape(36, 36)
    assert np.allclose(root @ root.T, covariance)
    found = model.condition(*arguments, past_only=True)
    for cell in range(0, 36, 3):
        means, covariance = conditioned(whole, values, known & (np.arange(36) // 2 <= cell // 2))
        assert found.means.flat[cell] == pytest.approx(means[cell])
        assert found.variances.flat[cell] == pytest.approx(covariance[cell, cell], abs=1e-9)


def test_a_long_chain_is_smoothed_in_chunks_that_join(monkeypatch):
    rng, model = np.random.default_rng(0), StateSpace(process(6), 2)
    blocks = np.where(rng.random((100, 6)) < 0.5, np.nan, rng.normal(size=(100, 6)))
    arguments = blocks, np.arange(100) == 0, rng.normal(size=(100, 6, 1))
    whole = model.condition(*arguments)
    monkeypatch.setattr(state_space, "CHUNK_CELLS", 1)
    assert all(
        np.allclose(*pair, atol=1e-4)
        for pair in zip(whole, model.condition(*arguments), strict=True)
    )


def test_the_coregionalisation_converges_to_a_covariance_of_its_own_form():
    basis = kernels(4, [])[[0, 1]]
    truth = np.kron(basis[0], [[0.2, 0], [0, 0.5]]) + np.kron(basis[1], [[1, -0.7], [-0.7, 1]])
    model = Coregionalisation.start(basis, np.eye(2))
    for _ in range(120):
        model = model.updated(truth)
    assert model.covariance() == pytest.approx(truth, abs=1e-3)


def test_em_finds_that_one_channel_is_another_delayed():
    rng = np.random.default_rng(0)
    signal = lfilter([0.6], [1, -0.8], rng.normal(size=3003))
    truth = np.column_stack([signal[3:], signal[:-3]])
    recording = timed(np.where(rng.random(truth.shape) < 0.3, np.nan, truth))
    model = AutoregressionFit.of(recording, np.arange(2), [], 9, rng).model
    errors = (model.smooth(recording).means - truth)[3:, 1]
    # The first channel, three rows earlier, is the answer. Interpolation would err by 0.5.
    told = recording.missing[3:, 1] & ~recording.missing[:-3, 0]
    assert errors[told].std() < 0.25


def test_periods_are_detected_and_chance_is_not():
    rng, steps = np.random.default_rng(0), np.arange(2000.0)
    walk = np.cumsum(rng.normal(size=(2000, 3)), axis=0) / 20 + rng.normal(size=(2000, 3)) / 3
    cycles = np.column_stack([steps % 50 < 10, np.sin(steps * 2 * np.pi / 17.3), steps / 100])
    recording = timed(np.where(rng.random(walk.shape) < 0.1, np.nan, walk + cycles))
    assert detect_periods(recording, []) == [50, pytest.approx(17.3, abs=0.01)]
    assert detect_periods(recording, [50]) == [pytest.approx(17.3, abs=0.01)]
    assert (
        detect_periods(timed(walk), [])
        == []
        == Seasonality.fit(timed(walk), [24, 168]).strong_periods
    )
    profile = Seasonality.fit(recording, [17.3]).at(recording)
    assert np.abs(profile[:, 1] - cycles[:, 1]).max() < 0.15


def test_the_baselines_are_the_simple_methods():
    steps = np.r_[0:6, 7:12].astype(float)
    values = np.where(np.isin(steps, [0, 5, 7, 9]), np.nan, steps**2)[:, None]
    model = AutoregressionFit.of(
        timed(values, steps), np.zeros(1, int), [4], 1, np.random.default_rng(0)
    ).model
    rows, channels = np.nonzero(np.isnan(values))
    gaps = SeriesGaps(timed(values, steps), rows, channels, None, TimeModels(model, None, None))
    methods = simple_methods({"yesterday": 4}, past_only=False)
    guesses = {name: method.transform(gaps).tolist() for name, method in methods.items()}
    assert guesses["linear interpolation"] == pytest.approx([1, 28, 52, 82])
    assert guesses["last value"] == [0, 16, 16, 64]
    assert guesses["same time yesterday"] == [0, 1, 9, 1]
    past = replace(gaps, recording=replace(gaps.recording, past_only=True))
    assert past.interpolated(values)[1:].tolist() == [16, 16, 64]


def test_staged_outages_have_the_lengths_and_channels_of_real_ones():
    values = np.ones((400, 3))
    values[10:17, :2] = values[50:52, 2] = np.nan
    outages = Outages.real(timed(values), np.isnan(values))
    hidden = outages.staged(20_000, 0.02, np.random.default_rng(0))
    again = Outages.real(timed(np.ones(hidden.shape)), hidden)
    kinds = np.column_stack([again.lengths, again.channels.toarray()]).tolist()
    assert kinds.count([7, 1, 1, 0]) / len(kinds) == pytest.approx(0.5, abs=0.05)
    assert kinds.count([2, 0, 0, 1]) / len(kinds) == pytest.approx(0.5, abs=0.05)
    assert hidden.mean() == pytest.approx(0.02, abs=0.002)


def test_raking_gives_staged_cells_the_real_counts():
    staged = np.array([[0, 0], [0, 1], [2, 0], [2, 1], [2, 1]]).T[:, :, None]
    real = np.array([[0, 0]] * 6 + [[1, 1]] * 2 + [[2, 0]] * 2).T[:, :, None]
    weights = raked(staged, real)
    assert np.bincount(staged[0, :, 0], weights) == pytest.approx([6, 0, 4], abs=1e-3)
    assert np.bincount(staged[1, :, 0], weights) == pytest.approx([8, 2])
