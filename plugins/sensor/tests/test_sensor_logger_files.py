"""Files as loggers and archives write them."""

import os
from pathlib import Path

import netCDF4
import numpy as np
import pandas as pd
import pytest

from mcr_sensor.cli.hdf5 import open_file

QUICK = "--time-budget", 0.5


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_a_raw_file_becomes_fills_totals_and_a_report(mcr, folder, holed):
    time = holed["time"].dt
    table = pd.DataFrame({"Year": time.year, "DoY": time.dayofyear, "Hour": time.hour})
    table = table.join(holed.loc[:, "acc_x":"mic"].round(3)).rename(columns={"mic": "=mic"})
    table.loc[200:260, "acc_x"] = 0.123
    header, *rows = table.to_csv(sep="\t", index=False, na_rep="-9999").splitlines()
    units = "-\t-\t-\tms-2\tms-2\tdeg/s\tdeg/s\t%"
    (folder / "log.txt").write_text("\n".join([header, units, *rows, ""]))
    extras = "--totals", "daily.csv", "--report", "report.html", "--replace-suspects"
    status, printed = mcr("sensor", "log.txt", "-o", "out.txt", "--na", -9999, *extras, *QUICK)
    assert status == 0 and "time is read from Year, DoY, Hour" in printed

    assert (folder / "out.txt").read_text().splitlines()[1].startswith(units)
    out = pd.read_csv("out.txt", sep="\t", skiprows=[1])
    stuck = out.pop("acc_x_suspect") == "stuck"
    assert out.index[stuck].tolist() == list(range(201, 261))
    assert (out != table).to_numpy().sum() == table.isna().to_numpy().sum() + 60
    daily = pd.read_csv("daily.csv").groupby("channel")["sum"].agg(list)
    assert daily["gyro_y"] == pytest.approx(out.groupby("DoY")["gyro_y"].sum().tolist(), abs=1e-3)
    assert "'=mic" in daily
    page = (folder / "report.html").read_text()
    assert all(text in page for text in (" deg/s<", ">stuck<", ">10 h<", ">Totals<"))


def test_campbells_format_keeps_its_four_lines(mcr, folder, holed):
    head = [
        '"TOA5","Roof","CR1000","1234","CR1000.Std.32","CPU:roof.CR1","99","Hourly"',
        '"TIMESTAMP","RECORD","Acc_Avg","Gyro_Avg"',
        '"TS","RN","",""',
        '"","","Avg","Avg"',
    ]
    rows = [
        f'"{row.time}",{row.Index},{row.acc_x:.3f},{row.gyro_x:.3f}'.replace("nan", '"NAN"')
        for row in holed.itertuples()
    ]
    (folder / "roof.dat").write_text("\n".join([*head, *rows, ""]))
    status, printed = mcr("sensor", "roof.dat", "-o", "out.dat", *QUICK)
    assert status == 0 and "Filled 160 readings" in printed and "from TIMESTAMP" in printed
    lines = (folder / "out.dat").read_text().splitlines()
    assert lines[:5] == [*head, rows[0]] and not any("NAN" in line for line in lines)


def write_netcdf(path, truth, form, scale=0.01, offset=280.0):
    """`air` is packed, and has a gap. `soil` stops early, and `light` has an impossible value."""
    with netCDF4.Dataset(path, "w", format=form) as file:
        file.createDimension("time", None)
        file.createVariable("time", "f8", "time").units = "hours since 2024-03-01"
        file["time"][:] = np.arange(len(truth))
        air = file.createVariable("air", "i2", "time", fill_value=-32768)
        air.setncatts({"scale_factor": scale, "add_offset": offset, "units": "K"})
        air[:] = np.ma.array(287 + truth["acc_x"], mask=(truth.index + 20) % 45 < 5)
        file.createVariable("soil", "f4", "time")[:700] = 2 * truth["acc_x"][:700]
        file.createVariable("light", "f4", "time").valid_range = np.float32([-9, 9])
        file["light"][:] = truth["acc_y"].mask(truth.index == 50, 12)


@pytest.mark.parametrize("form", ["NETCDF3_CLASSIC", "NETCDF4"])
def test_netcdf_is_unpacked_filled_and_packed_again(mcr, truth, form):
    write_netcdf("in.nc", truth, form)
    status, printed = mcr("sensor", "in.nc", "-o", "out.nc", "--intervals", "--save", "m", *QUICK)
    assert status == 0 and "Filled 101 readings" in printed and "step of 1 h" in printed
    write_netcdf("other.nc", truth, form, scale=0.002, offset=290.0)
    assert mcr("sensor", "other.nc", "-o", "again.nc", "--model", "m")[0] == 0

    true_air = 287 + truth["acc_x"].to_numpy()
    with netCDF4.Dataset("in.nc") as old, netCDF4.Dataset("out.nc") as new:
        assert new.data_model == form and new["air"].dtype == "i2"
        for name in old.variables:
            assert not np.ma.is_masked(new[name][:]) and (new[name][:] == old[name][:]).all()
        gaps = old["air"][:].mask
        assert np.abs(new["air"][:] - true_air).max() < 0.3
        upper = new["mcr/upper/air" if form == "NETCDF4" else "mcr_upper_air"][:]
        assert np.abs(upper - true_air)[gaps].max() < 0.5
    with netCDF4.Dataset("again.nc") as again:
        assert np.abs(again["air"][:] - true_air).max() < 0.3


def test_a_file_that_is_not_netcdf_is_named(mcr, folder):
    (folder / "text.nc").write_text("time,air\n")
    assert "text.nc. It is no netCDF file" in mcr("sensor", "text.nc", "-o", "out.nc")[1]


@pytest.mark.slow
@pytest.mark.skipif("MCR_DATA" not in os.environ, reason="needs the real data")
def test_the_files_of_tharandt_are_read_as_they_are(mcr):
    series = Path(os.environ["MCR_DATA"]) / "series"
    flags = "--na", -9999, "--totals", "daily.csv", "--candidate", "regression", *QUICK
    status, printed = mcr("sensor", series / "DE-Tha98.txt", "-o", "out.txt", *flags)
    assert status == 0 and "Filled 11,657" in printed
    assert pd.read_csv("daily.csv")["period"][0] == "1998-01-01"
    with open_file(series / "DE-Tha-hourly.nc", Path("any.nc")) as file:
        assert file.arrays[file.time].labels(slice(1), as_dates=True) == np.datetime64("1996")
        assert np.isnan(file.arrays["NEE"].readings(slice(None))).sum() == 27_723
