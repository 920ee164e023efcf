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

    installed = discovery.plugins()
    chosen = [found for found in installed if plugin in (None, found.name, found.distribution)]
    names = ", ".join(found.name for found in installed)
    require(bool(chosen), "PLUGIN", plugin, f"one that is installed ({names})")
    failures = 0
    for found in chosen:
        if found.error:
            failures += 1
            typer.secho(f"FAIL {found.name} ({found.distribution}): {found.error}", fg="red")
        for record in found.records:
            name = f"{found.name}:{record.name}"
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

    if kind == "task":
        from mcr_core.stacking.task import Task

        task = find(kind, name)
        if not (isinstance(task, type) and issubclass(task, Task)):
            raise ContractError("It must be a subclass of Task.")
        return " (only its class: it needs its domain's data)"
    if kind != "command":
        check_component(kind, name)
        return "" if find(kind, name).example_shape else " (settings only: it has no example_shape)"
    command = find(kind, name)
    app = typer.Typer()
    try:
        app.command()(command)
        typer.main.get_command(app)
    except Exception as error:
        raise ContractError(f"It must be a function that typer can call ({error}).") from error
    return ""
