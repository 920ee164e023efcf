"""Small jobs run on one thread.

They are made of thousands of tiny operations, each of which waits for its slowest thread. More
threads gain little there, and cost five times the time when another program holds a core.
"""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from threading import Lock

from threadpoolctl import ThreadpoolController

SMALL_CELLS = 1_000_000


@lru_cache(1)
def _pools(imported_modules: int) -> ThreadpoolController:
    """Finding the libraries takes longer than filling a row, so it is redone only after imports."""
    return ThreadpoolController()


class _ProcessLimit:
    """BLAS has one limit for the whole process, so the last job to end is the one to lift it."""

    def __init__(self) -> None:
        self.lock, self.jobs, self.undo = Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self.lock:
            if not self.jobs:
                blas = _pools(len(sys.modules)).select(user_api="blas")
                self.undo.enter_context(blas.limit(limits=1))
            self.jobs += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.jobs -= 1
            if not self.jobs:
                self.undo.close()


_BLAS = _ProcessLimit()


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
    if cells > SMALL_CELLS:
        yield
        return
    if torch := sys.modules.get("torch"):
        torch.get_num_threads()  # torch sets up a thread's OpenMP on first use, over any limit
    with _BLAS, _pools(len(sys.modules)).select(user_api="openmp").limit(limits=1):
        yield
