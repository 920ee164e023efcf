import gc
import logging
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from mcr_core.cli import main

settings.register_profile("quick", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("quick")
#: An idle cluster that watches itself takes time from all later tests.
UNWATCHED = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "2s",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.worker.memory.monitor-interval": "10s",
    "distributed.comm.timeouts.connect": "10s",  # how long a killed worker is waited for
}
#: A test that asks for one of these is left to `make test-slow`.
SLOW_FIXTURES = {"outside", "real_data", "scheduler", "torchrun"}


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    for item in items:
        if SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker("slow")


def pytest_collection_finish():
    """The imports leave a million objects, which every full collection would walk."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def doctests_write_to_a_scratch_folder(request):
    if isinstance(request.node, pytest.DoctestItem):
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))


@pytest.fixture
def mcr(capsys):
    """Run the command in this process; return its exit status and all that it printed."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        return stop.value.code, printed.out + printed.err

    return run


@pytest.fixture
def torchrun(tmp_path, monkeypatch):
    """Run a program as two real processes on loopback, in `tmp_path`; return what it printed."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")

    def run(program):
        (tmp_path / "program.py").write_text(program)
        launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
        loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        command = [*launch, *loopback, "program.py"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=400)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.fixture(scope="session")
def scheduler():
    """The address of a Dask cluster of two processes on loopback, which all tests share."""
    import dask
    from distributed import LocalCluster

    with (
        dask.config.set(UNWATCHED),
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.CRITICAL,
        ) as cluster,
    ):
        yield cluster.scheduler_address


@pytest.fixture
def real_data():
    if "MCR_DATA" not in os.environ:
        pytest.skip("MCR_DATA does not name the folder of real data")
    return Path(os.environ["MCR_DATA"])
