"""The settings that every domain shares."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from numpy.testing import assert_array_equal

from mcr_core import MCRError, PenalisedNetwork, create
from mcr_core.registry.discovery import plugins
from mcr_singlecell import CellImputer

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning:mudata")

PLUGIN = """
from sklearn.impute import KNNImputer
from mcr_core import Imputer, Record, hookimpl

MCR_API_VERSION = 1
MCR_DEFAULT_CANDIDATES = {"cells": ["nearby"]}

class Nearby(Imputer):
    def fit(self, X, y=None):
        self.model_ = KNNImputer().fit(X)
        return self

    def transform(self, X):
        return self.model_.transform(X)

@hookimpl
def mcr_components():
    yield Record("imputer", "nearby", "nearby_cells:Nearby", "Neighbours")
"""


@pytest.fixture
def third_party(tmp_path, monkeypatch):
    (tmp_path / "nearby_cells.py").write_text(PLUGIN)
    (info := tmp_path / "nearby_cells-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: nearby_cells\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[mcr]\nnearby = nearby_cells\n")
    monkeypatch.syspath_prepend(tmp_path)
    plugins.cache_clear()
    yield
    sys.modules.pop("nearby_cells", None)
    plugins.cache_clear()


@pytest.mark.slow
def test_a_third_partys_imputer_is_a_candidate(third_party, cells, agreement):
    assert "nearby" in CellImputer("rna", "protein").fit(cells).report_.candidate_errors
    named = CellImputer("rna", "protein", candidates=["constant", create("imputer", "nearby")])
    assert agreement(named.fit_transform(cells), "protein") > 0.6
    assert named.report_.weights["nearby"] > 0.3


def test_the_penalty_runs_only_if_screened_in_or_asked_for(cells, fitted):
    assert (
        PenalisedNetwork.PENALISED in fitted.report_.skipped
        and "Measure consistency" not in fitted.summary()
    )
    asked = CellImputer("rna", "protein", candidates=["constant"], weight=0.03).fit(cells)
    assert PenalisedNetwork.PENALISED in asked.fitted_.settings["blend_weights"]
    assert "share" in asked.fitted_.settings["mcr_gain"]


def test_a_spent_budget_leaves_the_first_candidate(cells):
    model = CellImputer("rna", "protein", time_budget=1e-6).fit(cells)
    assert model.report_.weights == {"regression": pytest.approx(1)}
    assert "lack of time" in model.summary()


@pytest.mark.slow
def test_threads_do_not_change_the_result(cells, fitted):
    def fill(n_jobs):
        imputer = CellImputer("rna", "protein", batch_key="batch", n_jobs=n_jobs)
        return imputer.fit_transform(cells).X

    with ThreadPoolExecutor(2) as pool:
        for values in pool.map(fill, [None, 2]):
            assert_array_equal(values, fitted.transform(cells).X)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"candidates": ["regresion"]}, "Did you mean regression"),
        ({"candidates": ["cells"]}, "not 'cells'"),
        ({"candidates": ["constant"], "method": "multivi"}, "left out for 'multivi'"),
        ({"time_budget": 0}, "seconds above 0"),
        ({"n_jobs": 0}, "number of threads"),
    ],
)
def test_bad_settings_are_refused_before_any_data_are_read(settings, message):
    with pytest.raises(MCRError, match=message):
        CellImputer(**settings).fit(None)
