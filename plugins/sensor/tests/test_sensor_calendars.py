"""Times that follow a calendar, that come in several columns, or that are levels of an index."""

import numpy as np
import pandas as pd
import pytest

from mcr_core import MCRError
from mcr_sensor import SensorFusion


def restored(times, absent, **settings):
    frame = pd.DataFrame({"time": times, "x": np.arange(len(times), dtype=float)})
    return SensorFusion(time="time", **settings).restore_rows(frame.drop(index=absent))


def opening_hours():
    hours = pd.date_range("2024-01-01", periods=24 * 70, freq="h")
    return hours[(hours.dayofweek < 5) & (hours.hour >= 9) & (hours.hour < 17)]


@pytest.mark.parametrize(
    "times",
    [
        pd.bdate_range("2024-01-01", periods=260),
        opening_hours(),
        *(
            pd.date_range("1990-01-01", periods=60, freq=step)
            for step in ("MS", "ME", "BME", "QS", "QE", "YS", "YE")
        ),
        pd.date_range("2019-01-01", periods=60, freq="MS") + pd.Timedelta(days=14),
    ],
)
def test_only_the_times_that_the_calendar_has_are_restored(times):
    frame = restored(times, [1, 24, 25])
    assert frame["time"].tolist() == times.tolist()
    assert frame.index[frame["x"].isna()].tolist() == [1, 24, 25]


def test_a_weekend_that_is_absent_once_is_an_outage():
    days = pd.date_range("2024-01-01", periods=12)
    assert restored(days, [5, 6])["time"].tolist() == days.tolist()


@pytest.mark.parametrize("spelling", ["%d/%m/%Y", "%m/%d/%Y", "%Y-%m"])
def test_added_months_are_spelled_like_the_others(spelling):
    months = pd.date_range("2015-01-01", periods=60, freq="MS").strftime(spelling)
    assert restored(months, [1, 13, 40])["time"].tolist() == months.tolist()


ENDS = pd.date_range("1998-12-29 00:30", periods=300, freq="30min")
BEFORE = ENDS - pd.Timedelta(seconds=1)  # A logger's day ends with hour 24.
PARTS = {
    "decimal hours": {
        "Year": ENDS.year,
        "DoY": ENDS.dayofyear,
        "Hour": ENDS.hour + ENDS.minute / 60,
    },
    "up to 2400": {
        "year": BEFORE.year,
        "jday": BEFORE.dayofyear,
        "hhmm": (ENDS.hour * 100 + ENDS.minute).where(ENDS.normalize() != ENDS, 2400),
    },
    "five columns": {
        "YYYY": ENDS.year,
        "MM": ENDS.month,
        "DD": ENDS.day,
        "hh": ENDS.hour,
        "mm": ENDS.minute,
    },
}


@pytest.mark.parametrize("form", PARTS)
def test_a_date_in_several_columns_is_restored_in_them(form):
    frame = pd.DataFrame({**PARTS[form], "x": 1.0})
    absent = [47, 48, 143, 144, 200]  # across a midnight and a new year
    result = SensorFusion(time=list(PARTS[form])).restore_rows(frame.drop(index=absent))
    assert np.array_equal(result.drop(columns="x").astype(float), frame.drop(columns="x"))
    assert result.index[result["x"].isna()].tolist() == absent


def test_a_part_that_makes_no_date_is_named():
    frame = pd.DataFrame({**PARTS["five columns"], "x": 1.0})
    frame.loc[7, "MM"] = 13
    with pytest.raises(MCRError, match="row 7 is 1998 13 29"):
        SensorFusion(time=list(PARTS["five columns"])).restore_rows(frame)


def test_levels_of_the_index_count_as_columns(quick, holed):
    frame = holed.assign(unit=np.repeat(["a", "b", "c", "d"], 180))
    indexed = frame.set_index(["unit", "time"])
    by_columns = quick(time="time", groups="unit").fit_transform(frame)
    model = quick(time="time", groups="unit").fit(indexed)
    assert model.transform(indexed).equals(by_columns.set_index(["unit", "time"]))
    assert model.predict_error(indexed).index.equals(indexed.index)
    assert model.restore_rows(indexed.drop(indexed.index[[5, 300]])).index.equals(indexed.index)
