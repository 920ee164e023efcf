"""Masks as editors save them. One that can be read in two ways stops the run."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image, ImageFilter

from mcr_core import MCRError, MCRWarning
from mcr_image.inputs.collection import Collection

PHOTO = np.random.default_rng(0).integers(60, 250, (30, 40, 3), np.uint8)
SHAPE = np.zeros((30, 40), bool)
SHAPE[8:16, 10:20] = True
HALF = np.broadcast_to(np.arange(40) < 20, (30, 40))
CLEAR = (0, 0, 0, 0)
BLACK = (0, 0, 0, 255)
WHITE = (255, 255, 255, 255)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def drawn(ink, ground, shape=SHAPE):
    return Image.fromarray(np.where(shape[..., None], ink, ground).astype(np.uint8))


def holes(mask, invert=False):
    return Collection([PHOTO], mask, invert)[0].holes


@pytest.mark.parametrize("name", ["mask.png", "mask.tif", "mask.webp", "mask.gif"])
@pytest.mark.parametrize(
    ("ink", "ground"),
    [
        (BLACK, CLEAR),
        (BLACK, (255, 255, 255, 0)),
        (WHITE, CLEAR),
        (WHITE, (255, 255, 255, 0)),
        ((255, 0, 0, 100), CLEAR),
        (CLEAR, BLACK),
        (WHITE, BLACK),
    ],
)
def test_the_shape_is_found_in_colour_or_in_alpha(name, ink, ground):
    drawn(ink, ground).save(name, lossless=True, exact=True)
    assert_array_equal(holes(name), SHAPE)


def test_other_modes_of_mask_agree():
    indexed = Image.fromarray(SHAPE.astype(np.uint8))
    indexed.putpalette([0] * 6)
    indexed.save("palette.png", transparency=0)
    drawn(BLACK, CLEAR).convert("LA").save("grey.png")
    drawn(WHITE, BLACK).convert("CMYK").save("inks.tif")
    drawn(WHITE, BLACK).convert("1").save("fax.tif", compression="group4")
    tifffile.imwrite("booleans.tif", SHAPE)
    tifffile.imwrite("floats.tif", SHAPE.astype(np.float32))
    for mask in (*Path().iterdir(), drawn(BLACK, CLEAR)):
        assert_array_equal(holes(mask), SHAPE, str(mask))


def test_a_copy_with_erased_holes_and_a_soft_brush_are_masks():
    assert_array_equal(holes(Image.fromarray(np.dstack([PHOTO, ~SHAPE * np.uint8(255)]))), SHAPE)
    soft = holes(drawn(BLACK, CLEAR).filter(ImageFilter.GaussianBlur(1.5)))
    assert soft[9:15, 11:19].all() and not soft[~SHAPE].any()


def test_the_command_uses_a_black_mask_and_says_how(mcr):
    Image.fromarray(PHOTO * ~SHAPE[..., None]).save("a.png")
    drawn(BLACK, CLEAR).save("mask.png")
    status, printed = mcr("inpaint", "a.png", "--masks", "mask.png", "-o", "out")
    assert status == 0 and "opaque part was taken as the gap" in printed
    filled = np.array(Image.open("out/a.png"))
    assert filled[SHAPE].all() and (filled == PHOTO)[~SHAPE].all()


@pytest.mark.parametrize(
    ("ink", "ground", "shape"), [(BLACK, CLEAR, HALF), (CLEAR, WHITE, SHAPE), (BLACK, WHITE, SHAPE)]
)
def test_a_mask_with_two_readings_is_refused_until_invert_says_which(ink, ground, shape):
    with pytest.raises(MCRError, match=r"If the .*--invert.*\. If "):
        holes(drawn(ink, ground, shape))
    assert_array_equal(holes(drawn(ink, ground, shape), invert=True), shape)


def test_other_doubtful_masks_are_refused():
    labels = SHAPE + 2 * np.roll(SHAPE, 10, axis=1)
    tifffile.imwrite("imagej.tif", SHAPE * np.uint8(255), imagej=True)
    with tifffile.TiffFile("imagej.tif", mode="r+") as tiff:
        tiff.pages[0].tags["PhotometricInterpretation"].overwrite(0)
    for mask, message in [
        (labels, "as labels have"),
        (Image.fromarray(labels.astype(np.uint8) * 100), "as labels have"),
        (np.where(SHAPE, np.nan, 0), "holds NaN"),
        (drawn((255, 0, 0, 255), WHITE), "several light colours"),
        (drawn((255, 255, 255, 0), CLEAR), "wholly transparent"),
        ("imagej.tif", "inverting LUT"),
    ]:
        with pytest.raises(MCRError, match=message):
            holes(mask)


def test_a_misnamed_mask_does_not_leave_its_image_unfilled():
    for name in "in/a.png", "in/b.png", "masks/a.png", "masks/b copy.png":
        Path(name).parent.mkdir(exist_ok=True)
        Image.fromarray(SHAPE).save(name)
    with pytest.raises(MCRError, match=r"b copy\.png, and in/b\.png has its size"):
        Collection("in", "masks")
    Path("in/b.png").unlink()
    with pytest.warns(MCRWarning, match="No image is named like"):
        Collection("in", "masks")


@pytest.mark.parametrize(("dtype", "dark"), [(np.uint16, 200), (np.float32, 0.002)])
def test_dark_pixels_of_a_deep_image_are_not_black(dtype, dark):
    image = np.where(SHAPE, 0, dark).astype(dtype)
    assert_array_equal(Collection([image], "colour:black")[0].holes, SHAPE)


def test_a_lossy_painted_copy_does_not_mark_everything(mcr):
    Image.fromarray(PHOTO // 8 + 100).save("a.png")
    Image.open("a.png").save("painted.webp", quality=70)
    status, printed = mcr("inpaint", "a.png", "--marked", "painted.webp", "-o", "out")
    assert status == 1 and "Save it losslessly" in printed
