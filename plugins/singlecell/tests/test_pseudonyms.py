"""A saved model of cells names no cell and no donor, and still knows its donors."""

import numpy as np
import pytest
from mudata import MuData
from numpy.testing import assert_array_equal

from mcr_core import load
from mcr_singlecell import CellImputer, simulate

pytestmark = pytest.mark.filterwarnings("ignore")
DONORS = ["Ada Secret", "Bo Secret", "Cy Secret"]
KEYS = {"batch_key": "donor", "covariate_keys": ["ward"]}


def named_cells():
    simulated = simulate(90, 60)
    parts = {name: simulated[name].copy() for name in ("rna", "protein")}
    for part in parts.values():
        part.obs_names = "Secret-" + part.obs_names
    parts["rna"].obs["donor"] = np.resize(DONORS, 90)
    parts["rna"].obs["ward"] = np.resize([987654321, 987654322], 90)
    parts["rna"].obs["ward"] = parts["rna"].obs["ward"].astype("category")
    return MuData(parts)


def assert_names_nobody(file):
    assert b"Secret" not in file.read_bytes()
    assert b"98765432" not in file.read_bytes()


def test_a_blend_knows_its_donors_without_their_names(tmp_path):
    cells = named_cells()
    imputer = CellImputer(candidates=["regression"], **KEYS).fit(cells)
    imputer.save(tmp_path / "model.mcr")
    assert_names_nobody(tmp_path / "model.mcr")

    loaded = load(tmp_path / "model.mcr")
    assert_array_equal(loaded.transform(cells).X, imputer.transform(cells).X)
    obs = cells["rna"].obs.iloc[:4].assign(donor=[*DONORS[::-1], "Di New"])
    assert loaded.fitted_.reader.design.codes(obs, "donor").tolist() == [2, 1, 0, -1]


@pytest.mark.slow
def test_multivi_gets_the_names_back_from_the_cells(tmp_path):
    from mcr_singlecell import MCRMultiVI

    prepared = MCRMultiVI.prepare(named_cells(), **KEYS)
    model = MCRMultiVI(prepared, n_hidden=8, n_latent=2, encode_covariates=True)
    model.train(1, enable_progress_bar=False, weight=0)
    model.save(tmp_path / "model.mcr")
    assert_names_nobody(tmp_path / "model.mcr")

    loaded = MCRMultiVI.load(tmp_path / "model.mcr", MCRMultiVI.prepare(named_cells(), **KEYS))
    batches = loaded.adata_manager.get_state_registry("batch")["categorical_mapping"]
    assert batches.tolist() == DONORS
    assert_array_equal(loaded.get_latent_representation(), model.get_latent_representation())
