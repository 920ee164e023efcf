import numpy as np
import pandas as pd
import pytest

from mcr_tabular.files import formats, splitting, text

QUICK = ("--imputer", "regression")


@pytest.fixture(autouse=True)
def frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    x = rng.normal(size=200).round(2)
    table = pd.DataFrame(
        {
            "x": x,
            "y": (3 * x + 20 + rng.normal(size=200)).round(2),
            "count": pd.array(rng.integers(9, size=200)),
            "kind": np.where(x > 0, "up", "down"),
            "note": [f'é "{i}",\r\nmore' for i in range(200)],
        }
    )
    table.loc[:69, "y"] = table.loc[[3, 150], "count"] = table.loc[120:, "kind"] = None
    table.to_csv("in.csv", index=False)
    table.astype({"kind": "category"}).to_parquet("in.parquet", row_group_size=70)
    return table


@pytest.fixture
def cut(monkeypatch):
    """Make parts of some 50 rows, out of chunks that end anywhere in a cell or a character."""

    def shrink():
        for module, name, value in [
            (formats, "PART_CELLS", 1),
            (formats, "MIN_PART_ROWS", 50),
            (text, "BATCH_CELLS", 30),
            (text, "CHUNK_BYTES", 301),
            (splitting, "MAX_QUOTED", 60),
        ]:
            monkeypatch.setattr(module, name, value)

    return shrink


def read(name):
    readers = {"csv": pd.read_csv, "parquet": pd.read_parquet, "xlsx": pd.read_excel}
    return readers[name.rpartition(".")[2]](name)


@pytest.mark.parametrize("source", ["in.csv", "in.parquet"])
@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx"])
def test_parts_give_what_the_whole_gives(mcr, cut, monkeypatch, source, suffix):
    monkeypatch.setattr("mcr_core.data.dataset.MAX_ROWS", 80)
    whole = mcr("impute", source, "-o", f"whole.{suffix}", "--intervals", *QUICK)
    cut()
    parts = mcr("impute", source, "-o", f"parts.{suffix}", "--intervals", *QUICK)
    assert whole == (0, parts[1].replace("parts.", "whole."))
    pd.testing.assert_frame_equal(read(f"parts.{suffix}"), read(f"whole.{suffix}"))


def test_the_dialect_of_one_part_holds_for_all(mcr, cut, frame, tmp_path):
    frame["y"] = frame["y"].map("{:.2f} €".format, na_action="ignore").str.replace(".", ",")
    frame["count"] = frame["count"].astype(object).mask(frame.index == 199, "2,5")
    rows = frame.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n")
    (tmp_path / "in.csv").write_bytes(f"\ufeffTitle\r\n\r\n{rows}Total;1\r\n".encode())
    assert mcr("impute", "in.csv", "-o", "whole.csv", *QUICK)[0] == 0
    cut()
    assert mcr("impute", "in.csv", "-o", "parts.csv", *QUICK)[0] == 0
    assert (tmp_path / "parts.csv").read_bytes() == (tmp_path / "whole.csv").read_bytes()


def test_a_late_part_can_change_a_columns_type(mcr, cut, frame):
    frame["country"] = np.repeat(["NA", "US"], 100)
    frame["rooms"] = np.where(frame.index < 150, np.arange(200) % 3, "3+")
    frame.loc[0, "rooms"] = None
    frame.to_csv("in.csv", index=False)
    cut()
    printed = mcr("impute", "in.csv", "-o", "out.csv", *QUICK)[1]
    filled = pd.read_csv("out.csv", keep_default_na=False)
    assert "'rooms' changes type" in printed and filled["rooms"][0] in {"0", "1", "2", "3+"}
    assert filled["country"].equals(frame["country"])


@pytest.mark.parametrize("source, place", [("in.csv", "line 362"), ("in.parquet", "row 181")])
def test_a_late_fault_is_placed_before_any_learning(mcr, cut, frame, source, place):
    frame.loc[180, "x"] = np.inf
    frame.to_csv("in.csv", index=False), frame.to_parquet("in.parquet")
    cut()
    status, printed = mcr("impute", source, "-o", "out.csv")
    assert status == 1 and place in printed and "Learning" not in printed


def test_marks_and_draws_in_parts_over_the_input(mcr, cut, frame, tmp_path):
    with (tmp_path / "in.csv").open("a") as file:
        file.write(",,,,\n" * 150)
    cut()
    in_place = "in.csv", "-o", "in.csv", "--overwrite"
    assert mcr("impute", *in_place, "--mark", "--draws", 11, *QUICK)[0] == 0
    assert read("in.csv")["y_filled"][:200].tolist() == frame["y"].isna().tolist()
    draws = pd.concat([read(f"in.draw-{n:02}.csv")["y"][:200] for n in range(1, 12)], axis=1)
    n_distinct = draws.nunique(axis=1)
    assert n_distinct[70:].eq(1).all()
    assert (
        11 - n_distinct[:70]
    ).sum() <= 1  # With four decimals, one tie in 3,850 pairs is chance.


def test_too_many_columns_are_refused_at_the_header(mcr, monkeypatch):
    monkeypatch.setattr(formats, "MAX_COLUMNS", 4)
    for source in ("in.csv", "in.parquet"):
        assert "more than the limit of 4" in mcr("impute", source, "-o", "out.csv")[1]
