"""What every plugin's commands share."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import typer

from mcr_core.errors import MCRError, MCRWarning


@contextmanager
def closing_warnings() -> Iterator[Callable[[], list[str]]]:
    """Print the warnings last, once each and in plain words. Yield a way to list those so far."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", MCRWarning)

        def so_far() -> list[str]:
            return list(dict.fromkeys(str(warning.message) for warning in caught))

        try:
            yield so_far
        finally:
            for message in so_far():
                typer.secho(f"Warning: {message}", fg="yellow", err=True)


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None] = ()) -> None:
    """Refuse now the files that would fail, or overwrite another, after minutes of fitting."""
    taken = {path.resolve() for path in inputs if path}
    for path in filter(None, outputs):
        if path.resolve() in taken:
            raise MCRError(f"{path} is named twice, and would be overwritten. Rename one.")
        if path.is_dir() or (isinstance(path, Path) and not path.parent.is_dir()):
            raise MCRError(f"{path} is not a file in a folder that exists. Check the path.")
        taken.add(path.resolve())
