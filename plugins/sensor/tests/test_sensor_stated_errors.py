"""Stated errors where the gaps are unlike the known rows, or where one reading is wild."""

import dask.dataframe as dd
import h5py
import numpy as np
import pandas as pd
import polars as pl
import pytest
from pandas.testing import assert_frame_equal
from sklearn.model_selection import GroupShuffleSplit

from mcr_core import load
from mcr_sensor import SensorFusion

pytestmark = pytest.mark.filterwarnings("ignore::mcr_core.MCRWarning")

#: There are ten, since the size of one random walk is mostly chance.
REFERENCE = [f"reference_{number}" for number in range(10)]


def drifting(rows=1200, seed=0):
    """Three probes follow two causes. Each reference follows those too, and wanders off."""
    rng = np.random.default_rng(seed)
    causes = rng.normal(size=(rows, 2))
    probes = causes @ [[1, 1, 0], [0, -1, 1]] + 0.05 * rng.normal(size=(rows, 3))
    drifts = 0.02 * rng.normal(size=(rows, len(REFERENCE))).cumsum(axis=0)
    references = causes @ rng.choice([-1, 1], (2, len(REFERENCE))) + drifts
    columns = ["probe_x", "probe_y", "probe_z", *REFERENCE]
    return pd.DataFrame(np.hstack([probes, references]), columns=columns)


def bent(rows, level=0.0, seed=0):
    """A reference that no straight line predicts, from probes that lie about some level."""
    rng = np.random.default_rng(seed)
    probes = level + rng.normal(size=(rows, 2))
    reference = np.sin(2 * probes[:, 0]) + probes[:, 1] + 0.05 * rng.normal(size=rows)
    return pd.DataFrame({"probe_x": probes[:, 0], "probe_y": probes[:, 1], "reference": reference})


def without(frame, rows, columns):
    frame = frame.copy()
    frame.loc[rows, columns] = np.nan
    return frame


def root_mean_square(errors):
    return np.sqrt(np.mean(np.square(np.asarray(errors))))


def coverage(model, holed, truth):
    lower, upper = model.predict_interval(holed)
    return ((lower <= truth) & (truth <= upper)).to_numpy()[holed.isna()].mean()


@pytest.mark.parametrize("time", [None, True])
def test_a_drift_that_shows_only_in_the_errors_raises_them_and_is_reported(quick, time):
    holed = without(drifting(), slice(700, None), REFERENCE)
    model = quick(time=time).fit(holed)
    shift = model.report_.shift
    assert shift.columns == REFERENCE and not shift.drivers and shift.line() in model.summary()
    stated = root_mean_square(model.errors_.loc[REFERENCE, "error"])
    predicted = root_mean_square(model.predict_error(holed).loc[700:, REFERENCE])
    assert predicted == pytest.approx(stated, rel=0.05)
    # A splitter turns the far folds off.
    shuffled = quick(time=time, cv=GroupShuffleSplit(1, random_state=0)).fit(holed)
    assert shuffled.report_.shift is None
    assert stated > 1.25 * root_mean_square(shuffled.errors_.loc[REFERENCE, "error"])


@pytest.mark.slow
def test_a_saved_model_states_true_errors_for_gas_sensors_of_later_batches(real_data, tmp_path):
    table = pd.read_csv(real_data / "sensors" / "gas_drift.csv.gz")[::3]
    truth = table.filter(regex="s(01|09|03|05|11|13)_(dR|emai01|emad01)|batch")
    lost = list(truth.filter(regex="s01|s09"))
    is_later = truth["batch"] >= 8
    holed = without(truth, is_later, lost)
    model = SensorFusion(groups="batch", random_state=0).fit(holed[~is_later])
    model.save(tmp_path / "model.mcr")
    model = load(tmp_path / "model.mcr")

    scale = holed[lost].std()
    real = root_mean_square((model.transform(holed) - truth).loc[is_later, lost] / scale)
    stated = root_mean_square(model.predict_error(holed).loc[is_later, lost] / scale)
    assert 1 / 1.5 < stated / real < 1.5
    assert coverage(model, holed, truth) >= 0.85


def test_the_linear_model_is_not_misled_by_far_rows_that_lack_a_sensor(quick):
    rng = np.random.default_rng(0)
    level = np.r_[rng.uniform(0, 1, 600), rng.uniform(5, 6, 400)]
    truth = pd.DataFrame({"probe": level, "reference": 2 * level + 0.01 * rng.normal(size=1000)})
    filled = quick().fit_transform(without(truth, slice(600, None), "reference"))
    assert root_mean_square((filled - truth).loc[600:, "reference"]) < 0.1


def test_without_a_shift_there_are_no_far_folds(quick, holed):
    shuffled = drifting().sample(frac=1, random_state=0, ignore_index=True)
    for frame in (holed, shuffled, without(shuffled, slice(700, None), REFERENCE)):
        report = quick().fit(frame).report_
        assert report.shift is None and "far" not in report.held_out


def test_the_error_of_a_sensor_that_only_one_subject_wore_is_unknown(quick):
    holed = without(bent(300).assign(subject=np.arange(300) // 100), slice(100, None), "reference")
    model = quick(groups="subject").fit(holed)
    assert model.summary().startswith("Expected error: unknown.")
    assert model.predict_error(holed)["reference"].isna().equals(holed["reference"].isna())


@pytest.fixture(scope="module")
def subjects(quick):
    levels = [-1, 0.5, 0, -0.5, 1, 0]
    parts = [bent(100, level, seed).assign(subject=seed) for seed, level in enumerate(levels)]
    return quick(groups="subject", candidates=["kernel-ridge"]).fit(pd.concat(parts))


def test_a_far_subject_gets_larger_errors_wider_limits_and_wider_draws(subjects):
    sizes = []
    for level in (0, 4):
        holed = bent(200, level, seed=9).assign(reference=np.nan, subject=9)
        lower, upper = subjects.predict_interval(holed)
        draws = np.array([draw["reference"] for draw in subjects.sample(holed, 8)])
        errors = subjects.predict_error(holed)["reference"]
        sizes.append([errors.mean(), (upper - lower)["reference"].mean(), draws.std(axis=0).mean()])
    assert (np.divide(sizes[1], sizes[0]) > 1.5).all()


@pytest.mark.parametrize(
    ("name", "output"), [("a.csv", "b.csv"), ("a.parquet", "b"), ("a.h5", "b.h5")]
)
def test_the_command_states_a_saved_models_error_for_the_new_rows(
    mcr, subjects, tmp_path, monkeypatch, name, output
):
    monkeypatch.chdir(tmp_path)
    subjects.save("model.mcr")
    holed = without(bent(200, level=5, seed=9).assign(subject=9), slice(50, None), "reference")
    holed.to_csv("a.csv", index=False)
    holed.to_parquet("a.parquet")
    with h5py.File("a.h5", "w") as file:
        file.update({column: values.to_numpy() for column, values in holed.items()})
    status, printed = mcr("sensor", name, "-o", output, "--model", "model.mcr")
    assert status == 0 and "lower limit" in printed
    [line] = [line for line in printed.splitlines() if line.startswith("  reference")]
    expected = root_mean_square(subjects.predict_error(holed).loc[50:, "reference"])
    fitted = subjects.errors_.loc["reference", "error"]
    assert list(map(float, line.split()[1:])) == pytest.approx([150, expected, fitted], rel=0.01)
    assert expected > 2 * fitted


def test_predicted_errors_have_the_frames_shape_and_match_the_real_ones(model, truth, holed):
    holed = holed.assign(note=holed["note"].mask(holed.index == 5)).sample(frac=1, random_state=0)
    errors = model.predict_error(holed)
    assert errors.index.equals(holed.index) and errors.columns.equals(holed.columns)
    assert (errors.to_numpy()[holed.notna()] == 0).all() and np.isnan(errors.loc[5, "note"])
    gaps = holed.index[holed["gyro_x"].isna()]
    real = root_mean_square((model.transform(holed)["gyro_x"] - truth["gyro_x"])[gaps])
    assert root_mean_square(errors.loc[gaps, "gyro_x"]) == pytest.approx(real, rel=0.35)

    ordered = holed.sort_index()
    in_parts = model.predict_error(dd.from_pandas(ordered, npartitions=3)).compute()
    assert_frame_equal(in_parts, errors.sort_index())
    as_polars = model.predict_error(pl.from_pandas(ordered))
    assert as_polars["gyro_x"].to_numpy() == pytest.approx(errors["gyro_x"].sort_index().to_numpy())


def test_predicted_errors_of_a_long_table_an_angle_and_a_gap_that_stays(quick, truth):
    wide = truth[["time", "acc_x"]].assign(wind=(40 * truth["acc_y"]) % 360)[:400]
    long = wide.melt("time")
    is_short = long.index % 40 >= 37
    is_long = long.index.isin(range(100, 115))
    holed = without(long, is_short | is_long, "value")
    model = quick(time="time", pivot="variable", angles=["wind"], max_gap=5).fit(holed)
    errors = model.predict_error(holed)["value"]
    assert errors.isna().equals(pd.Series(is_long)) and (errors[holed["value"].notna()] == 0).all()
    misses = (model.transform(holed)["value"] - long["value"] + 180) % 360 - 180
    for name in ("acc_x", "wind"):
        gaps = is_short & (long["variable"] == name)
        assert 0.5 < root_mean_square(errors[gaps]) / root_mean_square(misses[gaps]) < 2


@pytest.mark.parametrize("time", [None, True])
def test_one_wild_reading_does_not_decide_the_headline_and_is_named(quick, time):
    rng = np.random.default_rng(0)
    heat = 30 + rng.normal(size=600)
    truth = pd.DataFrame({"probe": heat, "temperature": heat + 0.1 * rng.normal(size=600)})
    holed = without(truth, truth.index % 30 < 4, "temperature")
    clean = quick(time=time).fit(holed)
    assert "leave out" not in clean.summary()
    for row in (45, 255, 410, 560):  # Without times, only some of these are held out.
        glitched = holed.copy()
        glitched.loc[row, "temperature"] = 6553.5
        model = quick(time=time).fit(glitched)
        assert model.report_.relative_error == pytest.approx(clean.report_.relative_error, rel=0.2)
        assert model.errors_.loc["temperature", "error"] == pytest.approx(0.1, rel=0.3)
        assert f"6553.5 in temperature (row {row})" in model.summary()
