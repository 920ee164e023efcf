"""Fills and stated errors for cells of another batch or study than the paired ones."""

import re

import anndata
import numpy as np
import pytest
from anndata import AnnData
from mudata import MuData
from numpy.testing import assert_allclose
from scipy import sparse

from mcr_core import MCRWarning, load
from mcr_singlecell import CellImputer, read, simulate

pytestmark = [
    pytest.mark.filterwarnings("ignore::FutureWarning:mudata"),
    pytest.mark.filterwarnings("ignore:The RMSE of", "ignore:Every cell is paired"),
]
QUICK = {"candidates": ["regression", "kernel-ridge"], "weight": 0}


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def dense(cells):
    return cells.X.toarray()


def scores(model, new, truth):
    """The real RMSE, the stated one, and the share that 90% intervals hold."""
    lower, upper = (limit.X for limit in model.predict_interval(new))
    real = rms(np.log1p(model.transform(new).X) - np.log1p(truth))
    stated = rms(model.predict_error(new, log1p=True).X)
    return real, stated, np.mean((lower <= truth) & (truth <= upper))


def by_another_protocol(cells, spread):
    """Each feature's counts are multiplied by a factor of its own."""
    rng = np.random.default_rng(0)
    factors = np.exp(spread * rng.permutation(np.linspace(-1.6, 1.6, cells.n_vars)))
    changed = cells.copy()
    changed.X = sparse.csr_matrix(rng.poisson(dense(cells) * factors), dtype=np.float32)
    changed.obs["batch"] = "other"
    return changed


@pytest.fixture(scope="module")
def whole():
    return simulate(700, 700)


@pytest.fixture(scope="module")
def model(whole):
    imputer = CellImputer("rna", "protein", batch_key="batch", **QUICK)
    return imputer.fit(whole["rna"][:300].copy(), whole["protein"][:200].copy())


@pytest.fixture(scope="module")
def other_study(whole):
    rna = by_another_protocol(whole["rna"][300:], 0.8)
    return rna, by_another_protocol(whole["protein"][300:], 2.5)


def test_a_saved_model_allows_for_another_study(model, other_study, tmp_path):
    rna, protein = other_study
    model.save(tmp_path / "model.mcr")
    saved = load(tmp_path / "model.mcr")
    real, stated, held = scores(saved, rna, dense(protein))
    assert real > 4 * saved.error_
    assert stated == pytest.approx(real, rel=0.3) and held > 0.85
    with pytest.warns(MCRWarning, match="expected to be 2.* another study"):
        result = saved.transform(rna)
    assert result.uns["mcr"]["rmse"] == pytest.approx(stated, rel=0.02)


def test_the_cells_of_a_draw_share_their_studys_factors(model, other_study):
    rna, protein = other_study
    fills = np.log1p(model.transform(rna).X)
    errors = np.array([np.log1p(draw.X) - fills for draw in model.sample(rna, 10)])
    assert rms(errors) == pytest.approx(rms(np.log1p(dense(protein)) - fills), rel=0.3)
    assert rms(errors.mean(axis=1)) > 0.8 * rms(errors)
    assert rms(errors.mean(axis=0)) < 0.5 * rms(errors)


def test_a_fit_states_the_error_of_its_own_gaps(whole, other_study):
    rna, protein = other_study
    fitted = CellImputer("rna", "protein", **QUICK)
    fitted.fit(anndata.concat([whole["rna"][:200], rna]), whole["protein"][:200].copy())
    real, _, held = scores(fitted, rna, dense(protein))
    assert fitted.error_ == pytest.approx(real, rel=0.3) and held > 0.85
    assert fitted.report_.shift.factor > 3
    assert fitted.report_.shift.line() in fitted.summary()


def test_only_the_batch_that_differs_gets_larger_errors(model, whole, other_study):
    own = whole["rna"][300:]
    both = anndata.concat([own, other_study[0]], index_unique="-")
    errors = model.predict_error(both, log1p=True).X
    assert_allclose(errors[:400], model.predict_error(own.copy(), log1p=True).X, rtol=1e-4)
    assert rms(errors[400:]) > 4 * rms(errors[:400])


def test_paired_cells_of_the_other_study_replace_the_allowance(whole, other_study):
    rna, protein = other_study
    fitted = CellImputer("rna", "protein", batch_key="batch", **QUICK).fit(
        anndata.concat([whole["rna"][:200], rna]),
        anndata.concat([whole["protein"][:200], protein[:60]]),
    )
    real, stated, held = scores(fitted, rna[60:].copy(), dense(protein)[60:])
    assert real < 0.8 and 1 / 1.5 < stated / real < 1.5 and held > 0.8


@pytest.mark.filterwarnings("error:The RMSE of")
@pytest.mark.parametrize("cell_type", "ABCD")
def test_sorted_cells_are_not_taken_for_another_study(model, whole, cell_type):
    rows = 300 + np.flatnonzero(whole["rna"].obs["cell_type"][300:] == cell_type)
    real, stated, _ = scores(model, whole["rna"][rows].copy(), dense(whole["protein"])[rows])
    assert stated == pytest.approx(real, rel=0.25)


def test_errors_grow_with_a_cells_distance(model, whole):
    shallow = whole["rna"][300:].copy()
    shallow.X = np.random.default_rng(0).binomial(dense(shallow).astype(int), 0.3)
    usual = model.predict_error(whole["rna"][300:].copy(), log1p=True).X
    assert rms(model.predict_error(shallow, log1p=True).X) > 1.1 * rms(usual)
    assert model.transform(shallow).uns["mcr"]["rmse_is_lower_limit"]


def test_no_fill_exceeds_the_largest_measured_count(model, whole):
    deep = whole["rna"][300:].copy()
    deep.X = 50 * deep.X
    largest = dense(whole["protein"][:200]).max(axis=0)
    assert (1.001 * largest >= model.transform(deep).X).all()


@pytest.mark.parametrize("output", ["out.h5ad", "out.zarr"])
def test_the_command_states_the_error_of_the_new_cells(mcr, model, other_study, tmp_path, output):
    rna, protein = other_study
    model.save(tmp_path / "model.mcr")
    rna.write_h5ad(tmp_path / "rna.h5ad")
    paths = tmp_path / "rna.h5ad", "--model", tmp_path / "model.mcr", "-o", tmp_path / output
    status, text = mcr("singlecell", *map(str, paths))
    stated = float(re.search(r"as log1p counts: ([\d.]+)", text)[1])
    assert status == 0 and "The errors to expect in these cells" in text
    assert stated == pytest.approx(scores(model, rna, dense(protein))[0], rel=0.3)


@pytest.fixture
def reap(real_data):
    """REAP-seq's RNA and proteins."""
    rna = read(real_data / "singlecell" / "reap_pbmc.h5ad")
    proteins = rna.obsm.pop("protein")
    protein = AnnData(sparse.csr_matrix(proteins.to_numpy()), rna.obs[[]])
    protein.var_names = proteins.columns
    return rna, protein


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_few_pairs_of_one_run_fill_the_cells_of_another(reap, seed):
    rna, protein = reap
    rng = np.random.default_rng(seed)
    known = rng.permutation(np.flatnonzero(rna.obs["batch"] == "run2"))[:850]
    new = rng.permutation(np.flatnonzero(rna.obs["batch"] == "run3"))[:800]
    data = MuData({"rna": rna[np.r_[known[:50], new]].copy(), "protein": protein[known].copy()})
    fitted = CellImputer("rna", "protein", random_state=seed).fit(data)

    seen = dense(protein[known])
    truth = dense(protein[new])
    real, stated, held = scores(fitted, rna[new].copy(), truth)
    assert real < 0.95 * rms(np.log1p(truth) - np.log1p(seen).mean(axis=0))
    assert (1.001 * seen.max(axis=0) >= fitted.transform(data).X).all()
    assert fitted.error_ == pytest.approx(real, rel=0.25)
    assert stated == pytest.approx(real, rel=0.25) and held > 0.85


@pytest.mark.slow
def test_a_model_of_blood_states_its_error_in_another_studys_marrow(reap, real_data):
    rna, protein = reap
    marrow = read(real_data / "singlecell" / "bmmc_cite.h5mu")
    panels = []
    for cells in (protein[:500], marrow["protein"]):
        antigens = cells.var_names.str.replace("_.*", "", regex=True)
        panel = cells[:, ~antigens.duplicated()].copy()
        panel.var_names = antigens.unique()
        panels.append(panel)
    antigens = panels[0].var_names.intersection(panels[1].var_names)
    genes = rna.var_names.intersection(marrow["rna"].var_names)
    fitted = CellImputer("rna", "protein")
    fitted.fit(rna[:700, genes].copy(), panels[0][:, antigens].copy())
    real, stated, held = scores(fitted, marrow["rna"].copy(), dense(panels[1][:, antigens]))
    assert real > 2 * fitted.error_
    assert 1 / 1.5 < stated / real < 1.5 and held > 0.85
