"""The `mcr` command. Every subcommand comes from a plugin, and only the one asked for is loaded."""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from importlib.metadata import version
from io import StringIO
from typing import Annotated

import typer

from mcr_core.errors import MCRError
from mcr_core.registry.lookup import find, offered
from mcr_core.runtime.distributed import is_follower
from mcr_core.storage.atomic import DISCARDING

INTERRUPTED = 130  # the shell's status for a command that Ctrl-C ended


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"mcr {version('mcr-core')}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Fill missing blocks of data, and say how good the fills are."""


def _app(asked: str | None) -> typer.Typer:
    app = typer.Typer(
        callback=_options,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    commands = offered("command")
    offers = Counter(record.name for record in commands.values())
    for full, record in commands.items():
        name = record.name if offers[record.name] == 1 else full
        app.command(name, help=record.summary)(lambda: None)
    if asked:
        app.command(asked)(find("command", asked))
    return app


@contextmanager
def _first_process_speaks() -> Iterator[None]:
    """Under torchrun every process runs the command, and the first alone prints and writes."""
    if not is_follower():
        yield
        return
    DISCARDING.set(True)
    with redirect_stdout(StringIO()), redirect_stderr(StringIO()):
        yield


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    asked = arguments[0] if arguments and not arguments[0].startswith("-") else None
    try:
        with _first_process_speaks():
            _app(asked)(arguments, prog_name="mcr")
    except (MCRError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(1)
    except (KeyboardInterrupt, SystemExit) as stop:
        # typer turns a Ctrl-C within the command into this status, and says nothing.
        if isinstance(stop, SystemExit) and stop.code != INTERRUPTED:
            raise
        typer.echo("Interrupted.", err=True)
        sys.exit(INTERRUPTED)
