"""`mcr new-plugin`."""

import re
import shlex
from pathlib import Path
from string import Template
from typing import Annotated

import typer

from mcr_core.errors import MCRError, require
from mcr_core.registry.catalogue import REGISTRY, extensions
from mcr_core.registry.discovery import API_VERSION, INTERFACES
from mcr_core.registry.lookup import offered
from mcr_core.storage.atomic import scratch_folder
from mcr_core.storage.permissions import check_parent

NAME = re.compile(r"[A-Za-z][A-Za-z0-9]*([-_][A-Za-z0-9]+)*")
MAX_NAME = 40
#: Those that have a template. For a task, start from `examples/spectra`.
KINDS = (*INTERFACES, "command")


def new_plugin(
    folder: Annotated[Path, typer.Argument(metavar="NAME", help="Of the folder and the plugin.")],
    kind: Annotated[str, typer.Option(help=f"One of {', '.join(KINDS)}.")] = "discrepancy",
) -> None:
    """Write an installable package with one small working component, its tests and a README."""
    name = folder.name
    kind = kind.lower()
    require(kind in KINDS, "--kind", kind, f"one of {', '.join(KINDS)}")
    valid = f"up to {MAX_NAME} letters and digits, a letter first, with single - or _ between them"
    require(bool(NAME.fullmatch(name)) and len(name) <= MAX_NAME, "NAME", name, valid)
    if folder.exists() or not folder.parent.is_dir():
        raise MCRError(f"{folder} must be a new folder inside one that exists. Choose another.")
    check_parent(folder)
    _check_free(name, kind)
    words = re.split("[-_]", name.lower())
    titled = words if words[-1] == kind else [*words, kind]
    flag = "candidate default --candidate" if kind == "imputer" else kind
    use = f"mcr impute data.csv -o filled.csv --{flag} {name}"
    fields = {
        "name": name,
        "kind": kind,
        "package": "_".join(["mcr", *words]),
        "symbol": "run" if kind == "command" else "".join(w.title() for w in titled),
        "api_version": API_VERSION,
        "use": f"mcr {name} data.npy" if kind == "command" else use,
    }
    files = {
        "pyproject.toml": "pyproject.toml",
        "README.md": "README.md",
        "__init__.py": "$package/__init__.py",
        f"{kind}.py": "$package/$kind.py",
        "test_command.py" if kind == "command" else "test.py": "tests/test_$package.py",
    }
    with scratch_folder(folder.parent) as scratch:
        for source, target in files.items():
            text = (REGISTRY / "template" / f"{source}.in").read_text("utf-8")
            path = Path(scratch, name, Template(target).substitute(fields))
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(Template(text).substitute(fields), "utf-8")
        Path(scratch, name).rename(folder)
    place = shlex.quote(str(folder) if folder.is_absolute() else f"./{folder}")
    typer.echo(f"Wrote {folder}. Edit {fields['package']}/{kind}.py there. To try it:")
    typer.echo(f"  pip install -e {place}\n  mcr check {name}\n  {fields['use']}")


def _check_free(name: str, kind: str) -> None:
    """pip would replace the other plugin, or users would have to qualify the other's name."""
    known = extensions()
    taken = {"core", *known}
    for extension in known.values():
        taken.update(extension.components.get(kind, ()))
    taken |= {record.name for full, record in offered(kind).items() if full != f"{name}:{name}"}
    if name.lower() in taken:
        raise MCRError(f"A plugin or a {kind} is named {name!r} already. Choose another name.")
