"""Write the two pages of the API reference, from the docstrings of what each package exports."""

import inspect
import re
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from textwrap import indent
from types import ModuleType
from typing import Any, get_origin

#: What users call. The rest of `mcr_core` is for the authors of plugins.
CORE_FOR_USERS = {
    "BlendImputer",
    "Gain",
    "MCRError",
    "MCRImputer",
    "MCRWarning",
    "Report",
    "checkpoints",
    "cluster",
    "create",
    "load",
    "pool",
}
FOR_USERS = [
    "tabular",
    "tabular.plots",
    "image",
    "grid",
    "sensor",
    "sensor.plots",
    "singlecell",
    "certify",
]
FOR_AUTHORS = [
    "core.testing",
    "tabular.files",
    "tabular.schema",
    "tabular.options",
    "tabular.style",
]

USERS_INTRODUCTION = """# API reference

What users call. [The reference for plugin authors](api-plugins.md) has the rest. `make docs` builds
both from the docstrings."""
AUTHORS_INTRODUCTION = """# API reference for plugin authors

What a plugin builds on. Start with [Write a plugin](plugins.md). What users call is in
[the API reference](api.md). `make docs` builds both from the docstrings."""

CORE = import_module("mcr_core")
MODULES = {name: import_module(f"mcr_{name}") for name in [*FOR_USERS, *FOR_AUTHORS]}
EXPORTED = [
    getattr(module, name) for module in (CORE, *MODULES.values()) for name in module.__all__
]


def signature(name: str, item: Any) -> str:
    """Without annotations, which the docstring gives in words."""
    try:
        parameters = inspect.signature(item).parameters.values()
    except ValueError:  # Exceptions have none.
        return name
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name not in ("self", "cls")]
    return name + re.sub(r" at 0x\w+", "", str(inspect.Signature(bare)))


def prose(text: str | None) -> str:
    """A docstring as Markdown: its sections and examples keep their layout."""
    first, *rest = re.split(r"\n\n(?=\w+\n---|>>>)", inspect.cleandoc(text or ""), maxsplit=1)
    return "\n\n".join([first, *(f"```text\n{part}\n```" for part in rest)])


def methods(cls: type) -> Iterator[str]:
    """Those that our own classes define, unless an exported base class lists them already."""
    listed = set()
    for owner in cls.__mro__:
        if owner is not cls and (owner in EXPORTED or not owner.__module__.startswith("mcr_")):
            continue
        for name, member in vars(owner).items():
            getter = getattr(member, "fget", None) or getattr(member, "func", None)
            item = getter or getattr(cls, name, None)
            # scikit-learn adds methods such as set_fit_request to each class.
            is_ours = inspect.isroutine(item) and item.__module__.startswith("mcr_")
            if is_ours and not name.startswith("_") and name not in listed:
                listed.add(name)
                title = name if getter else signature(name, item)
                if item.__doc__:
                    yield "- " + indent(f"`{title}`: {prose(item.__doc__)}", "  ").lstrip()


def entries(prefix: str, module: ModuleType, names: list[str]) -> Iterator[str]:
    constants = []
    for name in names:
        item = getattr(module, name)
        if inspect.ismodule(item):
            yield from entries(f"{prefix}{name}.", item, item.__all__)
            continue
        if get_origin(item) or not (inspect.isclass(item) or inspect.isfunction(item)):
            constants.append(f"`{prefix}{name}`")
            continue
        yield f"### {prefix}{name}"
        yield f"`{signature(name, item)}`"
        yield prose(item.__doc__)
        if inspect.isclass(item):
            bases = [f"`{base.__name__}`" for base in item.__mro__[1:] if base in EXPORTED]
            if bases:
                yield f"It extends {', '.join(bases)}."
            yield "\n".join(methods(item))
    if constants:
        yield f"### Other names in {module.__name__}"
        yield ", ".join(constants)


def page(introduction: str, core_names: list[str], packages: list[str]) -> str:
    parts = [introduction, "## mcr_core", *entries("", CORE, core_names)]
    for module in map(MODULES.get, packages):
        parts += [f"## {module.__name__}", prose(module.__doc__)]
        parts += entries("", module, module.__all__)
    return "\n\n".join(filter(None, parts)) + "\n"


def pages() -> dict[str, str]:
    """The text of each, by its file's name."""
    for_users = [name for name in CORE.__all__ if name in CORE_FOR_USERS]
    for_authors = [name for name in CORE.__all__ if name not in CORE_FOR_USERS]
    return {
        "api.md": page(USERS_INTRODUCTION, for_users, FOR_USERS),
        "api-plugins.md": page(AUTHORS_INTRODUCTION, for_authors, FOR_AUTHORS),
    }


if __name__ == "__main__":
    for file_name, text in pages().items():
        Path(__file__).with_name(file_name).write_text(text, "utf-8")
