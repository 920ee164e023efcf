import re
import resource
import subprocess
import sys
from contextvars import copy_context
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from PIL import Image

from mcr_image.inputs import files
from mcr_image.networks.unet import UNet
from mcr_image.report import ImageReport

QUICK = ("inpaint", "in", "-o", "out", "--no-network")


def save(pixels, name):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(name)


def pixels(name):
    return files.read_pages(Path(name))[0].pixels


def hole(height, width):
    mask = np.zeros((height, width), bool)
    mask[4:9, 5:10] = True
    return mask


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, waves):
    monkeypatch.chdir(tmp_path)
    save(waves(1, 20, 24, channels=3)[0], "in/a.png")
    save(hole(20, 24), "masks/a.png")


def test_a_mixed_folder_is_filled_and_its_visible_pixels_kept(mcr, waves):
    save(waves(1, 60, 70, channels=3)[0], "in/sub/b.v2.JPG")
    save(hole(60, 70) * np.uint8(255), "masks/sub/b.v2_mask.jpg")
    save(waves(1, 16, 16)[0] * np.uint16(257), "in/deep.png")
    save(hole(16, 16).astype(np.uint8), "masks/deep.png")
    save(waves(1, 16, 16)[0], "in/whole.png")
    save(hole(5, 5), "masks/stray.png")
    Path("in/._a.png").write_text("left by macOS")
    status, printed = mcr(*QUICK, "--masks", "masks", "--draws", 1)
    assert status == 0, printed
    assert "Wrote 4 images to out; 3 had gaps" in printed and "stray.png" in printed
    for name in "a.png", "sub/b.v2.JPG", "deep.png":
        before, stem = pixels(f"in/{name}"), Path("out", name).with_suffix("")
        guess, draw = pixels(f"{stem}.png"), pixels(f"{stem}.draw-1.png")
        visible = ~hole(*before.shape[:2])
        assert guess.dtype == before.dtype
        assert (guess[visible] == before[visible]).all() and (draw == guess)[visible].all()
        assert 0 < np.abs(guess - before.astype(int))[~visible].mean() < 0.1 * before.max()
    assert (pixels("out/whole.png") == pixels("in/whole.png")).all()
    assert pixels("out/contact-sheet.png").shape[1] > 3 * 192


def test_a_saved_network_fills_as_it_did(mcr):
    options = "--steps", 3, "--save", "out/model.mcr", "--critic", "conv"
    status, printed = mcr("inpaint", "in", "-o", "out", "--masks", "masks", *options)
    assert status == 0 and "the network's error" in printed and "a.png: expect an RMSE" in printed
    assert (
        mcr("inpaint", "in", "-o", "again", "--masks", "masks", "--model", "out/model.mcr")[0] == 0
    )
    assert Path("again/a.png").read_bytes() == Path("out/a.png").read_bytes()


def test_all_ways_to_mark_gaps_agree(mcr):
    assert mcr(*QUICK, "--masks", "masks")[0] == 0
    alpha = ~hole(20, 24)[:, :, None] * np.uint8(255)
    save(np.dstack([pixels("in/a.png") & alpha, alpha]), "erased/a.png")
    save(~hole(20, 24), "kept.png")
    save(pixels("in/a.png"), "together/a.png")
    save(hole(20, 24), "together/a_mask.png")
    painted = pixels("in/a.png")
    painted[5:8, 6:9] = 255, 0, 0
    save(painted, "painted/a.png")
    for arguments in (
        ["erased"],
        ["in/a.png", "--gap", "box:5,4,5,5"],
        ["in", "--masks", "kept.png", "--invert"],
        ["together", "--masks", "together"],
        ["in", "--marked", "erased"],
        ["painted", "--gap", "colour:red", "--margin", 1],
        ["in", "--marked", "painted/a.png", "--margin", 1],
    ):
        assert mcr("inpaint", *arguments, "-o", "again")[0] == 0
        assert (pixels("again/a.png") == pixels("out/a.png")).all()
        Path("again/a.png").unlink()


def test_partly_transparent_pixels_stay_so(mcr):
    alpha = np.where(hole(20, 24), 0, 100).astype(np.uint8)
    save(np.dstack([pixels("in/a.png"), alpha]), "in/a.png")
    assert mcr(*QUICK)[0] == 0
    assert (
        files.read_pages(Path("out/a.png"))[0].alpha[:, :, 0] == np.where(alpha, 100, 255)
    ).all()


def test_whole_images_are_learned_from_and_are_not_written(mcr, waves):
    for index, image in enumerate(waves(20, 20, 24, channels=3, seed=1)):
        save(image, f"in/whole/{index}.png")
    status, printed = mcr(
        *QUICK, "--gap", "lower-half", "--whole", "in/whole", "--report", "r.html"
    )
    assert "Error alone" in Path("r.html").read_text() and "<img" in Path("r.html").read_text()
    assert status == 0 and "from 21 images" in printed and "Wrote 1 image " in printed
    assert np.abs(pixels("out/a.png").astype(int) - pixels("in/a.png")).mean() < 5


def test_an_output_inside_the_input_is_not_read_back(mcr):
    for _ in range(2):
        assert "Wrote 1 image " in mcr(*QUICK, "-o", "in/filled", "--gap", "centre")[1]


@pytest.mark.parametrize("options", [[], ["--candidate", "mean"]], ids=["photos", "a set"])
def test_bad_files_are_named_and_the_others_finished(mcr, options):
    Path("in/cut.png").write_bytes(Path("in/a.png").read_bytes()[:90])
    for name in "in/small.png", "in/z.png":
        save(pixels("in/a.png"), name)
    save(hole(10, 12), "masks/small.png")
    status, printed = mcr(*QUICK, "--masks", "masks", *options)
    assert status == 1 and "in/cut.png is damaged" in printed
    assert "masks/small.png is 12 x 10, but in/small.png is 24 x 20" in printed
    assert {path.stem for path in Path("out").iterdir()} == {"a", "z", "contact-sheet"}


def test_a_photo_that_cannot_be_filled_stops_no_other(mcr):
    save(np.zeros((9, 9, 4), np.uint8), "in/0.png")
    status, printed = mcr(*QUICK, "--gap", "transparent+box:1,1,3,3", "--save", "model.mcr")
    assert status == 1 and "Every pixel of in/0.png is missing" in printed
    status, printed = mcr(*QUICK, "--gap", "transparent+box:1,1,3,3")
    assert status == 1 and "in/0.png: Every pixel is missing" in printed and "Wrote 1 " in printed


def test_two_files_with_one_output_are_refused(mcr):
    save(pixels("in/a.png"), "in/a.jpg")
    assert "Rename one" in mcr(*QUICK, "--gap", "centre")[1] and not Path("out").exists()


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif", "a.webp", "a.bmp", "a.gif"])
def test_a_full_disk_is_one_line_and_spares_the_old_file(mcr, name):
    save(pixels("in/a.png"), name)
    Path("out").mkdir()
    Path("out", name).write_text("old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50, limits[1]))
    try:
        options = "--gap", "centre", "--keep-jpeg", "--overwrite"
        status, printed = mcr("inpaint", name, "-o", "out", *options)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 1 and name in printed and printed.count("\n") == 1
    assert [path.read_text() for path in Path("out").iterdir()] == ["old"]


def test_each_photo_has_its_own_error_and_the_report_shows_it(mcr):
    for name, noise in ("<b>calm", 3), ("noisy", 30):
        grey = np.random.default_rng(0).normal(128, noise, (300, 420)).clip(0, 255)
        save(grey.astype(np.uint8), f"photos/{name}.png")
    options = "--gap", "box:200,100,12,12", "--report", "report.html"
    status, printed = mcr("inpaint", "photos", "-o", "out", *options)
    stated = [255 * float(error) for error in re.findall(r"RMSE of ([\d.]+)", printed)]
    real = []
    for name in "<b>calm", "noisy":
        true, filled = (
            np.asarray(Image.open(f"{it}/{name}.png"), float) for it in ("photos", "out")
        )
        real.append(np.sqrt(np.square(filled - true).sum() / 12**2))
    assert status == 0 and stated == pytest.approx(real, rel=0.2)
    page = Path("report.html").read_text()
    assert "&lt;b&gt;calm" in page and "<b>" not in page
    assert page.count(": 400 x 300 pixels") == 2 and page.count("<img") == 12


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "Found no gap"),
        (["--masks", "nowhere"], "no file nowhere"),
        (["--gap", "middle"], "describes no gap"),
        (["--gap", "centre", "--style", "pretty"], "style must be"),
        (["--gap", "centre", "--report", "in/a.png"], "would be overwritten"),
        (["--gap", "centre", "--masks", "masks"], "Give one of them"),
        (["--gap", "centre", "-o", "in"], "would overwrite"),
        (["--gap", "centre", "-o", "filled.png"], "must be a folder"),
        (["--gap", "centre", "--save", "in/a.png"], "would be overwritten"),
        (["--gap", "centre", "--save", "no/model.mcr"], "folder that exists"),
        (["--gap", "centre", "--save", "out/a.png"], "would be overwritten"),
        (["--gap", "centre", "--candidate", "regression"], "not 'image'"),
        (["--gap", "centre", "--time-budget", "0"], "time_budget must be"),
        (["--gap", "centre", "--jobs", "0"], "n_jobs must be"),
        (["--gap", "centre", "--model", "model.mcr"], "learns nothing"),
        (["--gap", "centre", "--critic", "conv", "--discrepancy", "mmd"], "has no critic"),
    ],
)
def test_bad_options_are_named(mcr, options, message):
    status, printed = mcr(*QUICK, *options)
    assert status == 1 and message in printed


def test_candidates_are_chosen_by_name(mcr):
    printed = mcr(*QUICK, "--masks", "masks", "--candidate", "interpolation", "--jobs", 2)[1]
    assert "Blend: interpolation 100%." in printed


@pytest.mark.slow
def test_help_imports_nothing_heavy_and_a_photo_no_torch():
    program = """if True:
        import contextlib, sys
        from mcr_core.cli import main
        repair = ["in", "-o", "out", "--masks", "masks"]
        for arguments in ["--help"], repair + ["--save", "m.mcr"], repair + ["--model", "m.mcr"]:
            with contextlib.suppress(SystemExit):
                main(["inpaint", *arguments])
            print("Imported:", *sorted({"numpy", "torch"} & set(sys.modules)))
    """
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert "--time-budget" in printed and printed.count("Wrote 1 image") == 2
    assert re.findall("Imported:(.*)", printed) == ["", " numpy", " numpy"]


@pytest.mark.slow
def test_an_interrupted_run_resumes_to_the_same_fills(mcr, monkeypatch):
    command = "inpaint", "in", "--masks", "masks", "--steps", 4, "--checkpoints", "kept"
    assert mcr(*command, "-o", "unbroken")[0] == 0 and not list(Path("kept").iterdir())
    with monkeypatch.context() as patch:
        patch.setattr(ImageReport, "of", Mock(side_effect=KeyboardInterrupt))
        assert mcr(*command, "-o", "resumed")[0] != 0
    monkeypatch.setattr(UNet, "loss", Mock(side_effect=AssertionError("trained again")))
    assert mcr(*command, "-o", "resumed")[0] == 0
    assert (pixels("resumed/a.png") == pixels("unbroken/a.png")).all()


def test_a_later_process_of_torchrun_needs_no_file_of_the_first(mcr, monkeypatch):
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "test")
    monkeypatch.setenv("RANK", "1")
    assert copy_context().run(mcr, *QUICK, "--masks", "masks") == (0, "")
    assert not list(Path("out").iterdir())
