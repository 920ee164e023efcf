"""Models that other versions of scvi-tools trained. Run this file to add those of a new one."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import scvi
from anndata import AnnData
from numpy.testing import assert_allclose

from mcr_core import MCRError, load, torch_seed
from mcr_singlecell import MCRMultiVI
from mcr_singlecell.multivi.covariates import Covariates

pytestmark = pytest.mark.filterwarnings("ignore")
FOLDER, TARGETS = Path(__file__).with_name("models"), ("protein", "atac")
INSTALLED = ".".join(scvi.__version__.split(".")[:2])


def cells(target):
    """In two batches, since covariates are what the versions treat differently."""
    row, column = np.mgrid[:60, :16]
    counts = (4 + 4 * np.sin(row * 0.7 + column * (1 + row % 2))).round().astype(np.float32)
    rna, other = AnnData(counts[:, :12]), AnnData(counts[:40, 12:])
    rna.obs["batch"] = ["a", "b"] * 30
    return MCRMultiVI.prepare(rna, other, source="rna", target=target, batch_key="batch")


def outputs(model):
    """The decoder's own profiles too, since calibration may give those little weight."""
    latent = model.get_latent_representation()
    trained = model._fitted.method.trained
    covariates = Covariates.of(model.adata.obs, trained.design)
    networks = trained.network, model.module.encoder_decoder(*trained.kinds)
    return np.hstack([latent, model.impute().X, *(n.decode(latent, covariates) for n in networks)])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("version", ["1.4", "1.5"])
def test_a_model_gives_what_it_gave_under_its_own_version(version, target, tmp_path):
    file = FOLDER / f"{target}-scvi-{version}.mcr"
    model = MCRMultiVI.load(file, cells(target))
    assert_allclose(outputs(model), np.load(file.with_suffix(".npy")), atol=1e-4)
    model.train(1, enable_progress_bar=False)
    model.save(tmp_path / "again.mcr")
    again = MCRMultiVI.load(tmp_path / "again.mcr", cells(target))
    assert_allclose(outputs(again), outputs(model), atol=1e-6)
    if target == "protein" and (version == "1.4") != (INSTALLED == "1.4"):
        with pytest.raises(MCRError, match="Export it under that one"):
            again.export(tmp_path / "stock")
    else:
        again.export(tmp_path / "stock")
        scvi.model.MULTIVI.load(str(tmp_path / "stock"), cells(target))


def test_weights_that_fit_no_known_layout_are_explained():
    model = load(FOLDER / "protein-scvi-1.4.mcr").fitted_.method.trained
    renamed = {name.replace("z_encoder", "encoder"): w for name, w in model.weights.items()}
    with pytest.raises(MCRError, match="Install the scvi-tools that trained it"):
        _ = replace(model, weights=renamed).network


if __name__ == "__main__":
    for kind in TARGETS:
        with torch_seed(0):
            new = MCRMultiVI(cells(kind), n_hidden=4, n_latent=2)
            new.train(3, lr=0.01, enable_progress_bar=False)
        new.save(FOLDER / f"{kind}-scvi-{INSTALLED}.mcr")
        np.save(FOLDER / f"{kind}-scvi-{INSTALLED}.npy", outputs(new))
