"""What a command may replace, who may read what it writes, and two runs with one output."""

import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from mcr_core import (
    MCRError,
    OutputClaim,
    Runner,
    atomic_path,
    checkpoints,
    create,
    draw_paths,
    local_copy,
    location,
    record_file,
)
from mcr_core.storage import locks
from mcr_core.storage.permissions import Access

DATA = Path("data.txt")
OUT = Path("out.txt")
HOLDER = """
from pathlib import Path
from mcr_core import Runner
with Runner.resuming(Path("out"), [], 0) as runner:
    (runner.folder / "part").write_text("first")
    print(flush=True)
    input()
"""


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    DATA.write_text("data")
    umask = os.umask(0o022)
    yield
    os.umask(umask)


def write(path, text="new"):
    with atomic_path(path) as scratch:
        scratch.write_text(text)


def run(output=OUT, draws=0, overwrite=False, data=DATA, text="new"):
    with OutputClaim([data], overwrite) as claim:
        claim.add_result(output, draws, data)
        for path in (output, *draw_paths(output, draws)):
            write(path, text)


def run_into_folder(draws=0, overwrite=False):
    output = Path("out")
    with OutputClaim([DATA], overwrite) as claim:
        claim.add_new_folder(output, draws, lambda name: name == "part")
        with Runner.resuming(output, [DATA], draws) as runner:
            for path in (output, *draw_paths(output, draws)):
                (runner.folder.parent / path.name).mkdir(exist_ok=True)
                (runner.folder.parent / path.name / "part").write_text(str(draws))


def run_parts(runner, write, parts):
    steps = {"read": lambda part: part, "fill": lambda part, number: None}
    return list(runner.run(parts, **steps, write=lambda part, _: write(part)))


def names(pattern="*"):
    return sorted(path.name for path in Path().glob(pattern))


def mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


@pytest.mark.parametrize(("first", "second"), [(4, 2), (4, 0), (10, 2), (2, 10)])
def test_no_draw_of_an_earlier_run_stays(first, second):
    run(draws=first, text="old")
    run(draws=second)
    assert names("out.draw*") == [path.name for path in draw_paths(OUT, second)]
    assert {path.read_text() for path in Path().glob("out*")} == {"new"}
    assert names(".*") == [".out.txt.written"] * bool(second)


@pytest.mark.parametrize(("first", "second"), [(4, 2), (4, 0), (10, 2)])
def test_no_folder_of_an_earlier_runs_draws_stays(first, second):
    run_into_folder(first)
    with pytest.raises(MCRError, match="add --overwrite"):
        run_into_folder(second)
    run_into_folder(second, overwrite=True)
    assert names("out.*") == [path.name for path in draw_paths(Path("out"), second)]
    assert {path.read_text() for path in Path().glob("out*/part")} == {str(second)}


@pytest.mark.parametrize("name", ["out.draw-1.txt", "out.draw-2.txt", "out.draw-007.txt"])
def test_a_draw_that_the_user_made_or_edited_needs_overwrite(name):
    run(draws=2)
    Path(name).write_text("the user's")
    with pytest.raises(MCRError, match=rf"{name}, which MCR cannot tell.*--overwrite"):
        run(draws=1)
    assert Path(name).read_text() == "the user's"
    run(draws=1, overwrite=True)
    assert names("out*") == ["out.draw-1.txt", "out.txt"]


def test_files_with_similar_names_are_left_alone():
    similar = ["out1.draw-1.txt", "out[1].draw-1.csv", "out[1].draw-1.txt.bak", "out[1].draw-a.txt"]
    for name in similar:
        Path(name).touch()
    run(Path("out[1].txt"), overwrite=True)
    assert names("out*") == sorted([*similar, "out[1].txt"])


def test_not_even_overwrite_removes_an_input_or_a_folder_of_other_files():
    run(draws=2)
    with pytest.raises(MCRError, match="it is an input"):
        run(data=Path("out.draw-2.txt"), overwrite=True)
    Path("out").mkdir()
    Path("out/thesis.tex").touch()
    with pytest.raises(MCRError, match=r"never replaced.*thesis"):
        run_into_folder(overwrite=True)
    with pytest.raises(MCRError, match="named twice"), OutputClaim([DATA], True) as claim:
        claim.add_files(DATA)


def test_what_the_user_puts_in_the_way_during_a_run_is_kept():
    with pytest.raises(MCRError, match="never replaced"), Runner.resuming(Path("out"), [], 0):
        Path("out").mkdir()
        Path("out/thesis.tex").touch()
    Path("out").rename("thesis")
    (part := Path("out.unfinished/out/part")).touch()
    with pytest.raises(MCRError, match="holds the input"), Runner.resuming(Path("out"), [part], 1):
        pass
    assert part.exists() and Path("thesis/thesis.tex").exists()


def test_a_failed_run_leaves_the_earlier_results_whole():
    run(draws=3, text="old")
    before = names()
    with pytest.raises(KeyboardInterrupt), OutputClaim([DATA]) as claim:
        claim.add_result(OUT, 2)
        write(OUT)
        write("out.draw-1.txt")
        raise KeyboardInterrupt
    assert names() == before
    assert {path.read_text() for path in Path().glob("out*")} == {"old"}


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_the_input_is_replaced_only_with_overwrite(link):
    output = OUT if link else DATA.absolute()
    if link:
        link(DATA, output)
    with pytest.raises(MCRError, match=r"it is the input.*--overwrite"):
        run(output)
    assert DATA.read_text() == "data"
    run(output, overwrite=True)
    assert output.read_text() == "new"


def test_a_read_only_file_is_replaced_only_with_overwrite():
    OUT.touch(0o444)
    with pytest.raises(MCRError, match=r"read-only.*--overwrite"):
        run()
    with pytest.raises(MCRError, match="read-only"):
        write(OUT)
    run(overwrite=True)
    assert OUT.read_text() == "new" and mode(OUT) == 0o444


def test_nothing_goes_inside_a_folder_that_is_made_last():
    Path("out").mkdir()
    with pytest.raises(MCRError, match="made last"), OutputClaim([]) as claim:
        claim.add_new_folder(Path("out"))
        claim.add_files(Path("out/model"))


@pytest.mark.parametrize(
    ("given", "file", "folder"),
    [(0o600, 0o600, 0o700), (0o400, 0o600, 0o700), (0o640, 0o640, 0o750), (0o666, 0o644, 0o755)],
)
def test_outputs_are_no_more_open_than_the_input(given, file, folder):
    OUT.touch(0o644)
    DATA.chmod(given)
    run(draws=1)
    run_into_folder()
    assert {mode(name) for name in (OUT, "out.draw-1.txt", "out/part")} == {file}
    assert mode("out") == folder
    with (
        OutputClaim([DATA]),
        checkpoints("a/b"),
        Runner.resuming(Path("next"), [DATA], 0) as runner,
    ):
        assert {mode(path) for path in ("a", "a/b", runner.folder.parent)} == {folder}
    write("later.txt")
    assert mode("later.txt") == 0o644


@pytest.mark.parametrize("private", ["in", "in/day=1", "in/day=1/part"])
def test_a_folder_is_as_private_as_anything_in_it(private):
    Path("in/day=1").mkdir(parents=True)
    Path("in/day=1/part").touch()
    Path(private).chmod(0o700)
    run(data=Path("in"))
    assert mode(OUT) == 0o600


def test_another_group_does_not_get_the_rights_of_the_inputs_group():
    DATA.chmod(0o640)
    access = Access.of([DATA.stat()])
    assert not access.withheld(DATA.stat().st_gid) & stat.S_IRGRP
    assert access.withheld(DATA.stat().st_gid + 1) & stat.S_IRGRP


def test_a_second_run_to_one_file_is_refused():
    Path("link.txt").symlink_to(OUT)
    with OutputClaim([]) as first:
        first.add_result(OUT)
        for name in (OUT, Path("link.txt")):
            with pytest.raises(MCRError, match="Another run is writing"):
                run(name, overwrite=True)
        run(Path("other.txt"))
    run()


@pytest.mark.slow
def test_a_living_run_holds_its_folder_and_a_killed_one_does_not():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDER], **pipes) as first:
        first.stdout.readline()
        with pytest.raises(MCRError, match="Another run"), Runner.resuming(Path("out"), [], 1):
            pass
        first.kill()
    with Runner.resuming(Path("out"), [], 0):
        pass
    assert Path("out/part").read_text() == "first"
    assert names() == ["data.txt", "out"]


def test_a_lease_holds_while_it_is_renewed(tmp_path, monkeypatch):
    file = location(f"memory://{tmp_path}/lease")
    first, second = (locks.Lease(file, machine, OUT) for machine in ("here", "there"))
    monkeypatch.setattr(locks.time, "sleep", lambda seconds: first._write())
    with first.held():
        with pytest.raises(MCRError, match="Another run"), second.held():
            pass
        monkeypatch.setattr(locks.time, "sleep", lambda seconds: None)  # The first one hangs.
        with second.held(), pytest.raises(MCRError, match="Another run"):
            first.confirm()
    assert not file.exists()


def test_the_lease_of_a_run_that_was_killed_on_this_machine_is_taken_at_once(tmp_path, monkeypatch):
    file = location(f"memory://{tmp_path}/lease")
    locks.Lease(file, "here", OUT)._write()
    monkeypatch.setattr(locks.time, "sleep", pytest.fail)
    with (lease := locks.Lease(file, "here", OUT)).held():
        lease.confirm()


DAMAGES = {
    "deleted": lambda work: (work / "out" / "1").unlink(),
    "cut short": lambda work: (work / "out" / "1").write_text("pa"),
    "altered": lambda work: (work / "out" / "1").write_text("part 7"),
    "its record altered": lambda work: (work / ".records-1" / "1.json").write_bytes(
        (work / ".records-1" / "1.json").read_bytes().replace(b"[[1,", b"[[7,")
    ),
}


@pytest.mark.parametrize("root", ["{}", "memory://{}"])
@pytest.mark.parametrize("damage", DAMAGES)
def test_a_missing_or_damaged_part_is_done_again(tmp_path, root, damage):
    output = location(root.format(tmp_path / "out"))
    done = []

    def fill(part):
        done.append(part)
        (file := runner.folder / str(part)).write_text(f"part {part}")
        record_file(file)
        return part

    with pytest.raises(KeyboardInterrupt), Runner.resuming(output, [], 0) as runner:
        run_parts(runner, fill, range(3))
        raise KeyboardInterrupt
    DAMAGES[damage](runner.folder.parent)
    with Runner.resuming(output, [], 0) as runner:
        assert run_parts(runner, fill, range(3)) == [0, 1, 2]
    assert done == [0, 1, 2, 1]
    assert (output / "1").read_text() == "part 1"


def test_the_parts_of_a_lost_model_are_discarded():
    def fit(value):
        return lambda: create("imputer", "constant").fit([[value]])

    with Runner.resuming(Path("out"), [], 0) as runner:
        runner.fit_once(fit(1.0))
        (runner.folder / "part").touch()
        assert runner.fit_once(fit(2.0)).transform([[None]]).item() == 1
        runner.folder.with_name(".model").write_bytes(b"damaged")
        assert runner.fit_once(fit(3.0)).transform([[None]]).item() == 3
    assert not list(Path("out").iterdir())


@pytest.mark.parametrize("name", ["a[1]", "a*", "a?"])
def test_a_url_is_never_a_pattern(tmp_path, name):
    root = location(f"memory://{tmp_path}")
    for each in ("a1", name):
        (root / each / "inner" / each).write_text(each)
    with local_copy(location(f"memory://{tmp_path}/{name}")) as copy:
        assert [file.read_text() for file in copy.rglob("*") if file.is_file()] == [name]
