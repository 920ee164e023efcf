"""The one check of finished parts: a part's record holds its result and its files' checksums."""

import hashlib
import json
import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from mcr_core.storage.locations import is_url, key_of

_FILES: ContextVar[list[Path] | None] = ContextVar("files of the part", default=None)
PartOutcome = tuple[Any, list[str]]  # a part's result, and its warnings


def record_file(path: Path) -> None:
    """Say that the part that a `Runner` is writing made this file. `atomic_path` does so itself.

    A second run does the part again if the file is then missing or changed.

    Parameters
    ----------
    path : path
        On the same drive or store as the output.
    """
    files = _FILES.get()
    if files is not None:
        files.append(path)


@contextmanager
def recorded_files() -> Iterator[list[Path]]:
    files: list[Path] = []
    token = _FILES.set(files)
    try:
        yield files
    finally:
        _FILES.reset(token)


def write_record(record: Path, outcome: PartOutcome, files: list[Path]) -> None:
    checksums = {_name(file, record.parent): _checksum(file) for file in files}
    content = json.dumps([outcome, checksums]).encode()
    record.write_bytes(hashlib.sha256(content).hexdigest().encode() + b"\n" + content)


def read_record(record: Path) -> PartOutcome | None:
    """None if the record, or any file that it lists, is missing or not as it was written."""
    try:
        checksum, _, content = record.read_bytes().partition(b"\n")
        if hashlib.sha256(content).hexdigest().encode() != checksum:
            return None
        outcome, checksums = json.loads(content)
        for name, expected in checksums.items():
            if _checksum(_file(name, record.parent)) != expected:
                return None
    except FileNotFoundError:
        return None
    return outcome


def _name(file: Path, folder: Path) -> str:
    if is_url(file):
        return posixpath.relpath(f"/{key_of(file)}", f"/{key_of(folder)}")
    return os.path.relpath(file.resolve(), folder.resolve())


def _file(name: str, folder: Path) -> Path:
    """An object store would take ".." for a name."""
    folder = folder.resolve()
    for part in Path(name).parts:
        folder = folder.parent if part == ".." else folder / part
    return folder


def _checksum(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
