"""Dask-backed cells give the results of those in memory, however they are chunked or shared."""

import sys
from pathlib import Path
from unittest.mock import Mock

import anndata
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from anndata.experimental import read_lazy
from mudata import MuData
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from mcr_core import MCRError, MCRWarning, cluster, local_copy, location
from mcr_singlecell import CellImputer, simulate, tl
from mcr_singlecell.data import sampling, stores
from mcr_singlecell.data.blocks import gather

QUICK = {"candidates": ["regression"], "weight": 0, "batch_key": "batch"}
CELLS, PAIRED = 2200, 90  # two blocks


def chunked(adata, rows, columns=-1, dense=False):
    values = adata.X.toarray() if dense else adata.X
    return anndata.AnnData(da.from_array(values, (rows, columns)), adata.obs, adata.var)


@pytest.fixture(scope="module")
def parts():
    """The paired cells lie in both blocks, and the proteins are in another order."""
    whole = simulate(CELLS, CELLS)
    paired = np.random.default_rng(0).permutation(CELLS)[:PAIRED]
    return whole["rna"][:, :60].copy(), whole["protein"][paired].copy()


@pytest.fixture(scope="module")
def model(parts):
    return CellImputer("rna", "protein", **QUICK).fit(*parts)


def test_rows_are_gathered_from_any_chunks():
    values, rows = np.arange(1.0, 36).reshape(7, 5), np.array([6, -1, 0, 3, 0])
    for matrix in (values, sparse.csc_matrix(values)):
        [block] = gather(da.from_array(matrix, (3, 2)), [rows])
        assert_array_equal(block.compute().toarray(), values[rows] * (rows >= 0)[:, None])


def test_chunks_and_workers_change_nothing(parts, model, scheduler):
    def results(imputer, rna, protein):
        found = [imputer.transform(rna, protein), *imputer.sample(rna, 2, other=protein)]
        found += imputer.predict_interval(rna, other=protein)
        found.append(imputer.predict_error(rna, other=protein))
        return [found[0].obsm["X_mcr"], *(each.X for each in found)]

    rna, protein = parts
    lazy = chunked(rna, 900, 35), chunked(protein, 40, dense=True)
    imputer = CellImputer("rna", "protein", **QUICK).fit(*lazy)
    assert imputer.summary() == model.summary()
    alone = da.compute(*results(imputer, *lazy))
    for values, expected in zip(alone, results(model, *parts), strict=True):
        assert np.isclose(values, expected, rtol=1e-3, atol=1e-4).mean() > 0.999
    with cluster(scheduler):
        shared = da.compute(*results(imputer, chunked(rna, 1500, dense=True), protein))
    for values, expected in zip(shared, alone, strict=True):
        assert_array_equal(values, expected)
    paired = rna.obs_names.get_indexer(protein.obs_names)
    assert_array_equal(alone[2][paired], protein.X.toarray())


def test_blocks_of_equal_cells_get_draws_of_their_own(parts, model):
    same = anndata.concat([parts[0][:1024]] * 4, index_unique="-")
    draw = model.sample(chunked(same, 2048), 1)[0].X.compute()
    assert (draw[:2048] == draw[2048:]).mean() < 0.5


def test_the_sample_holds_the_pairs_and_a_rare_batch(parts, monkeypatch):
    monkeypatch.setattr(sampling, "SAMPLED_CELLS", 100)
    rna, protein = parts[0].copy(), parts[1]
    rare = rna.obs_names.difference(protein.obs_names)[:2]
    rna.obs["batch"] = np.where(rna.obs_names.isin(rare), "rare", rna.obs["batch"])
    imputer = CellImputer("rna", "protein", **QUICK)
    [few] = imputer._prepare(imputer._find_training_cells(chunked(rna, 500), protein))
    [same] = imputer._prepare(imputer._find_training_cells(chunked(rna, 999), protein))
    assert len(few.paired) == PAIRED and len(few.obs) < CELLS / 4
    assert rare.isin(few.obs.index).all() and few.obs.index.equals(same.obs.index)
    assert imputer._learn([few]).fitted_.settings["n_unpaired"] == CELLS - PAIRED


@pytest.mark.filterwarnings("ignore:The RMSE of")
def test_a_new_batch_is_aligned_by_all_its_cells_and_a_block_may_be_empty(parts, model):
    rna = parts[0].copy()
    rna.obs["batch"] = "new"
    counts = rna.X.toarray() * np.tile([1, 4], 30)
    counts[:16] = 0
    rna.X = sparse.csr_matrix(counts)
    with pytest.warns(MCRWarning, match="16 cells have no count"):
        lazy = model.transform(chunked(rna, 1000)).to_memory()
    expected = model.transform(rna)
    assert_allclose(lazy.X, expected.X, rtol=1e-3)
    pd.testing.assert_frame_equal(lazy.obs, expected.obs)


def test_what_a_batch_did_not_stain_is_drawn_and_the_rest_is_kept(parts, model):
    rna, protein = parts[0], parts[1].copy()
    counts, lacking = protein.X.toarray(), (protein.obs["batch"] == "two").to_numpy()
    counts[lacking, 0], counts[0, 1] = 0, np.nan
    protein.X = sparse.csr_matrix(counts)
    [draw] = model.sample(chunked(rna, 1000), 1, other=chunked(protein, 50))
    drawn = draw.X.compute()[rna.obs_names.get_indexer(protein.obs_names)]
    assert np.isfinite(drawn).all() and (drawn[lacking, 0] > 0).mean() > 0.8
    assert_array_equal(drawn[:, 2:], counts[:, 2:])


def test_anndatas_lazy_reader_is_taken_as_it_is(parts, model, tmp_path):
    rna = parts[0][:300].copy()
    rna.obsm["protein"] = parts[1].to_df().reindex(rna.obs_names)
    rna.layers["counts"], rna.X = rna.X, rna.X.log1p()
    rna.write_h5ad(tmp_path / "cells.h5ad")
    lazy = read_lazy(tmp_path / "cells.h5ad")
    [draw], [expected] = (model.sample(each, 1, layer="counts") for each in (lazy, rna))
    assert_array_equal(draw.X.compute(), expected.X)
    with pytest.raises(MCRError, match="normalised"):
        model.transform(lazy)
    with pytest.raises(MCRError, match="Use a CellImputer"):
        tl.impute(lazy, model=model)


def test_the_command_resumes_and_gives_one_result_anywhere(
    parts, model, mcr, scheduler, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    model.save(saved := f"memory://{tmp_path}/model.mcr")
    MuData(dict(zip(("rna", "protein"), parts, strict=True))).write("cells.h5mu")
    url = location(f"memory://{tmp_path}/cells.h5mu")
    url.write_bytes(Path("cells.h5mu").read_bytes())
    apply = "--model", saved, "-o"
    shared = f"file://{tmp_path}/shared.zarr", "--scheduler", scheduler
    status, printed = mcr("singlecell", "cells.h5mu", *apply, *shared)
    assert status == 0 and f"{CELLS:,} cells" in printed, printed

    output, write = url.with_name("alone[1].zarr"), stores.write_rows
    neighbour = url.with_name("alone1.zarr.unfinished") / "alone1.zarr/obs/zarr.json"
    neighbour.write_bytes(b"another job's")
    with monkeypatch.context() as patch:
        patch.setattr(stores, "finish", Mock(side_effect=KeyboardInterrupt))
        assert mcr("singlecell", url, *apply, output)[0] != 0 and not output.exists()
    unfinished = url.with_name(f"{output.name}.unfinished") / output.name
    (unfinished / "X/c/1/0").write_bytes(b"damaged")
    (unfinished / "X/zarr.json").write_bytes(b"{")
    monkeypatch.setattr(stores, "write_rows", spy := Mock(side_effect=write))
    assert mcr("singlecell", url, *apply, output)[0] == 0
    assert {call.args[1] for call in spy.call_args_list} == {2048}

    assert neighbour.read_bytes() == b"another job's"

    with local_copy(output) as copy:
        alone, shared = anndata.read_zarr(copy), anndata.read_zarr("shared.zarr")
    assert_array_equal(alone.X, shared.X)
    assert_array_equal(alone.obsm["X_mcr"], shared.obsm["X_mcr"])
    assert_allclose(alone.X, model.transform(parts[0]).X, rtol=1e-3)
    assert alone.obs["imputed"].sum() == CELLS - PAIRED and alone.uns["mcr"]["target"] == "protein"

    assert mcr("singlecell", url, *apply, url.with_name("plain.h5ad"))[0] == 0
    assert url.with_name("plain.h5ad").exists()
    assert "never replaced" in mcr("singlecell", url, *apply, output)[1]
    assert mcr("singlecell", url, *apply, output, "--overwrite")[0] == 0
    assert "Write a .zarr" in mcr("singlecell", url, *apply, "a.h5ad", "--workers", 2)[1]
    monkeypatch.setitem(sys.modules, "dask.array", None)
    assert "pip install '.[dask]'" in mcr("singlecell", "cells.h5mu", *apply, "new.zarr")[1]
