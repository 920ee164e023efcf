import h5py
import numpy as np
import pandas as pd
import pytest
import torch

from mcr_core import load
from mcr_sensor import SensorFusion
from mcr_sensor.cli import hdf5
from mcr_sensor.data import recording

QUICK = "--time-budget", 0.5
GYRO = ["gyro_x", "gyro_y"]


@pytest.fixture
def folder(tmp_path, monkeypatch, holed):
    monkeypatch.chdir(tmp_path)
    holed.to_csv("log.csv", index=False)
    with h5py.File("log.h5", "w") as file:
        file["clock"] = holed["time"].astype(str).to_numpy("S")
        file["imu/acc"] = holed[["acc_x", "acc_y"]].to_numpy(">f8").reshape(-1, 2, 1)
        counts = (holed[GYRO] * 100).round().fillna(-32768).to_numpy("i2")
        file.create_dataset("imu/gyro", data=counts, chunks=(64, 2), compression="gzip")
        file["imu/gyro"].attrs["_FillValue"] = np.int16(-32768)
        mic = holed["mic"].mask(holed.index == 3, -999.9).mask(holed.index == 9, -9999)
        file.create_dataset("mic", data=mic.to_numpy("f4"), fillvalue=-9999)
        file["calibration"], file.attrs["site"] = [1.0, np.nan], "roof"
    return tmp_path


def test_a_table_is_filled_in_its_own_dialect_and_the_model_can_be_applied(
    mcr, folder, truth, holed
):
    day, hour = (holed["time"].dt.strftime(form) for form in ("%d/%m/%Y", "%H.%M.%S"))
    table = holed.drop(columns="time").round(4).assign(Date=day, Time=hour)
    table.drop(index=[3, 4, 600]).to_csv(
        "log.csv", sep=";", decimal=",", na_rep="-200", index=False
    )
    reading = "log.csv", "--na", -200
    extras = "--mark", "--intervals", "--embedding", "--draws", 2, "--plot", "fills.png"
    sensors = "--sensor", "acc=acc_*", "--sensor", "gyro=gyro_x, gyro_y"
    timing = ["--restore-rows"]
    table.loc[[3, 4, 600], :"note"] = np.nan
    status, printed = mcr(
        "sensor", *reading, "-o", "out.csv", "--save", "m.mcr", *sensors, *timing, *extras, *QUICK
    )
    assert status == 0 and "Filled 332 readings" in printed and "Expected error" in printed
    assert "time is read from Date, Time" in printed and "Restored 3 absent rows" in printed
    out, gaps = pd.read_csv("out.csv", sep=";", decimal=","), table["gyro_x"].isna()
    assert out[table.columns].mask(table.isna()).equals(table)
    assert (out["gyro_x"] - truth["gyro_x"])[gaps].std() < 0.2 * truth["gyro_x"].std()
    assert out["gyro_x_filled"].equals(gaps.rename("gyro_x_filled")) and "embedding_0" in out
    assert (out["gyro_x_lower"] < out["gyro_x_upper"]).tolist() == gaps.tolist()
    assert (folder / "fills.png").read_bytes().startswith(b"\x89PNG")
    assert (folder / "out.draw-1.csv").read_text() != (folder / "out.draw-2.csv").read_text()
    saved = "--model", "m.mcr", "--report", "report.html"
    status, printed = mcr("sensor", "log.csv", "-o", "again.parquet", *saved, *timing)
    page = (folder / "report.html").read_text()
    assert page.count("<svg") == 2 and ">gyro_x</th>" in page and "Error alone" in page
    assert status == 0 and "Expected error (RMSE) in these data" in printed
    assert pd.read_parquet("again.parquet")[GYRO].to_numpy() == pytest.approx(out[GYRO], rel=1e-4)


def test_hdf5_is_filled_in_chunks_and_keeps_everything_else(mcr, folder, truth, monkeypatch):
    monkeypatch.setattr(recording, "MAX_ROWS", 600)
    reading, before = ("sensor", "log.h5", "--na", -999.9), (folder / "log.h5").read_bytes()
    status, printed = mcr(*reading, "-o", "whole.h5", "--time", "/clock", "--save", "m.mcr", *QUICK)
    assert status == 0 and "Learning from 600 rows" in printed and "Filled 322" in printed
    assert list(load("m.mcr").sensors_) == ["imu/acc", "imu/gyro", "mic"]
    monkeypatch.setattr(hdf5, "MAX_CHUNK_ROWS", 190)
    monkeypatch.setattr(hdf5, "MARGIN", 1.8)  # a fill may look two weeks away
    extras = "--mark", "--intervals", "--embedding", "--draws", 1
    assert mcr(*reading, "-o", "out.h5", "--model", "m.mcr", *extras)[0] == 0
    assert (folder / "log.h5").read_bytes() == before
    with h5py.File("log.h5") as old, h5py.File("out.h5") as new, h5py.File("whole.h5") as whole:
        gaps, gyro = old["imu/gyro"][:] == -32768, new["imu/gyro"]
        assert (gyro.dtype, gyro.compression, new.attrs["site"]) == ("i2", "gzip", "roof")
        assert np.array_equal(gyro[:][~gaps], old["imu/gyro"][:][~gaps])
        assert np.array_equal(gyro, whole["imu/gyro"])
        assert np.abs(gyro[:] / 100 - truth[GYRO].to_numpy())[gaps].mean() < 0.2
        for name in ("imu/acc", "calibration"):
            assert np.array_equal(new[name], old[name], equal_nan=True)
        assert abs(new["mic"][:]).max() < 5 and len(new["mcr/embedding"]) == len(truth)
        assert np.array_equal(new["mcr/filled/imu/gyro"], gaps)
        assert np.array_equal(new["mcr/lower/imu/gyro"][:] < new["mcr/upper/imu/gyro"][:], gaps)
        with h5py.File("out.draw-1.h5") as drawn:
            assert 0 < np.abs(drawn["imu/gyro"][:] - gyro[:]).max() < 200


@pytest.mark.slow
def test_an_interrupted_command_resumes_without_training_again(mcr, folder, monkeypatch):
    def fail(*_):
        raise OSError("interrupted")

    # With a time budget, the clock would choose the candidates, and two runs could differ.
    command = "sensor", "log.csv", "--leave", "time", "--checkpoints", "kept", "-o"
    assert mcr(*command, "unbroken.csv")[0] == 0
    with monkeypatch.context() as patch:
        patch.setattr(SensorFusion, "_predicted", fail)
        assert mcr(*command, "out.csv")[0] == 1 and list(folder.glob("kept/*"))
    monkeypatch.setattr(torch.optim.AdamW, "step", fail)
    assert mcr(*command, "out.csv")[0] == 0 and not list(folder.glob("kept/*"))
    assert (folder / "out.csv").read_text() == (folder / "unbroken.csv").read_text()


def test_datasets_that_live_in_other_files_are_never_written(folder):
    with h5py.File("links.h5", "w") as file:
        file["own"], file["linked"] = np.ones(720), h5py.ExternalLink("log.h5", "mic")
        layout = h5py.VirtualLayout((720,), "f4")
        layout[:] = h5py.VirtualSource("log.h5", "mic", (720,))
        file.create_virtual_dataset("virtual", layout)
        file.create_dataset("raw", (720,), "f4", external="raw.bin")
    with hdf5.open_file(folder / "links.h5", folder / "links.h5") as file:
        assert list(file.arrays) == ["own"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("log.csv -o out.h5", "both the input and the output"),
        ("log.csv -o out.csv --sensor acc=", "--sensor takes NAME=COLUMNS"),
        ("log.csv -o out.csv --time time --in-order", "not both"),
        ("log.csv -o out.csv --model m.mcr --weight 0", "learns nothing"),
        ("log.csv -o out.csv --save log.csv", "named twice"),
        ("log.csv -o out.csv --plot fills.txt", "--plot takes"),
        ("log.csv -o out.csv --discrepancy nearest", "no discrepancy named"),
        ("log.csv -o out.csv --max-gap soon", "a duration such as"),
        ("log.csv -o out.csv --time time --time-zone Mars", "no time zone 'Mars'"),
        ("log.csv -o out.csv --angle wind", "No channel matches 'wind'"),
        ("log.csv -o out.csv --leave time --live", "live needs times"),
        ("log.csv -o out", "Only Parquet"),
        ("log.csv -o out --restore-rows", "cannot write a folder"),
        ("log.csv -o out.csv --workers 2", "no suffix"),
        ("log.h5 -o out.h5 --restore-rows", "are for tables"),
        ("none.h5 -o out.h5", "no such file"),
        ("log.h5 -o nowhere/out.h5", "folder that exists"),
        ("log.h5 -o out.h5 --sensor a=acc", "There are calibration, imu/acc"),
        ("log.h5 -o out.h5 --sensor mic --sensor calibration", "differ in length"),
        ("log.h5 -o out.h5 --time imu/acc", "one value a row"),
        ("log.h5 -o out.h5 --na ?", "takes numbers"),
        ("log.h5 -o out.nc", "both or neither must end in .nc"),
        ("log.csv -o out.csv --totals out.txt", "ends in .csv"),
        ("log.csv -o out.csv --totals out-totals.csv --period daily", "such as 'D'"),
        ("log.csv -o out.csv --totals out-totals.csv --leave time", "--totals needs times"),
        ("log.csv -o out.csv --bounds mic=50:60", "Most readings of 'mic' lie outside"),
        ("log.csv -o out.csv --bounds rain=0:", "No channel matches 'rain'"),
    ],
)
def test_mistakes_get_a_message_and_leave_no_file(mcr, folder, arguments, message):
    status, printed = mcr("sensor", *arguments.split())
    assert status == 1 and message in printed
    assert not list(folder.glob("out*"))


def test_a_file_that_is_not_hdf5_is_named(mcr, folder):
    (folder / "log.csv").rename("text.h5")
    assert "text.h5. It is no HDF5 file" in mcr("sensor", "text.h5", "-o", "out.h5")[1]


def test_outputs_follow_the_shared_rules(mcr, folder):
    quick = "--time-budget", 0.01, "--time", "clock", "--leave", "calibration"
    (folder / "log.h5").chmod(0o600)
    status, printed = mcr("sensor", "log.h5", "-o", "out.h5", "--draws", 2, "--save", "m", *quick)
    assert status == 0, printed
    assert mcr("sensor", "log.h5", "-o", "out.h5", "--draws", 1, "--model", "m")[0] == 0
    written = [folder / "m", *sorted(folder.glob("out*"))]
    assert [path.name for path in written] == ["m", "out.draw-1.h5", "out.h5"]
    assert {path.stat().st_mode & 0o777 for path in written} == {0o600}
    in_place = "sensor", "log.h5", "-o", "log.h5", "--model", "m"
    assert "add --overwrite" in mcr(*in_place)[1]
    assert mcr(*in_place, "--overwrite")[0] == 0
