import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st
from scipy.signal import lfilter
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern
from sklearn.model_selection import TimeSeriesSplit

from mcr_core import Layout, MCRError, Trainer
from mcr_sensor.data.cases import FEW, FIRST_SET, MOST, PARTIAL, GapCases
from mcr_sensor.data.holdout import hold_out
from mcr_sensor.data.neighbours import NO_NEIGHBOUR, bands, local_noise
from mcr_sensor.data.recording import Recording
from mcr_sensor.network.source import SensorSource
from mcr_sensor.network.vae import PlainVAE, SensorVAE, divergence, product_of_experts
from mcr_sensor.temporal.kriging import Covariances

SEEDS = st.integers(0, 10_000)


def timed(values, series=None, units=None, lags=()):
    zeros, steps = np.zeros(len(values), int), np.arange(len(values), dtype=float)
    series, units = (zeros if labels is None else labels for labels in (series, units))
    return Recording(values, units, series, steps, np.zeros((len(values), 0)), lags)


def test_the_divergence_is_torchs():
    mean, variance = torch.tensor([[0.3, -2.0]]), torch.tensor([[0.2, 1.7]])
    normal = torch.distributions.Normal
    expected = torch.distributions.kl_divergence(normal(mean, variance.sqrt()), normal(0, 1))
    assert torch.allclose(divergence(mean, variance), expected.sum(dim=1))


def test_the_product_of_experts_is_the_product_of_their_densities():
    means, precisions = torch.tensor([1.0, -0.5]), torch.tensor([4.0, 0.5])
    grid = torch.linspace(-6, 6, 4001)
    density = (-(grid**2 + precisions @ (grid - means[:, None]) ** 2) / 2).softmax(dim=0)
    mean, variance = product_of_experts(means, precisions)
    assert abs(mean - density @ grid) < 1e-4
    assert abs(variance - density @ (grid - mean) ** 2) < 1e-4


def test_an_absent_sensor_adds_nothing_to_the_latent_belief():
    network = SensorVAE([[0, 3], [1], [2, 4, 5]]).setup(Layout((6,))).eval()
    given = torch.tensor([[False] * 6, [True, False, False, True, False, False], [True] * 6])
    mean, variance = network.encode(given.float(), given)
    assert not mean[0].any() and (variance[0] == 1).all()
    assert (variance[2] < variance[1]).all() and (variance[1] < 1).all()
    with pytest.raises(MCRError, match="each of 6 columns once"):
        SensorVAE([[0, 1], [1, 2]]).setup(Layout((6,)))


@pytest.mark.parametrize("network", [SensorVAE([[0, 3], [1], [2]], 48), PlainVAE((32,), 4, 0.001)])
def test_one_network_learns_every_sensor_from_every_other(network):
    rows = np.random.default_rng(0).normal(size=(300, 1)) * [1, -1, 0.5, 1]
    sensors = [np.array([0, 3]), np.array([1]), np.array([2])]
    trainer = Trainer(network, max_steps=120, learning_rate=1e-2, random_state=0)
    predictor = trainer.fit(SensorSource(rows, rows[:0], sensors)).predictor_
    for sensor in sensors:
        given = torch.tensor(np.isin(range(4), sensor)).expand(300, 4)
        errors = predictor(torch.tensor(rows).float() * given, given).detach() - torch.tensor(rows)
        assert errors[~given].square().mean() < 0.1


@given(SEEDS)
def test_a_batch_hides_its_targets_at_every_lag(seed):
    rng = np.random.default_rng(seed)
    values = np.where(rng.random((40, 3)) < 0.2, np.nan, rng.normal(size=(40, 3)))
    features = timed(values, lags=(-1, 1)).features(np.arange(40))
    batch = SensorSource(features, features, [np.array([0, 1]), np.array([2])], 3).complete(30, rng)
    assert batch.target.any() and batch.values.isfinite().all()
    assert not (batch.given & batch.target[:, :3].tile(3)).any()


def test_lags_stop_at_the_end_of_a_series():
    recording = timed(np.arange(4.0)[:, None], np.array([0, 0, 1, 1]), lags=(-1, 1))
    assert recording.features(np.arange(4)).tolist() == [[0, 0, 1], [1, 0, 1], [2, 2, 3], [3, 2, 3]]


def test_kriging_is_scikit_learns_gaussian_process():
    rng = np.random.default_rng(0)
    times, readings, asked = np.sort(rng.random(12) * 30), rng.normal(size=12), np.array([3, 17.5])
    covariance = Covariances(
        np.array([[[1 / 4, 0, 1], [1 / 9, 0, 0], [1, 0, 2]]]), np.array([[0.5, 0.2, 0.1]])
    )
    duals = covariance.duals(times[None], readings[None, :, None], np.zeros((1, 12)))
    kernel = (
        0.5 * Matern(4 * 3**0.5, nu=1.5) + 0.2 * Matern(9, nu=0.5) + 0.1 * Matern(5**0.5, nu=2.5)
    )
    peer = GaussianProcessRegressor(kernel, alpha=0.2, optimizer=None).fit(times[:, None], readings)
    estimates = covariance.at((asked[:, None] - times)[None]) @ duals
    assert estimates.ravel() == pytest.approx(peer.predict(asked[:, None]), abs=1e-5)


def test_the_fitted_covariance_is_that_of_the_process():
    rng, steps = np.random.default_rng(0), np.arange(8000.0)
    memory, noise = lfilter([1], [1, -0.9], rng.normal(size=8000)), rng.normal(size=8000)
    signals = np.column_stack([memory, noise, np.sin(steps * 2 * np.pi / 20)])
    signals[rng.random(signals.shape) < 0.2] = np.nan
    lags = np.array([1, 5, 10, 20])
    fitted = Covariances.fit(signals, steps, np.zeros(8000)).at(np.tile(lags, (3, 1)))
    assert fitted[:2] == pytest.approx(np.array([0.9**lags, 0 * lags]), abs=0.08)
    # Every shape is damped, so that a fill cannot ring for ever. A pure tone keeps only its form.
    assert np.corrcoef(fitted[2], np.cos(lags * 2 * np.pi / 20))[0, 1] > 0.99


@pytest.mark.parametrize("length", [1, 6, 24])
def test_kriging_beats_a_straight_line_and_the_mean_in_short_gaps_and_long(recorder, length):
    signals = recorder().iloc[:, :4].to_numpy()
    signals, steps = (signals - signals.mean(axis=0)) / signals.std(axis=0), np.arange(720.0)
    covariances, gap = Covariances.fit(signals, steps, 0 * steps), np.arange(length)[:, None]
    times, starts = np.r_[-16:0, length : length + 16], np.arange(16, 680)
    readings, truth = signals.T[:, times[:, None] + starts], signals.T[:, gap + starts]
    duals = covariances.duals(np.tile(times, (4, 1)), readings, np.zeros((4, 32)))
    estimates = covariances.at(np.tile(gap - times, (4, 1, 1))) @ duals
    before, after = readings[:, [15]], readings[:, [16]]
    line = before + (after - before) * (gap + 1) / (length + 1)
    assert (estimates - truth).std() < 0.9 * min((line - truth).std(), 1)


def test_a_gaps_band_grows_with_its_distance_from_readings_of_its_series():
    values = np.ones((130, 1))
    values[[3, *range(10, 110), *range(120, 130)]] = np.nan
    recording, rows = timed(values, np.arange(130) // 120), np.array([3, 10, 14, 60, 125])
    assert bands(recording, rows, 0 * rows).tolist() == [0, 1, 2, 4, NO_NEIGHBOUR]


@given(SEEDS)
def test_whole_groups_or_whole_stretches_are_held_out(seed):
    rng, units = np.random.default_rng(seed), np.arange(1200) // 150
    values = np.ones((1200, 2))
    held = hold_out(timed(values, units, units), 4, rng)
    assert len(set(units[held])) == 2 and not set(units[held]) & set(units[~held])
    values[500:540, 0] = np.nan
    recording = timed(values)
    lengths = np.bincount(recording.runs(np.flatnonzero(hold_out(recording, 4, rng))))
    assert lengths.min() >= 40 and lengths.sum() == pytest.approx(300, abs=40)
    assert np.flatnonzero(hold_out(recording, TimeSeriesSplit(3), rng)).min() == 900


def test_gaps_are_sorted_into_cases():
    sensor_of = np.repeat(np.arange(10), 3)
    masks = np.array(
        [sensor_of < 2, sensor_of == 5, sensor_of > 2, np.arange(30) == 7, sensor_of >= 0]
    )
    cases = GapCases.plan(np.repeat(masks[:1], 50, axis=0), sensor_of)
    sets, kinds = cases.classify(masks)
    assert sets.tolist() == [1, -1, -1, -1, 0]
    assert [set(k[m]) for k, m in zip(kinds, masks, strict=True)] == [
        {case} for case in (FIRST_SET + 1, FEW, MOST, PARTIAL, FIRST_SET)
    ]
    for case in (PARTIAL, FEW, MOST):
        assert sorted(np.concatenate(cases.turns(case))) == list(range(30))


def test_the_local_noise_is_the_mean_step_beside_a_gap_and_not_across_it():
    values = np.r_[np.arange(20) % 2, np.nan, 100 + 3 * (np.arange(20) % 2), np.nan][:, None]
    recording, rows = timed(values, np.arange(42) // 41), np.array([20, 41])
    assert local_noise(recording, rows, 0 * rows) == pytest.approx([2, np.nan], nan_ok=True)
