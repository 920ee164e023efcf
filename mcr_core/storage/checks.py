"""Refuse now the outputs that would fail, or replace something, after minutes of fitting."""

from collections.abc import Hashable, Iterable
from pathlib import Path

from mcr_core.errors import MCRError
from mcr_core.storage.atomic import CLAIMED
from mcr_core.storage.permissions import is_read_only


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None] = ()) -> None:
    """Refuse now the files that would fail, or overwrite another, after minutes of fitting.

    A command uses `OutputClaim`, which also locks them.
    """
    taken = {identity(path) for path in inputs if path}
    for path in filter(None, outputs):
        if path.resolve() in CLAIMED.get():
            continue
        if identity(path) in taken:
            raise named_twice(path)
        check_file(path)
        if is_read_only(path):
            raise MCRError(f"{path} is read-only. Choose another name, or make it writable.")
        taken.add(identity(path))


def check_new_folder(path: Path) -> None:
    """Refuse now a folder of results that could not be written, or would replace something.

    Parameters
    ----------
    path : path
    """
    if is_occupied(path):
        raise MCRError(f"{path} exists, and a folder is never replaced. Remove it, or rename one.")
    check_parent(path)


def is_occupied(path: Path) -> bool:
    return path.exists() and (not path.is_dir() or any(path.iterdir()))


def identity(path: Path) -> Hashable:
    """Equal for two names of one file, be they symbolic or hard links."""
    if isinstance(path, Path) and path.exists() and (status := path.stat()).st_ino:
        return status.st_dev, status.st_ino
    return str(path.resolve()).rstrip("/")


def named_twice(path: Path) -> MCRError:
    return MCRError(f"{path} is named twice, and would be overwritten. Rename one.")


def check_file(path: Path) -> None:
    is_special = path.exists() and not path.is_file()
    if is_special or (isinstance(path, Path) and not path.resolve().parent.is_dir()):
        raise MCRError(f"{path} is not a file in a folder that exists. Check the path.")
    check_parent(path)


def check_parent(path: Path) -> None:
    if not isinstance(path, Path):  # A URL's folders need not exist.
        return
    if not (parent := path.resolve().parent).is_dir():
        raise MCRError(f"Cannot write {path}: create the folder {parent} first.")
    if is_read_only(parent):
        raise MCRError(f"Cannot write {path}: the folder {parent} is read-only. Choose another.")


def check_open_folder(path: Path) -> None:
    """One that files are added to. It is made, with its parents, if it does not exist."""
    if not isinstance(path, Path):
        return
    nearest = next(each for each in (path.resolve(), *path.resolve().parents) if each.exists())
    if not nearest.is_dir():
        raise MCRError(f"Cannot write in {path}: {nearest} is a file. Name a folder.")
    if is_read_only(nearest):
        raise MCRError(f"Cannot write in {path}: {nearest} is read-only. Choose another folder.")
