"""`mcr sensor` reads a table's times rightly however they are spelled, or says why it cannot."""

import numpy as np
import pandas as pd
import pytest

from mcr_core import MCRError
from mcr_sensor import SensorFusion
from mcr_sensor.cli.tables import choose_time

# Four days in which the day, the month and a short year could each stand anywhere.
HOURS = pd.Series(pd.date_range("2024-03-05", periods=96, freq="h"))
DAYS = pd.Series(pd.date_range("2024-01-20", periods=96))


def spelled(form, times=HOURS):
    return times.dt.strftime(form)


def but_at_midnight(form, midnight):
    return spelled(form).mask(HOURS.dt.hour == 0, midnight)


def table(columns):
    frame = pd.DataFrame(columns if isinstance(columns, dict) else {"time": columns})
    return frame.assign(x=np.random.default_rng(0).normal(size=len(frame)))


def chosen(frame, **settings):
    fusion = SensorFusion(**settings)
    choose_time(fusion, frame)
    return fusion


def read(columns, **settings):
    frame = table(columns)
    timeline = chosen(frame, **settings)._timeline(frame).measured(frame, 1)
    return timeline.times(frame)[0].dt.tz_localize(None).tolist()


@pytest.mark.parametrize(
    "columns",
    [
        spelled("%d/%m/%Y %H:%M"),
        spelled("%m/%d/%Y %H:%M"),
        spelled("%d.%m.%y %H:%M"),
        spelled("%m/%d/%y %I:%M:%S %p"),
        spelled("%y-%m-%d %H:%M"),
        spelled("%d-%b-%y %H:%M"),
        spelled("%Y/%m/%d %I:%M %p"),
        spelled("%B %d, %Y %I:%M%p").str.replace("AM", " a.m.").str.replace("PM", " p.m."),
        spelled("%Y-%m-%d %H:%M:%S,000"),
        spelled("%a, %d %b %Y %H:%M:%S GMT"),
        spelled("%Y-%m-%d %H:%M:%S+02", HOURS + pd.Timedelta(hours=2)),
        but_at_midnight("%d/%m/%Y %H:%M", spelled("%d/%m/%Y")),
        but_at_midnight("%m/%d/%Y %I:%M:%S %p", spelled("%m/%d/%Y")),
        but_at_midnight("%d.%m.%Y %H:%M:%S.000", spelled("%d.%m.%Y %H:%M")),
        but_at_midnight("%Y-%m-%d %H:%M", spelled("%Y-%m-%d 24:00", HOURS - pd.Timedelta(days=1))),
        {"clock": spelled("%H:%M:%S"), "day": spelled("%d.%m.%y")},
        {"date": spelled("%Y%m%d").astype(int), "clock": spelled("%H:%M")},
        {"date": 45356 + np.arange(96) // 24, "clock": spelled("%H:%M")},
        {"calibrated": "2023-11-30", "time": spelled("%Y-%m-%d %H:%M")},
        spelled("%Y%m%d%H%M").astype(int),
        45356 + np.arange(96) / 24,
        1_709_596_800 + 3600 * np.arange(96),
        1000 * (1_709_596_800 + 3600 * np.arange(96)),
    ],
)
def test_hours_are_found_and_read(columns):
    assert read(columns) == HOURS.tolist()


@pytest.mark.parametrize("form", ["%d/%m/%y", "%m/%d/%y", "%d %b %Y"])
def test_days_are_found_and_read(form):
    assert read(spelled(form, DAYS)) == DAYS.tolist()


def test_a_named_column_of_packed_dates_is_not_read_as_numbers():
    assert read({"day": spelled("%Y%m%d", DAYS).astype(int)}, time="day") == DAYS.tolist()


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (spelled("%d/%m/%Y %H:%M")[:24], "the day or the month first"),
        (spelled("%d/%m/%Y %H:%M")[HOURS.dt.hour.between(9, 17)], "the day or the month first"),
        (spelled("%d/%m/%Y", DAYS).mask(DAYS.index == 5, "01/25/2024"), "'01/25/2024', which"),
        (spelled("%F %R").mask(HOURS.index == 7, "2024-03-05 7h"), "row 7 is '2024-03-05 7h'"),
        (spelled("%F %R").mask(HOURS.index == 7), "missing in row 7"),
        (but_at_midnight("%F %T+01:00", spelled("%F %T")), "but none in '2024-03-05 00:00:00'"),
        (spelled("%d. März %Y", DAYS[41:72]), "which cannot be read"),
        (spelled("%F %I:%M"), "repeat a time"),
        (spelled("%H:%M:%S")[12:35], "runs past midnight"),
    ],
)
def test_times_in_doubt_stop_the_command_unless_they_are_left(columns, message):
    frame = table(columns)
    with pytest.raises(MCRError, match=f"{message}.* pass --leave time"):
        chosen(frame)
    assert chosen(frame, leave="time").time is None


def test_the_advised_format_reads_the_times():
    day = but_at_midnight("%d/%m/%Y %H:%M", spelled("%d/%m/%Y"))[:24]
    with pytest.raises(MCRError, match="'%d/%m/%Y %H:%M:%S'"):
        read(day)
    assert read(day, time_format="%d/%m/%Y %H:%M:%S") == HOURS[:24].tolist()


def test_dates_that_only_label_sessions_and_other_numbers_are_no_times(capsys):
    assert chosen(table({"date": spelled("%F")})).time is None
    assert "The times were not used" in capsys.readouterr().err
    meters = {"energy": 45356 + np.arange(96) / 7, "time": np.arange(96) / 7}
    assert chosen(table(meters)).time is None


def test_restored_rows_keep_a_short_year():
    frame = table(spelled("%d/%m/%y %H:%M"))
    short = frame.drop(index=[30, 31])
    assert chosen(short).restore_rows(short)["time"].equals(frame["time"])
