"""Print docs/api.md, from the signatures and docstrings of what each package exports."""

import inspect
import re
from collections.abc import Iterator
from importlib import import_module
from textwrap import indent
from typing import Any, get_origin

PACKAGES = [
    *("core", "core.testing", "tabular", "tabular.plots", "image", "sensor", "sensor.plots"),
    *("singlecell", "certify", "tabular.files", "tabular.schema", "tabular.options"),
    "tabular.style",
]


def signature(name: str, item: Any) -> str:
    try:
        parameters = inspect.signature(item).parameters.values()
    except ValueError:  # exceptions have none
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
            ours = inspect.isroutine(item) and item.__module__.startswith("mcr_")
            if ours and not name.startswith("_") and name not in listed:
                listed.add(name)
                title = name if getter else signature(name, item)
                if item.__doc__:
                    yield "- " + indent(f"`{title}`: {prose(item.__doc__)}", "  ").lstrip()


def entries(prefix: str, module: Any) -> Iterator[str]:
    constants = []
    for name in module.__all__:
        item = getattr(module, name)
        if inspect.ismodule(item):
            yield from entries(f"{prefix}{name}.", item)
            continue
        if get_origin(item) or not (inspect.isclass(item) or inspect.isfunction(item)):
            constants.append(f"`{prefix}{name}`")
            continue
        yield from (f"### {prefix}{name}", f"`{signature(name, item)}`", prose(item.__doc__))
        if inspect.isclass(item):
            bases = [f"`{base.__name__}`" for base in item.__mro__[1:] if base in EXPORTED]
            yield f"It extends {', '.join(bases)}." * bool(bases)
            yield "\n".join(methods(item))
    if constants:
        yield from (f"### Other names in {module.__name__}", ", ".join(constants))


MODULES = [import_module(f"mcr_{name}") for name in PACKAGES]
EXPORTED = [getattr(module, name) for module in MODULES for name in module.__all__]

if __name__ == "__main__":
    parts = ["# API reference", "Built from the docstrings by `make docs`."]
    for module in MODULES:
        parts += [f"## {module.__name__}", prose(module.__doc__), *entries("", module)]
    print("\n\n".join(filter(None, parts)))
