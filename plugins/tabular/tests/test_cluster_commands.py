import os
import signal
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import Client, WorkerPlugin
from hypothesis import HealthCheck, given, settings, strategies as st
from pandas.testing import assert_frame_equal

from mcr_tabular.files import formats
from mcr_tabular.files.reading import TableFile, read_table
from mcr_tabular.files.writing import FolderWriter

QUICK = ("--imputer", "regression")


@pytest.fixture(autouse=True)
def frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(formats, "part_rows", lambda width: 150)
    monkeypatch.setattr("mcr_core.data.dataset.MAX_ROWS", 300)
    rng = np.random.default_rng(0)
    x = rng.normal(size=900)
    table = pd.DataFrame({"x": x, "y": np.where(rng.random(900) < 0.4, np.nan, 3 * x + x**2)})
    table["kind"] = pd.Series(np.where(x > 0, "up", "down")).mask(rng.random(900) < 0.1)
    table["month"] = np.arange(900) // 80
    table.to_parquet("in", partition_cols=["month"], index=False)
    return table


def read(name):
    return read_table(name).frame


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*.parquet")}


class DiesOnce(WorkerPlugin):
    """Kills the first worker that begins a part after another part has been written."""

    def __init__(self, watched, grave):
        self.watched, self.grave = watched, grave

    def transition(self, key, start, finish, **_):
        if finish == "executing" and any(self.watched.rglob("*.parquet")):
            try:
                self.grave.touch(exist_ok=False)
            except FileExistsError:
                return
            os.kill(os.getpid(), signal.SIGKILL)


def test_a_cluster_that_loses_a_worker_writes_the_same_bytes(mcr, frame, scheduler, tmp_path):
    options = "--draws", 2, "--intervals", "--mark", *QUICK
    alone = mcr("impute", "in", "-o", "alone", *options)
    with Client(scheduler, set_as_default=False) as client:
        client.register_plugin(DiesOnce(tmp_path / "shared.unfinished", tmp_path / "died"), "dies")
        shared = mcr("impute", "in", "-o", "shared", "--scheduler", scheduler, *options)
        client.wait_for_workers(2)
        client.unregister_worker_plugin("dies")
    assert (tmp_path / "died").exists()
    assert shared == (0, alone[1].replace("alone", "shared"))
    for suffix in ("", ".draw-1", ".draw-2"):
        assert contents(f"shared{suffix}") == contents(f"alone{suffix}")
        filled = read(f"shared{suffix}")[frame.columns]
        assert filled.notna().all(axis=None)
        assert_frame_equal(filled.where(frame.notna()), read("in"))
    assert Path("shared/month=11").is_dir() and not Path("shared.unfinished").exists()


def test_workers_fill_a_text_file_too(mcr, frame, scheduler, monkeypatch):
    monkeypatch.setattr("mcr_tabular.files.text.BATCH_CELLS", 200)
    frame.to_csv("in.csv", index=False)
    assert mcr("impute", "in.csv", "-o", "alone.csv", "--save", "model", *QUICK)[0] == 0
    assert mcr("apply", "model", "in.csv", "-o", "shared.csv", "--scheduler", scheduler)[0] == 0
    assert Path("shared.csv").read_bytes() == Path("alone.csv").read_bytes()


def test_the_files_of_the_input_do_not_change_the_result(mcr, frame):
    frame.to_parquet("one.parquet", row_group_size=400)
    for source, output in (("in", "a.parquet"), ("one.parquet", "b")):
        assert mcr("impute", source, "-o", output, "--draws", 1, *QUICK)[0] == 0
    assert_frame_equal(read("a.parquet"), read("b"), check_exact=True)
    assert_frame_equal(read("a.draw-1.parquet"), read("b.draw-1"), check_exact=True)


def test_a_rerun_skips_the_fit_and_the_finished_parts(mcr, monkeypatch):
    write, written = FolderWriter.write, []

    def failing(self, part, filled):
        written.append(part.offset)
        if len(written) == 4:
            raise OSError("The disk is gone.")
        write(self, part, filled)

    whole = mcr("impute", "in", "-o", "whole", *QUICK)[1]
    monkeypatch.setattr(FolderWriter, "write", failing)
    assert mcr("impute", "in", "-o", "out", *QUICK)[0] == 1 and not Path("out").exists()
    status, printed = mcr("impute", "in", "-o", "out", *QUICK)
    assert status == 0 and "Learning" not in printed
    assert printed.partition("Note")[0] == whole.partition("Note")[0].replace("whole", "out")
    assert written == [0, 150, 300, 450, 450, 600, 750]
    assert contents("out") == contents("whole")


def test_a_folder_is_in_place_before_it_is_announced(mcr, monkeypatch):
    seen = {}
    monkeypatch.setattr(
        "typer.echo", lambda text, **_: seen.update({text[:6]: Path("out").exists()})
    )
    assert mcr("impute", "in", "-o", "out", *QUICK)[0] == 0
    assert seen["Filled"] and not seen["Learni"]


def test_urls_are_read_and_written(mcr, frame, tmp_path):
    store, base = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    store.put("in", f"{base}/in", recursive=True)
    store.pipe(f"{base}/in.csv", frame.to_csv(index=False).encode())
    assert mcr("impute", "in", "-o", "local", *QUICK)[0] == 0
    assert mcr("impute", f"{base}/in", "-o", f"{base}/out", "--save", f"{base}/m", *QUICK)[0] == 0
    assert mcr("apply", f"{base}/m", "in", "-o", "applied")[0] == 0
    for output in (f"{base}/out", "applied"):
        assert_frame_equal(read(output), read("local"))
    assert mcr("impute", f"{base}/in.csv", "-o", f"{base}/new/out.csv", *QUICK)[0] == 0
    assert read(f"{base}/new/out.csv").notna().all(axis=None)
    assert "no such file" in mcr("impute", f"{base}/absent.csv", "-o", "out.csv")[1]
    store.rm(base, recursive=True)


def test_workers_get_whole_groups(mcr, frame, scheduler):
    frame = frame[:400].assign(person=np.arange(400) % 40)
    frame["height"] = (frame["person"] * 1.37).mask(np.random.default_rng(1).random(400) < 0.7)
    frame.to_parquet("rows.parquet")
    fit, extras = ("--group", "person", "--sweeps", 2, "--save", "model"), ("--intervals", "--mark")
    assert mcr("impute", "rows.parquet", "-o", "alone", *fit, *extras, *QUICK)[0] == 0
    shared = "apply", "model", "rows.parquet", "--scheduler", scheduler
    assert mcr(*shared, "-o", "out", *extras)[0] == 0
    assert_frame_equal(read("out"), read("alone"), rtol=1e-9)
    assert mcr(*shared, "-o", "one.csv", "--draws", 1)[0] == 0
    draw = read("one.draw-1.csv")
    assert (draw.groupby("person")["height"].nunique() == 1).all()
    assert_frame_equal(draw.where(frame.notna()), read("rows.parquet"))


def test_what_cannot_be_replaced_is_refused(mcr):
    assert "never replaced" in mcr("impute", "in", "-o", "in")[1]
    assert "a part of the input" in mcr("impute", "in", "-o", "in/filled")[1]
    assert [path.name for path in Path().iterdir()] == ["in"]


@settings(
    max_examples=20,
    deadline=None,
    derandomize=True,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.lists(st.tuples(st.integers(0, 899), st.integers(1, 400)), min_size=1, max_size=5))
def test_any_rows_of_parquet_are_read_in_any_order(stretches):
    pq.write_table(pa.table({"row": range(900)}), "rows.parquet", row_group_size=350)
    file = TableFile(Path("rows.parquet"))
    for start, length in stretches:
        rows = file.rows(start, start + length).frame["row"]
        assert rows.tolist() == list(range(900))[start : start + length]
