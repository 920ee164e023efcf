"""Folders in parts: a sample to learn from, workers, URLs, and runs that are cut short."""

import os
import signal
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from mcr_core import MCRError, cluster, location
from mcr_image import Inpainter
from mcr_image.folders import parts
from mcr_image.folders.filler import Filler
from mcr_image.inputs.collection import Collection
from mcr_image.outputs.gallery import Gallery

COUNT = 12


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, waves, boxes):
    """Three parts. The first two images are whole."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(parts, "PART_FILES", 4)
    images = waves(COUNT)
    for name, arrays in {"in": images, "masks": boxes(images, whole=2)}.items():
        Path(name, "sub").mkdir(parents=True)
        for index, array in enumerate(arrays):
            Image.fromarray(array).save(f"{name}/sub/{index:02}.png")


@pytest.fixture(scope="module")
def model(waves):
    """Made for photos, so that the workers need not import torch."""
    return Inpainter(candidates=["patches"], practice="centre", random_state=0).fit(waves(1))


class Fatal:
    """A stack whose worker is killed the first time that it is asked for a fill."""

    def __init__(self, stack, mark):
        self.stack = stack
        self.mark = mark
        self.view = stack.view
        self.draws = stack.draws

    def fill(self, data):
        if not self.mark.exists():
            self.mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return self.stack.fill(data)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_large_folder_is_learned_from_by_a_sample_with_its_few_whole_images(monkeypatch):
    monkeypatch.setattr(parts, "FEWEST_FILES", 5)
    monkeypatch.setattr(parts, "MOST_FILES", 5)
    monkeypatch.setattr(Inpainter, "_fit", fit := Mock())
    Inpainter(random_state=0).fit("in", "masks", groups=np.arange(COUNT))
    images, groups, _ = fit.call_args.args
    assert [int(Path(picture.name).stem) for picture in images] == groups.tolist()
    assert len(groups) == 5 and groups[:2].tolist() == [0, 1]


def test_each_part_has_draws_of_its_own_and_files_hold_what_a_list_does(waves):
    model = Inpainter(None, candidates=["mean"], practice="centre", random_state=0).fit(waves(40))
    [draw] = model.sample(["in/sub/00.png"] * 8, "centre", 1)
    assert not np.array_equal(draw[:4], draw[4:])
    [draw], [paths] = (model.sample("in", "centre", 1, output=each) for each in (None, "out"))
    assert_array_equal(draw, [picture.pixels[..., 0] for picture in Collection(paths)])
    with pytest.raises(MCRError, match="must be a folder"):
        model.transform(waves(2), "centre", output="arrays")


def test_a_killed_worker_changes_no_file(model, scheduler, tmp_path, monkeypatch):
    model.sample("in", "masks", 1, output="alone")
    monkeypatch.setattr(model, "stack_", Fatal(model.stack_, tmp_path / "killed"))
    with cluster(scheduler):
        model.sample("in", "masks", 1, output="shared")
    assert Path("killed").exists() and len(contents(Path("alone"))) == 2 * COUNT - 2
    assert contents(Path("shared")) == contents(Path("alone"))


def test_a_second_run_fills_only_what_is_left(model, monkeypatch):
    done, fill = [], Filler.fill

    def interrupted(self, part, number, progress):
        done.append(number)
        if done == [0, 1]:
            raise KeyboardInterrupt
        return fill(self, part, number, progress)

    monkeypatch.setattr(Filler, "fill", interrupted)
    with pytest.raises(KeyboardInterrupt):
        model.transform("in", "masks", output="in/out")
    assert len(model.transform("in", "masks", output="in/out")) == COUNT
    assert done == [0, 1, 1, 2] and len(contents(Path("in/out"))) == COUNT


def test_the_command_gives_one_result_from_urls_and_on_a_cluster(mcr, model, scheduler, tmp_path):
    Path("in/cut.png").write_text("no image")
    root = location(f"memory://{tmp_path}")
    root.fs.put(str(tmp_path), root.parent.path + "/", recursive=True)
    model.save("model.mcr")
    for place, flags in (root, []), (f"file://{tmp_path}", ["--scheduler", scheduler]):
        paths = f"{place}/in", "--masks", f"{place}/masks", "-o", f"{place}/out"
        status, printed = mcr("inpaint", *paths, "--model", "model.mcr", "--draws", 1, *flags)
        assert status == 1 and "cut.png is damaged" in printed
        assert f"Wrote {COUNT} images" in printed and "Contact sheet" in printed
    assert contents(root / "out") == contents(Path("out"))


@pytest.mark.parametrize("candidate", ["mean", "patches"], ids=["a set", "photos"])
def test_a_command_on_a_cluster_resumes_without_a_second_fit(
    mcr, scheduler, monkeypatch, candidate
):
    command = "inpaint", "in", "--masks", "masks", "--no-network", "--candidate", candidate
    shared = "-o", "shared", "--scheduler", scheduler
    assert mcr(*command, "-o", "alone")[0] == 0
    with monkeypatch.context() as patch:
        patch.setattr(Gallery, "sheet", Mock(side_effect=KeyboardInterrupt))
        status, printed = mcr(*command, *shared)
    assert status == 130 and not Path("shared").exists(), printed
    status, printed = mcr(*command, *shared)
    assert status == 0 and "Learning" not in printed, printed
    assert contents(Path("shared")) == contents(Path("alone"))
