"""`mcr plugins`."""

import json
from collections import defaultdict
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import typer

from mcr_core.errors import require
from mcr_core.options import Json
from mcr_core.registry import discovery
from mcr_core.registry.catalogue import Extension, extensions
from mcr_core.registry.discovery import KINDS, Plugin


def plugins(
    words: Annotated[
        list[str] | None, typer.Argument(help="Show only what has all these words.")
    ] = None,
    kind: Annotated[str | None, typer.Option(help=f"One of {', '.join(KINDS)}.")] = None,
    index: Annotated[Path | None, typer.Option(help="A team's own index of extensions.")] = None,
    as_json: Json = False,
) -> None:
    """List the plugins that are installed, broken or available. Nothing gets installed."""
    wanted = kind and kind.lower()
    require(wanted is None or wanted in KINDS, "--kind", kind, f"one of {', '.join(KINDS)}")
    known = extensions(index)
    present = {plugin.name for plugin in discovery.plugins()}

    def matches(component_kind: str, *texts: str) -> bool:
        text = " ".join([component_kind, *texts]).casefold()
        return wanted in (None, component_kind) and all(w.casefold() in text for w in words or ())

    installed = []
    for plugin in discovery.plugins():
        about = (
            f"{plugin.name} {known[plugin.name].summary}" if plugin.name in known else plugin.name
        )
        records = tuple(r for r in plugin.records if matches(r.kind, r.name, r.summary, about))
        # A broken plugin may be why a search finds nothing, so it is always shown.
        if records or plugin.error or not (words or kind):
            defaults = {} if words or kind else plugin.default_candidates
            installed.append(replace(plugin, records=records, default_candidates=defaults))
    available = []
    for extension in known.values():
        about = f"{extension.name} {extension.summary}"
        offered = extension.components.items()
        is_wanted = any(matches(offered_kind, *names, about) for offered_kind, names in offered)
        if is_wanted and extension.name not in present:
            available.append(extension)
    if as_json:
        offers = [asdict(offer) | {"install": offer.install_command(known)} for offer in available]
        listing = {"installed": list(map(_entry, installed)), "available": offers}
        typer.echo(json.dumps(listing | {"clashes": _clashes()}, indent=2))
        return
    for plugin in installed:
        _show_installed(plugin)
    for clash in _clashes():
        typer.secho(f"Several plugins offer one name. Write {' or '.join(clash)}.", fg="yellow")
    for extension in available:
        _show_available(extension, known)
    if not installed and not available:
        typer.echo("Nothing matches. Run `mcr plugins` to see everything.")


def _entry(plugin: Plugin) -> dict[str, object]:
    entry = asdict(plugin)
    entry["components"] = [record._asdict() for record in entry.pop("records")]
    return entry


def _clashes() -> list[list[str]]:
    owners = defaultdict(list)
    for plugin in discovery.plugins():
        for record in plugin.records:
            owners[record.kind, record.name].append(f"{plugin.name}:{record.name}")
    return [names for names in owners.values() if len(names) > 1]


def _show_installed(plugin: Plugin) -> None:
    typer.secho(f"{plugin.name} ({plugin.distribution} {plugin.version})", bold=True)
    if plugin.error:
        typer.secho(f"  broken: {plugin.error}", fg="red")
        typer.echo(f"  Mend it, or run: pip uninstall {plugin.distribution}")
    for record in plugin.records:
        typer.echo(f"  {record.kind:<12} {record.name:<21} {record.summary}")
    for domain, names in plugin.default_candidates.items():
        typer.echo(f"  default candidates for {domain}: {', '.join(names)}")


def _show_available(extension: Extension, known: dict[str, Extension]) -> None:
    typer.secho(f"{extension.name} (available; {extension.licence})", bold=True)
    typer.echo(f"  {extension.summary}")
    for kind, names in extension.components.items():
        typer.echo(f"  {kind:<12} {', '.join(names)}")
    typer.echo(f"  {extension.how_to_install(known)}")
