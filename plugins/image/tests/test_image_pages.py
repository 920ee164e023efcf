"""Every page of a TIFF stack or an animation is filled and written."""

import struct
import zlib
from pathlib import Path

import numpy as np
import png
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import GifImagePlugin, Image, ImageSequence

from mcr_core import MCRError
from mcr_image import Inpainter, contact_sheet
from mcr_image.folders import parts
from mcr_image.inputs import decoded, files
from mcr_image.inputs.collection import Collection
from mcr_image.outputs.files import write

HEIGHT = 24
WIDTH = 40
BOX = "box:10,8,5,4"
HOLE = np.zeros((HEIGHT, WIDTH), bool)
HOLE[8:12, 10:15] = True
DURATIONS = [40, 70, 70, 250]
QUICK = ("-o", "out", "--candidate", "diffusion")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def ramps(count, dtype=np.uint8):
    """Each page has a level of its own, so a fill from another page would show."""
    y, x = np.mgrid[:HEIGHT, :WIDTH]
    return (20 + x + y + 25 * np.arange(count)[:, None, None]).astype(dtype)


def moving_holes(count):
    return np.stack([np.roll(HOLE, 3 * page, axis=1) for page in range(count)])


def assert_filled(result, truth, holes, tolerance=2):
    holes = np.broadcast_to(holes, truth.shape[: np.ndim(holes)] if holes.ndim > 2 else truth.shape)
    assert (result.shape, result.dtype) == (truth.shape, truth.dtype)
    assert_array_equal(result[~holes], truth[~holes])
    assert np.abs(result.astype(float) - truth).max() <= tolerance


def rewritten(name, fill, gap=BOX):
    """Write the file again, with this value in the gap of each page."""
    pages = Collection([name], gap).pages(0)
    filled = [np.where(page.missing, page.pixels.dtype.type(fill), page.pixels) for page in pages]
    write(pages, filled, pages[0].source.format, Path("out" + Path(name).suffix))
    return np.array(filled)


def tags(name):
    """All but those that say where the pixels lie, and how they are compressed."""
    layout = {"Compression", "StripOffsets", "StripByteCounts", "TileOffsets", "TileByteCounts"}
    with tifffile.TiffFile(name) as tiff:
        pages = [page.aspage() for page in tiff.pages]
        return [{t.name: str(t.value) for t in p.tags if t.name not in layout} for p in pages]


def frames(name):
    with Image.open(name) as image:
        shown = [
            (np.array(frame.convert("RGBA")), frame.info.get("duration"))
            for frame in ImageSequence.Iterator(image)
        ]
        return np.array([each[0] for each in shown]), [each[1] for each in shown]


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        (np.uint8, {"metadata": None, "description": "a plain stack"}),
        (np.uint16, {"imagej": True, "metadata": {"axes": "TCYX", "Labels": list("abcdef")}}),
        (np.float32, {"imagej": True, "truncate": True, "byteorder": ">"}),
        (np.int16, {"ome": True, "compression": "lzw", "metadata": {"axes": "ZCYX"}}),
        (np.float64, {"bigtiff": True, "tile": (16, 16), "compression": "zlib", "predictor": True}),
    ],
)
def test_every_page_of_a_tiff_is_filled_under_its_own_tags(mcr, dtype, options):
    truth = ramps(6, dtype).reshape(3, 2, HEIGHT, WIDTH)
    tifffile.imwrite("a.tif", truth * ~HOLE, photometric="minisblack", **options)
    Image.fromarray(HOLE).save("mask.png")
    status, printed = mcr("inpaint", "a.tif", "--masks", "mask.png", *QUICK)
    assert status == 0 and "all 6 pages" in printed and "Warning" not in printed
    assert tags("out/a.tif") == tags("a.tif")
    assert_filled(tifffile.imread("out/a.tif").reshape(truth.shape), truth, HOLE)


@pytest.mark.parametrize(
    ("shape", "dtype", "options"),
    [
        ((2, HEIGHT, WIDTH), "u2", {"byteorder": ">", "compression": "lzw", "predictor": True}),
        ((2, HEIGHT, WIDTH), "f4", {"byteorder": ">", "compression": "zstd", "predictor": True}),
        ((2, HEIGHT, WIDTH), "f2", {"rowsperstrip": 5}),
        ((2, HEIGHT, WIDTH), "u4", {"compression": "packbits", "rowsperstrip": 5}),
        ((2, HEIGHT, WIDTH), "u1", {"photometric": "miniswhite", "metadata": None}),
        ((2, HEIGHT, WIDTH), "u1", {"colormap": np.arange(768, dtype="u2").reshape(3, 256)}),
        ((5, HEIGHT, WIDTH), "u1", {"volumetric": True, "tile": (2, 16, 16)}),
        ((4, HEIGHT, WIDTH), "u2", {"photometric": "rgb", "planarconfig": "separate"}),
        ((2, 3, HEIGHT, WIDTH), "u2", {"photometric": "rgb", "planarconfig": "separate"}),
        ((2, HEIGHT, WIDTH, 5), "i1", {"photometric": "minisblack", "planarconfig": "contig"}),
        ((2, HEIGHT, WIDTH, 3), "u1", {"photometric": "rgb", "compression": "jpeg"}),
    ],
)
def test_each_layout_of_tiff_keeps_its_samples(shape, dtype, options):
    tifffile.imwrite(
        "a.tif", np.random.default_rng(0).uniform(0, 99, shape).astype(dtype), **options
    )
    expected = tifffile.imread("a.tif")
    in_hole = np.s_[:, 8:12, 10:15] if shape[-1] != WIDTH else np.s_[..., 8:12, 10:15]
    expected[in_hole] = 255 - 100 if options.get("photometric") == "miniswhite" else 100
    rewritten("a.tif", 100)
    assert_array_equal(tifffile.imread("out.tif"), expected)


@pytest.mark.parametrize("compression", [None, "tiff_lzw"])
def test_a_tiff_of_one_bit_keeps_its_pixels_in_rows_that_end_within_a_byte(compression):
    expected = np.random.default_rng(0).random((HEIGHT, WIDTH - 3)) < 0.5
    Image.fromarray(expected).save("a.tif", compression=compression)
    rewritten("a.tif", 255)
    expected[8:12, 10:15] = True
    assert_array_equal(tifffile.imread("out.tif"), expected)


@pytest.mark.parametrize(("depth", "order"), [(4, "<"), (12, "<"), (12, ">")])
def test_a_tiff_keeps_samples_that_are_packed_into_parts_of_bytes(depth, order):
    samples = np.random.default_rng(0).integers(2**depth, size=(HEIGHT, WIDTH - 1))
    samples = samples.astype(np.uint8 if depth < 8 else np.uint16)
    tifffile.imwrite("a.tif", samples, bitspersample=depth, byteorder=order)
    expected = tifffile.imread("a.tif")
    rewritten("a.tif", 255)
    expected[8:12, 10:15] = min(255, 2**depth - 1)
    assert_array_equal(tifffile.imread("out.tif"), expected)


def test_a_tiff_keeps_tiles_whose_sides_are_no_multiples_of_16():
    tifffile.imwrite("a.tif", np.arange(1024, dtype="u2").reshape(32, 32), tile=(16, 16))
    with tifffile.TiffFile("a.tif", mode="r+") as tiff:
        sides = {"TileWidth": 32, "TileLength": 8, "ImageLength": 30}
        for name, side in sides.items():
            tiff.pages[0].tags[name].overwrite(side)
    filled = rewritten("a.tif", 100)
    assert_array_equal(tifffile.imread("out.tif"), filled[0, :, :, 0])


def test_pages_may_differ_in_size_and_type():
    with tifffile.TiffWriter("a.tif") as tiff:
        tiff.write(ramps(1)[0], metadata=None)
        tiff.write(ramps(1, np.float32)[0, :12, :20] / 7, metadata=None)
    [pages] = Inpainter(random_state=0).fit_transform("a.tif", "box:4,4,2,2")
    assert [(page.shape, page.dtype) for page in pages] == [((24, 40), "u1"), ((12, 20), "f4")]


@pytest.mark.parametrize("count", [3, 5])
def test_a_folder_of_stacks_takes_stacks_of_masks_and_gives_draws(mcr, count):
    truth = ramps(count, np.uint16)
    holes = moving_holes(count)
    holes[1] = False
    for name in "in", "masks":
        Path(name).mkdir()
    tifffile.imwrite("in/a.ome.tif", truth * ~holes, photometric="minisblack")
    if count == 3:  # as tifffile stores three pages, unless it is told otherwise
        tifffile.imwrite("masks/a_mask.tif", holes.astype("u1"), photometric="rgb", planarconfig=2)
    else:
        tifffile.imwrite("masks/a_mask.tif", holes)
    Image.fromarray(ramps(1)[0]).save("in/b.png")
    Image.fromarray(HOLE).save("masks/b.png")
    options = "--masks", "masks", "--draws", 1, "--save", "model.mcr", "--report", "report.html"
    status, printed = mcr("inpaint", "in", *QUICK, *options)
    assert status == 0, printed
    assert_filled(tifffile.imread("out/a.ome.tif"), truth, holes)
    assert_filled(tifffile.imread("out/a.ome.draw-1.tif"), truth, holes, tolerance=12)


def test_nan_and_a_declared_code_are_gaps(mcr):
    truth = ramps(2, np.float32) / 1000
    holes = moving_holes(2)
    given = np.where(holes, np.array([np.nan, -9999], "f4")[:, None, None], truth)
    tifffile.imwrite("a.tif", given, extratags=[("GDAL_NODATA", "s", 0, "-9999")])
    assert mcr("inpaint", "a.tif", *QUICK)[0] == 0
    assert_filled(tifffile.imread("out/a.tif"), truth, holes, tolerance=0.002)


def test_python_gives_an_array_for_each_stack():
    truth = ramps(5, np.uint16)
    holes = moving_holes(5)
    tifffile.imwrite("a.tif", truth * ~holes)
    model = Inpainter(random_state=0).fit("a.tif", holes, groups=["a"])
    for masks in holes, list(holes), [holes]:
        [filled] = model.transform("a.tif", masks)
        assert_filled(filled, truth, holes)
    [lower], [upper] = model.predict_interval("a.tif", holes)
    assert (lower <= filled).all() and (filled <= upper).all()
    assert_array_equal(lower[~holes], upper[~holes])
    [[draw]] = model.sample("a.tif", holes, 1)
    assert_filled(draw, truth, holes, tolerance=12)
    by_page = model.predict_error(truth * ~holes, holes)
    assert model.predict_error("a.tif", holes) == pytest.approx([np.sqrt(np.mean(by_page**2))])
    assert contact_sheet("a.tif", holes, {"filled": [filled]}, side=40).width > 5 * 40
    with pytest.raises(MCRError, match="for the 5 files, or for the 5 pages"):
        model.transform(["a.tif"] * 5, holes)
    with pytest.raises(MCRError, match="Give its path"), Image.open("a.tif") as image:
        model.transform([image], HOLE)


def test_a_set_is_learned_from_a_sample_of_the_pages(waves, boxes, monkeypatch):
    truth = waves(120)
    holes = boxes(truth, whole=60)
    tifffile.imwrite("a.tif", truth * ~holes)
    monkeypatch.setattr(parts, "SAMPLED_VALUES", truth[:50].size)
    assert len(parts.sample_pages(Collection("a.tif", holes), np.random.default_rng(0))[0]) == 50
    model = Inpainter(None, random_state=0)
    assert_filled(model.fit_transform("a.tif", holes)[0], truth, holes, tolerance=25)
    assert "gaussian-field" in model.report_.errors

    truth[::2] //= 10  # a dim channel
    tifffile.imwrite("a.tif", truth)
    assert model._repairs(Collection("a.tif", holes))


def test_levels_and_thumbnails_are_no_pages_and_no_longer_show_the_gaps(mcr):
    truth = ramps(2)
    given = np.where(HOLE, 255, truth)
    with tifffile.TiffWriter("a.ome.tif") as tiff:
        tiff.write(given, subifds=1, compression="zlib")
        tiff.write(given[:, ::2, ::2], subfiletype=1, compression="zlib")
        tiff.write(np.dstack([given[0, ::4, ::4]] * 3), subfiletype=1, photometric="rgb")
    status, printed = mcr("inpaint", "a.ome.tif", "--gap", BOX, *QUICK)
    assert status == 0 and "all 2 pages" in printed
    with tifffile.TiffFile("out/a.ome.tif") as tiff:
        full, half = (level.asarray() for level in tiff.series[0].levels)
        assert not tiff.pages[-1].asarray().any()
    assert_filled(full, truth, HOLE)
    assert_filled(half, truth[:, ::2, ::2], HOLE[::2, ::2], tolerance=3)


def test_a_stack_that_cannot_be_filled_whole_is_refused_before_the_work(mcr, monkeypatch):
    tifffile.imwrite("a.tif", ramps(5))
    tifffile.imwrite("masks.tif", moving_holes(2))
    Path("cut.tif").write_bytes(Path("a.tif").read_bytes()[: 3 * HEIGHT * WIDTH])
    for arguments, message in [
        (["a.tif", "--masks", "masks.tif"], "masks.tif has 2 pages"),
        (["cut.tif", "--gap", BOX], "cut.tif is damaged"),
        (["a.tif", "--gap", BOX, "-o", "a.png"], "must be a folder"),
    ]:
        status, printed = mcr("inpaint", *QUICK, *arguments)
        assert status == 1 and message in printed and not Path("out").exists()
    monkeypatch.setattr(decoded, "MAX_VALUES", 4 * HEIGHT * WIDTH)
    assert "Split it" in mcr("inpaint", "a.tif", "--gap", BOX, *QUICK)[1]


def test_a_stereo_jpeg_is_refused():
    left, right = map(Image.fromarray, ramps(2))
    left.save("a.jpg", "MPO", save_all=True, append_images=[right])
    assert len(files.read_pages(Path("a.jpg"))) == 1  # the second could be a map of depth
    content = Path("a.jpg").read_bytes()
    with Image.open("a.jpg") as image:
        entry = image.mpinfo[files.MP_ENTRIES][1]
    second = content.index(struct.pack("<2I", entry["Size"], entry["DataOffset"])) - 4
    disparity = struct.pack("<I", 0x020002)
    Path("a.jpg").write_bytes(content[:second] + disparity + content[second + 4 :])
    with pytest.raises(MCRError, match="several views"):
        files.read_pages(Path("a.jpg"))


@pytest.mark.parametrize("name", ["a.gif", "a.png", "a.webp"])
def test_an_animation_keeps_its_frames_and_timing(mcr, name):
    """The second and third frames differ only in the gap, so their fills are equal."""
    truth = np.stack([ramps(3)[[0, 1, 1, 2]] // share for share in (1, 2, 3)], axis=3)
    given = truth.copy()
    given[:, HOLE] = np.array([0, 60, 200, 255])[:, None, None]
    first, *others = map(Image.fromarray, given)
    first.save(name, save_all=True, append_images=others, duration=DURATIONS, loop=3, lossless=True)
    status, printed = mcr("inpaint", name, "--gap", BOX, "--draws", 1, *QUICK)
    assert status == 0 and "all 4 pages" in printed
    for result, tolerance in (name, 2), (name.replace(".", ".draw-1."), 12):
        pixels, durations = frames(f"out/{result}")
        assert durations == DURATIONS
        assert_filled(pixels[..., :3], truth, np.stack([HOLE] * 4), tolerance)
        with Image.open(f"out/{result}") as image:
            assert image.info["loop"] == 3


@pytest.mark.parametrize("name", ["a.gif", "a.png", "a.webp"])
def test_a_moving_shape_keeps_its_transparent_ground(name):
    given = np.zeros((3, HEIGHT, WIDTH, 4), np.uint8)
    for index, frame in enumerate(given):
        frame[2:20, 2 * index : 24 + 5 * index] = 200, 30 * index, 90, 255
    given[1] = 10, 20, 30, 255  # a flash
    first, *others = map(Image.fromarray, given)
    disposal = 2 if name == "a.gif" else 1
    first.save(name, save_all=True, append_images=others, disposal=disposal, lossless=True)
    rewritten(name, 7)
    given = frames(name)[0] if name == "a.gif" else given
    given[:, HOLE, :3] = 7
    pixels, _ = frames(name.replace("a", "out", 1))
    assert_array_equal(pixels[..., 3], given[..., 3])
    assert_array_equal(pixels[given[..., 3] > 0], given[given[..., 3] > 0])


def test_a_gif_may_show_more_colours_than_one_palette_holds():
    rng = np.random.default_rng(0)
    first, second = (
        Image.fromarray(rng.integers(250, size=(HEIGHT, 20), dtype="u1")) for _ in "ab"
    )
    first = first.resize((WIDTH, HEIGHT))
    for image in first, second:
        image.putpalette(rng.bytes(768))
    blocks = GifImagePlugin.getheader(first, info={"duration": 50})[0]
    blocks += GifImagePlugin.getdata(first, duration=50)
    blocks += GifImagePlugin.getdata(second, (20, 0), duration=80, include_color_table=True)
    Path("a.gif").write_bytes(b"".join(blocks) + b";")
    before, durations = frames("a.gif")
    assert len(np.unique(before[1].reshape(-1, 4), axis=0)) > 256
    rewritten("a.gif", 7)
    after, kept = frames("out.gif")
    assert kept == durations
    assert_array_equal(after[:, ~HOLE], before[:, ~HOLE])

    uncovered = np.zeros((2, HEIGHT, WIDTH), bool)
    uncovered[0, :, :20] = True
    with pytest.raises(MCRError, match="Frame 2 would need more"):
        rewritten("a.gif", 7, uncovered)


def test_an_animated_png_keeps_16_bits_and_blends_by_the_specification():
    def frame(colour, side):
        return zlib.compress((b"\0" + np.array(colour * side, ">u2").tobytes()) * side)

    def control(number, side, blend):
        return b"fcTL", struct.pack(">5I2H2B", number, side, side, 0, 0, 1, 30, 0, blend)

    chunks = [
        (b"IHDR", struct.pack(">2I5B", 6, 6, 16, 6, 0, 0, 0)),
        (b"acTL", struct.pack(">2I", 2, 0)),
        (b"IDAT", frame([1, 2, 3, 65535], 6)),  # for viewers that show no animation
        control(0, 6, blend=0),
        (b"fdAT", struct.pack(">I", 1) + frame([1001, 2001, 3001, 65535], 6)),
        control(2, 2, blend=1),
        (b"fdAT", struct.pack(">I", 3) + frame([6001, 2001, 8001, 13107], 2)),  # a fifth opaque
        (b"IEND", b""),
    ]
    with Path("a.png").open("wb") as file:
        png.write_chunks(file, chunks)
    filled = rewritten("a.png", 9, "box:4,4,1,1")
    assert filled[:, 0, 0].tolist() == [[1, 2, 3], [1001, 2001, 3001], [2001, 2001, 4001]]
    pages = files.read_pages(Path("out.png"))
    assert_array_equal([page.pixels for page in pages], filled)
    assert all((page.alpha == 65535).all() for page in pages)
    assert frames("out.png")[1] == frames("a.png")[1]


def test_tiles_that_share_their_bytes_come_back_apart():
    tifffile.imwrite("a.tif", np.full((32, 32), 5, np.uint8), tile=(16, 16))
    with tifffile.TiffFile("a.tif", mode="r+") as tiff:
        tiff.pages[0].tags["TileOffsets"].overwrite(tiff.pages[0].dataoffsets[:1] * 4)
    filled = rewritten("a.tif", 100)
    assert_array_equal(tifffile.imread("out.tif"), filled[0, :, :, 0])


def test_a_lookup_table_tints_intensities_and_a_palette_gives_colours():
    green = np.outer([0, 257, 0], np.arange(256)).astype(np.uint16)
    tifffile.imwrite("tinted.tif", ramps(2), imagej=True, colormap=green)
    assert_array_equal([page.pixels[..., 0] for page in Collection("tinted.tif")], ramps(2))
    shuffled = np.random.default_rng(0).permutation(green, axis=1)
    tifffile.imwrite("indexed.tif", ramps(2), imagej=True, colormap=shuffled)
    assert_array_equal(
        [page.pixels for page in Collection("indexed.tif")], shuffled.T[ramps(2)] >> 8
    )
