"""These run the real scvi-tools."""

from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import numpy as np
import pytest
import scvi
import torch
from lightning.pytorch.callbacks import LambdaCallback
from mudata import MuData
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from mcr_core import MCRError, MCRWarning, create, load, torch_seed
from mcr_core.training.devices import choose_device
from mcr_singlecell import CellImputer, MCRMultiVI, simulate, tl
from mcr_singlecell.multivi.covariates import Covariates
from mcr_singlecell.multivi.method import DECODER, CalibratedMultiVI
from mcr_singlecell.multivi.penalty import MultiVIPenalty

pytestmark = pytest.mark.filterwarnings("ignore:::(mudata|scvi|lightning|torch)")
PAIR = {"source": "rna", "target": "atac"}
DEVICE = choose_device("auto")


def prepared(**options):
    cells = simulate(300, 120)
    cells["rna"].obs["age"] = np.arange(300) / 300
    keys = {"batch_key": "batch", "covariate_keys": ["cell_type", "age"]}
    return MCRMultiVI.prepare(cells, **{**PAIR, **keys, **options})


def trained(cls=MCRMultiVI, epochs=2, **settings):
    mdata = prepared()
    if cls is not MCRMultiVI:
        cls.setup_mudata(mdata, **MCRMultiVI(mdata).registry_["setup_args"])
    with torch_seed(0, DEVICE):
        model = cls(mdata, use_batch_norm="both", encode_covariates=True)
        split = {"shuffle_set_split": False}
        model.train(epochs, lr=0.01, enable_progress_bar=False, **split, **settings)
    return model


def same_weights(first, second):
    pairs = zip(*(m.module.state_dict().values() for m in (first, second)), strict=True)
    return all(torch.equal(*pair) for pair in pairs)


@pytest.fixture(scope="module")
def model():
    return trained()


def test_a_weight_of_zero_is_stock_multivi(model):
    stock = trained(scvi.model.MULTIVI)
    assert same_weights(stock, trained(weight=0))
    assert not same_weights(stock, model)
    # Nothing but the gradient differs: no random stream, and no batch-norm statistic.
    watching = create("stopper", "duality-gap", watch_only=True)
    assert same_weights(stock, trained(weight=1e-300, discrepancy="wasserstein", stopper=watching))


def test_callbacks_are_taken_as_lightning_takes_them(model):
    assert same_weights(model, trained(callbacks=None))
    ended = []
    trained(epochs=1, callbacks=LambdaCallback(on_train_end=lambda *_: ended.append(True)))
    assert ended


def test_the_penalty_lowers_its_distance():
    """Both runs draw the same batches. Most of the distance is the floor that sampling sets."""
    faint, strong = (trained(epochs=8, weight=w).mcr_history[-4:] for w in (1e-9, 300))
    assert all(a["distance"] < b["distance"] for a, b in zip(strong, faint, strict=True))


def test_cells_with_the_target_alone_give_the_penalty_more_real_rows(truth):
    protein = truth["protein"][np.r_[:20, 150:300]].copy()
    mdata = MCRMultiVI.prepare(truth["rna"][:150].copy(), protein, source="rna", target="protein")
    with torch_seed(0):
        model = MCRMultiVI(mdata)
    cells, design = model._cells("rna", "protein")
    parts = model.module.encoder_decoder("rna", "protein"), cells, Covariates.of(cells.obs, design)

    def targets(training):
        penalty = MultiVIPenalty.build(
            *parts, np.arange(training), "sinkhorn", 1, np.random.default_rng(0)
        )
        real, _ = penalty.game.sample(penalty.rng, 1000)
        return len(real.values), len(real.values[:, -8:].unique(dim=0))

    rows, distinct = targets(280)
    assert targets(150) == (20, 20) and rows == 150 and 60 < distinct <= 150


def test_the_cores_stoppers_end_training():
    budgeted = trained(epochs=50, stopper=create("stopper", "budget", steps=5))
    assert len(budgeted.mcr_history) == 2 and "budget of 5 steps" in budgeted.stop_reason
    rule = create("stopper", "duality-gap", patience=1, tolerance=0.5)
    settled = trained(epochs=50, stopper=rule, discrepancy="wasserstein")
    assert "Eq. 13" in settled.stop_reason
    assert 0 <= settled.mcr_history[-1]["gap"] <= settled.mcr_history[-1]["threshold"]


def test_the_short_path_is_the_whole_module_for_rna_only_cells(model):
    rows, design = np.arange(120, 300), model._fitted.reader.design
    path, obs = model.module.encoder_decoder("rna", "atac"), model.adata.obs.iloc[rows]
    with torch.no_grad():
        counts = torch.tensor(model.adata["rna"].X[rows].toarray())
        latent = path.latent(path.hidden(counts, Covariates.of(obs, design)))
        profile = path.profile(latent, Covariates.of(obs, design))
    assert_allclose(latent.cpu(), model.get_latent_representation(indices=rows), atol=1e-4)
    theirs = model.get_normalized_accessibility(
        indices=rows, normalize_regions=True, return_numpy=True
    )
    assert_allclose(profile.cpu(), theirs / theirs.sum(axis=1, keepdims=True), rtol=1e-3)


def test_saving_and_export(model, tmp_path, monkeypatch):
    model.export(tmp_path / "stock")
    stock = scvi.model.MULTIVI.load(str(tmp_path / "stock"), prepared())
    assert type(stock) is scvi.model.MULTIVI and same_weights(stock, model)
    assert b"mcr_" not in (tmp_path / "stock" / "model.pt").read_bytes()

    monkeypatch.delattr(torch, "load")
    model.save(tmp_path / "model.mcr")
    again = MCRMultiVI.load(tmp_path / "model.mcr", prepared())
    again.to_device(DEVICE)
    assert_array_equal(again.get_latent_representation(), model.get_latent_representation())
    assert_array_equal(again.impute().X, model.impute().X)
    assert again.history.keys() == model.history.keys()
    again.train(1, enable_progress_bar=False)
    assert not same_weights(again, model)


def test_a_paired_cell_is_imputed_without_its_own_peaks(model, tmp_path):
    model.save(tmp_path / "model.mcr")
    rna = model.adata["rna"][:, ::-1].copy()
    rna.obs = model.adata.obs[["batch", "cell_type", "age"]]
    tl.impute(rna, model=tmp_path / "model.mcr")
    assert_allclose(rna.obsm["atac_imputed"], model.impute().X, rtol=1e-4)


def test_what_stock_lets_pass_is_refused(model, truth):
    modalities = {"rna_layer": "rna", "atac_layer": "atac"}
    crossed = MuData({"rna": truth["rna"].copy(), "atac": truth["atac"][::-1].copy()})
    with pytest.raises(MCRError, match=r"by position.*prepare"):
        MCRMultiVI.setup_mudata(crossed, modalities=modalities)
    reordered = MuData({"rna": truth["rna"][:, ::-1].copy(), "atac": truth["atac"].copy()})
    with pytest.raises(MCRError, match="another order"):
        model.get_latent_representation(reordered)


def test_peaks_are_calibrated_even_in_a_batch_without_them(cells, truth, agreement):
    cells["rna"].obs["run"] = np.where(np.arange(300) < 120, "multiome", "rna only")
    before = torch.get_rng_state()
    tl.impute(cells, **PAIR, method="multivi", batch_key="run", max_epochs=25)
    assert torch.equal(before, torch.get_rng_state()) and "_scvi_uuid" not in cells.uns
    guess, opened = cells["atac_imputed"].X[120:], truth["atac"].X[120:].toarray() > 0
    assert guess.mean() == pytest.approx(opened.mean(), rel=0.1)
    assert np.square(guess - opened).mean() < opened.var(axis=0).mean()
    assert agreement(cells["atac_imputed"], "atac") > 0.08
    assert cells.uns["atac_imputed"]["rmse"] == pytest.approx(np.std(guess - opened), rel=0.1)


@pytest.mark.parametrize(("source", "target"), [("protein", "rna"), ("atac", "protein")])
def test_other_directions_on_twenty_cells_repeat_with_the_seed(truth, source, target):
    mdata = MuData({source: truth[source][:20].copy(), target: truth[target][10:25].copy()})
    imputer = CellImputer(source, target, "multivi", max_epochs=2)
    before = np.random.get_state()[1:3], torch.get_rng_state()  # noqa: NPY002
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: clone(imputer).fit_transform(mdata).X, range(2))
    np.testing.assert_equal(before[0], np.random.get_state()[1:3])  # noqa: NPY002
    assert torch.equal(before[1], torch.get_rng_state())
    assert first.shape == (20, truth[target].n_vars) and np.isfinite(first).all()
    assert_array_equal(first, second)


def test_with_every_cell_paired_there_is_no_penalty(truth):
    model = MCRMultiVI(MCRMultiVI.prepare(truth, **PAIR))
    with pytest.warns(MCRWarning, match="Every cell is paired"):
        model.train(1, enable_progress_bar=False)
    assert "distance" not in model.mcr_history[0]


def counting_runs():
    real = MCRMultiVI._train_network
    return patch.object(MCRMultiVI, "_train_network", autospec=True, side_effect=real)


def weights_of(runs):
    return [call.kwargs["weight"] for call in runs.call_args_list]


def test_the_stated_gain_is_against_the_fit_with_a_weight_of_zero(cells):
    imputer = CellImputer("rna", "protein", "multivi", max_epochs=4, weight=300)
    with counting_runs() as runs:
        plain = clone(imputer).set_params(weight=0).fit(cells)
    assert weights_of(runs) == [0]
    assert "Measure consistency" not in plain.summary() and "mcr_gain" not in plain.fitted_.settings

    report = imputer.fit(cells).report_
    decoders = report.candidate_errors[DECODER], plain.report_.candidate_errors[DECODER]
    assert abs(report.network_gain.share) > 0.005 and report.network_gain.standard_error > 0
    assert report.network_gain.share == pytest.approx(1 - decoders[0] / decoders[1], abs=1e-5)
    assert report.blend_gain.share == pytest.approx(1 - imputer.error_ / plain.error_, abs=1e-3)
    assert report.network_gain.verdict(report.blend_gain) in imputer.summary()
    assert imputer.fitted_.settings["mcr_gain"]["share"] == report.network_gain.share


def test_an_evaluation_trains_no_control(cells):
    with counting_runs() as runs:
        tl.evaluate(cells, source="rna", target="protein", method="multivi", max_epochs=1)
    assert weights_of(runs) == [10]


def test_the_stack_beats_the_decoder_and_states_its_error():
    cells = simulate(700, 700)
    protein = cells["protein"][:400].copy()
    imputer = CellImputer("rna", "protein", "multivi", max_epochs=10, weight=0)
    imputer.fit(cells["rna"], protein)
    new = cells["rna"][400:].copy()
    counts = cells["protein"].X[400:].toarray()
    error = np.sqrt(np.square(np.log1p(imputer.transform(new).X) - np.log1p(counts)).mean())
    assert error < 0.95 * imputer.report_.candidate_errors[DECODER]
    assert imputer.error_ == pytest.approx(error, rel=0.1)
    lower, upper = imputer.predict_interval(new)
    assert 0.85 < np.mean((counts >= lower.X) & (counts <= upper.X)) < 0.97


def test_the_readouts_are_tested_on_cells_that_nothing_learned_from(model):
    """The fills of held-out cells do not move with their targets, but for the weights."""
    trained = model._fitted.method.trained

    def fills(mdata):
        cells, _ = MCRMultiVI(mdata)._cells(**PAIR)
        method = CalibratedMultiVI(trained)
        with patch.object(method, "stack", wraps=method.stack) as stack:
            held_out = method.fit_and_validate(cells, np.random.default_rng(0))
        return held_out.truth, method.stack(*stack.call_args.args).candidate_fills

    changed = prepared()
    peaks = changed["atac"].X.toarray()
    peaks[trained.validation_cells] = peaks[trained.validation_cells, ::-1]
    changed["atac"].X = type(changed["atac"].X)(peaks)
    (first_truth, first), (second_truth, second) = fills(prepared()), fills(changed)
    assert len(first_truth) == 30 and (first_truth != second_truth).any()
    assert_array_equal(first, second)


def test_a_batch_shifts_the_regressions_fills(truth):
    """The second batch has five times the counts of half of the proteins, and the same RNA."""
    rna, protein = truth["rna"].copy(), truth["protein"].copy()
    is_second = np.arange(300) % 2 == 1
    rna.obs["run"] = np.where(is_second, "second", "first")
    protein.X = protein.X.toarray()
    protein.X[is_second, :6] *= 5
    imputer = CellImputer("rna", "protein", "multivi", batch_key="run", max_epochs=3, weight=0)
    imputer.fit(rna, protein[:200].copy())
    errors = np.log1p(imputer.transform(rna).X) - np.log1p(protein.X)
    for batch in (is_second, ~is_second):
        assert abs(errors[200:][batch[200:], :6].mean()) < 0.2


def test_with_no_cell_held_out_it_imputes_and_states_no_error():
    model = trained(epochs=1, train_size=1.0, early_stopping=False)
    assert np.isfinite(model.impute().X).all()
    assert "Expected error: unknown" in model._fitted.summary()


PROGRAM = """
import os
from mcr_core import create
from mcr_singlecell import CellImputer, simulate

# The second process's own budget never runs out.
rank = int(os.environ["RANK"])
stopper = create("stopper", "budget", steps=None if rank else 24)
imputer = CellImputer("rna", "protein", "multivi", stopper=stopper, discrepancy="wasserstein")
imputer.set_params(device="cpu").fit(simulate(300, 120)).save(f"model{rank}.mcr")
"""


def test_two_processes_train_one_multivi(torchrun, tmp_path, cells, agreement):
    torchrun(PROGRAM)
    imputers = [load(tmp_path / f"model{rank}.mcr") for rank in (0, 1)]
    first, second = (imputer.fitted_.method.trained for imputer in imputers)
    torch.testing.assert_close(first.weights, second.weights, rtol=0, atol=0)
    assert first.scvi_state["mcr_history"] == second.scvi_state["mcr_history"]
    # Each takes 135 of the 270 training cells, in two batches an epoch.
    assert (
        len(first.scvi_state["mcr_history"]) == 12
        and "24 steps" in second.scvi_state["stop_reason"]
    )
    alone = CellImputer("rna", "protein", "multivi", max_epochs=12).fit_transform(cells)
    assert agreement(imputers[0].transform(cells), "protein") > agreement(alone, "protein") - 0.1
    assert {path.suffix for path in tmp_path.iterdir()} == {".mcr", ".py"}
