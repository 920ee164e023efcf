import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from sklearn.impute import KNNImputer, SimpleImputer

from mcr_core import MCRError, MCRWarning, PenalisedNetwork, Report, create, load
from mcr_image import Inpainter


class Neighbours(KNNImputer):
    domains = ("image",)

    def fit(self, X, y=None):
        self.seen_ = X
        return super().fit(X)


class Means(SimpleImputer):
    domains = ("image",)


def plain(*candidates, **settings):
    return Inpainter(None, candidates=candidates or ["default"], random_state=0, **settings)


def test_any_imputer_of_images_gets_rows_with_nan_and_earns_its_weight(waves, boxes):
    images = waves(60, 9, 11, channels=3)
    masks = boxes(images, whole=40)
    model = plain("mean", Neighbours(n_neighbors=1))
    filled = model.fit_transform(images, masks)
    assert model.report_.weights["Neighbours"] > 0.9
    assert np.abs(filled.astype(int) - images)[masks].mean() < 6
    rows = np.where(masks[..., None], np.nan, images / 255).reshape(60, -1)
    np.testing.assert_allclose(model.stack_.models["Neighbours"].imputer_.seen_, rows, atol=1e-6)


def test_a_registered_imputer_is_named_saved_and_loaded(waves, monkeypatch, tmp_path):
    monkeypatch.setattr(type(create("imputer", "regression")), "domains", ("image",))
    images = waves(60, 6, 6)
    model = plain("mean", "regression", practice="lower-half").fit(images[:50])
    model.save(tmp_path / "model.mcr")
    filled = load(tmp_path / "model.mcr").transform(images[50:], "lower-half")
    assert (filled == model.transform(images[50:], "lower-half")).all()
    assert np.abs(filled.astype(int) - images[50:]).max() <= 3


def test_pixels_that_an_imputer_never_saw_are_interpolated():
    images = np.full((20, 8, 8), 200, np.uint8)
    assert (plain(Means()).fit_transform(images, "centre") == 200).all()


def test_the_penalty_is_tried_only_when_it_may_pay_or_is_asked_for(waves):
    images, masks = waves(20, 4, 4), [None] * 16 + ["lower-half"] * 4
    model = Inpainter(random_state=0).fit(images, masks)
    assert PenalisedNetwork.PENALISED in model.report_.skipped
    assert "Measure consistency" not in model.summary()
    report = model.set_params(weight=0.003).fit(images, masks).report_
    assert isinstance(report, Report)
    assert PenalisedNetwork.PENALISED in report.errors and report.network_gain


def test_a_network_that_overfits_has_its_penalty_tried(waves, monkeypatch):
    monkeypatch.setattr("mcr_core.imputers.penalised.OVERFITTING", 0)
    images, masks = waves(20, 4, 4), [None] * 16 + ["lower-half"] * 4
    model = Inpainter(candidates=(), random_state=0).fit(images, masks)
    assert model.history_.keys() == {PenalisedNetwork.PLAIN, PenalisedNetwork.PENALISED}


def test_the_summary_compares_with_interpolation_and_then_gives_the_rmse(waves):
    model = plain("interpolation", practice="centre").fit(waves(12))
    headline, rmse, source, blend = model.summary().splitlines()
    assert headline.startswith("Expected error: the same as filling with smooth interpolation")
    assert "say little" not in headline and f"{model.report_.error:.3g}" in rmse
    assert "2 held-out images" in source and blend == "Blend: interpolation 100%."


def test_a_time_budget_shortens_training_and_skips_candidates(waves):
    model = Inpainter(candidates=(), warm_up=0, time_budget=0.2, random_state=0).fit(waves(20))
    assert model.history_[PenalisedNetwork.PLAIN][-1]["step"] == 3
    model = Inpainter(time_budget=1e-9, random_state=0).fit(waves(20))
    assert model.report_.weights == {"mean": 1} and "for lack of time" in model.summary()


def test_fits_in_parallel_threads_agree(waves, boxes):
    images = waves(20, 6, 6)

    def fill(_):
        model = Inpainter(max_steps=2, random_state=0)
        return model.fit_transform(images / 255, boxes(images, whole=10, side=2))

    with ThreadPoolExecutor(2) as pool:
        assert np.array_equal(*pool.map(fill, range(2)))


@pytest.mark.parametrize("contrast", [1, 1e-4])
def test_the_report_of_pure_noise_has_its_closed_form(contrast):
    noise = np.random.default_rng(0).uniform(0, contrast, (800, 8, 8))
    noise[0, 0, 0] = 1
    report = plain("interpolation", "mean", practice="lower-half").fit(noise).report_
    assert max(report.weights, key=report.weights.get) == "mean"
    assert report.held_out == report.trials == 100
    assert report.error == pytest.approx(contrast / 12**0.5, rel=0.03)
    assert report.errors["mean"] == pytest.approx(report.error, rel=0.01)
    assert report.standard_error == pytest.approx(report.error / (5 * 3200) ** 0.5, rel=0.25)


def test_the_stated_error_counts_the_rounding():
    coins = np.random.default_rng(0).random((400, 8, 8)) < 0.5
    model = plain("mean", practice="lower-half").fit(coins)
    assert model.report_.error == pytest.approx(0.5**0.5, rel=0.05)


def test_intervals_follow_the_local_noise():
    rng = np.random.default_rng(0)
    noisy = rng.random(600) < 0.5
    images = rng.normal(size=(600, 8, 8)) * np.where(noisy, 4, 1)[:, None, None]
    model = plain("mean", practice="centre", cv=3).fit(images)
    lower, upper = model.predict_interval(images, "centre")
    widths = (upper - lower).sum(axis=(1, 2))
    assert widths[noisy].mean() / widths[~noisy].mean() == pytest.approx(4, rel=0.2)


def test_intervals_refuse_a_bad_coverage_and_a_model_without_residuals(waves):
    model = plain("mean", practice="centre").fit(images := waves(12))
    with pytest.raises(MCRError, match="coverage must be"):
        model.predict_interval(images, "centre", 90)
    model.stack_ = replace(model.stack_, errors=None)
    with pytest.raises(MCRError, match="Refit"):
        model.predict_interval(images, "centre")


def test_a_saved_model_warns_of_gaps_and_images_unlike_its_own(waves, boxes, tmp_path):
    images, new = waves(100), waves(30, seed=1)
    plain("interpolation").fit(images, boxes(images, whole=50)).save(tmp_path / "model.mcr")
    model, masks = load(tmp_path / "model.mcr"), boxes(new, seed=1)
    with warnings.catch_warnings(action="error"):
        model.transform(new, masks)
    with pytest.warns(MCRWarning, match="the size of gaps"):
        model.transform(new, boxes(new, side=8))
    with pytest.warns(MCRWarning, match="brightness"):
        model.transform(new // 2, masks)
    with pytest.warns(MCRWarning, match="grain"):
        model.transform(np.random.default_rng(0).permuted(new, axis=2), masks)
