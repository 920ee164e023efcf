"""Write a file whole or not at all."""

import errno
import os
import platform
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from types import MappingProxyType

from mcr_core.errors import MCRError
from mcr_core.storage.locations import is_url
from mcr_core.storage.permissions import is_read_only, restrict
from mcr_core.storage.records import record_file

#: Set in each process of a distributed command but the first, which writes for all.
DISCARDING = ContextVar("discarding", default=False)
Placer = Callable[[Path, Path], None]  # takes a finished file, and its target
#: The targets that the running command has checked, and what puts each in place.
CLAIMED: ContextVar[Mapping[Path, Placer]] = ContextVar("claimed", default=MappingProxyType({}))
PREFIX = ".mcr-"
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class WriteError(MCRError, OSError):
    """The system refused a write. It names the user's file, not the scratch copy."""


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path of the same name, which replaces `path` if the block succeeds.

    A failed write, as on a full disk, raises an error that names `path` and is both an `MCRError`
    and an `OSError`. So does a read-only file. What a killed run leaves is removed by the next run
    that writes beside it.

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
    target = (path if is_url(path) else Path(path)).resolve()
    with ExitStack() as stack:
        if is_url(target):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        else:
            _check_target(path, target)
            stack.enter_context(_naming(path, target.parent))
            folder = stack.enter_context(scratch_folder(target.parent))
        scratch = folder / target.name
        yield scratch
        if DISCARDING.get():
            return
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        place = CLAIMED.get().get(target, put)
        place(scratch, target)
    record_file(target)


def _check_target(path: str | os.PathLike[str], target: Path) -> None:
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: create the folder {target.parent} first.")
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot write {path}: it is a folder or a device. Give a file name.")
    if is_read_only(target) and target not in CLAIMED.get():
        raise WriteError(f"Cannot write {path}: it is read-only. Choose another name.")


def put(finished: Path, target: Path) -> None:
    """Give a finished file its name. It has the mode of any that it replaces, or a closer one."""
    if is_url(target):
        target.fs.put_file(str(finished), target.path)
        return
    if target.exists():
        shutil.copymode(target, finished)
    restrict(finished)
    finished.replace(target)


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """Yield an empty, hidden folder. What a killed run leaves is removed by the next run there.

    Parameters
    ----------
    parent : path
        The folder to make it in. For a URL, the system's temporary folder is taken instead.
    """
    from filelock import FileLock  # It is slow to import, and --help does not need it.

    if is_url(parent):
        parent = Path(tempfile.gettempdir())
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
    """Turn the system's errors about the scratch copy into errors about the user's file."""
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
