"""Sums and means by period, and sites that have no readings."""

import numpy as np
import pandas as pd
import pytest

from mcr_core import MCRError, load


def test_totals_add_up_the_fills(model, holed):
    totals = model.totals(holed, by="D", n_draws=19)
    filled = model.transform(holed).set_index("time")["gyro_x"].resample("D")
    lost = holed.set_index("time")["gyro_x"].isna().resample("D").mean()
    gyro = totals.xs("gyro_x", level="channel")
    assert gyro.index.tolist() == lost.index.tolist()
    assert gyro["sum"].to_numpy() == pytest.approx(filled.sum().to_numpy())
    assert gyro["mean"].to_numpy() == pytest.approx(filled.mean().to_numpy())
    assert gyro["share_filled"].to_numpy() == pytest.approx(lost.to_numpy())
    assert (gyro["sum_upper"] - gyro["sum_lower"] > 1e-9).tolist() == (lost > 0).tolist()


def test_absent_rows_are_filled_for_the_totals(model, holed):
    totals = model.totals(holed.drop(index=range(3, 9)), n_draws=19).loc["2024-03-01"]
    assert (totals["readings"] == 24).all() and (totals["share_filled"] == 0.25).all()


@pytest.mark.slow
def test_limits_hold_the_true_sums_and_draws_centre_on_the_fills(quick, recorder):
    truth = recorder(24 * 300, seed=1)
    frame = truth.copy()
    frame.loc[frame.index // 24 % 4 == 1, ["gyro_x", "gyro_y"]] = np.nan
    model = quick(time="time").fit(frame)
    totals = model.totals(frame).query("share_filled > 0")
    sums = truth.set_index("time")[["gyro_x", "gyro_y"]].resample("D").sum().stack()
    held = sums[totals.index].between(totals["sum_lower"], totals["sum_upper"])
    assert len(held) == 150 and 0.83 < held.mean() < 0.97
    drawn = np.array([draw["gyro_x"].sum() for draw in model.sample(frame, 40)])
    assert abs(drawn.mean() - model.transform(frame)["gyro_x"].sum()) < 3 * drawn.std() / 40**0.5


def test_a_meter_adds_up_its_rises_and_groups_are_apart(quick, holed):
    frame = holed.assign(energy=np.arange(720) * 2.0 + holed["mic"] / 10, unit=holed.index // 360)
    totals = quick(time="time", groups="unit").fit(frame).totals(frame, by="YS", n_draws=9)
    rises = frame.groupby("unit")["energy"].agg(np.ptp)
    assert totals.xs("energy", level="channel")["sum"].tolist() == pytest.approx(rises.tolist())


def test_totals_need_times_and_a_period(quick, model, holed):
    with pytest.raises(MCRError, match="such as 'D'"):
        model.totals(holed, by="daily")
    with pytest.raises(MCRError, match="need times"):
        quick().fit(holed).totals(holed)


@pytest.fixture(scope="module")
def network():
    """A field that is smooth in space and time, at 16 stations."""
    rng = np.random.default_rng(0)
    places = pd.DataFrame(rng.random((16, 2)), [f"s{i}" for i in range(16)], ["x", "y"])
    distances = np.linalg.norm(places.to_numpy()[:, None] - places.to_numpy(), axis=2)
    noise = rng.multivariate_normal(np.zeros(16), np.exp(-distances), 600)
    return places, pd.DataFrame(noise, columns=places.index).ewm(alpha=0.3).mean()


def test_a_site_without_readings_is_estimated_with_a_true_error(quick, network, tmp_path):
    places, truth = network
    sites = ["s0", "s1", "s2"]
    frame = truth.assign(**dict.fromkeys(sites, np.nan))
    quick(time=True, coordinates=places).fit(frame).save(tmp_path / "model.mcr")
    model = load(tmp_path / "model.mcr")

    def rmse(errors):
        return np.sqrt(errors[sites].pow(2).mean(axis=None))

    error = rmse(model.transform(frame) - truth)
    assert error < 0.8 * rmse(truth.sub(frame.mean(axis=1), axis=0))
    assert rmse(model.predict_error(frame)) == pytest.approx(error, rel=0.2)
    lower, upper = model.predict_interval(frame)
    assert 0.83 < ((lower <= truth) & (truth <= upper))[sites].mean(axis=None) < 0.97
    assert model.sample(frame, 1)[0].notna().all(axis=None) and "s0" in model.summary()


def test_bad_coordinates_are_refused(quick, network):
    places, truth = network
    with pytest.raises(MCRError, match="name 'nowhere'"):
        quick(time=True, coordinates=places.rename({"s0": "nowhere"})).fit(truth)
    with pytest.raises(MCRError, match="one row for each station"):
        quick(time=True, coordinates=places.assign(x="east")).fit(truth)
