"""A fit's jobs in threads, in processes and on a cluster."""

import os
import pickle
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal
from threadpoolctl import ThreadpoolController, threadpool_info, threadpool_limits

from mcr_core import ArrayImputer, BlendImputer, checkpoints, cluster, run_jobs, threads_for
from mcr_tabular import TableImputer


def table(rows, seed=0):
    rng = np.random.default_rng(seed)
    x, y, noise = rng.normal(size=(3, rows))
    frame = pd.DataFrame({"x": x, "y": y, "z": x * y + noise / 5, "k": np.where(x > 0, "u", "v")})
    return frame.mask(rng.random(frame.shape) < 0.15)


def results(n_jobs):
    candidates = ["regression", "kernel-ridge", "extra-trees"]
    imputer = TableImputer(candidates=candidates, cv=2, n_sweeps=2, n_jobs=n_jobs, random_state=0)
    imputer.fit(table(120))
    draws = [draw for rows in (table(120), table(40, 1)) for draw in imputer.sample(rows, 2)]
    return pd.concat([imputer.transform(table(120)), *draws])


@pytest.fixture(scope="module")
def alone():
    return results(None)


@pytest.mark.parametrize(
    "backend",
    ["threading", *(pytest.param(name, marks=pytest.mark.slow) for name in ("loky", "dask"))],
)
def test_every_backend_gives_the_same_fills_and_draws(backend, alone, request):
    with ExitStack() as stack:
        if backend == "dask":
            stack.enter_context(cluster(request.getfixturevalue("scheduler")))
        stack.enter_context(joblib.parallel_config(backend))
        assert_frame_equal(results(2), alone, check_exact=True)


def test_candidates_are_fitted_on_the_cluster_unless_checkpoints_are_kept(scheduler, tmp_path):
    class Local(ArrayImputer):  # defined here, so that it is sent to the workers as it is
        def learn(self, data, rng):
            self.process_ = os.getpid()

        def fill(self, values):
            return np.full(values.shape, float(self.process_ != here))

    def fills_on_folds():
        blend = BlendImputer([Local()], None, n_jobs=2, random_state=0).fit(values)
        return np.nanmean(blend.held_out()[1])

    here, values = os.getpid(), table(60)[["x", "y"]].to_numpy()
    with cluster(scheduler), joblib.parallel_config("dask"):
        assert fills_on_folds() == pytest.approx(1, abs=1e-5)
        with checkpoints(tmp_path):
            assert fills_on_folds() == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_job_has_one_blas_thread_and_its_share_of_the_others(n_jobs):
    def threads():
        pools = {(pool["user_api"], pool["num_threads"]) for pool in threadpool_info()}
        return {pool for pool in pools if pool[0] != "scipy"}  # that of its Matrix Market reader

    with threadpool_limits(2):
        before = threads()
        for pools in list(run_jobs([threads] * 2, n_jobs)):
            assert pools == {("blas", 1), ("openmp", 2 // n_jobs)}
        assert threads() == before


@pytest.mark.skipif(sys.platform != "linux" or not torch.backends.mkl.is_available(), reason="MKL")
def test_the_limit_holds_for_a_torch_that_was_told_its_threads():
    def threads():
        return int(
            re.search(r"mkl_get_max_threads\(\) : (\d+)", torch.__config__.parallel_info())[1]
        )

    original = torch.get_num_threads()
    torch.set_num_threads(2)
    with threads_for(0):
        during = threads()
    after = threads()
    torch.set_num_threads(original)
    assert (during, after) == (1, 2)


def test_the_last_thread_to_end_lifts_the_limit_on_blas():
    pools = ThreadpoolController().select(user_api="blas")
    with ThreadPoolExecutor(
        1
    ) as thread:  # which sets limits, and ends without keeping a hold on them
        original = thread.submit(pools.limit, limits=2).result()
    first, last = threads_for(0), threads_for(0)
    with ThreadPoolExecutor(1) as thread:
        first.__enter__()
        thread.submit(last.__enter__).result()
        first.__exit__(None, None, None)
        during = {pool["num_threads"] for pool in pools.info()}
        thread.submit(last.__exit__, None, None, None).result()
        after = {pool["num_threads"] for pool in pools.info()}
    with original:
        assert (during, after) == ({1}, {2})


def test_a_fitted_table_is_shared_by_threads_and_pickled_after_drawing():
    imputer = TableImputer("regression", n_sweeps=2, random_state=0).fit(table(120))

    def outputs(model, part):
        rows = table(40, part)
        return pd.concat([model.transform(rows), *model.sample(rows, 2, part=part)])

    fresh, parts = pickle.loads(pickle.dumps(imputer)), range(1, 5)
    with ThreadPoolExecutor(4) as threads:
        shared = list(threads.map(outputs, [imputer] * 4, parts))
    for model in (fresh, pickle.loads(pickle.dumps(imputer))):
        for part in reversed(parts):
            assert_frame_equal(outputs(model, part), shared[part - 1], check_exact=True)
