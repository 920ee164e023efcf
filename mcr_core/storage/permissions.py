"""Who may read an output, and whether a place may be written to."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from mcr_core.errors import MCRError
from mcr_core.storage.locations import is_url

GROUP = stat.S_IRWXG
OTHERS = stat.S_IRWXO
WRITE = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH
#: A mode has three bits for each class of user, so this shift turns others' into the group's.
CLASS_BITS = 3


@dataclass(frozen=True)
class Access:
    """What users other than the owner may do with every one of some inputs."""

    bits: int = GROUP | OTHERS
    groups: frozenset[int] = frozenset()  #: those that the inputs belong to

    @classmethod
    def of(cls, statuses: Iterable[os.stat_result]) -> "Access":
        bits = GROUP | OTHERS
        groups = set()
        for status in statuses:
            bits &= _granted(status.st_mode)
            groups.add(status.st_gid)
        return cls(bits, frozenset(groups))

    def withheld(self, group: int) -> int:
        """The bits that a file of this group must not have."""
        bits = self.bits
        if self.groups - {group}:  # To the inputs, its members are just other users.
            bits &= OTHERS | (bits & OTHERS) << CLASS_BITS
        return (GROUP | OTHERS) & ~bits


def _granted(mode: int) -> int:
    """Who can read a file may enter a folder of its results. Who cannot enter one gets nothing."""
    if stat.S_ISDIR(mode):
        for_group = GROUP if mode & stat.S_IXGRP else 0
        for_others = OTHERS if mode & stat.S_IXOTH else 0
        return for_group | for_others
    for_group = stat.S_IXGRP if mode & stat.S_IRGRP else 0
    for_others = stat.S_IXOTH if mode & stat.S_IROTH else 0
    return mode | for_group | for_others


#: That of the running command's inputs.
ACCESS: ContextVar[Access | None] = ContextVar("access", default=None)


def restrict(path: Path) -> None:
    """Make a file or a folder no more open than the running command's inputs."""
    access = ACCESS.get()
    if access is None or is_url(path):
        return
    status = path.stat()
    excess = status.st_mode & access.withheld(status.st_gid)
    if excess:
        with suppress(PermissionError):  # A drive with no modes, such as FAT, refuses.
            path.chmod(stat.S_IMODE(status.st_mode) & ~excess)


def make_folder(path: Path) -> None:
    """Make a folder and its parents. Those that are new are restricted."""
    new = [] if is_url(path) else [level for level in (path, *path.parents) if not level.exists()]
    path.mkdir(parents=True, exist_ok=True)
    for folder in new:
        restrict(folder)


def is_read_only(path: Path) -> bool:
    """Also by its mode, which says what the owner meant even where the system lets root write."""
    if is_url(path) or not path.exists():
        return False
    return not (path.stat().st_mode & WRITE and os.access(path, os.W_OK))


def folder_for_notes(path: Path) -> Path:
    """Where the hidden files about an output go: beside it, unless it is a mounted folder, say."""
    return path if is_read_only(path.parent) and path.is_dir() else path.parent


def check_parent(path: Path) -> None:
    """Refuse a path whose folder is missing or read-only. A URL's folders need not exist."""
    if is_url(path):
        return
    parent = path.resolve().parent
    if not parent.is_dir():
        raise MCRError(f"Cannot write {path}: create the folder {parent} first.")
    if is_read_only(parent):
        raise MCRError(f"Cannot write {path}: the folder {parent} is read-only. Choose another.")


def check_open_folder(path: Path) -> None:
    """Refuse a folder that files could not be added to. It need not exist yet."""
    if is_url(path):
        return
    nearest = next(level for level in (path.resolve(), *path.resolve().parents) if level.exists())
    if not nearest.is_dir():
        raise MCRError(f"Cannot write in {path}: {nearest} is a file. Name a folder.")
    if is_read_only(nearest):
        raise MCRError(f"Cannot write in {path}: {nearest} is read-only. Choose another folder.")
