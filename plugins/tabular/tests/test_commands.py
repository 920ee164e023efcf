import gzip
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

QUICK = ("--imputer", "regression")


@pytest.fixture(autouse=True)
def frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = np.random.default_rng(0).normal(size=60).round(2)
    table = pd.DataFrame({"x": x, "y": 3 * x + 20, "kind": np.where(x > 0, "up", "down")}).round(2)
    table.loc[40:, "y"], table.loc[[3, 6], "kind"] = np.nan, None
    table.to_csv("in.csv", index=False)
    return table


def test_impute_fills_marks_and_sums_up(mcr, frame):
    status, printed = mcr("impute", "in.csv", "-o", "out.csv", "--mark")
    filled = pd.read_csv("out.csv")
    assert status == 0
    np.testing.assert_allclose(filled["y"], 3 * frame["x"] + 20, atol=0.01)
    assert filled.columns.tolist() == ["x", "y", "kind", "y_filled", "kind_filled"]
    assert filled["y_filled"].tolist() == frame["y"].isna().tolist()
    for part in (
        "Filled 22 cells",
        "than filling with the column mean",
        "Blend: regression",
    ):
        assert part in printed


@pytest.mark.parametrize(
    "name, read",
    [
        ("t.tsv.gz", lambda path: pd.read_csv(path, sep="\t")),
        ("t.parquet", pd.read_parquet),
        ("t.xlsx", lambda path: pd.read_excel(path, engine="openpyxl")),
    ],
)
def test_every_format_gives_the_same_fills(mcr, frame, name, read):
    writers = {"gz": lambda p, **k: frame.to_csv(p, sep="\t", **k), "xlsx": frame.to_excel}
    writers.get(name.rpartition(".")[2], frame.to_parquet)(name, index=False)
    assert mcr("impute", "in.csv", "-o", "out.csv", *QUICK)[0] == 0
    assert mcr("impute", name, "-o", f"out_{name}", *QUICK)[0] == 0
    pd.testing.assert_frame_equal(read(f"out_{name}"), pd.read_csv("out.csv"), atol=1e-4)


def test_a_dialect_with_codes_is_filled_like_a_clean_copy(mcr, frame, tmp_path):
    text = frame.to_csv(index=False, sep=";", decimal=",", na_rep="-200", lineterminator=";;\r\n")
    (tmp_path / "raw.csv").write_bytes(f"{text};;;;\r\n".encode())
    assert "-200 looks like a code" in mcr("impute", "raw.csv", "-o", "same.csv")[1]
    mcr("impute", "raw.csv", "--na", "-200", "-o", "raw_out.csv", *QUICK)
    mcr("impute", "in.csv", "-o", "out.csv", *QUICK)
    clean = (tmp_path / "out.csv").read_text().translate(str.maketrans(",.", ";,"))
    assert (tmp_path / "raw_out.csv").read_bytes() == f"{clean};;\n".replace(
        "\n", ";;\r\n"
    ).encode()


def test_apply_fills_a_small_file_as_impute_did(mcr, tmp_path):
    mcr("impute", "in.csv", "-o", "out.csv", "--save", "model.mcr", *QUICK)
    mcr("apply", "model.mcr", "in.csv", "-o", "again.csv")
    assert (tmp_path / "again.csv").read_text() == (tmp_path / "out.csv").read_text()
    (tmp_path / "new.csv").write_text("Kind,y,x,note\n,,1.5,=A1\ndown,17,-1,\n")
    assert mcr("apply", "model.mcr", "new.csv", "-o", "new.csv", "--overwrite")[0] == 0
    expected = r"Kind,y,x,note\nup,24\.(5|499\d),1\.5,=A1\ndown,17,-1,\n"
    assert re.fullmatch(expected, (tmp_path / "new.csv").read_text())


def test_no_gaps_gives_the_same_file_and_a_note(mcr, frame, tmp_path):
    frame.dropna().to_csv("whole.csv", index=False)
    status, printed = mcr("impute", "whole.csv", "-o", "out.csv")
    assert status == 0 and "has no gaps" in printed
    assert (tmp_path / "out.csv").read_bytes() == (tmp_path / "whole.csv").read_bytes()


def test_leave_bounds_and_group(mcr, frame):
    frame.assign(site=np.arange(60) % 4).to_csv("in.csv", index=False)
    options = "--leave", "kind", "--bounds", "y=19:21", "--group", "site"
    assert "Gaps left: 2, in kind" in mcr("impute", "in.csv", "-o", "out.csv", *options, *QUICK)[1]
    assert pd.read_csv("out.csv")["y"][40:].agg(["min", "max"]).tolist() == [19, 21]


@pytest.mark.parametrize(
    "text, options, message",
    [
        ("a,b\n1,2\n\n3,inf\n4,\n", (), "'b' has an infinite value (inf) at line 4"),
        ("a,a\n1,2\n3,4\n5,\n", (), "named 'a'"),
        ("", (), "It is empty"),
        ("a,b\n1,2\n3,\n", (), "2 rows in all"),
        (None, ("--bounds", "y"), "COLUMN=LOW:HIGH"),
        (None, ("--discrepancy", "sinkorn"), "Did you mean sinkhorn"),
        (None, ("--save", "in.csv"), "would be overwritten"),
        (None, ("--save", "absent/model.mcr"), "folder that exists"),
        ("a,a_filled\n1,2\n3,4\n,5\n", ("--mark",), "Rename"),
    ],
)
def test_bad_input_is_one_message_and_nothing_is_lost(mcr, tmp_path, text, options, message):
    if text is not None:
        (tmp_path / "in.csv").write_text(text)
    (tmp_path / "out.csv").write_text("old")
    status, printed = mcr("impute", "in.csv", "-o", "out.csv", *options)
    assert status == 1 and message in printed and "Traceback" not in printed
    assert (tmp_path / "out.csv").read_text() == "old"


def test_apply_refuses_what_is_no_model(mcr, tmp_path):
    (tmp_path / "model.mcr").write_text("text")
    assert "not an MCR model" in mcr("apply", "model.mcr", "in.csv", "-o", "out.csv")[1]


@pytest.mark.slow
def test_in_the_demo_mcr_pays_and_beats_both_peers(mcr):
    status, printed = mcr("demo")
    mean, iterative, off, on = map(float, re.findall(r"(\d\.\d\d) +\d+\.\d\n", printed))
    assert status == 0 and on < 0.98 * off and off < min(iterative, mean)


def test_air_quality_keeps_its_dialect_and_blank_rows(mcr, real_data, tmp_path):
    source = real_data / "sensors" / "AirQualityUCI.csv"
    assert mcr("impute", source, "--na", "-200", "-o", "out.csv", *QUICK)[0] == 0
    before, after = (
        re.split(b"[;\n]", path.read_bytes()) for path in (source, tmp_path / "out.csv")
    )
    changed = [(old, new) for old, new in zip(before, after, strict=True) if old != new]
    assert len(changed) == 16_701 and {old for old, _ in changed} == {b"-200", b"-200,0"}
    assert all(re.fullmatch(rb"-?\d+(,\d+)?", new) for _, new in changed)


def test_adult_gets_its_categories_filled(mcr, real_data):
    source = real_data / "tables" / "adult.csv"
    assert mcr("impute", source, "--na", "?", "-o", "out.csv", *QUICK)[0] == 0
    assert set(pd.read_csv("out.csv")[" occupation"]) == set(pd.read_csv(source)[" occupation"]) - {
        " ?"
    }


def test_nhanes_keeps_none_and_flags_children(mcr, real_data):
    source, whole = Path("fifth.csv"), real_data / "tables" / "NHANESraw.csv.gz"
    source.write_bytes(b"\n".join(gzip.decompress(whole.read_bytes()).splitlines()[::5]))
    mcr("impute", source, "-o", "out.csv", "--mark", "--leave", "nBabies", *QUICK)
    before, after = (pd.read_csv(p, keep_default_na=False, dtype=str) for p in (source, "out.csv"))
    assert (after["Depressed"][before["Depressed"] == "None"] == "None").all()
    assert after["nBabies"].equals(before["nBabies"])
    assert set(after["Education_extrapolated"][before["Age"].astype(int) < 15]) == {"True"}


def test_draws_intervals_and_a_report(mcr, frame, tmp_path):
    frame["y"] += np.random.default_rng(1).normal(size=60).round(2)
    frame.to_csv("in.csv", index=False, sep=";", decimal=",")
    options = "--draws", 2, "--intervals", "--coverage", 0.8, "--report", "report.html", *QUICK
    assert mcr("impute", "in.csv", "-o", "out.csv.gz", *options)[0] == 0
    filled, first, second = (
        pd.read_csv(f"out{part}.csv.gz", sep=";", decimal=",")
        for part in ("", ".draw-1", ".draw-2")
    )
    assert filled.columns[3:].tolist() == ["y_lower", "y_upper", "kind_p_up", "kind_p_down"]
    assert filled.eval("y_lower < y < y_upper").tolist() == frame["y"].isna().tolist()
    assert filled.eval("kind_p_up + kind_p_down").dropna().round(3).to_dict() == {3: 1, 6: 1}
    assert first.notna().all(axis=None) and first["y"][:40].equals(second["y"][:40])
    assert (first["y"][40:] != second["y"][40:]).all()
    assert "in.csv" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("name", ["out.xlsx", "out.parquet"])
def test_intervals_in_other_formats(mcr, name):
    assert mcr("impute", "in.csv", "-o", name, "--intervals", *QUICK)[0] == 0
    filled = pd.read_excel(name, engine="openpyxl") if "xlsx" in name else pd.read_parquet(name)
    assert filled["y_upper"].dtype == float and filled["y_upper"].count() == 20


@pytest.mark.slow
def test_a_small_table_is_filled_saved_and_drawn_without_torch(tmp_path):
    (tmp_path / "in.csv").write_text("x,y\n" + "".join(f"{n},{n % 7 or ''}\n" for n in range(100)))
    program = (
        "import atexit, sys; from mcr_core.cli import main;"
        "atexit.register(lambda: print({'torch', 'matplotlib'} & set(sys.modules))); main()"
    )
    for command in ("impute in.csv --save m.mcr --draws 1", "apply m.mcr in.csv --intervals"):
        arguments = [sys.executable, "-c", program, *command.split(), "-o", "out.csv"]
        assert subprocess.check_output(arguments, cwd=tmp_path, text=True).endswith("set()\n")
