"""Paths that may be URLs.

A path is never a pattern. fsspec's `get`, `put`, `copy`, `mv`, `rm` and `cat` expand `*`, `?` and
`[]`, so only `find` and its methods for one file are used.
"""

import os
import posixpath
import shutil
import tempfile
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeGuard

from mcr_core.errors import MCRError, optional

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

    class URL(Path):
        """A `upath.UPath`, as the type checker should see it."""

        fs: AbstractFileSystem
        path: str


def is_url(path: object) -> "TypeGuard[URL]":
    """Whether this is what `location` returns for a URL, and so no file on this machine."""
    return hasattr(path, "fs") and not isinstance(path, Path)


def is_object_store(path: Path) -> "TypeGuard[URL]":
    """Whether the path is in a store such as S3, which has no folders, only names with slashes."""
    return is_url(path) and path.fs.async_impl


def location(text: str | os.PathLike[str]) -> Path:
    """A path; or for an fsspec URL, such as s3://bucket/table, an object that acts as one.

    Parameters
    ----------
    text : str or path-like

    Examples
    --------
    >>> location("data/table.csv").name
    'table.csv'
    """
    if is_url(text):
        return text
    if not (isinstance(text, str) and "://" in text):
        return Path(text)
    try:
        path = optional("upath", "A URL").UPath(text)
        path.exists()  # This tries the driver, the connection and the login now, not after a fit.
    except Exception as error:  # Each driver has its own kinds.
        raise MCRError(f"Cannot use {text}. {error}") from error
    return Path(path.path) if path.protocol in ("file", "local") else path


@contextmanager
def local_copy(path: Path) -> Iterator[Path]:
    """Yield the path itself, or a temporary copy of the file or folder that a URL names.

    Parameters
    ----------
    path : path
        From `location`.
    """
    if not is_url(path):
        yield path
        return
    if not path.exists():
        raise MCRError(f"There is nothing at {path}. Check the URL.")
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, path.name)
        for file in files_in(path) if path.is_dir() else [path]:
            target = copy / relative_name(file, path)
            target.parent.mkdir(parents=True, exist_ok=True)
            path.fs.get_file(key_of(file), str(target))
        yield copy


def files_in(folder: Path) -> list[Path]:
    """The files in a folder and below it, in order.

    Parameters
    ----------
    folder : path
        From `location`. The empty keys that stand for folders in an object store are left out.
    """
    if not is_url(folder):
        walk = os.walk(folder, followlinks=True)
        return sorted(Path(top, name) for top, _, names in walk for name in names)
    start = len(folder.path.rstrip("/")) + 1
    keys = folder.fs.find(folder.path)
    parents = {posixpath.dirname(key) for key in keys}
    # Arrow ends a folder's key with a slash, Hadoop with this word, and others with nothing.
    files = [key for key in keys if key not in parents and not key.endswith(("/", "_$folder$"))]
    return [folder / key[start:] for key in sorted(files) if key[start:]]


def key_of(path: Path) -> str:
    """The name by which the path's own file system knows it: for a URL, without the protocol."""
    return path.path if is_url(path) else str(path)


def relative_name(path: Path, folder: Path) -> str:
    return "/".join(path.parts[len(folder.parts) :])


def identity(path: Path) -> Hashable:
    """A value that is equal for two names of one file, be they symbolic or hard links."""
    if not is_url(path) and path.exists():
        status = path.stat()
        if status.st_ino:
            return status.st_dev, status.st_ino
    return str(path.resolve()).rstrip("/")


def version(file: Path) -> object:
    """A value that changes when the file does."""
    if not is_url(file):
        return file.stat().st_size, file.stat().st_mtime_ns
    forget_listings(file)  # The key from a listing differs from the file's own.
    return file.fs.ukey(file.path)


def forget_listings(path: Path) -> None:
    """Clear what a URL's driver remembers, since other processes write there too."""
    if is_url(path):
        path.fs.invalidate_cache()


def move(folder: Path, target: Path) -> None:
    """Give a folder a name that is free. At a URL it is copied, since stores cannot rename."""
    if not is_url(folder):
        folder.replace(target)
        return
    files = files_in(folder)
    copies = [target / relative_name(file, folder) for file in files]
    if is_object_store(folder):
        _request_all(folder.fs.cp_file, list(map(key_of, files)), list(map(key_of, copies)))
        return
    for file, copy in zip(files, copies, strict=True):
        copy.parent.mkdir(parents=True, exist_ok=True)
        with file.open("rb") as reader, copy.open("wb") as writer:
            shutil.copyfileobj(reader, writer)


def remove(path: Path) -> None:
    """Remove a file, a link or a whole folder, if it is there."""
    if not is_url(path):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
    elif is_object_store(path):
        _request_all(path.fs.rm_file, path.fs.find(path.path))
    elif path.is_dir():
        for child in list(path.iterdir()):
            remove(child)
        with suppress(FileNotFoundError):  # Some drivers drop a folder with its last file.
            path.fs.rmdir(path.path)
    elif path.exists():
        path.fs.rm_file(path.path)


def _request_all(request: Callable[..., object], *arguments: list[str], at_once: int = 32) -> None:
    """Requests to a store mostly wait, so many are sent at once."""
    with ThreadPoolExecutor(at_once) as pool:
        list(pool.map(request, *arguments))
