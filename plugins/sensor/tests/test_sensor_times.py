"""Absent rows, and times as loggers write them."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from mcr_core import MCRError, MCRWarning
from mcr_sensor import SensorFusion
from mcr_sensor.data.timeline import Timeline

ABSENT = [*range(100, 120), *range(205, 700, 50)]


def restored(frame, **settings):
    return SensorFusion(**{"time": "time"} | settings).restore_rows(frame)


def test_absent_rows_are_reported_and_on_request_restored_and_filled(model, truth):
    short = truth.drop(index=ABSENT)
    with pytest.warns(
        MCRWarning,
        match="30 rows are absent at the step of 1 h; the longest run is 20, after 2024-03-05 03",
    ):
        assert len(model.transform(short)) == 690
    whole = model.restore_rows(short)
    assert_frame_equal(whole.drop(index=ABSENT), short)
    assert whole["time"].equals(truth["time"]) and whole.isna().sum().sum() == 30 * 6
    with pytest.warns(MCRWarning, match="unlike"):
        errors = (model.transform(whole) - truth[["acc_x"]])["acc_x"]
    assert errors.notna().all() and errors[ABSENT[20:]].abs().max() < 0.25
    assert len(restored(short, max_gap="19h")) == len(restored(short, max_gap=19)) == 700


@pytest.mark.parametrize(
    "spell",
    [
        lambda t: {"time": t.dt.strftime("%Y-%m-%dT%H:%M:%SZ")},
        lambda t: {"time": t.dt.strftime("%Y-%m-%d %H:%M:%S+05:30")},
        lambda t: {"day": t.dt.strftime("%d/%m/%Y"), "hour": t.dt.strftime("%H.%M.%S")},
        lambda t: {"day": t.dt.normalize(), "hour": t.dt.strftime("%H:%M")},
        lambda t: {"time": t.dt.tz_localize("Asia/Tokyo")},
        lambda t: {"time": t.astype("int64") // 10**9},
        lambda t: {"time": t - t[0]},
    ],
)
def test_restored_times_are_written_like_the_others_in_either_direction(truth, spell):
    times = pd.DataFrame(spell(truth["time"][:400]))
    for frame in (times, times[::-1]):
        short = frame.assign(count=1).drop(index=ABSENT, errors="ignore")
        whole = restored(short, time=list(times))
        assert_frame_equal(whole[times.columns], frame.reset_index(drop=True))
        assert whole["count"].dtype == "Int64" and whole["count"].isna().sum() == 24


@pytest.mark.parametrize(
    ("zone", "step", "given"),
    [
        ("Europe/Paris", "h", None),
        ("America/Chicago", "20min", None),
        ("Pacific/Auckland", "h", "Pacific/Auckland"),
    ],
)
def test_clock_changes_make_no_false_gap_and_lose_no_row(zone, step, given):
    local = pd.date_range("2024-03-01", "2024-11-10", freq=step, tz=zone).tz_localize(None)
    frame = pd.DataFrame({"time": local, "x": 1.0})
    timeline = Timeline.of("time", None, None, given).measured(frame, 1)
    recording, order = timeline.record(frame, frame[["x"]].to_numpy())
    assert np.allclose(np.diff(recording.steps), 1) and (np.diff(order) == 1).all()
    assert restored(frame.drop(index=4000), time_zone=given)["time"].equals(frame["time"])


def test_jitter_and_repeats_are_no_absence_and_uneven_times_have_none():
    rng, start = np.random.default_rng(0), pd.Timestamp("2024-01-01")
    seconds = np.delete(60 * np.arange(2000.0), [500, 501]) + rng.uniform(-6, 6, 1998)
    frame = pd.DataFrame(
        {"time": start + pd.to_timedelta(np.r_[seconds, seconds[:5]], "s"), "x": 1.0}
    )
    assert Timeline.of("time", None, None).measured(frame, 1).step == 60
    assert len(restored(frame.sample(frac=1, random_state=0))) == len(frame) + 2
    assert len(restored(pd.DataFrame({"time": rng.exponential(size=500).cumsum()}))) == 500
    assert len(restored(pd.DataFrame({"time": pd.date_range(start, periods=60, freq="MS")}))) == 60
    mostly_absent = np.flatnonzero(rng.random(1000) < 0.4)
    assert len(restored(pd.DataFrame({"time": mostly_absent}))) == np.ptp(mostly_absent) + 1


def test_a_stray_time_is_named_and_not_bridged(truth):
    stray = truth.assign(time=truth["time"].mask(truth.index == 0, pd.Timestamp("1970-01-01")))
    with pytest.raises(MCRError, match=r"after 1970-01-01.*Correct any stray time"):
        restored(stray)
    assert len(restored(stray, max_gap="7d")) == len(truth)
