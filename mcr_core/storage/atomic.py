"""Write a file whole or not at all."""

import errno
import os
import platform
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path

from mcr_core.errors import MCRError

#: Set in each process of a distributed command but the first, which writes for all.
DISCARDING = ContextVar("discarding", default=False)
PREFIX = ".mcr-"
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class WriteError(MCRError, OSError):
    """The system refused a write. It names the user's file, not the scratch copy."""


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path of the same name, which replaces `path` if the block succeeds.

    A failed write, as on a full disk, raises an error that names `path` and is both an `MCRError`
    and an `OSError`. What a killed run leaves is removed by the next run that writes beside it.

    Parameters
    ----------
    path : path-like
        Or a URL from `location`, to which the finished file is uploaded.

    Examples
    --------
    >>> with atomic_path("note.txt") as scratch:
    ...     _ = scratch.write_text("whole, or not at all")
    >>> Path("note.txt").read_text()
    'whole, or not at all'
    """
    if (remote := getattr(path, "fs", None)) is not None:  # from `location`
        with tempfile.TemporaryDirectory() as temporary:
            yield (scratch := Path(temporary, path.name))  # type: ignore[union-attr]
            remote.put_file(str(scratch), path.path)  # type: ignore[union-attr]
        return
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: create the folder {target.parent} first.")
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot write {path}: it is a folder or a device. Give a file name.")
    with _naming(path, target.parent), scratch_folder(target.parent) as folder:
        scratch = folder / target.name
        yield scratch
        if DISCARDING.get():
            return
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, scratch)
        scratch.replace(target)


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """Yield an empty, hidden folder. What a killed run leaves is removed by the next run there.

    Parameters
    ----------
    parent : Path
    """
    from filelock import FileLock  # It is slow to import, and --help does not need it.

    _remove_abandoned(parent.resolve())
    with ExitStack() as stack:
        # Once the lock is free, another run may be removing it too.
        temporary = tempfile.TemporaryDirectory(None, PREFIX, parent, ignore_cleanup_errors=True)
        folder = Path(stack.enter_context(temporary))
        # Only a locked folder gets the host's name, and only one with that name is ever removed.
        with suppress(OSError, NotImplementedError):  # Some network drives have no locks.
            stack.enter_context(FileLock(folder / "lock", timeout=0))
            (folder / "host").write_text(_host(), "utf-8")
        (folder / "new").mkdir()
        yield folder / "new"


def _host() -> str:
    """A lock that is held on another machine may look free from this one."""
    return f"MCR's unfinished output, written on {platform.node()}"


@cache  # A batch of files lists its folder once.
def _remove_abandoned(parent: Path) -> None:
    from filelock import FileLock

    for folder in parent.glob(f"{PREFIX}*"):
        with suppress(OSError, NotImplementedError):  # A held lock raises a TimeoutError.
            if (folder / "host").read_bytes() == _host().encode():
                with FileLock(folder / "lock", timeout=0):
                    pass
                shutil.rmtree(folder)


@contextmanager
def _naming(path: str | os.PathLike[str], parent: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        files = [str(name) for name in (error.filename, error.filename2) if name]
        is_ours = not files or any(name.startswith(str(parent / PREFIX)) for name in files)
        if isinstance(error, MCRError) or not is_ours:
            raise
        cause = os.strerror(error.errno) if error.errno else " ".join(str(error).split())
        remedy = "Free some space" if error.errno in NO_ROOM else "Check the folder"
        named = WriteError(f"Cannot write {path}: {cause}. {remedy}, or write somewhere else.")
        named.errno = error.errno
        raise named from error
