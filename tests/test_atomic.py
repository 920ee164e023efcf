import errno
import subprocess
import sys

import filelock
import pytest

from mcr_core import MCRError, atomic_path
from mcr_core.storage import atomic

WRITER = """
import sys
from mcr_core import atomic_path
with atomic_path(sys.argv[1]) as scratch:
    scratch.write_text("new")
    print(flush=True)
    input()
"""


def write(path):
    atomic._remove_abandoned.cache_clear()  # as in a new process
    with atomic_path(path) as scratch:
        scratch.write_text("whole")


@pytest.mark.slow
def test_a_killed_runs_folder_is_removed_and_nothing_else(tmp_path, monkeypatch):
    (tmp_path / ".mcr-notes").mkdir()
    (tmp_path / ".mcr-notes" / "host").write_text("the user's own")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        subprocess.Popen([sys.executable, "-c", WRITER, tmp_path / "killed"], **pipes) as killed,
        subprocess.Popen([sys.executable, "-c", WRITER, tmp_path / "slow"], **pipes) as slow,
    ):
        killed.stdout.readline(), slow.stdout.readline()
        killed.kill(), killed.wait()
        with monkeypatch.context() as elsewhere:
            elsewhere.setattr(atomic.platform, "node", lambda: "another machine")
            write(tmp_path / "next")
        assert len(list(tmp_path.glob(".mcr-*"))) == 3
        write(tmp_path / "next")
        assert len(list(tmp_path.glob(".mcr-*"))) == 2
        slow.communicate(b"\n")
    assert {path.name for path in tmp_path.iterdir()} == {".mcr-notes", "next", "slow"}
    assert (tmp_path / "slow").read_text() == "new"


def test_a_drive_with_no_locks_is_written_and_never_swept(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(filelock, "FileLock", refuse)
    with atomic_path(tmp_path / "first") as scratch:
        scratch.write_text("first")
        monkeypatch.undo()
        write(tmp_path / "second")
    assert (tmp_path / "first").read_text() == "first"


def test_a_failed_write_names_its_own_file(tmp_path):
    with (
        pytest.raises(MCRError, match=r"^Cannot write \S*inner: No space left.* Free some") as info,
        atomic_path(tmp_path / "outer"),
        atomic_path(tmp_path / "inner"),
    ):
        raise OSError(errno.ENOSPC, "a library's own words")
    assert isinstance(info.value, OSError) and info.value.errno == errno.ENOSPC
    with pytest.raises(FileNotFoundError, match="input"), atomic_path(tmp_path / "outer"):
        (tmp_path / "input").read_text()
    assert not list(tmp_path.iterdir())
