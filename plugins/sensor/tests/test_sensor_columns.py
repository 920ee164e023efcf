"""A recording's columns and codes are judged as a table's are."""

import h5py
import numpy as np
import pandas as pd
import pytest

ROWS = 200
GAP = np.arange(ROWS) // 10 == 12
QUICK = "--time-budget", 0.2


@pytest.fixture
def log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    wave = np.sin(np.arange(ROWS) / 7)
    return pd.DataFrame(
        {
            "time": pd.date_range("2024-03-01", periods=ROWS, freq="h"),
            "line": np.arange(ROWS) + 1,
            "temperature": (20 + 3 * wave).round(2),
            "humidity": (92 + 8 * wave).round(),
            "energy": 10**8 + rng.integers(50, 900, ROWS).cumsum(),
            "mode": rng.choice([0, 1, 5], ROWS),
        }
    )


def test_codes_and_record_numbers_are_kept_and_meters_and_states_are_filled(mcr, log):
    holed = log.mask(GAP[:, None] & (log.columns != "time"))
    holed.loc[::25, "temperature"] = -9999
    holed.to_csv("in.csv", index=False)
    status, printed = mcr("sensor", "in.csv", "-o", "out.csv", "--save", "model.mcr", *QUICK)
    filled = pd.read_csv("out.csv")
    assert status == 0 and "--na temperature=-9999" in printed and "line (identifier)" in printed
    assert filled["line"][GAP].isna().all() and set(filled["mode"]) == {0, 1, 5}
    assert (filled["temperature"][::25] == -9999).all()
    assert filled["temperature"][GAP].drop(125).between(15, 25).all()
    assert (filled["energy"] - log["energy"]).abs().max() < 3000
    holed.rename(columns=str.upper).to_csv("upper.csv", index=False)
    assert mcr("sensor", "upper.csv", "-o", "again.csv", "--model", "model.mcr")[0] == 0
    pd.testing.assert_frame_equal(pd.read_csv("again.csv"), filled.rename(columns=str.upper))


def test_a_code_in_hdf5_belongs_to_its_dataset(mcr, log):
    with h5py.File("in.h5", "w") as file:
        file["humidity"] = log["humidity"]
        file["probes"] = np.where(GAP, 99, log["temperature"])[:, None].repeat(2, axis=1)
    status, printed = mcr("sensor", "in.h5", "-o", "out.h5", "--na", 99, *QUICK)
    assert status == 1 and "ordinary value in humidity" in printed
    assert mcr("sensor", "in.h5", "-o", "out.h5", "--na", "probes=99", *QUICK)[0] == 0
    with h5py.File("out.h5") as file:
        assert file["probes"][:].max() < 30 and (file["humidity"][:] == log["humidity"]).all()


def test_a_long_tables_codes_are_named_by_its_column_and_long_readings_are_filled(mcr, log):
    log["converter"] = (8.4e8 + 9e6 * np.sin(np.arange(ROWS) / 3)).round().astype(int)
    log[["time", "converter", "mode"]].mask(GAP[:, None] & [False, True, False]).to_csv("in.csv")
    assert mcr("sensor", "in.csv", "-o", "out.csv", *QUICK)[0] == 0
    assert pd.read_csv("out.csv")["converter"].notna().all()
    log.loc[::25, "temperature"] = -999
    log.melt("time", ["temperature", "humidity"]).to_csv("in.csv", index=False)
    printed = mcr("sensor", "in.csv", "-o", "out.csv", "--pivot", "variable", *QUICK)[1]
    assert "--na value=-999" in printed
