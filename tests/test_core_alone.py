"""The core with no plugin installed, and the names that plugins register for saved models."""

import re
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pytest

from mcr_core import BlendImputer, MCRError, load
from mcr_core.registry import discovery

ROOT = Path(__file__).parents[1]
MODELS = ROOT / "tests" / "models"
PACKAGES = {"core": ROOT / "mcr_core"} | {
    path.name.removeprefix("mcr_"): path for path in ROOT.glob("plugins/*/mcr_*")
}


def test_a_blend_fills_bounds_draws_and_is_saved(core_alone, block, relative_error, tmp_path):
    truth, holed = block
    BlendImputer(network=None, random_state=0).fit(holed).save(tmp_path / "model.mcr")
    model = load(tmp_path / "model.mcr")
    assert relative_error(model.transform(holed), truth, holed) < 0.5
    assert relative_error(model.sample(holed, 1)[0], truth, holed) < 0.7
    lower, upper = model.predict_interval(holed)
    inside = (lower <= truth) & (truth <= upper)
    assert inside[np.isnan(holed)].mean() == pytest.approx(0.9, abs=0.06)


def test_what_needs_the_plugin_for_tables_says_so(core_alone, block):
    install = r"pip install \./plugins/tabular"
    with pytest.raises(MCRError, match=install):
        BlendImputer(domain="wide").fit(block[1])
    with pytest.raises(MCRError, match=install):
        load(MODELS / "format-3" / "wide.mcr")
    with pytest.raises(MCRError, match="cannot make a model that holds no rows"):
        BlendImputer(["regression"], None, keep_rows=False).fit(block[1])


def test_an_earlier_model_of_the_cores_own_opens(core_alone):
    expected = np.load(MODELS / "format-2" / "mosaic.npy")
    holed = np.where(expected[1] == expected[2], expected[0], np.nan)
    filled = load(MODELS / "format-2" / "mosaic.mcr").transform(holed)
    np.testing.assert_allclose(filled, expected[0], atol=2e-3)


@pytest.mark.parametrize("name", sorted(PACKAGES))
def test_a_plugin_lists_each_stored_class_and_migration_that_it_has(name):
    [plugin] = (plugin for plugin in discovery.plugins() if plugin.name == name)
    defined = {}
    for file in PACKAGES[name].rglob("*.py"):
        names = re.findall(r'(?m)^@stored\("([\w-]+)"', file.read_text("utf-8"))
        if names:
            module = ".".join(file.relative_to(PACKAGES[name].parent).with_suffix("").parts)
            defined[module] = set(names)
    assert {module: set(names) for module, names in plugin.stored.items()} == defined
    for target in filter(None, plugin.migrations.values()):
        assert target.startswith(f"mcr_{name}.migrations:") and callable(resolve_name(target))
