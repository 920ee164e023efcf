"""Parts of a job, in this process and on a real cluster; URLs; folders that resume."""

import os
import pickle
import signal
import sys
import threading
import warnings
from pathlib import Path

import dask
import pytest
from distributed import get_worker

from mcr_core import (
    MCRError,
    MCRWarning,
    Runner,
    atomic_path,
    cluster,
    local_copy,
    location,
    map_parts,
    shared_function,
)


def run_parts(runner, write, parts):
    steps = {"read": lambda part: part, "fill": lambda part, number: None}
    return list(runner.run(parts, **steps, write=lambda part, _: write(part)))


def test_workers_share_the_parts_and_their_warnings_come_back(scheduler):
    def work(part):
        warnings.warn("a doubt", MCRWarning, stacklevel=1)
        return part**2, os.getpid()

    with cluster(scheduler), pytest.warns(MCRWarning, match="a doubt"):
        squares, processes = zip(*map_parts(work, range(20)), strict=True)
    assert squares == tuple(part**2 for part in range(20))
    assert os.getpid() not in processes


@pytest.mark.slow
def test_workers_that_it_starts_run_without_the_profiler():
    with dask.config.set({"distributed.worker.profile.enabled": True}), cluster(workers=1):
        [callbacks] = map_parts(lambda _: list(get_worker().periodic_callbacks), [0])
    assert "heartbeat" in callbacks and "profile" not in callbacks


def test_delayed_parts_need_no_cluster():
    assert list(map_parts(len, [dask.delayed(list)(range(n)) for n in (3, 1)])) == [3, 1]


def test_a_worker_can_hand_on_a_function_whose_state_it_has_changed():
    locks = []

    def count():
        locks.append(threading.Lock())  # which cannot be pickled
        return len(locks)

    sent = shared_function(count).compute(scheduler="synchronous")
    on_first_worker = pickle.loads(pickle.dumps(sent))
    assert (on_first_worker(), on_first_worker()) == (1, 2)
    on_second_worker = pickle.loads(pickle.dumps(on_first_worker))
    assert on_second_worker() == 1


def test_a_shared_function_is_in_the_graph_once():
    ballast = os.urandom(100_000)
    shared = shared_function(lambda index: ballast[index])
    calls = [shared(index) for index in range(10)]
    assert dask.compute(*calls) == tuple(ballast[:10])
    assert len(pickle.dumps(dask.delayed(calls).dask)) < 2 * len(ballast)


def test_a_part_whose_worker_dies_is_done_again(scheduler, tmp_path):
    def work(part):
        if part == 3 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return part

    with cluster(scheduler):
        assert list(map_parts(work, range(6))) == list(range(6))
    assert (tmp_path / "killed").exists()


@pytest.mark.parametrize("root", ["{}", "memory://{}"])
def test_a_second_run_does_only_what_is_left(tmp_path, root):
    output, done = location(root.format(tmp_path / "out")), []

    def run(settings, failing=None):
        with Runner.resuming(output, [], settings) as runner:

            def write(part):
                done.append(part)
                (runner.folder / f"{part}.txt").write_text(str(1 / (part != failing)))
                return part

            return run_parts(runner, write, range(3))

    for settings in ("old", "new"):
        with pytest.raises(ZeroDivisionError):
            run(settings, failing=2)
    assert not output.exists()
    assert run("new") == [0, 1, 2]
    assert done == [0, 1, 2, 0, 1, 2, 2]
    assert sorted(path.name for path in output.iterdir()) == ["0.txt", "1.txt", "2.txt"]
    assert [path.name for path in output.parent.iterdir()] == ["out"]
    with pytest.raises(MCRError, match="never replaced"):
        run("new")


def test_a_folder_that_workers_cannot_see_is_refused(scheduler, tmp_path):
    output = location(f"memory://{tmp_path}/out")  # each process has its own
    refused = pytest.raises(MCRError, match="cannot see")
    with cluster(scheduler), refused, Runner.resuming(output, [], 0) as runner:
        run_parts(runner, abs, [1])


def test_a_changed_input_is_another_job(tmp_path):
    source = tmp_path / "data.txt"
    for text in ("one", "three"):
        source.write_text(text)
        with (
            pytest.raises(KeyboardInterrupt),
            Runner.resuming(tmp_path / "out", [source], 0) as runner,
        ):
            assert run_parts(runner, Path.read_text, [source]) == [text]
            raise KeyboardInterrupt


def test_a_strangers_folder_is_not_taken_for_unfinished_work(tmp_path):
    (tmp_path / "out.unfinished").mkdir()
    (tmp_path / "out.unfinished" / "thesis.txt").touch()
    with pytest.raises(MCRError, match="never replaced"), Runner.resuming(tmp_path / "out", [], 0):
        pass


def test_a_file_goes_to_a_url_and_comes_back(tmp_path):
    url = location(f"memory://{tmp_path}/note.txt")
    with atomic_path(url) as scratch:
        scratch.write_text("whole")
        assert not url.exists()
    with local_copy(url) as copy:
        assert isinstance(copy, Path) and copy.read_text() == "whole"


def test_mistakes_name_their_remedy(monkeypatch):
    with pytest.raises(MCRError, match="only one"), cluster("tcp://127.0.0.1:1", 2):
        pass
    with pytest.raises(MCRError, match="Cannot use nonsense://a"):
        location("nonsense://a")
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(MCRError, match=r"pip install '\.\[dask\]'"), cluster(workers=2):
        pass
