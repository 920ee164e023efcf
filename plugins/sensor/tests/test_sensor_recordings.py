"""Kinds of channel, fleets and live filling."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from mcr_core import MCRError, load
from mcr_sensor import adaptive
from mcr_sensor.stacking import view
from mcr_sensor.stacking.live_tests import CYCLE
from mcr_sensor.temporal import state_space

pytestmark = pytest.mark.filterwarnings("ignore:These data are unlike")


@pytest.fixture(scope="module")
def station(truth):
    first, second, hours = truth["acc_x"], truth["acc_y"], truth.index
    return pd.DataFrame(
        {
            "wind": (25 * first) % 360,
            "energy": (10 + 5 * second).clip(0.5).cumsum(),
            "rain": (second - 0.7).clip(0),
            "pump": np.where(first > 0, "on", "off"),
            "level": (hours / 50 + first / 5).where(hours % 4 == 0),
        }
    )


@pytest.fixture(scope="module")
def lost(station):
    return station.mask(
        (station.index.to_numpy()[:, None] + [7, 14, 21, 28, 0]) % 35 < [3, 3, 6, 3, 0]
    )


@pytest.fixture(scope="module")
def kinds(quick, lost, tmp_path_factory):
    path = tmp_path_factory.mktemp("kinds") / "model.mcr"
    quick(time=True, angles=["wind"]).fit(lost).save(path)
    model = load(path)
    return model, model.transform(lost), model.predict_interval(lost), model.sample(lost, 8)


def test_an_angle_goes_the_short_way_round(kinds, station, lost):
    model, filled, (lower, upper), _ = kinds
    gaps = lost["wind"].isna()
    errors = ((filled["wind"] - station["wind"] + 180) % 360 - 180)[gaps]
    assert errors.abs().max() < 30 and filled["wind"].between(0, 360).all()
    assert model.errors_.loc["wind", "error"] == pytest.approx(errors.std(), rel=0.5)
    assert (upper - lower[["wind"]])["wind"][gaps].between(1, 90).all()
    few = pd.DataFrame({"wind": [350, np.nan, 10]}).reindex(columns=lost.columns)
    assert np.cos(np.radians(model.transform(few)["wind"][1])) > 0.98


def test_a_meter_rises_and_meets_its_next_reading(kinds, station, lost):
    model, filled, limits, draws = kinds
    assert all(each["energy"].is_monotonic_increasing for each in (filled, *limits, *draws))
    errors = (
        each["energy"].sub(station["energy"]).abs().mean()
        for each in (filled, lost[["energy"]].interpolate())
    )
    assert next(errors) < 0.6 * next(errors)
    gaps = [np.nan] * 3
    few = pd.DataFrame({"energy": [np.nan, 100, *gaps, 140, *gaps, 2, np.nan]}).reindex(
        columns=lost.columns
    )
    energy = model.transform(few)["energy"]
    assert (energy[:9].diff()[1:] > 0).all() and energy[10] > 2  # and a reset is not spread out


def test_rain_is_mostly_zero_and_a_switch_is_on_or_off(kinds, station, lost):
    _, filled, _, draws = kinds
    gaps, dry = lost["rain"].isna(), station["rain"] == 0
    assert (filled["rain"][gaps & dry] == 0).mean() > 0.7
    zeros = np.mean([draw["rain"][gaps] == 0 for draw in draws])
    assert zeros == pytest.approx(dry[gaps].mean(), abs=0.1)
    assert (filled["pump"] == station["pump"])[lost["pump"].isna()].mean() > 0.85
    assert all(set(each["pump"]) == {"on", "off"} for each in (filled, *draws))


def test_a_slow_channel_with_a_trend_is_filled_between_its_readings(kinds, truth, lost):
    level = truth.index / 50 + truth["acc_x"] / 5
    errors = [(each["level"] - level).std() for each in (kinds[1], lost[["level"]].interpolate())]
    assert errors[0] < errors[1]


def test_max_gap_leaves_longer_gaps_empty(kinds, lost):
    model, filled, *_ = kinds
    some = model.set_params(max_gap=3).transform(lost)
    model.set_params(max_gap=None)
    assert some["rain"].equals(lost["rain"]) and some["wind"].equals(filled["wind"])


@pytest.fixture(scope="module")
def live(quick, holed):
    return quick(time="time", live=True, max_steps=2, candidates=["boosted-autoregression"]).fit(
        holed[:500]
    )


def test_a_live_model_never_looks_ahead(live, holed):
    frame = holed[400:].mask(
        (holed.index[400:] % 30 < 4)[:, None] & holed.columns.str.startswith("acc")
    )
    other = frame.copy()
    other.loc[572:, "acc_x":"mic"] = frame.loc[572:, "acc_x":"mic"].to_numpy()[::-1] + 3
    assert frame.loc[571, "acc_x":"gyro_y"].isna().all()
    for use in (live.transform, lambda x: live.predict_interval(x)[1]):
        assert_frame_equal(use(other).loc[:571], use(frame).loc[:571], rtol=1e-9)
        assert not use(other).equals(use(frame))
    assert "past alone" in live.summary() and "linear interpolation" not in live.report_.weights


def test_an_outage_keeps_its_edge_across_the_chunks_of_a_long_recording(
    live, recorder, monkeypatch
):
    frame = recorder(1100)
    frame.loc[330:1000, "acc_x":"mic"] = np.nan
    frame.loc[:329, "gyro_x"] += 2
    whole = live.transform(frame)
    monkeypatch.setattr(view, "PIECE_CELLS", 1)
    monkeypatch.setattr(state_space, "CHUNK_CELLS", 1)
    assert_frame_equal(live.transform(frame), whole, atol=1e-3)


def test_a_stream_fills_pieces_as_the_whole_and_forgets_old_rows(live, model, truth, holed):
    stream, whole = live.stream(), live.transform(holed)
    cuts = [0, 500, 566, 567, 570, 570, 720]
    pieces = pd.concat(stream.fill(holed[a:b]) for a, b in pairwise(cuts))
    assert_frame_equal(pieces, whole, atol=1e-3)
    assert len(stream.history) < 450 + len(holed) % CYCLE  # The last cycle is yet to be tested.
    errors = [(each["gyro_x"] - truth["gyro_x"])[500:].std() for each in (whole, holed.ffill())]
    assert errors[0] < 0.3 * errors[1]
    with pytest.raises(MCRError, match="live=True"):
        model.stream()


def test_a_stream_gives_the_limits_of_the_whole_and_goes_on_from_its_saved_state(
    live, holed, tmp_path
):
    stream = live.stream(coverage=0.8)
    updates = [stream.update(holed[:560]), stream.update(holed[560:600])]
    stream.save(tmp_path / "state.parquet")
    stream = live.stream(coverage=0.8, state=tmp_path / "state.parquet")
    updates += [stream.update(holed[row : row + 6]) for row in range(600, 720, 6)]
    wholes = live.transform(holed), *live.predict_interval(holed, coverage=0.8)
    for pieces, whole in zip(zip(*updates, strict=True), wholes, strict=True):
        assert_frame_equal(pd.concat(pieces), whole, atol=1e-2)
    with pytest.raises(MCRError, match="state of a stream"):
        live.stream(state=tmp_path / "absent.parquet")


@pytest.mark.slow
def test_live_limits_widen_when_the_sensors_stop_agreeing(live, recorder, monkeypatch):
    truth = recorder(4000, seed=3)
    truth["time"] += pd.Timedelta(days=60)
    truth[["acc_x", "acc_y"]] *= 2
    frame = truth.copy()
    frame.loc[(frame.index + 20) % 45 < 10, ["gyro_x", "gyro_y"]] = np.nan

    def coverage():
        lower, upper = live.predict_interval(frame)
        inside = truth["gyro_x"].between(lower["gyro_x"], upper["gyro_x"])
        return inside[frame["gyro_x"].isna()].loc[2000:].mean()

    assert 0.83 < coverage() < 0.96
    monkeypatch.setattr(adaptive, "LEARNING_RATE", 0)
    assert coverage() < 0.7


def test_skewed_channels_are_smoothed_as_roots(quick, truth, holed):
    channels = list(truth.loc[:, "acc_x":"gyro_y"])
    peaks, frame = (np.exp(each[channels] - truth[channels].mean()) for each in (truth, holed))
    candidates = ["root-autoregression"]
    model = quick(time=True, candidates=candidates).fit(frame)
    errors = [
        (filled - peaks).abs().sum().sum()
        for filled in (model.transform(frame), quick(time=True).fit_transform(frame))
    ]
    assert errors[0] < errors[1]
    symmetric = quick(time="time", candidates=candidates).fit(holed)
    assert "root-autoregression" not in symmetric.report_.weights


def test_a_fleet_in_long_form_uses_its_neighbours(quick, recorder, tmp_path):
    rng, weather = np.random.default_rng(0), recorder(300)
    parts = [
        weather[start:].assign(
            device=device,
            variable=variable,
            value=scale * weather[source][start:] + rng.normal(0, 0.05, 300 - start),
        )
        for device, start, scale in (("north", 0, 1), ("south", 0, 2), ("late", 140, -1))
        for variable, source in (("t", "acc_x"), ("rh", "acc_y"))
    ]
    long = pd.concat(parts, ignore_index=True)[["time", "device", "variable", "value"]]
    out = (long["device"] != "north") & (
        (long["time"].dt.hour + 12 * (long["device"] == "late")) % 24 < 8
    )
    long["time"] += pd.to_timedelta(rng.integers(-200, 200, len(long)), "s")
    holed = long.assign(value=long["value"].mask(out)).sample(frac=1, random_state=0)
    quick(time="time", pivot=["device", "variable"]).fit(holed).save(tmp_path / "fleet.mcr")
    model = load(tmp_path / "fleet.mcr")
    filled = model.transform(holed)
    assert_frame_equal(filled.mask(holed.isna()), holed)
    assert (filled["value"] - long["value"])[out].std() < 0.15  # alone, it would be 0.7
    assert model.errors_["gaps"].sum() == out.sum() and model.sensors_["late"] == [
        "late/t",
        "late/rh",
    ]
    assert len(model.restore_rows(long.drop(index=[5, 1400, 1401]))) == len(long)
    with pytest.raises(MCRError, match="not fitted on east/"):
        model.transform(holed.replace("late", "east"))
