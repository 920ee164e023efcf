import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from scipy.ndimage import binary_dilation, gaussian_filter, laplace

from mcr_core import MCRError, load
from mcr_image import Inpainter
from mcr_image.inputs.collection import Collection
from mcr_image.photos import diffusion, windows
from mcr_image.photos.holdout import cut_test_holes
from mcr_image.photos.imputers import PatchImputer
from mcr_image.planes import dilate


def box(shape, top, left, height, width):
    mask = np.zeros(shape[:2], bool)
    mask[top : top + height, left : left + width] = True
    return mask


def repaired(photo, mask, **settings):
    holed, model = photo.copy(), Inpainter(random_state=0, **settings)
    holed[mask] = 0
    return model.fit_transform([holed], mask)[0], model


def rmse(filled, photo, mask):
    return np.sqrt(np.mean((filled.astype(float) - photo)[mask] ** 2))


@pytest.fixture(scope="module")
def gravel():
    noise = gaussian_filter(np.random.default_rng(0).normal(size=(150, 160)), 1)
    return (128 + 30 * noise / noise.std()).round().astype(np.uint8)


@given(st.integers(1, 30), st.integers(1, 30), st.integers(1, 12))
def test_dilation_matches_scipy(height, width, reach):
    mask = np.random.default_rng(0).random((height, width)) < 0.01
    assert (dilate(mask, reach) == binary_dilation(mask, np.ones((3, 3)), reach)).all()


def test_without_edges_diffusion_solves_the_biharmonic_equation_with_tension():
    values = np.random.default_rng(0).random((20, 24, 1)).astype(np.float32)
    holes = box(values.shape, 0, 0, 7, 9) | box(values.shape, 11, 8, 4, 12)
    filled = diffusion.Diffusion(np.zeros((10, 12, 3), np.float32), holes)(values)[..., 0]
    curvature = laplace(filled, mode="nearest")
    residual = laplace(curvature, mode="nearest") - diffusion.TENSION * curvature
    assert np.abs(residual[holes]).max() < 1e-4 and (filled == values[..., 0])[~holes].all()


@pytest.mark.parametrize("slope", [0, 0.5, -1, 3])
def test_diffusion_carries_an_edge_across_a_scratch(slope):
    y, x = np.mgrid[-20:20, -20:20]
    edge = np.float32(0.5 + 0.4 * np.tanh((y - slope * x) / np.hypot(1, slope)))[..., None]
    holes = np.abs(x + slope * y) < 4 * np.hypot(1, slope)
    tensor = diffusion.structure_tensor(edge * ~holes[..., None], holes)
    along, plain = (diffusion.Diffusion(each, holes)(edge) for each in (tensor, 0 * tensor))
    assert rmse(along, edge, holes) < rmse(plain, edge, holes) / 2


def test_a_ramp_continues_through_a_hole_that_is_solved_in_several_scales():
    ramp = np.add.outer(np.arange(200.0), np.arange(260)) / 2
    mask = box(ramp.shape, 60, 90, 80, 100)
    assert np.abs(repaired(ramp, mask, candidates=["diffusion"])[0] - ramp).max() < 0.01 * 230


def test_patches_win_on_a_pattern_and_rebuild_it():
    tile = np.random.default_rng(0).integers(256, size=(3, 4, 3), dtype=np.uint8)
    wall = np.tile(tile.repeat(4, axis=0).repeat(4, axis=1), (11, 9, 1))
    mask = box(wall.shape, 50, 60, 24, 24)
    filled, model = repaired(wall, mask)
    assert model.report_.weights["patches"] > 0.8
    assert rmse(filled, wall, mask) < 0.25 * wall.std()


def test_faithful_has_the_lower_error_and_natural_the_texture(gravel, monkeypatch):
    mask = box(gravel.shape, 60, 60, 30, 30)
    (smooth, faithful), (sharp, natural) = (
        repaired(gravel, mask, style=style) for style in ("faithful", "natural")
    )
    assert rmse(smooth, gravel, mask) < rmse(sharp, gravel, mask)
    real, blurred, kept = (np.diff(x[65:85, 65:85] / 1).std() for x in (gravel, smooth, sharp))
    assert blurred < 0.2 * real and kept == pytest.approx(real, rel=0.2)
    assert faithful.report_.similarity < 0.5 < 0.9 < natural.report_.similarity
    assert "natural style" in faithful.summary() and "natural style" not in natural.summary()
    # In noise, the mean misses by one standard deviation, and an independent copy by root two.
    stated = [255 * model.predict_error([gravel], mask).item() for model in (faithful, natural)]
    assert stated == pytest.approx([30, 30 * 2**0.5], rel=0.15)
    monkeypatch.setattr(PatchImputer, "fill", None)  # it lost, so it does not run on the real hole
    assert (faithful.transform([gravel], mask)[0] == smooth).all()


def test_intervals_cover_draws_differ_and_all_is_saved(gravel, tmp_path):
    mask = np.zeros(gravel.shape, bool)
    mask[20::40], mask[21::40], mask[22::40] = True, True, True
    filled, model = repaired(gravel, mask)
    model.save(tmp_path / "model.mcr")
    again = load(tmp_path / "model.mcr")
    assert (again.transform([gravel], mask)[0] == filled).all()
    assert str(again.report_) == model.summary()
    [lower], [upper] = again.predict_interval([gravel], mask, 0.8)
    assert ((lower <= gravel) & (gravel <= upper))[mask].mean() == pytest.approx(0.8, abs=0.06)
    [first], [second] = again.sample([gravel], mask, 2)
    assert (first != second)[mask].mean() > 0.5
    assert all((each == gravel)[~mask].all() for each in (lower, upper, first))


@settings(max_examples=15)
@given(
    st.tuples(st.integers(1, 50), st.integers(8, 50)),
    st.sampled_from(["uint8", "uint16", "int32", "float16", "float64", "bool"]),
    st.sampled_from([(), (2,), (3,)]),
    st.sampled_from([0.002, 0.05, 0.6]),
)
def test_any_photo_keeps_its_visible_pixels_and_hidden_ones_play_no_part(size, dtype, depth, share):
    rng = np.random.default_rng(0)
    photo, mask = rng.integers(200, size=size + depth).astype(dtype), rng.random(size) < share
    mask[0, :2] = True, False
    filled, model = repaired(photo, mask, style="natural")
    assert filled.dtype == photo.dtype and (filled == photo)[~mask].all()
    assert 0 <= filled.min() <= filled.max() <= 255
    assert (model.fit_transform([photo], mask)[0] == filled).all()


def test_windows_fill_each_hole_once_and_stay_near_them():
    holes = box((3000, 4000), 2900, 100, 100, 90) | np.eye(3000, 4000, dtype=bool)
    n_fills = np.zeros(holes.shape, np.uint8)
    area = 0
    for place in windows.window_places(holes, windows.ValueRange(0, 255), rng=None):
        n_fills[place.box] += place.targets
        area += place.targets.size
    assert (n_fills == holes).all() and area < 0.15 * holes.size


def test_test_holes_have_the_real_shape_and_keep_clear():
    holes = box((200, 200), 90, 80, 10, 25)
    numbers = cut_test_holes(holes, holes, np.random.default_rng(0))
    assert np.median(np.bincount(numbers.ravel())[1:]) == 250 and not numbers[holes].any()
    assert np.mean(dilate(holes, 1)[numbers > 0]) < 0.02


def test_a_hole_too_large_to_test_is_named(gravel):
    assert "error is rough" in repaired(gravel, box(gravel.shape, 75, 0, 75, 160))[1].summary()
    model = Inpainter(random_state=0).fit([gravel])
    with pytest.raises(MCRError, match="Every pixel of image 0"):
        model.transform([gravel], np.ones(gravel.shape, bool))


@pytest.mark.parametrize(
    ("shapes", "settings", "expected"),
    [
        ([(20, 20)], {}, True),
        ([(20, 20)] * 2, {}, False),
        ([(20, 20)] * 30, {"candidates": ["patches"]}, True),
        ([(100, 100)] * 9, {"predictor": None}, True),
        ([(100, 100)] * 10, {}, False),
        ([(300, 300)] * 30, {}, True),
        ([(300, 300)], {"max_steps": 5}, False),
        ([(300, 300)], {"practice": "channel:0"}, False),
    ],
)
def test_photos_are_told_from_sets(shapes, settings, expected):
    images = Collection([np.zeros(shape, np.uint8) for shape in shapes])
    assert Inpainter(**settings)._repairs(images) == expected


def test_learned_candidates_are_blended_with_those_for_photos(tmp_path):
    y, x = np.mgrid[:100, :110]
    stripes, mask = np.sin((x + y) / 3), box(x.shape, 40, 30, 6, 50)
    filled, model = repaired(stripes, mask, predictor=None, candidates=["mean", "diffusion"])
    assert model.report_.weights["diffusion"] > 0.9 and rmse(filled, stripes, mask) < 0.2
    model.save(tmp_path / "model.mcr")
    assert (load(tmp_path / "model.mcr").transform([stripes], mask)[0] == filled).all()
