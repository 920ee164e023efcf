"""Every model in `models/` opens whole: it fills as it did, and bounds and draws as well.

An `.npy` file has the fills and the limits that its release gave. `figures.json` has each model's
weights, its stated error and the score of its draws. `layouts.json` lists the classes
that each format added or changed.
"""

import json
import runpy
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open

from mcr_core import MCRError, load
from mcr_core.storage.saving import FORMAT_VERSION

FOLDER = Path(__file__).with_name("models")
cases = runpy.run_path(str(FOLDER / "cases.py"))
numbers = cases["numbers"]
FIGURES = json.loads((FOLDER / "figures.json").read_text())
LAYOUTS = json.loads((FOLDER / "layouts.json").read_text())
FILES = sorted(f"{file.parent.name}/{file.stem}" for file in FOLDER.glob("format-*/*.mcr"))
BOUNDED = [key for key in FILES if len(np.load(FOLDER / f"{key}.npy")) == 3]
#: The released intervals of matrices were narrowed by a feature that had seen the held-out values.
#: This model's held-out errors are twice its real ones, so that fault was to its advantage.
WORSE_BY = {"format-2/mosaic": 1.3}
pytestmark = pytest.mark.filterwarnings("ignore")


def each_of(keys):
    """scvi-tools is slow to import."""
    marked = [
        pytest.param(key, marks=[pytest.mark.slow] if "multivi" in key else []) for key in keys
    ]
    return pytest.mark.parametrize("key", marked)


@cache
def opened(key):
    return load(FOLDER / f"{key}.mcr")


def data_of(key, complete=False):
    make, _ = cases["CASES"][key.partition("/")[2]]
    return make(complete)


def real_error(key):
    errors = np.load(FOLDER / f"{key}.npy")[0] - numbers(data_of(key, complete=True))
    return np.sqrt(np.nanmean(errors[cases["gaps_of"](data_of(key))] ** 2))


def interval_score(lower, upper, truth, coverage=0.9):
    """Of Gneiting and Raftery (2007): the width, plus a charge for each miss."""
    misses = (lower - truth).clip(0) + (truth - upper).clip(0)
    return np.mean(upper - lower + 2 / (1 - coverage) * misses)


@each_of(FILES)
def test_it_fills_as_it_did(key):
    expected = np.load(FOLDER / f"{key}.npy")[0]
    np.testing.assert_allclose(numbers(opened(key).transform(data_of(key))), expected, atol=2e-3)


@each_of(BOUNDED)
def test_its_intervals_are_as_valid_as_they_were(key):
    released = np.load(FOLDER / f"{key}.npy")[1:]
    present = np.array([numbers(end) for end in opened(key).predict_interval(data_of(key))])
    gaps = cases["gaps_of"](data_of(key))
    np.testing.assert_array_equal(np.isfinite(present), np.isfinite(released))
    scored = gaps & np.isfinite(released).all(axis=0)
    if not scored.any():  # only a category has gaps
        np.testing.assert_allclose(present, released, atol=2e-3)
        return
    truth = numbers(data_of(key, complete=True))[scored]
    old, new = released[:, scored], present[:, scored]

    def coverage(limits):
        return np.mean((limits[0] - 1e-6 <= truth) & (truth <= limits[1] + 1e-6))

    assert coverage(new) >= min(coverage(old), 0.9) - 0.05
    assert (
        interval_score(*new, truth) <= WORSE_BY.get(key, 1.15) * interval_score(*old, truth) + 1e-3
    )


@each_of([key for key in FILES if FIGURES[key]])
def test_it_keeps_its_report_and_its_draws_are_as_good_as_they_were(key):
    released = FIGURES[key]
    present = cases["figures"](opened(key), lambda complete=False: data_of(key, complete))
    assert present.keys() == released.keys()
    assert present["weights"] == pytest.approx(released["weights"])
    assert present["relative_error"] == pytest.approx(released["relative_error"], nan_ok=True)
    assert all(name in opened(key).summary() for name, w in released["weights"].items() if w > 0.01)
    if "crps" in released:
        assert present["crps"] <= 1.25 * released["crps"] + 1e-3
        # Draws should vary as much as the fills err. They may move towards that, and not away.
        is_as_before = present["spread"] == pytest.approx(released["spread"], rel=0.3, abs=1e-3)
        least, most = sorted([released["spread"], real_error(key)])
        assert is_as_before or least <= present["spread"] <= most


@each_of(FILES)
def test_it_can_be_saved_again(key, tmp_path):
    opened(key).save(tmp_path / "again.mcr")
    first, second = opened(key), load(tmp_path / "again.mcr")
    data = data_of(key)
    np.testing.assert_array_equal(numbers(second.transform(data)), numbers(first.transform(data)))
    if key in BOUNDED:
        lower_limits = [numbers(model.predict_interval(data)[0]) for model in (first, second)]
        np.testing.assert_array_equal(*lower_limits)


@each_of(["format-1/images", "format-1/cells", "format-1/multivi"])
def test_a_model_from_before_its_domain_had_intervals_says_what_to_do(key):
    with pytest.raises(MCRError, match=r"(?i)refit it"):
        opened(key).predict_interval(data_of(key))


def layouts_in(node):
    """The name and the fields of each stored class in a model's JSON."""
    if isinstance(node, dict):
        if "stored" in node:
            name, content = node["stored"]
            yield name, frozenset(field for field, _ in content["dict"])
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            yield from layouts_in(child)


@cache
def saved_layouts():
    found = set()
    for key in FILES:
        with safe_open(FOLDER / f"{key}.mcr", "np") as tensors:
            found.update(layouts_in(json.loads(tensors.get_tensor("json").tobytes())))
    return found


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_each_class_of_each_format_is_in_some_file_with_those_fields(version):
    wanted = {(name, frozenset(fields.split())) for name, fields in LAYOUTS[str(version)].items()}
    assert wanted - saved_layouts() == set()


@pytest.mark.slow
def test_no_class_has_changed_without_a_new_format():
    recorded = {name: fields for layouts in LAYOUTS.values() for name, fields in layouts.items()}
    assert cases["present_layouts"]().items() <= recorded.items()
