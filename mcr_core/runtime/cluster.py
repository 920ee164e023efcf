"""Work on the parts of a large job, in this process or through Dask, which is optional."""

import logging
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from mcr_core.errors import MCRError, MCRWarning, optional
from mcr_core.runtime.sharing import shared_function
from mcr_core.storage.records import PartOutcome, read_record, recorded_files, write_record

if TYPE_CHECKING:
    from distributed import Client

Result = TypeVar("Result")

CONNECTING_SECONDS = 10
STARTED = "started"  # a file among the records, since an object store has no empty folders
#: A model goes to the workers in the graph, from which the scheduler can replace a lost copy.
LARGE_GRAPH = {"distributed.admin.large-graph-warning-threshold": "2GB"}
#: On Python 3.11, Dask's profiler can freeze a worker: github.com/dask/distributed/issues/8616
NO_PROFILER = {"distributed.worker.profile.enabled": False}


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
    function: Callable[[Any], Result],
    parts: Iterable[object],
    description: str | None = None,
) -> Iterator[Result]:
    """The function's result for each part, in order. The workers of a Dask client share the parts.

    Each call has one thread, so its result is the same wherever it runs. Dask calls it again if
    its worker dies. Its warnings are given here. To fill and write parts, use a `Runner`.

    Parameters
    ----------
    function : callable
        It is sent to each worker once, with all that it holds, such as a model.
    parts : iterable
        Small objects, such as file names, or Dask's delayed ones. Results should be small too.
    description : str, optional
        Show progress, under this name.

    Examples
    --------
    >>> list(map_parts(sum, [[1, 2], [3, 4]]))
    [3, 7]
    """
    return map_numbered(lambda part, _: function(part), parts, description)


def map_numbered(
    function: Callable[[Any, int], Result],
    parts: Iterable[object],
    description: str | None = None,
    records: Path | None = None,
) -> Iterator[Result]:
    """As `map_parts`, for a function that also takes the part's number.

    Each result is kept as JSON in the folder `records`. A part that has one there is not done
    again, unless a file that it gave to `record_file` is missing or has changed.
    """
    from mcr_core.runtime.progress import progress_bar

    parts = list(parts)
    finished = _finished(records, len(parts)) if records else {}
    left = {number: part for number, part in enumerate(parts) if number not in finished}
    with (
        progress_bar(len(parts), description is not None) as show,
        closing(_outcomes(_PartCall(function, records), left)) as fresh,
    ):
        for number in range(len(parts)):
            show(number, description or "")
            result, messages = finished[number] if number in finished else next(fresh)
            for message in messages:
                warnings.warn(message, MCRWarning, stacklevel=2)
            yield result


def runs_here(parts: Sequence[object]) -> bool:
    """Whether these parts would be done one after another, in this thread."""
    return _client() is None and not any(hasattr(part, "__dask_graph__") for part in parts)


def _finished(records: Path, n_parts: int) -> dict[int, PartOutcome]:
    """The outcomes of the parts that an earlier run finished, by their numbers."""
    records.mkdir(parents=True, exist_ok=True)
    (records / STARTED).write_bytes(b"")
    names = {record.name for record in records.iterdir()}
    numbers = [number for number in range(n_parts) if f"{number}.json" in names]
    if not numbers:
        return {}
    # The workers check them, since that reads all the finished files.
    outcomes = map_parts(read_record, [records / f"{number}.json" for number in numbers])
    return {number: outcome for number, outcome in zip(numbers, outcomes, strict=True) if outcome}


@dataclass(frozen=True)
class _PartCall:
    """What each worker is sent once."""

    function: Callable[[Any, int], object]
    records: Path | None

    def run(self, part: object, number: int, catch_warnings: bool) -> PartOutcome:
        from mcr_core.runtime.threads import threads_for

        # Otherwise its results would be lost in silence.
        if self.records and not (self.records / STARTED).exists():
            raise MCRError(
                f"A worker cannot see {self.records}. Write to a place that all workers share."
            )
        caught: list[warnings.WarningMessage] = []
        with ExitStack() as stack:
            stack.enter_context(threads_for(cells=0))
            if catch_warnings:
                caught = stack.enter_context(warnings.catch_warnings(record=True))
            files = stack.enter_context(recorded_files())
            result = self.function(part, number)
        outcome = result, [str(warning.message) for warning in caught]
        if self.records:
            write_record(self.records / f"{number}.json", outcome, files)
        return outcome


def _outcomes(call: _PartCall, parts: dict[int, object]) -> Generator[PartOutcome, None, None]:
    if runs_here(list(parts.values())):
        for number, part in parts.items():
            yield call.run(part, number, catch_warnings=call.records is not None)
        return
    import dask

    client = _client()
    run = shared_function(call.run)
    # Threads cannot catch their own warnings, and need not.
    tasks = [run(part, number, client is not None) for number, part in parts.items()]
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


def _client() -> "Client | None":
    try:
        return sys.modules["distributed"].default_client()
    except (KeyError, ValueError):
        return None
