"""Checkpoints, so that a program that was stopped and is run again loses little training."""

import hashlib
import os
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mcr_core.errors import MCRError, MCRWarning, require
from mcr_core.runtime.distributed import is_follower
from mcr_core.storage.checks import check_open_folder
from mcr_core.storage.locks import lock
from mcr_core.storage.permissions import make_folder
from mcr_core.storage.saving import digest, load, save
from mcr_core.storage.state import State, pack


@dataclass
class Folder:
    path: Path
    seconds: float
    written: float = field(default_factory=time.monotonic)
    used: set[Path] = field(default_factory=set)

    def file_for(self, run: Any) -> Path:
        """A file named after all that decides a run's result, so no other run resumes from it."""
        arrays: dict[str, Any] = {}
        text = repr(pack(run, arrays)) + digest(arrays)
        file = self.path / f"{hashlib.sha256(text.encode()).hexdigest()[:16]}.checkpoint"
        self.used.add(file)
        return file

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self.written >= self.seconds

    def read(self, file: Path) -> State:
        if not file.exists():
            return {}
        try:
            return load(file)
        except MCRError:
            message = f"The checkpoint {file} is damaged, so that network is trained afresh."
            warnings.warn(message, MCRWarning, stacklevel=2)
            return {}

    def write(self, file: Path, state: State) -> None:
        save(state, file)
        self.written = time.monotonic()


ACTIVE: ContextVar[Folder | None] = ContextVar("checkpoints", default=None)


@dataclass(frozen=True)
class Checkpoint:
    """One run's file in the folder of `checkpoints`, for a loop that is not the Trainer's.

    Examples
    --------
    >>> with checkpoints("progress"):
    ...     checkpoint = Checkpoint.of({"seed": 0})
    ...     checkpoint.write({"epoch": 3})
    ...     checkpoint.read(), Checkpoint.of({"seed": 1}).read()
    ({'epoch': 3}, {})
    """

    _folder: Folder
    _file: Path

    @classmethod
    def of(cls, run: Any) -> "Checkpoint | None":
        """None outside a `checkpoints` block.

        Parameters
        ----------
        run : arrays and plain values
            All that decides the run's result: its data, settings and seed.
        """
        folder = ACTIVE.get()
        return cls(folder, folder.file_for(run)) if folder else None

    @property
    def is_due(self) -> bool:
        return self._folder.is_due

    def read(self) -> State:
        """The state that was last written; empty for a new run."""
        return self._folder.read(self._file)

    def write(self, state: State) -> None:
        """Replace the file, whole or not at all.

        Parameters
        ----------
        state : dict
            Of arrays, tensors, plain values and components.
        """
        self._folder.write(self._file, state)


@contextmanager
def checkpoints(folder: str | os.PathLike[str] | None, seconds: float = 20) -> Iterator[None]:
    """Inside the block, every Trainer saves its state, from time to time and at its end.

    Run the same code again, with the same seed, and training goes on from there to the result of
    an unbroken run. The files are removed once the block succeeds. A second run that uses the
    folder at the same time is refused.

    Parameters
    ----------
    folder : path-like or None
        None does nothing.
    seconds : float
        Between saves.

    Examples
    --------
    >>> from mcr_core import MCRImputer
    >>> rows = [[0, 1], [1, 2], [0, None], [1, None]] * 9
    >>> with checkpoints("progress"):
    ...     model = MCRImputer(max_steps=5, random_state=0).fit(rows)
    """
    if folder is None:
        yield
        return
    require(not Path(folder).is_file(), "The place for checkpoints", str(folder), "a folder")
    path = Path(folder)
    check_open_folder(path)
    make_folder(path)
    outer = ACTIVE.get()
    is_held = outer is not None and outer.path.resolve() == path.resolve()
    # Under torchrun the first process writes for all.
    with nullcontext() if is_held or is_follower() else lock(path / "checkpoints", shown=path):
        token = ACTIVE.set(active := Folder(path, seconds))
        try:
            yield
        finally:
            ACTIVE.reset(token)
        for file in active.used:
            file.unlink(missing_ok=True)
