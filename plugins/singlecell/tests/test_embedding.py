"""The embedding mixes studies, and keeps their cell types apart."""

import anndata
import numpy as np
import pandas as pd
import pytest
from mudata import MuData
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors
from sklearn.preprocessing import scale

from mcr_core import load
from mcr_singlecell import CellImputer, simulate, tl
from mcr_singlecell.alignment.counter import GeneCounter, log_normalised

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def whole():
    return simulate(900, 100)


def other_study(cells, name="other"):
    """Each gene's counts are thinned by a factor of its own."""
    rng = np.random.default_rng(1)
    counts = rng.binomial(cells.X.toarray().astype(int), rng.uniform(0.05, 1, cells.n_vars) ** 2)
    return anndata.AnnData(sparse.csr_matrix(counts), cells.obs.assign(study=name), cells.var)


def studies(whole, first_types="ABCD", second_types="ABCD"):
    first = whole["rna"][:450].copy()
    first.obs["study"] = "first"
    second = other_study(whole["rna"][450:])
    parts = zip((first, second), (first_types, second_types), strict=True)
    return anndata.concat([part[part.obs["cell_type"].isin([*types])] for part, types in parts])


def fitted(cells, whole, batch_key="study"):
    imputer = CellImputer(batch_key=batch_key, candidates=["regression"], weight=0)
    protein = whole["protein"]
    return imputer.fit(cells, protein[protein.obs_names.isin(cells.obs_names)])


def from_other_study(points, obs):
    """For each cell, the share of its neighbours."""
    neighbours = NearestNeighbors(n_neighbors=15).fit(points).kneighbors(return_distance=False)
    study = obs["study"].to_numpy(str)
    return pd.Series(np.mean(study[neighbours] != study[:, None], axis=1), obs.index)


def accuracy_across(points, obs):
    is_first = (obs["study"] == "first").to_numpy()
    types = obs["cell_type"].to_numpy(str)
    classifier = KNeighborsClassifier(15).fit(points[is_first], types[is_first])
    return classifier.score(points[~is_first], types[~is_first])


@pytest.fixture(scope="module")
def within_study(whole):
    """The accuracy to reach. Types overlap, so even the second study's own labels miss some."""
    cells = other_study(whole["rna"][450:])
    counts = cells.X.toarray()
    points = PCA(10).fit_transform(scale(np.log1p(100 * counts / counts.sum(axis=1)[:, None])))
    return cross_val_score(KNeighborsClassifier(15), points, cells.obs["cell_type"]).mean()


def test_two_studies_mix_and_their_types_agree(whole, within_study):
    cells = studies(whole)
    apart = fitted(cells, whole, batch_key=None).transform(cells).obsm["X_mcr"]
    mixed = fitted(cells, whole).transform(cells).obsm["X_mcr"]
    assert from_other_study(apart, cells.obs).mean() < 0.1
    assert from_other_study(mixed, cells.obs).mean() > 0.4
    assert accuracy_across(mixed, cells.obs) > within_study - 0.03


def test_a_type_that_only_one_study_has_stays_apart(whole):
    cells = studies(whole, first_types="ABC")
    shares = from_other_study(fitted(cells, whole).transform(cells).obsm["X_mcr"], cells.obs)
    is_new = cells.obs["cell_type"] == "D"
    assert shares[is_new].mean() < 0.1 and shares[~is_new].mean() > 0.35


def test_a_study_of_one_type_is_not_spread_over_the_others(whole, within_study):
    cells = studies(whole, second_types="B")
    assert (
        accuracy_across(fitted(cells, whole).transform(cells).obsm["X_mcr"], cells.obs)
        > within_study - 0.03
    )


def test_the_studies_of_a_mosaic_mix_too(whole):
    cells = studies(whole)
    data = MuData({"rna": cells[30:].copy(), "protein": whole["protein"].copy()})
    data["protein"].obs["study"] = "first"
    tl.impute(data, batch_key="study", candidates=["regression"], weight=0)
    assert from_other_study(data["rna"].obsm["X_mcr"], data["rna"].obs).mean() > 0.4


def test_a_saved_model_places_a_new_study(whole, within_study, tmp_path):
    cells = studies(whole)
    fitted(cells[:450].copy(), whole).save(tmp_path / "model.mcr")
    points = load(tmp_path / "model.mcr").transform(cells).obsm["X_mcr"]
    assert from_other_study(points, cells.obs).mean() > 0.4
    assert accuracy_across(points, cells.obs) > within_study - 0.03


def test_with_no_batch_key_it_is_the_pca_of_scaled_logs(whole):
    rna = whole["rna"]
    points = fitted(rna, whole, batch_key=None).transform(rna).obsm["X_mcr"]
    counts = rna.X.toarray()
    depths = counts.sum(axis=1, keepdims=True)
    expected = PCA(3).fit_transform(scale(np.log1p(counts / depths * np.median(depths))))
    assert_allclose(abs(points[:, :3]), abs(expected), atol=0.15)


def test_absent_genes_do_not_change_the_others_levels():
    counts = sparse.csr_array(np.outer([1, 3], [2, 4, 6, 8]).astype(np.float32))
    counter = GeneCounter.of(sparse.eye_array(4, format="csr"), np.arange(3), counts.sum(axis=0))
    present = np.array([True, False, True, False])
    logs = log_normalised(counter.count(sparse.csr_array(counts * present), present), depth=20)
    assert_allclose(logs, np.log1p([[2, np.nan, 6]] * 2), rtol=1e-6)
