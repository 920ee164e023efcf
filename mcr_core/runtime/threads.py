"""Small jobs run on one thread.

They are made of thousands of tiny operations, each of which waits for its slowest thread. More
threads gain little there, and cost five times the time when another program holds a core.
"""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from threading import Lock, local

from joblib import cpu_count
from threadpoolctl import ThreadpoolController

# A job with at most this many cells of data is small.
SMALL_CELLS = 1_000_000


@lru_cache(2)
def _pools(user_api: str, imported_modules: int) -> ThreadpoolController:
    """Finding the libraries takes longer than filling a row, so it is redone only after imports."""
    return ThreadpoolController().select(user_api=user_api)


class _ProcessLimit:
    """BLAS has one limit for the whole process, so the last job to end is the one to lift it."""

    def __init__(self) -> None:
        self.lock = Lock()
        self.jobs = 0

    def __enter__(self) -> None:
        with self._turn():
            if not self.jobs:
                self.limit = _pools("blas", len(sys.modules)).limit(limits=1)
            self.jobs += 1

    def __exit__(self, *_: object) -> None:
        with self._turn():
            self.jobs -= 1
            if not self.jobs:
                self.limit.restore_original_limits()

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Once a thread has set OpenBLAS, threadpoolctl 3.8 ignores the others until that thread
        leaves the block of some limit. This one changes nothing.
        """
        with self.lock, _openmp().limit(limits=None):
            yield


_BLAS = _ProcessLimit()
#: In a thread that is inside `threads_for` a small job, how many modules there were as it entered.
_LIMITED = local()


@contextmanager
def threads_for(cells: int) -> Iterator[None]:
    """Keep BLAS and OpenMP to one thread inside the block, unless the job is large.

    Parameters
    ----------
    cells : int
        The size of the job's data.

    Examples
    --------
    >>> import numpy as np
    >>> with threads_for(100):
    ...     product = np.eye(10) @ np.eye(10)
    """
    before = getattr(_LIMITED, "n_modules", None)
    # Setting the limits again takes as long as filling a row. Only a new library needs it.
    if cells > SMALL_CELLS or before == len(sys.modules):
        yield
        return
    _LIMITED.n_modules = len(sys.modules)
    try:
        with job_threads(1):
            yield
    finally:
        _LIMITED.n_modules = before


@contextmanager
def job_threads(openmp: int) -> Iterator[None]:
    """Keep BLAS to one thread, and OpenMP to at most so many."""
    if torch := sys.modules.get("torch"):
        torch.get_num_threads()  # torch sets up a thread's OpenMP on first use, over any limit
    with _BLAS, _openmp().limit(limits=min(openmp, openmp_threads())), _torch_mkl(openmp):
        yield


@contextmanager
def _torch_mkl(most: int) -> Iterator[None]:
    """torch has MKL built in, where threadpoolctl cannot see it. It follows OpenMP's limit only
    until MKL_NUM_THREADS is set, as on many clusters, or `torch.set_num_threads` is called.
    """
    module = sys.modules.get("torch._C")
    library = ctypes.CDLL(module.__file__) if module else None
    if library is None or not hasattr(library, "MKL_Set_Num_Threads_Local"):
        yield
        return
    before = library.MKL_Set_Num_Threads_Local(min(most, library.MKL_Get_Max_Threads()))
    try:
        yield
    finally:
        library.MKL_Set_Num_Threads_Local(before)


def openmp_threads() -> int:
    """How many threads OpenMP may use at present."""
    pools = _openmp().lib_controllers
    return min(pool.num_threads for pool in pools) if pools else cpu_count()


def _openmp() -> ThreadpoolController:
    return _pools("openmp", len(sys.modules))
