"""What a model states of images that are unlike those of its fit."""

import re
import warnings
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter

from mcr_core import MCRWarning, load
from mcr_image import Inpainter

SIDE = 16
pytestmark = pytest.mark.filterwarnings("ignore::mcr_core.MCRWarning")


def blobs(count, seed):
    """White shapes on black, which like digits keep away from the edges."""
    noise = np.random.default_rng(seed).normal(size=(count, SIDE, SIDE))
    field = gaussian_filter(noise, (0, 1.5, 1.5)) * np.outer(np.hanning(SIDE), np.hanning(SIDE))
    return as_bytes(255 * (field > 0.03))


def noisy(images, size=60):
    return as_bytes(images + np.random.default_rng(0).normal(0, size, images.shape))


def as_bytes(images):
    return images.round().clip(0, 255).astype(np.uint8)


def rows_from(top, count, whole=0):
    masks = np.zeros((count, SIDE, SIDE), bool)
    masks[whole:, top:] = True
    return masks


def plain(**settings):
    return Inpainter(None, augment=False, random_state=0, **settings)


def rmse(first, second, masks):
    return np.sqrt(np.mean((first / 255 - second / 255)[masks] ** 2))


def stated_and_real(model, truth, masks):
    images = truth * ~masks
    stated = np.sqrt(np.mean(model.predict_error(images, masks) ** 2))
    return stated, rmse(model.transform(images, masks), truth, masks)


def coverage(model, truth, masks):
    lower, upper = model.predict_interval(truth * ~masks, masks)
    return ((lower <= truth) & (truth <= upper))[masks].mean()


def without_probes(model):
    """As a model of an earlier format is."""
    earlier = plain()
    view = replace(model.stack_.view, probe_bias=None)
    vars(earlier).update(vars(model), stack_=replace(model.stack_, view=view))
    return earlier


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("shift") / "blobs.mcr"
    plain(practice="lower-half", cv=4).fit(blobs(300, 0)).save(path)
    return path


@pytest.fixture(scope="module")
def model(saved):
    return load(saved)


@pytest.mark.parametrize(
    "change", [np.invert, noisy, lambda images: images // 5], ids=["inverted", "noisy", "dark"]
)
def test_errors_intervals_and_draws_follow_images_of_another_kind(model, change):
    truth = change(blobs(60, 1))
    masks = rows_from(8, 60)
    stated, real = stated_and_real(model, truth, masks)
    assert 1 / 1.5 < stated / real < 1.5
    assert coverage(model, truth, masks) > 0.85
    [draw] = model.sample(truth, masks, n_draws=1)
    assert 0.5 < rmse(draw, model.transform(truth, masks), masks) / real < 1.5


def test_gaps_wider_than_any_in_the_fit_get_their_own_error():
    rng = np.random.default_rng(0)
    truth = as_bytes(128 + 300 * gaussian_filter(rng.normal(size=(260, SIDE, SIDE)), (0, 2, 2)))
    model = plain().fit(truth[:200], [None] * 100 + list(rng.random((100, SIDE, SIDE)) < 0.1))
    masks = np.zeros((60, SIDE, SIDE), bool)
    masks[:, 4:12, 4:12] = True
    stated, real = stated_and_real(model, truth[200:], masks)
    assert real > 3 * model.report_.error
    assert 1 / 1.5 < stated / real < 1.5
    assert coverage(model, truth[200:], masks) > 0.85


def test_images_like_the_fitted_ones_keep_their_errors_whatever_comes_with_them(model):
    images = blobs(100, 1)
    with warnings.catch_warnings(action="error"):
        errors = model.predict_error(images, "lower-half")
        model.transform(images, "lower-half")
    assert np.mean(errors == without_probes(model).predict_error(images, "lower-half")) >= 0.95
    together = model.predict_error(np.concatenate([images, ~images[:9]]), "lower-half")
    alone = model.predict_error(~images[:1], "lower-half")
    np.testing.assert_allclose(together[:101], np.append(errors, alone), rtol=1e-3)


def test_the_warning_has_the_size_of_the_error(model):
    truth = ~blobs(40, 1)
    with pytest.warns(MCRWarning, match="differ in brightness") as caught:
        stated, _ = stated_and_real(model, truth, rows_from(8, 40))
    [message] = [str(warning.message) for warning in caught]
    assert f"RMSE of {stated:.2g}," in message and f"it is {model.report_.error:.2g}." in message
    assert "lower limit" not in message


def test_an_error_that_nothing_can_test_is_called_a_lower_limit(model, waves):
    colours = plain(practice="channel:red").fit(waves(60, channels=3))
    with pytest.warns(MCRWarning, match="lower limit: nothing could test it in 100%"):
        colours.predict_error(~waves(9, channels=3), "channel:red")
    with pytest.warns(MCRWarning, match="lower limit"):
        without_probes(model).predict_error(~blobs(9, 1), "lower-half")


def test_sliding_a_registered_image_is_not_taken_for_its_error():
    rng = np.random.default_rng(0)
    truth = noisy(np.tile(rng.integers(40, 200, (SIDE, SIDE)), (240, 1, 1)), size=4)
    model = plain(practice="lower-half").fit(truth[:200])
    stated, real = stated_and_real(model, truth[200:], rows_from(9, 40))
    assert 1 / 1.5 < stated / real < 1.5


def test_a_fit_states_the_error_of_damaged_images_that_are_unlike_the_intact_ones():
    truth = np.concatenate([blobs(200, 0), ~blobs(60, 1)])
    masks = rows_from(8, 260, whole=200)
    model = plain()
    with warnings.catch_warnings(action="error"):  # The summary says it.
        real = rmse(model.fit_transform(truth * ~masks, masks), truth, masks)
    report = model.report_
    assert 1 / 1.5 < report.error / real < 1.5 and report.damaged.usual_error < real / 2
    headline = model.summary().splitlines()[0]
    assert f"RMSE of {report.error:.2g}," in headline and "brightness" in headline
    assert plain().fit(blobs(260, 0), masks).report_.damaged is None


@pytest.mark.parametrize("noise", [0, 2])
def test_copies_are_held_out_together_unless_the_damaged_images_have_twins_too(noise):
    intact = noisy(blobs(150, 0).repeat(3, axis=0), noise)
    masks = rows_from(8, 550, whole=450)
    for damaged, are_new in (blobs(100, 1), True), (blobs(100, 0), False):
        truth = np.concatenate([intact, noisy(damaged, noise)])
        model = plain(cv=4, candidates=["mean", "kernel-ridge"]).fit(truth * ~masks, masks)
        real = rmse(model.transform(truth * ~masks, masks), truth, masks)
        assert ("by copies" in model.summary()) == are_new
        if are_new:
            assert 1 / 1.2 < model.report_.error / real < 1.2


def test_exact_copies_are_held_out_together_where_all_images_are_whole():
    noise = np.random.default_rng(0).integers(256, size=(20, 6, 6), dtype=np.uint8).repeat(4, 0)
    assert plain(practice="lower-half").fit(noise).report_.error > 0.25


def test_a_model_of_one_photo_states_the_error_of_another(boxes):
    rng = np.random.default_rng(0)
    smooth = as_bytes(128 + 900 * gaussian_filter(rng.normal(size=(1, 160, 160)), (0, 6, 6)))
    model = plain().fit(smooth, rng.random(smooth.shape) < 0.01)
    rough = noisy(np.full_like(smooth, 128), size=40)
    masks = np.any([boxes(rough, side=12, seed=seed) for seed in range(6)], axis=0)
    stated, real = stated_and_real(model, rough, masks)
    assert 1 / 1.2 < stated / real < 1.2
    assert coverage(model, rough, masks) > 0.85


def test_the_command_states_the_error_for_the_images_in_hand(mcr, saved, model, tmp_path):
    truth = ~blobs(25, 1)
    (tmp_path / "in").mkdir()
    for number, image in enumerate(truth):
        Image.fromarray(image).save(tmp_path / "in" / f"{number}.png")
    report = tmp_path / "report.html"
    options = "--gap", "lower-half", "--model", saved, "-o", tmp_path / "out", "--report", report
    _, printed = mcr("inpaint", tmp_path / "in", *options)
    [stated] = re.findall(r"in these images: an RMSE of ([\d.]+),", printed)
    _, real = stated_and_real(model, truth, rows_from(8, 25))
    assert 1 / 1.5 < float(stated) / real < 1.5 and real > 2 * model.report_.error
    assert "Warning" not in printed and f"an RMSE of {stated}," in report.read_text()
