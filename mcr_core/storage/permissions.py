"""Who may read an output, and whether a file is meant to be written."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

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
        return GROUP * bool(mode & stat.S_IXGRP) | OTHERS * bool(mode & stat.S_IXOTH)
    for_group = stat.S_IXGRP * bool(mode & stat.S_IRGRP)
    for_others = stat.S_IXOTH * bool(mode & stat.S_IROTH)
    return mode | for_group | for_others


#: That of the running command's inputs.
ACCESS: ContextVar[Access | None] = ContextVar("access", default=None)


def restrict(path: Path) -> None:
    """Make a file or a folder no more open than the running command's inputs."""
    if (access := ACCESS.get()) is None or not isinstance(path, Path):
        return
    status = path.stat()
    if excess := status.st_mode & access.withheld(status.st_gid):
        with suppress(PermissionError):  # A drive with no modes, such as FAT, refuses.
            path.chmod(stat.S_IMODE(status.st_mode) & ~excess)


def make_folder(path: Path) -> None:
    """With its parents. Those that are new are restricted, and the others stay as they are."""
    new = [each for each in (path, *path.parents) if isinstance(each, Path) and not each.exists()]
    path.mkdir(parents=True, exist_ok=True)
    for folder in new:
        restrict(folder)


def is_read_only(path: Path) -> bool:
    """Also by its mode, which says what the owner meant even where the system lets root write."""
    if not (isinstance(path, Path) and path.exists()):
        return False
    return not (path.stat().st_mode & WRITE and os.access(path, os.W_OK))
