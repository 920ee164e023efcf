"""Run independent jobs through joblib: in threads, or on the backend that the user chose."""

from collections.abc import Callable, Iterator, Sequence
from contextvars import copy_context
from functools import partial
from typing import TypeVar

from joblib import Parallel, delayed
from joblib.parallel import get_active_backend

from mcr_core.runtime.threads import job_threads, openmp_threads

T = TypeVar("T")


def run_jobs(
    jobs: Sequence[Callable[[], T]], n_jobs: int | None, local: bool = False
) -> Iterator[T]:
    """Each job's result, in order, as it comes. `joblib.parallel_config` chooses where they run.

    A job has one BLAS thread, since the rounding of a sum depends on the threads that share it,
    and its share of OpenMP's.

    Parameters
    ----------
    jobs : list of callables
    n_jobs : int or None
        As in joblib.
    local : bool
        Run them in threads of this process, whatever the backend.

    Examples
    --------
    >>> list(run_jobs([int, list], n_jobs=2))
    [0, []]
    """
    if len(jobs) < 2:
        yield from [_limited(job, openmp_threads()) for job in jobs]
        return
    hints = {"prefer": "threads", "require": "sharedmem" if local else None}
    backend = get_active_backend(**hints)[0]
    output = "generator" if backend.supports_return_generator else "list"
    # Without `max_nbytes=None`, loky would make large arrays read-only.
    parallel = Parallel(n_jobs, return_as=output, max_nbytes=None, **hints)
    workers = min(backend.effective_n_jobs(parallel.n_jobs), len(jobs))
    threads_per_job = max(openmp_threads() // workers, 1)
    calls = [partial(_limited, job, threads_per_job) for job in jobs]
    in_threads = getattr(backend, "supports_sharedmem", False)
    with job_threads(openmp_threads()):  # within a caller's own limit, only this thread is heeded
        yield from parallel(
            in_context(calls) if in_threads else [delayed(call)() for call in calls]
        )


def in_context(jobs: Sequence[Callable[[], object]]) -> list[tuple]:
    """Delayed calls whose threads see the caller's context variables, such as its checkpoints."""
    return [delayed(copy_context().run)(job) for job in jobs]


def _limited(job: Callable[[], T], openmp: int) -> T:
    with job_threads(openmp):
        return job()
