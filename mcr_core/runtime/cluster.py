"""Work on the parts of a large job, in this process or through Dask, which is optional."""

import logging
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from mcr_core.errors import MCRError, MCRWarning
from mcr_core.runtime.records import Outcome, read_record, recorded_files, write_record

CONNECTING_SECONDS = 10
STARTED = "started"  # a file among the records, since an object store has no empty folders
#: A model goes to the workers in the graph, from which the scheduler can replace a lost copy.
LARGE_GRAPH = {"distributed.admin.large-graph-warning-threshold": "2GB"}
#: On Python 3.11, Dask's profiler can freeze a worker: github.com/dask/distributed/issues/8616
NO_PROFILER = {"distributed.worker.profile.enabled": False}


def optional(module: str, purpose: str) -> Any:
    """A module of the `dask` extra, or an error that says how to install it.

    Parameters
    ----------
    module : str
    purpose : str
        What needs it, as the subject of a sentence.

    Examples
    --------
    >>> optional("dask", "A cluster").__name__
    'dask'
    """
    try:
        return import_module(module)
    except ImportError as error:
        raise MCRError(
            f"{purpose} needs the module {module}. In MCR's folder, run: pip install '.[dask]'"
        ) from error


@contextmanager
def cluster(scheduler: str | None = None, workers: int | None = None) -> Iterator[bool]:
    """Send the block's `map_parts` to a Dask cluster. Yield whether one was asked for.

    Parameters
    ----------
    scheduler : str, optional
        The address of a running cluster, whose workers have the same MCR and reach the same files.
    workers : int, optional
        Start this many processes on this machine instead, with one thread each.
    """
    if scheduler and workers:
        raise MCRError("--scheduler joins a cluster and --workers starts one. Give only one.")
    if not (scheduler or workers):
        yield False
        return
    distributed = optional("distributed", "A cluster")
    with ExitStack() as stack:
        stack.enter_context(import_module("dask").config.set(NO_PROFILER))
        address = scheduler
        if not scheduler:
            with _interrupts_held_back():
                local = distributed.LocalCluster(
                    n_workers=workers,
                    threads_per_worker=1,
                    dashboard_address=None,
                    # Even so it serves HTTP, and would warn if another cluster had the usual port.
                    scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
                    silence_logs=logging.CRITICAL,
                )
                address = stack.enter_context(local)
        try:
            stack.enter_context(distributed.Client(address, timeout=CONNECTING_SECONDS))
        except (OSError, ValueError) as error:
            raise MCRError(
                f"No Dask scheduler answers at {scheduler} ({error}). Give the address that "
                "`dask scheduler` printed, such as tcp://HOST:8786."
            ) from error
        yield True


@contextmanager
def _interrupts_held_back() -> Iterator[None]:
    """Threads and processes that the block starts never see Ctrl-C. This one does, after it.

    A terminal sends it to every process, and each worker would print a traceback. They inherit
    the blocked signal, and end when this process closes the cluster.
    """
    if threading.current_thread() is not threading.main_thread() or sys.platform == "win32":
        yield
        return
    from multiprocessing import resource_tracker

    resource_tracker.ensure_running()  # Its start unblocks the signal.
    caught = []
    handler = signal.signal(signal.SIGINT, lambda *_: caught.append(True))
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        signal.signal(signal.SIGINT, handler)
    if caught:
        signal.raise_signal(signal.SIGINT)


def map_parts(
    function: Callable[[Any], Any],
    parts: Iterable[Any],
    description: str | None = None,
    records: Path | None = None,
) -> Iterator[Any]:
    """The function's result for each part, in order. The workers of a Dask client share the parts.

    Each call has one thread, so its result is the same wherever it runs. Dask calls it again if
    its worker dies. Its warnings are given here.

    Parameters
    ----------
    function : callable
        It is sent to each worker once, with all that it holds, such as a model.
    parts : iterable
        Small objects, such as file names, or Dask's delayed ones. Results should be small too.
    description : str, optional
        Show progress, under this name.
    records : path, optional
        A folder where each result is kept as JSON. A part that has one there is not done again,
        unless a file that it gave to `record_file` is missing or has changed.

    Examples
    --------
    >>> list(map_parts(sum, [[1, 2], [3, 4]]))
    [3, 7]
    """
    from mcr_core.runtime.progress import progress_bar

    if records:
        records.mkdir(parents=True, exist_ok=True)
        (records / STARTED).write_bytes(b"")
    kept = {record.name for record in records.iterdir()} if records else set()
    jobs = [(part, records and records / f"{index}.json") for index, part in enumerate(parts)]
    found = [record for _, record in jobs if record and record.name in kept]
    # The workers check them, since that reads all the finished files.
    checked = dict(zip(found, map_parts(read_record, found), strict=True)) if found else {}
    recorded = [checked.get(record) if record else None for _, record in jobs]
    left = [job for job, outcome in zip(jobs, recorded, strict=True) if outcome is None]
    with (
        progress_bar(len(jobs), description is not None) as show,
        closing(_outcomes(_Call(function), left)) as fresh,
    ):
        for index, outcome in enumerate(recorded):
            show(index, description or "")
            result, messages = outcome or next(fresh)
            for message in messages:
                warnings.warn(message, MCRWarning, stacklevel=2)
            yield result


class _Call:
    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function = function

    def run(self, part: Any, record: Path | None, catching: bool) -> Outcome:
        from mcr_core.runtime.threads import threads_for

        # Otherwise its results would be lost in silence.
        if record and not record.with_name(STARTED).exists():
            raise MCRError(
                f"A worker cannot see {record.parent}. Write to a place that all workers share."
            )
        with ExitStack() as stack:
            stack.enter_context(threads_for(cells=0))
            caught = stack.enter_context(warnings.catch_warnings(record=True)) if catching else []
            files = stack.enter_context(recorded_files())
            outcome = self.function(part), [str(warning.message) for warning in caught]
        if record:
            write_record(record, outcome, files)
        return outcome


def _outcomes(call: _Call, jobs: Sequence[tuple[Any, Path | None]]) -> Any:
    client = _client()
    if client is None and not any(hasattr(part, "__dask_graph__") for part, _ in jobs):
        yield from (call.run(part, record, record is not None) for part, record in jobs)
        return
    import dask

    shared = dask.delayed(call, traverse=False)
    # Threads cannot catch their own warnings, and need not.
    tasks = [shared.run(part, record, client is not None) for part, record in jobs]
    if client is None:
        yield from dask.compute(*tasks)
        return
    with dask.config.set(LARGE_GRAPH):
        futures = client.compute(tasks)[::-1]
    try:
        while futures:
            yield futures.pop().result()
    except sys.modules["distributed"].KilledWorker as error:
        raise MCRError(
            "Every worker that tried one of the parts died, most likely for lack of memory. "
            "Use fewer workers, or give each more memory."
        ) from error
    finally:
        client.cancel(futures)


def _client() -> Any:
    try:
        return sys.modules["distributed"].default_client()
    except (KeyError, ValueError):
        return None
