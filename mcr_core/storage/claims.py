"""A command's hold on its outputs, from before the work until after it."""

import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Self, TypeVar

from mcr_core.errors import MCRError, listed
from mcr_core.storage.atomic import CLAIMED, DISCARDING, Placer, put, scratch_folder
from mcr_core.storage.locations import files_in, identity, is_url, relative_name
from mcr_core.storage.locks import lock
from mcr_core.storage.permissions import (
    ACCESS,
    Access,
    check_open_folder,
    check_parent,
    is_read_only,
    make_folder,
)
from mcr_core.storage.results import ResultSet, draw_paths, existing_draws, limit_paths

T = TypeVar("T")
NameTest = Callable[[str], object]
ACTIVE: "ContextVar[OutputClaim | None]" = ContextVar("claim", default=None)


class OutputClaim(ExitStack):
    """Check and lock a command's outputs before its work. Add them inside the `with` block.

    What the block writes through `atomic_path` or a `Runner` is no more open than the
    inputs. A writable file that the user named is replaced, and so are the draws of an earlier
    run. Anything else in the way is refused.

    Parameters
    ----------
    inputs : list of paths
        The files and folders that the command reads. None is skipped, here and in the methods.
    overwrite : bool
        Also replace read-only files, the data, a folder of results, and draws of unknown origin.
    within : list of paths
        Folders of which only some files are inputs. Their own modes count too.

    Examples
    --------
    >>> from mcr_core import atomic_path
    >>> with OutputClaim([Path("data.txt")]) as claim:
    ...     claim.add_result(Path("filled.txt"))
    ...     with atomic_path("filled.txt") as scratch:
    ...         _ = scratch.write_text("done")
    """

    def __init__(
        self, inputs: Iterable[Path | None], overwrite: bool = False, within: Iterable[Path] = ()
    ) -> None:
        super().__init__()
        self._inputs = list(filter(None, inputs))
        self._overwrite = overwrite
        self._within = list(within)
        self._read: set[Hashable] = set()
        self._written: set[Hashable] = set()
        self._places: list[Path] = []
        self._placers: dict[Path, Placer] = {}
        self._folders: dict[Path, ResultSet] = {}

    def __enter__(self) -> Self:
        paths = [path for source in self._inputs for path in _with_contents(source)]
        self._read = {identity(path) for path in paths}
        local = [path for path in (*paths, *self._within) if not is_url(path) and path.exists()]
        self._set(ACCESS, Access.of(path.stat() for path in local))
        self._set(CLAIMED, self._placers)
        self._set(ACTIVE, self)
        return self

    def add_files(self, *paths: Path | None) -> None:
        """Files that the user named, such as a model or a report."""
        for path in filter(None, paths):
            self._add_file(path)
            self._lock(path)

    def add_checkpoints(self, folder: Path | None) -> None:
        """The folder for `checkpoints`, which takes its own lock."""
        if folder:
            check_open_folder(folder)
            self._add_place(folder)

    def add_result(
        self, path: Path, n_draws: int = 0, data: Path | None = None, limits: bool = False
    ) -> None:
        """The main file, which `overwrite` allows to be `data`.

        It appears together with its draws, and with the two files of its `limits` if it has them.
        """
        if data and identity(path) == identity(data):
            if not self._overwrite:
                raise MCRError(
                    f"{path} is named twice: it is the input, and would be overwritten. Choose "
                    "another name, or add --overwrite and lose the places of the gaps."
                )
            self._read.remove(identity(data))
        self._add_file(path)
        derived = draw_paths(path, n_draws) + (limit_paths(path) if limits else [])
        for file in derived:
            _check_file(file)
        confirm = self._lock(path)
        stale = [draw for draw in existing_draws([path]) if draw not in derived]
        results = ResultSet(path, derived, stale, confirm)
        if not limits:
            stale += [file for file in limit_paths(path) if file.exists() and results.is_ours(file)]
        self._add_derived(results)
        targets = [file.resolve() for file in (path, *derived)]
        # Links may lead to other drives, and each file must wait on its own.
        for parent, beside in groupby(targets, lambda target: target.parent):
            wait = partial(results.wait, self.enter_context(scratch_folder(parent)))
            self._placers.update(dict.fromkeys(beside, wait))
        self.push(lambda failure, *_: None if failure else results.publish())

    def add_new_folder(
        self, path: Path, n_draws: int = 0, is_result: NameTest | None = None
    ) -> None:
        """A folder for `Runner.resuming`, and one beside it for each draw.

        `overwrite` replaces a folder only if `is_result` holds for the name of each file in it.
        """
        check_parent(path)
        self._add_place(path, is_new_folder=True)
        confirm_lock = self._lock(path)
        folder = path.resolve()

        def confirm() -> None:
            confirm_lock()
            if _is_occupied(folder) and not results.is_unfinished(folder):
                self._check_replaceable(path, is_result)
                if not self._overwrite:
                    raise MCRError(
                        f"{path} exists, and a folder is never replaced by default. Remove it, "
                        "choose another name, or add --overwrite."
                    )

        results = ResultSet(folder, draw_paths(folder, n_draws), existing_draws([folder]), confirm)
        confirm()
        self._written.add(identity(path))
        self._add_derived(results, is_result)
        self._folders[folder] = results

    def add_open_folder(
        self, folder: Path, paths: Sequence[Path]
    ) -> Callable[[], AbstractContextManager[None]]:
        """A folder that may hold other files, and that gets these `paths`, one by one.

        Write them inside the block that the returned function opens. It removes their old draws.
        """
        check_open_folder(folder)
        if not is_url(folder):
            make_folder(folder)
        for subfolder in {path.parent for path in paths}:
            check_open_folder(subfolder)
        confirm = self._lock(folder)
        results = ResultSet(folder, paths, existing_draws(paths), confirm)
        self._add_derived(results)

        @contextmanager
        def writing() -> Iterator[None]:
            for subfolder in {path.parent for path in paths}:
                make_folder(subfolder)
            with nullcontext() if DISCARDING.get() else results.replacing():
                yield

        return writing

    def _add_file(self, path: Path) -> None:
        self._take(path)
        _check_file(path)
        self._check_writable(path)
        self._add_place(path)

    def _add_derived(self, results: ResultSet, is_result: NameTest | None = None) -> None:
        """Check the files that the user did not name, but that the run replaces or removes."""
        unknown = []
        for path in dict.fromkeys([*results.derived, *results.stale]):
            if identity(path) in self._read:
                raise MCRError(
                    f"Writing {results.output} would overwrite {path}, or remove it, and it is an "
                    "input. Choose another output."
                )
            self._take(path)
            if path.exists() and not results.is_ours(path):
                unknown.append(path)
                if path.is_dir():
                    self._check_replaceable(path, is_result)
            self._check_writable(path)
        if unknown and not self._overwrite:
            raise MCRError(
                f"Writing {results.output} would replace or remove {listed(unknown, 3)}, which MCR "
                "cannot tell from your own files. Move them, choose another output, or add "
                "--overwrite."
            )

    def _take(self, path: Path) -> None:
        key = identity(path)
        if key in self._read or key in self._written:
            raise _named_twice(path)
        self._written.add(key)
        self._placers[path.resolve()] = put

    def _add_place(self, path: Path, is_new_folder: bool = False) -> None:
        """A new folder appears last, in one step, so no other output can be in it."""
        place = path.resolve()
        pairs = [(place, folder) for folder in self._folders]
        if is_new_folder:
            pairs += [(other, place) for other in self._places]
        for inner, folder in pairs:
            if folder in (inner, *inner.parents):
                raise MCRError(f"The folder {folder} is made last. Put {inner} outside it.")
        self._places.append(place)

    def _check_writable(self, path: Path) -> None:
        if is_read_only(path) and not self._overwrite:
            raise MCRError(f"{path} is read-only. Choose another name, or add --overwrite.")

    def _check_replaceable(self, folder: Path, is_result: NameTest | None) -> None:
        if not folder.is_dir():
            raise MCRError(f"{folder} is a file, and the output is a folder. Choose another name.")
        for file in files_in(folder):
            is_input = identity(file) in self._read
            if is_input or not (is_result and is_result(relative_name(file, folder))):
                kind = "an input" if is_input else "no result of this command"
                raise MCRError(
                    f"{folder} is never replaced, since it holds {file.name}, which is {kind}. "
                    "Choose another name."
                )

    def _lock(self, path: Path) -> Callable[[], None]:
        return (lambda: None) if DISCARDING.get() else self.enter_context(lock(path))

    def _set(self, variable: ContextVar[T], value: T) -> None:
        self.callback(variable.reset, variable.set(value))


@contextmanager
def claimed_folder(path: Path, inputs: Sequence[Path]) -> Iterator[ResultSet]:
    """The running command's claim to a new folder, or else one for this block."""
    claim = ACTIVE.get()
    if claim and path.resolve() in claim._folders:
        yield claim._folders.pop(path.resolve())
        return
    check_new_folder(path)
    with OutputClaim(inputs) as claim:
        confirm_lock = claim._lock(path)

        def confirm() -> None:
            confirm_lock()
            check_new_folder(path)

        # Nothing says what the block writes, so any draws beside the folder are left alone.
        yield ResultSet(path.resolve(), [], [], confirm)


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None] = ()) -> None:
    """Refuse now the files that would fail, or overwrite another, after minutes of fitting.

    A command uses `OutputClaim`, which also locks them.
    """
    taken = {identity(path) for path in inputs if path}
    for path in filter(None, outputs):
        if path.resolve() in CLAIMED.get():
            continue
        if identity(path) in taken:
            raise _named_twice(path)
        _check_file(path)
        if is_read_only(path):
            raise MCRError(f"{path} is read-only. Choose another name, or make it writable.")
        taken.add(identity(path))


def check_new_folder(path: Path) -> None:
    """Refuse now a folder of results that could not be written, or would replace something.

    Parameters
    ----------
    path : path
    """
    if _is_occupied(path):
        raise MCRError(f"{path} exists, and a folder is never replaced. Remove it, or rename one.")
    check_parent(path)


def _check_file(path: Path) -> None:
    is_special = path.exists() and not path.is_file()
    if is_special or not (is_url(path) or path.resolve().parent.is_dir()):
        raise MCRError(f"{path} is not a file in a folder that exists. Check the path.")
    check_parent(path)


def _is_occupied(path: Path) -> bool:
    return path.exists() and (not path.is_dir() or any(path.iterdir()))


def _named_twice(path: Path) -> MCRError:
    return MCRError(f"{path} is named twice, and would be overwritten. Rename one.")


def _with_contents(path: Path) -> Iterator[Path]:
    """Hidden files, such as those that a file manager leaves, are no part of the data."""
    yield path
    if not is_url(path):
        for top, folders, names in os.walk(path):
            folders[:] = [name for name in folders if not name.startswith(".")]
            yield from (Path(top, name) for name in (*folders, *names) if not name.startswith("."))
