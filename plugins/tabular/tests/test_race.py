"""The default blend spends time only on the candidates and the blocks that can use it."""

import numpy as np
import pytest

from mcr_core import BlendImputer, HeldOut
from mcr_core.stacking.race import LOST_RACE, MIN_PROMISE, promise


def linear_table(rows=1500, width=6):
    rng = np.random.default_rng(0)
    return rng.normal(size=(rows, 1)) + 0.5 * rng.normal(size=(rows, width))


def holed(truth, rate=0.15):
    return np.where(np.random.default_rng(1).random(truth.shape) < rate, np.nan, truth)


def test_the_promise_of_a_trial_is_the_share_of_the_error_that_it_explains():
    signal, noise = np.random.default_rng(0).normal(size=(2, 200_000))
    cells = HeldOut(signal + 3 * noise, baseline=0.0, unit=np.arange(len(noise)))
    assert promise(cells, 0 * signal, 7 * signal) == pytest.approx(0.1, abs=0.005)


def test_a_trial_that_is_good_for_one_column_of_many_goes_on():
    truth, noise = np.random.default_rng(0).normal(size=(2, 30_000))
    group = np.arange(len(truth)) % 30
    cells = HeldOut(truth, baseline=0.0, unit=np.arange(len(truth)), group=group)
    assert promise(cells, 0 * truth, 3 * noise) < MIN_PROMISE
    assert promise(cells, 0 * truth, np.where(group == 0, truth, 3 * noise)) > MIN_PROMISE


def test_trees_lose_the_race_on_a_linear_table_unless_they_are_named():
    values = holed(linear_table())
    raced = BlendImputer(random_state=0).fit(values).report_
    assert raced.skipped["boosting"] == raced.skipped["extra-trees"] == LOST_RACE
    named = BlendImputer(["regression", "boosting"], None, random_state=0).fit(values).report_
    assert "boosting" in named.candidate_errors


def test_trees_win_it_where_one_column_is_a_step():
    truth = linear_table()
    truth[:, 0] = np.sign(np.sin(3 * truth[:, 1])) + 0.05 * truth[:, 0]
    assert "boosting" in BlendImputer(random_state=0).fit(holed(truth)).imputers_


@pytest.mark.parametrize("candidates, n_models", [(["default"], 1), (["kernel-ridge"], 2)])
def test_a_stray_gap_gets_a_model_of_its_own_only_from_a_named_candidate(candidates, n_models):
    values = linear_table(800, 4)
    values[:, 0] = np.sin(3 * values[:, 1])
    values[500:, 0] = values[0, 3] = np.nan
    blend = BlendImputer(candidates, None, random_state=0).fit(values)
    assert len(blend.imputers_["kernel-ridge"].models_) == n_models
