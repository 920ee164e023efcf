"""Rows of zeros, default names of cells, and features as they are really named."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from anndata import AnnData, read_h5ad
from hypothesis import given, strategies as st
from mudata import MuData
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import RidgeCV

from mcr_core import MCRError, MCRWarning, load
from mcr_singlecell import CellImputer, simulate, tl
from mcr_singlecell.data.features import as_var, match_features

pytestmark = pytest.mark.filterwarnings("ignore:.*names are not unique", "ignore:Cannot join")
QUICK = {"candidates": ["regression", "kernel-ridge"], "weight": 0}


def rmse(guess, truth):
    return np.sqrt(np.mean((guess - truth) ** 2))


def marker_of(rna):
    """It is 0 in three of the four cell types."""
    counts = np.random.default_rng(0).poisson(20 * (rna.obs["cell_type"] == "A"))
    return AnnData(counts[:, None].astype(float), rna.obs[[]], pd.DataFrame(index=["marker"]))


@pytest.mark.parametrize("is_continuous", [False, True])
def test_a_marker_that_is_truly_zero_in_most_cells_is_learned_from_them(truth, is_continuous):
    rna = truth["rna"]
    marker = marker_of(rna)
    logs = np.log1p(marker.X)
    if is_continuous:
        marker.X = logs
    data = MuData({"rna": rna.copy(), "marker": marker[:150].copy()})
    result = CellImputer("rna", "marker", **QUICK).fit_transform(data)
    assert_array_equal(result.obs["imputed"], np.arange(300) >= 150)
    inputs = np.log1p(rna.X.toarray())
    ridge = RidgeCV([1, 10, 100]).fit(inputs[:150], logs[:150]).predict(inputs[150:])
    fills = result.X[150:] if is_continuous else np.log1p(result.X[150:])
    assert rmse(fills, logs[150:]) < 1.1 * rmse(ridge.reshape(-1, 1), logs[150:])


@pytest.mark.parametrize("is_lazy", [False, True])
def test_among_true_zeros_nan_and_absent_cells_are_still_not_measured(truth, is_lazy):
    rna = truth["rna"].copy()
    marker = marker_of(rna)[:200].copy()
    measured = marker.X[:150].copy()
    marker.X[150:] = np.nan
    if is_lazy:
        marker.X = da.from_array(marker.X, 70)
    with pytest.warns(MCRWarning, match="50 cells have no count"):
        imputer = CellImputer("rna", "marker", **QUICK).fit(rna, marker)
    lower, upper = imputer.predict_interval(rna, other=marker)
    assert_array_equal(lower.obs["imputed"], np.arange(300) >= 150)
    assert_array_equal(np.asarray(upper.X)[:150], measured)
    assert (np.asarray(upper.X)[150:] > np.asarray(lower.X)[150:]).any()


def test_one_antibody_with_a_background_is_not_measured_where_it_is_zero(truth):
    stained = truth["protein"][:, :1].copy()
    stained.X = (stained.X.toarray() + 20) * (np.arange(300) < 120)[:, None]
    with pytest.warns(MCRWarning, match="180 cells have no count"):
        CellImputer("rna", "protein", **QUICK).fit(truth["rna"], stained)


@pytest.mark.parametrize("decimals", [0, 2])
def test_scores_in_a_modality_named_atac_are_not_taken_for_peaks(truth, decimals):
    rng = np.random.default_rng(0)
    signal = np.log1p(truth["rna"].X[:, :19].toarray())
    scores = (50 + 10 * signal + rng.normal(0, 3, signal.shape)).round(decimals)
    atac = AnnData(scores[:150], truth["rna"].obs[[]].iloc[:150])
    data = MuData({"rna": truth["rna"].copy(), "atac": atac})
    imputer = CellImputer(**QUICK).fit(data)
    real = rmse(imputer.transform(data).X[150:], scores[150:])
    assert real < scores.std(axis=0).mean()
    assert imputer.error_ == pytest.approx(real, rel=0.2)


def test_numbered_cells_are_paired_only_if_their_values_show_it(truth):
    def numbered(cells):
        return AnnData(cells.X.copy(), var=cells.var)

    imputer = CellImputer("rna", "protein", **QUICK)
    imputer.fit(numbered(truth["rna"]), numbered(truth["protein"][:120]))
    assert imputer.report_.relative_error < 0.7

    # Both are sorted by cell type, so their rows are alike without being the same cells.
    by_type = truth[np.argsort(truth["rna"].obs["cell_type"].to_numpy(str))]
    with pytest.raises(MCRError, match=r"only numbered.*reference="):
        imputer.fit(numbered(by_type["rna"][::2]), numbered(by_type["protein"][1::2]))


def test_features_are_matched_in_any_letter_case(cells, fitted):
    expected = fitted.transform(cells["rna"], features=["protein_2"])
    shouted = cells["rna"][:, ::-1].copy()
    shouted.var_names = shouted.var_names.str.upper() + " "
    result = fitted.transform(shouted, features=["Protein_2"])
    assert list(result.var_names) == ["protein_2"]
    assert_allclose(result.X, expected.X, rtol=1e-4)


@given(st.lists(st.sampled_from(["a", "A", "b", "c ", "C"]), min_size=1, max_size=8), st.randoms())
def test_shuffled_features_are_found_again_by_name_and_identifier(names, random):
    var = as_var(names, np.arange(len(names)).astype(str))
    order = random.sample(range(len(names)), len(names))
    assert_array_equal(match_features(var, var.iloc[order]), np.argsort(order))
    without_ids = var.iloc[order][[]]
    assert without_ids.index[match_features(var, without_ids)].tolist() == names


def test_repeated_symbols_keep_their_names_and_are_told_apart(mcr, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cells = simulate(300, 120)
    expected = CellImputer("rna", "protein", **QUICK).fit_transform(cells)
    both = [cells["rna"], cells["protein"]]
    for part, name in zip(both, ("rna", "protein"), strict=True):
        part.var["gene_ids"] = part.var_names
        part.var_names = [f"{name}_{index // 2}" for index in range(part.n_vars)]
        part.write_h5ad(f"{name}.h5ad")
    flags = "--candidate", "regression", "--candidate", "kernel-ridge", "--weight", 0
    outputs = "-o", "out.h5ad", "--save", "model.mcr", "--evaluate", "scores.csv"
    status, text = mcr("singlecell", "rna.h5ad", "protein.h5ad", *flags, *outputs)
    assert status == 0 and "make_unique" not in text
    written = read_h5ad("out.h5ad")
    assert written.var.equals(both[1].var) and len(pd.read_csv("scores.csv")) == 12
    assert_allclose(written.X, expected.X, rtol=1e-3)

    model = load("model.mcr")
    assert_allclose(model.transform(both[0][:, ::-1]).X, expected.X, rtol=1e-3)
    [draw] = model.sample(both[0], 1, other=both[1][:, ::-1], features=["protein_1"])
    assert_array_equal(draw.X[:120], both[1].X[:, 2:4].toarray())
    tl.impute(both[0], model=model)
    both[0].write_h5ad("again.h5ad")
