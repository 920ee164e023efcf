import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from hypothesis import given, settings, strategies as st
from pandas.testing import assert_frame_equal

from mcr_core import MCRError
from mcr_tabular import TableImputer
from mcr_tabular.files import formats
from mcr_tabular.model import TableModel
from mcr_tabular.partitions import Blocks

pytestmark = pytest.mark.filterwarnings("ignore::mcr_core.MCRWarning")


def people(n_rows):
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, n_rows))
    frame = pd.DataFrame({"x": x, "z": z, "y": 2 * x - z + rng.normal(size=n_rows)})
    frame["kind"] = pd.Series(np.where(x + rng.normal(size=n_rows) > 0, "up", "down"), dtype=object)
    frame["y"] = frame["y"].mask(rng.random(n_rows) < 0.4)
    frame["kind"] = frame["kind"].mask(rng.random(n_rows) < 0.1)
    return frame.set_axis(np.arange(n_rows) * 3)


def split(frame, count):
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_pandas(frame, npartitions=count)


def linear(**options):
    return TableImputer("regression", random_state=0, **options)


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(formats, "part_rows", lambda width: 700)
    monkeypatch.setattr("mcr_core.data.dataset.MAX_ROWS", 400)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 9), min_size=1, max_size=4), st.integers(1, 8))
def test_blocks_go_by_position_and_come_back_in_the_partitions(lengths, size):
    frame = pd.DataFrame({"x": np.arange(sum(lengths)) ** 2.0})
    ends = np.cumsum(lengths)
    parts = [frame.iloc[end - length : end] for end, length in zip(ends, lengths, strict=True)]

    blocks = Blocks(dd.from_delayed(list(map(dask.delayed, parts)), frame[:0]), size)
    [result] = blocks.apply(lambda rows, number: [rows + number], 1)
    assert_frame_equal(result.compute(), frame.add(np.arange(len(frame)) // size, axis=0))
    assert result.map_partitions(len).compute().tolist() == lengths


def test_a_small_dask_frame_gives_what_pandas_gives():
    frame = people(300)
    lazy, eager = linear().fit(split(frame, 4)), linear().fit(frame)
    assert_frame_equal(lazy.errors_, eager.errors_)
    assert_frame_equal(lazy.transform(split(frame, 3)).compute(), eager.transform(frame))
    for ask in (lambda m, X: m.sample(X, 2), lambda m, X: m.predict_interval(X)):
        results = dask.compute(*ask(lazy, split(frame, 5)))
        for ours, theirs in zip(results, ask(eager, frame), strict=True):
            assert_frame_equal(ours, theirs)


def test_workers_and_partitions_do_not_change_the_result(small_parts, scheduler):
    frame = people(2000)

    def results(count):
        data = split(frame, count)
        data["kind"] = data["kind"].astype("category")  # each partition has its own categories
        model = linear().fit(data)
        assert model.errors_["gaps"].to_dict() == frame[["y", "kind"]].isna().sum().to_dict()
        found = dask.compute(model.transform(data), *model.sample(data, 2))
        return [each.astype({"kind": object}) for each in found]

    alone = results(1)
    with Client(scheduler):
        shared = results(7)
    assert_frame_equal(alone[0], shared[0], rtol=1e-12)
    for ours, theirs in zip(alone[1:], shared[1:], strict=True):
        assert_frame_equal(ours, theirs, check_exact=True)
        assert_frame_equal(ours.where(frame.notna()), frame)
        assert ours.notna().all(axis=None)
    assert not alone[1].equals(alone[2])


def test_transform_reads_nothing_until_it_is_computed():
    frame, read = people(100), []

    def load(part):
        read.append(part)
        return frame.iloc[part * 50 : part * 50 + 50]

    filled = linear().fit(frame).transform(dd.from_map(load, [0, 1], meta=frame[:0]))
    assert not read
    assert filled.partitions[1].compute().notna().all(axis=None)
    assert read == [1]


def test_both_limits_come_from_one_call(monkeypatch):
    frame, calls, limits = people(100), [], TableModel.limits
    both = linear().fit(frame).predict_interval(split(frame, 2))
    monkeypatch.setattr(TableModel, "limits", lambda *given: calls.append(1) or limits(*given))
    dask.compute(*both)
    assert len(calls) == 2


def test_rare_levels_and_patterns_are_learned_from(small_parts):
    frame = people(4000)
    frame.iloc[1234, 3] = "sideways"
    frame.iloc[2345, 0] = np.nan
    model = linear().fit(split(frame, 3))
    assert len(model.model_.known) <= 400
    assert "sideways" in model.schema_.columns[3].levels
    assert np.isnan(model.model_.known[:, 0]).any()


def test_a_scarce_columns_regression_is_that_of_all_rows(monkeypatch):
    monkeypatch.setattr(formats, "part_rows", lambda width: 25_000)
    monkeypatch.setattr("mcr_core.data.dataset.MAX_ROWS", 3000)
    frame = people(60_000).drop(columns="kind")
    frame.iloc[::2, 2] = np.nan
    known, gaps = frame.dropna(), frame["y"].isna()
    slopes = np.linalg.lstsq(known[["x", "z"]].assign(one=1), known["y"])[0]
    exact = frame[["x", "z"]].assign(one=1) @ slopes
    for data in (frame, split(frame, 3)):
        filled = linear().fit(data).transform(frame)["y"]
        assert (filled - exact)[gaps].std() < 0.005  # The sample alone would be off by 0.03.


def test_groups_are_filled_whole_across_partitions(small_parts):
    frame = people(1500).drop(columns="kind").assign(person=np.arange(1500) % 100)
    frame["height"] = (frame["person"] * 1.37).mask(np.random.default_rng(1).random(1500) < 0.7)
    model = linear().fit(split(frame, 2), groups="person")
    assert_frame_equal(model.transform(split(frame, 4)).compute(), model.transform(frame))
    ours, theirs = (model.sample(split(frame, count), 1)[0].compute() for count in (1, 5))
    assert_frame_equal(ours, theirs, check_exact=True)
    assert (ours.groupby("person")["height"].nunique() == 1).all()


def test_the_stated_error_counts_on_whole_groups(small_parts):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"person": np.arange(4000) % 500, "x": rng.normal(size=4000)})
    truth = frame["x"] + rng.normal(0, 2, 500)[frame["person"]] + rng.normal(0, 0.5, 4000)
    frame["y"] = truth.mask(rng.random(4000) < 0.2)
    model = linear().fit(split(frame, 3), groups="person")
    error = (model.transform(frame)["y"] - truth)[frame["y"].isna()].std()
    assert error < 0.7 and model.errors_["error"]["y"] == pytest.approx(error, rel=0.2)


def test_mistakes_are_named_at_once():
    frame = people(100)
    with pytest.raises(MCRError, match="a column's name"):
        linear().fit(split(frame, 2), groups=np.arange(100))
    with pytest.raises(MCRError, match="absent: x"):
        linear().fit(frame).sample(split(frame.drop(columns="x"), 2))
