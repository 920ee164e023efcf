import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from pandas.testing import assert_frame_equal
from sklearn.impute import KNNImputer

from mcr_core import MCRError, MCRWarning, load
from mcr_ipm.plugin import mcr_components
from mcr_sensor import SensorFusion, plots
from mcr_sensor.data.timeline import Timeline

GYRO, ACC = ["gyro_x", "gyro_y"], ["acc_x", "acc_y"]
DISTANCES = [record.name for record in mcr_components() if record.kind == "discrepancy"]


def rmse(filled, truth, holed, columns=GYRO):
    return np.sqrt(np.nanmean((filled[columns] - truth[columns])[holed[columns].isna()] ** 2))


def without(frame, rows, columns):
    frame = frame.copy()
    frame.loc[rows, columns] = np.nan
    return frame


@pytest.fixture(scope="module")
def untimed(quick, holed):
    return quick().fit(holed)


def test_sensors_and_time_together_beat_either_alone(model, untimed, truth, holed):
    filled = model.transform(holed)
    assert_frame_equal(filled.mask(holed.isna()), holed, check_exact=True)
    error = rmse(filled, truth, holed)
    assert error < 0.4 * rmse(untimed.transform(holed), truth, holed)
    assert error < 0.4 * rmse(holed[GYRO].interpolate(), truth, holed)
    assert np.hypot(*model.errors_.loc[GYRO, "error"]) / 2**0.5 == pytest.approx(error, rel=0.4)


def test_without_times_only_the_models_of_a_row_take_part(untimed, holed):
    assert list(untimed.report_.weights) == ["regression", "network", "mean"]
    assert "Time:" not in untimed.summary()
    shuffled = holed.sample(frac=1, random_state=0)
    assert_frame_equal(untimed.transform(shuffled).sort_index(), untimed.transform(holed))


def test_without_times_limits_cover_and_a_rows_gaps_are_drawn_together(untimed, truth, holed):
    gaps = holed["gyro_x"].isna()
    lower, upper = (side[GYRO][gaps] for side in untimed.predict_interval(holed, 0.8))
    inside = (lower <= truth[GYRO][gaps]) & (truth[GYRO][gaps] <= upper)
    assert inside.mean(axis=None) == pytest.approx(0.8, abs=0.12)
    filled, draws = untimed.transform(holed), untimed.sample(holed, 10)
    errors = pd.concat([(draw[GYRO] - filled[GYRO])[gaps] for draw in draws])
    # The drift raises one channel and lowers the other.
    assert errors["gyro_x"].corr(errors["gyro_y"]) < -0.8
    assert draws[0].equals(untimed.sample(holed, 1)[0])


def test_the_summary_gives_each_channels_error_in_its_own_units(model):
    [line] = [line for line in model.summary().splitlines() if "gyro_x" in line]
    _, n_gaps, error, baseline, *_ = line.split()
    expected = model.errors_.loc["gyro_x", ["gaps", "error", "baseline"]].tolist()
    assert [int(n_gaps), float(error), float(baseline)] == pytest.approx(expected, rel=0.01)


def test_it_restores_sensors_that_had_no_gaps_in_fitting(model, recorder):
    new = recorder(seed=1)
    lost = without(new, new.index % 60 < 8, [*ACC, "mic"])
    with pytest.warns(MCRWarning, match="validated on, in the number of gaps in a row"):
        assert rmse(model.transform(lost), new, lost, ACC) < 0.3 * new["acc_x"].std()
    blackout = without(new, new.index % 20 == 5, [*ACC, *GYRO, "mic"])
    with pytest.warns(MCRWarning, match="the length of gaps"):
        filled = model.transform(blackout)
    assert rmse(filled, new, blackout, ACC) < rmse(blackout[ACC].interpolate(), new, blackout, ACC)


def test_intervals_cover_and_widen_away_from_readings(model, recorder):
    new = recorder(2000, seed=2)
    lost = without(new, (new.index + 20) % 45 < 10, GYRO)
    lower, upper = (side[GYRO] for side in model.predict_interval(lost, 0.8))
    inside = ((lower <= new[GYRO]) & (new[GYRO] <= upper)).to_numpy()
    assert inside[lost[GYRO].isna()].mean() == pytest.approx(0.8, abs=0.1)
    assert inside[lost[GYRO].notna()].all()
    with pytest.warns(MCRWarning, match="the length of gaps"):
        lower, upper = model.predict_interval(lost.assign(gyro_x=np.nan, gyro_y=np.nan), 0.8)
    dead = (upper["gyro_x"] - lower["gyro_x"]).mean()
    lower, upper = model.predict_interval(lost, 0.8)
    assert dead > 2 * (upper["gyro_x"] - lower["gyro_x"])[lost["gyro_x"].isna()].mean()


def test_draws_err_as_the_truth_does_across_time_and_channels(quick, truth):
    lost = without(truth, (truth.index + 100) % 180 < 50, [*ACC, *GYRO])
    model = quick(time="time").fit(lost)
    filled, draws = model.transform(lost), model.sample(lost, 20)
    errors = pd.concat([(d[GYRO] - filled[GYRO])[lost["gyro_x"].isna()] for d in draws])
    assert np.sqrt((errors**2).mean(axis=None)) == pytest.approx(
        rmse(filled, truth, lost), rel=0.35
    )
    assert errors["gyro_x"].autocorr() > 0.6
    # A path sets out from the reading beside it, so its first step is an ordinary one.
    steps = np.abs([draw["gyro_x"].diff()[[80, 130, 260, 310]] for draw in draws]).mean()
    assert steps == pytest.approx(truth["gyro_x"].diff().abs().mean(), rel=0.4)
    assert_frame_equal(draws[0].mask(lost.isna()), lost, check_exact=True)
    assert draws[0].equals(model.sample(lost, 1)[0]) and not draws[0].equals(draws[1])
    assert not draws[0].equals(model.sample(lost, 1, random_state=5)[0])


def test_stand_ins_and_the_summary_tell_which_sensors_are_related(model):
    shares = model.stand_ins_
    assert shares.loc["gyro", "acc"] > 0.5 and shares.loc["acc", "gyro"] > 0.5
    assert shares.loc["mic"].max() < 0.1 and shares["mic"].max() < 0.1
    assert model.sensors_ == {"acc": ACC, "gyro": GYRO, "mic": ["mic"]}
    assert "acc (explains" in model.summary() and "the network's error" in model.summary()
    assert "less than filling with linear interpolation" in model.summary()
    assert sum(model.report_.weights.values()) == pytest.approx(1)
    histories = model.report_.histories
    assert (
        "distance" in histories["network with MCR"][0] and "distance" not in histories["network"][0]
    )


def test_the_embedding_of_a_row_survives_the_loss_of_a_sensor(model, truth):
    whole, part = (model.embed(f).to_numpy() for f in (truth, without(truth, slice(None), GYRO)))
    apart = np.linalg.norm(whole - part, axis=1).mean()
    assert 0 < apart < 0.7 * np.linalg.norm(whole - np.roll(part, 100, axis=0), axis=1).mean()


def test_the_order_of_rows_and_columns_does_not_matter(model, holed):
    shuffled = holed.sample(frac=1, random_state=0).iloc[:, ::-1]
    assert_frame_equal(
        model.transform(shuffled).loc[holed.index, holed.columns], model.transform(holed)
    )
    assert_frame_equal(model.embed(shuffled).sort_index(), model.embed(holed))
    assert model.transform(holed.iloc[[30]]).notna().all(axis=None)
    assert model.transform(holed.iloc[:0]).empty and model.embed(holed.iloc[:0]).empty


def test_a_saved_model_gives_the_same_results(model, holed, tmp_path):
    model.save(tmp_path / "model.mcr")
    loaded = load(tmp_path / "model.mcr")
    for use in (SensorFusion.transform, SensorFusion.embed, lambda m, x: m.sample(x, 1)[0]):
        assert_frame_equal(use(loaded, holed), use(model, holed), rtol=1e-9)
    assert loaded.summary() == model.summary()


def test_the_seed_fixes_the_result_and_nothing_else_is_touched(quick, holed):
    frame, state = holed[:200].copy(), torch.get_rng_state()
    first, second, other = (quick(random_state=seed).fit_transform(frame) for seed in (0, 0, 1))
    assert first.equals(second) and not first.equals(other)
    assert frame.equals(holed[:200]) and torch.equal(state, torch.get_rng_state())


def test_a_glitch_beside_an_outage_does_not_spoil_its_fills(model, truth, holed):
    glitched = holed.copy()
    glitched.loc[24, "gyro_x"] = 500
    assert (model.transform(glitched).loc[25:34, "gyro_x"] - truth["gyro_x"]).abs().max() < 0.5


def test_subjects_are_held_out_whole_and_lend_each_other_no_neighbours(quick, recorder):
    # Each subject has an offset that only the subject's own readings reveal.
    parts = [recorder(120, seed).assign(subject=f"s{seed}") for seed in range(8)]
    frame = pd.concat([part.assign(mic=part["mic"] / 9 + i % 4) for i, part in enumerate(parts)])
    model = quick(time="time", groups="subject").fit(frame)
    assert model.report_.held_out.startswith("2 of 8 groups")
    assert "there were none" in model.report_.skipped["network with MCR"]
    lost = frame.assign(mic=frame["mic"].mask((frame.index > 110) | (frame["subject"] == "s3")))
    filled, own = model.transform(lost), (frame["subject"] == "s3").to_numpy()
    errors = (filled["mic"] - frame["mic"])[~own & (frame.index > 110)]
    # A neighbour from the next subject would be off by 1 or 3 in every row, which the RMSE shows.
    # The largest error would not do: it rests on one noisy reading, and moves with the seed.
    assert np.sqrt(np.mean(errors**2)) < 0.4 * frame["mic"].std()
    assert_frame_equal(filled[own], model.transform(lost[own]))


def test_awkward_channels_keep_their_nature(quick, holed):
    frame = holed.drop(columns="time").assign(
        count=(holed["gyro_y"] * 3).round().clip(0).astype("Int64"),
        level=holed["gyro_x"] * 0 + 7.5,
        dead=np.nan,
    )
    sensors = {"a": ACC, "g": ["gyro_?", "count", "level"], "d": "dead"}
    with pytest.warns(MCRWarning, match="kept empty: dead"):
        model = quick(sensors, time=True).fit(frame)
    for filled in (model.transform(frame), *model.sample(frame, 1), *model.predict_interval(frame)):
        assert filled.dtypes.equals(frame.dtypes) and filled["dead"].isna().all()
        assert filled["count"].min() == 0 and not filled["count"].hasnans
        assert filled["level"].to_numpy() == pytest.approx(7.5)


def test_it_works_with_no_complete_row_and_with_a_single_channel(quick, truth):
    frame = truth[[*ACC, *GYRO]][:300]
    lost = frame.mask(np.arange(300)[:, None] % 4 == np.arange(4))
    assert rmse(quick(time=True).fit_transform(lost), frame, lost) < 0.15
    assert rmse(quick(time=True).fit_transform(lost[["acc_x"]]), frame, lost, ["acc_x"]) < 0.15


def test_any_registered_part_or_instance_can_be_used(quick, holed):
    parts = {"predictor": "mlp", "discrepancy": "mmd", "stopper": "duality-gap"}
    model = quick(candidates=["extra-trees", KNNImputer()], **parts).fit(holed[:150])
    assert {"extra-trees", "KNNImputer", "network with MCR"} < set(model.report_.weights)
    assert model.transform(holed).notna().all(axis=None)
    with pytest.raises(MCRError, match="no latent space"):
        model.embed(holed)


@pytest.mark.parametrize("name", DISTANCES)
def test_every_distance_works_by_name(quick, holed, name):
    model = quick(discrepancy=name, max_steps=2).fit(holed[:90])
    [entry] = model.report_.histories["network with MCR"]
    assert entry["distance"] != 0 and model.transform(holed).notna().all(axis=None)


@pytest.mark.parametrize(
    ("settings", "change", "message"),
    [
        ({"sensors": {"a": "acc_z"}}, {}, "no column 'acc_z' for the sensor 'a'. Did you mean"),
        ({"sensors": {"a": "acc_*", "b": "*_x"}}, {}, "'acc_x' is in both 'a' and 'b'"),
        ({"sensors": {"a": "note"}}, {}, "should hold numbers, but row 0 has 'ok'"),
        ({"sensors": {"a": "mic"}}, {"mic": True}, "booleans"),
        ({"sensors": ["acc_*"]}, {}, "sensors must be a dict"),
        ({}, {"mic": np.inf}, "infinite value"),
        ({"time": "Time"}, {}, "Did you mean 'time'"),
        ({"time": "note"}, {}, "'ok', which cannot be read"),
        ({"time": "time"}, {"time": lambda f: f["time"].dt.floor("D")}, "repeat a time"),
        ({"time": "time"}, {"time": lambda f: f["time"].shift()}, "missing in row 0"),
        ({"groups": "note"}, {"note": None}, "has no group in row 0"),
        ({"discrepancy": "sinkhorm"}, {}, "Did you mean sinkhorn"),
        ({"cv": 1}, {}, "cv must be"),
    ],
)
def test_bad_input_is_named(quick, holed, settings, change, message):
    with pytest.raises(MCRError, match=message):
        quick(**settings).fit(holed.assign(**change))


@pytest.mark.parametrize(
    "spellings",
    [["%Y-%m-%dT%H:%MZ"], ["%d/%m/%Y", "%H.%M.%S"], ["%m/%d/%Y %I:%M %p"], ["%d %b %Y %H:%M"]],
)
def test_times_are_read_however_they_are_written(truth, spellings):
    frame = pd.DataFrame({form: truth["time"].dt.strftime(form) for form in spellings})
    timeline = Timeline.of(spellings, None, None).measured(frame, 1)
    assert timeline.step == 3600
    # The first days alone could be read either way: the format of the fit decides.
    assert (
        timeline.times(frame[:50])[0].dt.tz_localize(None).tolist() == truth["time"][:50].tolist()
    )


def test_dates_that_can_be_read_two_ways_need_their_format():
    frame = pd.DataFrame({"day": ["01/02/2024", "02/02/2024", "03/02/2024"]})
    with pytest.raises(MCRError, match="day or the month first"):
        Timeline.of("day", None, None).measured(frame, 1)
    assert Timeline.of("day", None, "%d/%m/%Y").measured(frame, 1).step == 86_400


def test_the_plots_show_the_fills_and_the_shares(model, truth, holed):
    [axes] = plots.traces(model, holed, "gyro_x", rows=slice(0, 60), truth=truth).axes
    lines = {line.get_label(): line.get_ydata()[25:35] for line in axes.lines}
    assert lines["fill"] == pytest.approx(model.transform(holed)["gyro_x"][25:35])
    assert lines["hidden truth"] == pytest.approx(truth["gyro_x"][25:35])
    assert np.isnan(lines["reading"]).all() and len(axes.collections) == 1
    assert {axes.get_ylabel() for axes in plots.traces(model, holed).axes} == set(GYRO)
    panels = plots.longest_gaps(model, without(holed, slice(300, 340), "mic"), ["mic"]).axes
    assert len(panels) == 1 and np.isfinite(panels[0].lines[0].get_ydata()).sum() == 43
    texts = [text.get_text() for text in plots.stand_ins(model).axes[0].texts]
    assert f"{model.stand_ins_.loc['gyro', 'acc']:.0%}" in texts


@pytest.mark.filterwarnings("ignore::mcr_core.MCRWarning")
def test_a_polars_frame_comes_back_as_one():
    hours = np.delete(np.arange(200), 50)
    times = np.datetime64("2024-01-01T00:00:00.000") + hours.astype("timedelta64[h]")
    frame = pl.DataFrame({"time": times, "a": np.sin(hours / 9), "b": np.cos(hours / 9)})
    fusion = SensorFusion(time="time", candidates=["kriging"], max_steps=2, random_state=0)
    filled = fusion.fit_transform(fusion.restore_rows(frame))
    assert filled.schema == frame.schema and filled["a"][50] == pytest.approx(
        np.sin(50 / 9), abs=0.02
    )
