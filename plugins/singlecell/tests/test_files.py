"""Zarr stores are read whole, and an h5mu output holds all that the input did."""

import anndata
import h5py
import mudata
import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_array_equal
from scipy import sparse

from mcr_core import MCRError
from mcr_singlecell import read, simulate
from mcr_singlecell.data.combining import add_modality
from mcr_singlecell.data.writing import write

pytestmark = pytest.mark.filterwarnings("ignore:::(mudata|anndata|zarr)", "ignore:zarr v3")
QUICK = "--source", "rna", "--target", "protein", "--candidate", "regression", "--weight", "0"
SLOTS = "layers", "obsm", "obsp", "varm", "varp"


def annotate(data):
    """Fill every slot, with values of the types that are awkward to pad."""
    rng = np.random.default_rng(0)
    for axis, names in (("obs", data.obs_names), ("var", data.var_names)):
        size = len(names)
        table = pd.DataFrame({"flag": rng.random(size) < 0.5, "rank": range(size)}, names)
        table["word"] = np.where(table["flag"], "yes", "no").astype(object)
        getattr(data, axis)[[f"{axis}{size}_{c}" for c in table]] = table
        arrays = {"pcs": rng.random((size, 2)), "ids": rng.integers(9, size=(size, 2))}
        getattr(data, f"{axis}m").update(arrays, table=table)
        getattr(data, f"{axis}p")["graph"] = sparse.random(size, size, 0.05, "csr", random_state=0)
    data.uns["notes"] = {"size": data.n_vars}
    if isinstance(data, anndata.AnnData):
        data.layers["twice"] = 2 * data.X
        data.raw = data[:, ::2].copy()
    return data


def dense(value):
    value = value.toarray() if sparse.issparse(value) else value
    return np.asarray(value, object)


def assert_kept(written, given):
    """A MuData has gained features, which come last."""
    for slot in SLOTS:
        for name, value in (getattr(given, slot) or {}).items():
            kept = dense(getattr(written, slot)[name])
            assert_array_equal(kept[tuple(map(slice, value.shape))], dense(value), f"{slot} {name}")
    for old, new in ((given.obs, written.obs), (given.var, written.var)):
        old = old.filter(regex="^[^:]*$")
        assert_array_equal(dense(new[old.columns][: len(old)]), dense(old))
    assert written.uns["notes"] == given.uns["notes"]
    if isinstance(given, anndata.AnnData):
        assert_array_equal(dense(written.X), dense(given.X))
        assert (written.raw is None) == (given.raw is None)
        if given.raw is not None:
            assert_array_equal(dense(written.raw.X), dense(given.raw.X))
            assert written.raw.var_names.equals(given.raw.var_names)
            assert_array_equal(written.raw.varm["pcs"], given.raw.varm["pcs"])


@pytest.fixture
def full(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mdata = simulate(60, 40)
    for adata in mdata.mod.values():
        annotate(adata)
    mdata.update()
    return annotate(mdata)


@pytest.fixture
def impute(mcr):
    def run(*arguments, output="out.h5mu"):
        status, text = mcr("singlecell", *arguments, *QUICK, "-o", output)
        assert status == 0, text
        return mudata.read_h5mu(output)

    return run


@pytest.mark.slow
def test_an_h5mu_is_kept_whole_even_when_imputed_again(full, impute, tmp_path):
    full.write("in.h5mu")
    (tmp_path / "few.txt").write_text("protein_2")
    first = impute("in.h5mu")
    second = impute("out.h5mu", "--features", "few.txt", output="again.h5mu")
    for written, added in ((first, 12), (second, 1)):
        assert_kept(written, full)
        for name, adata in full.mod.items():
            assert_kept(written[name], adata)
        assert written.n_vars == full.n_vars + added
        assert np.isnan(written.varm["pcs"][full.n_vars :]).all()
        assert not written.varp["graph"][full.n_vars :].nnz


@pytest.mark.slow
def test_a_modality_with_no_x_is_kept(full, impute):
    full["atac"].X = None
    full.write("in.h5mu")
    with h5py.File("in.h5mu", "r+") as file:
        file["mod/atac"].pop("X", None)
    assert_kept(impute("in.h5mu")["atac"], full["atac"])


def test_two_h5ad_files_are_kept_whole(full, impute):
    for name in ("rna", "protein"):
        full[name].write_h5ad(f"{name}.h5ad")
    written = impute("rna.h5ad", "protein.h5ad", "--layer", "twice")
    for name in ("rna", "protein"):
        assert_kept(written[name], full[name])


@pytest.mark.slow
def test_an_h5ad_with_proteins_in_obsm_is_kept_whole(full, impute):
    adata = full["rna"][:40].copy()
    adata.obsm["protein_counts"] = full["protein"].to_df()
    adata.write_h5ad("in.h5ad")
    written = impute("in.h5ad")
    assert list(written.mod) == ["rna", "protein", "protein_imputed"]
    assert_kept(written["rna"], adata)


@pytest.mark.slow
def test_an_h5ad_of_several_feature_types_is_split_and_kept(full, impute):
    parts = {name: full[name][:40] for name in ("protein", "atac", "rna")}
    adata = annotate(anndata.concat(parts, axis=1, label="feature_types"))
    adata.write_h5ad("in.h5ad")
    written = impute("in.h5ad")
    for name, part in parts.items():
        expected = adata[:, part.var_names].copy()
        if name != "atac":
            del expected.raw
        assert_kept(written[name], expected)
    order = adata.var_names.get_indexer(written.var_names[: adata.n_vars])
    links = written.varp["graph"][: adata.n_vars, : adata.n_vars]
    assert not (links != adata.varp["graph"][order][:, order]).nnz


def test_a_real_file_of_an_old_layout_keeps_its_raw(full, real_data):
    path = real_data / "singlecell" / "reader_files" / "pbmc68k_reduced_anndata_0.6.h5ad"
    given, whole = read(path), mudata.MuData({"rna": read(path, backed=True)})
    frame = anndata.AnnData(obs=given.obs[[]])
    add_modality(whole, "new", frame)
    write("out.h5mu", whole, {"new": ()})
    assert_array_equal(dense(read("out.h5mu")["rna"].raw.X), dense(given.raw.X))


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.slow
def test_zarr_stores_are_read_whole(full, impute, version):
    with anndata.settings.override(zarr_write_format=version):
        full.write_zarr("in.zarr")
        full["rna"].write_zarr("rna")
    assert_kept(read("rna"), full["rna"])
    written = impute("in.zarr")
    assert_kept(written, full)
    for name, adata in full.mod.items():
        assert_kept(written[name], adata)


def test_a_small_zarr_store_is_read(tmp_path):
    given = anndata.AnnData(sparse.csr_matrix(np.eye(3)))
    given.write_zarr(tmp_path / "cells.zarr")
    assert_array_equal(dense(read(tmp_path / "cells.zarr").X), np.eye(3))


def test_a_zarr_store_of_something_else_is_explained(tmp_path):
    zarr.open_group(tmp_path / "image.zarr", mode="w")
    with pytest.raises(MCRError, match="holds no AnnData or MuData"):
        read(tmp_path / "image.zarr")
    (tmp_path / "empty.zarr").mkdir()
    with pytest.raises(MCRError, match=r"Cannot read.*Zarr store"):
        read(tmp_path / "empty.zarr")
