"""A query is imputed from a reference of other cells."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from anndata import AnnData, read_h5ad, read_zarr
from mudata import MuData, read_h5mu
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from mcr_core import MCRError, MCRWarning, load
from mcr_singlecell import CellImputer, pl, simulate, simulate_tissue, tl
from mcr_singlecell.evaluation import correlation

pytestmark = pytest.mark.filterwarnings("ignore:::(mudata|anndata)")


def quick(**settings):
    return CellImputer(candidates=["z-scores"], **settings)


@pytest.fixture
def pair():
    return simulate_tissue(400, 300)


@pytest.fixture(scope="module")
def model():
    """Tests must not change it."""
    query, reference = simulate_tissue(400, 300)
    return CellImputer(weight=0).fit(query, reference=reference, label_key="cell_type")


def true_logs(query, result):
    return np.log1p(query.obsm["truth"][result.var_names].to_numpy())


def test_the_genes_that_only_the_reference_has_are_imputed_as_well_as_is_stated(pair, model):
    query, reference = pair
    result = model.transform(query)
    assert result.var_names.equals(reference.var_names[40:]) and result.obs["imputed"].all()
    truth = true_logs(query, result)
    real = correlation(truth, np.log1p(result.X))
    by_depth = correlation(truth, np.tile(np.log(query.X.sum(axis=1))[:, None], result.n_vars))
    assert real.mean() > by_depth.mean() + 0.2
    assert result.var["expected_r"].mean() == pytest.approx(real.mean(), abs=0.05)
    assert np.corrcoef(result.var["expected_r"], real)[0, 1] > 0.7
    assert model.error_ == pytest.approx(np.sqrt(np.mean((truth - np.log1p(result.X)) ** 2)), 0.1)
    assert list(model.report_.weights) == ["z-scores", "matched-scale", "mutual-neighbours"]
    assert "40 shared genes that were hidden" in model.summary()


def test_intervals_and_draws_hold_the_querys_own_counts(pair, model):
    query, _ = pair
    lower, upper = model.predict_interval(query, coverage=0.9)
    counts = query.obsm["truth"][lower.var_names].to_numpy()
    assert 0.86 < np.mean((counts >= lower.X) & (counts <= upper.X)) < 0.94
    draws = np.array([draw.X for draw in model.sample(query, 3)])
    assert_array_equal(draws, draws.round().clip(0))
    assert np.log1p(draws).mean() == pytest.approx(np.log1p(counts).mean(), abs=0.08)
    assert np.log1p(draws).std() == pytest.approx(np.log1p(counts).std(), rel=0.1)


def test_noise_and_an_unrelated_reference_are_called_poor(pair):
    query, reference = pair
    counts = reference.X.toarray()
    rng = np.random.default_rng(0)
    counts[:, -1] = rng.poisson(counts.sum(axis=1) / 200)
    counts[:, -2] = 0
    reference.X = counts
    verdicts = quick().fit_transform(query, reference=reference).var["verdict"]
    assert verdicts.iloc[-2:].tolist() == ["poor", "poor"] and (verdicts == "good").sum() > 40

    reference.var_names = rng.permutation(reference.var_names)
    verdicts = quick().fit_transform(query, reference=reference).var["verdict"]
    assert (verdicts == "poor").mean() > 0.9


def test_coordinates_are_used_only_where_they_help_and_within_a_section(pair):
    query, reference = pair
    query.X = np.random.default_rng(0).binomial(query.X.astype(int), 0.3).astype(np.float32)

    def share(**settings):
        return quick(**settings).fit(query, reference=reference).fitted_.settings["spatial_share"]

    assert share() >= 0.4
    # Four sections, each of one cell type, lie on top of each other.
    query.obsm["spatial"] = np.random.default_rng(0).random((400, 2))
    assert share() == 0
    assert share(batch_key="cell_type") >= 0.4


def test_cells_with_no_count_or_no_place_spoil_no_others(pair, model):
    query, _ = pair
    query.X[0] = 0
    query.obsm["spatial"][1] = np.nan
    with pytest.warns(MCRWarning, match="1 cells have no count"):
        result = model.transform(query)
    assert np.isfinite(result.X).all()
    assert result.obs["cell_type_imputed"].isna().tolist() == [True] + [False] * 399


def test_labels_are_carried_to_a_query_of_a_few_types_too(pair, model):
    query, reference = pair
    obs = model.transform(query).obs
    assert np.mean(obs["cell_type_imputed"] == obs["cell_type"]) > 0.9
    sorted_cells = query[query.obs["cell_type"] == "B"].copy()
    result = quick().fit_transform(sorted_cells, reference=reference, label_key="cell_type")
    assert np.mean(result.obs["cell_type_imputed"] == "B") > 0.9
    assert_allclose(result.obsm["cell_type_imputed"].sum(axis=1), 1, rtol=1e-5)


def test_impute_adds_to_the_query_and_embeds_both(pair, model, tmp_path):
    query, reference = pair
    counts = query.X.copy()
    for _ in range(2):  # It may replace its own results.
        tl.impute(query, reference=reference, label_key="cell_type", weight=0)
    assert_array_equal(query.X, counts)
    assert_array_equal(query.obsm["rna_imputed"], model.transform(query).X)
    assert query.uns["rna_imputed"]["scores"].index.equals(query.obsm["rna_imputed"].columns)
    assert query.obs["cell_type_probability"].between(0.25, 1).all()
    nearest = (query.obsm["X_mcr"] @ reference.obsm["X_mcr"].T).argmax(axis=1)
    assert np.mean(reference.obs["cell_type"].to_numpy()[nearest] == query.obs["cell_type"]) > 0.85
    query.write_h5ad(tmp_path / "query.h5ad")
    [axes, _] = pl.spatial(read_h5ad(tmp_path / "query.h5ad"), "gene_50").axes
    assert axes.get_title().startswith("gene_50: ")

    del query.uns["cell_type_imputed"]
    with pytest.raises(MCRError, match="already have 'cell_type_imputed'"):
        tl.impute(query, reference=reference, label_key="cell_type")


def test_a_map_shows_the_values_beside_their_errors(pair, model):
    query, _ = pair
    values, errors, *_ = pl.spatial(query, ["gene_50"], model=model).axes
    expected = model.transform(query, features="gene_50").X
    assert_allclose(values.collections[1].get_array(), np.log1p(expected).ravel())
    expected = model.predict_error(query, log1p=True, features="gene_50").X
    assert_allclose(errors.collections[1].get_array(), expected.ravel())
    assert_allclose(values.collections[1].get_offsets(), query.obsm["spatial"])


def test_evaluate_lists_the_imputed_genes_and_the_hidden_ones(pair):
    query, reference = pair
    scores = tl.evaluate(query, reference=reference, candidates=["z-scores"])
    assert set(scores.index[scores["hidden"]]) == set(query.var_names) and len(scores) == 200
    assert scores["r"].notna().equals(scores["hidden"])
    assert len(pl.evaluation(scores).axes) == 2


def test_a_hidden_gene_does_not_reach_its_own_imputation(pair):
    """It is noise that would decide a cell's depth and place, if it were left in."""
    query, reference = pair
    query.X[:, 0] = np.random.default_rng(0).choice([0, 500], 400)
    scores = tl.evaluate(query, reference=reference, candidates=["z-scores"])
    assert abs(scores.loc["gene_1", "r"]) < 0.15


def test_proteins_come_from_a_reference_whose_cells_have_both():
    whole = simulate(600, 600)
    query = whole["rna"][:300, :100].copy()
    reference = MuData({"rna": whole["rna"][300:].copy(), "protein": whole["protein"][350:].copy()})
    imputer = quick().fit(query, reference=reference)
    assert imputer.targets_ == ["protein", "rna"]
    result = imputer.transform(query)
    real = correlation(np.log1p(whole["protein"].X[:300].toarray()), np.log1p(result.X))
    assert real[:10].mean() > 0.8 and (result.var["verdict"] == "untested").all()
    assert_allclose(result.var["reference_r"][:10], real[:10], atol=0.15)
    assert result.uns["mcr"]["rmse"] > 2 * result.uns["mcr"]["usual_rmse"]
    assert imputer.sample(query, 1)[0].shape == (300, 12)
    assert imputer.transform(query, features=["gene_150"]).shape == (300, 1)


def test_a_saved_model_gives_the_same_and_notices_another_platform(pair, model, tmp_path):
    query, reference = pair
    model.save(tmp_path / "model.mcr")
    saved = load(tmp_path / "model.mcr")
    assert_allclose(saved.transform(query[:, ::-1]).X, model.transform(query).X, atol=1e-4)
    assert saved.summary() == model.summary()
    assert saved.embed_reference(reference).equals(model.embed_reference(reference))
    query.X[:, ::2] *= 5
    with pytest.warns(MCRWarning, match="differ from the fit's query"):
        assert set(saved.transform(query).var["verdict"]) == {"untested"}


def test_cells_that_lack_genes_or_places_get_no_verdict(pair, model):
    query, _ = pair
    with pytest.warns(MCRWarning) as caught:
        assert model.transform(query[:, :20]).var["expected_r"].isna().all()
        del query.obsm["spatial"]
        assert model.transform(query).var["expected_r"].isna().all()
    assert "lack many" in str(caught[0].message) and "no obsm" in str(caught[-1].message)


def test_denoised_genes_are_judged_as_when_they_were_hidden(pair):
    query, reference = pair
    with pytest.warns(MCRWarning, match="no feature that the query lacks"):
        result = quick().fit_transform(query, reference=reference[:, :40])
        scores = tl.evaluate(query, reference=reference[:, :40], candidates=["z-scores"])
    assert scores["hidden"].all()
    assert_allclose(result.var["expected_r"], scores["expected_r"][result.var_names])


def test_each_side_may_have_its_own_layer_and_a_mudata_its_coordinates(pair):
    query, reference = pair
    expected = quick().fit_transform(query, reference=reference)
    for cells, layer in (query, "counts"), (reference, "UMI"):
        cells.layers[layer] = cells.X.copy()
        cells.X = cells.X / 3
    whole = MuData({"rna": query})
    places = pd.DataFrame(query.obsm.pop("spatial"), query.obs_names, ["x", "y"])
    whole.obsm["spatial"] = places.assign(area=np.arange(400.0))
    with pytest.raises(MCRError, match="--reference-layer"):
        tl.impute(whole, reference=reference, layer="counts")
    layers = {"query": "counts", "reference": "UMI"}
    tl.impute(whole, reference=reference, layer=layers, candidates=["z-scores"])
    assert_array_equal(whole["rna_imputed"].X, expected.X)


def test_a_result_is_mapped_with_its_sections_apart(pair):
    query, reference = pair
    query.obs["section"] = np.repeat(["a", "b"], 200)
    result = quick(batch_key="section").fit_transform(query, reference=reference)
    x = pl.spatial(result, "gene_50").axes[0].collections[1].get_offsets()[:, 0]
    assert x[:200].max() < x[200:].min()


def test_blocks_of_a_large_query_agree_with_the_whole(model, tmp_path):
    query, _ = simulate_tissue(2300, 300)
    lazy = query.copy()
    lazy.X = da.from_array(query.X, (700, 15))
    features = ["gene_41", "gene_99"]
    with pytest.warns(MCRWarning):  # They were simulated with other genes' rates.
        expected = model.transform(query, features=features)
        model.transform(lazy, features=features, output=tmp_path / "out.zarr")
        draws = [model.sample(cells, 1, features=features)[0].X for cells in (query, lazy)]
    written = read_zarr(tmp_path / "out.zarr")
    assert_allclose(written.X, expected.X, atol=1e-3)
    assert_allclose(
        written.obsm["cell_type_imputed"], expected.obsm["cell_type_imputed"], atol=1e-4
    )
    assert written.var.equals(expected.var) and "spatial" in written.obsm
    assert np.mean(draws[0] == np.asarray(draws[1])) > 0.99


def test_a_discrepancy_can_be_made_a_candidate(pair):
    query, reference = pair
    imputer = CellImputer(candidates=["z-scores", "transported"]).fit(query, reference=reference)
    errors = imputer.report_.candidate_errors
    assert errors["transported"] == pytest.approx(errors["z-scores"], rel=0.05)
    assert errors["transported"] != errors["z-scores"]
    with pytest.raises(MCRError, match="offers a coupling"):
        CellImputer(discrepancy="mmd").fit(query, reference=reference)


def test_a_reference_with_identifiers_is_matched_by_its_symbols(pair):
    query, reference = pair
    expected = quick().fit_transform(query, reference=reference)
    reference.var["feature_name"] = pd.Categorical(reference.var_names)
    reference.var_names = [f"ENSG{index:011}" for index in range(200)]
    result = quick().fit_transform(query, reference=reference)
    assert result.var_names.equals(expected.var_names)
    assert_array_equal(result.X, expected.X)

    # An alias is matched by its identifier, and the result keeps to symbols.
    query.var["gene_ids"] = reference.var_names[:40] + ".2"
    query.var_names = ["alias", *query.var_names[1:]]
    result = quick().fit_transform(query, reference=reference)
    assert result.var_names.equals(expected.var_names)


def renamed(query_pattern, reference_pattern):
    def spoil(query, reference):
        query.var_names = [query_pattern.format(index) for index in range(query.n_vars)]
        reference.var_names = [reference_pattern.format(index) for index in range(reference.n_vars)]

    return spoil


@pytest.mark.parametrize(
    ("spoil", "options", "message"),
    [
        (renamed("Gene{}", "GENE{}"), {}, "'Gene0' where the reference has 'GENE0'.*species"),
        (renamed("ENSMUSG{}", "ENSG{}"), {}, "share 0 features.*different species"),
        (renamed("Gene{}0000", "Gene{}"), {}, "share 0 features.*'Gene00000'"),
        (renamed("chr1:{0}-{0}9", "Gene{}"), {}, "--annotation"),
        (lambda _, r: setattr(r, "X", r.X.log1p()), {}, "raw counts, but adata.X of the reference"),
        (lambda q, _: q.obsm.update(spatial=np.full((400, 2), "a")), {}, "coordinates, as numbers"),
        (None, {"label_key": "kind"}, "column of the reference.*cell_type"),
        (None, {"features": ["gene_3", "gene_50"]}, "has measured gene_3"),
        (None, {"features": ["gene_500"]}, "are not: .'gene_500'"),
        (None, {"target": "protein"}, "cannot give 'protein'"),
        (None, {"annotation": "genes.gtf"}, "no features are named like the peak"),
        (None, {"method": "multivi"}, "left out with a reference"),
        (None, {"covariate_keys": ["cell_type"]}, "left out with a reference"),
        (None, {"layer": "counts"}, "no layer 'counts'"),
        (None, {"reference": None, "label_key": "cell_type"}, "describe a reference"),
    ],
)
def test_bad_input_is_refused_with_its_cause(pair, spoil, options, message):
    query, reference = pair
    if spoil:
        spoil(query, reference)
    with pytest.raises(MCRError, match=message):
        tl.impute(query, **{"reference": reference, **options})


def test_a_reference_in_the_place_of_a_modality_gets_the_remedy(pair):
    with pytest.raises(MCRError, match="give the second data set as reference="):
        tl.impute(*pair)


def test_the_command_goes_from_two_files_to_every_output(mcr, pair, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    query, reference = pair
    query.write_h5ad("query.h5ad")
    reference.obsm["protein"] = pd.DataFrame(
        reference.X[:, 50:53].toarray() + 20, reference.obs_names, ["=CD3", "CD4", "<b>CD8"]
    )
    reference.write_h5ad("reference.h5ad")
    fit = "singlecell", "query.h5ad", "--reference", "reference.h5ad", "--candidate", "z-scores"
    extras = "--save", "model.mcr", "--report", "report.html", "--evaluate", "scores.csv"
    status, text = mcr(*fit, "-o", "all.h5mu", "--label-key", "cell_type", *extras)
    assert status == 0 and "share 40 features" in text and "genes to impute: " in text
    whole = read_h5mu("all.h5mu")
    assert list(whole.mod) == ["rna", "protein_imputed", "rna_imputed"]
    assert "cell_type_imputed" in whole["rna_imputed"].obs and "cell_type_imputed" in whole.obs
    assert len(pd.read_csv("scores.csv")) == 200
    report = (tmp_path / "report.html").read_text()
    assert "Its expected error" in report and "<b>CD8" not in report

    apply = "singlecell", "query.h5ad", "--model", "model.mcr", "--target", "rna"
    assert mcr(*apply, "-o", "genes.zarr", "--report", "again.html")[0] == 0
    assert_allclose(read_zarr("genes.zarr").X, whole["rna_imputed"].X, atol=1e-4)
    status, text = mcr(*fit, "-o", "proteins.h5ad")
    assert status == 0 and "The reference also has rna" in text
    status, text = mcr(*fit, "-o", "reference.h5ad")
    assert status != 0 and read_h5ad("reference.h5ad").shape == (300, 200)


@pytest.fixture
def peaks(tmp_path):
    """Cells with three peaks in each gene, a reference with RNA, and the genes as a BED file."""
    rna = simulate(900, 1)["rna"]
    rates = np.repeat(rna.X[:450].toarray(), 3, axis=1) / 25
    names = [
        f"chr1:{10_000 * (i // 3) + 100 * (i % 3)}-{10_000 * (i // 3) + 900}" for i in range(600)
    ]
    counts = sparse.csr_matrix(np.random.default_rng(0).poisson(rates))
    lines = [
        f"1\t{10_000 * i}\t{10_000 * i + 1000}\t{name}" for i, name in enumerate(rna.var_names)
    ]
    (tmp_path / "genes.bed").write_text("\n".join(lines))
    atac = AnnData(counts, rna.obs.iloc[:450], pd.DataFrame(index=names))
    return atac, rna[450:].copy(), tmp_path / "genes.bed"


@pytest.mark.parametrize("peaks_are_the_query", [True, False])
def test_labels_cross_between_peaks_and_genes(peaks, peaks_are_the_query):
    atac, rna, annotation = peaks
    query, reference = (atac, rna) if peaks_are_the_query else (rna, atac)
    arguments = {"reference": reference, "annotation": annotation, "label_key": "cell_type"}
    result = quick().fit_transform(query, **arguments)
    assert result.var_names.equals(reference.var_names)
    assert (result.var["verdict"] == "untested").all()
    # A guess would be right in a quarter of the cells, and the types overlap.
    assert np.mean(result.obs["cell_type_imputed"] == result.obs["cell_type"]) > 0.7
