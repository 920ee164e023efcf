import numpy as np
import pytest
import torch
from hypothesis import given, settings, strategies as st
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.model_selection import TimeSeriesSplit

from mcr_core import MCRError, MCRWarning, create, load
from mcr_image import Inpainter, contact_sheet


def plain(**settings):
    return Inpainter(None, random_state=0, **settings)


def small_unet():
    return create("predictor", "unet", width=4)


def rmse(filled, truth, masks):
    return np.sqrt(np.mean((np.asarray(filled, float) - truth)[masks] ** 2)) / 255


@pytest.fixture(scope="module")
def digits():
    images = (load_digits().images * 255 / 16).round().astype(np.uint8)
    images = np.random.default_rng(0).permutation(images)
    masks = np.zeros(images.shape, bool)
    masks[600:, 4:] = True
    model = Inpainter(max_steps=60, random_state=0).fit(images[:1000], masks[:1000])
    return model, images[1000:], masks[1000:]


def test_the_estimate_is_the_error_on_new_images(digits):
    model, images, masks = digits
    filled, report = model.transform(images, masks), model.report_
    error = rmse(filled, images, masks)
    assert abs(error - report.error) < 3 * report.standard_error < 0.2 * error
    assert error < 0.8 * report.errors["mean"]
    assert sum(report.weights.values()) == pytest.approx(1)
    assert report.held_out == 75
    stated = model.predict_error(images[:300], masks[:300])
    real = list(map(rmse, filled[:300], images, masks))
    assert np.sqrt(np.mean(stated**2)) == pytest.approx(error, rel=0.1)
    assert np.corrcoef(stated, real)[0, 1] > 0.2
    assert "the network's error" in model.summary()


def test_draws_have_the_spread_that_the_best_guess_lacks(digits):
    model, images, masks = digits
    images, masks = images[:300], masks[:300]
    guess, (first, second) = model.transform(images, masks), model.sample(images, masks, 2)
    assert (first[~masks] == images[~masks]).all()
    real, blurred, drawn = (x[:, 4:].std(axis=0).mean() for x in (images, guess, first))
    assert abs(drawn - real) < abs(blurred - real) / 2
    # Calibrated draws are as far from each other as from the truth.
    assert rmse(first, second, masks) == pytest.approx(rmse(first, images, masks), rel=0.25)
    assert (model.sample(images, masks, 1)[0] == first).all()
    assert (model.sample(images, masks, 1, random_state=5)[0] != first).any()


@pytest.mark.slow
def test_intervals_cover_what_was_asked(waves, boxes):
    images = waves(1500) + np.random.default_rng(0).normal(0, 10, (1500, 12, 12))
    masks = boxes(images, whole=800)
    model = Inpainter(None, random_state=0).fit(images[:1000], masks[:1000])
    images, masks = images[1000:], masks[1000:]
    for coverage in 0.5, 0.9:
        lower, upper = model.predict_interval(images, masks, coverage)
        inside = (lower <= images) & (images <= upper)
        assert inside[masks].mean() == pytest.approx(coverage, abs=0.03)


def test_the_limits_of_whole_numbers_are_whole_and_cover(digits):
    (model, images, masks), coverage = digits, 0.9
    lower, upper = model.predict_interval(images[:300], masks[:300], coverage)
    guess, inside = model.transform(images[:300], masks[:300]), lower <= images[:300]
    inside &= images[:300] <= upper
    assert inside[masks[:300]].mean() == pytest.approx(coverage, abs=0.03)
    assert lower.dtype == np.uint8 and (lower <= guess).all() and (guess <= upper).all()
    assert inside[~masks[:300]].all() and (lower == upper)[~masks[:300]].all()


def test_a_saved_model_gives_the_same_fills_and_draws(digits, tmp_path):
    model, images, masks = digits
    images, masks = images[:100], masks[:100]
    model.save(tmp_path / "model.mcr")
    again = load(tmp_path / "model.mcr")
    assert (again.transform(images, masks) == model.transform(images, masks)).all()
    assert (again.sample(images, masks, 1)[0] == model.sample(images, masks, 1)[0]).all()
    limits = [fitted.predict_interval(images[:9], masks[:9]) for fitted in (again, model)]
    assert np.array_equal(*limits)
    assert again.summary() == model.summary()


@pytest.mark.parametrize(
    "shape", [(30, 12, 12), pytest.param((1, 90, 104), marks=pytest.mark.slow)]
)
def test_hidden_values_threads_and_global_state_play_no_part(waves, boxes, shape):
    images = waves(*shape).astype(np.float32)
    masks = boxes(images, whole=len(images) // 2)
    spoiled, state = np.where(masks, np.float32(np.inf), images), torch.get_rng_state()
    model = Inpainter(small_unet(), max_steps=4, random_state=0)
    numpy_state = np.random.get_state()[1:3]  # noqa: NPY002
    first = clone(model).set_params(n_jobs=3).fit_transform(spoiled, masks)
    assert (first == model.fit_transform(np.where(masks, np.nan, images))).all()
    assert np.isinf(spoiled[masks]).all()
    assert torch.equal(state, torch.get_rng_state())
    np.testing.assert_equal(np.random.get_state()[1:3], numpy_state)  # noqa: NPY002


@pytest.mark.slow
def test_the_network_learns_with_no_whole_image(waves, boxes):
    images = waves(120)
    masks = boxes(images, side=5)
    model = Inpainter(weight=0, candidates=(), max_steps=100, random_state=0)
    smooth = plain(candidates=["interpolation"]).fit_transform(images, masks)
    assert rmse(model.fit_transform(images, masks), images, masks) < rmse(smooth, images, masks) / 3


def test_a_gap_that_every_image_has_is_learned_elsewhere(waves):
    images = waves(30)
    model = plain().fit(images, "centre")
    assert "lay elsewhere" in model.summary()


def test_draws_vary_as_the_truth_does_in_a_gap_that_no_image_shows():
    noise = np.random.default_rng(0).normal(128, 20, (40, 12, 12)).astype(np.uint8)
    first, second = plain().fit(noise, "centre").sample(noise, "centre", 2)
    differences = (first.astype(float) - second)[:, 3:9, 3:9]
    assert differences.std() / np.sqrt(2) == pytest.approx(20, rel=0.15)


def test_a_missing_channel_comes_from_the_others(waves):
    images = waves(40, channels=3)
    masks = [None] * 20 + ["channel:blue"] * 20
    filled = plain().fit_transform(images, masks)
    assert np.abs(filled.astype(int) - images).mean() < 0.5


def test_whole_images_can_practise_a_gap(waves):
    images = waves(60)
    model = plain(practice="left-half").fit(images[:50])
    assert np.abs(model.transform(images[50:], "left-half").astype(int) - images[50:]).max() < 10
    assert (plain(candidates=["mean"]).fit_transform(images[:12]) == images[:12]).all()


def test_one_photo_with_a_hole_wider_than_a_crop():
    ramp = np.add.outer(np.arange(200), np.arange(260)) / 2
    mask = np.zeros(ramp.shape, bool)
    mask[60:140, 90:190] = True
    model = plain(candidates=["mean", "gaussian-field"]).fit([ramp], mask)
    assert np.abs(model.transform([ramp], mask)[0] - ramp).max() < 0.05 * ramp.max()
    assert model.report_.held_out == 0


@settings(max_examples=6)
@given(
    st.lists(st.tuples(st.integers(1, 60), st.integers(5, 60)), min_size=1, max_size=3),
    st.sampled_from(["uint8", "uint16", "int32", "float16", "float64", "bool"]),
    st.sampled_from([(), (1,), (3,)]),
)
def test_any_sizes_and_types_come_back_with_their_visible_pixels(sizes, dtype, channels):
    rng = np.random.default_rng(0)
    images = [rng.integers(200, size=size + channels).astype(dtype) for size in [(9, 9), *sizes]]
    masks = [rng.random(image.shape) < 0.3 for image in images]
    model = Inpainter(small_unet(), max_steps=1, weight=0, random_state=0)
    filled = model.fit_transform(images, masks)
    for image, mask, result in zip(images, masks, filled, strict=True):
        assert (result.dtype, result.shape) == (image.dtype, image.shape)
        assert (result[~mask] == image[~mask]).all()
        assert 0 <= result.min() <= result.max() <= 255


def test_the_papers_method_runs_by_name(waves):
    images, masks = waves(40), [None] * 20 + ["lower-half"] * 20
    critic = create("discrepancy", "wasserstein", critic="conv", steps=2)
    model = Inpainter("conv-autoencoder", critic, "duality-gap", 0.01, candidates=(), warm_up=0)
    model.set_params(max_steps=10, random_state=0).fit(images, masks)
    plain_run, penalised = (history[-1] for history in model.history_.values())
    assert "distance" in penalised and "distance" not in plain_run
    assert penalised["loss"] != plain_run["loss"]


@pytest.mark.slow
def test_every_distance_of_the_ipm_plugin_works_by_name(waves):
    images, masks = waves(24, 6, 6, channels=3), [None] * 12 + ["lower-half"] * 12
    for name, *_ in pytest.importorskip("mcr_ipm.plugin").COMPONENTS["discrepancy"]:
        model = Inpainter(discrepancy=name, candidates=(), max_steps=2, warm_up=0, random_state=0)
        errors = model.fit(images, masks).report_.errors
        assert errors["network"] != errors["network with MCR"] < 1, name


def test_groups_and_splitters_choose_the_held_out_images(waves):
    images = waves(40)
    model = plain(candidates=["mean"], practice="centre")
    assert model.fit(images, groups=np.arange(40) // 10).report_.held_out == 10
    assert model.set_params(cv=TimeSeriesSplit(test_size=3)).fit(images).report_.held_out == 3


def test_copies_in_one_group_cannot_flatter_the_estimate():
    noise = np.random.default_rng(0).integers(250, size=(20, 6, 6), dtype=np.uint8).repeat(4, 0)
    noise += np.arange(80, dtype=np.uint8)[:, None, None] % 4  # Exact copies need no groups.
    model = plain(practice="lower-half", augment=False)
    assert model.fit(noise, groups=np.arange(80) // 4).report_.error > 0.25
    assert model.fit(noise).report_.error < 0.15


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"predictor": "unett"}, "Did you mean unet"),
        ({"candidates": ["ridge"]}, "kernel-ridge"),
        ({"predictor": None, "candidates": ["kernel-ridge"]}, "suits these data"),
        ({"candidates": ["inpainter"]}, "not 'image'"),
        ({"warm_up": 1}, "warm_up"),
        ({"style": "natural"}, "is for photos"),
        ({"practice": "colour:red"}, "practice must be a place"),
        ({"cv": 1}, "at least 2"),
        ({"practice": "middle"}, "describes no gap"),
    ],
)
def test_bad_settings_are_named(waves, settings, message):
    with pytest.raises(MCRError, match=message):
        Inpainter(**settings).fit(waves(12))


def test_images_unlike_the_fitted_ones_are_named(digits):
    model, images, _ = digits
    with pytest.raises(MCRError, match="3 channels"):
        model.transform(np.zeros((1, 8, 8, 3), np.uint8), "centre")
    with pytest.raises(MCRError, match="far outside 0 to 1"):
        model.transform(images.astype(float), "centre")
    with pytest.warns(MCRWarning, match="images of 8 x 8"):
        model.transform(np.zeros((1, 20, 6), np.uint8), "centre")
    with pytest.raises(MCRError, match="Every pixel of image 0"):
        model.transform(images[:1], np.ones((8, 8), bool))


def test_the_sheet_marks_gaps_and_shows_each_version():
    images = np.full((2, 6, 6), 50, np.uint8)
    sheet = contact_sheet(images, [None, "left-half"], {"fill": images + 1}, side=12)
    counts = {colour: count for count, colour in sheet.getcolors()}
    assert counts[230, 60, 160] == 72
    assert counts[50, 50, 50] >= 72 and counts[51, 51, 51] >= 144
