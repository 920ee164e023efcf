"""Find the installed plugins and what they offer, without importing any component."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from types import ModuleType
from typing import NamedTuple

import pluggy

API_VERSION = 1
KINDS = ("predictor", "critic", "discrepancy", "stopper", "imputer", "command")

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
    name: str
    distribution: str
    version: str
    records: tuple[Record, ...] = ()
    error: str | None = None
    #: By domain, the plugin's own imputers that it offers as default candidates there.
    default_candidates: dict[str, list[str]] = field(default_factory=dict)


@cache
def plugins() -> tuple[Plugin, ...]:
    """Every installed plugin, broken ones included.

    pluggy's own loader stops at the first broken plugin and hides a repeated name.
    """
    found: list[Plugin] = []
    for point in sorted(entry_points(group="mcr"), key=_first_party_first):
        identity = (point.name, _distribution(point), point.dist.version if point.dist else "")
        try:
            if rival := next((plugin for plugin in found if plugin.name == point.name), None):
                raise ValueError(f"{rival.distribution} has the same plugin name; uninstall one")
            records = _records(module := point.load())
            found.append(Plugin(*identity, records, None, _default_candidates(module, records)))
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
        if not imputers.issuperset(names):
            raise ValueError(
                f"its MCR_DEFAULT_CANDIDATES[{domain!r}] is {names!r}, "
                "and must be a list of its own imputers' names"
            )
    return {domain: list(names) for domain, names in offered.items()}
