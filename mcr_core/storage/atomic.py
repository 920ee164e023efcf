"""Write a file whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

#: Set in each process of a distributed command but the first, which writes for all.
DISCARDING = ContextVar("discarding", default=False)


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path of the same name, which replaces `path` if the block succeeds.

    Parameters
    ----------
    path : path-like

    Examples
    --------
    >>> with atomic_path("note.txt") as scratch:
    ...     _ = scratch.write_text("whole, or not at all")
    >>> Path("note.txt").read_text()
    'whole, or not at all'
    """
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: create the folder {target.parent} first.")
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot write {path}: it is a folder or a device. Give a file name.")
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".mcr-") as folder:
        scratch = Path(folder, target.name)
        yield scratch
        if DISCARDING.get():
            return
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, scratch)
        scratch.replace(target)
