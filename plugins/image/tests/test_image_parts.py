import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st
from scipy.fft import idctn
from sklearn.datasets import load_digits, load_sample_image
from sklearn.kernel_ridge import KernelRidge as Reference

from mcr_core import Layout, MCRError, create
from mcr_image.imputers import field, kernel
from mcr_image.inputs.collection import Collection
from mcr_image.inputs.dataset import ImageDataset
from mcr_image.sets.holdout import ImageHoldout
from mcr_image.tiling.batches import TileSource
from mcr_image.tiling.cutting import cut
from mcr_image.tiling.inference import fill_tiled
from mcr_image.tiling.pyramid import interpolate
from mcr_image.tiling.tiles import Tiles


def prepared(images, masks=None, practice=None, augment=False):
    rng = np.random.default_rng(0)
    data = ImageDataset(Collection(images, masks), practice, progress=False)
    holdout = ImageHoldout(data, 8, None, rng)
    return cut(data, holdout.without_scored, augment, np.inf, False, rng)


def test_the_field_gives_the_gaussian_conditional_mean(waves):
    noise = np.random.default_rng(0).normal(0, 20, (40, 5, 4, 2))
    tiles = prepared(waves(40, 5, 4, channels=2) + noise)
    model = field.GaussianFieldImputer()
    model.measure(tiles.values)
    cosines = idctn(np.eye(40).reshape(40, 2, 5, 4), axes=(2, 3), norm="ortho")
    basis = np.einsum("kphw,pc->kchw", cosines, model.colours_.numpy()).reshape(40, 40)
    covariance = basis.T * model.spectrum_.numpy().ravel() @ basis
    known = np.random.default_rng(1).random(40) < 0.6
    mean, image = model.mean_.numpy().ravel(), tiles.values[0].numpy().ravel()
    solved = np.linalg.solve(covariance[np.ix_(known, known)], (image - mean)[known])
    shown = torch.from_numpy(known).view(1, 2, 5, 4)
    guess = model.fill(tiles.values[:1] * shown, shown).numpy().ravel()
    np.testing.assert_allclose(guess, mean + covariance[:, known] @ solved, atol=2e-3)


def test_kernel_ridge_matches_scikit_learn(monkeypatch):
    monkeypatch.setattr(kernel, "PENALTIES", (0.1,))
    tiles = prepared(load_digits().images[:60], practice="lower-half")
    model = kernel.ImageKernelImputer(random_state=0).fit(tiles.take(np.arange(50)))
    gap, values = model.gap_, tiles.values
    x, z = (values[:, ~gap] * model.stretch_).numpy(), values[:, gap].numpy()
    centre = z[:50].mean(axis=0)
    reference = Reference(0.1, kernel="rbf", gamma=1).fit(x[:50], z[:50] - centre)
    guess = model.fill(values[50:] * ~gap, ~gap.expand(10, -1, -1, -1))[:, gap]
    np.testing.assert_allclose(guess, reference.predict(x[50:]) + centre, atol=1e-3)


@given(st.integers(1, 40), st.integers(1, 40), st.floats(0.05, 0.95))
def test_tiles_and_scales_fit_together_at_any_size(height, width, share):
    """A flat image must stay flat, whatever the seams, the padding and the depth of the gap."""
    known = torch.ones(1, 2, height, width, dtype=torch.bool)
    known[:, :, int(height * share) + 1 :] = known[:, :, :, int(width * share) + 1 :] = False
    guess = fill_tiled(interpolate, 0.3 * known, known, (8, 6))
    assert guess.shape == known.shape
    assert torch.allclose(guess[~known], torch.tensor(0.3))


def test_tiles_are_put_back_where_they_came_from():
    values = torch.rand(1, 1, 31, 45, generator=torch.Generator().manual_seed(0))
    known = values < 0.8
    guess = fill_tiled(lambda tiles, given: tiles, values, known, (8, 8))
    assert torch.allclose(guess[~known], values[~known])


def test_scenes_are_mirrored_and_digits_are_not():
    photo = load_sample_image("china.jpg")[:416].reshape(26, 16, 40, 16, 3).swapaxes(1, 2)
    assert prepared(photo[::2, ::2].reshape(-1, 16, 16, 3)).mirrors
    assert not prepared(load_digits().images[:300]).mirrors


@pytest.mark.parametrize("gap", ["lower-half", "box:2,3,4,4"])
def test_incomplete_images_are_learned_from_through_their_visible_pixels(gap):
    tiles = prepared(np.full((20, 12, 12), 255, np.uint8), gap, augment=True)
    batch = TileSource(tiles).complete(64, np.random.default_rng(0))
    assert torch.allclose(batch.values[batch.given | batch.target], torch.tensor(1.0), atol=0.01)
    assert not (batch.given & batch.target).any()
    assert batch.target.flatten(1).any(dim=1).all() and batch.given.flatten(1).any(dim=1).all()


@pytest.mark.parametrize("size", [(20, 20), (120, 130)])
def test_scored_pixels_of_a_lone_image_never_reach_training(size):
    image = np.zeros(size, np.uint8)
    rng = np.random.default_rng(0)
    data = ImageDataset(Collection([image], "box:5,5,8,8"), None, progress=False)
    holdout = ImageHoldout(data, 8, None, rng)
    for gap in holdout.gaps:
        image[gap.window[1:]][gap.scored[0].numpy()] = 255
    assert image.any()
    assert not cut(data, holdout.without_scored, False, np.inf, False, rng).values.any()


def test_the_rarer_kind_of_image_is_not_crowded_out(waves, monkeypatch):
    monkeypatch.setattr("mcr_image.tiling.cutting.MAX_CELLS", 144 * 20)
    tiles = prepared(waves(200), ["centre"] * 195 + [None] * 5)
    assert isinstance(tiles, Tiles) and (len(tiles.values), tiles.whole.sum()) == (20, 5)


@pytest.mark.parametrize("name", ["unet", "conv-autoencoder"])
def test_networks_take_any_image_and_refuse_tables(name):
    for shape in (1, 1, 1), (3, 7, 33), (2, 96, 5):
        values = torch.ones(2, *shape)
        network = create("predictor", name).setup(Layout(shape))
        assert network(values, values > 0).shape == values.shape
    with pytest.raises(MCRError, match="choose 'mlp'"):
        create("predictor", name).setup(Layout((6,)))
