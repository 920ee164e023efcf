"""A file comes back as it was, outside the gaps."""

import struct
import zlib
from pathlib import Path

import numpy as np
import png
import pytest
from PIL import Image, ImageCms, ImageOps
from PIL.ExifTags import IFD, Base as Tag

from mcr_core import MCRError
from mcr_image.inputs import decoded, files
from mcr_image.inputs.collection import Collection
from mcr_image.outputs.exif import without_thumbnail
from mcr_image.outputs.files import output_format, write

PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
BOX, HOLE = "box:1,2,3,2", np.s_[2:4, 1:4]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rewritten(name, fill=None):
    """Write the file again, with its first pixel's colour or this fill in the box."""
    picture = Collection([name], BOX)[0]
    pixels = picture.pixels.copy()
    pixels[HOLE] = pixels[0, 0] if fill is None else fill
    kind = output_format(picture.source.format, pixels.shape[2], False)
    write([picture], [pixels], kind, Path("out"))
    return pixels


def exif(orientation):
    tags = Image.Exif()
    tags.update({Tag.Orientation: orientation, Tag.Make: "Camera"})
    tags[IFD.Exif] = {Tag.DateTimeOriginal: "2020:01:02 03:04:05"}
    return tags


def shown(name):
    with open(name, "rb") as file:  # noqa: PTH123
        return np.array(ImageOps.exif_transpose(Image.open(file)).convert("RGBA"))


def outside(pixels):
    pixels = pixels.copy()
    pixels[HOLE] = 0
    return pixels


@pytest.mark.parametrize("keep", [False, True])
def test_a_camera_jpeg_looks_the_same_and_keeps_its_metadata(mcr, waves, keep):
    metadata = {"exif": exif(6), "icc_profile": PROFILE, "xmp": b"<x/>", "dpi": (300, 240)}
    Image.fromarray(waves(1, 32, 48, channels=3)[0]).save("a.jpg", quality=90, **metadata)
    status, printed = mcr("inpaint", "a.jpg", "-o", "out", "--gap", BOX, *["--keep-jpeg"] * keep)
    assert status == 0 and ("--keep-jpeg" in printed) != keep
    name = "out/a.jpg" if keep else "out/a.png"
    with Image.open("a.jpg") as before, Image.open(name) as after:
        assert after.size == before.size and after.getexif()[Tag.Orientation] == 6
        assert all(after.info[key] == before.info[key] for key in ("exif", "icc_profile", "xmp"))
        assert after.info["dpi"] == pytest.approx((300, 240), abs=0.02)
        assert not keep or after.quantization == before.quantization
    assert np.abs(outside(shown(name)).astype(int) - outside(shown("a.jpg"))).mean() <= keep


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp"])
def test_files_are_filled_upright_and_stored_as_they_were(waves, name, orientation):
    image = Image.fromarray(waves(1, 9, 14, channels=3)[0])
    image.save(name, exif=exif(orientation).tobytes(), icc_profile=PROFILE)
    assert np.array_equal(files.read_pages(Path(name))[0].pixels, shown(name)[..., :3])
    assert np.array_equal(rewritten(name), shown("out")[..., :3])
    with Image.open("out") as after:
        assert after.getexif()[Tag.Orientation] == orientation
        assert after.getexif().get_ifd(IFD.Exif) == exif(orientation)[IFD.Exif]
        assert after.info["icc_profile"] == PROFILE


def png_kinds():
    for depth in 1, 2, 4, 8:
        entries = [(255 - n, n, 7, (255, 0, 90)[n % 3]) for n in range(2**depth)]
        yield depth, 1, {"palette": entries}
    for depth in 1, 2, 4, 8, 16:
        yield depth, 1, {"greyscale": True}
        yield depth, 1, {"greyscale": True, "transparent": 1}
    for depth in 8, 16:
        yield depth, 3, {"greyscale": False, "transparent": (1, 1, 1)}
        for planes in 2, 3, 4:
            yield depth, planes, {"greyscale": planes < 3, "alpha": planes != 3, "interlace": True}


@pytest.mark.parametrize(("depth", "planes", "kind"), list(png_kinds()))
def test_every_kind_of_png_keeps_its_samples_and_chunks(depth, planes, kind):
    samples = np.random.default_rng(0).integers(2**depth, size=(12, 11, planes))
    samples[:8, :8], samples[-1, -1], samples[HOLE] = 2**depth - 2, 1, 1
    if "palette" in kind:
        samples[:8, :8], samples[HOLE] = 0, 1
    extras = {"gamma": 0.5, "x_pixels_per_unit": 5, "y_pixels_per_unit": 7}
    with Path("a.png").open("wb") as file:
        png.Writer(11, 12, bitdepth=depth, **kind, **extras).write(
            file, samples.reshape(12, -1).tolist()
        )
    if "transparent" in kind:
        assert (Collection(["a.png"])[0].holes == (samples == 1).all(axis=2)).all()
    rewritten("a.png")
    before, after = (Path(name).read_bytes() for name in ("a.png", "out"))
    *_, rows, info = png.Reader(bytes=after).read()
    result = np.reshape(list(rows), samples.shape)
    assert info["bitdepth"] == depth and (outside(result) == outside(samples)).all()
    assert (result[HOLE] == samples[0, 0]).all()
    first, second = (dict(png.Reader(bytes=each).chunks()) for each in (before, after))
    assert all(second[name] == first[name] for name in first.keys() - {b"IHDR", b"IDAT"})


def test_a_fill_does_not_turn_transparent_by_chance():
    Image.new("L", (6, 6), 90).save("a.png", transparency=40)
    rewritten("a.png", fill=40)
    assert (shown("out")[HOLE] == (41, 41, 41, 255)).all()


def test_a_scratch_across_an_outline_keeps_the_outline():
    pixels = np.full((8, 8, 4), 200, np.uint8)
    pixels[:, :3, 3] = 0
    Image.fromarray(pixels).save("a.png")
    rewritten("a.png")
    assert np.abs(shown("out").astype(int) - pixels).max() < 20


@pytest.mark.parametrize(
    ("name", "modes"),
    [
        ("a.tif", ["1", "L", "LA", "P", "RGBA", "CMYK", "I;16", "I;16B"]),
        ("a.bmp", ["1", "L", "P", "RGB"]),
        ("a.gif", ["L", "P"]),
        ("a.webp", ["RGBA"]),
        ("a.jpg", ["L", "CMYK"]),
    ],
)
def test_other_formats_keep_their_mode_and_values(waves, name, modes):
    for mode in modes:
        image = Image.fromarray(waves(1, channels=4)[0]).convert("L" if "16" in mode else "RGB")
        image.convert(mode).save(name, dpi=(300, 300), compression="tiff_lzw")
        assert np.array_equal(rewritten(name), files.read_pages(Path("out"))[0].pixels), mode
        with Image.open(name) as before, Image.open("out") as after:
            assert after.mode == before.mode and (after.format == before.format or name == "a.jpg")
            assert after.info.get("dpi") == pytest.approx(before.info.get("dpi"), abs=0.02)


def scan(samples, order, compressed, extra=()):
    """A 16-bit colour TIFF, laid out by hand from the specification."""
    height, width, count = samples.shape
    strip = samples.astype(f"{order}u2").tobytes()
    strip = zlib.compress(strip) if compressed else strip
    tags = {256: width, 257: height, 258: 16, 259: 8 if compressed else 1, 262: 2, 273: 8}
    tags |= {277: count, 279: len(strip), **dict(extra)}
    strip += bytes(len(strip) % 2)
    head = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(strip))
    entries = (struct.pack(f"{order}HHIH2x", tag, 3, 1, value) for tag, value in tags.items())
    directory = struct.pack(f"{order}H", len(tags)) + b"".join(entries) + bytes(4)
    Path("a.tif").write_bytes(head + strip + directory)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("compressed", [False, True])
def test_a_tiff_keeps_16_bits_of_colour_or_is_refused(order, compressed):
    samples = np.random.default_rng(0).integers(65536, size=(6, 7, 4))
    scan(samples[..., :3], order, compressed)
    assert (outside(rewritten("a.tif")) == outside(samples[..., :3])).all()
    assert (outside(files.read_pages(Path("out"))[0].pixels) == outside(samples[..., :3])).all()
    scan(samples, order, compressed, {Tag.ExtraSamples: 0})  # a scanner's infrared
    rewritten("a.tif")
    assert (outside(files.read_pages(Path("out"))[0].pixels) == outside(samples)).all()
    Image.new("LAB", (2, 2)).save("b.tif")
    with pytest.raises(MCRError, match="cannot be kept exactly"):
        files.read_pages(Path("b.tif"))


@pytest.mark.parametrize("mode", ["L", "P"])
def test_an_uncompressed_tiff_on_its_side_is_not_scrambled(waves, mode):
    image = Image.fromarray(waves(1, 9, 14)[0])
    image.convert(mode).save("a.tif", exif=exif(6).tobytes())
    rewritten("a.tif")
    assert np.array_equal(outside(shown("out")[..., 0]), outside(np.rot90(image, -1)))


def test_the_thumbnail_goes_and_no_other_byte_moves():
    first = struct.pack("<HHHIHHI", 1, Tag.Orientation, 3, 1, 6, 0, 26)
    second = struct.pack("<H" + "HHII" * 2 + "I", 2, 513, 4, 1, 56, 514, 4, 1, 5, 0)
    block = b"II*\0\x08\0\0\0" + first + second + b"THUMB" + b"notes"
    assert without_thumbnail(block) == block[:22] + bytes(4) + second + bytes(5) + b"notes"
    assert without_thumbnail(block[:5]) == block[:5]


def test_an_image_over_the_limit_is_refused_unread(monkeypatch):
    monkeypatch.setattr(decoded, "MAX_PIXELS", 50)
    Image.new("L", (8, 8)).save("a.png")
    with pytest.raises(MCRError, match=r"a\.png is over the limit"):
        files.read_pages(Path("a.png"))


def test_colours_under_transparent_pixels_are_kept_and_do_not_bleed(mcr):
    pixels = np.full((30, 30, 4), (200, 40, 40, 255), np.uint8)
    pixels[:, 15:] = 0, 255, 0, 0
    Image.fromarray(pixels).save("a.png")
    assert mcr("inpaint", "a.png", "--gap", "box:10,10,5,5", "-o", "filled")[0] == 0
    assert (shown("filled/a.png")[..., :3] == pixels[..., :3]).all()
