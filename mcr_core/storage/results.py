"""An output with the files that are named after it, such as its draws. They change together."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from mcr_core.storage.atomic import atomic_path, put
from mcr_core.storage.locations import files_in, relative_name, remove, version
from mcr_core.storage.permissions import folder_for_notes


def draw_paths(path: Path, count: int) -> list[Path]:
    """The names of an output's draws.

    Parameters
    ----------
    path : path
    count : int

    Examples
    --------
    >>> [path.name for path in draw_paths(Path("filled.csv.gz"), 10)[8:]]
    ['filled.draw-09.csv.gz', 'filled.draw-10.csv.gz']
    """
    digits = len(str(count))
    return [_labelled(path, f"draw-{number:0{digits}}") for number in range(1, count + 1)]


def limit_paths(path: Path) -> list[Path]:
    """The names of an output's lower and upper limits, as in filled.lower.npy."""
    return [_labelled(path, "lower"), _labelled(path, "upper")]


def _labelled(path: Path, label: str) -> Path:
    stem, suffix = _split(path)
    return path.with_name(f"{stem}.{label}{suffix}")


def existing_draws(outputs: Sequence[Path]) -> list[Path]:
    """All that is named as a draw of one of the outputs, whatever its number of digits."""
    wanted = {(output.parent, *_split(output)) for output in outputs}
    found = []
    for folder in {output.parent for output in outputs}:
        if not folder.is_dir():
            continue
        for path in folder.iterdir():
            match = re.fullmatch(r"(.*)\.draw-[0-9]+(.*)", path.name)
            if match and (folder, *match.groups()) in wanted:
                found.append(path)
    return sorted(found)


def _split(path: Path) -> tuple[str, str]:
    n_suffixes = 2 if path.suffix.lower() == ".gz" else 1
    suffix = "".join(path.suffixes[-n_suffixes:])
    return path.name.removesuffix(suffix), suffix


@dataclass
class ResultSet:
    """A hidden list beside the output tells the files that a run wrote from the user's own."""

    output: Path
    derived: Sequence[Path]  #: what this run writes, under names that the user did not give
    stale: Sequence[Path]  #: what an earlier run left, and must not stay beside the new results
    confirm: Callable[[], None]  #: raises if the output is no longer this run's to replace
    #: The finished files that wait for the others, by their targets.
    waiting: dict[Path, Path] = field(default_factory=dict)

    def is_ours(self, path: Path) -> bool:
        """Whether an earlier run wrote it, and it has not changed since."""
        return self.is_unfinished(path) or self._listed.get(self._key(path)) == _stamp(path)

    def is_unfinished(self, path: Path) -> bool:
        """Whether a run was killed while it put this in place."""
        return self._listed.get(self._key(path)) == ""

    @contextmanager
    def replacing(self, unfinished: Sequence[Path] = ()) -> Iterator[None]:
        """Remove what is stale, and list what the block writes.

        `unfinished` are other paths that the block cannot put in place in one step.
        """
        self.confirm()
        for path in self.stale:
            remove(path)
            self._listed.pop(self._key(path), None)
        self._listed.update(dict.fromkeys(map(self._key, [*self.derived, *unfinished]), ""))
        self._save()
        try:
            yield
            for path in unfinished:
                del self._listed[self._key(path)]
        finally:
            for path in self.derived:
                del self._listed[self._key(path)]
                if path.exists():
                    self._listed[self._key(path)] = _stamp(path)
            self._save()

    def wait(self, folder: Path, finished: Path, target: Path) -> None:
        """Keep a finished file in `folder`. The last one puts them all in place."""
        place = self.waiting.setdefault(target, folder / str(len(self.waiting)))
        finished.replace(place)
        if len(self.waiting) > len(self.derived):
            self.publish()

    def publish(self) -> None:
        """Put the waiting files in place."""
        if self.waiting:
            with self.replacing():
                while self.waiting:
                    target, finished = self.waiting.popitem()
                    put(finished, target)

    @cached_property
    def _file(self) -> Path:
        output = self.output.resolve() if self.output.is_dir() else self.output.absolute()
        return folder_for_notes(output) / f".{output.name}.written"

    @cached_property
    def _listed(self) -> dict[str, str]:
        """A stamp for each file. With no list, or a damaged one, nothing is ours."""
        try:
            return dict(json.loads(self._file.read_bytes()))
        except (OSError, TypeError, ValueError):
            return {}

    def _key(self, path: Path) -> str:
        """The same wherever the output's folder is moved to."""
        if self.output in path.parents:
            return f"/{relative_name(path, self.output)}"
        return path.name

    def _save(self) -> None:
        """A list that cannot be saved only makes the next run ask for --overwrite."""
        with suppress(OSError):
            if not self._listed:
                remove(self._file)
                return
            with atomic_path(self._file) as scratch:
                scratch.write_text(json.dumps(self._listed), "utf-8")


def _stamp(path: Path) -> str:
    """From sizes and times, since the draws of a large table are too much to read again."""
    files = files_in(path) if path.is_dir() else [path]
    versions = [(file.name, version(file)) for file in files if file.exists()]
    return hashlib.sha256(repr(versions).encode()).hexdigest()[:16]
