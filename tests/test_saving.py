import json
import pickle
from dataclasses import make_dataclass

import numpy as np
import pytest
import safetensors.torch
import torch
from sklearn.exceptions import NotFittedError
from sklearn.impute import KNNImputer

from mcr_core import BlendImputer, MCRError, MCRImputer, atomic_path, create, load, stored
from mcr_core.storage import saving


@pytest.fixture
def model(block, tmp_path):
    create("imputer", "regression").fit(block[1]).save(tmp_path / "model.mcr")
    return tmp_path / "model.mcr"


@pytest.mark.parametrize(
    "imputer",
    [
        *(
            create("imputer", name)
            for name in ("constant", "regression", "mixture", "kernel-ridge")
        ),
        MCRImputer(
            create("predictor", "mlp", hidden=(8,), batch_norm=True),
            create("discrepancy", "wasserstein", critic=create("critic", "mlp", hidden=(4,))),
            create(
                "stopper", "any", stoppers=["duality-gap", create("stopper", "budget", steps=9)]
            ),
        ),
        BlendImputer(network=MCRImputer(max_steps=5)),
    ],
    ids=lambda imputer: type(imputer).__name__,
)
def test_a_loaded_model_gives_the_same_fills(imputer, block, tmp_path):
    filled = imputer.fit_transform(block[1])
    imputer.save(tmp_path / "model.mcr")
    before = torch.get_rng_state()
    loaded = load(tmp_path / "model.mcr")
    np.testing.assert_array_equal(loaded.transform(block[1]), filled)
    assert repr(loaded.get_params()) == repr(imputer.get_params())
    assert torch.equal(before, torch.get_rng_state())


def test_the_file_names_components_and_no_import_path(model):
    text = safetensors.torch.load_file(model)["json"].numpy().tobytes().decode()
    assert json.loads(text)["component"][:2] == ["imputer", "core:regression"]
    assert "mcr_core" not in text


def test_an_unregistered_or_unfitted_component_is_refused(block, model):
    before = model.read_bytes()
    with pytest.raises(MCRError, match=r"Cannot save a KNNImputer.*registered"):
        BlendImputer([KNNImputer()], network=None).fit(block[1]).save(model)
    with pytest.raises(NotFittedError):
        BlendImputer().save(model)
    assert model.read_bytes() == before


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:-9],
        lambda data: data[:-9] + bytes(9),
        lambda data: b"",
        lambda data: pickle.dumps({"a": 1}),
        lambda data: safetensors.torch.save({"weight": torch.ones(1)}),
    ],
)
def test_a_damaged_or_foreign_file_is_a_clear_error(model, damage):
    model.write_bytes(damage(model.read_bytes()))
    with pytest.raises(MCRError, match="not an MCR model, or is damaged"):
        load(model)


def test_a_newer_format_asks_for_an_upgrade(model, monkeypatch):
    monkeypatch.setattr(saving, "FORMAT_VERSION", 0)
    with pytest.raises(MCRError, match="Upgrade MCR"):
        load(model)


@pytest.mark.parametrize("kind, name", [("imputer", "os:getcwd"), ("command", "core:plugins")])
def test_a_file_cannot_call_a_function(model, monkeypatch, kind, name):
    entry = {"component": [kind, name, {"dict": []}, {"dict": []}]}
    monkeypatch.setattr(saving, "pack", lambda value, arrays: entry)
    saving.save(None, model)
    with pytest.raises(MCRError):
        load(model)


def test_a_failed_write_leaves_the_old_file(model):
    before = model.read_bytes()
    with pytest.raises(KeyboardInterrupt), atomic_path(model) as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert model.read_bytes() == before
    assert list(model.parent.iterdir()) == [model]


def test_the_checksum_covers_dtypes(model):
    """Both types have 8 bytes, so the file stays well formed."""
    model.write_bytes(model.read_bytes().replace(b'"F64"', b'"I64"', 1))
    with pytest.raises(MCRError, match="checksum is wrong"):
        load(model)


def test_two_classes_cannot_share_a_stored_name():
    with pytest.raises(MCRError, match=r"Both \S+Report and \S+Rival are stored as 'report'"):
        stored("report")(make_dataclass("Rival", []))
