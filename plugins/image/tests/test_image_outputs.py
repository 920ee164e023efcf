"""`mcr inpaint` replaces its own earlier results, and no file of the user's."""

from pathlib import Path

import pytest
from PIL import Image

from mcr_core import MCRError, OutputClaim
from mcr_image import Inpainter
from mcr_image.folders import parts
from mcr_image.folders.filler import Filler

COMMAND = "inpaint", "in", "-o", "out", "--gap", "centre", "--model", "model.mcr"


@pytest.fixture(scope="module")
def model(waves):
    return Inpainter(candidates=["patches"], practice="centre", random_state=0).fit(waves(1))


@pytest.fixture(autouse=True)
def images(tmp_path, monkeypatch, waves, model):
    monkeypatch.chdir(tmp_path)
    model.save("model.mcr")
    Path("in/sub").mkdir(parents=True)
    for name, array in zip(["a.png", "sub/b.png"], waves(2), strict=True):
        Image.fromarray(array).save(f"in/{name}")


def written():
    return sorted(path.name for path in Path("out").rglob("*.*"))


@pytest.mark.parametrize("on_cluster", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_no_draw_of_an_earlier_run_stays(mcr, request, on_cluster):
    flags = ["--report", "out/report.html"]
    if on_cluster:
        flags += ["--scheduler", request.getfixturevalue("scheduler"), "--overwrite"]
    for count in (2, 1):
        status, printed = mcr(*COMMAND, "--draws", count, *flags)
        assert status == 0, printed
    images = ["a.draw-1.png", "a.png", "b.draw-1.png", "b.png"]
    assert written() == [*images, "contact-sheet.png", "report.html"]


def test_a_file_of_the_users_is_replaced_only_with_overwrite(mcr):
    Path("out").mkdir()
    for name in ("a.png", "holiday.png"):
        Path("out", name).write_text("mine")
    status, printed = mcr(*COMMAND)
    assert status == 1 and "out/a.png" in printed and "--overwrite" in printed
    assert mcr(*COMMAND, "--overwrite")[0] == 0
    assert Path("out/a.png").read_bytes() != b"mine" == Path("out/holiday.png").read_bytes()


def test_the_fills_of_a_private_folder_are_private(mcr):
    Path("in").chmod(0o700)
    assert mcr(*COMMAND)[0] == 0
    assert not any(path.stat().st_mode & 0o077 for path in [Path("out"), *Path("out").rglob("*")])


def test_a_second_run_to_one_folder_is_refused(mcr, model):
    with OutputClaim([]) as first:
        first.add_open_folder(Path("out"), [])
        assert "Another run is writing out" in mcr(*COMMAND)[1]
        with pytest.raises(MCRError, match="Another run"):
            model.transform("in", "centre", output="out")


def test_an_image_that_a_killed_run_lost_is_filled_again(model, monkeypatch):
    monkeypatch.setattr(parts, "PART_FILES", 1)
    fill = Filler.fill

    def interrupted(self, part, number, progress):
        if number:
            raise KeyboardInterrupt
        return fill(self, part, number, progress)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Filler, "fill", interrupted)
        model.transform("in", "centre", output="out")
    Path("out.unfinished/out/a.png").unlink()
    model.transform("in", "centre", output="out")
    assert written() == ["a.png", "b.png"]
