"""Whatever Parquet holds comes back, from one file or from a folder of them."""

import datetime as dt
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings, strategies as st

from mcr_core import MCRError
from mcr_tabular.cli.scan import TableScan
from mcr_tabular.files import check_output, formats, write_table
from mcr_tabular.files.reading import TableFile, read_table
from mcr_tabular.schema import Schema

LAST, FIRST = dt.datetime(9999, 12, 31, 23, 59, 59, 999_999), dt.datetime(1, 1, 1)
# Three values of each type, with its extremes where it has them.
LEAVES = [
    pa.nulls(3),
    pa.array([True, False, True]),
    pa.array([-128, 0, 127], pa.int8()),
    pa.array([0, 2**63, 2**64 - 1], pa.uint64()),
    pa.array([-(2**63), 2**53 + 1, 2**63 - 1]),
    *(pa.array(np.array([-0.0, 0.1, 6e4], kind)) for kind in ("f2", "f4", "f8")),
    pa.array(map(Decimal, ["0.10", "-1", "9" * 36]), pa.decimal128(38, 2)),
    pa.array(map(Decimal, ["0.10", "-1", "9" * 60]), pa.decimal256(70, 2)),
    *(pa.array([" a ", "NA", ""], kind) for kind in (pa.string(), pa.string_view())),
    *(pa.array([b"\xff", b"a", b"\0"], kind) for kind in (pa.binary(1), pa.binary_view())),
    pa.array([FIRST.date(), LAST.date(), dt.date(2024, 2, 29)]),
    pa.array([FIRST, LAST, FIRST]),
    pa.array([1, -1, 2**62], pa.timestamp("ns", "Europe/Paris")),
    pa.array([0, 1, 86_399_999_999_999], pa.time64("ns")),
    pa.array([0, -1, 2**40], pa.duration("s")),
    pa.array([uuid.UUID(int=n).bytes for n in (0, 1, 2**127)], pa.uuid()),
    pa.array(["{}", '{"a": 1}', "null"], pa.json_()),
    pa.array([0, 1, 1], pa.bool8()),
    pa.array(pd.Series(pd.period_range("2024-01", periods=3, freq="M"))),
    pa.array(pd.Series(pd.interval_range(0, 3))),
    pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(12.0).reshape(3, 2, 2)),
    pa.array(["b", "a", "NA"]).dictionary_encode(),
]
OFFSETS = pa.array([0, 0, 1, 3], pa.int32())
NESTINGS = [
    lambda values: pa.ListArray.from_arrays(OFFSETS, values),
    lambda values: pa.LargeListArray.from_arrays(OFFSETS.cast(pa.int64()), values),
    lambda values: pa.FixedSizeListArray.from_arrays(values, 1),
    lambda values: pa.MapArray.from_arrays(OFFSETS, pa.array(["a", "b", "c"]), values),
    lambda values: pa.StructArray.from_arrays([values], ["a"], mask=pa.array([False, True, False])),
]


def check_passed_through(folder, columns):
    """Through the command's own steps, but for the model."""
    fields = [pa.field(f"c{n}", c.type, metadata={"unit": "m"}) for n, c in enumerate(columns)]
    schema = pa.schema([("x", pa.float64()), *fields], metadata={"origin": "lab"})
    pq.write_table(pa.table([[0.5, None, 2.5], *columns], schema=schema), folder / "in.parquet")
    scan = TableScan(TableFile(folder / "in.parquet"), 0, folder)
    model, [part] = Schema.infer(scan.sample.frame, []), scan.parts
    guesses = np.full_like(model.encode(part.frame), np.nan)
    guesses[:, 0] = 1.5
    write_table(part, model.decode(part.frame, guesses), folder / "out.parquet")
    before, after = (pq.read_table(folder / name) for name in ("in.parquet", "out.parquet"))
    assert after.schema.equals(before.schema, check_metadata=True)
    assert after.equals(before.set_column(0, "x", [[0.5, 1.5, 2.5]]))
    return model


@pytest.mark.filterwarnings("ignore:No value to learn from")
def test_every_arrow_type_passes_through(tmp_path):
    model = check_passed_through(tmp_path, LEAVES)
    extensions = [n for n, c in enumerate(LEAVES) if isinstance(c.type, pa.BaseExtensionType)]
    assert {f"c{n}" for n in extensions} <= set(model.passed)


@pytest.mark.filterwarnings("ignore:No value to learn from")
@pytest.mark.slow
@settings(max_examples=15)
@given(st.lists(st.sampled_from(NESTINGS), min_size=1, max_size=3))
def test_every_nesting_of_every_type_passes_through(tmp_path_factory, nestings):
    columns = LEAVES
    for nest in nestings:
        columns = [nest(column) for column in columns]
    columns = list(filter(survives_arrow, columns))
    assert len(columns) > len(LEAVES) / 2
    check_passed_through(tmp_path_factory.mktemp("nested"), columns)


def survives_arrow(column):
    """Arrow itself cannot write or read a few nestings, so no user has them in a file."""
    try:
        pq.write_table(pa.table({"c": column}), sink := pa.BufferOutputStream())
        return pq.read_table(sink.getvalue()).num_rows
    except (pa.ArrowException, OSError):
        return False


def test_uuids_and_json_as_text(tmp_path):
    pq.write_table(pa.table({"id": LEAVES[19], "doc": LEAVES[20]}), tmp_path / "in.parquet")
    table = read_table(tmp_path / "in.parquet")
    write_table(table, table.frame, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().split()[1] == f"{uuid.UUID(int=0)},{{}}"
    assert pd.factorize(table.frame["id"])[0].tolist() == [0, 1, 2]  # as --group does


def test_int96_keeps_far_years_and_nanoseconds(tmp_path):
    stored = pa.table(
        {
            "until": [LAST, FIRST, None],
            "at": pa.array([1, 1_700_000_000_123_456_789, None], pa.timestamp("ns")),
            "history": [[LAST], [], None],
        }
    )
    pq.write_table(stored, tmp_path / "in.parquet", use_deprecated_int96_timestamps=True)
    table = read_table(tmp_path / "in.parquet")
    write_table(table, table.frame, tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet").to_pydict() == stored.to_pydict()


def test_int96_with_far_years_and_nanoseconds_in_one_column_is_refused(tmp_path):
    path, stored = tmp_path / "in.parquet", pa.table({"at": pa.array([1], pa.timestamp("ns"))})
    pq.write_table(stored, path, use_deprecated_int96_timestamps=True, compression="none")
    julian_days = (day.to_bytes(4, "little") for day in (2_440_588, 5_373_484))  # 1970 and 9999
    path.write_bytes(path.read_bytes().replace(*julian_days))
    with pytest.raises(MCRError, match="'at' has both nanoseconds and years"):
        read_table(path)


@pytest.mark.parametrize("levels", [["low", "mid", "high"], [10, 20, 30]])
def test_a_dictionary_is_a_category_and_stays_a_dictionary(tmp_path, monkeypatch, levels):
    grades = pd.Categorical.from_codes([2, 2, -1, 1, 0, -1], levels, ordered=True)
    pd.DataFrame({"x": range(6), "grade": grades}).to_parquet(tmp_path / "in.parquet")
    table = read_table(tmp_path / "in.parquet")
    write_table(table, table.frame.fillna({"grade": levels[1]}), tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet")["grade"].to_pylist()[2] == levels[1]
    again = read_table(tmp_path / "out.parquet").frame["grade"]
    pd.testing.assert_extension_array_equal(again.array, grades.fillna(levels[1]))
    monkeypatch.setattr(formats, "part_rows", lambda width: 2)
    sample = TableScan(TableFile(tmp_path / "in.parquet"), 0, tmp_path).sample.frame
    pd.testing.assert_extension_array_equal(sample["grade"].array, grades)


@pytest.fixture
def folder(tmp_path):
    files = {
        "year=2024/month=10/zip=01234": {"x": [3.5, None], "new": ["a", "b"]},
        "year=2024/month=2/zip=S%C3%A3o%2F1": {"x": [2]},
        "year=2023/month=__HIVE_DEFAULT_PARTITION__/zip=5": {"x": [1.5]},
    }
    for name, columns in files.items():
        (tmp_path / "data" / name).mkdir(parents=True)
        pq.write_table(pa.table(columns), tmp_path / "data" / name / "part-0.parquet")
    (tmp_path / "data" / "_SUCCESS").touch()
    return tmp_path / "data"


def test_a_partitioned_folder_is_one_table(folder, tmp_path, monkeypatch):
    table = read_table(folder)
    write_table(table, table.frame.fillna({"x": 4.5}), tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet").to_pydict() == {
        "x": [1.5, 2, 3.5, 4.5],
        "new": [None, None, "a", "b"],
        "year": [2023, 2024, 2024, 2024],
        "month": [None, 2, 10, 10],
        "zip": ["5", "São/1", "01234", "01234"],
    }
    monkeypatch.setattr(formats, "part_rows", lambda width: 2)
    assert [len(part.frame) for part in TableFile(folder).read(in_parts=True)] == [2, 2]


def test_folders_that_are_refused(folder, tmp_path):
    with pytest.raises(MCRError, match="part of the input"):
        check_output(folder / "filled.parquet", read_table(folder))
    pq.write_table(pa.table({"x": ["text"]}), folder / "odd.parquet")
    with pytest.raises(MCRError, match=r"files disagree .*x"):
        read_table(folder)
    (folder / "_delta_log").mkdir()
    with pytest.raises(MCRError, match="Delta table"):
        read_table(folder)
    with pytest.raises(MCRError, match="no Parquet files"):
        read_table(folder / "_delta_log")
