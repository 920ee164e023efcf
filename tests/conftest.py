import sys

import numpy as np
import pytest

from mcr_core.registry import catalogue, discovery, lookup
from mcr_core.stacking import candidates
from mcr_core.storage import state


def curved(rows, seed=0):
    """Four inputs, and three outputs that no straight line predicts."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 4))
    z = np.column_stack([np.sin(2 * x[:, 0]) + x[:, 1], x[:, 1] * x[:, 2], np.abs(x[:, 0])])
    return np.hstack([x, z + 0.05 * rng.normal(size=z.shape)])


@pytest.fixture
def block():
    """The truth, and a copy in which all but 150 of 400 rows lack the outputs."""
    truth = curved(400)
    holed = truth.copy()
    holed[150:, 4:] = np.nan
    return truth, holed


@pytest.fixture
def two_blocks():
    truth = curved(600)
    holed = truth.copy()
    holed[:300, 4:6] = np.nan
    holed[300:, 6] = np.nan
    return truth, holed


@pytest.fixture
def scattered():
    """Correlated columns, with a gap in every row."""
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(400, 2)) @ rng.normal(size=(2, 8)) + 0.1 * rng.normal(size=(400, 8))
    hidden = rng.random(truth.shape) < 0.15
    hidden[np.arange(400), rng.integers(8, size=400)] = True
    return truth, np.where(hidden, np.nan, truth)


@pytest.fixture
def relative_error():
    """RMSE over the gaps, as a multiple of the column mean's."""

    def measure(filled, truth, holed):
        gaps = np.isnan(holed)
        baseline = (np.nanmean(holed, axis=0) - truth)[gaps]
        return np.linalg.norm((filled - truth)[gaps]) / np.linalg.norm(baseline)

    return measure


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lay out a distribution as pip would."""
    monkeypatch.syspath_prepend(tmp_path)

    def add(name, source, entry="extra"):
        (tmp_path / f"{name}.py").write_text(source)
        (info := tmp_path / f"{name}-1.0.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[mcr]\n{entry} = {name}\n")
        discovery.plugins.cache_clear()

    yield add
    sys.modules.pop("outside", None)
    discovery.plugins.cache_clear()


@pytest.fixture
def core_alone(monkeypatch):
    core = [plugin for plugin in discovery.plugins() if plugin.name == "core"]
    for module in (discovery, lookup, catalogue, candidates, state):
        monkeypatch.setattr(module, "plugins", lambda: core)
