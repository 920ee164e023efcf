"""What every plugin's commands share."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import typer

from mcr_core.errors import MCRWarning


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
