"""SPSS's WEIGHT BY. The header holds it at byte 76, counted in records of 8 bytes a case."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from mcr_tabular.files import write_table
from mcr_tabular.files.reading import read_table
from mcr_tabular.files.writing import TableWriter

WEIGHT_INDEX = slice(76, 80)


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def survey(path, index, town="Aberystwyth"):
    columns = {
        "town": [town, "Ayr", ""],
        "design_score": [1.5, None, 9],
        "design_weight": [0.5, 1.0, 2.5],
        "age": [30.0, 41.0, 58.0],
    }
    pyreadstat.write_sav(
        pd.DataFrame(columns),
        path,
        compress=path.endswith(".zsav"),
        column_labels={"town": "Place", "design_score": "Points"},
        missing_ranges={"design_score": [{"lo": 8, "hi": 9}, -1]},
    )
    set_weight_index(path, index)
    return read_table(path)


def set_weight_index(path, index):
    content = bytearray(Path(path).read_bytes())
    content[WEIGHT_INDEX] = index.to_bytes(4, "little")
    Path(path).write_bytes(content)


def weight_index(path):
    return int.from_bytes(Path(path).read_bytes()[WEIGHT_INDEX], "little")


@pytest.mark.parametrize("source", ["in.sav", "in.zsav"])
@pytest.mark.parametrize("target", ["out.sav", "out.zsav"])
def test_the_weight_is_kept_though_a_fill_moves_its_record(source, target):
    table = survey(source, 4)  # The town's 11 bytes take two records,
    assert table.source.weight == "design_weight"
    write_table(table, table.frame.fillna({"town": "Kingston upon Hull"}), target)
    assert weight_index(target) == 5  # and its 18 take three.
    assert pyreadstat.read_sav(target)[0]["design_weight"].tolist() == [0.5, 1.0, 2.5]


def test_the_long_form_is_weighted_after_text_in_several_segments():
    # 300 bytes are a segment of 255 in 32 records, and one of 48 in 6.
    table = survey("in.sav", 40, town="x" * 300)
    assert table.source.weight == "design_weight"
    with TableWriter(Path("long.sav")) as writer:
        for draw in range(3):
            writer.write(table, table.frame.assign(Imputation_=draw))
    assert read_table("long.sav").source.weight == "design_weight"


def test_an_unweighted_file_stays_so():
    table = survey("in.sav", 0)
    write_table(table, table.frame, "out.sav")
    assert weight_index("out.sav") == 0
    assert not table.notes


def test_another_package_gets_the_weight_as_a_plain_variable():
    table = survey("in.sav", 4)
    write_table(table, table.frame, "out.dta")
    assert pd.read_stata("out.dta")["design_weight"].tolist() == [0.5, 1.0, 2.5]


@pytest.mark.slow
def test_the_command_weights_its_draws_and_its_long_form(mcr):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.uniform(1, 3, (40, 3)), columns=["x", "w", "y"])
    pyreadstat.write_sav(frame.assign(y=frame["y"].mask(frame.index < 5)), "in.sav")
    set_weight_index("in.sav", 2)
    quick = "--imputer", "regression", "--draws", 2
    assert mcr("impute", "in.sav", "-o", "a.sav", *quick)[0] == 0
    assert mcr("impute", "in.sav", "-o", "b.sav", *quick, "--long", "long.zsav")[0] == 0
    for name in ("a.sav", "a.draw-1.sav", "a.draw-2.sav", "long.zsav"):
        assert read_table(name).source.weight == "w"
