"""Cells as people have them: with either modality alone, differing panels, continuous values."""

import anndata
import mudata
import numpy as np
import pytest
from anndata import AnnData
from mudata import MuData
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.neighbors import KNeighborsClassifier, kneighbors_graph

from mcr_core import MCRError, MCRWarning, load
from mcr_singlecell import CellImputer, simulate, tl

pytestmark = pytest.mark.filterwarnings("ignore:::(mudata|anndata)")
FOUR = ["protein_1", "protein_2", "protein_3", "protein_4"]


@pytest.fixture(scope="module")
def whole():
    return simulate(620, 620)


def pieces(whole, **rows):
    return MuData({name: whole[name][np.r_[kept]].copy() for name, kept in rows.items()})


def mosaic(whole):
    """20 paired cells, 300 with RNA alone, and 300 with protein alone."""
    return pieces(whole, rna=np.s_[:320], protein=np.s_[:20, 320:620])


def error(imputed, truth, rows=slice(None)):
    """The RMSE of log1p, as a multiple of the mean's."""
    real = np.log1p(truth[rows][:, imputed.var_names].to_df())
    guess = np.log1p(imputed.to_df().loc[real.index])
    return np.sqrt(((guess - real) ** 2).mean().mean() / real.var().mean())


@pytest.fixture(scope="module")
def both_ways(whole):
    return CellImputer().fit(mosaic(whole))


@pytest.mark.slow
def test_cells_with_the_target_alone_improve_the_fills(whole, both_ways):
    off = CellImputer("rna", "protein", weight=0).fit_transform(mosaic(whole))
    on = both_ways.transform(mosaic(whole), target="protein")
    errors = [error(each, whole["protein"], slice(20, 320)) for each in (on, off)]
    assert errors[0] < 0.98 * errors[1]
    assert on.uns["mcr"]["unpaired_gain"]["share"] > 0 and "unpaired_gain" not in off.uns["mcr"]
    assert "the 600 rows that have only one block" in both_ways.summary()
    assert "lowered the blend's error" in both_ways.summary()


@pytest.mark.slow
def test_with_no_target_named_every_missing_modality_is_filled(whole, both_ways):
    tl.impute(data := mosaic(whole), model=both_ways)
    assert both_ways.targets_ == ["protein", "rna"]
    assert error(data["protein_imputed"], whole["protein"], slice(20, 320)) < 0.75
    assert error(data["rna_imputed"], whole["rna"], slice(320, 620)) < 0.85
    tl.impute(data := mosaic(whole), model=both_ways, target="rna")
    assert "protein_imputed" not in data.mod
    with pytest.raises(MCRError, match="one that was fitted: protein, rna"):
        both_ways.transform(data, target="atac")


@pytest.mark.slow
def test_the_embedding_mixes_all_cells_and_keeps_their_types(whole, both_ways):
    tl.impute(data := mosaic(whole), model=both_ways)
    assert list(data.obs_names) == list(whole.obs_names)
    points, types = data.obsm["X_mcr"], whole["rna"].obs["cell_type"].to_numpy()
    assert (
        KNeighborsClassifier().fit(points[:320], types[:320]).score(points[320:], types[320:]) > 0.8
    )
    # Half of all cells have RNA, so a perfect mixture would give 0.5.
    assert kneighbors_graph(points, 15)[320:, :320].sum() / (15 * 300) > 0.3
    assert_array_equal(data["protein"].obsm["X_mcr"][20:], points[320:])


@pytest.mark.slow
def test_a_saved_model_maps_new_cells_of_either_kind(whole, both_ways, tmp_path):
    both_ways.save(tmp_path / "model.mcr")
    rna, protein = whole["rna"][320:].copy(), whole["protein"][20:320].copy()
    for new in (rna, protein):
        tl.impute(new, model=tmp_path / "model.mcr")
    assert protein.uns["rna_imputed"]["source"] == "protein"
    assert "protein_imputed" in rna.obsm and "rna_imputed" in protein.obsm
    labelled = KNeighborsClassifier().fit(rna.obsm["X_mcr"], rna.obs["cell_type"])
    assert labelled.score(protein.obsm["X_mcr"], protein.obs["cell_type"]) > 0.8
    lower, upper = load(tmp_path / "model.mcr").predict_interval(rna)
    truth = whole["protein"][320:].X.toarray()
    assert 0.85 < np.mean((truth >= lower.X) & (truth <= upper.X)) < 0.98


@pytest.mark.slow
def test_modalities_never_seen_together_are_joined_through_a_third(whole):
    data = pieces(whole, rna=np.s_[:300], protein=np.s_[:150], atac=np.s_[150:620])
    tl.impute(
        data, source=["rna", "atac"], target=["protein"], candidates=["regression", "transport"]
    )
    imputed = data["protein_imputed"]
    assert imputed.n_obs == 620 and list(imputed.uns["mcr"]["sources"]) == ["rna", "atac"]
    assert error(imputed, whole["protein"], slice(300, 620)) < 0.8
    with pytest.raises(MCRError, match="key_added is for one target"):
        tl.impute(data, target=["protein", "rna"], key_added="guess")


def test_a_few_cells_with_the_target_alone_are_filled_too(whole):
    data = pieces(whole, rna=np.s_[:200], protein=np.s_[:100, 200:204])
    tl.impute(data, candidates=["regression"])
    assert data["rna_imputed"].obs["imputed"].sum() == 4 and len(data.obsm["X_mcr"]) == 204


@pytest.mark.slow
def test_the_command_writes_every_modality(whole, mcr, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mosaic(whole).write("in.h5mu")
    quick = "singlecell", "in.h5mu", "--candidate", "regression"
    status, text = mcr(*quick, "-o", "out.h5mu")
    written = mudata.read_h5mu("out.h5mu")
    assert status == 0 and "and 300 with protein alone" in text
    assert [written[f"{name}_imputed"].shape for name in ("protein", "rna")] == [
        (320, 12),
        (320, 200),
    ]
    assert written.obsm["X_mcr"].shape == (620, 15 + 11)
    assert "write an .h5mu" in mcr(*quick, "-o", "out.h5ad")[1]


def panels(whole, dense):
    """An outer join of two batches, the second of which lacks four antibodies."""
    protein = whole["protein"][:400].copy()
    protein.X = protein.X.toarray() if dense else protein.X
    second = protein.obs["batch"] == "two"
    parts = protein[~second], protein[second][:, 4:]
    joined = anndata.concat(parts, join="outer")[protein.obs_names, protein.var_names].copy()
    return MuData({"rna": whole["rna"].copy(), "protein": joined}), np.flatnonzero(second)


@pytest.mark.parametrize("dense", [pytest.param(True, marks=pytest.mark.slow), False])
def test_antibodies_that_a_batch_lacks_are_filled_and_the_rest_untouched(whole, dense):
    data, lacking = panels(whole, dense)
    before = data["protein"].to_df()
    with pytest.warns(
        MCRWarning, match=rf"{len(lacking)} cells lack some of protein \(protein_1, "
    ):
        tl.impute(data, batch_key="batch", candidates=["regression", "kernel-ridge"])
    filled = AnnData(data["protein"].to_df("mcr_filled"))
    assert_array_equal(data["protein"].to_df(), before)
    assert_array_equal(filled.X[before > 0], before.to_numpy()[before > 0])
    for result, rows in ((filled, lacking), (data["protein_imputed"], slice(400, 620))):
        assert error(result[:, FOUR], whole["protein"], rows) < 0.45
    assert_allclose(data["protein_imputed"].X[lacking, :4], filled.X[lacking, :4], rtol=1e-4)


@pytest.mark.filterwarnings("ignore:.*cells lack some of protein")
@pytest.mark.slow
def test_an_antibody_is_scored_and_certain_only_where_it_was_measured(whole):
    data, _ = panels(whole, dense=True)
    scores = tl.evaluate(data, candidates=["regression"])
    assert scores.loc[FOUR, "reliable"].all()
    assert scores.loc[FOUR, "detected"].max() < 0.7 * scores["detected"].max()
    lower, upper = CellImputer(candidates=["regression"]).fit(data).predict_interval(data)
    assert_array_equal((lower.X == upper.X)[:400], ~np.isnan(data["protein"].X))


@pytest.mark.parametrize("width", [6, 60])
@pytest.mark.slow
def test_a_continuous_modality_in_mixed_units_is_a_target_and_a_source(whole, width):
    rng, new = np.random.default_rng(0), whole["rna"][300:]
    logs = np.log1p(whole["protein"].X.toarray()) @ rng.normal(size=(12, width))
    plain, errors = logs / logs.std(axis=0) + rng.normal(-3, 0.3, logs.shape), []
    for values in (plain, plain * np.logspace(-3, 6, width)):
        ephys = AnnData(values, whole["rna"].obs)
        model = CellImputer("rna", "ephys").fit(MuData({"rna": whole["rna"], "ephys": ephys[:300]}))
        misses = (model.transform(new).X - values[300:]) / values.std(axis=0)
        errors.append(np.sqrt(np.mean(misses**2, axis=0)))
    assert errors[0].mean() < 0.7  # the mean's is 1
    assert_allclose(errors[1], errors[0], rtol=0.1)
    lower, upper = model.predict_interval(new)
    inside = (values[300:] >= lower.X) & (values[300:] <= upper.X)
    assert inside.mean() == pytest.approx(0.9, abs=0.04) and inside.mean(axis=0).min() > 0.75
    [draw] = model.sample(new, 1)
    assert_allclose(draw.X.std(axis=0), values.std(axis=0), rtol=0.25)
    data = MuData({"ephys": ephys, "protein": whole["protein"][:300].copy()})
    tl.impute(data)
    assert error(data["protein_imputed"], whole["protein"], slice(300, 620)) < 0.7


def test_intervals_of_continuous_features_do_not_depend_on_their_units(truth):
    values = np.log1p(truth["protein"].X[:150, :4].toarray()) - 3
    widths = []
    for units in (np.ones(4), 2.0 ** np.array([-20, 0, 20, 40])):
        ephys = AnnData(values * units, truth["rna"].obs[:150])
        model = CellImputer("rna", "ephys", candidates=["regression"], weight=0)
        lower, upper = model.fit(truth["rna"][:160], ephys).predict_interval(truth["rna"][160:])
        widths.append((upper.X - lower.X).mean(axis=0) / units)
    assert_allclose(widths[1], widths[0], rtol=0.2)


def test_normalised_values_are_modelled_as_they_are_unless_the_model_needs_counts(truth, fitted):
    cells = truth.copy()
    cells["rna"].layers["counts"], cells["rna"].X = cells["rna"].X, cells["rna"].X.log1p()
    with pytest.warns(MCRWarning, match="modelled as continuous.*layer='counts'"):
        scores = tl.evaluate(cells, source="protein", target="rna")
    assert scores["reliable"].mean() > 0.3
    with pytest.raises(MCRError, match=r"needs raw counts.*normalised.*layer='counts'"):
        fitted.transform(cells)


@pytest.mark.parametrize("effect", [0, 1.5])
@pytest.mark.slow
def test_a_batch_of_other_cell_types_is_corrected_only_for_a_real_effect(whole, effect):
    """The new batch has no pair, and holds the cells with the most of one protein."""
    rna, protein = whole["rna"][whole["rna"].obs["batch"] == "one"].copy(), whole["protein"]
    high = protein[rna.obs_names].to_df()["protein_1"].rank(pct=True).to_numpy() > 0.5
    new = (np.arange(rna.n_obs) >= 120) & high
    rna = rna[(np.arange(rna.n_obs) < 120) | new].copy()
    rng, counts = np.random.default_rng(0), rna.X.toarray().astype(int)
    counts[120:] = rng.binomial(counts[120:], np.exp(-effect * rng.exponential(size=200)))
    rna.X, rna.obs["lane"] = counts, np.where(np.arange(rna.n_obs) < 120, "old", "new")
    data = MuData({"rna": rna, "protein": protein[rna.obs_names[:120]].copy()})
    without, with_key = (
        error(CellImputer(batch_key=key).fit_transform(data), protein, rna.obs_names[120:])
        for key in (None, "lane")
    )
    assert with_key < (0.95 if effect else 1.005) * without
