"""Paths that may be URLs.

A path is never a pattern. fsspec's `get`, `put`, `copy`, `mv`, `rm` and `cat` expand `*`, `?` and
`[]`, so only `find` and its methods for one file are used.
"""

import os
import posixpath
import shutil
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from mcr_core.errors import MCRError
from mcr_core.runtime.cluster import optional
from mcr_core.storage.permissions import is_read_only


def location(text: Any) -> Path:
    """A path; or for an fsspec URL, such as s3://bucket/table, an object that acts as one.

    Parameters
    ----------
    text : str or path-like

    Examples
    --------
    >>> location("data/table.csv").name
    'table.csv'
    """
    if not isinstance(text, str):
        return text if hasattr(text, "fs") else Path(text)
    if "://" not in text:
        return Path(text)
    try:
        path = optional("upath", "A URL").UPath(text)
        path.exists()  # tries the driver, the connection and the login now, not after a fit
    except Exception as error:  # Each driver has its own kinds.
        raise MCRError(f"Cannot use {text}. {error}") from error
    return Path(path.path) if path.protocol in ("file", "local") else path


@contextmanager
def local_copy(path: Path) -> Iterator[Path]:
    """The path itself, or a temporary copy of the file or folder that a URL names.

    Parameters
    ----------
    path : path
        From `location`.
    """
    if isinstance(path, Path):
        yield path
        return
    if not path.exists():
        raise MCRError(f"There is nothing at {path}. Check the URL.")
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, path.name)
        for file in files_in(path) if path.is_dir() else [path]:
            target = copy / relative_name(file, path)
            target.parent.mkdir(parents=True, exist_ok=True)
            path.fs.get_file(file.path, str(target))
        yield copy


def files_in(folder: Any) -> list[Any]:
    """The files in a folder and below it, in order.

    Parameters
    ----------
    folder : path
        From `location`. The empty keys that stand for folders in an object store are left out.
    """
    if isinstance(folder, Path):
        walk = os.walk(folder, followlinks=True)
        return sorted(Path(top, name) for top, _, names in walk for name in names)
    start = len(folder.path.rstrip("/")) + 1
    keys = folder.fs.find(folder.path)
    parents = {posixpath.dirname(key) for key in keys}
    # Arrow ends such a key with a slash, Hadoop with this word, and others with nothing.
    names = (k[start:] for k in keys if k not in parents and not k.endswith(("/", "_$folder$")))
    return [folder / name for name in sorted(names) if name]


def relative_name(path: Path, folder: Path) -> str:
    return "/".join(path.parts[len(folder.parts) :])


def folder_for_notes(path: Path) -> Path:
    """Where the hidden files about an output go: beside it, unless it is a mounted folder, say."""
    return path if is_read_only(path.parent) and path.is_dir() else path.parent


def is_object_store(path: Any) -> bool:
    """Such as S3, which has no folders, but only names with slashes."""
    return hasattr(path, "fs") and path.fs.async_impl


def forget_listings(path: Any) -> None:
    """A driver remembers what it has listed, though other processes write there too."""
    if not isinstance(path, Path):
        path.fs.invalidate_cache()


def version(file: Any) -> object:
    """Changes when the file does."""
    if isinstance(file, Path):
        return file.stat().st_size, file.stat().st_mtime_ns
    forget_listings(file)  # The key from a listing differs from the file's own.
    return file.fs.ukey(file.path)


def move(folder: Any, target: Any) -> None:
    """A folder, to a name that is free. At a URL it is copied, since stores cannot rename."""
    if isinstance(folder, Path):
        folder.replace(target)
    elif is_object_store(folder):
        files = files_in(folder)
        copies = [(target / relative_name(file, folder)).path for file in files]
        _for_each(folder.fs.cp_file, [file.path for file in files], copies)
    else:
        for file in files_in(folder):
            moved = target / relative_name(file, folder)
            moved.parent.mkdir(parents=True, exist_ok=True)
            with file.open("rb") as source, moved.open("wb") as copy:
                shutil.copyfileobj(source, copy)


def remove(path: Any) -> None:
    """A file, a link or a whole folder, if it is there."""
    if isinstance(path, Path):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
    elif is_object_store(path):
        _for_each(path.fs.rm_file, path.fs.find(path.path))
    elif path.is_dir():
        for each in list(path.iterdir()):
            remove(each)
        with suppress(FileNotFoundError):  # Some drivers drop a folder with its last file.
            path.fs.rmdir(path.path)
    elif path.exists():
        path.fs.rm_file(path.path)


def _for_each(request: Callable[..., object], *arguments: list[str], at_once: int = 32) -> None:
    """Requests to a store mostly wait, so many are sent at once."""
    with ThreadPoolExecutor(at_once) as pool:
        list(pool.map(request, *arguments))
