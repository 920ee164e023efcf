"""Find the installed plugins and what they offer, without importing any component."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from types import ModuleType
from typing import NamedTuple

import pluggy

API_VERSION = 1
INTERFACES = ("predictor", "critic", "discrepancy", "stopper", "imputer")
KINDS = (*INTERFACES, "task", "command")

hookspec = pluggy.HookspecMarker("mcr")
hookimpl = pluggy.HookimplMarker("mcr")


class Record(NamedTuple):
    """One component. Its target, "module:attribute", is imported on first use."""

    kind: str
    name: str
    target: str
    summary: str


class Hooks:
    @hookspec
    def mcr_components(self) -> Iterable[Record]:
        """Yield a record for each component. The module also sets MCR_API_VERSION."""
        return ()


@dataclass(frozen=True)
class Plugin:
    """An installed plugin. If it is broken, `error` says why and it offers nothing."""

    name: str
    distribution: str
    version: str
    records: tuple[Record, ...] = ()
    error: str | None = None
    #: `MCR_DEFAULT_CANDIDATES`: by domain, the imputers that it offers as defaults there.
    default_candidates: dict[str, list[str]] = field(default_factory=dict)
    #: `MCR_STORED`: by module, the names of the `stored` classes that it defines.
    stored: dict[str, list[str]] = field(default_factory=dict)
    #: `MCR_MIGRATIONS`: by the name in earlier files, the "module:function" that updates a `Saved`.
    #: None for a class that no longer exists.
    migrations: dict[str, str | None] = field(default_factory=dict)


@cache
def plugins() -> tuple[Plugin, ...]:
    """Every installed plugin, broken ones included.

    pluggy's own loader stops at the first broken plugin and hides a repeated name.
    """
    found: list[Plugin] = []
    for point in sorted(entry_points(group="mcr"), key=_first_party_first):
        identity = (point.name, _distribution(point), point.dist.version if point.dist else "")
        try:
            for rival in found:
                if rival.name == point.name:
                    raise ValueError(
                        f"{rival.distribution} has the same plugin name; uninstall one"
                    )
            module = point.load()
            records = _records(module)
            plugin = Plugin(
                *identity,
                records,
                default_candidates=_default_candidates(module, records),
                stored=dict(getattr(module, "MCR_STORED", {})),
                migrations=dict(getattr(module, "MCR_MIGRATIONS", {})),
            )
            found.append(plugin)
        except (Exception, SystemExit) as error:
            found.append(Plugin(*identity, error=f"{type(error).__name__}: {error}"))
    return tuple(found)


def _distribution(point: EntryPoint) -> str:
    return point.dist.name if point.dist else point.module


def _first_party_first(point: EntryPoint) -> tuple[str, bool, str]:
    return point.name, _distribution(point) != f"mcr-{point.name}", _distribution(point)


def _records(module: ModuleType) -> tuple[Record, ...]:
    version = getattr(module, "MCR_API_VERSION", None)
    if version != API_VERSION:
        raise ValueError(
            f"its MCR_API_VERSION is {version!r} and this core's is {API_VERSION}; "
            "upgrade the older of the two"
        )
    manager = pluggy.PluginManager("mcr")
    manager.add_hookspecs(Hooks)
    manager.register(module)
    manager.check_pending()
    if not manager.hook.mcr_components.get_hookimpls():
        raise ValueError("it has no mcr_components function marked with @hookimpl")
    records = tuple(Record(*item) for items in manager.hook.mcr_components() for item in items)
    for record in records:
        if record.kind not in KINDS:
            raise ValueError(f"{record.name!r} has the kind {record.kind!r}, not one of {KINDS}")
        if ":" in record.name or ":" not in record.target:
            raise ValueError(f"{record} needs a name with no colon and a module:attribute target")
    if len({record[:2] for record in records}) < len(records):
        raise ValueError("it offers two components of the same kind and name")
    return records


def _default_candidates(module: ModuleType, records: tuple[Record, ...]) -> dict[str, list[str]]:
    offered = dict(getattr(module, "MCR_DEFAULT_CANDIDATES", {}))
    imputers = {record.name for record in records if record.kind == "imputer"}
    for domain, names in offered.items():
        if not imputers.issuperset(name for name in names if not name.startswith("core:")):
            raise ValueError(
                f"its MCR_DEFAULT_CANDIDATES[{domain!r}] is {names!r}, "
                "and must be a list of its own imputers' names, or of the core's as 'core:NAME'"
            )
    return {domain: list(names) for domain, names in offered.items()}
