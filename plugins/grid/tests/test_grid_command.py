from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from mcr_grid import filling, tiling

QUICK = "--candidate", "dates and edges", "--time-budget", 0.1
PACKED = {"dtype": "int16", "scale_factor": 0.001, "add_offset": 15, "_FillValue": -32768}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, truth, cloudy):
    monkeypatch.chdir(tmp_path)
    dataset = xr.Dataset({"sst": cloudy, "sea": truth[0].notnull().drop_vars("time").astype("i1")})
    dataset = dataset.isel(time=slice(None, None, -1)).assign_attrs(title="<b>Sea</b>")
    dataset.to_netcdf("in.nc", encoding={"sst": PACKED | {"zlib": True}})
    xr.Dataset({"version": 3}).to_netcdf("in.nc", mode="a", group="processing")
    return tmp_path


def stored(path):
    options = {"engine": "zarr", "consolidated": False} if path.endswith("zarr") else {}
    return xr.load_dataset(path, decode_cf=False, **options)


def assert_only_gaps_changed(source, output):
    old, new = stored(source), stored(output)
    is_gap = old["sst"] == -32768
    assert (new["sst"] != -32768).equals((old["sea"] == 1).broadcast_like(is_gap))
    new["sst"] = new["sst"].copy(data=np.where(is_gap, old["sst"], new["sst"]))
    xr.testing.assert_identical(new[list(old.data_vars)], old)
    assert new["sst"].dtype == "int16"


def test_netcdf_keeps_all_but_its_gaps_and_gets_limits_draws_and_maps(mcr, folder, truth, cloudy):
    extras = "--intervals", "--draws", 5, "--report", "report.html", "--region", "sea"
    status, printed = mcr("grid", "in.nc", "-o", "out.nc", *extras, *QUICK)
    assert status == 0 and f"Filled {(truth.count() - cloudy.count()).item():,} values" in printed
    assert "Warning" not in printed and "Left empty: 160 cells" in printed
    assert_only_gaps_changed("in.nc", "out.nc")
    assert_only_gaps_changed("in.nc", "out.draw-5.nc")
    assert not stored("out.draw-1.nc").equals(stored("out.draw-5.nc"))
    assert xr.load_dataset("out.nc", group="processing")["version"] == 3
    out = xr.load_dataset("out.nc")
    assert out["sst"].encoding["zlib"] and (out["sst"] - truth).std() < 0.3
    assert (out["sst_lower"] < out["sst_upper"]).sum() == truth.count() - cloudy.count()
    page = (folder / "report.html").read_text()
    assert "sst (degC)" in page and "2024-01-" in page and not list(folder.glob(".mcr-*/*.nc"))
    assert "added again" in mcr("grid", "out.nc", "-o", "again.nc", "--intervals")[1]


def test_zarr_is_written_in_parts_resumed_and_read(mcr, folder, monkeypatch):
    assert mcr("grid", "in.nc", "-o", "whole.nc", "--save", "model", *QUICK)[0] == 0
    monkeypatch.setattr(tiling, "MIN_SIDE", 30)
    monkeypatch.setattr(tiling, "WINDOW_CELLS", 1)
    monkeypatch.setattr(tiling, "PART_VALUES", 1)
    command = "grid", "in.nc", "--model", "model", "-o"
    assert mcr(*command, "tiled.nc")[0] == 0
    of_part = filling.Filling.of_part
    parts = []

    def interrupted(self, cube, part):
        parts.append(part)
        if len(parts) == 3:
            raise OSError("interrupted")
        return of_part(self, cube, part)

    monkeypatch.setattr(filling.Filling, "of_part", interrupted)
    assert mcr(*command, "out.zarr")[0] == 1 and not (folder / "out.zarr").exists()
    assert mcr(*command, "out.zarr")[0] == 0 and len(parts) == 6 + 1
    assert_only_gaps_changed("in.nc", "out.zarr")
    assert stored("out.zarr")["sst"].equals(stored("tiled.nc")["sst"])
    assert "add --overwrite" in mcr(*command, "out.zarr")[1]
    assert mcr(*command, "out.zarr", "--overwrite")[0] == 0


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("output", ["out.nc", "out.zarr"])
def test_zarr_of_either_format_is_read(mcr, zarr_format, output):
    dataset = xr.load_dataset("in.nc").drop_encoding().astype("f4")
    dataset.to_zarr(
        "in.zarr", zarr_format=zarr_format, consolidated=False, encoding={"sst": PACKED}
    )
    status, printed = mcr("grid", "in.zarr", "-o", output, *QUICK)
    assert status == 0 and "Warning" not in printed, printed
    assert_only_gaps_changed("in.zarr", output)


def test_a_code_is_refused_until_it_is_declared_and_a_region_may_be_a_file(mcr, truth, cloudy):
    cloudy.fillna(-999.9).astype("f4").to_netcdf("coded.nc", format="NETCDF3_CLASSIC")
    (truth[0].notnull() & (truth["lat"] > 36)).to_netcdf("north.nc")
    command = "grid", "coded.nc", "-o", "out.nc", "--region", "north.nc", *QUICK
    assert "Pass --na -999.9" in mcr(*command)[1]
    assert mcr(*command, "--na", -999.9)[0] == 0
    assert Path("out.nc").read_bytes().startswith(b"CDF")
    is_filled = xr.load_dataarray("out.nc") > 0
    assert is_filled.equals(cloudy.notnull() | (truth.notnull() & (truth["lat"] > 36)))


@pytest.mark.slow
def test_workers_give_the_same(mcr):
    assert mcr("grid", "in.nc", "-o", "here.nc", *QUICK[:2], "--save", "model")[0] == 0
    for output in ("out.zarr", "out.nc"):
        status, printed = mcr("grid", "in.nc", "-o", output, "--model", "model", "--workers", 1)
        assert status == 0, printed
        assert stored(output)["sst"].equals(stored("here.nc")["sst"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("in.nc -o out.tif", "must end in .nc or .zarr"),
        ("none.nc -o out.nc", "no such file"),
        ("text.nc -o out.nc", "no netCDF file"),
        (". -o ../out.nc", "no netCDF file or Zarr folder"),
        ("in.nc -o in.nc", "add --overwrite"),
        ("in.nc -o out.nc --region land", "--region takes a variable (sst, sea)"),
        ("in.nc -o out.nc --variable chl", "Those that have them: sst"),
        ("in.nc -o out.nc --dims time,y,x", "known to be y and x"),
    ],
)
def test_mistakes_get_a_message_and_leave_no_file(mcr, folder, arguments, message):
    (folder / "text.nc").write_text("time,y,x")
    status, printed = mcr("grid", *arguments.split())
    assert status == 1 and message in printed and not list(folder.glob("out*"))
