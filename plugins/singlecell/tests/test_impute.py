import anndata
import mudata
import numpy as np
import pandas as pd
import pytest
import torch
from anndata import AnnData
from mudata import MuData
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from mcr_core import MCRError, MCRWarning, load
from mcr_singlecell import CellImputer, simulate, tl

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning:mudata")
COUNTS = {"method": "multivi"}
LINEAR = {"candidates": ["regression"], "batch_key": "batch"}


@pytest.mark.parametrize(
    ("source", "target", "least"),
    [
        ("rna", "atac", 0.17),  # the true rates themselves score 0.26
        ("rna", "protein", 0.75),
        ("atac", "rna", 0.45),
        pytest.param("atac", "protein", 0.65, marks=pytest.mark.slow),
        pytest.param("protein", "rna", 0.5, marks=pytest.mark.slow),
        pytest.param("protein", "atac", 0.17, marks=pytest.mark.slow),
    ],
)
def test_every_direction_recovers_hidden_values(truth, agreement, source, target, least):
    mdata = MuData({source: truth[source].copy(), target: truth[target][:120].copy()})
    tl.impute(mdata)
    imputed = mdata[f"{target}_imputed"]
    assert imputed.shape == truth[target].shape
    assert agreement(imputed, target) > least
    assert 0 <= imputed.X.min() <= imputed.X.max() <= (1 if target == "atac" else np.inf)


@pytest.mark.slow
def test_peaks_are_calibrated():
    """Over three simulations, since the slope in each rests on only 120 paired cells."""
    guesses, states = [], []
    for seed in range(3):
        cells, truth = (simulate(300, paired, random_state=seed) for paired in (120, 300))
        guesses.append(CellImputer("rna", "atac").fit_transform(cells).X[120:])
        states.append(truth["atac"].X[120:].toarray() > 0)
    guess, opened = np.array(guesses), np.array(states)
    for low, high in ((0, 0.1), (0.1, 0.25), (0.25, 0.5), (0.5, 1)):
        inside = (low <= guess) & (guess <= high)
        assert opened[inside].mean() == pytest.approx(guess[inside].mean(), abs=0.03)


def test_scverse_habits(cells, tmp_path):
    before, states = cells.copy(), (np.random.get_state()[1], torch.get_rng_state())  # noqa: NPY002
    cells["rna"].obs["lane"] = cells["rna"].obs["batch"]
    assert tl.impute(cells, source="rna", target="protein", batch_key="lane") is None
    for name in before.mod:
        assert (cells[name].X != before[name].X).nnz == 0
    assert_array_equal(states[0], np.random.get_state()[1])  # noqa: NPY002
    assert torch.equal(states[1], torch.get_rng_state())
    cells.write(tmp_path / "all.h5mu")
    again = mudata.read_h5mu(tmp_path / "all.h5mu")
    assert_array_equal(again["protein_imputed"].obs["imputed"], np.arange(300) >= 120)
    assert again.obsm["X_mcr"].shape == again["rna"].obsm["X_mcr"].shape == (300, 30)
    settings = again.uns["protein_imputed"]
    assert [settings[name] for name in ("method", "batch_key", "n_paired")] == ["auto", "lane", 120]
    assert sum(settings["blend_weights"].values()) == pytest.approx(1)


def test_copy_and_key_added(cells, fitted):
    result = tl.impute(cells, model=fitted, key_added="guess", copy=True)
    assert "guess" in result.mod and "guess" not in cells.mod and not cells["rna"].obsm
    tl.impute(result, model=fitted, key_added="guess", features=["protein_2", "protein_1"])
    assert list(result["guess"].var_names) == ["protein_2", "protein_1"]
    with pytest.raises(MCRError, match="already have 'protein'"):
        tl.impute(cells, model=fitted, key_added="protein")
    with pytest.raises(MCRError, match=r"1 of the 2 given are not: \['CD3'\]"):
        tl.impute(cells, model=fitted, features=["protein_1", "CD3"])
    with pytest.raises(MCRError, match="already fitted, so method='multivi'"):
        tl.impute(cells, model=fitted, method="multivi")


@pytest.fixture(scope="module")
def from_mudata(short_training):
    return CellImputer("rna", "protein", **LINEAR).fit_transform(simulate(300, 120)).to_df()


def one_anndata(cells):
    joined = anndata.concat([cells["rna"].T, padded(cells).T], merge="first").T
    joined.var["feature_types"] = ["Gene Expression"] * 200 + ["Antibody Capture"] * 12
    joined.obs = cells["rna"].obs
    return (joined,)


def padded(cells):
    counts = sparse.vstack([cells["protein"].X, sparse.csr_matrix((180, 12))], "csr")
    return AnnData(counts, cells["rna"].obs, cells["protein"].var)


def in_obsm(cells):
    cells["rna"].obsm["protein_expression"] = cells["protein"].to_df().reindex(cells.obs_names)
    return (cells["rna"],)


def dense_in_layers(cells):
    for adata in (cells["rna"], cells["protein"]):
        adata.layers["counts"], adata.X = adata.X.toarray().astype(int), adata.X.log1p()
    return cells["rna"], cells["protein"]


@pytest.mark.filterwarnings("ignore:180 cells have no count")
@pytest.mark.parametrize(
    "arrange",
    [lambda c: (c["rna"], c["protein"][::-1].copy()), one_anndata, in_obsm, dense_in_layers],
)
def test_every_layout_gives_the_same_result(cells, from_mudata, arrange, tmp_path):
    parts = arrange(cells)
    tl.impute(*parts, layer="counts" if "counts" in parts[0].layers else None, **LINEAR)
    parts[0].write_h5ad(tmp_path / "out.h5ad")
    again = anndata.read_h5ad(tmp_path / "out.h5ad")
    pd.testing.assert_frame_equal(again.obsm["protein_imputed"], from_mudata, rtol=1e-4)
    assert again.obs["protein_imputed"].sum() == 180


@pytest.mark.parametrize("form", ["csr", "csc", "dense"])
def test_backed_counts_stream_to_disk(cells, fitted, form, tmp_path, monkeypatch):
    expected = fitted.transform(cells).X
    monkeypatch.setattr("mcr_singlecell.data.modality.CHUNK_CELLS", 70)
    monkeypatch.setattr("mcr_singlecell.imputation.CHUNK_VALUES", 12 * 70)
    cells["rna"].X = cells["rna"].X.toarray() if form == "dense" else cells["rna"].X.asformat(form)
    cells.write(tmp_path / "in.h5mu")
    backed = mudata.read_h5mu(tmp_path / "in.h5mu", backed=True)
    with pytest.raises(MCRError, match="named twice"):
        tl.impute(backed, model=fitted, output=tmp_path / "in.h5mu")
    tl.impute(backed, model=fitted, output=tmp_path / "out.h5ad")
    assert backed["protein_imputed"].isbacked
    assert_allclose(backed["protein_imputed"].X[:], expected, rtol=1e-4)


def test_a_huge_result_is_refused_before_training():
    def thin(cells, features):
        at = np.arange(cells)
        counts = sparse.csr_matrix((np.ones(cells), (at, at % features)), (cells, features))
        return AnnData(counts, obs={"obs_names": [f"cell_{row}" for row in at]})

    with pytest.raises(MCRError, match=r"80\.0 GB.*output=.*features="):
        tl.impute(thin(100_000, 10), thin(50, 200_000), source="rna", target="atac")


def test_a_saved_model_matches_new_genes_by_name(cells, fitted, agreement, tmp_path):
    fitted.save(tmp_path / "model.mcr")
    expected, model = fitted.transform(cells), load(tmp_path / "model.mcr")
    assert_allclose(model.transform(cells["rna"][:, ::-1]).X, expected.X, rtol=1e-4)
    assert_allclose(model.transform(cells["rna"][7]).X[0], expected.X[7], rtol=1e-4)
    with pytest.warns(MCRWarning, match="50 of the model's 200 source features are absent"):
        fewer = model.transform(cells["rna"][:, 50:])
    assert agreement(fewer, "protein") > agreement(expected, "protein") - 0.03
    cells["rna"].var_names = cells["rna"].var_names.str.replace("gene", "ENSG")
    with pytest.raises(MCRError, match=r"200 of .* look like 'ENSG_1'"):
        model.transform(cells["rna"])


def test_twenty_cells_of_which_ten_are_paired():
    tiny = simulate(20, 10)
    tl.impute(tiny, source="rna", target="atac", batch_key="batch")
    assert tiny["atac_imputed"].shape == (20, 300)
    assert np.isfinite(tiny["atac_imputed"].X).all()


def test_with_every_cell_paired_there_is_no_penalty():
    paired = simulate(60, 60)
    with pytest.warns(MCRWarning, match="Every cell is paired"):
        tl.impute(paired["rna"], paired["protein"])
    assert paired["rna"].uns["protein_imputed"]["weight"] == 0
    assert not paired["rna"].obs["protein_imputed"].any()


def test_cells_without_counts(cells):
    for name, rows in (("protein", [3, 4, 5]), ("rna", [200])):
        counts = cells[name].X.toarray()
        counts[rows] = 0
        cells[name].X = counts
    with pytest.warns(MCRWarning) as caught:
        tl.impute(cells, source="rna", target="adt")
    assert [str(w.message)[:30] for w in caught if w.category is MCRWarning] == [
        "3 cells have no count in prote",
        "1 cells have no count in rna, ",
    ]
    result, measured = cells["protein_imputed"], np.delete(cells["protein"].X, [3, 4, 5], axis=0)
    assert result.obs["imputed"].iloc[3:6].all() and result.uns["mcr"]["n_empty_in_target"] == 3
    assert_allclose(result.X[200], np.expm1(np.log1p(measured).mean(axis=0)), rtol=1e-4)


def test_batch_effects_in_the_target_are_learned(cells):
    """Batch two is stained three times as strongly, which its RNA cannot tell."""
    cells["rna"].obs["stain"] = np.where(np.arange(300) % 2, "strong", "weak")
    cells["protein"].X = cells["protein"].X.toarray() * np.where(np.arange(120) % 2, 3, 1)[:, None]
    for options in ({"batch_key": "stain"}, {"covariate_keys": ["stain"]}):
        logs = np.log1p(CellImputer("rna", "protein", **options).fit_transform(cells).X[120:, -2:])
        assert logs[1::2].mean() - logs[::2].mean() == pytest.approx(np.log(3), abs=0.3)


def spoiled(cells, value):
    cells["rna"].layers["raw_counts"] = cells["rna"].X
    cells["rna"].X = cells["rna"].X.toarray()
    cells["rna"].X[5, 2] = value


def clashing_samples(cells):
    cells["rna"].obs["sample"] = ["a"] * 150 + ["b"] * 150
    cells["atac"].obs["sample"] = ["a"] * 119 + ["b"]


@pytest.mark.parametrize(
    ("spoil", "options", "message"),
    [
        (lambda c: spoiled(c, 0.69), COUNTS, r"mdata\['rna'\].X .* normalised.*layer='raw_counts'"),
        (lambda c: spoiled(c, -1), COUNTS, "scaled"),
        (lambda c: spoiled(c, np.inf), {}, "inf for cell 'cell_5'"),
        (lambda c: spoiled(c, np.nan), {}, "NaN for cell 'cell_5' and feature 'gene_3'"),
        (lambda c: setattr(c["atac"], "obs_names", ["a", "b"] * 60), {}, "Add the sample"),
        (clashing_samples, {}, "'cell_119' is in sample 'a' for rna but in 'b'"),
        (lambda c: setattr(c["atac"], "obs_names", c["atac"].obs_names + "-1"), {}, "'cell_0-1'"),
        (None, {"layer": "counts"}, "no layer 'counts'"),
        (None, {"batch_key": "donor"}, "No obs has a column 'donor'. There are: cell_type"),
        (None, {"target": None, **COUNTS}, "rna, atac, protein.: name source and target"),
        (None, {"target": "methylation"}, "one of rna, atac, protein"),
        (None, {"target": "rna"}, "both rna"),
        (None, {"method": "totalvi"}, "'auto' or 'multivi'"),
        (None, {"discrepancy": "sinkhor"}, "Did you mean sinkhorn"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*names are not unique")
def test_bad_input_is_refused_with_its_cause(cells, spoil, options, message):
    if spoil:
        spoil(cells)
    with pytest.raises(MCRError, match=message):
        tl.impute(cells, **{"source": "rna", "target": "atac", **options})


def test_a_kind_for_an_unknown_modality_is_refused():
    with pytest.raises(MCRError, match="A kind is given for 'peaks'"):
        tl.impute(simulate(), source="rna", target="atac", kinds={"peaks": "atac"})
