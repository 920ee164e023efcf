"""`mcr impute` and `mcr apply` replace only what they were asked to, and mix no two runs."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mcr_core import OutputClaim
from mcr_tabular.files import formats
from mcr_tabular.files.reading import read_table
from mcr_tabular.files.writing import FolderWriter

QUICK = ("--imputer", "regression")
BUSY_WORKERS = """
import sys, time
import typer
from mcr_core import cluster, map_parts
from mcr_core.cli import app

def part(number):
    print(flush=True)
    time.sleep(100)

def command():
    with cluster(workers=2):
        list(map_parts(part, range(2)))

if __name__ == "__main__":
    app.find = lambda kind, name: command
    app.main(["impute"])
"""


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(formats, "part_rows", lambda width: 20)
    rng = np.random.default_rng(0)
    x = rng.normal(size=80)
    frame = pd.DataFrame({"x": x, "y": 2 * x + rng.normal(size=80)})
    frame.loc[::5, "y"] = np.nan
    frame.to_csv("in.csv", index=False)
    frame.to_parquet("in.parquet")


def impute(mcr, *options, data="in.csv"):
    status, printed = mcr("impute", data, *QUICK, *options)
    assert status == 0, printed
    return printed


def names(pattern):
    return sorted(path.name for path in Path().glob(pattern))


def test_a_second_run_leaves_no_draw_of_the_first(mcr):
    impute(mcr, "-o", "out.csv", "--draws", 10, "--save", "model")
    assert mcr("apply", "model", "in.parquet", "-o", "out.csv", "--draws", 2)[0] == 0
    assert names("out*") == ["out.csv", "out.draw-1.csv", "out.draw-2.csv"]
    impute(mcr, "-o", "out.csv", "--draws", 2, "--long", "long.csv", "--save", "model")
    assert names("out*") == ["out.csv"]


def test_the_draws_of_a_folder_that_was_removed_go_too(mcr):
    impute(mcr, "-o", "out", "--draws", 3)
    shutil.rmtree("out")
    impute(mcr, "-o", "out", "--draws", 1)
    assert names("out*") == ["out", "out.draw-1"]


def test_the_input_is_refused_as_the_output(mcr):
    before = Path("in.csv").read_bytes()
    status, printed = mcr("impute", "in.csv", "-o", "in.csv", *QUICK)
    assert status == 1 and "--overwrite" in printed and "Learning" not in printed
    assert Path("in.csv").read_bytes() == before


@pytest.mark.parametrize("flag", ["-o", "--save", "--report", "--long", "--checkpoints"])
def test_a_read_only_folder_is_refused_before_the_fit(mcr, flag):
    Path("closed").mkdir(0o555)
    options = "-o", "out.csv", "--draws", 1, flag, "closed/name.csv"
    status, printed = mcr("impute", "in.csv", *QUICK, *options)
    assert status == 1 and "read-only" in printed and "Learning" not in printed
    assert names("*") == ["closed", "in.csv", "in.parquet"]


def test_a_link_cannot_become_a_folder(mcr):
    Path("link").symlink_to("elsewhere")
    status, printed = mcr("impute", "in.csv", "-o", "link", *QUICK)
    assert status == 1 and "elsewhere. Give that" in printed


def test_all_that_comes_of_a_private_table_is_private(mcr):
    Path("in.csv").chmod(0o600)
    Path("model").touch()
    Path("model").chmod(0o666)
    impute(mcr, "-o", "out.csv", "--draws", 1, "--save", "model", "--report", "report.html")
    assert mcr("apply", "model", "in.parquet", "-o", "folder")[0] == 0
    written = [path for path in Path().rglob("*") if path.stem != "in"]
    assert len(written) > 8
    assert [path for path in written if path.stat().st_mode & 0o077] == []


@pytest.mark.parametrize("output", ["out", "out.csv"])
def test_a_second_run_to_one_output_is_refused(mcr, output):
    with OutputClaim([]) as first:
        first.add_files(Path(output))
        status, printed = mcr("impute", "in.csv", "-o", output, "--overwrite", *QUICK)
    assert status == 1 and f"Another run is writing {output}" in printed


def cut_short(files):
    files[0].write_bytes(files[0].read_bytes()[:-9])


@pytest.mark.parametrize(
    "damage",
    [cut_short, lambda files: files[1].unlink(), lambda files: shutil.rmtree(files[0].parent)],
)
@pytest.mark.slow
def test_the_lost_parts_of_a_killed_run_are_done_again(mcr, monkeypatch, damage):
    write = FolderWriter.write

    def interrupted(self, part, filled):
        if part.offset == 60:
            raise KeyboardInterrupt
        write(self, part, filled)

    impute(mcr, "-o", "whole", data="in.parquet")
    with monkeypatch.context() as patch:
        patch.setattr(FolderWriter, "write", interrupted)
        assert mcr("impute", "in.parquet", "-o", "out[1]", *QUICK)[0] == 130
    damage(sorted(Path("out[1].unfinished/out[1]").iterdir()))
    assert "Resuming" in impute(mcr, "-o", "out[1]", data="in.parquet")
    pd.testing.assert_frame_equal(read_table("out[1]").frame, read_table("whole").frame)


@pytest.mark.parametrize(
    ("name", "added"),
    [("long.zsav", ["Imputation_", "Row_"]), ("long.sas7bdat", ["_Imputation_", "_Row_"])],
)
def test_the_long_form_has_each_packages_own_names(mcr, name, added):
    impute(mcr, "-o", "out.csv", "--draws", 1, "--long", name)
    assert list(read_table(name).frame) == ["x", "y", *added]


@pytest.mark.slow
def test_ctrl_c_with_busy_workers_prints_one_line():
    Path("program.py").write_text(BUSY_WORKERS)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "program.py"], start_new_session=True, **pipes) as run:
        run.stdout.readline()
        os.killpg(run.pid, signal.SIGINT)  # as a terminal does
        assert run.communicate()[1] == "Interrupted.\n"
    assert run.returncode == 130
