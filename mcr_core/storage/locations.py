"""Paths that may be URLs, and folders of results that a second run can finish."""

import hashlib
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mcr_core.errors import MCRError
from mcr_core.runtime.cluster import optional
from mcr_core.storage.atomic import WriteError

UNFINISHED, JOB = ".unfinished", "job"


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
        path.fs.get(path.path, str(Path(folder, path.name)), recursive=True)
        yield Path(folder, path.name)


@contextmanager
def resumable_folder(path: Path, inputs: Iterable[Path], settings: Any) -> Iterator[Path]:
    """Yield a working folder. If the block succeeds, its subfolder named as `path` becomes that.

    If it fails or is killed the folder stays, as `path` plus ".unfinished", and the same job finds
    it as it was. Give it to `map_parts` as the `records`. Any other job starts it afresh.

    Parameters
    ----------
    path : path
        It must not exist yet. Other subfolders are moved beside it, unless their names begin
        with a dot.
    inputs : list of paths
        The files that the job reads. It is another job if one's size or time changes.
    settings : object
        All else that decides the result, with a `repr` that says so.

    Examples
    --------
    >>> with resumable_folder(Path("out"), [], settings=1) as work:
    ...     _ = (work / "out" / "part-0.txt").write_text("done")
    >>> [path.name for path in Path("out").iterdir()]
    ['part-0.txt']
    """
    check_new_folder(path)
    path = path.resolve() if isinstance(path, Path) else path  # workers have their own directories
    work = path.with_name(path.name + UNFINISHED)
    job = hashlib.sha256(repr([settings, *map(_version, inputs)]).encode()).hexdigest()
    if not (work / JOB).exists():
        check_new_folder(work)
    elif (work / JOB).read_text() != job:
        _remove(work)
    if not _is_object_store(work):  # There, this would only make a mistyped bucket.
        (work / path.name).mkdir(parents=True, exist_ok=True)
    try:
        (work / JOB).write_text(job)
    except OSError as error:
        raise WriteError(
            f"Cannot write {path} ({error}). Check the place, or choose another."
        ) from error
    yield work
    if remote := getattr(work, "fs", None):
        remote.invalidate_cache()  # Its listings lack what the workers wrote.
    results = [
        each
        for each in work.iterdir()
        if each.is_dir() and (each.name == path.name or each.name[0] != ".")
    ]
    for result in sorted(results, key=lambda each: each.name == path.name):
        _move(result, path.with_name(result.name))
    _remove(work)


def check_new_folder(path: Path) -> None:
    """Refuse now a folder of results that could not be written, or would replace something.

    Parameters
    ----------
    path : path
    """
    if path.exists() and (path.is_file() or any(path.iterdir())):
        raise MCRError(f"{path} exists, and a folder is never replaced. Remove it, or rename one.")
    if isinstance(path, Path) and not path.resolve().parent.is_dir():
        raise MCRError(f"Cannot write {path}: create the folder {path.resolve().parent} first.")


def _is_object_store(path: Any) -> bool:
    """Such as S3, which has no folders, but only names with slashes."""
    return hasattr(path, "fs") and path.fs.async_impl


def _version(path: Any) -> Any:
    if isinstance(path, Path):
        return str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns
    return str(path), path.fs.ukey(path.path)


def _move(source: Any, target: Any) -> None:
    if isinstance(source, Path):
        source.replace(target)
    elif _is_object_store(source):  # Its `mv` fails on folders within folders.
        files = source.fs.find(source.path)
        source.fs.copy(files, [target.path + name.removeprefix(source.path) for name in files])
    else:
        source.fs.mv(f"{source.path}/", target.path, recursive=True)


def _remove(folder: Any) -> None:
    if isinstance(folder, Path):
        shutil.rmtree(folder)
    else:
        folder.fs.rm(folder.path, recursive=True)
