"""Every name, argument and flag in `released_api.json` must keep working.

`python tests/test_released_api.py` records the present ones there, for a release.
"""

import inspect
import json
import pkgutil
from importlib import import_module
from pathlib import Path

import pytest
import typer

FILE = Path(__file__).with_name("released_api.json")
PACKAGES = ["core", "tabular", "image", "sensor", "singlecell", "certify"]
MODULES = [
    *(f"mcr_{name}" for name in PACKAGES),
    "mcr_core.testing",
    "mcr_sensor.plots",
    "mcr_tabular.plots",
]
KINDS = ["predictor", "critic", "discrepancy", "stopper", "imputer"]


def signature(item):
    """Positional names in order, then "*" and the keyword-only ones. Optional ones end in "="."""
    try:
        parameters = inspect.signature(item).parameters.values()
    except (TypeError, ValueError):
        return ""
    words = []
    for each in parameters:
        if each.kind == each.KEYWORD_ONLY and "*" not in words:
            words.append("*")
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            words.append(each.name + "=" * (each.default is not each.empty))
    return " ".join(words)


def members(path, item):
    if inspect.ismodule(item):
        for name in item.__all__:
            yield from members(f"{path}.{name}", getattr(item, name))
        return
    yield path, signature(item)
    for owner in getattr(item, "__mro__", ()):
        if owner.__module__.startswith("mcr_"):
            for name in vars(owner):
                if not name.startswith(("_", "set_")):
                    member = getattr(item, name)
                    yield f"{path}.{name}", signature(member) if inspect.isroutine(member) else ""


def offered(kind):
    plugins = [import_module(f"mcr_{name}.plugin") for name in [*PACKAGES, "ipm"]]
    return {
        f"{plugin.__name__[4:-7]}:{record.name}": pkgutil.resolve_name(record.target)
        for plugin in plugins
        for record in plugin.mcr_components()
        if record.kind == kind
    }


def flags(function):
    app = typer.Typer(add_completion=False)
    app.command()(function)
    words = []
    for each in typer.main.get_command(app).params:
        spellings = each.opts + each.secondary_opts if each.param_type_name == "option" else ["ARG"]
        words += [spelling + "=" * (not each.required) for spelling in spellings]
    return " ".join(words)


def present():
    names = dict(pair for name in MODULES for pair in members(name, import_module(name)))
    for kind in KINDS:
        names |= {f"{kind} {name}": signature(cls) for name, cls in offered(kind).items()}
    return {
        "names": names,
        "commands": {name: flags(function) for name, function in offered("command").items()},
    }


def required(words):
    return {word for word in words if word != "*" and not word.endswith("=")}


def bare(words):
    return [word.rstrip("=") for word in words]


@pytest.fixture(scope="module")
def both():
    return json.loads(FILE.read_text()), present()


def test_every_released_call_still_binds(both):
    released, now = (api["names"] for api in both)
    assert released.keys() - now.keys() == set()
    for name, text in released.items():
        old, new = text.split(), now[name].split()
        positional = bare(text.partition("*")[0].split())
        assert bare(new)[: len(positional)] == positional, name
        assert set(bare(old)) - {"*"} <= set(bare(new)), name
        assert required(new) <= required(old), name


def test_every_released_flag_is_still_taken(both):
    released, now = (api["commands"] for api in both)
    for name, text in released.items():
        old, new = text.split(), now[name].split()
        assert set(bare(old)) <= set(bare(new)), name
        assert bare(old).count("ARG") <= bare(new).count("ARG"), name
        assert required(new) <= required(old), name


if __name__ == "__main__":
    FILE.write_text(json.dumps(present(), indent=1) + "\n")
