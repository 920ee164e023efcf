import numpy as np
import pytest
from sklearn.model_selection import TimeSeriesSplit

from mcr_core import Dataset, MCRError
from mcr_core.data.gaps import Gaps
from mcr_core.data.shift import shift_test
from mcr_core.data.splitters import folds


def test_blocks_are_found_despite_stray_gaps():
    missing = np.random.default_rng(0).random((2000, 8)) < 0.01
    missing[:, :2] = False
    missing[300:, [2, 3, 5]] = True
    missing[::3, 6:] = True
    assert [b.tolist() for b in Gaps.find(missing, ()).blocks] == [[2, 3, 5], [6, 7], [4]]


def test_hidden_rows_lack_other_columns_as_often_as_the_real_ones():
    rng = np.random.default_rng(0)
    missing = rng.random((20_000, 3)) < 0.3
    missing[:, 1] = rng.random(20_000) < np.where(missing[:, 0], 0.7, 0.1)
    values = np.where(missing, np.nan, 1.0)[~missing[:, 0]]
    hidden = Gaps.find(missing, ()).hide(values, np.array([0]), rng)
    np.testing.assert_allclose(np.isnan(hidden).mean(axis=0), [1, 0.7, 0.3], atol=0.02)


def dataset(values, groups=None):
    return Dataset.prepare(values, (), groups, np.random.default_rng(0))


def test_folds_share_the_complete_rows_evenly(block):
    held_out = [rows for _, rows in folds(dataset(block[1]), 5, np.random.default_rng(0))]
    assert [(rows < 150).sum() for rows in held_out] == [30] * 5
    assert sorted(np.concatenate(held_out)) == list(range(400))


def test_folds_keep_groups_whole(block):
    groups = np.arange(400) % 7
    splits = list(folds(dataset(block[1], groups), 5, np.random.default_rng(0)))
    assert len(splits) == 5
    assert all(not set(groups[training]) & set(groups[held_out]) for training, held_out in splits)
    with pytest.raises(MCRError, match="one group"):
        next(folds(dataset(block[1], np.zeros(400)), 5, np.random.default_rng(0)))


def test_a_splitter_for_time_gives_its_latest_fold_first(block):
    training, held_out = next(
        folds(dataset(block[1]), TimeSeriesSplit(3), np.random.default_rng(0))
    )
    assert (training.max(), held_out.min(), held_out.max()) == (299, 300, 399)


def test_a_huge_table_is_sampled_but_keeps_its_scarce_rows():
    values = np.random.default_rng(0).normal(size=(300_000, 2))
    values[100:, 1] = np.nan
    sample = dataset(values).values
    assert (len(sample), np.isfinite(sample[:, 1]).sum()) == (50_000, 100)


def test_the_shift_test_holds_its_level_and_has_power():
    rng = np.random.default_rng(0)

    def p_value(shift):
        return shift_test(rng.normal(size=(20, 3)), rng.normal(size=(30, 3)) + shift, rng)

    assert 0.04 < np.mean([p_value(0) < 0.1 for _ in range(200)]) < 0.17
    assert p_value(1.5) == 1 / 2000
