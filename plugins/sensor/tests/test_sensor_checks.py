"""Faulty readings, bounds, and angles that nobody declared."""

import numpy as np
import pandas as pd
import pytest

from mcr_core import MCRWarning


@pytest.fixture(scope="module")
def faulty(holed):
    frame = holed.copy()
    frame.loc[100:375, "acc_x"] = frame.loc[100, "acc_x"]
    frame.loc[500, "acc_y"] += 9
    frame.loc[600, "mic"] = -5.5
    return frame


@pytest.fixture(scope="module")
def checker(quick, faulty):
    return quick(time="time", bounds={"mic": (-5, 5)}).fit(faulty)


def test_faults_are_named_and_kept(checker, faulty):
    found = checker.check(faulty).astype(object).stack().dropna()
    expected = {(row, "acc_x"): "stuck" for row in range(101, 376)}
    assert found.to_dict() == expected | {(500, "acc_y"): "spike", (600, "mic"): "out of bounds"}
    assert "275 stuck in acc_x (such as 2024-03-05 05:00)" in checker.summary()
    assert checker.transform(faulty).mask(faulty.isna()).equals(faulty)


def test_a_gap_within_a_stuck_run_continues_it_and_its_limits_doubt_that(checker, faulty, truth):
    frame = faulty.copy()
    frame.loc[[200, 201, 376], "acc_x"] = np.nan
    stuck = faulty.loc[100, "acc_x"]
    filled = checker.transform(frame)["acc_x"]
    assert (filled[[200, 201]] == stuck).all() and filled[376] != stuck
    lower, upper = (side.loc[200, "acc_x"] for side in checker.predict_interval(frame, 0.99))
    assert all(lower <= value <= upper for value in (stuck, truth.loc[200, "acc_x"]))


def test_faults_are_not_learned_from(quick, checker, faulty, truth):
    gaps = faulty["gyro_x"].isna()
    emptied = faulty.mask(checker.check(faulty).notna())

    def error(filled):
        return (filled["gyro_x"] - truth["gyro_x"])[gaps].pow(2).mean() ** 0.5

    without_faults = quick(time="time").fit_transform(emptied)
    assert error(checker.transform(faulty)) < 1.1 * error(without_faults)


def test_clean_readings_rain_and_set_points_are_not_suspect(quick, truth):
    rng = np.random.default_rng(0)
    frame = truth.assign(
        rain=rng.exponential(size=720).round(1) * (rng.random(720) < 0.05),
        set_point=np.repeat([18.0, 21.0, 19.0, 21.0], 180),
        humidity=(100 + 30 * truth["acc_x"]).clip(upper=100),
    )
    assert not quick(time="time").fit(frame).check(frame).notna().any(axis=None)


def test_a_change_over_absent_rows_is_no_spike(checker, truth):
    frame = truth.copy()
    frame.loc[500, "acc_y"] += 9
    assert checker.check(frame).loc[500, "acc_y"] == "spike"
    assert checker.check(frame.drop(index=range(450, 500)))["acc_y"].isna().all()


def test_a_code_is_named(quick, holed):
    frame = holed.copy()
    frame.loc[::50, "mic"] = -9999
    with pytest.warns(MCRWarning, match="-9999"):
        model = quick(time="time").fit(frame)
    assert (model.check(frame)["mic"] == "code").tolist() == (frame["mic"] == -9999).tolist()


def test_fills_limits_and_draws_keep_within_bounds(quick, holed):
    frame = holed.assign(humidity=(95 + 20 * holed["gyro_y"]).clip(upper=99.9))
    frame["humidity"] -= np.random.default_rng(0).random(720)
    unbounded = quick(time="time").fit(frame)
    assert unbounded.predict_interval(frame)[1]["humidity"].max() > 100
    model = quick(time="time", bounds={"hum*": (0, 100)}).fit(frame)
    for result in [model.transform(frame), *model.predict_interval(frame), *model.sample(frame, 3)]:
        assert result["humidity"].between(0, 100).all()


def test_a_direction_is_found_to_be_an_angle(quick, truth):
    north = (50 * truth["acc_x"]) % 360
    gaps = (truth.index + 20) % 45 < 3
    frame = pd.DataFrame({"time": truth["time"], "wind": north.mask(gaps), "mic": truth["mic"]})

    def error(**settings):
        filled = quick(time="time", **settings).fit_transform(frame)["wind"]
        return ((filled - north + 180) % 360 - 180)[gaps].abs().mean()

    assert error() == error(angles=["wind"]) < 0.3 * error(kinds={"wind": "measurement"})


def test_a_level_from_0_to_360_is_no_angle(quick, truth):
    level = truth["acc_x"] - truth["acc_x"].min()
    frame = truth.assign(level=359 * level / level.max())
    assert not quick(time="time").fit(frame).kinds_.angles
