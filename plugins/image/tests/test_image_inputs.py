import pickle
import struct

import numpy as np
import pytest
import torch
from PIL import Image

from mcr_core import MCRError
from mcr_image import Inpainter
from mcr_image.inputs.collection import Collection


def fill(images, masks=None):
    model = Inpainter(None, candidates=["gaussian-field"], random_state=0)
    return model.fit_transform(images, masks)


def test_every_form_of_the_same_images_gives_the_same_fills(waves, boxes):
    images = waves(12, 9, 11, channels=3)
    masks = boxes(images, whole=4)
    expected = fill(images, masks)
    tensor = torch.from_numpy(images).permute(0, 3, 1, 2)
    filled = fill(tensor, torch.from_numpy(masks)[:, None])
    assert filled.dtype == torch.uint8 and (filled.permute(0, 2, 3, 1).numpy() == expected).all()
    cells = np.repeat(masks[..., None], 3, axis=3)
    for form in (
        (images, cells),
        (images, masks * np.uint8(255)),
        (np.ma.array(images, mask=cells), None),
        (torch.from_numpy(images), masks),
        (list(map(Image.fromarray, images)), list(map(Image.fromarray, masks))),
    ):
        assert (np.array([np.asarray(image) for image in fill(*form)]) == expected).all()


def test_a_dataset_of_images_and_labels_gives_a_list(waves):
    images = waves(12)
    dataset = torch.utils.data.TensorDataset(torch.from_numpy(images), torch.arange(12))
    masks = [None] * 6 + ["lower-half"] * 6
    assert (torch.stack(fill(dataset, masks)).numpy() == fill(images, masks)).all()


def test_floats_keep_their_own_range(waves, boxes):
    images = waves(12) / 255
    masks = boxes(images, whole=4)
    scaled = fill(images * 1e-6 - 40, masks)
    np.testing.assert_allclose((scaled + 40) * 1e6, fill(images, masks), atol=1e-3)
    half = torch.from_numpy(images).bfloat16().requires_grad_()
    assert fill(half, masks).dtype == torch.bfloat16


def test_descriptions_of_gaps():
    def cells(text):
        return Collection(np.zeros((1, 4, 8, 3)), text)[0].missing

    assert cells("lower-half")[2:].all() and cells("lower-half").sum() == 48
    assert cells("box:5,1,9,2")[1:3, 5:].all() and cells("box:5,1,9,2").sum() == 18
    assert cells("channel:green")[:, :, 1].all() and cells("channel:1").sum() == 32
    assert (cells("left-half + Centre") == cells("left-half") | cells("box:2,1,4,2")).all()


@pytest.mark.slow
def test_mnist_and_cifar_load_through_torchvision(waves, tmp_path, monkeypatch):
    from torchvision import datasets, transforms

    grey, colour = waves(12, 28, 28), waves(12, 32, 32, channels=3)
    (raw := tmp_path / "MNIST/raw").mkdir(parents=True)
    for split in "train", "t10k":
        header = struct.pack(">4I", 0x803, *grey.shape)
        (raw / f"{split}-images-idx3-ubyte").write_bytes(header + grey.tobytes())
        (raw / f"{split}-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, 12) + bytes(12))
    (raw := tmp_path / "cifar-10-batches-py").mkdir()
    batch = {"data": colour.transpose(0, 3, 1, 2).reshape(12, -1), "labels": [0] * 12}
    (raw / "test_batch").write_bytes(pickle.dumps(batch))
    (raw / "batches.meta").write_bytes(pickle.dumps({"label_names": ["wave"]}))
    monkeypatch.setattr(datasets.cifar, "check_integrity", lambda *_: True)  # checksums

    masks = [None] * 6 + ["lower-half"] * 6
    assert (np.stack(fill(datasets.MNIST(tmp_path), masks)) == fill(grey, masks)).all()
    cifar = datasets.CIFAR10(tmp_path, train=False, transform=transforms.PILToTensor())
    filled = torch.stack(fill(cifar, masks)).permute(0, 2, 3, 1)
    assert (filled.numpy() == fill(colour, masks)).all()


@pytest.mark.parametrize(
    ("images", "masks", "message"),
    [
        (np.zeros((9, 9)), None, "single image"),
        (np.zeros((9, 9, 3)), None, "single image"),
        (Image.new("L", (9, 9)), None, "in a list"),
        ([], None, "no images"),
        (np.zeros((3, 9, 9)), np.zeros((2, 9, 9)), "2 masks for 3 images"),
        (np.zeros((3, 9, 8)), np.zeros((3, 8, 9)), "is 9 x 8, but image 0 is 8 x 9"),
        (np.zeros((3, 9, 9)), np.ones((3, 9, 9)), "Every pixel is missing"),
        (np.zeros((3, 9, 9, 3)), "channel:red", "Channel 0 is missing from every image"),
        (np.zeros((3, 9, 9)), "box:20,20,2,2", "outside image 0"),
        (np.full((3, 9, 9), np.inf), None, "image 0 holds an infinite"),
        ([np.zeros((9, 9, 3)), np.zeros((9, 9, 4))], None, "image 1 has 4 channels"),
        (np.zeros((1, 40, 40, 40)), None, "limit is 32"),
    ],
)
def test_bad_input_is_named(images, masks, message):
    with pytest.raises(MCRError, match=message):
        fill(images, masks)


def test_gaps_by_colour_with_a_tolerance_and_a_margin():
    image = np.zeros((9, 9, 3), np.uint8)
    image[2, 2], image[6, 6] = (255, 0, 255), (240, 9, 250)

    def holes(text, pixels=image, **settings):
        return np.argwhere(Collection([pixels], text, **settings)[0].holes).tolist()

    assert holes("colour:magenta") == holes("color:#F0F,14") == [[2, 2]]
    for same in image, image / 255, image * np.uint16(257):
        assert holes("colour:#ff00ff,15", same) == [[2, 2], [6, 6]]
    assert (
        holes("colour:magenta+margin:3") == holes("box:2,2,1,1", margin=3) == holes("box:0,0,6,6")
    )
    with pytest.raises(MCRError, match="'mauvish' is no colour"):
        holes("colour:mauvish")
