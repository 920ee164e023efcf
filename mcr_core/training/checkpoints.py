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

from mcr_core.errors import MCRError, MCRWarning, require
from mcr_core.runtime.distributed import is_follower
from mcr_core.storage.locks import lock
from mcr_core.storage.permissions import check_open_folder, make_folder
from mcr_core.storage.saving import digest, load, save
from mcr_core.storage.state import State, pack


@dataclass
class CheckpointFolder:
    """The folder of a `checkpoints` block, and what has been written there."""

    path: Path
    seconds: float  #: between saves
    last_written: float = field(default_factory=time.monotonic)
    files: set[Path] = field(default_factory=set)

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self.last_written >= self.seconds


ACTIVE: ContextVar[CheckpointFolder | None] = ContextVar("checkpoints", default=None)


@dataclass(frozen=True)
class Checkpoint:
    """One run's file in the folder of `checkpoints`. Any training loop can use one.

    Examples
    --------
    >>> with checkpoints("progress"):
    ...     checkpoint = Checkpoint.of({"seed": 0})
    ...     checkpoint.write({"epoch": 3})
    ...     checkpoint.read(), Checkpoint.of({"seed": 1}).read()
    ({'epoch': 3}, {})
    """

    _folder: CheckpointFolder
    _file: Path

    @classmethod
    def of(cls, run: object) -> "Checkpoint | None":
        """The checkpoint of a run, or None outside a `checkpoints` block.

        Parameters
        ----------
        run : arrays and plain values
            All that decides the run's result: its data, settings and seed.
        """
        folder = ACTIVE.get()
        if folder is None:
            return None
        # The file is named after a hash of the run, so that no other run resumes from it.
        arrays: State = {}
        text = repr(pack(run, arrays)) + digest(arrays)
        file = folder.path / f"{hashlib.sha256(text.encode()).hexdigest()[:16]}.checkpoint"
        folder.files.add(file)
        return cls(folder, file)

    @property
    def is_due(self) -> bool:
        """Whether it is time to write again."""
        return self._folder.is_due

    def read(self) -> State:
        """The state that was last written; empty for a new run."""
        if not self._file.exists():
            return {}
        try:
            return load(self._file)
        except MCRError:
            message = f"The checkpoint {self._file} is damaged, so its training starts again."
            warnings.warn(message, MCRWarning, stacklevel=2)
            return {}

    def write(self, state: State) -> None:
        """Replace the file, whole or not at all.

        Parameters
        ----------
        state : dict
            Of arrays, tensors, plain values and components.
        """
        save(state, self._file)
        self._folder.last_written = time.monotonic()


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
    path = Path(folder)
    require(not path.is_file(), "The place for checkpoints", str(folder), "a folder")
    check_open_folder(path)
    make_folder(path)
    outer = ACTIVE.get()
    is_held = outer is not None and outer.path.resolve() == path.resolve()
    # Under torchrun the first process writes for all.
    with nullcontext() if is_held or is_follower() else lock(path / "checkpoints", shown=path):
        active = CheckpointFolder(path, seconds)
        token = ACTIVE.set(active)
        try:
            yield
        finally:
            ACTIVE.reset(token)
        for file in active.files:
            file.unlink(missing_ok=True)
