"""Recordings in parts: Dask frames and Parquet folders."""

from pathlib import Path

import dask
import dask.dataframe as dd
import fsspec
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st
from pandas.testing import assert_frame_equal

from mcr_core import MCRError, MCRWarning, cluster, load
from mcr_sensor import SensorFusion
from mcr_sensor.data import recording
from mcr_sensor.data.timeline import Timeline
from mcr_sensor.parts import lazy, survey
from mcr_sensor.parts.context import contexts
from mcr_tabular.files import FolderWriter

pytestmark = pytest.mark.filterwarnings("ignore:These data are unlike")
GYRO = ["gyro_x", "gyro_y"]


def split(frame, count):
    parts = [frame.iloc[rows] for rows in np.array_split(np.arange(len(frame)), count)]
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_delayed([dask.delayed(part) for part in parts], frame.iloc[:0])


@pytest.fixture
def small_blocks(monkeypatch):
    """Windows of 20 rows, and blocks of 400."""
    monkeypatch.setattr(recording, "MAX_ROWS", 500)
    monkeypatch.setattr(survey, "BLOCK_WINDOWS", 20)


@pytest.fixture(scope="module")
def long(recorder):
    """Outages cross the end of each block, and one is longer than a block."""
    frame = recorder(900)
    frame.loc[(frame.index + 5) % 100 < 10, GYRO] = np.nan
    frame.loc[395:805, "acc_x"] = np.nan
    return frame


def test_a_small_frame_gives_what_pandas_gives(model, holed):
    frame = split(holed, 3)
    assert_frame_equal(lazy.learned_from(model, frame), holed)
    asked = model.transform, model.embed, model.predict_interval, lambda X: model.sample(X, 2)
    for ask in asked:
        [ours], theirs = dask.compute(ask(frame)), ask(holed)
        for pair in zip(ours, theirs, strict=True) if ask in asked[2:] else [(ours, theirs)]:
            assert_frame_equal(*pair)


def test_results_depend_on_neither_partitions_nor_workers(model, long, small_blocks, scheduler):
    def results(count):
        frame = split(long, count)
        filled, draws = model.transform(frame), model.sample(frame, 2)
        assert filled.npartitions == count
        return dask.compute(filled, *draws)

    with dask.config.set(scheduler="synchronous"):
        filled, *draws = here = results(2)
    with cluster(scheduler):
        for pair in zip(here, results(7), strict=True):
            assert_frame_equal(*pair, check_exact=True)
    assert_frame_equal(filled.mask(long.isna()), long)
    assert_frame_equal(filled, model.transform(long), atol=0.01)
    assert_frame_equal(draws[0].mask(long.isna()), long)
    assert (draws[0] != draws[1]).to_numpy()[long.isna()].mean() > 0.9


@settings(max_examples=4)
@given(st.integers(0, 999), st.sampled_from([["time"], ["unit", "time"], ["late", "unit"]]))
def test_a_block_is_given_the_rows_nearby_and_the_ends_of_its_outages(seed, order):
    rng, reach = np.random.default_rng(seed), 7
    frame = pd.DataFrame({"unit": np.repeat([5, 2], 400), "time": np.tile(np.arange(400), 2)})
    frame["x"] = np.where(np.cumsum(rng.random(800) < 0.01) % 2, np.nan, 1)
    frame = frame.assign(late=-frame["time"] // 150).sort_values(order, ignore_index=True)
    layout = survey.BlockLayout(Timeline(["time"], ["unit"]), [], ["x"], 10, 50, 800)

    class Source:
        n_rows = len(frame)

        def map(self, work, parts, description):
            return (work(frame.iloc[rows], np.array(rows)) for [rows] in parts)

    found = contexts(layout.surveyed(Source(), layout.survey, False)[0], layout, reach, np.zeros(2))
    for [own], ranges in zip(layout.blocks(len(frame)), found, strict=True):
        given = set(survey.positions(ranges))
        for unit, rows in frame.iloc[own].groupby("unit"):
            series = frame[frame["unit"] == unit].sort_values("time")
            times, known = series["time"].to_numpy(), series["x"].notna().to_numpy()
            near = (abs(times[:, None] - rows["time"].to_numpy()) <= reach).any(axis=1)
            before = series.index[known & (times < rows["time"].min())][-1:]
            after = series.index[known & (times > rows["time"].max())][:1]
            assert {*series.index[near], *before, *after} <= given
    assert sum(len(survey.positions(ranges)) for ranges in found) < 0.5 * len(found) * len(frame)


def test_the_sample_is_stretches_with_the_rare_outages_and_readings(recorder, small_blocks):
    frame = recorder(3000).assign(spare=np.nan)
    frame.loc[frame.index % 10 < 3, GYRO] = np.nan
    frame.loc[1505:1508, ["acc_x", "mic"]] = np.nan
    frame.loc[2222, "spare"] = 1.0
    fusion = SensorFusion(time="time", random_state=0)
    rows, others = (lazy.learned_from(fusion, split(frame, count)) for count in (1, 7))
    assert_frame_equal(rows, others)
    assert len(rows) == 500 and {1505, 2222} <= set(rows.index)
    assert (np.bincount(rows.index // 20) % 20 == 0).all()
    assert rows.index.min() < 600 and rows.index.max() > 2400


def test_a_long_table_is_served_whole_moments_at_a_time(quick, recorder, small_blocks):
    wide = recorder(900)[["time", "acc_x", "gyro_x"]]
    wide["used"] = np.cumsum(2 + np.tanh(wide["acc_x"]))
    wide.loc[(wide.index + 5) % 100 < 10, "gyro_x"] = wide.loc[200:700, "used"] = np.nan
    table, fusion = wide.melt("time"), quick(time="time", pivot="variable", time_budget=0.2)
    rows = lazy.learned_from(fusion, split(table, 2))
    assert len(rows) < len(table) and (rows["time"].value_counts() == 3).all()
    filled = fusion.fit(split(table, 2)).transform(split(table, 3)).compute()
    assert fusion.kinds_.meters
    assert_frame_equal(filled, fusion.transform(table), atol=0.01)


def test_rows_in_no_order_are_refused_with_the_remedy(model, recorder, small_blocks, monkeypatch):
    monkeypatch.setattr(survey, "HELD_CELLS", 7 * 1400)
    shuffled = split(recorder(2400).sample(frac=1, random_state=0), 3)
    for ask in (model.transform, SensorFusion(time="time").fit):
        with pytest.raises(MCRError, match=r"sort_values\(\['time'\]\)"):
            ask(shuffled)


def test_absent_rows_are_named_and_can_be_restored(model, holed):
    frame = split(holed.drop(index=[30, 31, 500]), 2)
    with pytest.warns(MCRWarning, match="absent, 3 or more"):
        model.transform(frame)
    with pytest.raises(MCRError, match="map_partitions"):
        model.restore_rows(frame)
    assert len(frame.map_partitions(model.restore_rows).compute()) == len(holed)


@pytest.fixture
def files(tmp_path, monkeypatch, long, model, small_blocks):
    monkeypatch.chdir(tmp_path)
    model.save("m.mcr")
    long.assign(week=long.index // 168).set_index("time").to_parquet("in", partition_cols=["week"])


def read(path, like):
    return pd.read_parquet(path).reset_index().sort_values("time", ignore_index=True)[like.columns]


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*.parquet")}


def test_a_cluster_writes_the_same_folder(mcr, files, model, long, scheduler):
    command = "sensor", "in", "--model", "m.mcr", "--mark", "--intervals", "--draws", 1, "-o"
    status, printed = mcr(*command, f"file://{Path('alone').resolve()}")
    assert status == 0 and f"Filled {long.isna().sum().sum()} readings" in printed
    assert mcr(*command, "shared", "--scheduler", scheduler)[0] == 0
    assert Path("shared/week=5").is_dir()
    for name in ("{}", "{}.draw-1"):
        assert contents(name.format("shared")) == contents(name.format("alone"))
    assert_frame_equal(read("shared", long), model.transform(long), atol=0.01)
    marked = pd.read_parquet("shared").sort_index()
    inside = marked["acc_x_lower"] < marked["acc_x_upper"]
    assert inside.tolist() == marked["acc_x_filled"].tolist() == long["acc_x"].isna().tolist()


@pytest.mark.slow
def test_a_second_run_skips_the_fit_and_the_finished_blocks(
    mcr, files, long, monkeypatch, tmp_path
):
    store, url, write, offsets = (
        fsspec.filesystem("memory"),
        f"memory://{tmp_path.name}",
        FolderWriter.write,
        [],
    )
    store.put("in", f"{url}/in", recursive=True)

    def failing(self, table, filled):
        offsets.append(table.offset)
        if offsets == [0, 400, 800]:
            raise OSError("The store is gone.")
        write(self, table, filled)

    monkeypatch.setattr(FolderWriter, "write", failing)
    command = "sensor", f"{url}/in", "-o", f"{url}/out", "--time-budget", 0.2
    status, printed = mcr(*command)
    assert status == 1 and "Learning from 500 rows" in printed and not store.exists(f"{url}/out")
    status, printed = mcr(*command, "--save", "new.mcr")
    assert status == 0 and "Learning" not in printed and offsets == [0, 400, 800, 800]
    fitted = load("new.mcr")
    assert fitted.time == ["time"] and "week" not in fitted.errors_.index
    assert_frame_equal(read(f"{url}/out", long), fitted.transform(long), atol=0.01)
    store.rm(url, recursive=True)
