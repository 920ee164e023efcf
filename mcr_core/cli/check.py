"""`mcr check`."""

from typing import Annotated

import typer

from mcr_core.errors import MCRError, require
from mcr_core.registry import discovery
from mcr_core.registry.lookup import find


def check(
    plugin: Annotated[str | None, typer.Argument(help="By default, every plugin.")] = None,
) -> None:
    """Load a plugin's components, and try each against the contract of its interface."""
    from mcr_core.testing import ContractError  # imports torch, which --help must not

    chosen = [p for p in discovery.plugins() if plugin in (None, p.name, p.distribution)]
    names = ", ".join(p.name for p in discovery.plugins())
    require(bool(chosen), "PLUGIN", plugin, f"one that is installed ({names})")
    failures = 0
    for each in chosen:
        if each.error:
            failures += 1
            typer.secho(f"FAIL {each.name} ({each.distribution}): {each.error}", fg="red")
        for record in each.records:
            name = f"{each.name}:{record.name}"
            try:
                typer.echo(f"ok   {record.kind} {name}{_checked(record.kind, name)}")
            except (ContractError, MCRError) as error:
                failures += 1
                typer.secho(f"FAIL {record.kind} {name}: {error}", fg="red")
    if failures:
        raise MCRError(f"{failures} failed. Each line above that begins with FAIL says why.")


def _checked(kind: str, name: str) -> str:
    """A remark on what could not be tried."""
    from mcr_core.testing import ContractError, check_component

    if kind != "command":
        check_component(kind, name)
        return "" if find(kind, name).example_shape else " (settings only: it has no example_shape)"
    command, app = find(kind, name), typer.Typer()
    try:
        app.command()(command)
        typer.main.get_command(app)
    except Exception as error:
        raise ContractError(f"It must be a function that typer can call ({error}).") from error
    return ""
