import matplotlib
import numpy as np
import pytest
from anndata import AnnData

from mcr_core import MCRError
from mcr_singlecell import pl, read, simulate, tl

matplotlib.use("agg")
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning:mudata")
QUICK = {"candidates": ["regression", "kernel-ridge"], "weight": 0, "holdout": 0.5}


@pytest.fixture(scope="module")
def scores(short_training):
    return tl.evaluate(simulate(500, 400), source="rna", target="protein", holdout=0.5)


def test_noise_is_told_from_signal(scores):
    assert list(scores["reliable"]) == [True] * 10 + [False] * 2
    assert (scores["mcr_rmse"] < scores["mean_rmse"])[:10].all()
    assert scores.attrs["n_hidden"] == 200


def with_controls(protein, rates):
    """One more protein for each column of rates, whatever the cell's type."""
    counts = np.random.default_rng(0).poisson(np.transpose(rates))
    return AnnData(np.c_[protein.X.toarray(), counts], protein.obs)


@pytest.mark.slow
def test_controls_that_follow_depth_are_predicted_but_not_reliable():
    cells = simulate(600, 600)
    depth = np.log(cells["rna"].X.toarray().sum(axis=1))
    depth = (depth - depth.mean()) / depth.std()
    protein = with_controls(cells["protein"], [5 * np.exp(depth), 2 + 10 * depth**2])
    scores = tl.evaluate(cells["rna"], protein, **QUICK)
    assert list(scores["reliable"]) == [True] * 9 + [False] * 5
    # The tenth protein of these cells happens to vary with their size, and hardly by type.
    assert scores["depth_r"].iloc[9] > 0.95 * scores["mcr_r"].iloc[9]
    assert (scores[["mcr_r", "depth_r"]][-2:] > 0.6).all(axis=None)


@pytest.mark.slow
def test_controls_that_follow_staining_are_predicted_but_not_reliable():
    """Some genes tell how strongly a cell stains, and its depth does not."""
    cells, rng = simulate(600, 600), np.random.default_rng(0)
    staining = np.exp(rng.normal(0, 0.6, (600, 1)))
    rna, rates = cells["rna"].X.toarray(), cells["protein"].X.toarray()
    rna[:, :30], rates[:, -3:] = rng.poisson(4 * staining ** np.resize([1, -1], 30)), 10
    pair = [AnnData(counts, cells["rna"].obs) for counts in (rna, rng.poisson(rates * staining))]
    scores = tl.evaluate(*pair, **QUICK)
    assert list(scores["reliable"]) == [True] * 9 + [False] * 3
    assert (scores["mcr_rmse"] < 0.8 * scores["depth_rmse"])[-3:].all()
    # The verdict does not depend on which other features are asked for.
    few = tl.evaluate(*pair, features=["11", "0"], **QUICK)
    assert list(few["reliable"]) == [False, True]


@pytest.mark.slow
def test_a_lone_marker_is_not_taken_for_staining(truth):
    assert tl.evaluate(truth["rna"], truth["protein"][:, :1].copy(), **QUICK)["reliable"].all()


def test_real_markers_are_told_from_controls(real_data):
    folder = real_data / "singlecell"
    scores = tl.evaluate(read(folder / "reader_files" / "10x_mtx_rna_protein"), **QUICK)
    assert list(scores["reliable"].filter(like="IgG")) == [False] * 3
    assert scores["reliable"].filter(regex="^CD(3|4|14|45RA|45RO)_").sum() == 5
    cells = read(folder / "pbmc10k_cite.h5mu")[:1500]
    totals = cells["protein"].X.toarray().sum(axis=1)
    protein = with_controls(cells["protein"], [10 * totals / totals.mean()])
    scores = tl.evaluate(cells["rna"].copy(), protein, **QUICK)
    assert list(scores["reliable"][scores["mcr_r"] > 0.5]) == [True] * 13 + [False]


def test_no_hidden_value_reaches_the_fit(cells):
    """With the pairing broken, a model that had seen the hidden cells would still score."""
    cells["atac"].obs_names = np.random.default_rng(0).permutation(cells["atac"].obs_names)
    scores = tl.evaluate(cells["rna"], cells["atac"], holdout=0.4)
    assert not scores["reliable"].any()
    assert scores[["mcr_r", "knn_r", "ridge_r"]].mean().abs().max() < 0.05
    seen = scores[scores["detected"] > 0]
    assert np.allclose(seen["mean_auprc"], seen["detected"] / 48)


def test_groups_are_hidden_whole(cells):
    options = {"source": "rna", "target": "protein", "features": ["protein_3"]}
    scores = tl.evaluate(cells, group_key="batch", **options)
    assert list(scores.index) == ["protein_3"]
    assert scores.attrs["n_hidden"] in set(cells["protein"].obs["batch"].value_counts())
    with pytest.raises(MCRError, match="Hiding 1 of 120"):
        tl.evaluate(cells, holdout=0.01, **options)


def test_the_plot_of_scores_keeps_names_as_text(scores):
    figure = pl.evaluation(scores.rename(index={"protein_1": r"$\nonsense$"}))
    figure.canvas.draw()
    assert figure.axes[1].get_title() == "10 of 12 features are reliable"
    assert r"$\nonsense$" in [label.get_text() for label in figure.axes[1].get_yticklabels()]


@pytest.mark.parametrize("apart", [False, True])
def test_the_umap_shows_truth_beside_imputation(cells, fitted, apart):
    data, other = (cells["rna"], cells["protein"]) if apart else (cells, None)
    with pytest.raises(MCRError, match=r"tl\.impute first"):
        pl.umap(data, "protein_2", other)
    tl.impute(data, other, model=fitted)
    cells["rna"].obsm["X_umap"] = cells["rna"].obsm["X_mcr"][:, :2]
    measured, imputed = (
        a.collections[1].get_array() for a in pl.umap(data, "protein_2", other).axes[:2]
    )
    assert np.allclose(measured, np.log1p(cells["protein"].X[:, 1].toarray().ravel()))
    assert np.allclose(imputed, np.log1p(fitted.transform(cells).X[120:, 1]))
