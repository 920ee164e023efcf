"""One contract for the estimators of all domains."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
import typer
import xarray as xr
from mudata import MuData
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from mcr_core import BlendImputer, MCRError, MCRImputer, Report, create, load
from mcr_core.registry import discovery, lookup
from mcr_grid import GridImputer
from mcr_image import Inpainter
from mcr_sensor import SensorFusion
from mcr_singlecell import CellImputer, simulate
from mcr_tabular import TableImputer

pytestmark = pytest.mark.filterwarnings("ignore::mcr_core.MCRWarning")

PLUGIN = """
import numpy as np
from mcr_core import ArrayImputer, Record, hookimpl

MCR_API_VERSION = 1
MCR_DEFAULT_CANDIDATES = dict.fromkeys({defaults}, ["nearest"])

@hookimpl
def mcr_components():
    yield Record("imputer", "nearest", "outside:Nearest", "The mean of the nearest whole rows")

class Nearest(ArrayImputer):
    domains = {domains}

    def learn(self, data, rng):
        self.rows_ = data.values[~np.isnan(data.values).any(axis=1)]

    def fill(self, values):
        distances = np.nansum((values[:, None] - self.rows_) ** 2, axis=2)
        return self.rows_[distances.argsort(axis=1)[:, :3]].mean(axis=1)
"""


def table():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 240)
    frame = pd.DataFrame({"x": x, "y": np.sign(np.sin(4 * x))}) + rng.normal(0, 0.02, (240, 2))
    return frame.assign(y=frame["y"].mask(rng.random(240) < 0.25))


def images():
    rng = np.random.default_rng(0)
    pixels = rng.uniform(0.2, 0.8, (4, 8, 8))[rng.integers(4, size=100)]
    pixels += rng.normal(0, 0.02, pixels.shape)
    pixels[80:, 4:] = np.nan
    return pixels


def grid():
    """Its dates are alike. No guess is made for its two levels, so a correction can gain."""
    rng = np.random.default_rng(0)
    values = np.sign(rng.normal(size=(8, 8))) + rng.normal(0, 0.02, (6, 8, 8))
    values[rng.random(values.shape) < 0.2] = np.nan
    return xr.DataArray(values, dims=("time", "y", "x"))


def small(predictor, **settings):
    return create("predictor", predictor, **settings)


# All but the grid have a network, so that torch's randomness is tested too.
DOMAINS = {
    "table": (table, TableImputer(BlendImputer(network=MCRImputer(max_steps=10)))),
    "image": (images, Inpainter(small("unet", width=2), max_steps=10)),
    "grid": (grid, GridImputer()),
    "series": (table, SensorFusion(time=True, max_steps=10)),
    "cells": (
        lambda: simulate(n_cells=120, n_paired=80),
        CellImputer("rna", "protein", stopper=create("stopper", "budget", steps=10)),
    ),
}
each_domain = pytest.mark.parametrize("domain", DOMAINS)


def fitted(domain, **settings):
    make, estimator = DOMAINS[domain]
    return clone(estimator).set_params(**{"random_state": 0, **settings}).fit(make())


def numbers(result):
    return np.asarray(getattr(result, "X", result), float)


def everything(model, data):
    results = model.transform(data), *model.predict_interval(data), *model.sample(data, n_draws=2)
    return np.array([numbers(result) for result in results])


@pytest.fixture(scope="module", params=DOMAINS)
def case(request):
    return request.param, fitted(request.param), DOMAINS[request.param][0]()


def known(data):
    """The observed values, in the shape of a result."""
    if not isinstance(data, MuData):
        return numbers(data)
    return data["protein"].to_df().reindex(data["rna"].obs_names).to_numpy(float)


def test_fills_limits_and_draws_mean_the_same_everywhere(case):
    domain, model, data = case
    (filled, lower, upper, *draws), observed = everything(model, data), known(data)
    gaps = np.isnan(observed)
    assert np.isfinite([filled, *draws]).all()
    assert ((lower <= filled + 1e-4) & (filled <= upper + 1e-4))[gaps].all()
    assert (draws[0] != draws[1])[gaps].mean() > 0.5
    # Cells keep their measured modality apart, and get a prediction beside it.
    for version in [lower, upper, *draws] + [filled] * (domain != "cells"):
        np.testing.assert_array_equal(version[~gaps], observed[~gaps])
    low, high = map(numbers, model.predict_interval(data, coverage=0.5))
    assert (high - low)[gaps].mean() < 0.8 * (upper - lower)[gaps].mean()
    assert not np.array_equal(numbers(model.sample(data, n_draws=1, random_state=5)[0]), draws[0])


def test_the_summary_states_the_error_the_blend_and_mcr(case):
    _, model, _ = case
    assert isinstance(model.report_, Report) and 0 < model.report_.relative_error < 1
    assert sum(model.report_.weights.values()) == pytest.approx(1)
    assert all(word in model.summary() for word in ("Expected error", "Blend: "))


def test_a_saved_model_gives_all_the_same(case, tmp_path):
    _, model, data = case
    model.save(tmp_path / "model.mcr")
    loaded = load(tmp_path / "model.mcr")
    np.testing.assert_allclose(everything(loaded, data), everything(model, data), atol=1e-5)
    assert loaded.summary() == model.summary()


@pytest.mark.slow
def test_a_seed_fixes_the_result_in_any_threads_and_leaves_torch_alone(case):
    domain, model, data = case
    before = torch.get_rng_state()
    settings = [{}, {"n_jobs": 2}, {"random_state": 1}]
    with ThreadPoolExecutor(3) as threads:
        same, parallel, other = threads.map(
            lambda each: everything(fitted(domain, **each), data), settings
        )
    np.testing.assert_array_equal(same, everything(model, data))
    np.testing.assert_array_equal(parallel, same)
    assert not np.array_equal(other, same)
    assert torch.equal(before, torch.get_rng_state())


def test_bad_requests_are_named(case):
    domain, model, data = case
    with pytest.raises(MCRError, match="n_draws must be"):
        model.sample(data, n_draws=0)
    with pytest.raises(MCRError, match="coverage must be"):
        model.predict_interval(data, coverage=90)
    for name, value in {"time_budget": 0, "n_jobs": 0, "candidates": "regression"}.items():
        with pytest.raises(MCRError, match=f"{name} must be"):
            fitted(domain, **{name: value})
    with pytest.raises(NotFittedError):
        clone(model).summary()


@each_domain
def test_a_spent_budget_skips_candidates_and_still_fills(domain):
    model = fitted(domain, time_budget=1e-6)
    assert "for lack of time" in model.summary()
    assert np.isfinite(numbers(model.transform(DOMAINS[domain][0]()))).all()


@each_domain
def test_a_third_party_imputer_earns_weight_and_is_saved(domain, install, tmp_path):
    install("outside", PLUGIN.format(defaults=[], domains=tuple(DOMAINS)))
    # Cells train a network whenever it is set up by hand, and it would take their weight.
    usual = {"stopper": CellImputer().stopper} if domain == "cells" else {}
    model, data = fitted(domain, candidates=["nearest"], **usual), DOMAINS[domain][0]()
    assert model.report_.weights["nearest"] > 0.1
    model.save(tmp_path / "model.mcr")
    loaded = load(tmp_path / "model.mcr")
    np.testing.assert_allclose(*(numbers(m.transform(data)) for m in (loaded, model)), atol=1e-5)


def test_installing_a_plugin_adds_its_default_candidate(case, install):
    domain, model, _ = case
    install("outside", PLUGIN.format(defaults=[domain], domains=(domain,)))
    assert fitted(domain).report_.weights.keys() - model.report_.weights.keys() == {"nearest"}


@each_domain
def test_an_imputer_of_another_domain_is_refused(domain, install):
    install("outside", PLUGIN.format(defaults=[], domains=("spectra",)))
    with pytest.raises(MCRError, match=f"declares the domains.*and not '{domain}'"):
        fitted(domain, candidates=["nearest"])


def options():
    """For each flag that `--help` shows, the commands that have it."""
    flags = {}
    for plugin in discovery.plugins():
        for name in (record.name for record in plugin.records if record.kind == "command"):
            app = typer.Typer(add_completion=False)
            app.command()(lookup.find("command", name))
            for option in typer.main.get_command(app).params:
                if option.param_type_name == "option" and not option.hidden:
                    flags.setdefault(option.opts[0], {})[name] = option
    return flags


def test_a_flag_means_the_same_in_every_command():
    flags = options()
    assert set(flags["--gap"]) == {"inpaint"}
    for flag in ("--candidate", "--time-budget", "--jobs", "--seed", "--save", "--weight"):
        assert set(flags[flag]) >= {"impute", "inpaint", "sensor", "singlecell"}
    for flag in ("--candidate", "--time-budget", "--jobs", "--seed", "--save", "--model"):
        assert len({option.help for option in flags[flag].values()}) == 1
