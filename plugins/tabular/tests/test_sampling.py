from functools import reduce
from itertools import pairwise
from operator import add

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from mcr_core import Dataset, StreamedRegression
from mcr_tabular.large.census import Census, lowest_ranked


def chosen(known, levels, cuts=(), groups=None):
    spans = list(pairwise([0, *sorted(cuts), len(known)]))
    parts = [
        {
            "known": known[start:stop],
            "levels": {"kind": levels[start:stop]},
            "offset": start,
            "groups": None if groups is None else groups[start:stop],
        }
        for start, stop in spans
    ]
    census = reduce(add, (Census.count(**part, seed=0) for part in parts))
    pieces = [
        (np.arange(*span), census.ranks(**part)) for span, part in zip(spans, parts, strict=True)
    ]
    return lowest_ranked(pieces, census.size, np.concatenate)[0]


@pytest.fixture(autouse=True, scope="module")
def small_sample():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mcr_core.data.dataset.MAX_ROWS", 400)
        yield


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 99), st.lists(st.integers(0, 5000), max_size=4))
def test_every_pattern_and_level_is_sampled_however_the_table_is_cut(seed, cuts):
    rng = np.random.default_rng(seed)
    known = rng.random((5000, 4)) > [0, 0.001, 0.02, 0.6]
    levels = rng.geometric(0.5, 5000)
    rows = chosen(known, levels, cuts)
    assert rows.tolist() == chosen(known, levels).tolist()
    assert len(rows) == 400
    assert set(levels[rows]) == set(levels)
    assert set(map(tuple, known[rows])) == set(map(tuple, known))


def test_the_rows_that_know_a_scarce_column_are_kept_and_the_others_are_random():
    known = np.column_stack([np.ones(20_000, bool), np.arange(20_000) % 200 == 0])
    rows = chosen(known, np.zeros(20_000, int))
    assert (len(rows), known[rows, 1].sum()) == (400, 100)
    assert rows[~known[rows, 1]].mean() == pytest.approx(10_000, abs=1000)


def test_summed_statistics_give_the_moments_of_all_rows():
    rng = np.random.default_rng(0)
    values = rng.uniform(size=(50_000, 3)) @ rng.normal(size=(3, 3))
    regressions = StreamedRegression(Dataset.prepare(values[:300], (), None, rng))
    sums = zip(*map(regressions.sums, np.split(values, [7, 7, 20_000])), strict=True)
    model = regressions.model([reduce(add, terms) for terms in sums])
    scaled = model.standardise(values)
    np.testing.assert_allclose(model.gaussian.mean, scaled.mean(axis=0), atol=1e-10)
    np.testing.assert_allclose(model.gaussian.covariance, np.cov(scaled.T), atol=1e-3)


@pytest.mark.parametrize(("size", "taken"), [(8, 8), (1000, 50)])
def test_small_groups_are_sampled_whole_and_large_ones_in_part(size, taken):
    rng = np.random.default_rng(0)
    known, levels = rng.random((40_000, 2)) > [0, 0.05], np.zeros(40_000, int)
    groups = rng.permutation(40_000) // size + 1
    rows = chosen(known, levels, [777, 20_000], groups)
    assert rows.tolist() == chosen(known, levels, (), groups).tolist()
    counts = np.bincount(groups[rows])[groups[rows]]
    assert len(rows) == 400 and np.median(counts) == pytest.approx(taken, rel=0.2)
