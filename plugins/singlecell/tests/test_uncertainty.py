"""Stated errors, intervals and draws, against cells that the model never saw."""

import numpy as np
import pytest
from mudata import MuData
from numpy.testing import assert_allclose, assert_array_equal

from mcr_core import MCRError, MCRWarning, load
from mcr_singlecell import CellImputer, simulate

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning:mudata")
PAIRED = 250
QUICK = {"candidates": ["regression"], "weight": 0}


@pytest.fixture(scope="module", params=["rna protein", "protein rna", "rna atac"])
def case(request):
    """A model, new cells, their true values, and a way to the scale that is scored."""
    source, target = request.param.split()
    whole = simulate(900, 900)
    shown = MuData({source: whole[source][:400].copy(), target: whole[target][:PAIRED].copy()})
    model = CellImputer(source, target, candidates=["regression"]).fit(shown)
    counts = whole[target].X[400:].toarray()
    truth, scale = (np.sign(counts), np.asarray) if target == "atac" else (counts, np.log1p)
    return model, whole[source][400:].copy(), truth, scale


def test_the_stated_error_is_the_real_one(case):
    model, new, truth, scale = case
    squares = np.square(scale(model.transform(new).X) - scale(truth))
    assert model.error_ == pytest.approx(np.sqrt(squares.mean()), rel=0.05)
    ratios = model.report_.errors / np.sqrt(squares.mean(axis=0))
    assert np.median(np.abs(ratios - 1)) < 0.1
    relative = np.sqrt(squares.mean() / scale(truth).var(axis=0).mean())
    assert model.report_.relative_error == pytest.approx(relative, rel=0.1)
    assert f"{model.error_:.4g} (+/- " in model.summary()


@pytest.mark.parametrize("coverage", [0.6, 0.9])
def test_intervals_hold_their_share(case, coverage):
    model, new, truth, _ = case
    lower, upper = (side.X for side in model.predict_interval(new, coverage))
    held = np.mean((lower <= truth) & (truth <= upper))
    if model.target == "atac":  # a value of 0 or 1 allows no exact share
        assert coverage <= held < 1
    else:
        assert held == pytest.approx(coverage, abs=0.03)


def test_draws_vary_as_measured_values_do(case):
    model, new, truth, scale = case
    fills, (first, second) = scale(model.transform(new).X), (d.X for d in model.sample(new, 2))
    assert (first % 1 == 0).all() and first.min() >= 0 and (first != second).any()
    assert scale(first).mean() == pytest.approx(scale(truth).mean(), rel=0.05)
    assert np.std(scale(first) - fills) == pytest.approx(np.std(scale(truth) - fills), rel=0.15)


def test_each_value_has_its_own_error(case):
    model, new, truth, scale = case
    squares = np.square(scale(model.transform(new).X) - scale(truth)).ravel()
    stated = np.square(model.predict_error(new, log1p=True).X).ravel()
    halves = np.array_split(np.argsort(stated), 2)
    for half in halves:
        assert stated[half].mean() ** 0.5 == pytest.approx(squares[half].mean() ** 0.5, rel=0.15)
    assert squares[halves[1]].mean() > squares[halves[0]].mean()
    in_units = np.square(model.transform(new).X - truth).mean(axis=0)
    ratios = np.sqrt(np.square(model.predict_error(new).X).mean(axis=0) / in_units)
    assert np.median(ratios) == pytest.approx(1, abs=0.25)


def test_measured_values_are_kept_in_draws_and_limits(cells, fitted):
    wanted = ["protein_5", "protein_2"]
    shuffled = MuData({"rna": cells["rna"], "protein": cells["protein"][::-1, ::-1].copy()})
    lower, upper = fitted.predict_interval(shuffled, features=wanted)
    for result in (lower, upper, *fitted.sample(shuffled, 1, features=wanted)):
        assert_array_equal(result.X[:120], cells["protein"][:, wanted].X.toarray())
    assert (lower.X < upper.X)[120:].all()
    errors = fitted.predict_error(shuffled, features=wanted).X
    assert not errors[:120].any() and errors[120:].all()


def test_a_saved_model_keeps_its_errors_and_warns_of_unlike_cells(cells, fitted, tmp_path, recwarn):
    fitted.save(tmp_path / "model.mcr")
    model, new = load(tmp_path / "model.mcr"), cells["rna"]
    assert model.summary() == fitted.summary()
    assert_allclose(model.predict_interval(new)[1].X, fitted.predict_interval(new)[1].X)
    assert_array_equal(model.sample(new, 1)[0].X, fitted.sample(new, 1)[0].X)
    assert (model.sample(new, 1, random_state=1)[0].X != model.sample(new, 1)[0].X).any()
    assert not [warning for warning in recwarn if warning.category is MCRWarning]
    new.X = np.random.default_rng(0).binomial(new.X.toarray().astype(int), 0.2)
    with pytest.warns(MCRWarning, match="like the paired ones, and is expected to be"):
        model.transform(new)


def test_a_model_without_residuals_says_to_refit(cells, monkeypatch):
    monkeypatch.setattr("mcr_singlecell.model.MIN_HELD_OUT", 1000)
    model = CellImputer("rna", "protein", **QUICK).fit(cells)
    assert np.isnan(model.report_.errors).all() and "unknown" in model.summary()
    for method in (model.sample, model.predict_interval, model.predict_error):
        with pytest.raises(MCRError, match="refit"):
            method(cells)
